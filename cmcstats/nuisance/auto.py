"""`learner="auto"`: blend several estimates of the effect by their held-out R-loss.

The R-loss (Nie and Wager, 2021) is the squared error of (w - e(x)) * effect(x) as a prediction of
y - E[y | x]. A constant effect is a candidate, so variation that does not predict is dropped.
"""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, derive_seed, normalised
from cmcstats.data.study import TREATED, Pair, Study, against_control
from cmcstats.functions import Mean, Predictor
from cmcstats.learners.base_learners import EFFECT_BLEND
from cmcstats.learners.blend import best_mixture
from cmcstats.learners.crossfit import CrossFit, HeldOutFit, Learner, Problem
from cmcstats.learners.folds import make_folds
from cmcstats.learners.workers import Workers
from cmcstats.links import Link
from cmcstats.nuisance.arms import effects_model, s_learner, t_learner, with_effects

_INNER_FOLDS = 3
# The T-, S- and R-learners, and a constant.
_N_CANDIDATES = 4


@dataclass(frozen=True)
class Blended:
    """A mix of the T-learner (`separate`), the S-learner (`shared`) and the R-learner."""

    separate: Predictor
    shared: Predictor
    r_learner: Predictor
    propensity: Predictor
    constants: Floats
    arm_shares: Floats
    effect_shares: Floats
    link: Link

    def predict(self, x: Floats) -> Floats:
        arms = np.stack([self.separate.predict(x), self.shared.predict(x)], axis=-1)
        candidates = _candidates(arms, self.r_learner.predict(x), self.constants)
        effects = (candidates * self.effect_shares).sum(-1)
        propensity = self.propensity.predict(x)
        return with_effects(arms @ self.arm_shares, effects, propensity, self.link)


def auto_learner(
    study: Study, learner: Learner, chances: HeldOutFit, seed: int, workers: Workers
) -> HeldOutFit:
    """`chances` are the propensity's models, with the held-out chances of an outcome by arm."""
    folds = chances.fit.folds
    everything = (study, learner, chances, seed)
    if folds.pools_errors:
        models = _blend(*everything, workers)
    else:
        tasks = [(*everything, fold) for fold in range(len(folds))]
        models = workers.map(_blend_within, tasks, counted=True)
    return HeldOutFit.of(CrossFit(models, folds), study.x, workers)


def _blend_within(
    study: Study, learner: Learner, outer: HeldOutFit, seed: int, fold: int
) -> Predictor:
    """A model that may see only its own rows cross-fits within those."""
    rows = outer.fit.folds.training[fold]
    seed = derive_seed(seed, fold)
    part = study.take(rows)
    folds = make_folds(part, _INNER_FOLDS, seed)
    inner = HeldOutFit(CrossFit([outer.fit.models[fold]] * len(folds), folds), outer.held_out[rows])
    return Mean(_blend(part, learner, inner, seed, Workers()))


def _blend(
    study: Study, learner: Learner, chances: HeldOutFit, seed: int, workers: Workers
) -> list:
    folds = chances.fit.folds
    root = np.sqrt(study.weights)
    separate = t_learner(study, learner, folds, seed, workers)
    shared = s_learner(study, learner, folds, derive_seed(seed, "S"), workers)
    arms = np.stack([separate.held_out, shared.held_out], axis=-1)
    own = np.column_stack([study.own(separate.held_out), study.own(shared.held_out)])
    arm_errors = root[:, None] * (own - study.y[:, None])
    means = arms @ best_mixture(arm_errors[study.seen])
    problems = [_r_loss(study, means, chances.held_out, pair) for pair in study.comparisons]
    r_seed = derive_seed(seed, "R")
    r_learner = effects_model([EFFECT_BLEND.cross_fit(p, folds, r_seed, workers) for p in problems])
    direct = r_learner.held_out(study.x, workers)

    models: list[Predictor] = []
    for fold, training in enumerate(folds.training):
        constants = np.zeros(study.n_arms)
        shares = np.zeros((study.n_arms, _N_CANDIDATES))
        for arm, problem in enumerate(problems, start=1):
            rows = problem.rows(training)
            target = problem.y[rows]
            precision = problem.weights[rows]
            constants[arm] = np.average(target, weights=precision)
            errors = _candidates(arms[rows], direct[rows], constants)[:, arm] - target[:, None]
            shares[arm] = best_mixture(np.sqrt(precision[:, None]) * errors)
        fits = separate.fit, shared.fit, r_learner, chances.fit
        t, s, r, p = (fit.models[fold] for fit in fits)
        arm_shares = best_mixture(arm_errors[training & study.seen])
        models.append(Blended(t, s, r, p, constants, arm_shares, shares, study.outcome.link))
    return models


def _r_loss(study: Study, means: Floats, chances: Floats, pair: Pair) -> Problem:
    """The weighted regression whose squared error is that loss, among two arms' people."""
    e = normalised(chances[:, pair])
    control, treated = (study.arms[arm] for arm in pair)
    treatment_residual = treated - e[:, TREATED]
    target = (study.y - (means[:, pair] * e).sum(axis=1)) / treatment_residual
    problem = Problem.of(study, study.x, target, control | treated)
    return problem.reweighted(study.weights * treatment_residual**2)


def _candidates(arms: Floats, r_learner: Floats, constants: Floats) -> Floats:
    """People x arms x candidates."""
    others = np.stack(np.broadcast_arrays(r_learner, constants), axis=-1)
    return np.concatenate([against_control(arms), others], axis=-1)
