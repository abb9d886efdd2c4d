"""The expected outcome under each arm: a model for each (T), or one for both (S)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from cmcstats.arrays import Floats, Ints, derive_seed, thin
from cmcstats.inputs.study import Study
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import CrossFit, Learner, Model, Pair, Problem
from cmcstats.learning.folds import Folds
from cmcstats.learning.risks import calibrate
from cmcstats.learning.scaling import Scaler
from cmcstats.learning.workers import Workers

_ROWS_TO_LEVEL = 500
_LEAST_RISK = 1e-9


@dataclass(frozen=True)
class Arms:
    """Fold models that give a column for each arm, and their held-out predictions."""

    fit: CrossFit
    held_out: Floats


def t_learner(study: Study, learner: Learner, folds: Folds, seed: int, workers: Workers) -> Arms:
    fits = []
    for arm in (0, 1):
        problem = Problem.of(study, study.x, study.y, study.arm(arm), binary=study.binary)
        fits.append(learner.cross_fit(problem, folds, derive_seed(seed, arm), workers))
    return _join(study, fits, workers)


def s_learner(study: Study, learner: Learner, folds: Folds, seed: int, workers: Workers) -> Arms:
    # The blend's additive members could not let the effect vary without explicit interactions.
    scaler = Scaler.standard(study.x[folds.training[0]]) if isinstance(learner, Blend) else None
    x = _with_treatment(study.x, study.treated.astype(float), scaler)
    problem = Problem.of(study, x, study.y, binary=study.binary)
    shared = learner.cross_fit(problem, folds, seed, workers).models
    fits = [CrossFit([_AtArm(model, arm, scaler) for model in shared], folds) for arm in (0, 1)]
    return _join(study, fits, workers)


@dataclass(frozen=True)
class _AtArm:
    model: Model
    arm: int
    scaler: Scaler | None

    def predict(self, x: Floats) -> Floats:
        return self.model.predict(_with_treatment(x, np.full(len(x), float(self.arm)), self.scaler))


def _with_treatment(x: Floats, treated: Floats, scaler: Scaler | None) -> Floats:
    interactions = [] if scaler is None else [(treated[:, None] - 0.5) * scaler(x)]
    return np.column_stack([x, *interactions, treated])


def _join(study: Study, fits: list[CrossFit], workers: Workers) -> Arms:
    models, columns = [], []
    for arm, fit in enumerate(fits):
        held_out = fit.held_out(study.x, workers)
        if study.binary:
            fit, held_out = calibrate(fit, held_out, study.y, study.row_weights, study.arm(arm))
        models.append(fit.models)
        columns.append(held_out)
    return Arms(CrossFit(list(map(Pair, *models)), fits[0].folds), np.column_stack(columns))


def levelled(arms: Arms, study: Study, workers: Workers) -> Arms:
    """Give every fold's model the same average.

    With few clusters, a model that lacks a high one is low, and that cluster's error counts twice.
    """
    rows, binary, folds = common_rows(len(study)), study.binary, arms.fit.folds
    levels = link(arms.fit.by_fold(study.x[rows], workers), binary).mean(axis=0).T
    shifts = levels.mean(axis=0) - levels
    models = [_Moved(*pair, binary) for pair in zip(arms.fit.models, shifts, strict=True)]
    held_out = unlink(link(arms.held_out, binary) + shifts[folds.labels], binary)
    return Arms(CrossFit(models, folds), held_out)


def common_rows(n_rows: int) -> Ints:
    """Who fold models are compared on. Each fold's own people would differ by chance too."""
    return thin(np.arange(n_rows), _ROWS_TO_LEVEL)


@dataclass(frozen=True)
class _Moved:
    model: Model
    shift: Floats
    binary: bool

    def predict(self, x: Floats) -> Floats:
        return unlink(link(self.model.predict(x), self.binary) + self.shift, self.binary)


def link(means: Floats, binary: bool) -> Floats:
    """The scale on which any shift is possible: for risks, the log odds."""
    return logit(means) if binary else means


def unlink(linked: Floats, binary: bool) -> Floats:
    return expit(linked).clip(_LEAST_RISK, 1 - _LEAST_RISK) if binary else linked


def recentre(means: Floats, effect: Floats, propensity: Floats, *, binary: bool) -> Floats:
    """Move the arms to differ by `effect`. The arm with less data near a person moves more."""
    change = effect - (means[:, 1] - means[:, 0])
    moved = means + change[:, None] * np.column_stack([-propensity, 1 - propensity])
    return moved.clip(means / 4, 1 - (1 - means) / 4) if binary else moved
