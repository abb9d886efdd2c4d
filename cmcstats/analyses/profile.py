"""Predicted effects along one covariate."""

import numpy as np
import pandas as pd

from cmcstats.analyses.grouping import MOST_NUMERIC_LEVELS, groups_of, read_grouping
from cmcstats.arrays import Floats, weighted_mean, weighted_quantiles
from cmcstats.inputs.columns import is_categorical

_MOST_BINS = 20
_PEOPLE_PER_BIN = 50


def effect_profile(
    name: str, raw: pd.Series, effect: Floats, lower: Floats, upper: Floats, weights: Floats
) -> pd.DataFrame:
    """A row for each level, under `group`; or for each bin of a number, under `position`."""
    column = read_grouping(name, raw)
    if is_categorical(column) or column.nunique() <= MOST_NUMERIC_LEVELS:
        axis, parts = "group", groups_of(name, raw)
    else:
        n_bins = int(np.clip(len(column) // _PEOPLE_PER_BIN, 4, _MOST_BINS))
        bins = column.groupby(pd.qcut(column, n_bins, labels=False, duplicates="drop")).indices
        axis, parts = "position", [(column.iloc[rows].median(), rows) for rows in bins.values()]
    records = [
        (
            place,
            weighted_mean(effect[rows], weights[rows]),
            *weighted_quantiles(effect[rows], weights[rows], [0.1, 0.9]),
            *(float(weighted_quantiles(end[rows], weights[rows], 0.5)) for end in (lower, upper)),
        )
        for place, rows in parts
    ]
    return pd.DataFrame(records, columns=[axis, "mean", "low", "high", "pi_lower", "pi_upper"])
