"""Distributions on a grid, and of the difference between two of them.

People times cells would not fit in memory, so each call works through blocks of people.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats, Ints
from cmcstats.data.support import Support
from cmcstats.distributions.basic import Distribution
from cmcstats.distributions.copula import conditional_level, copula_level
from cmcstats.distributions.scores import resolves
from cmcstats.learners.crossfit import chunks
from cmcstats.regressions.grid import Grid

# Blocks that stay in the processor's cache are fastest.
_BLOCK_ROWS = 500
# A sum of probabilities must count as reaching a level despite rounding.
_SLACK = 1e-10
# The quadrature's steps, on the normal scale, shrink with the noise that a correlation leaves.
_REACH = 3.2
_NODE_LIMITS = (17, 129)


def blocks(n_people: int) -> list[slice]:
    return chunks(n_people, _BLOCK_ROWS)


def level_at(grid: Grid, cumulative: Floats, edges: Floats) -> Floats:
    """Each person's cumulative probability at their `edges`. Both are (people, points).

    `cumulative` is (people, cells + 1), and runs from 0 to 1.
    """
    positions = grid.position(edges)
    cells = positions.astype(int).clip(max=len(grid) - 1)
    below, above = _cell_levels(cumulative, cells)
    return (below + (positions - cells) * (above - below)).clip(0, 1)


def value_at(grid: Grid, cumulative: Floats, levels: Floats) -> Floats:
    """The quantiles at `levels`, (people, points), before any rounding to whole steps."""
    levels = levels.clip(_SLACK, 1 - _SLACK)
    people = np.arange(len(levels))[:, None]
    # Setting people's rows end to end makes one search serve them all.
    found = np.searchsorted((cumulative + people).ravel(), levels + people)
    cells = (found - 1 - people * cumulative.shape[1]).clip(0, len(grid) - 1)
    below, above = _cell_levels(cumulative, cells)
    return grid.value(cells, (levels - below) / (above - below).clip(1e-300))


def _cell_levels(cumulative: Floats, cells: Ints) -> tuple[Floats, Floats]:
    """The cumulative probabilities at the lower and the upper edges of each person's `cells`."""
    places = cells + cumulative.shape[1] * np.arange(len(cells))[:, None]
    return cumulative.take(places), cumulative.take(places + 1)


def _quantiles(
    distribution: Distribution, support: Support, levels: Sequence[float], n_people: int
) -> Floats:
    """People x levels, in one pass over the cells. Too few scores give the support's limit."""
    n_scores = distribution.n_scores
    wanted = np.array(levels, dtype=float)
    values = np.tile(np.where(wanted < 0.5, support.low, support.high), (n_people, 1)).astype(float)
    is_resolved = [resolves(n_scores, min(level, 1 - level)) for level in levels]
    if any(is_resolved):
        # As with conformal scores, a new person may lie beyond everyone in both arms.
        widened = (wanted + (wanted - 0.5) / n_scores)[is_resolved]
        values[:, is_resolved] = distribution.invert(np.tile(widened, (n_people, 1)))
    return values


@dataclass(frozen=True)
class OnGrid(Distribution):
    """A distribution over cells. ``cumulative(rows)`` is its CDF, as (people, cells + 1)."""

    grid: Grid
    cumulative: Callable[[slice], Floats]
    n_people: int
    n_scores: float = np.inf

    def mean(self) -> Floats:
        return self._each(lambda cumulative, _: np.diff(cumulative) @ self.grid.means)

    def quantile(self, level: float) -> Floats:
        return self.quantiles([level])[:, 0]

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return _quantiles(self, self.grid.support, levels, self.n_people)

    def ecdf(self, values: Floats, *, inclusive: bool = True) -> Floats:
        edges = self.grid.edge(values, inclusive=inclusive)[:, None]
        levels = self._each(lambda cumulative, rows: level_at(self.grid, cumulative, edges[rows]))
        return levels[:, 0]

    def invert(self, levels: Floats) -> Floats:
        columns = levels if levels.ndim > 1 else levels[:, None]
        values = self._each(lambda cumulative, rows: value_at(self.grid, cumulative, columns[rows]))
        return self.grid.support.nearest(values).reshape(levels.shape)

    def _each(self, read: Callable[[Floats, slice], Floats]) -> Floats:
        return np.concatenate([read(self.cumulative(rows), rows) for rows in blocks(self.n_people)])


@dataclass(frozen=True)
class GridEffect(Distribution):
    """The treated less the control outcome, under a Gaussian copula."""

    control: OnGrid
    treated: OnGrid
    correlation: float
    expected: Floats

    @property
    def n_scores(self) -> float:
        return min(self.control.n_scores, self.treated.n_scores)

    def mean(self) -> Floats:
        return self.expected

    def quantile(self, level: float) -> Floats:
        return self.quantiles([level])[:, 0]

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return _quantiles(self, self.control.grid.support.differences, levels, len(self.expected))

    def ecdf(self, values: Floats, *, inclusive: bool = True) -> Floats:
        parts = []
        for rows in blocks(len(values)):
            ecdf = self._ecdf_of(rows)
            parts.append(ecdf(values[rows], inclusive))
        return np.concatenate(parts)

    def invert(self, levels: Floats) -> Floats:
        columns = levels if levels.ndim > 1 else levels[:, None]
        parts = []
        for rows in blocks(len(levels)):
            ecdf = self._ecdf_of(rows)
            parts.append(np.column_stack([self._search(ecdf, level) for level in columns[rows].T]))
        return np.concatenate(parts).reshape(levels.shape)

    def sample(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        first, second = np.moveaxis(rng.standard_normal((*shape, 2)), -1, 0)
        treated = self.treated.invert(copula_level(first, second, self.correlation))
        differences = self.control.grid.support.differences
        return differences.nearest(treated - self.control.invert(ndtr(first)))

    def _search(self, ecdf: Callable[[Floats, bool], Floats], levels: Floats) -> Floats:
        """The least possible value whose cumulative probability reaches each level."""
        values = self.control.grid.differences
        levels = levels.clip(2 * _SLACK) - _SLACK
        low = np.zeros(len(levels), dtype=int)
        high = np.full(len(levels), len(values) - 1)
        while (low < high).any():
            middle = (low + high) // 2
            reaches = ecdf(values[middle], True) >= levels
            low = np.where(reaches, low, middle + 1)
            high = np.where(reaches, middle, high)
        return values[high]

    def _steps(self, rows: slice, edges: Floats, nodes: Floats) -> tuple[Floats, Floats]:
        """Levels of the control outcome, and the chances between them."""
        steps = np.sort(np.hstack([edges, nodes]))
        return steps, np.diff(steps)

    def _ecdf_of(self, rows: slice) -> Callable[[Floats, bool], Floats]:
        """The effect's CDF for some `rows`, as a function of (values, inclusive).

        It is a quadrature over the control outcome, in which no step straddles two cells.
        """
        grid = self.control.grid
        correlation = self.correlation
        control = self.control.cumulative(rows)
        treated = self.treated.cumulative(rows)
        n_nodes = int(np.clip(4 * _REACH / np.sqrt(1 - correlation**2), *_NODE_LIMITS))
        nodes = np.tile(ndtr(np.linspace(-_REACH, _REACH, n_nodes)), (len(control), 1))
        steps, weights = self._steps(rows, control, nodes)
        middles = (steps[:, 1:] + steps[:, :-1]) / 2
        outcomes = value_at(grid, control, middles)
        ranks = ndtri(middles.clip(_SLACK, 1 - _SLACK))

        def ecdf(values: Floats, inclusive: bool) -> Floats:
            edges = outcomes + grid.edge(values, inclusive=inclusive, of_effect=True)[:, None]
            levels = conditional_level(level_at(grid, treated, edges), ranks, correlation)
            return ((weights * levels).sum(axis=1) / weights.sum(axis=1)).clip(0, 1)

        return ecdf
