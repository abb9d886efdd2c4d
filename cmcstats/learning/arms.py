"""The meta-learners: a model for each arm (T), one for both (S), and a second stage (X)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from cmcstats.arrays import Floats, Ints, derive_seed, subsample
from cmcstats.inputs.study import CONTROL, TREATED, Study, difference
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import MANY_ROWS, CrossFit, Learner, Predictor, Problem, Transformed
from cmcstats.learning.folds import Folds
from cmcstats.learning.platt import platt_scale
from cmcstats.learning.scaling import Scaler
from cmcstats.learning.workers import Workers
from cmcstats.links import Link

_ROWS_TO_COMPARE_FOLDS = 500


@dataclass(frozen=True)
class Arms:
    """Fold models that give a column for each arm, and their held-out predictions."""

    fit: CrossFit
    held_out: Floats


def t_learner(study: Study, learner: Learner, folds: Folds, seed: int, workers: Workers) -> Arms:
    fits = []
    for arm, rows in enumerate(study.arms):
        problem = Problem.of(study, study.x, study.y, rows, binary=study.outcome.is_binary)
        fits.append(learner.cross_fit(problem, folds, derive_seed(seed, arm), workers))
    return _join(study, fits, workers)


def s_learner(study: Study, learner: Learner, folds: Folds, seed: int, workers: Workers) -> Arms:
    # The blend's additive members could not let the effect vary without explicit interactions.
    scaler = Scaler.standard(study.x[folds.training[0]]) if isinstance(learner, Blend) else None
    x = _with_treatment(study.x, study.arm.astype(float), scaler)
    problem = Problem.of(study, x, study.y, binary=study.outcome.is_binary)
    shared = learner.cross_fit(problem, folds, seed, workers).models
    fits = [
        CrossFit([_AtArm(model, arm, scaler) for model in shared], folds)
        for arm in range(study.n_arms)
    ]
    return _join(study, fits, workers)


@dataclass(frozen=True)
class _AtArm:
    model: Predictor
    arm: int
    scaler: Scaler | None

    def predict(self, x: Floats) -> Floats:
        return self.model.predict(_with_treatment(x, np.full(len(x), float(self.arm)), self.scaler))


def _with_treatment(x: Floats, treated: Floats, scaler: Scaler | None) -> Floats:
    interactions = [] if scaler is None else [(treated[:, None] - 0.5) * scaler(x)]
    return np.column_stack([x, *interactions, treated])


def _join(study: Study, fits: list[CrossFit], workers: Workers) -> Arms:
    parts = [(fit, fit.held_out(study.x, workers)) for fit in fits]
    if study.outcome.is_binary:
        pairs = zip(parts, study.arms, strict=True)
        parts = [platt_scale(*part, study.y, study.weights, rows) for part, rows in pairs]
    models, columns = zip(*parts, strict=True)
    return Arms(CrossFit.side_by_side(models), np.column_stack(columns))


def equalise_folds(arms: Arms, study: Study, workers: Workers) -> Arms:
    """Give every fold's model the same average.

    With few clusters, a model that lacks a high one is low, and that cluster's error counts twice.
    """
    rows, link, folds = common_rows(len(study)), study.outcome.link, arms.fit.folds
    levels = link(arms.fit.by_fold(study.x[rows], workers)).mean(axis=0).T
    shifts = levels.mean(axis=0) - levels
    models = [Transformed(m, partial(link.shift, shifts[k])) for k, m in enumerate(arms.fit.models)]
    return Arms(CrossFit(models, folds), link.shift(shifts[folds.labels], arms.held_out))


def common_rows(n_rows: int) -> Ints:
    """Who fold models are compared on. Each fold's own people would differ by chance too."""
    return subsample(np.arange(n_rows), _ROWS_TO_COMPARE_FOLDS)


def with_effect(means: Floats, effect: Floats, propensity: Floats, link: Link) -> Floats:
    """Move the arms to differ by `effect`. The arm with less data near a person moves more."""
    shares = np.column_stack([-propensity[:, TREATED], propensity[:, CONTROL]])
    return link.limit_move(means + (effect - difference(means))[:, None] * shares, means)


def second_stage_folds(folds: Folds) -> Folds:
    """In the paper's split this stage trains on all rows but those that calibrate it."""
    if not folds.is_split:
        return folds
    labels = np.where(folds.scoring, 2, folds.labels)
    training = tuple(labels != k for k in range(3))
    return Folds(labels, training, folds.scoring, folds.calibrating, is_split=True)


def means_by_fold(study: Study, arms: Arms, workers: Workers) -> Floats:
    """People x arms x second-stage folds, each by arm models that did not see that fold.

    Held-out predictions would carry a fold's outcomes into the targets of the model that predicts
    it. That leak fades with the number of rows.
    """
    folds = arms.fit.folds
    if not folds.is_split and len(study) > MANY_ROWS:
        return np.repeat(arms.held_out[..., None], len(folds), axis=-1)
    means = arms.fit.by_fold(study.x, workers)
    # The split's scoring rows, like its calibrating rows, were held out from model 0.
    return means[..., [0, 1, 0]] if folds.is_split else means


def mean_pseudo_effects(study: Study, means: Floats, *, keep_outcome: bool) -> Floats:
    """The mean of each person's draws, which is all that a squared loss takes from them."""
    control, treated = means[:, CONTROL], means[:, TREATED]
    if not keep_outcome:
        return treated - control
    y = study.y[:, None]
    return np.where(study.arms[TREATED][:, None], y - control, treated - y)
