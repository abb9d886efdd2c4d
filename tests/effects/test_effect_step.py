"""The one effect step and its indices, on arrays."""

import numpy as np
import pytest

from cmcstats.data.sampling import Sampling
from cmcstats.data.study import FIRST_PAIR, Study
from cmcstats.data.support import Support
from cmcstats.effects.effect_step import fit_effect
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Index, Indexer
from cmcstats.effects.variation import ConstantEffect
from cmcstats.functions import Affine, Columns
from cmcstats.learners.base_learners import R_BLEND
from cmcstats.learners.folds import Folds
from cmcstats.learners.workers import Workers
from cmcstats.links import IDENTITY
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.outcomes.continuous import Continuous
from tests.conftest import binomial_margin


def trial(seed, slope, n=600):
    """The effect follows a baseline to which each of twenty covariates adds a little."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 20))
    baseline = x.sum(axis=1) / 20**0.5
    arm = rng.integers(2, size=n)
    y = baseline + (arm - 0.5) * slope * baseline + rng.standard_normal(n)
    study = Study(x, y, arm, Continuous("y", ("0", "1"), Support()), Sampling(n))
    learner = IndexLearner(study, x, [Folds.cross_fitting(np.arange(n) % 3)], seed, Workers())
    return learner, baseline


def step(learner, baseline, share=1.0):
    n = len(baseline)
    scores = RobustScores(learner.study, np.tile(baseline[:, None], 2), np.full((n, 2), 0.5))
    working = {FIRST_PAIR: ConstantEffect.of(scores, IDENTITY)}
    return fit_effect(working, learner, [Index.absent(n)], Index(baseline, {}), share)


def test_one_effect_for_everyone_is_seldom_rejected():
    varies = [step(*trial(seed, 0, 200)).varies for seed in range(300)]
    assert np.mean(varies) == pytest.approx(0.05, abs=binomial_margin(0.05, 300))


# The last is that of a treatment which alone makes the outcome vary.
@pytest.mark.parametrize("slope", [-0.6, 0.6, 2])
def test_a_trend_along_the_baseline_is_kept_either_way(slope):
    learner, baseline = trial(0, slope)
    [variation] = step(learner, baseline).variation
    # The slope's standard error is 2 / sqrt(600).
    assert np.polyfit(baseline, variation.held_out, 1)[0] == pytest.approx(slope, abs=0.25)


def test_a_share_of_the_level_is_bonferronis():
    whole, part = (step(*trial(0, 0.4), share).pvalues[FIRST_PAIR] for share in (1, 0.25))
    assert part == pytest.approx(4 * whole)


def test_combined_indices_pass_through_each_regression_once():
    learner, _ = trial(0, 0)
    first, second = (learner.learn(R_BLEND, k, learner.x[:, k] ** 2) for k in range(2))
    mixed = Index.combined([first, second, first], [2, -1, 0.5])
    indexer = Indexer.of([first, second, mixed])
    assert isinstance(indexer.function.model, Columns)
    assert len(indexer.function.model.models) == 2
    values = indexer.function.predict(learner.x)
    np.testing.assert_allclose(values[:, 2], Affine(np.array([2.5, -1]))(values[:, :2]))
    for fold in range(3):
        own = learner.labels == fold
        by_fold = Indexer.of([mixed], fold).function.predict(learner.x[own])
        np.testing.assert_allclose(by_fold[:, 0], mixed.held_out[own], atol=1e-12)


def test_a_trend_that_cancels_part_of_an_estimate_does_not_shrink_the_rest():
    learner, effect = trial(0, 1, 20_000)
    n = len(effect)
    error = learner.x[:, 0] - learner.x[:, 1]
    scores = RobustScores(learner.study, np.tile(effect[:, None], 2), np.full((n, 2), 0.5))
    # The effect is three times the estimate, less twice the trend.
    candidates = np.column_stack([effect + 0.1 * error, -effect - 0.15 * error])
    slopes = ConstantEffect.of(scores, IDENTITY).slopes(candidates, 1)
    assert slopes[0] > 2
    assert np.polyfit(effect, candidates @ slopes, 1)[0] == pytest.approx(1, abs=0.05)
