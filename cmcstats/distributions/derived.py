"""Distributions made from others: held to the possible values, moved, or put together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Mask
from cmcstats.data.support import Support
from cmcstats.distributions.basic import Distribution


@dataclass(frozen=True)
class Rounded(Distribution):
    """Every value becomes the nearest possible one."""

    inner: Distribution
    support: Support

    @property
    def n_scores(self) -> float:
        return self.inner.n_scores

    def mean(self) -> Floats:
        return self.inner.mean().clip(self.support.low, self.support.high)

    def quantile(self, level: float) -> Floats:
        return self.support.nearest(self.inner.quantile(level))

    def ecdf(self, values: Floats, *, inclusive: bool = True) -> Floats:
        edges = self.support.edge(values, inclusive=inclusive)
        reaches = np.greater_equal if inclusive else np.greater
        levels = self.inner.ecdf(edges, inclusive=inclusive) * reaches(edges, self.support.low)
        return np.where(reaches(edges, self.support.high), 1.0, levels)

    def invert(self, levels: Floats) -> Floats:
        return self.support.nearest(self.inner.invert(levels).T).T

    def sample(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        return self.support.nearest(self.inner.sample(shape, rng).T).T


@dataclass(frozen=True)
class Moved(Distribution):
    """``sign * inner + shift``, with a sign of -1, 0 or 1 for each person."""

    inner: Distribution
    sign: Floats
    shift: Floats

    @property
    def n_scores(self) -> float:
        return self.inner.n_scores

    def mean(self) -> Floats:
        return self._moved(self.inner.mean())

    def quantile(self, level: float) -> Floats:
        rising = self.inner.quantile(level)
        falling = self.inner.quantile(1 - level)
        return self._moved(np.where(self.sign < 0, falling, rising))

    def ecdf(self, values: Floats, *, inclusive: bool = True) -> Floats:
        gaps = np.where(self.sign < 0, -1, 1) * (values - self.shift)
        rising = self.inner.ecdf(gaps, inclusive=inclusive)
        falling = 1 - self.inner.ecdf(gaps, inclusive=not inclusive)
        certain = gaps >= 0 if inclusive else gaps > 0
        return np.select([self.sign > 0, self.sign < 0], [rising, falling], certain)

    def invert(self, levels: Floats) -> Floats:
        # Transposed, people are on the last axis, as they are in the sign and the shift.
        inner_levels = np.where(self.sign < 0, 1 - levels.T, levels.T).T
        return self._moved(self.inner.invert(inner_levels).T).T

    def sample(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        return self._moved(self.inner.sample(shape, rng).T).T

    def _moved(self, values: Floats) -> Floats:
        return self.sign * np.where(self.sign == 0, 0, values) + self.shift


@dataclass(frozen=True)
class Interleaved(Distribution):
    """Each of the `parts` is for the people in its own `rows`."""

    parts: Sequence[Distribution]
    rows: Sequence[Mask]

    @property
    def n_scores(self) -> float:
        return min(part.n_scores for part in self.parts)

    def mean(self) -> Floats:
        return self._each(lambda part, _: part.mean())

    def quantile(self, level: float) -> Floats:
        return self._each(lambda part, _: part.quantile(level))

    def ecdf(self, values: Floats, *, inclusive: bool = True) -> Floats:
        return self._each(lambda part, rows: part.ecdf(values[rows], inclusive=inclusive))

    def invert(self, levels: Floats) -> Floats:
        return self._each(lambda part, rows: part.invert(levels[rows]))

    def sample(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        return self._each(lambda part, rows: part.sample((rows.sum(), shape[1]), rng))

    def _each(self, read: Callable[[Distribution, Mask], Floats]) -> Floats:
        places = np.concatenate([np.flatnonzero(rows) for rows in self.rows])
        values = [read(part, rows) for part, rows in zip(self.parts, self.rows, strict=True)]
        return np.concatenate(values)[places.argsort()]
