"""The few numbers that a model of cells or hazards knows of a person, each learned out of fold.

For a grid they are learned on the outcome's normal scores, which a long tail cannot sway.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from cmcstats.arrays import Floats, Ints, Mask, derive_seed, weighted_sd
from cmcstats.inputs.study import TREATED, Study, both_arms, difference
from cmcstats.learning.arms import common_rows, with_effect
from cmcstats.learning.blend import Blend
from cmcstats.learning.cell_model import PROPENSITY, CellModel
from cmcstats.learning.crossfit import Constant, CrossFit, Predictor, Problem, Transformed, chunks
from cmcstats.learning.doubly_robust import RobustScores
from cmcstats.learning.folds import Folds
from cmcstats.learning.grid import Grid, normal_density
from cmcstats.learning.ordinal import between
from cmcstats.learning.variation import ConstantEffect
from cmcstats.learning.workers import Workers
from cmcstats.links import IDENTITY

# From covariates and propensities.
Indexer = Callable[[Floats, Floats], Floats]

# Blends and forests can predict a chance of exactly 0 or 1.
_LEAST_CHANCE = 0.005
# Someone who is sure of one value says little, and dividing by less would only add noise.
_LEAST_INFORMATION = 0.1
_FARTHEST = 8


@dataclass(frozen=True)
class Index:
    """`held_out` is for the fit's people, and `model` for new ones."""

    held_out: Floats
    model: Predictor

    @classmethod
    def centred(cls, fit: CrossFit, x: Floats, workers: Workers) -> "Index":
        """Every fold's model gets a mean of 0. Their differences would give a fold's own away."""
        if not x.shape[1]:
            return cls.absent(len(x))
        levels = np.array([m.predict(x[common_rows(len(x))]).mean() for m in fit.every_model])
        held_out = fit.held_out(x, workers) - levels[fit.folds.labels]
        return cls(held_out, Transformed(fit.final, partial(np.add, -levels[-1])))

    @classmethod
    def absent(cls, n_people: int) -> "Index":
        return cls(np.zeros(n_people), Constant(0.0))

    @classmethod
    def combined(cls, parts: list["Index"], factors: Floats) -> "Index":
        used = [(part, factor) for part, factor in zip(parts, factors, strict=True) if factor]
        held_out = np.column_stack([part.held_out for part in parts]) @ factors
        return cls(held_out, _Sum([(part.model, factor) for part, factor in used]))


def _stacked(columns: list[Floats], propensity: Floats) -> Floats:
    return np.insert(np.column_stack(columns), PROPENSITY, propensity[:, TREATED], axis=1)


def _predict(models: list[Predictor], x: Floats, propensity: Floats) -> Floats:
    return _stacked([model.predict(x) for model in models], propensity)


@dataclass(frozen=True)
class Indices:
    """All of a person's indices but the propensity."""

    baseline: Index
    variation: Index
    spread: Index
    others: list[Index]

    @property
    def every(self) -> list[Index]:
        return [self.baseline, self.variation, self.spread, *self.others]

    @property
    def predict(self) -> Indexer:
        """For new people. It holds nobody's row."""
        return partial(_predict, [index.model for index in self.every])

    def held_out(self, propensity: Floats) -> Floats:
        return _stacked([index.held_out for index in self.every], propensity)


@dataclass(frozen=True)
class _Sum:
    terms: list[tuple[Predictor, float]]

    def predict(self, x: Floats) -> Floats:
        return sum((factor * model.predict(x) for model, factor in self.terms), np.zeros(len(x)))


@dataclass(frozen=True)
class _Scored:
    """A `contrast` of the meta-learner's means, each on the scale of a `score`."""

    score: Callable[[Floats], Floats]
    shares: Floats
    contrast: Floats
    arms: Predictor
    second_stage: Predictor | None

    def predict(self, x: Floats) -> Floats:
        means = self.arms.predict(x)
        if self.second_stage is not None:
            means = with_effect(means, self.second_stage.predict(x), self.shares[None], IDENTITY)
        return self.score(means) @ self.contrast


@dataclass(frozen=True)
class IndexLearner:
    """Learns indices from the covariates `x`."""

    study: Study
    x: Floats
    folds: Folds
    seed: int
    workers: Workers

    def learn(
        self,
        blend: Blend,
        purpose: object,
        target: Floats,
        *,
        among: Mask | None = None,
        weights: Floats | None = None,
    ) -> Index:
        """A `target` of True and False gives the probit of its chance."""
        is_event = target.dtype == bool
        problem = Problem.of(self.study, self.x, target.astype(float), among, binary=is_event)
        if weights is not None:
            problem = problem.reweighted(weights)
        fit = blend.cross_fit(problem, self.folds, derive_seed(self.seed, purpose), self.workers)
        if is_event:
            fit = replace(fit, models=[Transformed(model, _probit) for model in fit.models])
        return Index.centred(fit, self.x, self.workers)

    def of_hurdles(self, grid: Grid, blend: Blend) -> list[Index]:
        """The chance of stopping at each, and the outcome of those who pass them all."""
        cells, left, indices = grid.cells(self.study.y), np.full(len(self.x), True), []
        for cell in grid.hurdles:
            indices.append(self.learn(blend, ("hurdle", cell), cells == cell, among=left))
            left = left & (cells != cell)
        if indices:
            indices.append(self.learn(blend, "rest", grid.scores[cells], among=left))
        return indices

    def of_meta_learner(
        self, arms: CrossFit, second_stage: CrossFit | None, score: Callable[[Floats], Floats]
    ) -> list[Index]:
        """Its baseline and its effect."""
        shares, indices = np.bincount(self.study.arm) / len(self.x), []
        stages = [None] * len(arms.models) if second_stage is None else second_stage.models
        for contrast in (shares, difference(np.eye(len(shares)))):
            scored = partial(_Scored, score, shares, contrast)
            fit = CrossFit(list(map(scored, arms.models, stages)), self.folds)
            indices.append(Index.centred(fit, self.x, self.workers))
        return indices


def _probit(chances: Floats) -> Floats:
    return ndtri(chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))


@dataclass(frozen=True)
class Residuals:
    """What a cell model misses, on each person's own normal scale.

    `shift` and `spread` are the scores for its location and log scale (Gourieroux et al., 1987).
    `information` is the variance of the first, for each arm: 1 at most, and less with ties.
    """

    shift: Floats
    spread: Floats
    information: Floats

    @classmethod
    def of(cls, model: CellModel, indices: Floats, arm: Ints, cells: Ints) -> "Residuals":
        parts = [_residuals(model, indices[r], arm[r], cells[r]) for r in chunks(len(cells))]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def constant_shift(self, study: Study, propensity: Floats) -> ConstantEffect:
        """The residuals as an outcome, in which any effect is variation that the model lacks."""
        own, shares = study.own(self.information), propensity * self.information
        sampling = replace(study.sampling, given_weights=study.weights * own)
        working = replace(study, y=self.shift / own, sampling=sampling)
        balanced = both_arms(shares[:, TREATED] / shares.sum(axis=1))
        return ConstantEffect(RobustScores(working, np.zeros_like(balanced), balanced), IDENTITY)


def _residuals(model: CellModel, indices: Floats, arm: Ints, cells: Ints) -> list[Floats]:
    shift, spread, information = np.zeros(len(arm)), np.zeros(len(arm)), []
    for each in range(2):
        inner = ndtri(model.cumulative(indices, np.full(len(arm), each)))
        edges = np.insert(inner, [0, inner.shape[1]], [-np.inf, np.inf], axis=1)
        edges = edges.clip(-_FARTHEST, _FARTHEST)
        density, chances = normal_density(edges), between(edges[:, :-1], edges[:, 1:]).clip(1e-12)
        shifts, rows = -np.diff(density) / chances, np.flatnonzero(arm == each)
        shift[rows] = shifts[rows, cells[rows]]
        spread[rows] = (-np.diff(edges * density) / chances)[rows, cells[rows]] / 2
        information.append((chances * shifts**2).sum(axis=1).clip(_LEAST_INFORMATION))
    return [shift, spread, np.column_stack(information)]


def find_variation(constant: ConstantEffect, effects: list[Index], along: list[Index]) -> Index:
    """What holds up of the `effects`, and of a trend either way `along` others. Its spread is 1."""
    against = [Index.combined([index], np.array([-1.0])) for index in along]
    candidates = [*effects, *along, *against]
    slopes = constant.slopes(np.column_stack([index.held_out for index in candidates]))
    spread = weighted_sd(Index.combined(candidates, slopes).held_out, constant.study.weights)
    return Index.combined(candidates, slopes / (spread or 1))
