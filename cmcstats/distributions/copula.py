"""The Gaussian copula, which joins a person's two potential outcomes."""

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

from cmcstats.arrays import Floats

# At 1, equal spreads would leave the effect none.
MOST_CORRELATION = 0.999


def error_correlation(rho: float, noise_share: float) -> float:
    """The correlation of the arms' prediction errors, of which `noise_share` is noise.

    Only noise is correlated between the arms: `rho` must not cancel the models' errors.
    """
    return float(np.clip(rho * noise_share, -MOST_CORRELATION, MOST_CORRELATION))


def copula_level(rank: Floats, noise: Floats, correlation: float) -> Floats:
    """The level of a second outcome, from the first one's normal rank and fresh normal noise."""
    return ndtr(correlation * rank + np.sqrt(1 - correlation**2) * noise)


def conditional_level(level: Floats, rank: Floats, correlation: float) -> Floats:
    """The chance that one outcome is under a level, given the other's normal rank."""
    if not correlation:
        return level
    return ndtr((ndtri(level) - correlation * rank) / np.sqrt(1 - correlation**2))


def both_events(risks: Floats, rho: float) -> Floats:
    """The chance of the event under both arms: the bivariate normal integral, by Owen's T."""
    control, treated = risks.T
    least = (control + treated - 1).clip(0)
    most = np.minimum(control, treated)
    if rho == 0:
        return control * treated
    if abs(rho) == 1:
        return most if rho > 0 else least
    normal = ndtri(risks.T)
    h, k = np.where(normal == 0, 1e-15, normal)  # Both are divisors below.
    slack = np.sqrt(1 - rho**2)
    wedges = owens_t(h, (k - rho * h) / (h * slack)) + owens_t(k, (h - rho * k) / (k * slack))
    return ((control + treated) / 2 - wedges - (h * k < 0) / 2).clip(least, most)
