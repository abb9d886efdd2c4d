"""How far a person's expected effect may be off, on the outcome's own scale."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from cmcstats.arrays import Ends, Floats, weighted_mean
from cmcstats.data.study import CONTROL, TREATED, difference
from cmcstats.data.support import Support
from cmcstats.estimation.estimates import Estimate
from cmcstats.heads.system import Forecast

# Bounds under any dependence allow for the expected effect's error at this level.
BOUNDS_ALPHA = 0.05
# A learned baseline's error has a variance of this, times its spread and the ATE's standard error.
_BASELINE_ERROR = 0.3
# Where an arm is rare, a person counts for less. Past this many times less, their variance grows.
_TOLERATED_SCARCITY = 2.5


@dataclass(frozen=True)
class Uncertainty:
    """The standard errors of the `shared` effect and of the `baseline`, on the head's scale.

    A forecast brings the variance of each person's own variation. The `slopes` that the methods
    take are people x arms, from `System.slopes`. They turn all three into the outcome's units.
    `balanced_scarcity` is the sum of the arms' inverse propensities, were there no confounding.
    """

    shared: float
    baseline: float
    balanced_scarcity: float
    df: float
    support: Support

    @classmethod
    def of(
        cls,
        average: Estimate,
        people: Forecast,
        slopes: Floats,
        weights: Floats,
        baseline_sd: float,
        support: Support,
    ) -> "Uncertainty":
        """From the ATE, and the fit's `people`, who may miss it if they were not centred."""
        gap = weighted_mean(people.effect, weights) - average.value
        slope = weighted_mean(slopes.mean(axis=1), weights)
        baseline = np.sqrt(_BASELINE_ERROR * baseline_sd * average.std_err / slope)
        shared = float(np.hypot(average.std_err, gap) / slope)
        scarcity = float((1 / np.average(people.propensity, axis=0, weights=weights)).sum())
        return cls(shared, baseline, scarcity, average.df, support)

    def std_errs(self, forecast: Forecast, slopes: Floats) -> Floats:
        on_scale, of_baseline = self._parts(forecast, slopes)
        return np.hypot(slopes.mean(axis=1) * on_scale, of_baseline)

    def margins(self, forecast: Forecast, slopes: Floats, alpha: float) -> Floats:
        return self.multiple(alpha) * self.std_errs(forecast, slopes)

    def interval(self, forecast: Forecast, slopes: Floats, alpha: float) -> Ends:
        """The ends of the interval for each person's expected effect.

        It stops where the treated mean would be impossible, as at preventing every event. Only if
        the treatment surely comes near to that does the doubt about the control's mean pass it.
        """
        effect = forecast.effect
        control = forecast.means[:, CONTROL]
        margin = self.margins(forecast, slopes, alpha)
        on_scale, of_baseline = self.multiple(alpha) * np.array(self._parts(forecast, slopes))
        # How far the baseline's error may take the effect, beyond what the treated arm may undo.
        reach = of_baseline - slopes[:, TREATED] * on_scale
        least = np.minimum(self.support.low - control, effect - reach)
        most = np.maximum(self.support.high - control, effect + reach)
        # A mean that is itself beyond a limit says nothing of how far the effect can go.
        lower = np.where(least < effect, np.maximum(effect - margin, least), effect - margin)
        upper = np.where(most > effect, np.minimum(effect + margin, most), effect + margin)
        widest = self.support.differences.high
        return lower.clip(-widest, widest), upper.clip(-widest, widest)

    def _parts(self, forecast: Forecast, slopes: Floats) -> tuple[Floats, Floats]:
        """The effect's standard error on the head's scale; and the baseline's part, in units."""
        assert forecast.variances is not None
        scarcity = (1 / forecast.propensity).sum(axis=1) / self.balanced_scarcity
        widening = np.maximum(scarcity / _TOLERATED_SCARCITY, 1)
        on_scale = np.sqrt(self.shared**2 + widening * forecast.variances.sum(axis=1))
        return on_scale, np.abs(difference(slopes)) * self.baseline

    def multiple(self, alpha: float) -> float:
        """Of a standard error, for a margin at this level."""
        return -float(stdtrit(self.df, alpha / 2))
