"""Centre a learner's effects on the doubly robust average, and keep the variation that holds up.

Two arms' models that are shrunk apart differ by noise, and by the confounding that shrinkage leaves
in. Calibrated arms share one baseline. All of this is on the scale of the outcome's link.
"""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.inputs.study import CONTROL, TREATED, difference
from cmcstats.learning.arms import Arms, common_rows, with_effect
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import CrossFit, Predictor
from cmcstats.learning.members.additive import additive, linear
from cmcstats.learning.variation import SIGNIFICANT, ConstantEffect, Variation
from cmcstats.learning.workers import Workers
from cmcstats.links import Link

# One penalised model of the effect finds a modifier that two arms' models bury in noise.
R_BLEND = Blend((linear, additive))


@dataclass(frozen=True)
class Calibration:
    """Turns one model's arm means into calibrated ones.

    The X-learner's `second_stage` replaces their difference, and `r_learner` is another estimate of
    it. `levels` are this model's own averages of the control arm and of each estimate.
    """

    link: Link
    second_stage: Predictor | None
    r_learner: Predictor | None
    levels: Floats
    slopes: Floats
    intercepts: Floats

    def __call__(self, x: Floats, means: Floats, propensity: Floats) -> Floats:
        terms = self.terms(x, means, propensity) - self.levels
        return self.link.inverse(_linked_arms(terms, self.slopes, propensity) + self.intercepts)

    def effect(self, calibrated: Floats) -> Floats:
        """One effect for everyone is exactly that: rounding must not seem to rank people."""
        if self.slopes.any() or not self.link.is_linear:
            return difference(calibrated)
        return np.full(len(calibrated), self.intercepts[TREATED] - self.intercepts[CONTROL])

    def terms(self, x: Floats, means: Floats, propensity: Floats) -> Floats:
        if self.second_stage is not None:
            means = with_effect(means, self.second_stage.predict(x), propensity, self.link)
        r_learner = None if self.r_learner is None else self.r_learner.predict(x)
        return _terms(means, r_learner, self.link)


@dataclass(frozen=True)
class CalibratedEffects:
    """`learned` has the held-out effects as the learner gave them. `final` is for new people."""

    held_out: Floats
    learned: Floats
    variation: Variation
    by_fold: list[Calibration]
    final: Calibration

    def arms(self, learned: Arms, propensity: CrossFit) -> Arms:
        models = list(map(_CalibratedArms, learned.fit.models, propensity.models, self.by_fold))
        return Arms(CrossFit(models, learned.fit.folds), self.held_out)


@dataclass(frozen=True)
class _CalibratedArms:
    arms: Predictor
    propensity_model: Predictor
    calibration: Calibration

    def predict(self, x: Floats) -> Floats:
        return self.calibration(x, self.arms.predict(x), self.propensity_model.predict(x))


def calibrate_effects(
    constant: ConstantEffect,
    x: Floats,
    arms: Arms,
    propensity: Floats,
    rivals: tuple[CrossFit | None, CrossFit | None],
    workers: Workers,
) -> CalibratedEffects:
    """`rivals` are a second stage and an R-learner. They and `arms` are models of `x`."""
    link, folds, means = constant.link, arms.fit.folds.labels, arms.held_out
    second_stage, r_learner = (None if fit is None else fit.held_out(x, workers) for fit in rivals)
    if second_stage is not None:
        means = with_effect(means, second_stage, propensity, link)
    # For each fold, and last for new people: the models, with their averages over one sample.
    rows, unset, models = common_rows(len(x)), np.empty(0), []
    for place, arm_model in enumerate(arms.fit.every_model):
        own = [None if fit is None else fit.every_model[place] for fit in rivals]
        model = Calibration(link, own[0], own[1], unset, unset, unset)
        sample = model.terms(x[rows], arm_model.predict(x[rows]), propensity[rows])
        models.append(replace(model, levels=sample.mean(axis=0)))
    terms = _terms(means, r_learner, link) - np.array([model.levels for model in models])[folds]

    pvalue = constant.pvalue(terms[:, 1], folds, x)
    slopes = constant.slopes(terms[:, 1:]) if pvalue < SIGNIFICANT else np.zeros(terms.shape[1] - 1)
    linked = _linked_arms(terms, slopes, propensity)
    intercepts = _intercepts(constant, linked)
    *by_fold, final = (replace(model, slopes=slopes, intercepts=intercepts) for model in models)
    held_out = link.inverse(linked + intercepts)
    variation = Variation(pvalue, found=bool(slopes.any()), calibrated=True)
    return CalibratedEffects(held_out, difference(means), variation, by_fold, final)


def _terms(means: Floats, r_learner: Floats | None, link: Link) -> Floats:
    """The control arm, then each estimate of the effect."""
    control, treated = link(means).T
    more = [] if r_learner is None else [r_learner]
    return np.column_stack([control, treated - control, *more])


def _linked_arms(terms: Floats, slopes: Floats, propensity: Floats) -> Floats:
    """Change the centred effect. The arm with less data near a person moves more."""
    effect = terms[:, 1:] @ slopes
    control = terms[:, 0] + propensity[:, TREATED] * (terms[:, 1] - effect)
    return np.column_stack([control, control + effect])


def _intercepts(constant: ConstantEffect, linked: Floats) -> Floats:
    """The shifts that give each arm's predictions its doubly robust mean."""
    study = replace(constant.study, y=constant.y)
    scores = replace(constant.scores, study=study)
    shifts = [
        constant.link.shift_to(scores.mean(arm)[0], linked[:, arm], study.weights, int(rows.sum()))
        for arm, rows in enumerate(study.arms)
    ]
    return np.array(shifts)
