"""Cross-fitting: one model for each fold, for any learner."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, derive_seed, repeat_seed
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import Study
from cmcstats.functions import (
    Columns,
    Constant,
    Mean,
    Predictor,
    Repeated,
    Steps,
    Transformed,
    apply_steps,
)
from cmcstats.learners.folds import Folds
from cmcstats.learners.workers import Workers

# Few enough that a model's expanded features fit in memory.
_CHUNK_ROWS = 20_000
# Few enough that a table by person and cell stays in the processor's cache.
CACHED_ROWS = 2_000
# Beyond this many rows the fold models agree so well that using them all is not worth its cost.
MANY_ROWS = 50_000
# Folds train each other's models, so their errors covary, which can double a slope's variance.
CROSS_FIT_INFLATION = 2**0.5


@dataclass(frozen=True)
class Problem:
    """A regression to learn from the `eligible` rows.

    `y` has one value for each row, or one column for each fold where the target is itself a fold
    model's output.
    """

    x: Floats
    y: Floats
    eligible: Mask
    sampling: Sampling
    binary: bool = False

    @classmethod
    def of(
        cls, study: Study, x: Floats, y: Floats, among: Mask | None = None, *, binary: bool = False
    ) -> "Problem":
        """Under the study's weights and clusters; by default `among` those with an outcome."""
        return cls(x, y, study.seen if among is None else among, study.sampling, binary)

    def rows(self, among: Mask) -> Ints:
        return np.flatnonzero(among & self.eligible)

    def part(self, rows: Ints, fold: int) -> "Problem":
        """Some rows, with the target as that fold sees it."""
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows] if self.y.ndim == 1 else self.y[rows, fold],
            eligible=self.eligible[rows],
            sampling=self.sampling.take(rows),
        )

    def reweighted(self, weights: Floats) -> "Problem":
        return replace(self, sampling=self.sampling.reweighted(weights))

    @property
    def weights(self) -> Floats:
        return self.sampling.weights


@dataclass(frozen=True)
class CrossFit:
    """The fold models of one regression."""

    models: Sequence[Predictor]
    folds: Folds

    @classmethod
    def side_by_side(cls, fits: Sequence["CrossFit"]) -> "CrossFit":
        by_fold = zip(*(fit.models for fit in fits), strict=True)
        return cls([Columns(models) for models in by_fold], fits[0].folds)

    @property
    def is_averaged(self) -> bool:
        return self.folds.pools_errors and len(self.folds.labels) <= MANY_ROWS

    @property
    def final(self) -> Predictor:
        """The model for new people."""
        return Mean(self.models) if self.is_averaged else self.models[0]

    def transformed(self, steps: Steps) -> "CrossFit":
        return CrossFit([Transformed(model, steps) for model in self.models], self.folds)

    def shared(self) -> "CrossFit":
        """One model in every fold. Where no covariate tells people apart, the folds must not."""
        return CrossFit([self.final] * len(self.models), self.folds)

    def rotated(self) -> "CrossFit":
        """Each fold with the next one's model, which did see its people."""
        return CrossFit([*self.models[1:], self.models[0]], self.folds)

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


@dataclass(frozen=True)
class HeldOutFit:
    """Fold models, and each person's prediction by the one that did not see them."""

    fit: CrossFit
    held_out: Floats

    @classmethod
    def of(cls, fit: CrossFit, x: Floats, workers: Workers) -> "HeldOutFit":
        return cls(fit, fit.held_out(x, workers))

    @classmethod
    def side_by_side(cls, parts: Sequence["HeldOutFit"]) -> "HeldOutFit":
        fit = CrossFit.side_by_side([part.fit for part in parts])
        return cls(fit, np.column_stack([part.held_out for part in parts]))

    def transformed(self, steps: Steps) -> "HeldOutFit":
        return HeldOutFit(self.fit.transformed(steps), apply_steps(steps, self.held_out))


def final_model(repeats: Iterable[CrossFit]) -> Predictor:
    """For new people, from every repeat of the cross-fitting."""
    return Repeated([fit.final for fit in repeats])


class Learner:
    """Fits a model to a problem. Subclasses say how."""

    def fit(self, training: Problem, seed: int) -> Predictor:
        raise NotImplementedError

    def fit_rows(self, problem: Problem, rows: Mask, seed: int, fold: int = 0) -> Predictor:
        training = problem.part(problem.rows(rows), fold)
        if training.x.shape[1] == 0 or np.ptp(training.y) == 0:
            return self.fit_constant(training)
        return self.fit(training, seed)

    def fit_constant(self, training: Problem) -> Predictor:
        return Constant(float(np.average(training.y, weights=training.weights)))

    def cross_fit(self, problem: Problem, folds: Folds, seed: int, workers: Workers) -> CrossFit:
        tasks = [(problem, folds.training[k], derive_seed(seed, k), k) for k in range(len(folds))]
        return CrossFit(workers.map(self.fit_rows, tasks, counted=True), folds)

    def repeat(
        self, problem: Problem, repeats: list[Folds], seed: int, workers: Workers
    ) -> list[CrossFit]:
        """Cross-fit on each set of folds."""
        tasks = [(problem, folds, repeat_seed(seed, place)) for place, folds in enumerate(repeats)]
        return workers.repeat(self.cross_fit, tasks)


def predict_in_chunks(model: Predictor, x: Floats) -> Floats:
    return np.concatenate([model.predict(x[rows]) for rows in chunks(len(x))])


def chunks(n_rows: int, size: int = _CHUNK_ROWS) -> list[slice]:
    return [slice(start, start + size) for start in range(0, max(n_rows, 1), size)]
