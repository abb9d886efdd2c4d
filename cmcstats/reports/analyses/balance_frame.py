"""The numbers of Table 1, before and after weighting."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, effective_size, subsample, weighted_quantiles
from cmcstats.data.cohort import Cohort
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.labels import label
from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.estimation.grouping import MISSING
from cmcstats.fitting.fit import Analysis
from cmcstats.sizes import NEARLY_ALL

OVERALL = "overall"
SMDS = ["smd_before", "smd_after"]
RATIOS = ["variance_ratio_before", "variance_ratio_after"]
_BY_ARM = ["{}", "{}_sd", "{}_median", "{}_q1", "{}_q3", "{}_weighted", "missing_{}", "n_{}"]
# Beyond this skewness, a mean and a standard deviation mislead.
_SKEWED = 1.0


def balance_frame(cohort: Cohort, balancing: Floats) -> pd.DataFrame:
    """A row for each number, with means, and for each level, with shares and no spread.

    The `n_` columns count the people who have the number, or the level. `balancing` has each
    person's weight after weighting.
    """
    members = [np.flatnonzero(rows) for rows in cohort.study.assigned]
    records = [
        _record(cohort, balancing, members, name, level, values) | _overall(cohort, level, values)
        for name, level, values in variables(cohort)
    ]
    by_arm = [pattern.format(arm) for pattern in _BY_ARM for arm in cohort.arm_labels]
    columns = ["variable", "level", *by_arm, *SMDS, *RATIOS, "is_skewed"]
    columns += [pattern.format(OVERALL) for pattern in _BY_ARM[:5]]
    return pd.DataFrame(records, columns=columns).astype(dict.fromkeys([*SMDS, *RATIOS], float))


def _record(
    cohort: Cohort,
    balancing: Floats,
    members: Sequence[Ints],
    name: str,
    level: str,
    values: Floats,
) -> dict[str, Any]:
    """One row of `balance_frame`. `members` has the rows of each arm's people."""
    weights = cohort.study.weights
    arms = [rows[~np.isnan(values[rows])] for rows in members]
    means, sds = np.transpose([_moments(values[rows], weights[rows]) for rows in arms])
    means_after, sds_after = np.transpose(
        [_moments(values[rows], balancing[rows]) for rows in arms]
    )
    record: dict[str, Any] = {"variable": name, "level": level, "is_skewed": False}
    if level:
        counts = [int(values[rows].sum()) for rows in arms]
        spreads = np.full((4, len(arms)), np.nan)
    else:
        counts = [len(rows) for rows in arms]
        record["variance_ratio_before"] = _variance_ratio(sds**2)
        record["variance_ratio_after"] = _variance_ratio(sds_after**2)
        record["is_skewed"] = _is_skewed(values[subsample(np.concatenate(arms), NEARLY_ALL)])
        # Bessel's correction, by the effective sizes.
        sizes = np.array([effective_size(weights[rows]) if len(rows) else 1 for rows in arms])
        sds = sds * np.sqrt(sizes / (sizes - 1).clip(1))
        quartiles = np.transpose([_quartiles(values, weights, rows) for rows in arms])
        spreads = np.vstack([sds, quartiles])
    pooled_sd = np.sqrt((sds**2).mean())
    record["smd_before"] = _standardised_difference(means, pooled_sd)
    record["smd_after"] = _standardised_difference(means_after, pooled_sd)
    missing = cohort.flow.missing.reindex([name], fill_value=0).iloc[0].loc[list(cohort.codes)]
    statistics = (means, *spreads, means_after, missing, counts)
    for pattern, by_arm in zip(_BY_ARM, statistics, strict=True):
        for arm, value in zip(cohort.arm_labels, by_arm, strict=True):
            record[pattern.format(arm)] = value
    return record


def _overall(cohort: Cohort, level: str, values: Floats) -> dict[str, float]:
    """The mean, the spread and the quartiles in all the arms together."""
    study = cohort.study
    rows = np.flatnonzero((study.arm < study.n_arms) & ~np.isnan(values))
    mean, sd = _moments(values[rows], study.weights[rows])
    if level:
        return {OVERALL: mean}
    size = effective_size(study.weights[rows])
    figures = mean, sd * np.sqrt(size / max(size - 1, 1)), *_quartiles(values, study.weights, rows)
    return {name.format(OVERALL): value for name, value in zip(_BY_ARM, figures, strict=False)}


def sample_sizes(fit: Analysis, balancing: Floats) -> pd.DataFrame:
    """A row for each arm: its people, and their effective number before and after weighting.

    `largest_weight` is the most that one person has of the arm's total, over treatment, loss and
    censoring together.
    """
    study = fit.study
    combined = balancing * fit.censoring_weights
    records = [
        {
            "n": rows.sum(),
            "effective_before": effective_size(study.weights[rows]),
            "effective_after": effective_size(balancing[rows]),
            "largest_weight": combined[rows].max() / balancing[rows].sum(),
        }
        for rows in study.assigned
    ]
    return pd.DataFrame(records)


def _moments(values: Floats, weights: Floats) -> tuple[float, float]:
    """The weighted mean and standard deviation."""
    if not (total := weights.sum()):
        return np.nan, np.nan
    mean = weights @ values / total
    return mean, np.sqrt(weights @ (values - mean) ** 2 / total)


def _quartiles(values: Floats, weights: Floats, rows: Ints) -> Floats:
    """The median, the lower quartile and the upper quartile of the values at `rows`."""
    levels = [0.5, 0.25, 0.75]
    if not len(rows):
        return np.full(len(levels), np.nan)
    if not np.ptp(weights[rows]):
        return np.quantile(values[rows], levels)
    rows = subsample(rows, NEARLY_ALL)
    return weighted_quantiles(values[rows], weights[rows], levels)


def _is_skewed(values: Floats) -> bool:
    """Whether to show quartiles in place of the mean. Never where the quartiles are equal."""
    centred = values - values.mean()
    has_spread = np.ptp(np.quantile(values, [0.25, 0.75])) > 0
    return bool(has_spread and abs((centred**3).mean()) > _SKEWED * centred.std() ** 3)


def _variance_ratio(variances: Floats) -> float:
    """The treated over the control variance; or, of several, the largest over the smallest."""
    low, high = variances if len(variances) == len(ARMS) else (variances.min(), variances.max())
    return high / low if low > 0 else np.nan


def _standardised_difference(means: Floats, pooled: float) -> float:
    """The difference in means, or the range of several, over the `pooled` deviation."""
    gap = means[TREATED] - means[CONTROL] if len(means) == len(ARMS) else np.ptp(means)
    if abs(gap) <= 1e-12 * np.abs(means).max():
        return 0.0
    return gap / pooled if pooled > 0 else np.sign(gap) * np.inf


def variables(cohort: Cohort) -> Iterator[tuple[str, str, Floats]]:
    """Each row's covariate, level and people's values. A number's level is empty."""
    for name, column in cohort.covariates.items():
        levels = column.dropna().drop_duplicates().sort_values()
        is_flag = not is_categorical(column) and set(levels.iloc[:3]) == {0, 1} and len(levels) == 2
        if not (is_flag or is_categorical(column) or name in cohort.formula.labelled):
            yield str(name), "", column.to_numpy()
            continue
        for level in levels.iloc[1:] if len(levels) == 2 and not column.hasnans else levels:
            yield str(name), label(level), (column == level).to_numpy(float)
        if column.hasnans:
            yield str(name), MISSING, column.isna().to_numpy(float)
