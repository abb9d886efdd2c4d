"""Forecasts for the people of a fit, beside the models that forecast new ones."""

from collections.abc import Callable
from dataclasses import dataclass

from cmcstats.arrays import Floats
from cmcstats.data.study import FIRST_PAIR, Pair
from cmcstats.effects.variation import Variation
from cmcstats.heads.system import Forecast, HeldOut, System
from cmcstats.model.forecaster import AnyForecaster, Between
from cmcstats.nuisance.models import Nuisance

# Makes two arms' system, given their people as forecast for outcomes and for effects.
Systems = Callable[[Pair, HeldOut, HeldOut], System]


@dataclass(frozen=True)
class ForecastModels:
    """From one set of covariates: for the fit's `people`, and a `forecaster` for new ones.

    `learned` has the meta-learner's own held-out effects, people x arms. `variation` has each
    pair's test, if there was one. `baseline_sd` is the baseline's spread on the head's scale.
    """

    people: HeldOut
    forecaster: AnyForecaster
    learned: Floats
    variation: dict[Pair, Variation]
    baseline_sd: float

    def between(self, pair: Pair) -> "ForecastModels":
        if (people := self.people.between(pair)) is self.people:
            return self
        variation = {FIRST_PAIR: self.variation[min(pair), max(pair)]}
        forecaster = Between(self.forecaster, pair)
        return ForecastModels(
            people, forecaster, self.learned[:, pair], variation, self.baseline_sd
        )


def held_out_people(nuisance: Nuisance, forecast: Forecast) -> HeldOut:
    return HeldOut(nuisance.study, nuisance.folds[0], forecast, nuisance.chances)
