"""Forecasts for the people of a fit, beside the models that forecast new ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.data.read.reader import NewData
from cmcstats.data.read.returning import NEW
from cmcstats.data.study import FIRST_PAIR, Pair
from cmcstats.effects.variation import Variation
from cmcstats.heads.system import Forecast, HeldOut, System
from cmcstats.learners.crossfit import chunks
from cmcstats.learners.workers import Workers
from cmcstats.model.forecaster import Between, Forecasts
from cmcstats.nuisance.models import Nuisance

# Makes two arms' system, given their people as forecast for outcomes and for effects.
Systems = Callable[[Pair, HeldOut, HeldOut], System]


@dataclass(frozen=True)
class ForecastModels:
    """From one set of covariates: for the fit's `people`, and a `forecaster` for new ones.

    `learned` has the meta-learner's own held-out effects, people x arms. `variation` has each
    pair's test, if there was one.
    """

    people: HeldOut
    forecaster: Forecasts
    learned: Floats
    variation: dict[Pair, Variation]

    def between(self, pair: Pair) -> "ForecastModels":
        if (people := self.people.between(pair)) is self.people:
            return self
        variation = {FIRST_PAIR: self.variation[min(pair), max(pair)]}
        forecaster = Between(self.forecaster, pair)
        return ForecastModels(people, forecaster, self.learned[:, pair], variation)


def held_out_people(nuisance: Nuisance, forecast: Forecast) -> HeldOut:
    return HeldOut(nuisance.study, nuisance.folds[0], forecast, nuisance.chances)


def forecast_people(people: NewData, source: ForecastModels, n_jobs: int | None) -> Forecast:
    """People who were in the fit get their held-out forecast."""
    is_new = people.fit_rows == NEW
    x = people.x if is_new.all() else people.x[is_new]
    parts = Workers(n_jobs).map(source.forecaster, [(x[rows],) for rows in chunks(len(x))])
    joined = Forecast.join([*parts, source.people.forecast.take(people.fit_rows[~is_new])])
    order = np.argsort(~is_new, kind="stable")
    predicted = joined if is_new.all() else joined.take(order.argsort())
    if predicted.unsupported is None:
        return predicted
    return replace(predicted, unsupported=predicted.unsupported | people.beyond_range[:, None])
