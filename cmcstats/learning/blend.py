"""The default learner: several kinds of model, weighted by how well they predict held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from cmcstats.arrays import (
    Floats,
    derive_seed,
    design_effect,
    effective_size,
    tame,
    thin,
    weighted_mean,
    weighted_sd,
)
from cmcstats.learning.crossfit import CrossFit, Learner, Mean, Model, Problem
from cmcstats.learning.folds import Folds, deal
from cmcstats.learning.members.sample import Candidates, Member, Sample
from cmcstats.learning.scaling import Scaler, coarsen
from cmcstats.learning.workers import Workers

_INNER_FOLDS = 5
_MOST_JUDGES = 10_000
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Panel:
    """The members fitted to one fold's training rows."""

    scaler: Scaler
    mean: float
    spread: float
    binary: bool
    fits: dict[Member, Candidates]

    def candidates(self, member: Member, standardised: Floats) -> Floats:
        predictions = self.fits[member].predict(standardised)
        return predictions.clip(0, 1) if self.binary else self.mean + self.spread * predictions


@dataclass(frozen=True)
class BlendedModel:
    """A weighted mean of candidates. The share that is left goes to the training mean."""

    panel: Panel
    shares: dict[Member, Floats]

    def predict(self, x: Floats) -> Floats:
        total = np.full(len(x), self.panel.mean)
        if self.shares and len(x):
            standardised = coarsen(self.panel.scaler(x))
            for member, shares in self.shares.items():
                total += (self.panel.candidates(member, standardised) - self.panel.mean) @ shares
        return total


@dataclass(frozen=True)
class Trial:
    """A panel, and the weighted errors of its candidates on the rows held out from it."""

    panel: Panel
    baseline: Floats
    errors: dict[Member, Floats]


@dataclass(frozen=True)
class Blend(Learner):
    """Blends `members`, which see at most `most_rows` of each fold's training rows."""

    members: tuple[Member, ...]
    most_rows: int = 100_000

    def fit(self, training: Problem, seed: int) -> Model:
        strata = training.y.astype(int) * training.binary
        folds = Folds.rotating(deal(strata, training.clusters, _INNER_FOLDS, seed))
        if len(folds) < 2:
            return self.fit_constant(training)
        return Mean(self.cross_fit(training, folds, seed, Workers()).models)

    def cross_fit(self, problem: Problem, folds: Folds, seed: int, workers: Workers) -> CrossFit:
        if folds.sealed:
            return super().cross_fit(problem, folds, seed, workers)
        tasks = [(problem, folds, k, derive_seed(seed, k)) for k in range(len(folds))]
        trials = workers.map(self._run_trial, tasks, counted=True)
        # A fold's shares come from the other folds, so that its own errors stay honest.
        models = [
            BlendedModel(trial.panel, _shares(trial.panel, trials[:k] + trials[k + 1 :]))
            for k, trial in enumerate(trials)
        ]
        return CrossFit(models, folds)

    def _run_trial(self, problem: Problem, folds: Folds, fold: int, seed: int) -> Trial:
        training = problem.part(thin(problem.rows(folds.training[fold]), self.most_rows), fold)
        panel = self._fit_panel(_tamed(training), seed)
        judges = _tamed(problem.part(thin(problem.rows(folds.labels == fold), _MOST_JUDGES), fold))
        x, y = coarsen(panel.scaler(judges.x)), judges.y[:, None]
        root = np.sqrt(judges.row_weights)[:, None]
        errors = {m: root * (panel.candidates(m, x) - y) for m in panel.fits if len(x)}
        return Trial(panel, root * (panel.mean - y), errors)

    def _fit_panel(self, training: Problem, seed: int) -> Panel:
        scaler, weights = Scaler.standard(training.x), training.row_weights
        mean, spread = weighted_mean(training.y, weights), weighted_sd(training.y, weights)
        fits = {}
        if spread > 1e-14 * abs(mean) and np.isfinite(scaler.spread).any():
            y = training.y if training.binary else coarsen((training.y - mean) / spread)
            x = coarsen(scaler(training.x))
            size = effective_size(weights) / design_effect(
                x * (y - y.mean())[:, None], training.clusters
            )
            weights = coarsen(weights * size / weights.sum()).clip(1e-6)
            sample = Sample(x, y, weights, training.binary, seed)
            fits = {member: member(sample) for member in self.members}
        return Panel(scaler, mean, spread, training.binary, fits)


def _tamed(problem: Problem) -> Problem:
    """One wild outcome must not move everyone's prediction. It still counts in the averages."""
    return problem if problem.binary or not len(problem.y) else replace(problem, y=tame(problem.y))


def _shares(panel: Panel, others: Sequence[Trial]) -> dict[Member, Floats]:
    judged = [trial for trial in others if len(trial.baseline)]
    members = [m for m in panel.fits if judged and all(m in trial.errors for trial in judged)]
    if not members:
        return {}
    errors = np.block([[trial.baseline, *(trial.errors[m] for m in members)] for trial in judged])
    starts = np.cumsum([1, *(judged[0].errors[m].shape[1] for m in members)])[:-1]
    shares = np.split(best_mixture(errors), starts)[1:]
    return {member: part for member, part in zip(members, shares, strict=True) if part.any()}


def best_mixture(errors: Floats) -> Floats:
    """The shares, none negative and summing to 1, whose mixed error has the least squares."""
    root = np.asarray(np.linalg.qr(errors, mode="r"))
    sizes = np.linalg.norm(root, axis=0)
    root /= max(sizes.min(), 1e-9 * sizes.max(), 1e-300)
    n = errors.shape[1]
    # The small ridge splits a share evenly between candidates that are the same.
    system = np.vstack([root, 1e-3 * np.eye(n), np.ones(n)])
    shares = nnls(system, np.r_[np.zeros(len(system) - 1), 1], maxiter=100 * n)[0]
    shares[shares < _LEAST_SHARE * shares.sum()] = 0
    return shares / shares.sum()
