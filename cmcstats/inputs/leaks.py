"""Refuse covariates that are the outcome under another name: they leave no effect to find."""

import numpy as np
import pandas as pd
from scipy.special import gammaln
from scipy.stats import spearmanr

from cmcstats.arrays import Floats, thin
from cmcstats.errors import CMCError, listing
from cmcstats.inputs.study import Study

_MOST_ROWS = 3_000
_MOST_COMBINED_COLUMNS = 300
_LEAST_RANK_CORRELATION = 0.95
_LEAST_VALUES = 5
_CHANCE = 1e-8
# Single precision leaves about this share of a variance as rounding.
_EXACT = 1e-10


def refuse_outcome_in_covariates(study: Study, names: list[str], outcome: str) -> None:
    rare = study.y != np.median(study.y)
    rows = np.concatenate([thin(np.flatnonzero(part), _MOST_ROWS) for part in (rare, ~rare)])
    x, y = study.x[rows], study.y[rows]
    copies = [name for name, column in zip(names, x.T, strict=True) if _is_copy(column, y)]
    if copies := copies or [names[column] for column in _combination(x, y)]:
        raise CMCError(
            f"The outcome {outcome!r} follows exactly from {listing(copies)}, so the treatment "
            "could have no effect. Leave out any covariate that is the outcome in another form, or "
            "was measured after treatment."
        )


def _is_copy(column: Floats, y: Floats) -> bool:
    """Whether the two order people alike, as after a change of unit, a log or rounding."""
    seen = ~np.isnan(column)
    column, y = column[seen], y[seen]
    counts = np.unique(y, return_counts=True)[1]
    # The log of the number of orders that the outcomes could have come in.
    if gammaln(len(y) + 1) - gammaln(counts + 1).sum() < -np.log(_CHANCE):
        return False
    for turned in (column, -column):
        order = np.lexsort((turned, y))
        steps = np.diff(turned[order])
        if (steps >= 0).all() and steps.any():
            if (steps[np.diff(y[order]) > 0] > 0).all():
                return True
            # With few values this is ordinary: whoever had a disease at baseline has had it later.
            has_many = min(len(counts), len(np.unique(column))) >= _LEAST_VALUES
            return bool(has_many and spearmanr(turned, y).statistic > _LEAST_RANK_CORRELATION)
    return False


def _combination(x: Floats, y: Floats) -> list[int]:
    """The columns of which the outcome is a weighted sum, as a change is of before and after."""
    complete = ~np.isnan(x).any(axis=1)
    x, y = x[complete], y[complete]
    if not 0 < x.shape[1] <= min(_MOST_COMBINED_COLUMNS, len(y) // 2 - 10) or not np.ptp(y):
        return []
    # A few events can each have a column of their own by chance.
    if len(y) - pd.Series(y).value_counts().max() < 10:
        return []
    x, y = ((part - part.mean(0)) / part.std(0).clip(1e-300) for part in (x, y))
    slopes = np.linalg.lstsq(x, y, rcond=1e-9)[0]
    is_exact = np.mean((y - x @ slopes) ** 2) < _EXACT
    return list(np.flatnonzero(np.abs(slopes) > 1e-4)) if is_exact else []
