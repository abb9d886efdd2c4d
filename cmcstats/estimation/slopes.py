"""Regressions of the doubly robust scores, whose mean given the covariates is the effect."""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, Ints, centre_within, effective_size, weighted_mean
from cmcstats.conformal.system import Forecast
from cmcstats.estimation.averages import average_effect
from cmcstats.estimation.estimates import UNKNOWN, Estimate, pool
from cmcstats.inputs.study import difference
from cmcstats.learning.doubly_robust import PooledScores, RobustScores
from cmcstats.learning.variation import CROSS_FIT_INFLATION

_MARGIN_ALPHA = 0.05


def regress_scores(scores: RobustScores, x: Floats) -> list[Estimate]:
    """A slope that rests on a few units, as of a skewed covariate, gets few degrees of freedom."""
    study, units = scores.study, np.r_[1, x.std(axis=0)]
    root = np.sqrt(study.weights)
    y = root * difference(scores.by_arm)
    design = np.column_stack([np.ones(len(y)), x]) * (root[:, None] / units)
    influences = design @ np.linalg.inv(design.T @ design)
    values = y @ influences
    covariance, most_df = study.sampling.regression_covariance(design, y - design @ values)
    noise, std_errs = scores.residual_weights() / root, np.sqrt(np.diag(covariance))
    df = [effective_size(study.sampling.by_unit((noise * each) ** 2)) for each in influences.T]
    return list(map(Estimate, values / units, std_errs / units, np.minimum(df, most_df)))[1:]


def calibration_slope(scores: PooledScores, predicted: Floats, folds: Ints) -> Estimate:
    """Of observed on held-out `predicted` effects: 1 if their spread is real, and 0 if noise."""
    centred = centre_within(predicted, folds, scores.study.weights)
    if centred.std() <= 1e-9 * np.nanstd(scores.study.y):
        return UNKNOWN
    by_repeat = [regress_scores(each, centred[:, None])[0] for each in scores.repeats]
    slope = pool(by_repeat, is_imputed=scores.is_imputed)
    return replace(slope, std_err=slope.std_err * CROSS_FIT_INFLATION)


@dataclass(frozen=True)
class Margins:
    """How far an expected effect may be off, given the ATE's `margin` and the `doubtful` share
    of its variation.

    They are per unit of each person's `slope`, since one odds ratio moves a middling risk the most.
    """

    average: float
    margin: float
    doubtful: float

    @classmethod
    def of(cls, scores: PooledScores, held_out: Forecast, slope: Floats, folds: Ints) -> "Margins":
        average, unit = (
            average_effect(scores).difference,
            weighted_mean(slope, scores.study.weights),
        )
        least_slope = calibration_slope(scores, held_out.effect, folds).interval(_MARGIN_ALPHA)[0]
        margin = average.interval(_MARGIN_ALPHA)[1] - average.value
        doubtful = 1 - float(np.clip(np.nan_to_num(least_slope), 0, 1))
        return cls(average.value / unit, margin / unit, doubtful)

    def __call__(self, forecast: Forecast, slope: Floats) -> Floats:
        return self.margin * slope + self.doubtful * np.abs(forecast.effect - self.average * slope)
