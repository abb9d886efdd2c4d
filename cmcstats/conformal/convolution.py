"""The distribution of the difference between the arms, by quadrature in place of draws.

Its shape depends on the person only through the ratio of their two spreads, so people share the
tables of a grid of ratios.
"""

import numpy as np
from scipy.special import ndtr

from cmcstats.arrays import Floats, Ints
from cmcstats.conformal.draws import copula_level
from cmcstats.conformal.scores import Scores

_LOG_RATIO_STEP = 0.1
_RANKS = np.linspace(-4.5, 4.5, 451)
_MASSES = np.diff(np.r_[0, ndtr((_RANKS[1:] + _RANKS[:-1]) / 2), 1])


def nearest_ratios(spreads: Floats, typical: float) -> tuple[Floats, Ints]:
    """The grid's ratios that these people need, and each person's place among them."""
    steps = np.round(np.log(spreads[:, 1] / spreads[:, 0] / typical) / _LOG_RATIO_STEP)
    needed, places = np.unique(steps, return_inverse=True)
    return typical * np.exp(_LOG_RATIO_STEP * needed), places


def convolve(control: Scores, treated: Scores, ratio: float, correlation: float) -> Scores:
    """Scores for ``ratio * treated - control``, over the effect's spread."""
    paired = treated.invert(copula_level(_RANKS[:, None], _RANKS, correlation))
    difference = ratio * paired - control.invert(ndtr(_RANKS))[:, None]
    spread = np.sqrt((ratio - 1) ** 2 + 2 * (1 - correlation) * ratio)
    size = 1 / control.newcomer + 1 / treated.newcomer
    scores = Scores.of(difference.ravel() / spread, np.outer(_MASSES, _MASSES).ravel(), size)
    return scores.condensed(min(control.people, treated.people))
