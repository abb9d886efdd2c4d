"""Know rows by their values: put them in order, and find copies of one person."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import scipy

from cmcstats.arrays import Floats, Ints
from cmcstats.data.study import Study

_LARGEST_KEY = 2**62
# Fewer distinct rows are a published table of counts.
_LEAST_DISTINCT = 30
# Larger common factors come from published counts that were rounded.
_FACTORS = (4, 3, 2)
_NEARLY_ALL = 0.9
_FALSE_ALARM = 1e-6
# Odds ratios of agreeing, with their significance levels. Real look-alikes seldom come near them.
_CERTAIN_OUTCOME = (20, _FALSE_ALARM)
_CERTAIN_ARM = (5, 1e-3)
_SUSPECT_OUTCOME = 1.5, _FALSE_ALARM


def canonical_order(study: Study, labels: pd.Index) -> Ints:
    """The positions that sort people by their values: covariates first, then arm and outcome.

    The folds then do not depend on how the file was sorted, and depend little on the outcomes.
    """
    extras = [study.weights] if study.sampling.is_weighted else []
    if study.known_propensity is not None:
        extras += list(study.known_propensity.T[1:])
    ranks = rank_rows([*study.x.T, study.arm.astype(float), *study.recorded.T, *extras], len(study))
    if ranks.max() + 1 == len(study):
        return np.argsort(ranks)
    # Rows that are equal differ only in their cluster's other rows, and in their labels.
    keys = [pd.util.hash_pandas_object(labels) if labels.dtype.kind not in "iuf" else labels]
    if (clusters := study.sampling.clusters) is not None:
        # A sum of random marks, exact in a float, stands for a cluster's set of rows.
        marks = np.random.default_rng(0).integers(2**26, size=len(study))[ranks]
        first = pd.Series(keys[0].to_numpy()).groupby(clusters).transform("min")
        keys += [clusters, first, np.bincount(clusters, marks)[clusters]]
    return np.lexsort([*map(np.asarray, keys), ranks])


def rank_rows(columns: Iterable[Floats], n_rows: int) -> Ints:
    """Number the distinct rows from 0, in an order that units and codings do not change."""
    keys = np.zeros(n_rows, dtype=np.int64)
    n_keys = 1
    for column in columns:
        codes, values = pd.factorize(_oriented(column), sort=True)
        if len(values) == n_rows and n_keys == 1:
            return codes
        if n_keys * (len(values) + 1) > _LARGEST_KEY:
            keys, distinct = pd.factorize(keys, sort=True)
            n_keys = len(distinct)
            if n_keys == n_rows:
                return keys
        keys = keys * (len(values) + 1) + codes + 1
        n_keys *= len(values) + 1
    return pd.factorize(keys, sort=True)[0]


def _oriented(column: Floats) -> Floats:
    """Turn a column so that its mean is in its lower half, whichever way it was coded."""
    seen = column[~np.isnan(column)]
    is_high = len(seen) and (seen - seen.min()).mean() > (0.5 + 1e-9) * np.ptp(seen)
    return -column if is_high else column


def find_repeats(study: Study) -> Ints | None:
    """A code for each row, shared by the copies of one person, or None if there are no copies.

    Equal rows that chance explains, as among a few categories, are not copies.
    """
    if study.seen.all():
        return _find_repeats(study)
    # People with no outcome give no evidence, but are repeated where the others are.
    among_seen = _find_repeats(study.take(study.seen))
    if among_seen is None:
        return None
    people = len(study) + rank_rows([*study.x.T, study.arm.astype(float)], len(study))
    people[study.seen] = among_seen
    return pd.factorize(people)[0]


def _find_repeats(study: Study) -> Ints | None:
    n = len(study)
    covariates = rank_rows(study.x.T, n)
    if covariates.max() + 1 == n:
        return None
    arms = study.arm
    outcomes = pd.factorize(rank_rows(study.recorded.T, n))[0]
    alike = _paired(covariates, arms)
    equal = _paired(alike, outcomes)
    copies = np.bincount(equal)
    if len(copies) < _LEAST_DISTINCT:
        return None
    factor = next((k for k in _FACTORS if (copies % k == 0).mean() >= _NEARLY_ALL), 1)
    # Each run of `factor` equal rows is taken for one person.
    turn = pd.Series(equal).groupby(equal).cumcount().to_numpy() // factor
    # Covariates can all but fix an outcome, as its baseline does. Copies share their arm too.
    is_certain = _agree_too_often(alike, outcomes, *_CERTAIN_OUTCOME)
    is_certain = is_certain and _agree_too_often(_paired(covariates, outcomes), arms, *_CERTAIN_ARM)
    is_suspect = _too_regular(copies) and _agree_too_often(alike, outcomes, *_SUSPECT_OUTCOME)
    if is_certain or is_suspect:
        # Some equal rows are still different people, such as two of an age who have no costs.
        n_alike = np.bincount(alike)[alike]
        share = (np.bincount(outcomes) / n)[outcomes]
        turn = turn * ((n_alike > copies[equal]) & ((n_alike - 1) * share > 0.5))
    people = _paired(equal, turn)
    return None if people.max() + 1 == n else people


def _agree_too_often(alike: Ints, values: Ints, odds_ratio: float, alpha: float) -> bool:
    """Whether rows that are otherwise alike share a value far more often than other rows do."""
    twins = _count_pairs(_paired(alike, values))
    n_alike = _count_pairs(alike)
    others = len(alike) * (len(alike) - 1) / 2 - n_alike
    usual = (_count_pairs(values) - twins + 0.5) / (others + 1)
    if twins * (1 - usual) <= odds_ratio * usual * (n_alike - twins):
        return False
    return bool(scipy.stats.binom.sf(twins - 1, n_alike, usual) < alpha)


def _too_regular(copies: Ints) -> bool:
    """Whether rows come in twos, threes or fours more than in any sample of independent people.

    There, k! times the number of rows that occur k times is log-convex in k.
    """
    sizes = np.arange(1, 6)
    counts = np.bincount(copies, minlength=6)[sizes] + 1
    bulge = -np.diff(np.log(counts * sizes.cumprod()), 2)
    errors = np.sqrt(np.convolve(1 / counts, [1, 4, 1], "valid"))
    return bool((scipy.stats.norm.sf(bulge / errors) < _FALSE_ALARM).any())


def _paired(first: Ints, second: Ints) -> Ints:
    """A code for each distinct pair of codes."""
    return pd.factorize(first * len(first) + second)[0]


def _count_pairs(codes: Ints) -> float:
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / 2)
