"""The meta-learners: a model for each arm (T), one for both (S), and a second stage (X)."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, derive_seed, normalised, subsample
from cmcstats.data.study import CONTROL, Study, against_control
from cmcstats.functions import Constant, Predictor, Transformed, apply_steps
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import MANY_ROWS, CrossFit, HeldOutFit, Learner, Problem
from cmcstats.learners.folds import Folds
from cmcstats.learners.platt import platt_scale
from cmcstats.learners.scaling import Scaler
from cmcstats.learners.workers import Workers
from cmcstats.links import Link
from cmcstats.sizes import TINY_SAMPLE


def t_learner(
    study: Study, learner: Learner, folds: Folds, seed: int, workers: Workers
) -> HeldOutFit:
    fits = []
    for arm, rows in enumerate(study.arms):
        problem = Problem.of(study, study.x, study.y, rows, binary=study.outcome.is_binary)
        fits.append(learner.cross_fit(problem, folds, derive_seed(seed, arm), workers))
    return _join(study, fits, workers)


def s_learner(
    study: Study, learner: Learner, folds: Folds, seed: int, workers: Workers
) -> HeldOutFit:
    # The blend's additive members could not let the effect vary without explicit interactions.
    scaler = Scaler.standard(study.x[folds.training[0]]) if isinstance(learner, Blend) else None
    indicators = np.eye(study.n_arms)[:, 1:]
    x = _with_treatment(study.x, indicators[study.arm], scaler)
    problem = Problem.of(study, x, study.y, binary=study.outcome.is_binary)
    shared = learner.cross_fit(problem, folds, seed, workers).models
    fits = [CrossFit([AtArm(model, arm, scaler) for model in shared], folds) for arm in indicators]
    return _join(study, fits, workers)


@dataclass(frozen=True)
class AtArm:
    """The S-learner's model, for everyone in the arm that has these `indicators`."""

    model: Predictor
    indicators: Floats
    scaler: Scaler | None

    def predict(self, x: Floats) -> Floats:
        return self.model.predict(
            _with_treatment(x, np.tile(self.indicators, (len(x), 1)), self.scaler)
        )


def _with_treatment(x: Floats, treated: Floats, scaler: Scaler | None) -> Floats:
    """`treated` has a column for each arm but the control."""
    middle = 1 / (treated.shape[1] + 1)
    interactions = [] if scaler is None else [(t[:, None] - middle) * scaler(x) for t in treated.T]
    return np.column_stack([x, *interactions, treated])


def _join(study: Study, fits: list[CrossFit], workers: Workers) -> HeldOutFit:
    arms = [HeldOutFit.of(fit, study.x, workers) for fit in fits]
    if study.outcome.is_binary:
        with_rows = zip(arms, study.arms, strict=True)
        arms = [platt_scale(arm, study.y, study.weights, rows) for arm, rows in with_rows]
    return HeldOutFit.side_by_side(arms)


def equalise_folds(arms: HeldOutFit, study: Study, workers: Workers) -> HeldOutFit:
    """Give every fold's model the same average.

    With few clusters, a model that lacks a high one is low, and that cluster's error counts twice.
    """
    rows = common_rows(len(study))
    link = study.outcome.link
    folds = arms.fit.folds
    levels = link(arms.fit.by_fold(study.x[rows], workers)).mean(axis=0).T
    shifts = levels.mean(axis=0) - levels
    models = [Transformed(m, link.shifted(shifts[k])) for k, m in enumerate(arms.fit.models)]
    held_out = apply_steps(link.shifted(shifts[folds.labels]), arms.held_out)
    return HeldOutFit(CrossFit(models, folds), held_out)


def common_rows(n_rows: int) -> Ints:
    """Who fold models are compared on. Each fold's own people would differ by chance too."""
    return subsample(np.arange(n_rows), TINY_SAMPLE)


def with_effects(means: Floats, effects: Floats, propensity: Floats, link: Link) -> Floats:
    """Move the arms to differ from the control by `effects`, which have a column of 0 for it.

    An arm with less data near a person moves more.
    """
    moves = effects - against_control(means)
    moves -= (normalised(propensity) * moves).sum(axis=1, keepdims=True)
    return link.limit_move(means + moves, means)


@dataclass(frozen=True)
class WithEffects:
    """`with_effects` on three models, each with a column for every arm."""

    means: Predictor
    effects: Predictor
    propensity: Predictor
    link: Link

    def predict(self, x: Floats) -> Floats:
        means = self.means.predict(x)
        effects = self.effects.predict(x)
        return with_effects(means, effects, self.propensity.predict(x), self.link)


def effects_model(by_comparison: list[CrossFit]) -> CrossFit:
    """From a model of each comparison, one with a column for every arm."""
    folds = by_comparison[0].folds
    return CrossFit.side_by_side([CrossFit([Constant(0.0)] * len(folds), folds), *by_comparison])


def means_by_fold(study: Study, arms: HeldOutFit, workers: Workers) -> Floats:
    """People x arms x folds, each by arm models that did not see that fold.

    Held-out predictions would carry a fold's outcomes into the targets of the model that predicts
    it. That leak fades with the number of rows.
    """
    if len(study) > MANY_ROWS:
        return np.repeat(arms.held_out[..., None], len(arms.fit.folds), axis=-1)
    return arms.fit.by_fold(study.x, workers)


def mean_pseudo_effects(study: Study, means: Floats, arm: int, *, keep_outcome: bool) -> Floats:
    """The mean of each person's draws, which is all that a squared loss takes from them."""
    control = means[:, CONTROL]
    treated = means[:, arm]
    if not keep_outcome:
        return treated - control
    y = study.y[:, None]
    return np.where(study.arms[arm][:, None], y - control, treated - y)
