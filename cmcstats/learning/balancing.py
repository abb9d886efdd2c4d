"""Tilt estimated propensities until weighting by them evens out the covariates.

Shrunken outcome and propensity models both leave some confounding in, and the average effect keeps
the product of the two. The loss is that of covariate balancing propensity scores (Imai and
Ratkovic, 2014; Zhao, 2019): its gradient is the weighted gap between the arms.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from cmcstats.arrays import Floats, design_effect, effective_size, thin, weighted_mean
from cmcstats.inputs.study import Study
from cmcstats.learning.crossfit import Model, chunks
from cmcstats.learning.scaling import Scaler, coarsen

# Exact balance on nearly as many columns as people would take wild weights.
_PENALTY_PER_COLUMN = 2.0
# The few people of a rare level must not be given extreme propensities.
_LEAST_PENALTY = 16.0
_MOST_ROWS_TO_SCALE = 100_000


@dataclass(frozen=True)
class Tilt:
    """A linear term that is added to the log odds of treatment."""

    scaler: Scaler
    intercept: float
    slopes: Floats

    @classmethod
    def fit(cls, study: Study, propensity: Floats, limits: tuple[float, float]) -> "Tilt":
        sample = thin(np.arange(len(study)), _MOST_ROWS_TO_SCALE)
        scaler = Scaler.standard(study.x[sample])
        x = np.empty_like(study.x)
        for rows in chunks(len(x)):
            x[rows] = coarsen(scaler(study.x[rows]))
        weights = study.row_weights / study.row_weights.sum()
        sign, offset = np.where(study.treated, 1.0, -1.0), coarsen(logit(propensity))
        lowest = np.where(study.treated, logit(limits[0]), -logit(limits[1]))
        penalties = _penalties(study.take(sample), x[sample]) / effective_size(weights)

        def loss(line: Floats) -> tuple[float, Floats]:
            index = sign * (offset + line[0] + x @ line[1:])
            # Beyond the limit a weight stops growing, as it will when it is used.
            bounded = np.maximum(index, lowest)
            odds = np.exp(-bounded)
            total = weights @ (odds * (1 + bounded - index) - index)
            pull = -weights * sign * (1 + odds)
            gradient = np.r_[pull.sum(), pull @ x] + penalties * line
            return total + penalties @ line**2 / 2, gradient

        start, precision = np.zeros(x.shape[1] + 1), {"ftol": 1e-14, "gtol": 1e-8}
        line = minimize(loss, start, jac=True, method="L-BFGS-B", options=precision).x
        return cls(scaler, line[0], line[1:])

    def __call__(self, x: Floats, propensity: Floats) -> Floats:
        shifts = [self.scaler(x[rows]) @ self.slopes for rows in chunks(len(x))]
        return expit(logit(propensity) + self.intercept + np.concatenate(shifts))


@dataclass(frozen=True)
class Tilted:
    model: Model
    tilt: Tilt

    def predict(self, x: Floats) -> Floats:
        return self.tilt(x, self.model.predict(x))


def _penalties(study: Study, x: Floats) -> Floats:
    """For the intercept and each column, in people. Clustered rows count for fewer."""
    share = weighted_mean(study.treated, study.row_weights)
    strength = _PENALTY_PER_COLUMN * x.shape[1] / (share * (1 - share))
    dependence = design_effect(x * (study.treated - share)[:, None], study.clusters)
    return np.r_[1, dependence * (strength * x.var(axis=0)).clip(_LEAST_PENALTY)]
