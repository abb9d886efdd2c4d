"""The one effect step and its indices, on arrays."""

from dataclasses import replace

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


def trial(seed, slope, n=600, width=20):
    """The effect follows a baseline to which each covariate adds a little."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, width))
    baseline = x.sum(axis=1) / width**0.5
    arm = rng.integers(2, size=n)
    y = baseline + (arm - 0.5) * slope * baseline + rng.standard_normal(n)
    study = Study(x, y, arm, Continuous("y", ("0", "1"), Support()), Sampling(n))
    learner = IndexLearner(study, x, [Folds.cross_fitting(np.arange(n) % 3)], seed, Workers())
    return learner, baseline


def step(learner, baseline, share=1.0):
    n = len(baseline)
    scores = RobustScores(learner.study, np.tile(baseline[:, None], 2), np.full((n, 2), 0.5))
    working = {FIRST_PAIR: ConstantEffect.of(scores, IDENTITY, is_additive=True)}
    return fit_effect(working, learner, [Index.absent(n)], Index(baseline, {}), share)


def test_one_effect_for_everyone_is_seldom_rejected_or_split():
    """The split at the median is tested as a user might, with no allowance for the folds."""
    rejected, split, shared = [], [], []
    for seed in range(200):
        learner, baseline = trial(seed, 0, 200, width=3)
        effect = step(learner, baseline)
        variation = effect.variation[0].held_out
        scores = (learner.study.y - baseline) * (4 * learner.study.arm - 2)
        z = np.sign(variation - np.median(variation)) @ (scores - scores.mean()) / (2 * 200**0.5)
        rejected.append(effect.pvalues[FIRST_PAIR] < 0.05)
        split.append(abs(z) > 1.96)
        shared.append(not variation.any())
    assert np.mean(rejected) == pytest.approx(0.05, abs=binomial_margin(0.05, 200))
    assert np.mean(split) <= 0.08
    assert np.mean(shared) > 0.6


def test_predictions_have_no_cliff():
    spreads = []
    for slope in np.arange(0, 0.4, 0.01):
        learner, baseline = trial(1, slope, width=3)
        spreads.append(step(learner, baseline).variation[0].held_out.std())
    assert spreads[0] < 0.06
    assert spreads[-1] > 0.2
    assert np.abs(np.diff(spreads)).max() < 0.03


def test_a_persons_own_outcome_has_next_to_no_part_in_their_effect():
    learner, baseline = trial(0, 0.6, width=3)
    person = np.argmax(baseline)
    moved = replace(learner.study, y=learner.study.y + 4 * (np.arange(600) == person))
    before, after = (
        step(each, baseline).variation[0].held_out
        for each in (learner, replace(learner, study=moved))
    )
    # The others with such a baseline move by about 0.1.
    others = np.abs(after - before)[np.argsort(baseline)[-6:-1]]
    assert abs(after - before)[person] < 0.2 * np.median(others)


def test_what_a_cluster_shares_is_no_evidence_many_times_over():
    spreads = {True: [], False: []}
    for seed, is_declared in np.ndindex(10, 2):
        rng = np.random.default_rng(seed)
        clusters = np.arange(1200) // 30
        x = rng.standard_normal((40, 3))[clusters]
        y = rng.standard_normal(40)[clusters] + rng.standard_normal(1200)
        sampling = Sampling(1200, clusters=clusters if is_declared else None)
        learner, _ = trial(seed, 0, 1200, width=3)
        study = replace(learner.study, x=x, y=y, arm=clusters % 2, sampling=sampling)
        [variation] = step(replace(learner, study=study, x=x), np.zeros(1200)).variation
        spreads[bool(is_declared)].append(variation.held_out.std())
    assert np.mean(spreads[True]) < 0.25 * np.mean(spreads[False])


@pytest.mark.parametrize("shape", ["step", "bend", "product", "one of many"])
def test_each_shape_is_found_with_no_meta_learner(shape):
    learner, baseline = trial(0, 0, 3000, width=150 if shape == "one of many" else 5)
    x = learner.x
    truth = {"step": 1.0 * (x[:, 3] > 0.5), "bend": np.abs(x[:, 3]), "product": x[:, 2] * x[:, 3]}
    effect = truth.get(shape, x[:, -1])
    effect = 0.6 * (effect - effect.mean()) / effect.std()
    study = replace(learner.study, y=learner.study.y + (learner.study.arm - 0.5) * effect)
    found = step(replace(learner, study=study), baseline)
    errors = found.variation[0].held_out - effect
    assert errors.std() < 0.2
    assert np.mean(np.abs(errors) < 1.96 * found.std_errs[0].held_out) > 0.85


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
        by_fold = Indexer.of([mixed], fold=fold).function.predict(learner.x[own])
        np.testing.assert_allclose(by_fold[:, 0], mixed.held_out[own], atol=1e-12)
