"""From covariates to a forecast: the propensity and the indices, and then a head."""

from dataclasses import dataclass, replace
from typing import Protocol

from cmcstats.arrays import Floats, Mask
from cmcstats.data.study import Pair
from cmcstats.effects.indices import Indexer, variances_by_arm
from cmcstats.functions import Predictor
from cmcstats.heads.location_scale.noise import Spreads
from cmcstats.heads.system import Forecast, Head
from cmcstats.nuisance.overlap import Overlap


class AnyForecaster(Protocol):
    def __call__(self, x: Floats) -> Forecast:
        """For people with these rows of the design."""

    def is_unfollowed(self, x: Floats) -> Mask:
        """People x arms: who could hardly have been followed to the horizon."""


@dataclass(frozen=True)
class Forecaster:
    """Forecasts new people under every arm.

    From the modifiers alone, the `propensity` is the same for every arm and the `overlap` is not
    known. A measurement's `spreads` depend on its means, so they come after the head.
    """

    propensity: Predictor
    indexer: Indexer
    head: Head
    overlap: Overlap | None = None
    spreads: Spreads | None = None

    def __call__(self, x: Floats) -> Forecast:
        propensity = self.propensity.predict(x)
        unsupported = None if self.overlap is None else self.overlap.flags(x, propensity)
        indices, std_errs = self.indexer.with_std_errs(x, propensity)
        forecast = self.head.forecast(indices, propensity, unsupported)
        forecast = replace(forecast, variances=variances_by_arm(std_errs, propensity.shape[1]))
        if self.spreads is None:
            return forecast
        return replace(forecast, spreads=self.spreads(x, forecast.means))

    def is_unfollowed(self, x: Floats) -> Mask:
        assert self.overlap is not None
        return self.overlap.is_unfollowed(x, self.propensity.predict(x))

    def predict(self, x: Floats) -> Floats:
        """The mean outcomes: people x arms."""
        return self(x).means


@dataclass(frozen=True)
class Between:
    """The forecasts for one `pair` of several arms."""

    forecaster: AnyForecaster
    pair: Pair

    def __call__(self, x: Floats) -> Forecast:
        return self.forecaster(x).between(self.pair)

    def is_unfollowed(self, x: Floats) -> Mask:
        return self.forecaster.is_unfollowed(x)[:, self.pair]
