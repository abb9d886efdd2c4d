"""Rank-weighted average treatment effects (Yadlowsky et al., 2021)."""

from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from cmcstats.arrays import Floats, Ints, centre_within
from cmcstats.data.study import difference
from cmcstats.estimation.averages import pooled_mean
from cmcstats.estimation.estimates import Estimate
from cmcstats.estimation.grouping import rank_ranges
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION
from cmcstats.learners.scaling import round_off
from cmcstats.nuisance.scores.doubly_robust import PooledScores


def rate(scores: PooledScores, predicted: Floats, folds: Ints | None) -> dict[str, Estimate]:
    """The areas under the targeting curves of held-out `predicted` effects: "AUTOC" and "Qini".

    People are ranked within their folds, since one whose own outcomes are high gets lower models.
    Predictions from another study have no folds.
    """
    study = scores.study
    inflation = 1.0 if folds is None else CROSS_FIT_INFLATION
    folds = np.zeros(len(study), dtype=int) if folds is None else folds
    # Rounding errors must not rank people.
    priority = round_off(predicted / (np.nanstd(study.y) or 1))
    start, end = np.empty((2, len(study)))
    for fold in np.unique(folds):
        rows = folds == fold
        start[rows], end[rows] = rank_ranges(priority[rows], study.weights[rows])
    effects = [difference(each.balanced) for each in scores.repeats]
    centred = [centre_within(each, folds, study.weights) for each in effects]
    areas = {}
    for name, weights in rank_weights(start, end).items():
        area = pooled_mean(scores, (weights.round(12) * each for each in centred))
        areas[name] = replace(area, std_err=area.std_err * inflation)
    return areas


def rank_weights(start: Floats, end: Floats) -> dict[str, Floats]:
    """For each curve, the weights, (people,), whose mean product with the effects is its area.

    Each person's rank runs from `start` to `end`, as shares of the population.
    """
    autoc = (xlogy(start, start) - xlogy(end, end)) / (end - start).clip(1e-300)
    return {"AUTOC": autoc, "Qini": (1 - start - end) / 2}
