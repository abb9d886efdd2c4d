"""Each person's chance of each cell of a grid, from a few indices that learners made of them.

Hurdles, such as having any cost, may come first. An ordered probit shares out the other cells.
The arms differ only as far as the data support.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import scipy

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.study import ARMS
from cmcstats.learners.workers import Workers
from cmcstats.regressions.choice import Choice, shares_by_cost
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
# Of a slope that is expected to be 1. Only strong variation, which the effect step takes as
# straight when it is not, has the evidence to move it.
CALIBRATED = 16.0
# A shift is expected of a treatment. Anything more needs stronger evidence.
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

    SHIFT, SCALE, SHAPE = range(3)


@dataclass(frozen=True)
class Form:
    """Which terms a model has, apart from their coefficients.

    `bends` are the knots of the baseline's line, and `shares` are the shares of people in each arm
    but the control. Variation that `is_calibrated` is on the model's scale, with a slope near 1.
    """

    grid_size: int
    bends: Floats
    shares: Floats
    hurdles: tuple[int, ...] = ()
    difference: Difference = Difference.SHIFT
    is_calibrated: bool = False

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

    @classmethod
    def mean(cls, models: list["CellModel"], shares: Floats) -> "CellModel":
        """Of the coefficients, in the last model's form, which includes the others."""
        by_part = zip(*(model.parts for model in models), strict=True)
        return cls(models[-1].form, [Ordinal.mean(parts, shares) for parts in by_part])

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


@dataclass(frozen=True)
class CellProblem:
    """The `weights` sum to the effective size."""

    indices: Floats
    arm: Ints
    cells: Ints
    weights: Floats
    n_arms: int = len(ARMS)
    is_calibrated: bool = False

    def take(self, rows: Mask | Ints) -> "CellProblem":
        parts = {name: getattr(self, name)[rows] for name in ("indices", "arm", "cells", "weights")}
        return replace(self, **parts)

    def choose(self, grid: Grid, workers: Workers) -> Choice[CellModel]:
        """Hurdles come in only if a likelihood ratio test asks for them."""
        form = Form.of(len(grid), self.indices, self.arm, self.weights, self.n_arms)
        form = replace(form, is_calibrated=self.is_calibrated)
        forms = [form, replace(form, hurdles=grid.hurdles)] if grid.hurdles else [form]
        (costs, models), *others = workers.map(self._by_difference, [(each,) for each in forms])
        for with_hurdles in others:
            n_terms = len(grid.hurdles) * len(models[0].parts[0].location)
            if min(with_hurdles[0]) + scipy.stats.chi2.isf(_SHAPE_ALPHA, n_terms) < min(costs):
                costs, models = with_hurdles
        return Choice(models[np.argmin(costs)], CellModel.mean(models, shares_by_cost(costs)))

    def _by_difference(self, form: Form) -> tuple[list[float], list[CellModel]]:
        """Each form's deviance plus the critical value of its test against a shift; and its fit."""
        shifted, deviance = self.fit(form)
        n_shifts = self.n_arms - 1
        critical_values = {
            Difference.SCALE: scipy.stats.chi2.isf(_SHAPE_ALPHA, n_shifts),
            Difference.SHAPE: scipy.stats.chi2.isf(
                _SHAPE_ALPHA, n_shifts * max(len(form.rest) - 1, 2)
            ),
        }
        costs = [deviance]
        models = [shifted]
        for difference, critical_value in critical_values.items():
            model, deviance = self.fit(replace(form, difference=difference), shifted)
            costs.append(deviance + critical_value)
            models.append(model)
        return costs, models

    def fit(self, form: Form, start: CellModel | None = None) -> tuple[CellModel, float]:
        """The model, and its deviance. A `start` has the same hurdles."""
        left = self
        problems = []
        for cell in form.hurdles:
            problems.append(left._part(form, (left.cells == cell).astype(int), cell))
            left = left.take(left.cells != cell)
        problems.append(left._part(form, np.searchsorted(form.rest, left.cells)))
        starts = [None] * len(problems) if start is None else start.parts
        fits = [problem.fit(own) for problem, own in zip(problems, starts, strict=True)]
        parts = [part for part, _ in fits]
        return CellModel(form, parts), sum(deviance for _, deviance in fits)

    def _part(self, form: Form, cells: Ints, hurdle: int | None = None) -> OrdinalProblem:
        is_hurdle = hurdle is not None
        # A higher outcome is less likely to stop at a floor, and likelier to at a ceiling.
        direction = {None: 1, 0: -1, form.grid_size - 1: 1}.get(hurdle, 0)
        terms = form.terms(self.indices, self.arm, is_hurdle=is_hurdle)
        n_cells = 2 if is_hurdle else len(form.rest)
        location = np.full(terms.location.shape[1], _WEAK)
        location[-len(form.bends) :] = _FIRM
        scale = np.r_[np.full(terms.log_scale.shape[1] - 1, _FIRM), _STIFF]
        expected = np.zeros(len(location) + len(scale))
        if form.is_calibrated:
            location[form.block(VARIATION)] = CALIBRATED
            expected[form.block(VARIATION)] = direction
        if form.difference < Difference.SCALE:
            scale[form.block(TREATMENT)] = _LEFT_OUT
        if n_cells == 2:  # One threshold cannot tell a scale from a location.
            scale[:] = _LEFT_OUT
        n_sets = self.n_arms if form.difference == Difference.SHAPE and not is_hurdle else 1
        precisions = np.r_[location, scale]
        return OrdinalProblem(terms, cells, self.weights, n_sets, n_cells, precisions, expected)
