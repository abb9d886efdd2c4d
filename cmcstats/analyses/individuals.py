"""Describe many people's distributions in a few numbers, and how these move with `rho`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, weighted_mean, weighted_quantiles
from cmcstats.conformal.distributions import interval
from cmcstats.conformal.forecast import Forecast
from cmcstats.methods.montecarlo import System

LIKELY = 0.8
CENTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def typical_interval(lower: Floats, upper: Floats, weights: Floats) -> dict[str, float]:
    """The median of each end, and of the width."""
    parts = {"pi_lower": lower, "pi_upper": upper, "width": upper - lower}
    return {name: float(weighted_quantiles(part, weights, 0.5)) for name, part in parts.items()}


def across_rho(
    system: System, forecast: Forecast, weights: Floats, rhos: Sequence[float], alpha: float
) -> pd.DataFrame:
    records, zero = [], np.zeros(len(weights))
    for rho in rhos:
        effect = system.effect(forecast, rho)
        above, below = 1 - effect.ecdf(zero), effect.ecdf(zero, inclusive=False)
        shares = {
            "p_positive": above,
            "p_negative": below,
            "likely_positive": above > LIKELY,
            "likely_negative": below > LIKELY,
        }
        record = {"rho": rho} | typical_interval(*interval(effect, alpha), weights)
        records.append(record | {name: weighted_mean(v, weights) for name, v in shares.items()})
    return pd.DataFrame(records)
