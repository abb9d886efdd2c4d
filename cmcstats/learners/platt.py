"""Calibrate predicted probabilities on held-out rows (Platt scaling)."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from cmcstats.arrays import Floats, Mask, effective_size, subsample
from cmcstats.learners.crossfit import CrossFit, Transformed
from cmcstats.sizes import LARGE_SAMPLE

# The prior precision that keeps the slope near 1 where events are few.
_SLOPE_PRIOR = 4.0
_FLOOR_PER_RATE = 1 / 20


@dataclass(frozen=True)
class Platt:
    """A rising line on the logit scale."""

    floor: float
    intercept: float
    slope: float

    @classmethod
    def fit(cls, predicted: Floats, events: Floats, weights: Floats) -> "Platt":
        rows = subsample(np.arange(len(events)), LARGE_SAMPLE)
        if not len(rows):
            return cls(1e-4, 0.0, 1.0)
        predicted = predicted[rows]
        events = events[rows]
        weights = weights[rows]
        n = effective_size(weights)
        weights = weights * n / weights.sum()
        # Half an event keeps the risks inside (0, 1) in an arm that has none.
        events = (n * events + 0.5) / (n + 1)
        rate = weights @ events / n
        # A forest predicts exact 0s and 1s, whose log odds are infinite.
        floor = min(rate, 1 - rate) * _FLOOR_PER_RATE
        index = logit(predicted.clip(floor, 1 - floor))
        centre = weights @ index / n
        design = np.column_stack([np.ones_like(index), index - centre])

        def loss(line: Floats) -> tuple[float, Floats]:
            fitted = design @ line
            tilt = line[1] - 1
            deviance = weights @ (np.logaddexp(0, fitted) - events * fitted)
            gradient = (weights * (expit(fitted) - events)) @ design + [0, _SLOPE_PRIOR * tilt]
            return (deviance + _SLOPE_PRIOR * tilt**2 / 2) / n, gradient / n

        bounds = [(None, None), (0, None)]
        line = minimize(loss, [logit(rate), 1], jac=True, bounds=bounds, tol=1e-12).x
        return cls(floor, line[0] - line[1] * centre, line[1])

    def __call__(self, predicted: Floats) -> Floats:
        index = logit(predicted.clip(self.floor, 1 - self.floor))
        return expit(self.intercept + self.slope * index).clip(1e-9, 1 - 1e-9)


def platt_scale(
    fit: CrossFit, held_out: Floats, events: Floats, weights: Floats, among: Mask
) -> tuple[CrossFit, Floats]:
    """The calibrated models and held-out predictions. No fold calibrates its own model."""
    models = []
    calibrated = np.empty_like(held_out)
    for fold, model in enumerate(fit.models):
        rows = fit.folds.calibration_rows(fold) & among
        own = fit.folds.labels == fold
        platt = Platt.fit(held_out[rows], events[rows], weights[rows])
        models.append(Transformed(model, platt))
        calibrated[own] = platt(held_out[own])
    return CrossFit(models, fit.folds), calibrated
