"""Each person's chance of treatment, and who has no counterparts in the other arm."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmcstats.arrays import Floats, Mask, weighted_mean
from cmcstats.inputs.checks import is_number
from cmcstats.inputs.study import Study
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import Constant, CrossFit, Model, Problem
from cmcstats.learning.folds import Folds
from cmcstats.learning.members.additive import additive, linear
from cmcstats.learning.members.trees import trees
from cmcstats.learning.risks import calibrate
from cmcstats.learning.supplied import Supplied
from cmcstats.learning.workers import Workers

_BLEND = Blend((linear, additive, trees), most_rows=60_000)
# A stretch of a covariate that one arm never reaches is a gap if chance is this unlikely a cause.
_GAP_CHANCE = 1e-5


@dataclass(frozen=True)
class Bounded:
    """Keeps estimated propensities from 0 and 1, where one weight would swamp the rest."""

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
    learner = Supplied.checked(option, names) if hasattr(option, "fit") else _BLEND
    problem = Problem.of(study, study.x, study.treated.astype(float), binary=True)
    fit = learner.cross_fit(problem, folds, seed, workers)
    held_out = fit.held_out(study.x, workers)
    if learner is not _BLEND:
        fit, held_out = calibrate(fit, held_out, problem.y, study.row_weights, problem.eligible)
    limits = _limits(study, 0.01, 10)
    bounded = CrossFit([Bounded(model, limits) for model in fit.models], folds)
    return bounded, held_out.clip(*limits) if study.propensity is None else study.propensity


@dataclass(frozen=True)
class Support:
    """Where both arms have people: a range of propensities, and of any covariate with a gap."""

    limits: tuple[float, float]
    ranges: dict[int, tuple[float, float]]

    @classmethod
    def of(cls, study: Study) -> "Support":
        n_units = len(study) if study.clusters is None else len(np.unique(study.clusters))
        share = study.treated.mean()
        ranges = {}
        for column, values in enumerate(study.x.T):
            ends = [-np.inf, np.inf]
            for arm, other_share in ((0, share), (1, 1 - share)):
                seen = values[study.arm(arm) & ~np.isnan(values)]
                for side, sign in enumerate((-1, 1)):
                    edge = np.max(sign * seen, initial=-np.inf)
                    beyond = (sign * values > edge).mean() * n_units
                    if other_share**beyond < _GAP_CHANCE / study.x.shape[1]:
                        ends[side] = sign * min(edge, sign * ends[side])
            if ends != [-np.inf, np.inf]:
                ranges[column] = (ends[0], ends[1])
        return cls(_limits(study, 0.05, 5), ranges)

    def flags(self, x: Floats, propensity: Floats) -> Mask:
        outside = (propensity < self.limits[0]) | (propensity > self.limits[1])
        for column, (low, high) in self.ranges.items():
            outside |= (x[:, column] < low) | (x[:, column] > high)
        return outside


def _limits(study: Study, margin: float, factor: float) -> tuple[float, float]:
    """Stay `margin` from 0 and 1, or less far beside an arm that is rare anyway."""
    share = weighted_mean(study.treated, study.row_weights)
    return min(margin, share / factor), 1 - min(margin, (1 - share) / factor)
