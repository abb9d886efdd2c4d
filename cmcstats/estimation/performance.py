"""How well predictions match outcomes: calibration, discrimination and error.

Everything is (people,). The `weights` make those with a known outcome in one arm stand for
everyone, and are 0 for the rest. Standard errors take them as fixed.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from cmcstats.arrays import Floats, effective_size, weighted_mean, weighted_quantiles
from cmcstats.data.sampling import Sampling
from cmcstats.estimation.estimates import UNKNOWN, Estimate
from cmcstats.estimation.grouping import rank_ranges
from cmcstats.estimation.slopes import natural_spline
from cmcstats.regressions.glm import regress

# For a smooth curve: the quantiles of its knots, by whether there are many events, and its ends.
_KNOT_LEVELS = {False: (0.1, 0.5, 0.9), True: (0.05, 0.35, 0.65, 0.95)}
_MANY_EVENTS = 100
_CURVE_ENDS = (0.02, 0.98)
_CURVE_POINTS = 49


@dataclass(frozen=True)
class Predicted:
    """One arm's `predicted` means beside the outcomes `y`, which are risks' if `is_risk`."""

    predicted: Floats
    y: Floats
    weights: Floats
    sampling: Sampling
    is_risk: bool

    def slope(self) -> Estimate:
        """Of the outcome on the prediction, on the log odds for a risk. 1 is ideal."""
        linked = self._linked
        if not self._varies:
            return UNKNOWN
        unit = linked.std()
        design = np.column_stack([np.ones(len(linked)), (linked - linked.mean()) / unit])
        coefficients, influences = self._regress(design)
        return self._estimate(coefficients[1] / unit, influences[1] / unit)

    def concordance(self) -> Estimate:
        """The chance that someone with the event has a higher risk than someone without: C."""
        cases = self.weights * self.y
        others = self.weights - cases
        if not (cases.any() and others.any()):
            return UNKNOWN
        # Each person's share of the other kind who are rightly ranked against them. Ties are half.
        above_others = 1 - np.mean(rank_ranges(self.predicted, others), axis=0)
        below_cases = np.mean(rank_ranges(self.predicted, cases), axis=0)
        value = weighted_mean(above_others, cases)
        influence = cases / cases.sum() * (above_others - value)
        influence += others / others.sum() * (below_cases - value)
        return replace(self._estimate(value, influence), limits=(0, 1))

    def brier(self) -> Estimate:
        """The mean squared error."""
        squares = (self.y - self.predicted) ** 2
        value = weighted_mean(squares, self.weights)
        return replace(self._estimate(value, self._shares * (squares - value)), limits=(0, 1))

    def r_squared(self) -> Estimate:
        """The share of the variance that the predictions explain. It may be under 0."""
        errors = (self.y - self.predicted) ** 2
        spreads = (self.y - weighted_mean(self.y, self.weights)) ** 2
        if not (variance := weighted_mean(spreads, self.weights)):
            return UNKNOWN
        left = weighted_mean(errors, self.weights) / variance
        influence = self._shares * (left * spreads - errors) / variance
        return replace(self._estimate(1 - left, influence), limits=(-np.inf, 1))

    def curve(self, alpha: float) -> Floats:
        """A smooth calibration curve, as rows: the prediction, the outcome and a band's ends."""
        linked = self._linked
        n_known = np.count_nonzero(self.weights)
        n_events = np.count_nonzero(self.weights * self.y) if self.is_risk else n_known
        has_many = bool(min(n_events, n_known - n_events * self.is_risk) >= _MANY_EVENTS)
        levels = _KNOT_LEVELS[has_many]
        knots = np.unique(weighted_quantiles(linked, self.weights, levels).round(9))
        if len(knots) < 2 or not self._varies:
            return np.empty((4, 0))
        coefficients, influences = self._regress(natural_spline(knots, linked))
        covariance = self.sampling.covariance(
            np.array(list(map(self.sampling.by_unit, influences)))
        )
        # Evenly spaced, so that no point is anyone's own prediction.
        low, high = np.quantile(linked[self.weights > 0], _CURVE_ENDS)
        places = np.linspace(low, high, _CURVE_POINTS)
        basis = natural_spline(knots, places)
        std_errs = np.sqrt(np.einsum("ij,jk,ik->i", basis, covariance, basis))
        _, multiple = Estimate(0.0, 1.0, self._df).interval(alpha)
        heights = basis @ coefficients + multiple * std_errs * np.array([[0], [-1], [1]])
        rows = np.vstack([places, heights])
        return expit(rows) if self.is_risk else rows

    @property
    def _linked(self) -> Floats:
        return logit(self.predicted) if self.is_risk else self.predicted

    @property
    def _varies(self) -> bool:
        """Whether both the predictions and the outcomes do."""
        known = self.weights > 0
        linked = self._linked[known]
        return bool(np.ptp(linked) > 1e-9 * np.abs(linked).max() and np.ptp(self.y[known]))

    @property
    def _shares(self) -> Floats:
        return self.weights / self.weights.sum()

    @property
    def _df(self) -> float:
        n_units = effective_size(self.sampling.by_unit(self.weights))
        return max(min(self.sampling.df, n_units - 1), 1)

    def _estimate(self, value: float, influence: Floats) -> Estimate:
        variance = self.sampling.variance(self.sampling.by_unit(influence))
        return Estimate(float(value), variance**0.5, self._df)

    def _regress(self, design: Floats) -> tuple[Floats, Floats]:
        return regress(design, self.y, self.weights, is_risk=self.is_risk)
