"""`learner="auto"`: blend several estimates of the effect by their held-out R-loss.

The R-loss (Nie and Wager, 2021) is the squared error of (w - e(x)) * effect(x) as a prediction of
y - E[y | x]. A constant effect is a candidate, so variation that does not predict is dropped.
"""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, Mask, derive_seed
from cmcstats.inputs.study import Study
from cmcstats.learning.arms import Arms, recentre, s_learner, t_learner
from cmcstats.learning.blend import best_mixture
from cmcstats.learning.crossfit import CrossFit, Learner, Mean, Model, Problem
from cmcstats.learning.estimators import EFFECT_BLEND
from cmcstats.learning.folds import make_folds
from cmcstats.learning.workers import Workers

_INNER_FOLDS = 3


@dataclass(frozen=True)
class _Chosen:
    separate: Model
    shared: Model
    direct: Model
    constant: float
    propensity: Model
    arm_shares: Floats
    effect_shares: Floats
    binary: bool

    def predict(self, x: Floats) -> Floats:
        arms = np.stack([self.separate.predict(x), self.shared.predict(x)], axis=-1)
        effect = _candidates(arms, self.direct.predict(x), self.constant) @ self.effect_shares
        propensity = self.propensity.predict(x)
        return recentre(arms @ self.arm_shares, effect, propensity, binary=self.binary)


def auto_learner(
    study: Study,
    learner: Learner,
    chance: CrossFit,
    propensity: Floats,
    seed: int,
    workers: Workers,
) -> Arms:
    """`chance` holds the propensity's fold models, and `propensity` its held-out values."""
    if chance.folds.sealed:
        tasks = [
            (study, learner, model, propensity, rows, derive_seed(seed, fold))
            for fold, (model, rows) in enumerate(
                zip(chance.models, chance.folds.training, strict=True)
            )
        ]
        models = workers.map(_choose_within, tasks, counted=True)
    else:
        models = _choose(study, learner, chance, propensity, seed, workers)
    fit = CrossFit(models, chance.folds)
    return Arms(fit, fit.held_out(study.x, workers))


def _choose_within(
    study: Study, learner: Learner, chance: Model, propensity: Floats, rows: Mask, seed: int
) -> Model:
    part = study.take(rows)
    folds = make_folds(part, _INNER_FOLDS, seed)
    inner = CrossFit([chance] * len(folds), folds)
    return Mean(_choose(part, learner, inner, propensity[rows], seed, Workers()))


def _choose(
    study: Study,
    learner: Learner,
    chance: CrossFit,
    propensity: Floats,
    seed: int,
    workers: Workers,
) -> list[Model]:
    folds, root = chance.folds, np.sqrt(study.row_weights)
    separate = t_learner(study, learner, folds, seed, workers)
    shared = s_learner(study, learner, folds, derive_seed(seed, "S"), workers)
    arms = np.stack([separate.held_out, shared.held_out], axis=-1)
    own = np.column_stack([study.own(separate.held_out), study.own(shared.held_out)])
    arm_errors = root[:, None] * (own - study.y[:, None])
    means = arms @ best_mixture(arm_errors)
    surprise = study.treated - propensity
    target = (study.y - means[:, 0] - propensity * (means[:, 1] - means[:, 0])) / surprise
    precision = study.row_weights * surprise**2
    problem = replace(Problem.of(study, study.x, target), weights=precision)
    direct = EFFECT_BLEND.cross_fit(problem, folds, derive_seed(seed, "R"), workers)
    direct_held_out = direct.held_out(study.x, workers)
    models: list[Model] = []
    for fold, rows in enumerate(folds.training):
        constant = float(np.average(target[rows], weights=precision[rows]))
        errors = _candidates(arms[rows], direct_held_out[rows], constant) - target[rows, None]
        chosen = _Chosen(
            separate.fit.models[fold],
            shared.fit.models[fold],
            direct.models[fold],
            constant,
            chance.models[fold],
            best_mixture(arm_errors[rows]),
            best_mixture(np.sqrt(precision[rows, None]) * errors),
            study.binary,
        )
        models.append(chosen)
    return models


def _candidates(arms: Floats, direct: Floats, constant: float) -> Floats:
    return np.column_stack([arms[:, 1] - arms[:, 0], direct, np.full(len(direct), constant)])
