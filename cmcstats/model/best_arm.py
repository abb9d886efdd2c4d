"""Each person's chance that each of several arms gives their best outcome."""

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.data.study import CONTROL, TREATED
from cmcstats.distributions.best_arm import chances_of_highest
from cmcstats.distributions.on_grid import blocks
from cmcstats.errors import CMCError
from cmcstats.heads.system import Forecast
from cmcstats.model.view import ModelView


def chances_of_best(model: ModelView, forecast: Forecast, sign: int) -> Floats:
    """People x arms. A `sign` of 1 means that higher outcomes are better."""
    pairs = model.against_control
    systems = [model.comparisons[pair].system for pair in pairs]
    least = -1 / len(pairs)
    if model.rho < least:
        raise CMCError(
            f"{len(pairs) + 1} outcomes cannot all have the correlation rho={model.rho:g}. The "
            f"least is {least:.3g}."
        )
    correlation = model.rho * float(np.mean([system.noise_share for system in systems]))
    chances = []
    for block in blocks(len(forecast)):
        parts = [forecast.take(block).between(pair) for pair in pairs]
        outcomes = [systems[0].arms.outcome(parts[0], CONTROL)]
        for system, part in zip(systems, parts, strict=True):
            outcomes.append(system.arms.outcome(part, TREATED))
        chances.append(chances_of_highest(outcomes, correlation, sign))
    return np.concatenate(chances)
