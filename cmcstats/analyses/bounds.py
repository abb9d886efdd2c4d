"""Bounds on the chance of an effect under any dependence, allowing for error in the estimates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cmcstats.analyses.averages import Adjustment
from cmcstats.analyses.heterogeneity import calibration_slope
from cmcstats.arrays import Floats, Ints, thin, weighted_mean
from cmcstats.conformal.forecast import Forecast
from cmcstats.methods.montecarlo import System

_ALPHA = 0.05
_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Bounds:
    """`held_out` is the forecast of the people in the fit, who are in `folds`."""

    system: System
    adjustment: Adjustment
    held_out: Forecast
    folds: Ints

    def above(self, forecast: Forecast, threshold: Floats) -> tuple[Floats, Floats]:
        """On each person's P(effect > threshold)."""
        average, margin, doubtful = self._errors
        scale = self._scale(forecast) / self._mean_scale
        margins = margin * scale + doubtful * np.abs(forecast.effect - average * scale)
        return self.system.bounds(forecast, threshold, margins)

    def share_positive(self) -> tuple[float, float]:
        """On the share of people with an effect above 0."""
        weights = self.adjustment.study.row_weights
        rows = thin(np.arange(len(weights)), _MOST_ROWS)
        lower, upper = self.above(self.held_out.take(rows), np.zeros(len(rows)))
        return weighted_mean(lower, weights[rows]), weighted_mean(upper, weights[rows])

    @cached_property
    def _errors(self) -> tuple[float, float, float]:
        """The ATE, its margin of error, and the share of the variation that may be noise."""
        average = self.adjustment.average().difference
        slope = calibration_slope(self.adjustment, self.held_out.effect, self.folds)
        sure = np.clip(np.nan_to_num(slope.interval(_ALPHA)[0]), 0, 1)
        return average.value, average.interval(_ALPHA)[1] - average.value, 1 - float(sure)

    @cached_property
    def _mean_scale(self) -> float:
        return weighted_mean(self._scale(self.held_out), self.adjustment.study.row_weights)

    def _scale(self, forecast: Forecast) -> Floats:
        """One odds ratio moves a middling risk more than a small one."""
        if not self.adjustment.study.binary:
            return np.ones(len(forecast.effect))
        risk = forecast.means.mean(axis=1)
        return risk * (1 - risk)
