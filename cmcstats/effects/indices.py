"""The few numbers that a model of cells or hazards knows of a person, each learned out of fold.

For a grid they are learned on the outcome's normal scores, which a long tail cannot sway.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from cmcstats.arrays import Floats, Ints, Mask, average, derive_seed, weighted_sd
from cmcstats.data.study import Pair, Study, difference, normalised
from cmcstats.effects.calibration import Estimates
from cmcstats.effects.variation import ConstantEffect
from cmcstats.functions import Affine, Clip, Constant, Predictor, Standard, Transformed
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import CrossFit, Problem, chunks, final_model
from cmcstats.learners.folds import Folds
from cmcstats.learners.workers import Workers
from cmcstats.links import IDENTITY
from cmcstats.nuisance.arms import common_rows, with_effects
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.regressions.cell_model import CellModel
from cmcstats.regressions.grid import Grid, normal_density
from cmcstats.regressions.ordinal import between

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
    def centred(
        cls, repeats: list[CrossFit], x: Floats, workers: Workers, known: Sequence[Floats] = ()
    ) -> "Index":
        """Every fold's model gets a mean of 0. Their differences would give a fold's own away.

        Each repeat's held-out predictions may be `known` already.
        """
        if not x.shape[1]:
            return cls.absent(len(x))
        held_out = []
        finals = []
        sample = x[common_rows(len(x))]
        for fit, own in zip(
            repeats, known or (f.held_out(x, workers) for f in repeats), strict=True
        ):
            levels = np.array([model.predict(sample).mean() for model in fit.models])
            held_out.append(own - levels[fit.folds.labels])
            finals.append(levels.mean() if fit.is_averaged else levels[0])
        model = Transformed(final_model(repeats), (Affine(intercept=-np.mean(finals)),))
        return cls(average(held_out), model)

    @classmethod
    def absent(cls, n_people: int) -> "Index":
        return cls(np.zeros(n_people), Constant(0.0))

    @classmethod
    def combined(cls, parts: list["Index"], factors: Floats) -> "Index":
        used = [(part, factor) for part, factor in zip(parts, factors, strict=True) if factor]
        held_out = np.column_stack([part.held_out for part in parts]) @ factors
        return cls(held_out, _Sum([(part.model, factor) for part, factor in used]))


def _stacked(columns: list[Floats], propensity: Floats) -> Floats:
    return np.column_stack([columns[0], propensity[:, 1:], *columns[1:]])


def _predict(models: list[Predictor], x: Floats, propensity: Floats) -> Floats:
    return _stacked([model.predict(x) for model in models], propensity)


@dataclass(frozen=True)
class Indices:
    """All of a person's indices but the propensities.

    Each arm but the control has a `variation` and a `spread`. A cell model uses the first spread
    alone, and a hazard model takes them as the timing of the arms' effects.
    """

    baseline: Index
    variation: list[Index]
    spread: list[Index]
    others: list[Index]

    @classmethod
    def constant(cls, study: Study, baseline: Index, others: Sequence[Index] = ()) -> "Indices":
        absent = [Index.absent(len(study))] * (study.n_arms - 1)
        return cls(baseline, absent, absent, list(others))

    def with_spread(self, spread: Index) -> "Indices":
        return replace(self, spread=[spread, *self.spread[1:]])

    @classmethod
    def pooled(cls, repeats: list["Indices"]) -> "Indices":
        def mean(parts: Sequence[Index]) -> Index:
            return Index.combined(list(parts), np.full(len(parts), 1 / len(parts)))

        def means(name: str) -> list[Index]:
            return list(map(mean, zip(*(getattr(each, name) for each in repeats), strict=True)))

        baseline = mean([each.baseline for each in repeats])
        return cls(baseline, means("variation"), means("spread"), means("others"))

    @property
    def every(self) -> list[Index]:
        return [self.baseline, *self.variation, *self.spread, *self.others]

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
            means = with_effects(means, self.second_stage.predict(x), self.shares[None], IDENTITY)
        return self.score(means) @ self.contrast


@dataclass(frozen=True)
class IndexLearner:
    """Learns indices from the covariates `x`."""

    study: Study
    x: Floats
    folds: list[Folds]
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
        return self.solve(blend, purpose, problem)

    def solve(self, blend: Blend, purpose: object, problem: Problem) -> Index:
        fits = blend.repeat(problem, self.folds, derive_seed(self.seed, purpose), self.workers)
        if problem.binary:
            fits = [
                f.transformed((Clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE), Standard("probit")))
                for f in fits
            ]
        return Index.centred(fits, self.x, self.workers)

    @property
    def labels(self) -> Ints:
        """The first repeat's folds, for the few coefficients that follow the indices."""
        return self.folds[0].labels

    def of_hurdles(self, grid: Grid, blend: Blend) -> list[Index]:
        """The chance of stopping at each, and the outcome of those who pass them all."""
        cells = grid.cells(self.study.y)
        left = self.study.seen
        indices = []
        for cell in grid.hurdles:
            indices.append(self.learn(blend, ("hurdle", cell), cells == cell, among=left))
            left = left & (cells != cell)
        if indices:
            indices.append(self.learn(blend, "rest", grid.scores[cells], among=left))
        return indices

    def of_meta_learner(
        self, repeats: list[Estimates], score: Callable[[Floats], Floats]
    ) -> tuple[Index, list[Index]]:
        """Its baseline, and its effect for each comparison."""
        shares = np.bincount(self.study.arm) / len(self.x)
        each_arm = np.eye(self.study.n_arms)
        indices = []
        x = self.x
        means = [score(r.held_out_means(x, shares[None], IDENTITY, self.workers)) for r in repeats]
        for contrast in (shares, *(difference(each_arm, pair) for pair in self.study.comparisons)):
            scored = partial(_Scored, score, shares, contrast)
            fits = []
            for repeat in repeats:
                arms = repeat.arms.fit
                second = repeat.second_stage
                stages = [None] * len(arms.models) if second is None else second.models
                fits.append(CrossFit(list(map(scored, arms.models, stages)), arms.folds))
            indices.append(Index.centred(fits, x, self.workers, [m @ contrast for m in means]))
        return indices[0], indices[1:]

    def of_second_stage(self, repeats: list[CrossFit], factor: float = 1.0) -> list[Index]:
        """Its effect for each comparison, times a `factor`."""
        indices = []
        for contrast in factor * np.eye(self.study.n_arms)[1:]:
            column = (Affine(contrast),)
            fits = [replace(f, models=[Transformed(m, column) for m in f.models]) for f in repeats]
            indices.append(Index.centred(fits, self.x, self.workers))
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

    def constant_shift(self, study: Study, chances: Floats, pair: Pair) -> ConstantEffect:
        """The residuals as an outcome, in which any effect is variation that the model lacks."""
        own = study.own(self.information)
        balanced = normalised(chances * self.information)
        y = np.where(study.seen, self.shift / own, np.nan)
        working = replace(study, y=y, sampling=study.sampling.reweighted(study.weights * own))
        scores = RobustScores(working, np.zeros_like(balanced), balanced)
        return ConstantEffect.of(scores, IDENTITY, pair)


def _residuals(model: CellModel, indices: Floats, arm: Ints, cells: Ints) -> list[Floats]:
    shift = np.zeros(len(arm))
    spread = np.zeros(len(arm))
    information = []
    for each in range(model.form.n_arms):
        inner = ndtri(model.cumulative(indices, np.full(len(arm), each)))
        edges = np.insert(inner, [0, inner.shape[1]], [-np.inf, np.inf], axis=1)
        edges = edges.clip(-_FARTHEST, _FARTHEST)
        density = normal_density(edges)
        chances = between(edges[:, :-1], edges[:, 1:]).clip(1e-12)
        shifts = -np.diff(density) / chances
        rows = np.flatnonzero(arm == each)
        shift[rows] = shifts[rows, cells[rows]]
        spread[rows] = (-np.diff(edges * density) / chances)[rows, cells[rows]] / 2
        information.append((chances * shifts**2).sum(axis=1).clip(_LEAST_INFORMATION))
    return [shift, spread, np.column_stack(information)]


def find_variation(constant: ConstantEffect, effects: list[Index], along: list[Index]) -> Index:
    """What holds up of the `effects`, and of a trend either way `along` others. Its spread is 1."""
    against = [Index.combined([index], np.array([-1.0])) for index in along]
    candidates = [*effects, *along, *against]
    slopes = constant.slopes(np.column_stack([index.held_out for index in candidates]))
    kept = Index.combined(candidates, slopes).held_out[constant.rows]
    spread = weighted_sd(kept, constant.study.weights)
    return Index.combined(candidates, slopes / (spread or 1))


def held_out_between(by_comparison: list[Index], pair: Pair) -> Floats:
    """From each arm's held-out index against the control, that for any two arms."""
    control, treated = (by_comparison[arm - 1].held_out if arm else 0.0 for arm in pair)
    return np.subtract(treated, control)
