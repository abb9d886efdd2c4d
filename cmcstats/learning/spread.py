"""How the size of a model's errors varies from person to person."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Mask
from cmcstats.inputs.study import Study
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import Constant, CrossFit, Model, Problem
from cmcstats.learning.folds import Folds
from cmcstats.learning.members.additive import additive, multiplicative
from cmcstats.learning.members.trees import stumps
from cmcstats.learning.workers import Workers

_BLEND = Blend((multiplicative, additive, stumps), most_rows=40_000)
_LEAST_SPREAD = 0.25
_CAPPED_SHARE = 0.01


@dataclass(frozen=True)
class Spread:
    """Predicts spread from the covariates and the expected value, in multiples of `unit`."""

    model: Model
    unit: float = 1.0

    def predict(self, x: Floats, mean: Floats) -> Floats:
        return self.unit * self.model.predict(np.column_stack([x, mean])).clip(_LEAST_SPREAD)


CONSTANT_SPREAD = Spread(Constant(1.0))


def fit_spread(
    study: Study,
    x: Floats,
    mean: Floats,
    errors: Floats,
    among: Mask,
    folds: Folds,
    seed: int,
    workers: Workers,
) -> CrossFit:
    """Fold models of the errors' size, relative to the typical size."""
    problem = _problem(study, x, mean, errors, among, folds.training[0] | (not folds.sealed))
    return _BLEND.cross_fit(problem, folds, seed, workers)


def held_out_spread(fit: CrossFit, x: Floats, mean: Floats, workers: Workers) -> Floats:
    return fit.held_out(np.column_stack([x, mean]), workers).clip(_LEAST_SPREAD)


def fit_spread_once(study: Study, mean: Floats, among: Mask, seed: int) -> Spread:
    """The same from some rows alone, for methods that split the data themselves."""
    problem = _problem(study, study.x, mean, study.y - mean, among, among)
    return Spread(_BLEND.fit_rows(problem, among, seed))


def _problem(
    study: Study, x: Floats, mean: Floats, errors: Floats, among: Mask, visible: Mask
) -> Problem:
    sizes, rows = np.abs(errors), among & visible
    # A few wild errors would otherwise be all that the model learns from.
    sizes = sizes.clip(max=np.quantile(sizes[rows], 1 - _CAPPED_SHARE))
    typical = np.average(sizes[rows], weights=study.row_weights[rows])
    relative = sizes / typical if typical > 0 else np.ones(len(sizes))
    return Problem.of(study, np.column_stack([x, mean]), relative, among)
