"""The fitted models, put together to forecast new people."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cmcstats.arrays import Floats, Mask
from cmcstats.data.read.reader import NewData
from cmcstats.data.read.returning import NEW
from cmcstats.data.study import FIRST_PAIR, Pair, against_control, even_propensity
from cmcstats.effects.calibration import Calibration
from cmcstats.effects.indices import Indexer
from cmcstats.effects.variation import Variation
from cmcstats.functions import Predictor
from cmcstats.heads.cells.tables import GridTables
from cmcstats.heads.hazard.risk_curves import RiskCurves
from cmcstats.heads.location_scale.noise import Spread
from cmcstats.heads.system import Forecast, HeldOut, System
from cmcstats.learners.crossfit import chunks
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.arms import with_effects
from cmcstats.nuisance.models import Nuisance
from cmcstats.nuisance.overlap import Overlap
from cmcstats.outcomes import Outcome

# Makes two arms' system, given their people as forecast for outcomes and for effects.
Systems = Callable[[Pair, HeldOut, HeldOut], System]


@dataclass(frozen=True)
class ForecastModels:
    """From one set of covariates: for the fit's `people`, and a `forecaster` for new ones.

    `learned` has the held-out effects before calibration, by arm. The split tests no `variation`.
    """

    people: HeldOut
    forecaster: Callable[[Floats], Forecast]
    learned: Floats
    variation: dict[Pair, Variation]

    def between(self, pair: Pair) -> "ForecastModels":
        if (people := self.people.between(pair)) is self.people:
            return self
        forecaster = partial(_between, self.forecaster, pair)
        variation = self.variation
        own = {FIRST_PAIR: variation[min(pair), max(pair)]} if variation else {}
        return ForecastModels(people, forecaster, self.learned[:, pair], own)


def _between(forecaster: Callable[[Floats], Forecast], pair: Pair, x: Floats) -> Forecast:
    return forecaster(x).between(pair)


@dataclass(frozen=True)
class Forecaster:
    """From all the covariates. `arms` are calibrated unless the fit is a split, whose X-learner
    has a `second_stage`.
    """

    outcome: Outcome
    arms: Calibration | Predictor
    spreads: list[Spread]
    propensity_model: Predictor
    overlap: Overlap
    second_stage: Predictor | None = None

    def __call__(self, x: Floats) -> Forecast:
        propensity = self.propensity_model.predict(x)
        if isinstance(self.arms, Calibration):
            effects = self.arms.effects(means := self.arms(x, propensity))
        else:
            effects = against_control(means := self.arms.predict(x))
        spreads = np.column_stack([s.predict(x, means[:, a]) for a, s in enumerate(self.spreads)])
        if self.second_stage is not None:
            means, effects = self.outcome.reconcile(means, self.second_stage.predict(x), propensity)
        return Forecast(means, spreads, effects, propensity, self.overlap.flags(x, propensity))


@dataclass(frozen=True)
class ModifierForecaster:
    """From the modifiers alone. Only a split takes its effects straight from the second stage."""

    outcome: Outcome
    arms: Calibration | Predictor
    spread: Spread
    second_stage: Predictor

    def __call__(self, x: Floats) -> Forecast:
        if isinstance(self.arms, Calibration):
            means = self.arms(x, even_propensity(len(x), len(self.outcome.arm_names)))
            effects = self.arms.effects(means)
        else:
            means = self.arms.predict(x)
            effects = self.second_stage.predict(x)
        spread = self.spread.predict(x, typical_effect(effects))
        return modifier_forecast(self.outcome, means, spread, effects, None)


@dataclass(frozen=True)
class IndexForecaster:
    """Through a person's indices. With no model of the propensity, from the modifiers alone."""

    source: GridTables | RiskCurves
    indexer: Indexer
    propensity_model: Predictor | None = None
    overlap: Overlap | None = None

    def __call__(self, x: Floats) -> Forecast:
        if self.propensity_model is None or self.overlap is None:
            propensity = even_propensity(len(x), len(self.source.codes))
            flags = None
        else:
            propensity = self.propensity_model.predict(x)
            flags = self.overlap.flags(x, propensity)
        return self.source.forecast(self.indexer(x, propensity), propensity, flags)


def typical_effect(effects: Floats) -> Floats:
    return effects[:, 1:].mean(axis=1)


def modifier_forecast(
    outcome: Outcome, means: Floats, spread: Floats, effects: Floats, flags: Mask | None
) -> Forecast:
    even = even_propensity(*means.shape)
    means, effects = outcome.reconcile(means, effects, even)
    means = with_effects(means, effects, even, outcome.link)
    return Forecast(means, np.broadcast_to(spread[:, None], means.shape), effects, even, flags)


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
