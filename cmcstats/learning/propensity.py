"""Each person's probability of each arm."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from cmcstats.arrays import Floats, effective_size, subsample, weighted_mean
from cmcstats.errors import is_number
from cmcstats.inputs.study import TREATED, Study, both_arms
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import (
    Constant,
    CrossFit,
    Predictor,
    Problem,
    Transformed,
    chunks,
    clipped,
)
from cmcstats.learning.folds import Folds
from cmcstats.learning.members.additive import additive, linear
from cmcstats.learning.members.kernel import kernel
from cmcstats.learning.members.trees import trees
from cmcstats.learning.platt import platt_scale
from cmcstats.learning.scaling import Scaler, round_off
from cmcstats.learning.supplied import Supplied
from cmcstats.learning.workers import Workers

# Exact balance on nearly as many columns as people would take wild weights.
_PENALTY_PER_COLUMN = 2.0
# The few people of a rare level must not be given extreme propensities.
_LEAST_PENALTY = 16.0
_MOST_ROWS_TO_SCALE = 100_000
_BLEND = Blend((linear, additive, kernel, trees), most_rows=60_000)
_SPLIT_BLEND = Blend((linear, additive, trees), most_rows=60_000)
# No weight passes 100, or ten times the usual one in a rare arm.
_CLIPPING = 0.01, 10


@dataclass(frozen=True)
class Tilt:
    """A linear term on the log odds of treatment, fitted so that weighting evens out the arms.

    Shrunken outcome and propensity models both leave some confounding in, and the average effect
    keeps the product of the two. The loss is that of covariate balancing propensity scores (Imai
    and Ratkovic, 2014; Zhao, 2019): its gradient is the weighted gap between the arms.
    """

    scaler: Scaler
    intercept: float
    slopes: Floats

    @classmethod
    def fit(cls, study: Study, propensity: Floats, limits: tuple[float, float]) -> "Tilt":
        sample = subsample(np.arange(len(study)), _MOST_ROWS_TO_SCALE)
        scaler = Scaler.standard(study.x[sample])
        x = np.empty_like(study.x)
        for rows in chunks(len(x)):
            x[rows] = round_off(scaler(study.x[rows]))
        weights = study.weights / study.weights.sum()
        sign, offset = np.where(study.arms[TREATED], 1.0, -1.0), round_off(logit(propensity))
        lowest = np.where(study.arms[TREATED], logit(limits[0]), -logit(limits[1]))
        penalties = _penalties(study.take(sample), x[sample]) / effective_size(weights)

        def loss(line: Floats) -> tuple[float, Floats]:
            index = sign * (offset + line[0] + x @ line[1:])
            # Beyond the limit a weight stops growing, as it will when it is used.
            bounded = np.maximum(index, lowest)
            odds = np.exp(-bounded)
            total = weights @ (odds * (1 + bounded - index) - index)
            by_person = -weights * sign * (1 + odds)
            gradient = np.r_[by_person.sum(), by_person @ x] + penalties * line
            return total + penalties @ line**2 / 2, gradient

        start, precision = np.zeros(x.shape[1] + 1), {"ftol": 1e-14, "gtol": 1e-8}
        line = minimize(loss, start, jac=True, method="L-BFGS-B", options=precision).x
        return cls(scaler, line[0], line[1:])

    def __call__(self, x: Floats, propensity: Floats) -> Floats:
        shifts = [self.scaler(x[rows]) @ self.slopes for rows in chunks(len(x))]
        return expit(logit(propensity) + self.intercept + np.concatenate(shifts))


@dataclass(frozen=True)
class Tilted:
    model: Predictor
    tilt: Tilt

    def predict(self, x: Floats) -> Floats:
        return self.tilt(x, self.model.predict(x))


def _penalties(study: Study, x: Floats) -> Floats:
    """For the intercept and each column, in people. Clustered rows count for fewer."""
    share = weighted_mean(study.arms[TREATED], study.weights)
    strength = _PENALTY_PER_COLUMN * x.shape[1] / (share * (1 - share))
    dependence = study.sampling.design_effect(x * (study.arms[TREATED] - share)[:, None])
    return np.r_[1, dependence * (strength * x.var(axis=0)).clip(_LEAST_PENALTY)]


def fit_propensity(
    study: Study, option: Any, names: list[str], folds: Folds, seed: int, workers: Workers
) -> tuple[CrossFit, Floats]:
    """The fold models, and each person's known or held-out propensity, by arm.

    A known column still gets a model, for new people who come without it.
    """
    if is_number(option):
        fit = CrossFit([Transformed(Constant(option), both_arms)] * len(folds), folds)
        return fit, fit.models[0].predict(study.x)
    blend = _SPLIT_BLEND if folds.is_split else _BLEND
    learner = Supplied.checked(option, names) if hasattr(option, "fit") else blend
    problem = Problem.of(study, study.x, study.arms[TREATED].astype(float), binary=True)
    fit = learner.cross_fit(problem, folds, seed, workers)
    held_out = fit.held_out(study.x, workers)
    if learner is not blend:
        fit, held_out = platt_scale(fit, held_out, problem.y, study.weights, problem.eligible)
    if not study.x.shape[1]:
        fit = fit.shared()
        held_out = fit.held_out(study.x, workers)
    limits = propensity_limits(study, *_CLIPPING)
    models, held_out = [clipped(model, limits) for model in fit.models], held_out.clip(*limits)
    if study.known_propensity is None and not folds.is_split:
        tilt = Tilt.fit(study, held_out, limits)
        models = [clipped(Tilted(model, tilt), limits) for model in models]
        held_out = tilt(study.x, held_out).clip(*limits)
    propensity = both_arms(held_out) if study.known_propensity is None else study.known_propensity
    return CrossFit([Transformed(model, both_arms) for model in models], folds), propensity


def propensity_limits(study: Study, margin: float, factor: float) -> tuple[float, float]:
    """Stay `margin` from 0 and 1, or less far beside an arm that is rare anyway."""
    share = weighted_mean(study.arms[TREATED], study.weights)
    return min(margin, share / factor), 1 - min(margin, (1 - share) / factor)
