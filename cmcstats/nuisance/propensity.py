"""Each person's probability of each arm, and of being followed up in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy.special import expit, logit

from cmcstats.arrays import Floats, derive_seed, effective_size, subsample, weighted_mean
from cmcstats.data.study import ARMS, TREATED, Study
from cmcstats.functions import (
    Affine,
    Clip,
    Constant,
    Predictor,
    Standard,
    Steps,
)
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import CrossFit, HeldOutFit, Learner, Problem, chunks
from cmcstats.learners.estimators.supplied import Supplied
from cmcstats.learners.folds import Folds
from cmcstats.learners.members.additive import additive, linear
from cmcstats.learners.members.kernel import kernel
from cmcstats.learners.members.trees import trees
from cmcstats.learners.platt import platt_scale
from cmcstats.learners.scaling import Scaler, round_off
from cmcstats.learners.workers import Workers
from cmcstats.sizes import LARGEST_SAMPLE

# Exact balance on nearly as many columns as people would take wild weights.
_PENALTY_PER_COLUMN = 2.0
# The few people of a rare level must not be given extreme propensities.
_LEAST_PENALTY = 16.0
_BLEND = Blend((linear, additive, kernel, trees), most_rows=60_000)
_SIMPLER_BLEND = Blend((linear, additive, trees), most_rows=60_000)
# No weight passes 100, or ten times the usual one in a rare arm.
_CLIPPING = 0.01, 10
# Nobody stands for more than 50 people who were lost, or ten times as many as is usual.
_LOSS_CLIPPING = 0.02, 10
# An arm that lost fewer says nothing of who gets lost.
_LEAST_LOST = 5
_WITH_CONTROL = Affine(np.array([[-1.0, 1.0]]), np.array([1.0, 0.0]))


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
    def fit(cls, problem: Problem, propensity: Floats, limits: tuple[float, float]) -> "Tilt":
        sample = subsample(np.arange(len(propensity)), LARGEST_SAMPLE)
        scaler = Scaler.standard(problem.x[sample])
        x = np.empty_like(problem.x)
        for rows in chunks(len(x)):
            x[rows] = round_off(scaler(problem.x[rows]))
        weights = problem.weights / problem.weights.sum()
        sign = 2 * problem.y - 1
        offset = round_off(logit(propensity))
        lowest = np.where(problem.y, logit(limits[0]), -logit(limits[1]))
        penalties = _penalties(problem.part(sample, 0), x[sample]) / effective_size(weights)

        def loss(line: Floats) -> tuple[float, Floats]:
            index = sign * (offset + line[0] + x @ line[1:])
            # Beyond the limit a weight stops growing, as it will when it is used.
            bounded = np.maximum(index, lowest)
            odds = np.exp(-bounded)
            total = weights @ (odds * (1 + bounded - index) - index)
            by_person = -weights * sign * (1 + odds)
            gradient = np.r_[by_person.sum(), by_person @ x] + penalties * line
            return total + penalties @ line**2 / 2, gradient

        start = np.zeros(x.shape[1] + 1)
        precision = {"ftol": 1e-14, "gtol": 1e-8}
        line = scipy.optimize.minimize(
            loss, start, jac=True, method="L-BFGS-B", options=precision
        ).x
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


def _penalties(problem: Problem, x: Floats) -> Floats:
    """For the intercept and each column, in people. Clustered rows count for fewer."""
    share = weighted_mean(problem.y, problem.weights)
    strength = _PENALTY_PER_COLUMN * x.shape[1] / (share * (1 - share))
    dependence = problem.sampling.design_effect(x * (problem.y - share)[:, None])
    return np.r_[1, dependence * (strength * x.var(axis=0)).clip(_LEAST_PENALTY)]


def fit_propensity(
    study: Study, option: Any, names: list[str], folds: Folds, seed: int, workers: Workers
) -> HeldOutFit:
    """With a column for each arm. `option` is a classifier, None, or everyone's own chances.

    A known column still gets a model, for new people who come without it.
    """
    if isinstance(option, np.ndarray):
        fit = CrossFit([Constant(option)] * len(folds), folds)
        return HeldOutFit(fit, fit.models[0].predict(study.x))
    blend = _BLEND if folds.pools_errors else _SIMPLER_BLEND
    learner = Supplied.checked(option, names) if hasattr(option, "fit") else blend
    known = study.known_propensity
    everyone = np.full(len(study), True)
    parts = []
    is_pair = study.n_arms == len(ARMS)
    for arm in [TREATED] if is_pair else range(study.n_arms):
        problem = Problem.of(
            study, study.x, study.assigned[arm].astype(float), everyone, binary=True
        )
        own_seed = seed if is_pair else derive_seed(seed, arm)
        chance = _fit_chance(problem, learner, folds, own_seed, workers)
        share = study.shares[arm]
        limits = least_propensity(share), 1 - least_propensity(1 - share)
        parts.append(_bounded(chance, problem, limits, balances=known is None))
    every_arm: Steps = (_WITH_CONTROL if is_pair else Standard("normalise"),)
    propensity = HeldOutFit.side_by_side(parts).transformed(every_arm)
    return propensity if known is None else HeldOutFit(propensity.fit, known)


def fit_followed(study: Study, folds: Folds, seed: int, workers: Workers) -> HeldOutFit:
    """Each person's chance of an outcome, were they in each arm."""
    parts = []
    for arm, (rows, n_lost) in enumerate(zip(study.assigned, study.n_lost, strict=True)):
        problem = Problem.of(study, study.x, study.seen.astype(float), rows, binary=True)
        share = weighted_mean(study.seen[rows], study.weights[rows])
        if n_lost < _LEAST_LOST or not study.x.shape[1]:
            fit = CrossFit([Constant(share)] * len(folds), folds)
            parts.append(HeldOutFit(fit, np.full(len(study), share)))
            continue
        chance = _fit_chance(problem, _SIMPLER_BLEND, folds, derive_seed(seed, arm), workers)
        limits = least_chance(share, *_LOSS_CLIPPING), 1 - least_propensity(1 - share)
        parts.append(_bounded(chance, problem, limits, balances=True))
    return HeldOutFit.side_by_side(parts)


def _fit_chance(
    problem: Problem, learner: Learner, folds: Folds, seed: int, workers: Workers
) -> HeldOutFit:
    chance = HeldOutFit.of(learner.cross_fit(problem, folds, seed, workers), problem.x, workers)
    if not isinstance(learner, Blend):
        chance = platt_scale(chance, problem.y, problem.weights, problem.eligible)
    if not problem.x.shape[1]:
        chance = HeldOutFit.of(chance.fit.shared(), problem.x, workers)
    return chance


def _bounded(
    chance: HeldOutFit, problem: Problem, limits: tuple[float, float], *, balances: bool
) -> HeldOutFit:
    folds = chance.fit.folds
    clip = (Clip(*limits),)
    chance = chance.transformed(clip)
    if not (balances and folds.pools_errors):
        return chance
    rows = np.flatnonzero(problem.eligible)
    among = problem if problem.eligible.all() else problem.part(rows, 0)
    tilt = Tilt.fit(among, chance.held_out[rows], limits)
    fit = CrossFit([Tilted(model, tilt) for model in chance.fit.models], folds)
    return HeldOutFit(fit, tilt(problem.x, chance.held_out)).transformed(clip)


def least_propensity(share: float) -> float:
    """The bound on an estimated propensity, for an arm that has this `share` of the people."""
    return least_chance(share, *_CLIPPING)


def least_chance(share: float, margin: float, factor: float) -> float:
    """Stay `margin` from 0, or less far for an arm whose `share` is small anyway."""
    return min(margin, share / factor)
