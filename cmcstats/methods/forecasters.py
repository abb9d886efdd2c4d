"""The fitted models, put together to forecast new people."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Mask
from cmcstats.conformal.forecast import Forecast
from cmcstats.learning.arms import recentre
from cmcstats.learning.crossfit import Model, chunks
from cmcstats.learning.effect_calibration import Calibration
from cmcstats.learning.spread import Spread
from cmcstats.learning.support import Support
from cmcstats.learning.workers import Workers


@dataclass(frozen=True)
class Forecaster:
    """From all the covariates. Cross-fitting has a `calibration`, and the split X-learner has an
    `effect`.
    """

    arms: Model
    spreads: list[Spread]
    chance: Model
    support: Support
    binary: bool
    calibration: Calibration | None = None
    effect: Model | None = None

    def __call__(self, x: Floats) -> Forecast:
        means, propensity = self.arms.predict(x), self.chance.predict(x)
        effect = None if self.effect is None else self.effect.predict(x)
        if self.calibration is not None:
            means = self.calibration(x, means, propensity)
            effect = self.calibration.effect(means)
        spreads = np.column_stack([self.spreads[arm].predict(x, means[:, arm]) for arm in (0, 1)])
        flags = self.support.flags(x, propensity)
        return full_forecast(means, spreads, effect, propensity, flags, binary=self.binary)


@dataclass(frozen=True)
class ReducedForecaster:
    """From the modifiers alone."""

    arms: Model
    spread: Spread
    effect: Model
    binary: bool
    calibration: Calibration | None

    def __call__(self, x: Floats) -> Forecast:
        means = self.arms.predict(x)
        if self.calibration is None:
            effect = self.effect.predict(x)
        else:
            means = self.calibration(x, means, np.full(len(x), 0.5))
            effect = self.calibration.effect(means)
        spread = self.spread.predict(x, effect)
        return reduced_forecast(means, spread, effect, None, binary=self.binary)


def full_forecast(
    means: Floats,
    spreads: Floats,
    effect: Floats | None,
    propensity: Floats,
    flags: Mask | None,
    *,
    binary: bool,
) -> Forecast:
    if binary and effect is not None:
        means = recentre(means, effect, propensity, binary=True)
    if binary or effect is None:
        effect = means[:, 1] - means[:, 0]
    return Forecast(means, spreads, effect, propensity, flags)


def reduced_forecast(
    means: Floats, spread: Floats, effect: Floats, flags: Mask | None, *, binary: bool
) -> Forecast:
    even = np.full(len(effect), 0.5)
    means = means if binary else recentre(means, effect, even, binary=False)
    return full_forecast(means, np.column_stack([spread] * 2), effect, even, flags, binary=binary)


def forecast(forecaster: Forecaster | ReducedForecaster, x: Floats, n_jobs: int | None) -> Forecast:
    return Forecast.join(Workers(n_jobs).map(forecaster, [(x[rows],) for rows in chunks(len(x))]))
