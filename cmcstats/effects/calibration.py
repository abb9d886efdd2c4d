"""Centre a learner's effects on the doubly robust average, and keep the variation that holds up.

Two arms' models that are shrunk apart differ by noise, and by the confounding that shrinkage leaves
in. Calibrated arms share one baseline. All of this is on the scale of the outcome's link.
"""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, average
from cmcstats.data.study import CONTROL, FIRST_PAIR, TREATED, Pair, against_control, difference
from cmcstats.effects.variation import SIGNIFICANT, ConstantEffect, Variation, variation_by_pair
from cmcstats.functions import Predictor
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import CrossFit, HeldOutFit
from cmcstats.learners.members.additive import additive, linear
from cmcstats.learners.workers import Workers
from cmcstats.links import IDENTITY, Link
from cmcstats.nuisance.arms import common_rows, with_effects
from cmcstats.nuisance.scores.doubly_robust import Centres

# One penalised model of the effect finds a modifier that two arms' models bury in noise.
R_BLEND = Blend((linear, additive))


@dataclass(frozen=True)
class Estimates:
    """One repeat's fold models. The X-learner's `second_stage` replaces the arms' differences,
    and `r_learner` is another estimate of them.
    """

    arms: HeldOutFit
    second_stage: CrossFit | None
    r_learner: CrossFit | None = None

    def held_out_means(self, x: Floats, propensity: Floats, link: Link, workers: Workers) -> Floats:
        if self.second_stage is None:
            return self.arms.held_out
        effects = self.second_stage.held_out(x, workers)
        return with_effects(self.arms.held_out, effects, propensity, link)


@dataclass(frozen=True)
class _Terms:
    """People x arms x estimates, from one model: the linked means, then any R-learner's effects.

    `levels` are this model's own averages of them.
    """

    link: Link
    arms: Predictor
    second_stage: Predictor | None
    r_learner: Predictor | None
    levels: Floats | float = 0.0

    def __call__(self, x: Floats, propensity: Floats) -> Floats:
        means = self.arms.predict(x)
        if self.second_stage is not None:
            means = with_effects(means, self.second_stage.predict(x), propensity, self.link)
        direct = [] if self.r_learner is None else [self.r_learner.predict(x)]
        return np.stack([self.link(means), *direct], axis=-1) - self.levels


@dataclass(frozen=True)
class Calibration:
    """Turns the mean `terms` of some models into calibrated means. `slopes` have a row by arm."""

    link: Link
    terms: list[_Terms]
    slopes: Floats
    intercepts: Floats

    def __call__(self, x: Floats, propensity: Floats) -> Floats:
        terms = average(each(x, propensity) for each in self.terms)
        return self.link.inverse(_linked_arms(terms, self.slopes, propensity) + self.intercepts)

    def effects(self, calibrated: Floats) -> Floats:
        """One effect for everyone is exactly that: rounding must not seem to rank people."""
        is_constant = ~self.slopes.any(axis=1) & self.link.is_linear
        constants = self.intercepts - self.intercepts[CONTROL]
        return np.where(is_constant, constants, against_control(calibrated))


@dataclass(frozen=True)
class CalibratedEffects:
    """`final` is for new people, and `by_fold` are the first repeat's single models."""

    held_out: Floats
    variation: dict[Pair, Variation]
    by_fold: list[Calibration]
    final: Calibration

    def arms(self, propensity: CrossFit) -> HeldOutFit:
        models = list(map(_CalibratedArms, propensity.models, self.by_fold))
        return HeldOutFit(CrossFit(models, propensity.folds), self.held_out)


@dataclass(frozen=True)
class _CalibratedArms:
    propensity_model: Predictor
    calibration: Calibration

    def predict(self, x: Floats) -> Floats:
        return self.calibration(x, self.propensity_model.predict(x))


def calibrate_effects(
    constants: dict[Pair, ConstantEffect],
    centres: Centres,
    x: Floats,
    repeats: list[Estimates],
    propensity: Floats,
    workers: Workers,
) -> CalibratedEffects:
    """There are `constants` for every pair of arms. The `repeats` are models of `x`."""
    link = constants[FIRST_PAIR].link
    folds = repeats[0].arms.fit.folds.labels
    centred = workers.repeat(_centred_terms, [(each, x, propensity, link) for each in repeats])
    terms = average(held_out for _, held_out in centred)
    pvalues = {
        pair: constant.pvalue(difference(terms[..., 0], pair), folds, x)
        for pair, constant in constants.items()
    }
    slopes = np.zeros(terms.shape[1:])
    for pair, constant in constants.items():
        if CONTROL in pair and pvalues[pair] < SIGNIFICANT:
            slopes[pair[TREATED]] = constant.slopes(difference(terms, pair))
    linked = _linked_arms(terms, slopes, propensity)
    by_arm = zip(centres.means, linked.T, centres.sizes, strict=True)
    intercepts = np.array([link.shift_to(m, own, centres.weights, n) for m, own, n in by_arm])
    by_fold = [Calibration(link, [model], slopes, intercepts) for model in centred[0][0][:-1]]
    final = Calibration(link, [models[-1] for models, _ in centred], slopes, intercepts)
    variation = variation_by_pair(pvalues, [own.any() for own in slopes])
    return CalibratedEffects(link.inverse(linked + intercepts), variation, by_fold, final)


def _centred_terms(
    estimates: Estimates, x: Floats, propensity: Floats, link: Link, workers: Workers
) -> tuple[list[_Terms], Floats]:
    """The models of each fold and last of new people, and the held-out terms."""
    fit = estimates.arms.fit
    rows = common_rows(len(x))
    models = []
    second_models = estimates.second_stage, estimates.r_learner
    for place, arms in enumerate(fit.models):
        second_stage, r_learner = (None if r is None else r.models[place] for r in second_models)
        model = _Terms(link, arms, second_stage, r_learner)
        models.append(replace(model, levels=model(x[rows], propensity[rows]).mean(axis=0)))
    second_stage, r_learner = (None if r is None else r.final for r in second_models)
    final = _Terms(link, fit.final, second_stage, r_learner)
    final = replace(final, levels=final(x[rows], propensity[rows]).mean(axis=0))
    means = estimates.held_out_means(x, propensity, link, workers)
    direct = [] if estimates.r_learner is None else [estimates.r_learner.held_out(x, workers)]
    terms = np.stack([link(means), *direct], axis=-1)
    terms -= np.array([model.levels for model in models])[fit.folds.labels]
    return [*models, final], terms


def _linked_arms(terms: Floats, slopes: Floats, propensity: Floats) -> Floats:
    """Change the centred effects. An arm with less data near a person moves more."""
    effects = np.einsum("iak,ak->ia", against_control(terms), slopes)
    return with_effects(terms[..., 0], effects, propensity, IDENTITY)
