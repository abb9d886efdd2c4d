"""Cross-fitting: one model for each fold, for any learner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, derive_seed
from cmcstats.inputs.study import Study
from cmcstats.learning.folds import Folds
from cmcstats.learning.workers import Workers

_CHUNK_ROWS = 20_000
# Beyond this many rows the fold models agree so well that using them all is not worth its cost.
MANY_ROWS = 50_000


class Model(Protocol):
    def predict(self, x: Floats) -> Floats:
        """One value for each row, or one column for each arm."""


@dataclass(frozen=True)
class Problem:
    """A regression to learn from the `eligible` rows.

    `y` has one value for each row, or one column for each fold where the target is itself a fold
    model's output. `weights` is None where all rows count alike.
    """

    x: Floats
    y: Floats
    eligible: Mask
    weights: Floats | None = None
    clusters: Ints | None = None
    binary: bool = False

    @classmethod
    def of(
        cls, study: Study, x: Floats, y: Floats, among: Mask | None = None, *, binary: bool = False
    ) -> "Problem":
        """A regression under the study's sampling weights and clusters."""
        eligible = np.ones(len(study), dtype=bool) if among is None else among
        return cls(x, y, eligible, study.weights, study.clusters, binary)

    def rows(self, among: Mask) -> Ints:
        return np.flatnonzero(among & self.eligible)

    def part(self, rows: Ints, fold: int) -> "Problem":
        """Some rows, with the target as that fold sees it."""
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows] if self.y.ndim == 1 else self.y[rows, fold],
            eligible=self.eligible[rows],
            weights=None if self.weights is None else self.weights[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
        )

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self.x)) if self.weights is None else self.weights


@dataclass(frozen=True)
class Constant:
    value: float

    def predict(self, x: Floats) -> Floats:
        return np.full(len(x), self.value)


@dataclass(frozen=True)
class Mean:
    models: Sequence[Model]

    def predict(self, x: Floats) -> Floats:
        return np.mean([model.predict(x) for model in self.models], axis=0)


@dataclass(frozen=True)
class Pair:
    """Two models side by side: the control and treated arms, or the ends of an interval."""

    first: Model
    second: Model

    def predict(self, x: Floats) -> Floats:
        return np.column_stack([self.first.predict(x), self.second.predict(x)])


@dataclass(frozen=True)
class CrossFit:
    """The fold models of one regression."""

    models: Sequence[Model]
    folds: Folds

    @property
    def averages(self) -> bool:
        return not self.folds.sealed and len(self.folds.labels) <= MANY_ROWS

    @property
    def final(self) -> Model:
        """The model for new people."""
        return Mean(self.models) if self.averages else self.models[0]

    def shared(self) -> "CrossFit":
        """One model in every fold. Where no covariate tells people apart, the folds must not."""
        return CrossFit([self.final] * len(self.models), self.folds)

    def held_out(self, x: Floats, workers: Workers) -> Floats:
        """Predict each person in the fit by the model that did not see them."""
        rows = [np.flatnonzero(self.folds.labels == k) for k in range(len(self.models))]
        tasks = [(model, x[part]) for model, part in zip(self.models, rows, strict=True)]
        by_fold = np.concatenate(workers.map(predict_in_chunks, tasks))
        predictions = np.empty_like(by_fold)
        predictions[np.concatenate(rows)] = by_fold
        return predictions

    def by_fold(self, x: Floats, workers: Workers) -> Floats:
        """Every fold model's prediction, along the last axis."""
        return np.stack(workers.map(predict_in_chunks, [(m, x) for m in self.models]), axis=-1)


class Learner:
    """Fits a model to a problem. Subclasses say how."""

    def fit(self, training: Problem, seed: int) -> Model:
        raise NotImplementedError

    def fit_rows(self, problem: Problem, rows: Mask, seed: int, fold: int = 0) -> Model:
        training = problem.part(problem.rows(rows), fold)
        if training.x.shape[1] == 0 or np.ptp(training.y) == 0:
            return self.fit_constant(training)
        return self.fit(training, seed)

    def fit_constant(self, training: Problem) -> Model:
        return Constant(float(np.average(training.y, weights=training.weights)))

    def cross_fit(self, problem: Problem, folds: Folds, seed: int, workers: Workers) -> CrossFit:
        tasks = [(problem, folds.training[k], derive_seed(seed, k), k) for k in range(len(folds))]
        return CrossFit(workers.map(self.fit_rows, tasks, counted=True), folds)


def predict_in_chunks(model: Model, x: Floats) -> Floats:
    """Bound the memory that a model's expanded features take."""
    return np.concatenate([model.predict(x[rows]) for rows in chunks(len(x))])


def chunks(n_rows: int) -> list[slice]:
    return [slice(start, start + _CHUNK_ROWS) for start in range(0, max(n_rows, 1), _CHUNK_ROWS)]
