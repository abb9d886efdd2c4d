"""The blend's slow members keep neither scikit-learn's objects nor people."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from cmcstats.arrays import subsample
from cmcstats.learners.base_learners import OUTCOME_BLEND
from cmcstats.learners.members.kernel import draw_landmarks, kernel
from cmcstats.learners.members.sample import Sample
from cmcstats.learners.members.tree_arrays import MOST_LEAVES, Trees
from cmcstats.sizes import MEDIUM_SAMPLE

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.standard_normal((3000, 4)), RNG.integers(3, size=3000)])
Y = X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + X[:, 4] + RNG.standard_normal(3000)


@pytest.mark.parametrize("n_leaves", [2, 7, MOST_LEAVES])
@pytest.mark.parametrize("binary", [False, True])
def test_copied_trees_predict_as_scikit_learn_does(binary, n_leaves):
    kind = HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor
    booster = kind(max_iter=10, max_leaf_nodes=n_leaves).fit(X, Y > 1 if binary else Y)
    copy = Trees.copied(booster, binary=binary)
    on_thresholds = np.tile(copy.thresholds[:, None], X.shape[1])
    x = np.vstack([3 * X, on_thresholds])
    expected = booster.predict_proba(x)[:, 1] if binary else booster.predict(x)
    np.testing.assert_allclose(copy.predict(x)[:, 0], expected, atol=1e-12)


def test_trees_with_no_split_give_the_mean():
    booster = HistGradientBoostingRegressor(max_iter=3).fit(X[:10], Y[:10])
    np.testing.assert_allclose(Trees.copied(booster, binary=False).predict(X), Y[:10].mean())


def test_nobody_can_be_recovered_from_a_kernel():
    fitted = kernel(Sample(X[:500], Y[:500], np.ones(500), False, 0))
    assert cdist(fitted.landmarks, X[:500]).min() > 0.05


def test_landmarks_keep_the_correlations_and_the_levels():
    x = np.column_stack([X[:, 0], X[:, 0] + X[:, 1], X[:, 4]])
    landmarks = draw_landmarks(x, 0)
    np.testing.assert_allclose(np.corrcoef(landmarks.T), np.corrcoef(x.T), atol=3 / 136**0.5)
    assert set(landmarks[:, 2]) == {0, 1, 2}
    np.testing.assert_allclose(draw_landmarks(-x[:, ::-1], 0), -landmarks[:, ::-1])


def test_a_sample_may_miss_every_carrier_of_a_rare_covariate():
    x = np.zeros((30_000, 1))
    x[np.setdiff1d(np.arange(30_000), subsample(np.arange(30_000), MEDIUM_SAMPLE))[:2]] = 1
    sample = Sample(x, np.resize([-1.0, 1.0], 30_000), np.ones(30_000), False, 0)
    for member in OUTCOME_BLEND.members:
        assert np.abs(member(sample).predict(x[:1])).max() < 0.05
