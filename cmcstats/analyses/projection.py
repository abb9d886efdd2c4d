"""Regressions of the doubly robust scores, whose mean given the covariates is the effect."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cmcstats.analyses.averages import Adjustment
from cmcstats.analyses.estimates import UNKNOWN, Estimate
from cmcstats.analyses.subgroups import LEAST_IN_GROUP_ARM
from cmcstats.arrays import Floats, Ints, by_unit, effective_size
from cmcstats.inputs.study import Study
from cmcstats.learning.scaling import Scaler
from cmcstats.methods.meta import pseudo_outcome

MOST_PROJECTED_TERMS = 300
_MOST_JACKKNIFE_GROUPS = 200


def projection(adjustment: Adjustment, names: list[str], alpha: float) -> pd.DataFrame:
    """The best linear projection on centred covariates. Redundant or rare terms are empty."""
    study, estimates = adjustment.study, [UNKNOWN] * len(names)
    if len(names) <= min(MOST_PROJECTED_TERMS, len(study) / 5):
        scaler = Scaler.standard(study.x)
        x = scaler(study.x)
        x -= np.average(x, axis=0, weights=study.row_weights)
        kept = _independent_columns(x)
        for column, slope in zip(kept, regress_scores(adjustment, x[:, kept]), strict=True):
            unit = scaler.spread[column]
            if not _rests_on_few(study, study.x[:, column]):
                estimates[column] = replace(
                    slope, value=slope.value / unit, error=slope.error / unit
                )
    columns = ["term", *UNKNOWN.row(alpha)]
    rows = [(name, *e.row(alpha).values()) for name, e in zip(names, estimates, strict=True)]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[1:], float))


def regress_scores(adjustment: Adjustment, x: Floats) -> list[Estimate]:
    """The slopes, with errors from leaving out each person (HC3) or each cluster.

    The usual sandwich is too small where a few people or clusters have much of the leverage, as
    with a skewed covariate. Such a slope also gets few degrees of freedom.
    """
    study, units = adjustment.study, np.r_[1, x.std(axis=0)]
    root = np.sqrt(study.row_weights)
    y = root * pseudo_outcome("DR", study.y, study.treated, adjustment.means, adjustment.propensity)
    design = np.column_stack([np.ones(len(y)), x]) * (root[:, None] / units)
    pulls = design @ np.linalg.inv(design.T @ design)
    values = y @ pulls
    residuals = y - design @ values
    if study.clusters is None:
        left_out = residuals / (1 - np.einsum("ij,ij->i", pulls, design)).clip(1e-9)
        errors, most = np.sqrt(left_out**2 @ pulls**2), len(y) - len(units)
    else:
        errors, most = _jackknife(design, residuals, study.clusters % _MOST_JACKKNIFE_GROUPS)
    noise = study.balancing_weights(adjustment.propensity) / root
    freedom = [effective_size(by_unit((noise * pull) ** 2, study.clusters)) for pull in pulls.T]
    return list(map(Estimate, values / units, errors / units, np.minimum(freedom, most)))[1:]


def _rests_on_few(study: Study, column: Floats) -> bool:
    """Whether an arm has hardly anyone off a column's usual value."""
    unusual = np.abs(column - np.nanmedian(column)) > 0
    return any(unusual[study.arm(arm)].sum() < LEAST_IN_GROUP_ARM for arm in (0, 1))


def _independent_columns(x: Floats) -> list[int]:
    """Keep each column unless the earlier ones explain it."""
    left, kept = x.T @ x / len(x), []
    for column in range(len(left)):
        if left[column, column] > 1e-8:
            kept.append(column)
            left = left - np.outer(left[column], left[column]) / left[column, column]
    return kept


def _jackknife(x: Floats, residuals: Floats, groups: Ints) -> tuple[Floats, int]:
    """Errors from leaving out each group, and their most degrees of freedom."""
    gram, shifts = x.T @ x, []
    ridge = 1e-9 * np.diag(np.diag(gram))
    for group in np.unique(groups):
        own, left = x[groups == group], residuals[groups == group]
        shifts.append(np.linalg.solve(gram - own.T @ own + ridge, own.T @ left))
    freedom = len(shifts) - 1
    return np.sqrt(freedom * np.square(shifts).mean(axis=0)), freedom
