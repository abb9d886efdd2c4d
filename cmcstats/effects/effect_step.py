"""The one effect step: a posterior for how each person's effect differs from the shared one.

Two arms' models differ by noise too, and by the confounding that their shrinkage leaves in. So
their difference is only one candidate, beside the covariates and the baseline, and each candidate
keeps as much as its evidence supports.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, derive_seed, subsample
from cmcstats.data.study import Pair
from cmcstats.effects.candidates import BASELINE, LEARNED, Candidates, Features
from cmcstats.effects.evidence import FoldEvidence
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Index, Source, held_out_between
from cmcstats.effects.posterior import posterior
from cmcstats.effects.screening import Screened
from cmcstats.effects.variation import ConstantEffect, Variation
from cmcstats.learners.crossfit import CACHED_ROWS, chunks
from cmcstats.learners.folds import assign_folds
from cmcstats.sizes import ROUGH_SAMPLE

# A fold costs only a small solve. With many, the fit's own people lose little by being held out.
_N_FOLDS = 20
# In standard errors of the shared effect. Variation with a smaller spread fades to exactly none:
# it could change no decision, and all that would rank people is which fold they were in.
_FAINTEST = 0.6
# What the terms cannot express has a variance of these times that standard error. The first is
# times the outcome's spread, and the second times that of the meta-learner's part in the effect.
_UNSEEN = 0.18
_MISLEARNED = 0.8
# Of the covariance, the directions that a person's standard error follows. The rest is averaged.
_MOST_DIRECTIONS = 40


@dataclass(frozen=True)
class Effect:
    """For each arm but the control, how far each person's effect lies from the shared one.

    `std_errs` are those of the `variation`. `pvalues` test for none, between each pair of arms.
    """

    variation: list[Index]
    std_errs: list[Index]
    pvalues: dict[Pair, float]


@dataclass(frozen=True)
class EffectPosterior:
    """Gives people's variation and its standard error, as two columns.

    The first column of `slopes` is the mean's. The others are independent errors, to whose
    variances the `least_variance` is added.
    """

    features: Features
    centre: Floats
    slopes: Floats
    least_variance: float

    def predict(self, x: Floats) -> Floats:
        return self.moments(self.features(x) - self.centre)

    def moments(self, centred: Floats) -> Floats:
        parts = centred @ self.slopes
        variances = self.least_variance + np.einsum("ij,ij->i", parts[:, 1:], parts[:, 1:])
        return np.column_stack([parts[:, 0], np.sqrt(variances)])


def fit_effect(
    working: dict[Pair, ConstantEffect],
    learner: IndexLearner,
    learned: list[Index],
    baseline: Index,
    share: float = 1.0,
) -> Effect:
    """Seek variation along each comparison's `learned` effects, the covariates and the `baseline`.

    `working` has what one shared effect leaves unexplained. Where this is one of several searches,
    it gets a `share` of the prior odds and of the significance level (Bonferroni).
    """
    if learner.is_marginal:  # Modifiers alone cannot show the baseline.
        baseline = Index.absent(len(learner.study))
    pvalues = {}
    for pair, constant in working.items():
        effects = held_out_between(learned, pair)
        pvalue = constant.pvalue(effects, learner.labels, learner.x, baseline.held_out)
        pvalues[pair] = min(pvalue / share, 1.0)

    variation = []
    std_errs = []
    for pair, own in zip(learner.study.comparisons, learned, strict=True):
        mean, std_err = fit_variation(working[pair], learner, [baseline, own], share)
        variation.append(mean)
        std_errs.append(std_err)
    return Effect(variation, std_errs, pvalues)


def variation_by_pair(effects: Sequence[Effect]) -> dict[Pair, Variation]:
    """The verdict for each pair of arms, from `effects` that shared the significance level."""
    by_arm = zip(*(effect.variation for effect in effects), strict=True)
    varies = [False, *(any(index.held_out.any() for index in own) for own in by_arm)]
    by_pair = {}
    for pair in effects[0].pvalues:
        pvalue = min(effect.pvalues[pair] for effect in effects)
        is_shared = not any(varies[arm] for arm in pair)
        by_pair[pair] = Variation(pvalue, is_shared, calibrated=True)
    return by_pair


def fit_variation(
    constant: ConstantEffect, learner: IndexLearner, inputs: list[Index], share: float
) -> tuple[Index, Index]:
    """One comparison's variation and its standard error. `inputs` follow the covariates.

    Each of the fit's people gets the posterior mean of the other folds. New people get everyone's.
    """
    study = learner.study
    absent = Index.absent(len(study))
    if not learner.x.shape[1] or not constant.has_noise:
        return absent, absent
    # Rounding errors, as in a linear S-learner's effects, must not be scaled up to a candidate.
    inputs = [each if each.held_out.std() > 1e-9 * constant.unit else absent for each in inputs]
    extra = np.column_stack([index.held_out for index in inputs])

    def with_inputs(rows: Ints | slice) -> Floats:
        return np.hstack([learner.x[rows], extra[rows]])

    sample = with_inputs(subsample(np.arange(len(study)), ROUGH_SAMPLE))
    chosen = Screened.of(constant, learner.x, extra[:, BASELINE], learner.interactions)
    candidates = Candidates.of(sample, chosen, share, is_additive=constant.is_additive)
    seed = derive_seed(learner.seed, "posterior")
    labels = assign_folds(study.arm, study.sampling.clusters, _N_FOLDS, seed)
    folds = [np.flatnonzero(labels == fold) for fold in range(labels.max() + 1)]
    found = FoldEvidence.of(
        constant, candidates, with_inputs, folds, extra[:, LEARNED], learner.workers
    )
    by_fold, model = _solve(found, candidates, candidates.features(sample))

    held_out = np.empty((len(study), 2))

    def fill(fold: Ints, slopes: Floats) -> None:
        for rows in (fold[part] for part in chunks(len(fold), CACHED_ROWS)):
            centred = model.features(with_inputs(rows)) - model.centre
            held_out[rows] = model.moments(centred)
            held_out[rows, 0] = centred @ slopes

    learner.workers.local.map(fill, zip(folds, by_fold, strict=True))
    # Checks that want each fold's own model get everyone's, which is nearly the same.
    source = Source(model, [model] * len(learner.folds[0]), inputs)
    mean, std_err = (
        Index(values, {source: column})
        for values, column in zip(held_out.T, np.eye(2), strict=True)
    )
    return mean, std_err


def _solve(
    found: FoldEvidence, candidates: Candidates, sample: Floats
) -> tuple[Floats, EffectPosterior]:
    """The features' slopes without each fold, and the model of everyone. `sample` has features."""
    evidence = found.evidence
    means, covariance = posterior(evidence, candidates.prior)

    is_shrunk = np.arange(means.shape[1]) >= candidates.n_named
    shrunk = means[-1] * is_shrunk
    deflated = shrunk / np.sqrt(evidence.inflation)
    faded = _FAINTEST**2 / max(deflated @ evidence.grams[-1] @ deflated, _FAINTEST**2)
    means = means * (1 - faded * is_shrunk)
    covariance += faded**2 * np.outer(shrunk, shrunk)

    to_features = found.unit * candidates.to_terms
    variances, directions = np.linalg.eigh(covariance)
    errors = to_features @ (directions * np.sqrt(variances.clip(0)))
    minor, major = np.split(errors, [max(len(variances) - _MOST_DIRECTIONS, 0)], axis=1)
    least_variance = (((sample - found.centre) @ minor) ** 2).sum(axis=1).mean()
    least_variance += _UNSEEN * found.std_err * found.unit**2
    # Half of the meta-learner's error is alike for all, and half grows towards its extremes.
    mislearned = _MISLEARNED * found.std_err * abs(means[-1, -1]) / 2
    least_variance += mislearned * found.unit**2
    in_extremes = to_features[:, -1] * np.sqrt(mislearned)

    by_fold = means @ to_features.T
    slopes = np.column_stack([by_fold[-1], major, in_extremes])
    model = EffectPosterior(candidates.features, found.centre, slopes, float(least_variance))
    return by_fold[:-1], model
