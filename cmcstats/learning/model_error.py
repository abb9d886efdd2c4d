"""How much of the held-out errors is the models' fault, and not noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cmcstats.arrays import Floats, tame, thin, weighted_mean
from cmcstats.inputs.study import Study
from cmcstats.learning.crossfit import Problem
from cmcstats.learning.estimators import EFFECT_BLEND
from cmcstats.learning.folds import Folds, deal
from cmcstats.learning.nuisance import Nuisance
from cmcstats.learning.workers import Workers

_MOST_ROWS = 600
_MOST_AUDITED = 5_000
# Where models extrapolate they disagree wildly, and their mean is no better for it.
_MOST_GAIN = 0.25


@dataclass(frozen=True)
class ModelError:
    """For each arm, in shares of the errors' variance: the delete-a-fold `jackknife` variance, and
    the `gain` from averaging the fold models. `errors` are given where they may hide a bias.
    """

    jackknife: Floats
    gain: Floats
    study: Study
    errors: Floats | None

    @cached_property
    def noise_share(self) -> float:
        bias = [0.0 if self.errors is None else self._bias(self.errors, arm) for arm in (0, 1)]
        return float(np.sqrt((1 - self.jackknife - bias).clip(0).prod()))

    def _bias(self, errors: Floats, arm: int) -> float:
        """The share of the errors that the default learner can still predict."""
        rows = thin(np.flatnonzero(self.study.arm(arm)), _MOST_AUDITED)
        part, left = self.study.take(rows), tame(errors[rows])
        folds, workers = Folds.rotating(deal(part.strata, part.clusters, 3, 0)), Workers()
        fit = EFFECT_BLEND.cross_fit(Problem.of(part, part.x, left), folds, 0, workers)
        missed = weighted_mean((left - fit.held_out(part.x, workers)) ** 2, part.row_weights)
        total = weighted_mean(left**2, part.row_weights)
        return 1 - missed / total if missed < total else 0.0


def measure_model_error(
    study: Study, nuisance: Nuisance, spreads: Floats, workers: Workers, *, audit: bool
) -> ModelError:
    """`audit` is for base learners that may be too stiff, which their variance does not show."""
    fit, weights = nuisance.arms.fit, study.balancing_weights(nuisance.propensity)
    jackknife, gain = np.zeros((2, 2))
    for arm in (0, 1):
        # A model that saw a person leans towards them, so judge it on the other arm's people.
        rows = thin(np.flatnonzero(~study.arm(arm)), _MOST_ROWS)
        relative = fit.by_fold(study.x[rows], workers)[:, arm].var(axis=1) / spreads[rows, arm] ** 2
        jackknife[arm] = len(fit.models) * weighted_mean(relative, weights[rows])
        # The mean's squared error is the single models' less their variance about it.
        gain[arm] = fit.averages * weighted_mean(relative.clip(max=_MOST_GAIN), weights[rows])
    errors = study.y - study.own(nuisance.arms.held_out) if audit else None
    return ModelError(jackknife, gain, study, errors)
