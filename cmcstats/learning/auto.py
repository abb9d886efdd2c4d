"""`learner="auto"`: blend several estimates of the effect by their held-out R-loss.

The R-loss (Nie and Wager, 2021) is the squared error of (w - e(x)) * effect(x) as a prediction of
y - E[y | x]. A constant effect is a candidate, so variation that does not predict is dropped.
"""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, derive_seed
from cmcstats.inputs.study import TREATED, Study, difference
from cmcstats.learning.arms import Arms, s_learner, t_learner, with_effect
from cmcstats.learning.base_learners import EFFECT_BLEND
from cmcstats.learning.blend import best_mixture
from cmcstats.learning.crossfit import CrossFit, Learner, Mean, Predictor, Problem
from cmcstats.learning.folds import make_folds
from cmcstats.learning.workers import Workers
from cmcstats.links import Link

_INNER_FOLDS = 3


@dataclass(frozen=True)
class _Blended:
    separate: Predictor
    shared: Predictor
    r_learner: Predictor
    propensity: Predictor
    constant: float
    arm_shares: Floats
    effect_shares: Floats
    link: Link

    def predict(self, x: Floats) -> Floats:
        arms = np.stack([self.separate.predict(x), self.shared.predict(x)], axis=-1)
        effect = _candidates(arms, self.r_learner.predict(x), self.constant) @ self.effect_shares
        propensity = self.propensity.predict(x)
        return with_effect(arms @ self.arm_shares, effect, propensity, self.link)


def auto_learner(
    study: Study, learner: Learner, propensity: Arms, seed: int, workers: Workers
) -> Arms:
    folds, everything = propensity.fit.folds, (study, learner, propensity, seed)
    if folds.is_split:
        models = workers.map(
            _blend_within, [(*everything, k) for k in range(len(folds))], counted=True
        )
    else:
        models = _blend(*everything, workers)
    fit = CrossFit(models, folds)
    return Arms(fit, fit.held_out(study.x, workers))


def _blend_within(study: Study, learner: Learner, outer: Arms, seed: int, fold: int) -> Predictor:
    """The split's models may see only their own rows, so they cross-fit within those."""
    rows, seed = outer.fit.folds.training[fold], derive_seed(seed, fold)
    part = study.take(rows)
    folds = make_folds(part, _INNER_FOLDS, seed)
    inner = Arms(CrossFit([outer.fit.models[fold]] * len(folds), folds), outer.held_out[rows])
    return Mean(_blend(part, learner, inner, seed, Workers()))


def _blend(study: Study, learner: Learner, propensity: Arms, seed: int, workers: Workers) -> list:
    folds, root, e = propensity.fit.folds, np.sqrt(study.weights), propensity.held_out
    separate = t_learner(study, learner, folds, seed, workers)
    shared = s_learner(study, learner, folds, derive_seed(seed, "S"), workers)
    arms = np.stack([separate.held_out, shared.held_out], axis=-1)
    own = np.column_stack([study.own(separate.held_out), study.own(shared.held_out)])
    arm_errors = root[:, None] * (own - study.y[:, None])
    means = arms @ best_mixture(arm_errors)
    treatment_residual = study.arms[TREATED] - e[:, TREATED]
    target = (study.y - (means * e).sum(axis=1)) / treatment_residual
    precision = study.weights * treatment_residual**2
    problem = Problem.of(study, study.x, target).reweighted(precision)
    r_learner = EFFECT_BLEND.cross_fit(problem, folds, derive_seed(seed, "R"), workers)
    r_learner_held_out = r_learner.held_out(study.x, workers)
    models: list[Predictor] = []
    for fold, rows in enumerate(folds.training):
        constant = float(np.average(target[rows], weights=precision[rows]))
        errors = _candidates(arms[rows], r_learner_held_out[rows], constant) - target[rows, None]
        shares = (
            best_mixture(arm_errors[rows]),
            best_mixture(np.sqrt(precision[rows, None]) * errors),
        )
        fits = separate.fit, shared.fit, r_learner, propensity.fit
        t, s, r, p = (fit.models[fold] for fit in fits)
        models.append(_Blended(t, s, r, p, constant, *shares, study.outcome.link))
    return models


def _candidates(arms: Floats, r_learner: Floats, constant: float) -> Floats:
    return np.column_stack([difference(arms), r_learner, np.full(len(r_learner), constant)])
