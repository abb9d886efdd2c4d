"""Find rows that are copies of one person, as after a bad merge. Copies count as one cluster."""

import numpy as np
import pandas as pd
from scipy import stats

from cmcstats.arrays import Ints
from cmcstats.inputs.order import rank_rows
from cmcstats.inputs.study import Study

_LEAST_DISTINCT = 30
# Larger common factors come from published counts that were rounded.
_FACTORS = (4, 3, 2)
_NEARLY_ALL = 0.9
_CHANCE = 1e-6


def find_repeats(study: Study) -> Ints | None:
    """A code for each person, unless chance explains the equal rows, as among a few categories."""
    n = len(study)
    covariates = rank_rows(study.x.T, n)
    if covariates.max() + 1 == n:
        return None
    arms, outcomes = study.treated * 1, pd.factorize(study.y)[0]
    alike = _paired(covariates, arms)
    equal = _paired(alike, outcomes)
    copies = np.bincount(equal)
    if len(copies) < _LEAST_DISTINCT:
        return None
    factor = next((k for k in _FACTORS if (copies % k == 0).mean() >= _NEARLY_ALL), 1)
    turn = pd.Series(equal).groupby(equal).cumcount().to_numpy() // factor
    # Covariates can all but fix an outcome, as its baseline does. Copies share their arm too.
    is_certain = _agree_too_often(alike, outcomes, 20, _CHANCE) and _agree_too_often(
        _paired(covariates, outcomes), arms, 5, 1e-3
    )
    if is_certain or (_too_regular(copies) and _agree_too_often(alike, outcomes, 1.5, _CHANCE)):
        # Some equal rows are still different people, such as two of an age who have no costs.
        n_alike, share = np.bincount(alike)[alike], (np.bincount(outcomes) / n)[outcomes]
        turn = turn * ((n_alike > copies[equal]) & ((n_alike - 1) * share > 0.5))
    people = _paired(equal, turn)
    return None if people.max() + 1 == n else people


def _agree_too_often(alike: Ints, values: Ints, odds_ratio: float, chance: float) -> bool:
    """Whether rows that are otherwise alike share a value far more often than other rows do."""
    twins, n_alike = _count_pairs(_paired(alike, values)), _count_pairs(alike)
    others = len(alike) * (len(alike) - 1) / 2 - n_alike
    usual = (_count_pairs(values) - twins + 0.5) / (others + 1)
    if twins * (1 - usual) <= odds_ratio * usual * (n_alike - twins):
        return False
    return bool(stats.binom.sf(twins - 1, n_alike, usual) < chance)


def _too_regular(copies: Ints) -> bool:
    """Whether rows come in twos, threes or fours more than in any sample of independent people.

    There, k! times the number of rows that occur k times is log-convex in k.
    """
    sizes = np.arange(1, 6)
    counts = np.bincount(copies, minlength=6)[sizes] + 1
    bulge = -np.diff(np.log(counts * sizes.cumprod()), 2)
    errors = np.sqrt(np.convolve(1 / counts, [1, 4, 1], "valid"))
    return bool((stats.norm.sf(bulge / errors) < _CHANCE).any())


def _paired(first: Ints, second: Ints) -> Ints:
    return pd.factorize(first * len(first) + second)[0]


def _count_pairs(codes: Ints) -> float:
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / 2)
