"""The chances that a person's own effect lies above, below and at 0, with what data allow."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.distributions.basic import signs
from cmcstats.heads.system import Forecast
from cmcstats.model.pair_model import PairModel
from cmcstats.model.uncertainty import BOUNDS_ALPHA

# In standard deviations of an outcome with no steps: just under an effect of exactly 0.
_JUST_UNDER = 1e-6


@dataclass(frozen=True)
class Chances:
    """Each direction is people x 3: the chance at some rho, and its bounds under any dependence.

    `if_inactive` is the chance of either direction at that rho, were both arms the control.
    """

    above: Floats
    below: Floats
    if_inactive: Floats

    @classmethod
    def of(cls, comparison: PairModel, forecast: Forecast, rho: float) -> "Chances":
        system = comparison.system
        uncertainty = comparison.uncertainty
        margins = uncertainty.margins(forecast, system.slopes(forecast), BOUNDS_ALPHA)
        below, above = signs(system.effect(forecast, rho))
        zero = np.zeros(len(forecast))
        just_under = uncertainty.support.step / 2 or _JUST_UNDER * comparison.outcome_sd
        least_above, most_above = system.bounds(forecast, zero, margins)
        least_not_below, most_not_below = least_above, most_above
        if system.arms.is_tied:
            least_not_below, most_not_below = system.bounds(forecast, zero - just_under, margins)
        return cls(
            _with_bounds(above, least_above, most_above),
            _with_bounds(below, 1 - most_not_below, 1 - least_not_below),
            np.mean(signs(system.inactive(forecast, rho)), axis=0),
        )

    @property
    def same(self) -> Floats:
        chance, most, least = (1 - self.above - self.below).clip(0, 1).T
        return np.column_stack([chance, least, most])


def _with_bounds(chance: Floats, lower: Floats, upper: Floats) -> Floats:
    """The fit's own answer is one of the possibilities, though it is calibrated apart."""
    return np.column_stack([chance, np.minimum(lower, chance), np.maximum(upper, chance)])
