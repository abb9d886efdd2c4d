"""Table 1, and how far weighting by the propensity evens out the arms."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cmcstats.analyses.grouping import MISSING
from cmcstats.arrays import Floats, effective_size, weighted_mean, weighted_sd
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.columns import is_categorical
from cmcstats.inputs.labels import label
from cmcstats.inputs.study import Study

_COLUMNS = [
    *("variable", "level", "control", "control_sd", "treated", "treated_sd"),
    *("missing_control", "missing_treated", "smd_before", "smd_after"),
    *("n_control", "n_treated"),
]


def balance_frame(cohort: Cohort, propensity: Floats) -> pd.DataFrame:
    """A row for each number, with means, and for each level, with shares and no SD.

    The `n_` columns count the people who have the number, or the level.
    """
    study, records = cohort.study, []
    balancing = study.balancing_weights(propensity)
    for name, level, values in _variables(cohort):
        arms = [study.arm(arm) & ~np.isnan(values) for arm in (0, 1)]
        means, sds, weighted = np.full((3, 2), np.nan)
        for arm, rows in enumerate(arms):
            if rows.any():
                means[arm] = weighted_mean(values[rows], study.row_weights[rows])
                weighted[arm] = weighted_mean(values[rows], balancing[rows])
                sds[arm] = weighted_sd(values[rows], study.row_weights[rows])
                if not level:
                    size = effective_size(study.row_weights[rows])
                    sds[arm] *= np.sqrt(size / max(size - 1, 1))
        pooled = np.sqrt((sds**2).mean())
        gaps = [_standardised(pair, pooled) for pair in (means, weighted)]
        shown = np.full(2, np.nan) if level else sds
        missing = cohort.flow.missing.reindex([name], fill_value=0).iloc[0]
        described = means[0], shown[0], means[1], shown[1], missing["control"], missing["treated"]
        counts = [int(values[rows].sum() if level else rows.sum()) for rows in arms]
        records.append((name, level, *described, *gaps, *counts))
    return pd.DataFrame(records, columns=_COLUMNS)


def sample_sizes(study: Study, propensity: Floats) -> pd.DataFrame:
    """People in each arm, and their effective number before and after propensity weighting."""
    weights = {
        "effective_before": study.row_weights,
        "effective_after": study.balancing_weights(propensity),
    }
    arms = [study.arm(0), study.arm(1)]
    sizes = {name: [effective_size(w[rows]) for rows in arms] for name, w in weights.items()}
    return pd.DataFrame({"n": [rows.sum() for rows in arms]} | sizes, index=["control", "treated"])


def _standardised(means: Floats, pooled: float) -> float:
    gap = means[1] - means[0]
    if abs(gap) <= 1e-12 * np.abs(means).max():
        return 0.0
    return gap / pooled if pooled > 0 else np.sign(gap) * np.inf


def _variables(cohort: Cohort) -> Iterator[tuple[str, str, Floats]]:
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
