"""Bounds on the ATE if a hidden factor multiplies the odds of an arm by up to gamma.

These are the sharp bounds of Dorn, Guo and Kallus (2021), as the ATE plus or less a margin. A poor
prediction of the outcome's quantile can only widen them.
"""

from collections.abc import Callable

import numpy as np
import scipy
from scipy.special import ndtr

from cmcstats.arrays import Floats, Ints, subsample
from cmcstats.data.study import CONTROL, TREATED, Pair, difference
from cmcstats.distributions.basic import Distribution
from cmcstats.estimation.averages import pooled_mean
from cmcstats.estimation.estimates import Estimate
from cmcstats.functions import Predictor
from cmcstats.learners.unique_part import unique_parts
from cmcstats.nuisance.scores.doubly_robust import PooledScores
from cmcstats.sizes import CRUDE_SAMPLE, LARGE_SAMPLE

MOST_GAMMA = 100.0
# Even steps on the normal scale, for each person's mean loss.
_EDGES = np.r_[0, ndtr(np.linspace(-3, 3, 41)), 1]
# Gamma is a limit for everyone, but a number's most extreme value says little.
_TYPICAL_LIMIT = 0.95


class ConfoundingBounds:
    """Bounds on the `average` effect, at any strength of hidden confounding.

    `known` holds people's outcomes and their weights, which are 0 where an outcome is censored.
    `outcomes(rows, arm)` gives those people's predictive distributions under that arm.
    """

    def __init__(
        self,
        scores: PooledScores,
        average: Estimate,
        known: tuple[Floats, Floats],
        outcomes: Callable[[Ints, int], Distribution],
    ) -> None:
        rows = subsample(np.arange(len(scores.study)), LARGE_SAMPLE)
        self._scores = scores.take(rows)
        self._average = average
        self._share = len(rows) / len(scores.study)
        y, known_weights = known
        self._y = np.nan_to_num(y[rows])
        self._known_weights = known_weights[rows]
        self._outcomes = [outcomes(rows, arm) for arm in (CONTROL, TREATED)]
        levels = np.tile((_EDGES[1:] + _EDGES[:-1]) / 2, (len(rows), 1))
        self._draws = [outcome.invert(levels) for outcome in self._outcomes]
        self._effects = [difference(each.balanced) for each in self._scores.repeats]

    def bound(self, gamma: float, side: int) -> Estimate:
        """The upper bound on the ATE for a `side` of 1, and the lower bound for -1."""
        scores = self._scores
        average = self._average
        of_treated = self._margins(TREATED, gamma, side)
        of_control = self._margins(CONTROL, gamma, -side)
        margins = [
            side * (treated + control)
            for treated, control in zip(of_treated, of_control, strict=True)
        ]
        margin = pooled_mean(scores, margins)
        plain = pooled_mean(scores, self._effects)
        moved = pooled_mean(scores, map(np.add, self._effects, margins))
        # The margin comes from a sample of a large study, and the ATE from all of it.
        variance = average.std_err**2 + self._share * (moved.std_err**2 - plain.std_err**2)
        variance += (1 - self._share) * margin.std_err**2
        value = average.value + side * max(side * margin.value, 0)
        return Estimate(value, max(variance, 0) ** 0.5, average.df)

    def breakdown(self, alpha: float) -> float:
        """The gamma at which the confidence interval reaches 0."""
        side = -1 if self._average.value > 0 else 1

        def room(log_gamma: float) -> float:
            """How far the interval's nearer end is from 0. It is negative once past 0."""
            lower, upper = self.bound(np.exp(log_gamma), side).interval(alpha)
            return -upper if side > 0 else lower

        if not room(0.0) > 0:
            return 1.0
        if room(np.log(MOST_GAMMA)) > 0:
            return np.inf
        return float(np.exp(scipy.optimize.brentq(room, 0, np.log(MOST_GAMMA), xtol=1e-4)))

    def _margins(self, arm: int, gamma: float, side: int) -> list[Floats]:
        """In each repeat, scores for how far an arm's mean can move towards a `side`."""
        level = 0.5 + side * (gamma / (1 + gamma) - 0.5)
        quantile = self._outcomes[arm].invert(np.full(len(self._y), level))

        def loss(excess: Floats) -> Floats:
            return np.where(excess > 0, gamma - 1, 1 / gamma - 1) * excess

        expected = loss(side * (self._draws[arm] - quantile[:, None])) @ np.diff(_EDGES)
        study = self._scores.study
        observed = loss(side * (self._y - quantile))
        residuals = study.arms[arm] * self._known_weights * (observed - expected)
        return [
            ~study.assigned[arm] * expected
            + residuals * (1 - each.propensity[:, arm]) * each.residual_weights() / study.weights
            for each in self._scores.repeats
        ]


def measured_strengths(model: Predictor, x: Floats, pair: Pair, blocks: list[Ints]) -> Floats:
    """The gamma that each block of columns would be, were it hidden, for 95% of people."""
    sample = x[subsample(np.arange(len(x)), CRUDE_SAMPLE)]

    def log_odds(people: Floats) -> Floats:
        return difference(np.log(model.predict(people)), pair)

    parts = unique_parts(log_odds, sample, sample, blocks)
    return np.exp(np.quantile(np.abs(parts), _TYPICAL_LIMIT, axis=0))
