"""Each person's chance of treatment."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmcstats.arrays import Floats, weighted_mean
from cmcstats.inputs.checks import is_number
from cmcstats.inputs.study import Study
from cmcstats.learning.balancing import Tilt, Tilted
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import Constant, CrossFit, Model, Problem
from cmcstats.learning.folds import Folds
from cmcstats.learning.members.additive import additive, linear
from cmcstats.learning.members.kernel import kernel
from cmcstats.learning.members.trees import trees
from cmcstats.learning.risks import calibrate
from cmcstats.learning.supplied import Supplied
from cmcstats.learning.workers import Workers

_BLEND = Blend((linear, additive, kernel, trees), most_rows=60_000)
_SPLIT_BLEND = Blend((linear, additive, trees), most_rows=60_000)


@dataclass(frozen=True)
class Bounded:
    """Keeps chances from 0 and 1, where one person's weight or log odds would swamp the rest."""

    model: Model
    limits: tuple[float, float]

    def predict(self, x: Floats) -> Floats:
        return self.model.predict(x).clip(*self.limits)


def fit_propensity(
    study: Study, option: Any, names: list[str], folds: Folds, seed: int, workers: Workers
) -> tuple[CrossFit, Floats]:
    """The fold models, and each person's known or held-out propensity.

    A known column still gets a model, for new people who come without it.
    """
    if is_number(option):
        return CrossFit([Constant(option)] * len(folds), folds), np.full(len(study), option)
    blend = _SPLIT_BLEND if folds.sealed else _BLEND
    learner = Supplied.checked(option, names) if hasattr(option, "fit") else blend
    problem = Problem.of(study, study.x, study.treated.astype(float), binary=True)
    fit = learner.cross_fit(problem, folds, seed, workers)
    held_out = fit.held_out(study.x, workers)
    if learner is not blend:
        fit, held_out = calibrate(fit, held_out, problem.y, study.row_weights, problem.eligible)
    if not study.x.shape[1]:
        fit = fit.shared()
        held_out = fit.held_out(study.x, workers)
    limits = propensity_limits(study, 0.01, 10)
    models, held_out = [Bounded(model, limits) for model in fit.models], held_out.clip(*limits)
    if study.propensity is None and not folds.sealed:
        tilt = Tilt.fit(study, held_out, limits)
        models = [Bounded(Tilted(model, tilt), limits) for model in models]
        held_out = tilt(study.x, held_out).clip(*limits)
    return CrossFit(models, folds), held_out if study.propensity is None else study.propensity


def propensity_limits(study: Study, margin: float, factor: float) -> tuple[float, float]:
    """Stay `margin` from 0 and 1, or less far beside an arm that is rare anyway."""
    share = weighted_mean(study.treated, study.row_weights)
    return min(margin, share / factor), 1 - min(margin, (1 - share) / factor)
