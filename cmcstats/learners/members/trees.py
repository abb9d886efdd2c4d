"""Boosted trees, for steps and sharp interactions."""

from dataclasses import replace

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.learners.members.sample import Sample
from cmcstats.learners.members.tree_arrays import Trees
from cmcstats.learners.scaling import snap_to_quantiles
from cmcstats.rounding import to_step
from cmcstats.sizes import MANY_COLUMNS

# A histogram's best number of bins grows about as the cube root of the rows, and so do the leaves,
# up to scikit-learn's default. The other settings here were tuned by simulation.
_LEAVES_PER_THOUSAND = 6
_GROWTH = 0.35
_LEAF_LIMITS = (4, 31)
_ROWS_TO_CHECK = 20


def trees(sample: Sample) -> Trees:
    n = sample.weights.sum()
    leaves = int(np.clip(_LEAVES_PER_THOUSAND * (n / 1000) ** _GROWTH, *_LEAF_LIMITS))
    # With many rows, longer steps lose little, and fewer trees predict faster.
    n_trees, rate = (40, 0.25) if n < 30_000 else (30, 0.3)
    return _boost(sample, n_trees, rate, leaves, int(np.clip(n // 20, 3, 10)))


def stumps(sample: Sample) -> Trees:
    """A few small trees with large leaves, for targets that are mostly noise."""
    n = sample.weights.sum()
    return _boost(sample, 15, 0.2, 3 if n < 5000 else 6, int(np.clip(n // 10, 5, 40)))


def _boost(sample: Sample, n_trees: int, rate: float, n_leaves: int, leaf_size: int) -> Trees:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if sample.binary else HistGradientBoostingRegressor
    booster = kind(
        learning_rate=rate,
        max_iter=n_trees,
        max_leaf_nodes=n_leaves,
        max_features=0.5,
        min_samples_leaf=round(leaf_size / min(sample.weights.mean(), 1)),
        l2_regularization=1.0 if sample.binary else 5.0,
        early_stopping=False,
        random_state=sample.seed,
    )
    weights = None if (sample.weights == 1).all() else sample.weights
    is_wide = sample.x.shape[1] > MANY_COLUMNS
    columns = sample.strongest_columns(MANY_COLUMNS) if is_wide else np.arange(sample.x.shape[1])
    x = snap_to_quantiles(sample.x[:, columns])
    booster.fit(x, sample.y, sample_weight=weights)
    copy = _with_round_cuts(Trees.copied(booster, binary=sample.binary), x)
    # The copy reads private attributes, whose meaning a new scikit-learn could change unannounced.
    some = x[:_ROWS_TO_CHECK]
    expected = booster.predict_proba(some)[:, 1] if sample.binary else booster.predict(some)
    if not np.allclose(copy.predict(some)[:, 0], expected):
        raise RuntimeError("cmcstats cannot read this scikit-learn's trees. Upgrade cmcstats.")
    return replace(copy, columns=columns[copy.columns])


def _with_round_cuts(fitted: Trees, x: Floats) -> Trees:
    """A cut midway between 0 and someone's value would give that away. Any between will do."""
    thresholds = fitted.thresholds.copy()
    for column in np.unique(fitted.columns):
        own = fitted.columns == column
        values = np.unique(x[:, column])
        above = np.searchsorted(values, thresholds[own], "right")
        thresholds[own] = to_step(thresholds[own], (values[above] - values[above - 1]) / 2.1)
    return replace(fitted, thresholds=thresholds)
