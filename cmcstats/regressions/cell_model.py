"""Each person's chance of each cell of a grid, from a few indices that learners made of them.

Hurdles, such as having any cost, may come first. An ordered probit shares out the other cells.
The arms differ only in the ways that the data support.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.study import ARMS
from cmcstats.regressions.grid import Grid
from cmcstats.regressions.ordinal import Ordinal, OrdinalProblem, Terms

# Blocks of terms.
TREATMENT, VARIATION = range(2)
# The baseline's line may bend at these quantiles, since a floor or a ceiling flattens it.
BEND_LEVELS = np.array([0.1, 0.3, 0.7, 0.9])
# Precisions of the coefficients' priors, on the normal scale. The last leaves a term out.
_WEAK = 0.1
_FIRM = 1.0
_STIFF = 10.0
_LEFT_OUT = 1e14
# A shift is expected of a treatment. Anything more needs stronger evidence.
_SHIFT_ALPHA = 0.05
_SHAPE_ALPHA = 0.01


class IndexColumns(NamedTuple):
    """People's indices by name, each as (people, columns).

    `baseline` has one column. `propensity`, `variation` and `spread_or_timing` have one for each
    arm but the control. Any `others` bear on the location.
    """

    baseline: Floats
    propensity: Floats
    variation: Floats
    spread_or_timing: Floats
    others: Floats

    @classmethod
    def of(cls, indices: Floats, n_arms: int) -> "IndexColumns":
        return cls(*np.split(indices, 1 + (n_arms - 1) * np.arange(4), axis=1))


class Difference(IntEnum):
    """How far the arms' distributions differ. Each includes the one before."""

    NONE, SHIFT, SCALE, SHAPE = range(4)


@dataclass(frozen=True)
class Form:
    """Which terms a model has, apart from their coefficients.

    `bends` are the knots of the baseline's line, and `shares` are the shares of people in each arm
    but the control.
    """

    grid_size: int
    bends: Floats
    shares: Floats
    hurdles: tuple[int, ...] = ()
    difference: Difference = Difference.SHIFT
    may_vary: bool = True

    @classmethod
    def of(cls, grid_size: int, indices: Floats, arm: Ints, weights: Floats, n_arms: int) -> "Form":
        bends = np.quantile(IndexColumns.of(indices, n_arms).baseline, BEND_LEVELS)
        return cls(grid_size, bends, np.bincount(arm, weights, n_arms)[1:] / weights.sum())

    @property
    def n_arms(self) -> int:
        return len(self.shares) + 1

    @property
    def rest(self) -> Ints:
        """The cells that are not hurdles."""
        return np.delete(np.arange(self.grid_size), self.hurdles)

    def block(self, place: int) -> slice:
        """The columns of one of the leading blocks of terms: one for each arm but the control."""
        return slice(place * len(self.shares), (place + 1) * len(self.shares))

    def indicators(self, arm: Ints) -> Floats:
        return 1.0 * (arm[:, None] == np.arange(1, self.n_arms))

    def terms(self, indices: Floats, arm: Ints, *, is_hurdle: bool) -> Terms:
        """The design matrices of the location and the scale.

        The location's first blocks are TREATMENT and VARIATION. The scale's first is TREATMENT.
        """
        baseline, propensity, variation, spread, others = IndexColumns.of(indices, self.n_arms)
        indicators = self.indicators(arm)
        treated = indicators - self.shares
        leaning = propensity - self.shares
        bends = ((baseline - self.bends) * np.sign(BEND_LEVELS - 0.5)).clip(0)
        # The baseline mixes the arms, so it holds some of the variation, which these can undo.
        mixed = [leaning, variation, leaning * variation]
        location = [treated, (indicators - propensity) * variation, *mixed]
        has_own_thresholds = self.difference == Difference.SHAPE and not is_hurdle
        return Terms(
            location=np.hstack([*location, baseline, others, bends]),
            log_scale=np.hstack([treated, spread[:, :1], baseline]),
            sets=arm * has_own_thresholds,
        )


@dataclass(frozen=True)
class CellModel:
    """`parts` has a model of stopping at each hurdle, and last one of the remaining cells."""

    form: Form
    parts: list[Ordinal]

    def cumulative(self, indices: Floats, arm: Ints) -> Floats:
        """P(cell <= k) for every cell but the last, as (people, cells - 1)."""
        form = self.form
        left = np.ones((len(indices), 1))
        shares = np.empty((len(indices), form.grid_size))
        for cell, part in zip(form.hurdles, self.parts, strict=False):
            passing = part.cumulative(form.terms(indices, arm, is_hurdle=True))
            shares[:, [cell]] = left * (1 - passing)
            left = left * passing
        rest = self.parts[-1].cumulative(form.terms(indices, arm, is_hurdle=False))
        shares[:, form.rest] = left * np.diff(rest, prepend=0, append=1)
        return shares[:, :-1].cumsum(axis=1).clip(0, 1)

    def with_variation(self, factor: float) -> "CellModel":
        factors = np.ones(len(self.parts[0].location))
        factors[self.form.block(VARIATION)] = factor
        return replace(self, parts=[replace(p, location=p.location * factors) for p in self.parts])


@dataclass(frozen=True)
class CellProblem:
    """The `weights` sum to the effective size."""

    indices: Floats
    arm: Ints
    cells: Ints
    weights: Floats
    n_arms: int = len(ARMS)

    @property
    def varies(self) -> bool:
        return bool(IndexColumns.of(self.indices, self.n_arms).variation.any())

    def take(self, rows: Mask | Ints) -> "CellProblem":
        return CellProblem(
            self.indices[rows], self.arm[rows], self.cells[rows], self.weights[rows], self.n_arms
        )

    def choose(self, grid: Grid) -> CellModel:
        """The simplest model that no likelihood ratio test rejects."""
        form = Form.of(len(grid), self.indices, self.arm, self.weights, self.n_arms)
        fits = self._by_difference(form)
        if grid.hurdles:
            _, shifted = fits[0]
            n_terms = len(grid.hurdles) * len(shifted.parts[0].location)
            critical_value = chi2.isf(_SHAPE_ALPHA, n_terms)
            for cost, model in self._by_difference(replace(form, hurdles=grid.hurdles)):
                fits.append((cost + critical_value, model))
        _, best = min(fits, key=lambda fit: fit[0])
        return best

    def _by_difference(self, form: Form) -> list[tuple[float, CellModel]]:
        """Each model, with its deviance plus the critical value of its test against a shift."""
        shifted, deviance = self.fit(form)
        n_shifts = self.n_arms - 1
        costs = {
            Difference.SCALE: chi2.isf(_SHAPE_ALPHA, n_shifts),
            Difference.SHAPE: chi2.isf(_SHAPE_ALPHA, n_shifts * max(len(form.rest) - 1, 2)),
        }
        if not self.varies:
            costs[Difference.NONE] = -chi2.isf(_SHIFT_ALPHA, n_shifts * len(shifted.parts))
        fits = [(deviance, shifted)]
        for difference, cost in costs.items():
            model, deviance = self.fit(replace(form, difference=difference), shifted)
            fits.append((deviance + cost, model))
        return fits

    def fit(self, form: Form, start: CellModel | None = None) -> tuple[CellModel, float]:
        """The model, and its deviance. A `start` has the same hurdles."""
        left = self
        problems = []
        for cell in form.hurdles:
            problems.append(left._part(form, (left.cells == cell).astype(int), is_hurdle=True))
            left = left.take(left.cells != cell)
        problems.append(left._part(form, np.searchsorted(form.rest, left.cells), is_hurdle=False))
        starts = [None] * len(problems) if start is None else start.parts
        fits = [problem.fit(own) for problem, own in zip(problems, starts, strict=True)]
        parts = [part for part, _ in fits]
        return CellModel(form, parts), sum(deviance for _, deviance in fits)

    def _part(self, form: Form, cells: Ints, *, is_hurdle: bool) -> OrdinalProblem:
        terms = form.terms(self.indices, self.arm, is_hurdle=is_hurdle)
        n_cells = 2 if is_hurdle else len(form.rest)
        location = np.full(terms.location.shape[1], _WEAK)
        location[-len(form.bends) :] = _FIRM
        scale = np.r_[np.full(self.n_arms, _FIRM), _STIFF]
        if form.difference < Difference.SHIFT:
            location[form.block(TREATMENT)] = _LEFT_OUT
        if not form.may_vary:
            location[form.block(VARIATION)] = _LEFT_OUT
        if form.difference < Difference.SCALE:
            scale[form.block(TREATMENT)] = _LEFT_OUT
        if n_cells == 2:  # One threshold cannot tell a scale from a location.
            scale[:] = _LEFT_OUT
        n_sets = self.n_arms if form.difference == Difference.SHAPE and not is_hurdle else 1
        return OrdinalProblem(terms, cells, self.weights, n_sets, n_cells, np.r_[location, scale])
