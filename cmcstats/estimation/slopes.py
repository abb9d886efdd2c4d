"""Regressions of the doubly robust scores, whose mean given the covariates is the effect."""

from dataclasses import replace

import numpy as np
import scipy

from cmcstats.arrays import Floats, Ints, centre_within, effective_size
from cmcstats.data.study import difference
from cmcstats.estimation.estimates import UNKNOWN, Estimate, pool
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION
from cmcstats.nuisance.scores.doubly_robust import PooledScores, RobustScores

# A spline along a covariate: the quantiles at its ends, its knots, and the places that are drawn.
_ENDS = (0.025, 0.975)
_KNOT_LIMITS = (3, 7)
_PLACES = 60


def regress_scores(
    scores: RobustScores, x: Floats, precision: Floats | float = 1.0
) -> list[Estimate]:
    """The slope of the effect on each column of `x`, by weighted least squares.

    A slope that rests on a few units, as of a skewed covariate, gets few degrees of freedom.
    """
    study = scores.study
    units = np.r_[1, x.std(axis=0)]
    root = np.sqrt(study.weights * precision)
    y = root * difference(scores.balanced)
    design = np.column_stack([np.ones(len(y)), x]) * (root[:, None] / units)
    influences = design @ np.linalg.inv(design.T @ design)
    values = y @ influences
    covariance, most_df = study.sampling.regression_covariance(design, y - design @ values)
    noise = scores.residual_weights() * precision / root
    std_errs = np.sqrt(np.diag(covariance))
    slopes = []
    for column in range(1, len(values)):  # Column 0 is the intercept.
        variances = study.sampling.by_unit((noise * influences[:, column]) ** 2)
        df = np.minimum(effective_size(variances), most_df)
        unit = units[column]
        slopes.append(Estimate(values[column] / unit, std_errs[column] / unit, df))
    return slopes


def calibration_slope(
    scores: PooledScores, predicted: Floats, folds: Ints | None, precision: Floats | float = 1.0
) -> Estimate:
    """The slope of observed on `predicted` effects: 1 if calibrated, and 0 if noise.

    Predictions that were held out have their `folds`. Those from another study have none.
    """
    groups = np.zeros(len(predicted), dtype=int) if folds is None else folds
    centred = centre_within(predicted, groups, scores.study.weights)
    if centred.std() <= 1e-9 * np.nanstd(scores.study.y):
        return UNKNOWN
    by_repeat = [regress_scores(each, centred[:, None], precision)[0] for each in scores.repeats]
    slope = pool(by_repeat, is_imputed=scores.is_imputed)
    return slope if folds is None else replace(slope, std_err=slope.std_err * CROSS_FIT_INFLATION)


def natural_spline(knots: Floats, values: Floats) -> Floats:
    """Its basis, values x knots. It runs straight beyond the last knots."""
    spline = scipy.interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = values.clip(knots[0], knots[-1])
    return spline(inside) + (values - inside)[:, None] * spline(inside, 1)


def effect_along(scores: PooledScores, by_repeat: list[Floats]) -> tuple[Floats, list[Estimate]]:
    """A grid along a covariate, and the average effect at each of its points.

    `by_repeat` has the covariate's values in each repeat. The scores are regressed on a natural
    spline of it (Semenova and Chernozhukov, 2021).
    """
    known = ~np.isnan(by_repeat[0])
    first = by_repeat[0][known]
    sampling = scores.study.sampling.take(known)
    n_knots = int(np.clip(np.log10(len(first)) * 1.5, *_KNOT_LIMITS))
    knots = np.unique(np.quantile(first, np.linspace(*_ENDS, n_knots)))
    if len(knots) == 1:
        knots = np.array([first.min(), first.max()])
    places = np.linspace(knots[0], knots[-1], _PLACES)
    on_grid = natural_spline(knots, places)
    root = np.sqrt(sampling.weights)
    estimates = []
    for each, values in zip(scores.repeats, by_repeat, strict=True):
        design = natural_spline(knots, values[known]) * root[:, None]
        y = root * difference(each.balanced)[known]
        heights = np.linalg.solve(design.T @ design, y @ design)
        covariance, df = sampling.regression_covariance(design, y - design @ heights)
        std_errs = np.sqrt(np.einsum("ij,jk,ik->i", on_grid, covariance, on_grid))
        curve = zip(on_grid @ heights, std_errs, strict=True)
        estimates.append([Estimate(effect, std_err, df) for effect, std_err in curve])
    pooled = [pool(own, is_imputed=scores.is_imputed) for own in zip(*estimates, strict=True)]
    return places, [each.within(scores.study.outcome.support.differences) for each in pooled]
