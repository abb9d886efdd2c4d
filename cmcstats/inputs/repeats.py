"""Find rows that are copies of one person, as after a bad merge. Copies count as one cluster."""

import numpy as np
import pandas as pd
from scipy import stats

from cmcstats.arrays import Ints
from cmcstats.inputs.order import rank_rows
from cmcstats.inputs.study import Study

_LEAST_DISTINCT = 30
# Larger common factors come from published counts that were rounded.
_MOST_COPIES_OF_ALL = 4
_LEAST_ODDS_RATIO = 20
_CHANCE = 1e-6


def find_repeats(study: Study) -> Ints | None:
    """A code for each person, unless chance explains the equal rows, as among a few categories."""
    n = len(study)
    alike = rank_rows([*study.x.T, study.treated.astype(float)], n)
    if alike.max() + 1 == n:
        return None
    outcomes = pd.factorize(study.y)[0]
    equal = pd.factorize(alike * n + outcomes)[0]
    copies = np.bincount(equal)
    if len(copies) < _LEAST_DISTINCT:
        return None
    factor = int(np.gcd.reduce(copies))
    turn = pd.Series(equal).groupby(equal).cumcount().to_numpy()
    turn = turn // (factor if factor <= _MOST_COPIES_OF_ALL else 1)
    if _too_many_twins(alike, outcomes, equal):
        # Some equal rows are still different people, such as two of an age who have no costs.
        n_alike, share = np.bincount(alike)[alike], (np.bincount(outcomes) / n)[outcomes]
        is_ordinary = (n_alike > copies[equal]) & ((n_alike - 1) * share > 0.5)
        turn = turn * is_ordinary
    people = pd.factorize(equal * n + turn)[0]
    return None if people.max() + 1 == n else people


def _too_many_twins(alike: Ints, outcomes: Ints, equal: Ints) -> bool:
    """Whether rows with the same covariates and arm share an outcome far more than others do."""
    twins, n_alike = _count_pairs(equal), _count_pairs(alike)
    others = len(equal) * (len(equal) - 1) / 2 - n_alike
    chance = (_count_pairs(outcomes) - twins + 0.5) / (others + 1)
    if twins * (1 - chance) <= _LEAST_ODDS_RATIO * chance * (n_alike - twins):
        return False
    return bool(stats.binom.sf(twins - 1, n_alike, chance) < _CHANCE)


def _count_pairs(codes: Ints) -> float:
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / 2)
