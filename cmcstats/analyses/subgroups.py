"""Average effects within groups, and a test of whether they differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from cmcstats.analyses.averages import Adjustment, Contrast
from cmcstats.analyses.estimates import UNKNOWN, Estimate
from cmcstats.analyses.grouping import MISSING
from cmcstats.arrays import Floats, Ints

LEAST_IN_GROUP_ARM = 5
_TOO_SMALL = Contrast((np.nan, np.nan), UNKNOWN, UNKNOWN)


@dataclass(frozen=True)
class Subgroups:
    """`pvalue` tests equal differences, and `ratio_pvalue` equal risk ratios."""

    frame: pd.DataFrame
    pvalue: float
    ratio_pvalue: float


def subgroup_effects(
    adjustment: Adjustment, groups: Sequence[tuple[Any, Ints]], alpha: float, inflation: float = 1.0
) -> Subgroups:
    """`inflation` multiplies the standard errors in the tests."""
    records, tested = [], []
    for label, rows in groups:
        part = adjustment.take(rows)
        contrast = part.average() if _is_estimable(part) else _TOO_SMALL
        record = {"group": label, "n": len(rows), "n_treated": int(part.study.treated.sum())}
        record |= contrast.difference.row(alpha)
        if part.study.binary:
            record |= zip(("risk_control", "risk_treated"), contrast.means, strict=True)
            names = "risk_ratio", "ratio_ci_lower", "ratio_ci_upper"
            record |= zip(names, contrast.ratio(alpha), strict=True)
        records.append(record)
        if label != MISSING:
            tested.append(contrast)
    differences = [(c.difference, c.influences and c.influences[0]) for c in tested]
    ratios = [(c.log_ratio, c.influences and c.influences[1]) for c in tested]
    pvalues = [_test_equality(estimates, inflation) for estimates in (differences, ratios)]
    return Subgroups(pd.DataFrame(records), *pvalues)


def are_cut_from(predicted: Floats, groups: Sequence[tuple[Any, Ints]]) -> bool:
    """Whether each group has its own stretch of the predictions."""
    ends = sorted((predicted[rows].min(), predicted[rows].max()) for _, rows in groups)
    return all(before[1] <= after[0] for before, after in pairwise(ends))


def _is_estimable(part: Adjustment) -> bool:
    study = part.study
    arms = [study.arm(arm) for arm in (0, 1)]
    if min(rows.sum() for rows in arms) < LEAST_IN_GROUP_ARM:
        return False
    if np.ptp(study.y) == 0:
        return False
    return study.clusters is None or all(np.ptp(study.clusters[rows]) > 0 for rows in arms)


def _test_equality(estimates: list[tuple[Estimate, Floats | None]], inflation: float) -> float:
    """A Wald test, allowing for clusters that span groups and for noisy variances."""
    known = [(estimate, influence) for estimate, influence in estimates if estimate.error > 0]
    if len(known) < 2:
        return np.nan
    errors = np.array([estimate.error for estimate, _ in known])
    freedom = np.array([estimate.freedom for estimate, _ in known])
    covariance, n_contrasts = np.diag(errors**2), len(known) - 1
    # Welch's analysis of variance.
    noise = ((1 - errors**-2 / (errors**-2).sum()) ** 2 / freedom).sum() / (len(known) ** 2 - 1)
    shrinkage, residual_freedom = 1 / (1 + 2 * (n_contrasts - 1) * noise), 1 / (3 * noise + 1e-9)
    if influences := [influence for _, influence in known if influence is not None]:
        n_units = max(map(len, influences))
        units = np.array([np.pad(part, (0, n_units - len(part))) for part in influences])
        covariance = units @ units.T
        np.fill_diagonal(covariance, errors**2)
        # Hotelling's correction, where the groups share their clusters.
        spare = np.count_nonzero(units.any(axis=0)) - n_contrasts
        if spare < 1:
            return np.nan
        shrinkage = min(shrinkage, spare / (spare + n_contrasts - 1))
        residual_freedom = min(residual_freedom, spare)
    contrasts = np.diff(np.eye(len(known)), axis=0)
    gaps = contrasts @ [estimate.value for estimate, _ in known]
    wald = gaps @ np.linalg.pinv(contrasts @ covariance @ contrasts.T) @ gaps / inflation**2
    return float(stats.f.sf(shrinkage * wald / n_contrasts, n_contrasts, residual_freedom))
