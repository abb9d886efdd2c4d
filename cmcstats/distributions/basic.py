"""Many people's predictive distributions, held as a few numbers for each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Ends, Floats, Ints
from cmcstats.distributions.copula import conditional_level, copula_level
from cmcstats.distributions.scores import Scores, resolves


class Distribution(ABC):
    """Each method gives one value for each person."""

    @property
    @abstractmethod
    def n_scores(self) -> float:
        """The number of scores that limits the tails."""

    @abstractmethod
    def mean(self) -> Floats: ...

    @abstractmethod
    def quantile(self, level: float) -> Floats: ...

    @abstractmethod
    def ecdf(self, values: Floats, *, inclusive: bool = True) -> Floats: ...

    @abstractmethod
    def invert(self, levels: Floats) -> Floats:
        """Turn uniform numbers, with a row for each person, into finite draws."""

    def quantiles(self, levels: Sequence[float]) -> Floats:
        """People x levels."""
        return np.column_stack([self.quantile(level) for level in levels])

    def sample(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        return self.invert(rng.random(shape))


def interval(distribution: Distribution, alpha: float) -> Ends:
    lower, upper = distribution.quantiles([alpha / 2, 1 - alpha / 2]).T
    return lower, upper


def signs(distribution: Distribution) -> tuple[Floats, Floats]:
    """Each person's probabilities of a value below 0 and above 0."""
    zero = np.zeros(len(distribution.mean()))
    return distribution.ecdf(zero, inclusive=False), 1 - distribution.ecdf(zero)


@dataclass(frozen=True)
class Shifted(Distribution):
    """``centre + scale * score``, with scores from ``shapes[bin]`` (a Mondrian system)."""

    centre: Floats
    scale: Floats
    shapes: Sequence[Scores]
    bins: Ints | None = None
    own_weight: Floats | None = None

    @property
    def n_scores(self) -> float:
        return min((scores.n_scores for scores in self.shapes), default=np.inf)

    def mean(self) -> Floats:
        return self.centre

    def quantile(self, level: float) -> Floats:
        def read(scores: Scores, rows: Any) -> Floats | float:
            if not resolves(scores.n_scores, min(level, 1 - level)):
                return -np.inf if level < 0.5 else np.inf
            bound = scores.lower if level < 0.5 else scores.upper
            return bound(self._to_scores(level, rows), self._own(rows))

        return self._from_standard(self._each(read))

    def ecdf(self, values: Floats, *, inclusive: bool = True) -> Floats:
        certain = self.scale == 0
        standard = (values - self.centre) / np.where(certain, 1, self.scale)

        def read(scores: Scores, rows: Any) -> Floats:
            level = scores.ecdf(standard[rows], self._own(rows))
            return self._from_scores(level, rows, scores)

        levels = self._each(read)
        beyond = standard >= 0 if inclusive else standard > 0
        return np.where(certain | np.isinf(values), beyond, levels)

    def invert(self, levels: Floats) -> Floats:
        def read(scores: Scores, rows: Any) -> Floats:
            return scores.invert(self._to_scores(levels[rows].T, rows))

        return self._from_standard(self._each(read, levels.T.shape)).T

    def _to_scores(self, level: Any, rows: Any) -> Any:
        """The level among the scores that a `level` of this distribution stands for."""
        return level

    def _from_scores(self, level: Floats, rows: Any, scores: Scores) -> Floats:
        return level

    def _own(self, rows: Any) -> Floats | None:
        return None if self.own_weight is None else self.own_weight[rows]

    def _from_standard(self, standard: Floats) -> Floats:
        return self.centre + self.scale * np.where(self.scale == 0, 0, standard)

    def _each(self, read: Callable[[Scores, Any], Floats | float], shape: Any = None) -> Floats:
        """Gather ``read(scores, rows)`` over the bins. People are on the result's last axis."""
        result = np.empty(shape or len(self.centre))
        for place, scores in enumerate(self.shapes):
            rows = slice(None) if self.bins is None else self.bins == place
            result[..., rows] = read(scores, rows)
        return result


@dataclass(frozen=True, kw_only=True)
class Conditional(Shifted):
    """A `Shifted` distribution given another score's normal `rank`, under a Gaussian copula."""

    rank: Floats
    correlation: float

    def mean(self) -> Floats:
        ranks = np.linspace(-5, 5, 201)
        noise = ndtri((np.arange(1000) + 0.5) / 1000)

        def read(scores: Scores, rows: Any) -> Floats:
            draws = scores.invert(copula_level(ranks[:, None], noise, self.correlation))
            shift = draws.mean(axis=1) - scores.invert(ndtr(noise)).mean()
            return np.interp(self.rank[rows], ranks, shift)

        return self._from_standard(self._each(read))

    def _to_scores(self, level: Any, rows: Any) -> Any:
        return copula_level(self.rank[rows], ndtri(level), self.correlation)

    def _from_scores(self, level: Floats, rows: Any, scores: Scores) -> Floats:
        least = 0.5 / (scores.n_scores + 1)
        given = conditional_level(level, self.rank[rows], self.correlation)
        return given.clip(least, 1 - least)


@dataclass(frozen=True)
class Discrete(Distribution):
    """`probabilities` has a row for each person and a column for each value in `support`."""

    support: Floats
    probabilities: Floats
    n_scores: float = np.inf

    def mean(self) -> Floats:
        return self.probabilities @ self.support

    def quantile(self, level: float) -> Floats:
        return self.invert(np.full(len(self.probabilities), level))

    def ecdf(self, values: Floats, *, inclusive: bool = True) -> Floats:
        places = np.searchsorted(self.support, values, "right" if inclusive else "left")
        running = np.column_stack([np.zeros(len(values)), self._running, np.ones(len(values))])
        return running[np.arange(len(values)), places]

    def invert(self, levels: Floats) -> Floats:
        passed = self._running < levels.T.clip(1e-14, 1 - 1e-14)[..., None]
        return self.support[passed.sum(axis=-1)].T

    @property
    def _running(self) -> Floats:
        """Cumulative probabilities, (people, values - 1). The last, which is 1, is left out."""
        return self.probabilities[:, :-1].cumsum(axis=1).clip(0, 1)
