"""The fitted models, put together to forecast new people."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Mask
from cmcstats.conformal.grid_tables import GridTables
from cmcstats.conformal.risk_curves import RiskCurves
from cmcstats.conformal.system import Forecast, HeldOut
from cmcstats.inputs.study import difference, even_propensity
from cmcstats.learning.arms import with_effect
from cmcstats.learning.crossfit import Predictor, chunks
from cmcstats.learning.effect_calibration import Calibration
from cmcstats.learning.indices import Indexer
from cmcstats.learning.noise import Spread
from cmcstats.learning.support import Support
from cmcstats.learning.variation import Variation
from cmcstats.learning.workers import Workers
from cmcstats.outcomes import Outcome


@dataclass(frozen=True)
class ForecastModels:
    """From one set of covariates: for the fit's `people`, and a `forecaster` for new ones.

    `learned` has the held-out effects before calibration. The split has no test of `variation`.
    """

    people: HeldOut
    forecaster: Callable[[Floats], Forecast]
    learned: Floats
    variation: Variation | None


@dataclass(frozen=True)
class Forecaster:
    """From all the covariates. Cross-fitting has a `calibration`, and the split X-learner has a
    `second_stage`.
    """

    outcome: Outcome
    arms: Predictor
    spreads: list[Spread]
    propensity_model: Predictor
    support: Support
    calibration: Calibration | None
    second_stage: Predictor | None

    def __call__(self, x: Floats) -> Forecast:
        means, propensity = self.arms.predict(x), self.propensity_model.predict(x)
        effect = difference(means)
        if self.calibration is not None:
            means = self.calibration(x, means, propensity)
            effect = self.calibration.effect(means)
        spreads = np.column_stack([s.predict(x, means[:, a]) for a, s in enumerate(self.spreads)])
        if self.second_stage is not None:
            means, effect = self.outcome.reconcile(means, self.second_stage.predict(x), propensity)
        return Forecast(means, spreads, effect, propensity, self.support.flags(x, propensity))


@dataclass(frozen=True)
class ModifierForecaster:
    """From the modifiers alone."""

    outcome: Outcome
    arms: Predictor
    spread: Spread
    calibration: Calibration | None
    second_stage: Predictor

    def __call__(self, x: Floats) -> Forecast:
        means = self.arms.predict(x)
        if self.calibration is None:
            effect = self.second_stage.predict(x)
        else:
            means = self.calibration(x, means, even_propensity(means))
            effect = self.calibration.effect(means)
        return modifier_forecast(self.outcome, means, self.spread.predict(x, effect), effect, None)


@dataclass(frozen=True)
class IndexForecaster:
    """Through a person's indices. With no model of the propensity, from the modifiers alone."""

    source: GridTables | RiskCurves
    indexer: Indexer
    propensity_model: Predictor | None = None
    support: Support | None = None

    def __call__(self, x: Floats) -> Forecast:
        if self.propensity_model is None or self.support is None:
            propensity, flags = np.full((len(x), 2), 0.5), None
        else:
            propensity = self.propensity_model.predict(x)
            flags = self.support.flags(x, propensity)
        return self.source.forecast(self.indexer(x, propensity), propensity, flags)


def modifier_forecast(
    outcome: Outcome, means: Floats, spread: Floats, effect: Floats, flags: Mask | None
) -> Forecast:
    even = even_propensity(means)
    means, effect = outcome.reconcile(means, effect, even)
    means = with_effect(means, effect, even, outcome.link)
    return Forecast(means, np.broadcast_to(spread[:, None], means.shape), effect, even, flags)


def forecast(forecaster: Callable[[Floats], Forecast], x: Floats, n_jobs: int | None) -> Forecast:
    return Forecast.join(Workers(n_jobs).map(forecaster, [(x[rows],) for rows in chunks(len(x))]))
