"""Calibrate predicted probabilities on held-out rows (Platt scaling)."""

import numpy as np
import scipy
from scipy.special import expit, logit

from cmcstats.arrays import Floats, Mask, effective_size, subsample
from cmcstats.functions import Affine, Clip, Steps, Transformed, apply_steps
from cmcstats.learners.crossfit import CrossFit, HeldOutFit
from cmcstats.links import LOGIT
from cmcstats.sizes import LARGE_SAMPLE

# The prior precision that keeps the slope near 1 where events are few.
_SLOPE_PRIOR = 4.0
_FLOOR_PER_RATE = 1 / 20


def fit_platt(predicted: Floats, events: Floats, weights: Floats) -> Steps:
    """The steps that calibrate `predicted` chances: a rising line on the log odds."""
    rows = subsample(np.arange(len(events)), LARGE_SAMPLE)
    if not len(rows):
        return _line(1e-4, 0.0, 1.0)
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
    line = scipy.optimize.minimize(loss, [logit(rate), 1], jac=True, bounds=bounds, tol=1e-12).x
    return _line(floor, line[0] - line[1] * centre, line[1])


def _line(floor: float, intercept: float, slope: float) -> Steps:
    return Clip(floor, 1 - floor), *LOGIT.steps, Affine(slope, intercept), *LOGIT.inverse_steps


def platt_scale(chances: HeldOutFit, events: Floats, weights: Floats, among: Mask) -> HeldOutFit:
    """The calibrated models and held-out predictions. No fold calibrates its own model."""
    folds = chances.fit.folds
    models = []
    calibrated = np.empty_like(chances.held_out)
    for fold, model in enumerate(chances.fit.models):
        rows = folds.calibration_rows(fold) & among
        own = folds.labels == fold
        steps = fit_platt(chances.held_out[rows], events[rows], weights[rows])
        models.append(Transformed(model, steps))
        calibrated[own] = apply_steps(steps, chances.held_out[own])
    return HeldOutFit(CrossFit(models, folds), calibrated)
