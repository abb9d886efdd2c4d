"""Centre a learner's effects on the doubly robust average, and keep the variation that holds up.

Two arms' models that are shrunk apart differ by noise, and by the confounding that shrinkage leaves
in. Calibrated arms share one baseline. For a binary outcome all of this is on the logit scale.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from cmcstats.arrays import Floats, weighted_mean
from cmcstats.learning.arms import Arms, common_rows, link, recentre, unlink
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import CrossFit, Model
from cmcstats.learning.members.additive import additive, linear
from cmcstats.learning.variation import SIGNIFICANT, ConstantEffect, Variation
from cmcstats.learning.workers import Workers

_DIRECT_BLEND = Blend((linear, additive))


@dataclass(frozen=True)
class Calibration:
    """Turns one model's arm means into calibrated ones.

    `second_stage` is the X-learner's, and `direct` is an R-learner. `levels` are this model's own
    averages of the control arm and of each estimate of the effect.
    """

    binary: bool
    second_stage: Model | None
    direct: Model | None
    levels: Floats
    slopes: Floats
    intercepts: Floats

    def __call__(self, x: Floats, means: Floats, propensity: Floats) -> Floats:
        terms = self.terms(x, means, propensity) - self.levels
        return unlink(_linked_arms(terms, self.slopes, propensity) + self.intercepts, self.binary)

    def effect(self, calibrated: Floats) -> Floats:
        """One effect for everyone is exactly that: rounding must not seem to rank people."""
        if self.binary or self.slopes.any():
            return calibrated[:, 1] - calibrated[:, 0]
        return np.full(len(calibrated), self.intercepts[1] - self.intercepts[0])

    def terms(self, x: Floats, means: Floats, propensity: Floats) -> Floats:
        if self.second_stage is not None:
            means = recentre(means, self.second_stage.predict(x), propensity, binary=self.binary)
        direct = None if self.direct is None else self.direct.predict(x)
        return _terms(means, direct, self.binary)


@dataclass(frozen=True)
class CalibratedEffects:
    """`learned` has the held-out effects as the learner gave them. `final` is for new people."""

    held_out: Floats
    learned: Floats
    variation: Variation
    by_fold: list[Calibration]
    final: Calibration

    def arms(self, learned: Arms, chance: CrossFit) -> Arms:
        models = list(map(_CalibratedArms, learned.fit.models, chance.models, self.by_fold))
        return Arms(CrossFit(models, learned.fit.folds), self.held_out)


@dataclass(frozen=True)
class _CalibratedArms:
    arms: Model
    chance: Model
    calibration: Calibration

    def predict(self, x: Floats) -> Floats:
        return self.calibration(x, self.arms.predict(x), self.chance.predict(x))


def fit_direct(
    constant: ConstantEffect, x: Floats, arms: Arms, seed: int, workers: Workers
) -> CrossFit:
    """One penalised model of the effect finds a modifier that two arms' models bury in noise."""
    return _DIRECT_BLEND.cross_fit(constant.leftover(x), arms.fit.folds, seed, workers)


def calibrate_effects(
    constant: ConstantEffect,
    x: Floats,
    arms: Arms,
    propensity: Floats,
    effect: CrossFit | None,
    direct: CrossFit | None,
    workers: Workers,
) -> CalibratedEffects:
    """`arms`, `effect` and `direct` are models of `x`. `propensity` mixes the arms' baseline."""
    binary, folds, means = constant.study.binary, arms.fit.folds.labels, arms.held_out
    if effect is not None:
        means = recentre(means, effect.held_out(x, workers), propensity, binary=binary)
    leftover = None if direct is None else direct.held_out(x, workers)
    terms = _terms(means, leftover, binary)
    models = _levelled(x, arms.fit, propensity, effect, direct, binary)
    terms -= np.array([model.levels for model in models])[folds]

    pvalue = constant.pvalue(terms[:, 1], folds, x)
    slopes = constant.slopes(terms[:, 1:]) if pvalue < SIGNIFICANT else np.zeros(terms.shape[1] - 1)
    linked = _linked_arms(terms, slopes, propensity)
    intercepts = np.array([_intercept(constant, arm, linked[:, arm]) for arm in (0, 1)])
    *by_fold, final = (replace(model, slopes=slopes, intercepts=intercepts) for model in models)
    return CalibratedEffects(
        unlink(linked + intercepts, binary),
        means[:, 1] - means[:, 0],
        Variation(pvalue, found=bool(slopes.any()), calibrated=True),
        by_fold,
        final,
    )


def _levelled(
    x: Floats,
    arms: CrossFit,
    propensity: Floats,
    effect: CrossFit | None,
    direct: CrossFit | None,
    binary: bool,
) -> list[Calibration]:
    """For each fold, and last for new people: the models, with their averages over one sample."""

    def each(fit: CrossFit | None) -> list:
        return [None] * (len(arms.models) + 1) if fit is None else [*fit.models, fit.final]

    rows, unset, levelled = common_rows(len(x)), np.empty(0), []
    for means, *models in zip(each(arms), each(effect), each(direct), strict=True):
        model = Calibration(binary, models[0], models[1], unset, unset, unset)
        terms = model.terms(x[rows], means.predict(x[rows]), propensity[rows])
        levelled.append(replace(model, levels=terms.mean(axis=0)))
    return levelled


def _terms(means: Floats, direct: Floats | None, binary: bool) -> Floats:
    """The control arm, then each estimate of the effect."""
    control, treated = link(means, binary).T
    return np.column_stack([control, treated - control, *([] if direct is None else [direct])])


def _linked_arms(terms: Floats, slopes: Floats, propensity: Floats) -> Floats:
    """Change the levelled effect. The arm with less data near a person moves more."""
    effect = terms[:, 1:] @ slopes
    control = terms[:, 0] + propensity * (terms[:, 1] - effect)
    return np.column_stack([control, control + effect])


def _intercept(constant: ConstantEffect, arm: int, linked: Floats) -> float:
    """The shift that gives an arm's predictions its doubly robust mean."""
    study, means = constant.study, constant.means[:, arm]
    weights, correcting = study.row_weights, study.balancing_weights(constant.propensity)
    target = weighted_mean(means, weights)
    target += weighted_mean(constant.y - means, correcting * study.arm(arm))
    if not study.binary:
        return target - weighted_mean(linked, weights)
    # An arm with no events gets half of one.
    least = 0.5 / (study.arm(arm).sum() + 1)
    target = np.clip(target, least, 1 - least)
    ends = logit(target) - linked.max() - 1, logit(target) - linked.min() + 1
    return brentq(lambda shift: weighted_mean(expit(linked + shift), weights) - target, *ends)
