"""Cut an outcome into cells: one for each common value, and narrow ranges for the rest."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Ends, Floats, Ints, Mask
from cmcstats.data.support import Support, is_common
from cmcstats.rounding import FEWEST_TO_NAME, to_step

# Even steps on the normal scale keep the tails as sharp as the middle.
# They narrow to half of a typical error where covariates predict the outcome closely.
_REACH = 3.45
_CUT_LIMITS = (47, 141)
_LEAST_IN_CELL = 4
# With no more values than this, and few that only one person has, no others are to be expected.
_MOST_LEVELS = 40
_MOST_UNIQUE_SHARE = 0.1
_MOST_HURDLES = 2
_HURDLE_SHARE = 0.05
_LEAST_BESIDE_HURDLE = 20
# An effect's quantile is sought among this many values, which are under 0.5% apart.
_DIFFERENCES = 8191
# A limit matters where a quarter of people lie within this many typical errors of it.
_NEAR_LIMIT = 2.0
# In typical errors. Rounding a smooth distribution to finer steps than this does as well.
_COARSE_STEP = 2 / 3


@dataclass(frozen=True)
class Grid:
    """Outcomes are spread evenly over the possible values from a cell's low to its high.

    A position runs from k to k + 1 across cell k. `scores` are the cells' mean normal scores, and
    `hurdles` are large point masses, which may have causes of their own.
    """

    support: Support
    lows: Floats
    highs: Floats
    scores: Floats = field(default_factory=lambda: np.empty(0))
    hurdles: tuple[int, ...] = ()

    @classmethod
    def of(cls, y: Floats, support: Support, error: float = np.inf) -> "Grid":
        values, counts = np.unique(y, return_counts=True)
        n_cuts = int(np.clip(4 * _REACH * y.std() / error, *_CUT_LIMITS))
        starts = _starts(counts, (values == support.low) | (values == support.high), n_cuts)
        lows = values[starts]
        highs = values[np.r_[starts[1:], len(values)] - 1]
        sizes = np.add.reduceat(counts, starts)
        if not support.step:
            # Reach towards the neighbours by the usual gap, so that no end is anyone's outcome.
            gap = (highs - lows) / (sizes - 1).clip(1)
            room = (lows[1:] - highs[:-1]) / 2
            lows = lows - np.minimum(gap, np.r_[np.inf, room])
            highs = highs + np.minimum(gap, np.r_[room, np.inf])
        # An even spread out to the most extreme outcome would overstate a long tail.
        means = np.add.reduceat(values * counts, starts) / sizes
        lows[0] = np.clip(2 * means[0] - highs[0], lows[0], highs[0])
        highs[-1] = np.clip(2 * means[-1] - lows[-1], lows[-1], highs[-1])
        shared = values[counts >= FEWEST_TO_NAME]
        lows, highs = _rounded_ends(lows, highs, shared, support, support.step or y.std())
        edges = ndtri(np.r_[0, sizes.cumsum()] / len(y))
        scores = -np.diff(normal_density(edges)) * len(y) / sizes
        hurdles = _hurdles(sizes, piles(counts)[starts])
        return cls(support, support.nearest(lows), support.nearest(highs), scores, hurdles)

    def __len__(self) -> int:
        return len(self.lows)

    @property
    def means(self) -> Floats:
        return (self.lows + self.highs) / 2

    def cells(self, y: Floats) -> Ints:
        """The cell of each outcome. A missing outcome falls in the last."""
        return np.searchsorted((self.lows[1:] + self.highs[:-1]) / 2, y)

    def edge(self, values: Floats, *, inclusive: bool, of_effect: bool = False) -> Floats:
        """A point just beyond, or just short of, any point mass at each value."""
        support = self.support.differences if of_effect else self.support
        return support.edge(values, inclusive=inclusive) + self._slack * (2 if inclusive else -2)

    def position(self, edges: Floats) -> Floats:
        """Each value's position: k plus the share of cell k that lies below it."""
        reach = self.support.step / 2 + self._slack * (self.lows == self.highs)
        knots = np.maximum.accumulate(np.column_stack([self.lows - reach, self.highs + reach]).flat)
        return np.interp(edges, knots, np.arange(1, 2 * len(self) + 1) // 2)

    def value(self, cells: Ints, fractions: Floats) -> Floats:
        """The values that lie `fractions` of the way across `cells`, before any rounding."""
        lows = self.lows[cells]
        highs = self.highs[cells]
        step = self.support.step
        return (lows - step / 2 + fractions * (highs - lows + step)).clip(lows, highs)

    @cached_property
    def differences(self) -> Floats:
        """The values that an effect's quantile may take, in order."""
        widths = self.highs - self.lows
        span = self.highs[-1] - self.lows[0]
        masses = self.lows[widths == 0]
        values = np.r_[0, np.subtract.outer(masses, masses).ravel()]
        if widths.any():
            unit = widths[widths > 0].min()
            steps = np.linspace(-1, 1, _DIFFERENCES) * np.arcsinh(span / unit)
            values = np.r_[values, unit * np.sinh(steps)]
        return np.unique(self.support.differences.nearest(values))

    @cached_property
    def _slack(self) -> float:
        """The room for rounding errors around a point mass, where there are no steps."""
        if self.support.step or (self.lows < self.highs).all():
            return 0.0
        return 1e-9 * np.diff(self.means).min() + 1e-15 * np.abs(self.means).max()


def needs_grid(y: Floats, support: Support, error: float) -> bool:
    """Whether one shape, shifted and scaled, would mislead, given the typical `error`."""
    counts = np.unique(y, return_counts=True)[1]
    room = np.quantile(np.minimum(y - support.low, support.high - y), 0.25, method="lower")
    is_coarse = support.step > _COARSE_STEP * error
    return bool(room < _NEAR_LIMIT * error or is_coarse or piles(counts).any())


def normal_density(z: Floats) -> Floats:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def piles(counts: Ints) -> Mask:
    """Which values are point masses: common, and at an end or far above their neighbours.

    `counts` are those of the distinct values, in order.
    """
    neighbours = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    neighbours[[0, -1]] = 0
    return is_common(counts) & (counts >= 2 * neighbours + 3 * np.sqrt(neighbours))


def _starts(counts: Ints, at_limit: Mask, n_cuts: int) -> Ints:
    """The index, among the distinct values, at which each cell starts."""
    n = counts.sum()
    if len(counts) <= _MOST_LEVELS and (counts == 1).sum() <= _MOST_UNIQUE_SHARE * n:
        return np.arange(len(counts))
    ranks = [0]
    for rank in np.round(ndtr(np.linspace(-_REACH, _REACH, n_cuts)) * n).astype(int):
        if ranks[-1] + _LEAST_IN_CELL <= rank <= n - _LEAST_IN_CELL:
            ranks.append(rank)
    masses = np.flatnonzero(is_common(counts) | (at_limit & (counts > 1)))
    starts = np.r_[np.searchsorted(counts.cumsum(), ranks, "right"), masses, masses + 1]
    return np.unique(starts[starts < len(counts)])


def _rounded_ends(
    lows: Floats, highs: Floats, shared: Floats, support: Support, unit: float
) -> Ends:
    """An end that few people have moves by under an eighth of its cell, to a round `unit`."""
    middles = (lows + highs) / 2
    gaps = np.minimum(np.diff(middles, prepend=-np.inf), np.diff(middles, append=np.inf))
    room = np.where(highs > lows, np.minimum(highs - lows, gaps), gaps)
    if not np.isfinite(room).all():
        return lows, highs
    ends = np.column_stack([lows, highs])
    is_kept = np.isin(ends, [*shared, support.low, support.high])
    # Two cells may meet, but no end may pass one that is kept.
    ceilings = np.minimum.accumulate(np.where(is_kept, ends, np.inf).ravel()[::-1])[::-1]
    moved = unit * to_step(ends / unit, room[:, None] / unit / 4)
    rounded = np.where(is_kept, ends, moved).ravel()
    ends = np.maximum.accumulate(np.minimum(rounded, ceilings)).reshape(-1, 2)
    if support.step:
        ends[1:, 0] = np.maximum(ends[1:, 0], ends[:-1, 1] + support.step * ~is_kept[1:, 0])
        ends[:-1, 1] = np.minimum(ends[:-1, 1], ends[1:, 0] - support.step)
        ends[:, 1] = ends.max(axis=1)
    return ends[:, 0], ends[:, 1]


def _hurdles(sizes: Ints, is_pile: Mask) -> tuple[int, ...]:
    """The cells whose point masses are large enough for a model of their own, largest first."""
    hurdles: list[int] = []
    for cell in np.argsort(-sizes, kind="stable"):
        rest = np.delete(sizes, [*hurdles, cell])
        is_large = is_pile[cell] and sizes[cell] >= _HURDLE_SHARE * sizes.sum()
        if is_large and len(rest) > 1 and min(rest.sum(), sizes[cell]) >= _LEAST_BESIDE_HURDLE:
            hurdles.append(int(cell))
    return tuple(hurdles[:_MOST_HURDLES])
