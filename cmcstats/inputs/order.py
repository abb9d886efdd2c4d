"""Put a study's rows in an order that their values decide, so that the folds do not depend on
how the file was sorted.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints
from cmcstats.inputs.study import Study

_LARGEST_KEY = 2**62


def canonical_order(study: Study, labels: pd.Index) -> Ints:
    """Covariates come first, so that a change of outcomes leaves the folds almost as they were."""
    extras = [part for part in (study.weights, study.propensity) if part is not None]
    ranks = rank_rows([*study.x.T, study.treated.astype(float), study.y, *extras], len(study))
    if ranks.max() + 1 == len(study):
        return np.argsort(ranks)
    # Rows that are equal differ only in their cluster's other rows, and in their labels.
    keys = [pd.util.hash_pandas_object(labels) if labels.dtype.kind not in "iuf" else labels]
    if study.clusters is not None:
        marks = np.random.default_rng(0).integers(2**26, size=len(study))[ranks]
        first = pd.Series(keys[0].to_numpy()).groupby(study.clusters).transform("min")
        keys += [study.clusters, first, np.bincount(study.clusters, marks)[study.clusters]]
    return np.lexsort([*map(np.asarray, keys), ranks])


def rank_rows(columns: Iterable[Floats], n_rows: int) -> Ints:
    """Number the distinct rows from 0, in an order that units and codings do not change."""
    keys, n_keys = np.zeros(n_rows, dtype=np.int64), 1
    for column in columns:
        codes, values = pd.factorize(_oriented(column), sort=True)
        if len(values) == n_rows and n_keys == 1:
            return codes
        if n_keys * (len(values) + 1) > _LARGEST_KEY:
            keys, distinct = pd.factorize(keys, sort=True)
            if (n_keys := len(distinct)) == n_rows:
                return keys
        keys = keys * (len(values) + 1) + codes + 1
        n_keys *= len(values) + 1
    return pd.factorize(keys, sort=True)[0]


def _oriented(column: Floats) -> Floats:
    """Turn a column so that its mean is in its lower half, whichever way it was coded."""
    seen = column[~np.isnan(column)]
    is_high = len(seen) and (seen - seen.min()).mean() > (0.5 + 1e-9) * np.ptp(seen)
    return -column if is_high else column
