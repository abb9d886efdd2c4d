"""Each arm's distribution on a grid: a cell model, recalibrated on held-out people and centred."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
import scipy
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats, Ints, Mask, effective_size, subsample, weighted_mean
from cmcstats.data.study import Pair, against_control
from cmcstats.distributions.basic import Distribution
from cmcstats.distributions.on_grid import OnGrid
from cmcstats.heads.system import Forecast, HeldOut
from cmcstats.learners.crossfit import CACHED_ROWS, chunks
from cmcstats.nuisance.scores.doubly_robust import Centres
from cmcstats.regressions.cell_model import CellModel, CellProblem
from cmcstats.regressions.choice import Choice
from cmcstats.regressions.grid import Grid, normal_density
from cmcstats.sizes import FINE_SAMPLE

# On the normal scale: where predicted probabilities are checked, and the most that they can be.
_CHECKED = np.linspace(-3, 3, 13)
_FARTHEST = 8.0
# The recalibration starts from this many people who agree with the model.
_PRIOR_PEOPLE = 20


class Chances(Protocol):
    def cumulative(self, indices: Floats, arm: Ints) -> Floats:
        """For each person, at the edges between the cells."""


class Probits(Protocol):
    def probits(self, indices: Floats, arm: int) -> Floats:
        """The same under one arm, on the normal scale."""


@dataclass(frozen=True)
class Recalibrated:
    """A cell model, with the normal scores that its `_CHECKED` ones turned out to stand for."""

    model: Chances
    observed: Floats

    @classmethod
    def of(cls, model: Chances, levels: Floats, weights: Floats) -> "Recalibrated":
        """`levels` are held-out P(outcome < own cell) and P(outcome <= own cell).

        A conformal p-value is uniform between the two, so this takes its mean over that range.
        """
        below = levels[:, :1]
        at_most = levels[:, 1:]
        nominal = ndtr(_CHECKED)
        under = ((nominal - below) / (at_most - below).clip(1e-15)).clip(0, 1)
        size = effective_size(weights)
        shares = weights @ under / weights.sum()
        return cls(model, ndtri((size * shares + _PRIOR_PEOPLE * nominal) / (size + _PRIOR_PEOPLE)))

    def probits(self, indices: Floats, arm: int) -> Floats:
        return self.corrected(self.model.cumulative(indices, np.full(len(indices), arm)))

    def corrected(self, cumulative: Floats) -> Floats:
        given = ndtri(cumulative).clip(-_FARTHEST, _FARTHEST)
        return given + np.interp(given, _CHECKED, self.observed - _CHECKED)


@dataclass(frozen=True)
class GridTables:
    """They hold no person's row. `by_fold` never saw that fold, and `shifts` centre each arm.

    `codes` are the arms' own in those models.
    """

    grid: Grid
    final: Probits
    by_fold: Sequence[Probits]
    shifts: Floats
    n_scores: list[int]
    codes: Sequence[int]

    is_tied = True

    def between(self, pair: Pair) -> "GridTables":
        n_scores = [self.n_scores[arm] for arm in pair]
        return replace(self, shifts=self.shifts[list(pair)], n_scores=n_scores, codes=pair)

    @classmethod
    def of(
        cls,
        grid: Grid,
        choice: Choice[CellModel],
        problem: CellProblem,
        folds: Ints,
        balancing: Floats,
        n_scores: list[int],
    ) -> "GridTables":
        """From the `problem` that was fitted, with its people's folds and weights."""
        model = choice.likeliest
        levels = np.empty((len(folds), 2))
        refits = []
        for fold in range(folds.max() + 1):
            own = problem.take(folds == fold)
            refits.append(problem.take(folds != fold).fit(model.form, model)[0])
            edges = with_ends(refits[-1].cumulative(own.indices, own.arm))
            levels[folds == fold] = edges[np.arange(len(edges)), [own.cells, own.cells + 1]].T
        by_fold = [
            Recalibrated.of(refit, levels[folds != fold], balancing[folds != fold])
            for fold, refit in enumerate(refits)
        ]
        final = Recalibrated.of(choice.averaged, levels, balancing)
        return cls(grid, final, by_fold, np.zeros(len(n_scores)), n_scores, range(len(n_scores)))

    def centred(self, indices: Floats, centres: Centres) -> "GridTables":
        """Shift each arm, so that these people have its mean."""
        weights = centres.weights
        rows = subsample(np.arange(len(weights)), FINE_SAMPLE)
        shifts = []
        for arm, mean in enumerate(centres.means):
            probits = self.final.probits(indices[rows], arm)
            solve = partial(self._shift_to, probits, weights[rows], self.n_scores[arm])
            shift = solve(mean)
            if len(rows) < len(weights):
                each = self._moments(indices, arm, shift)[0]
                chance = weighted_mean(each[rows], weights[rows]) - weighted_mean(each, weights)
                shift = solve(mean + chance)
            shifts.append(shift)
        return replace(self, shifts=np.array(shifts))

    def forecast(self, indices: Floats, propensity: Floats, unsupported: Mask | None) -> Forecast:
        moments = [self._moments(indices, arm, shift) for arm, shift in enumerate(self.shifts)]
        means, spreads = np.stack(moments, axis=-1)
        return Forecast(means, spreads, against_control(means), propensity, unsupported, indices)

    def cumulative(self, indices: Floats, arm: int, moved: Floats | float = 0.0) -> Floats:
        """At every edge of the cells, with each person `moved` up on their own normal scale."""
        probits = self.final.probits(indices, self.codes[arm]).T - self.shifts[arm] - moved
        return with_ends(ndtr(probits.T))

    def outcome(self, forecast: Forecast, arm: int) -> OnGrid:
        def cumulative(rows: slice) -> Floats:
            return self.cumulative(forecast.indices[rows], arm)

        return OnGrid(self.grid, cumulative, len(forecast), self.n_scores[arm])

    def held_out_outcome(self, people: HeldOut, arm: int) -> tuple[Mask, Distribution]:
        members = people.study.arms[arm]
        indices = people.forecast.indices[members]
        folds = people.folds.labels[members]

        def cumulative(rows: slice) -> Floats:
            probits = np.empty((len(folds[rows]), len(self.grid) - 1))
            for fold, refit in enumerate(self.by_fold):
                own = folds[rows] == fold
                probits[own] = refit.probits(indices[rows][own], self.codes[arm])
            return with_ends(ndtr(probits - self.shifts[arm]))

        return members, OnGrid(self.grid, cumulative, len(folds), self.n_scores[arm])

    def _moments(self, indices: Floats, arm: int, shift: float) -> Floats:
        """Each person's mean, and how fast it rises with the shift."""
        parts = []
        for rows in chunks(len(indices), CACHED_ROWS):
            probits = self.final.probits(indices[rows], arm) - shift
            parts.append([self._means(probits), normal_density(probits) @ np.diff(self.grid.means)])
        return np.hstack(parts)

    def _means(self, probits: Floats) -> Floats:
        means = self.grid.means
        return (means[0] + ndtr(-probits) @ np.diff(means)).clip(max=means[-1])

    def _shift_to(self, probits: Floats, weights: Floats, n_people: int, mean: float) -> float:
        # An arm that never leaves the floor, or the ceiling, gets half a person in the next cell.
        means = self.grid.means
        half = 0.5 / (n_people + 1)
        least, most = means[[0, -1]] + half * (means[[1, -2]] - means[[0, -1]])

        def excess(shift: float) -> float:
            return weighted_mean(self._means(probits - shift), weights) - np.clip(mean, least, most)

        return scipy.optimize.brentq(excess, -3 * _FARTHEST, 3 * _FARTHEST, xtol=1e-13)


def with_ends(cumulative: Floats) -> Floats:
    return np.insert(cumulative, [0, cumulative.shape[1]], [0, 1], axis=1)
