"""The default learner: several kinds of model, weighted by how well they predict held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from cmcstats.arrays import Floats, Mask, derive_seed, effective_size, subsample, weighted_sd
from cmcstats.functions import Affine, Clip, Columns, Constant, Mean, Predictor, Steps, Transformed
from cmcstats.learners.crossfit import MANY_ROWS, CrossFit, Learner, Problem
from cmcstats.learners.folds import Folds, assign_folds
from cmcstats.learners.members.kernel import kernel
from cmcstats.learners.members.sample import Candidates, Member, Sample
from cmcstats.learners.members.trees import stumps, trees
from cmcstats.learners.scaling import Rescaled, Scaler, round_off
from cmcstats.learners.workers import Workers
from cmcstats.outliers import winsorize
from cmcstats.sizes import LARGEST_SAMPLE, MEDIUM_SAMPLE

_INNER_FOLDS = 5
# A smaller share is not worth the time that its member takes to predict.
_LEAST_SHARE = 0.02
# The slow members, slowest first. Each must save the first folds a person's squared error.
_SLOW = trees, stumps, kernel
# With this many rows to learn from, half of them are about as many as most members use.
_PLENTY = 25_000


@dataclass(frozen=True)
class FittedMembers:
    """The members fitted to one fold's training rows."""

    scaler: Scaler
    mean: float
    spread: float
    binary: bool
    fits: dict[Member, Candidates]

    def candidates(self, member: Member, standardised: Floats) -> Floats:
        predictions = self.fits[member].predict(standardised)
        return predictions.clip(0, 1) if self.binary else self.mean + self.spread * predictions

    def blended(self, shares: dict[Member, Floats]) -> Predictor:
        """A weighted mean of candidates. The share that is left goes to the training mean."""
        if not shares:
            return Constant(self.mean)
        weights = np.concatenate(list(shares.values()))
        steps: Steps = (Affine(self.spread * weights, self.mean),)
        if self.binary:
            steps = Clip(0, 1), Affine(weights, self.mean * (1 - weights.sum()))
        candidates = Columns([self.fits[member] for member in shares])
        return Rescaled(self.scaler, Transformed(candidates, steps))


@dataclass(frozen=True)
class FoldFit:
    """Fitted members, and the weighted errors of their candidates on the validation rows."""

    fitted: FittedMembers
    baseline: Floats
    errors: dict[Member, Floats]


@dataclass(frozen=True)
class Blend(Learner):
    """Blends `members`, which see at most `most_rows` of each fold's training rows."""

    members: tuple[Member, ...]
    most_rows: int = LARGEST_SAMPLE

    def fit(self, training: Problem, seed: int) -> Predictor:
        strata = training.y.astype(int) if training.binary else np.zeros(len(training.y), int)
        folds = Folds.cross_fitting(
            assign_folds(strata, training.sampling.clusters, _INNER_FOLDS, seed)
        )
        if len(folds) < 2:
            return self.fit_constant(training)
        return Mean(self.cross_fit(training, folds, seed, Workers()).models)

    def cross_fit(self, problem: Problem, folds: Folds, seed: int, workers: Workers) -> CrossFit:
        if not folds.pools_errors:
            return super().cross_fit(problem, folds, seed, workers)
        groups = _fold_groups(problem, len(folds))
        tasks = [
            (problem, np.isin(folds.labels, own), own[0], derive_seed(seed, own[0]))
            for own in groups
        ]
        # A large study's two models take no longer side by side than a pilot would alone.
        n_pilots = len(tasks) if len(groups) < len(folds) else len(tasks) // 2
        fits = workers.map(self._fit_fold, tasks[:n_pilots], counted=True)
        rest = replace(self, members=_worth_fitting(self.members, fits))
        fits += workers.map(rest._fit_fold, tasks[n_pilots:], counted=True)
        # A fold's shares come from the other folds, so that its own errors stay honest.
        models = []
        for k, (fit, own) in enumerate(zip(fits, groups, strict=True)):
            kept = {
                member: each for member, each in fit.fitted.fits.items() if member in rest.members
            }
            shares = _shares(replace(fit.fitted, fits=kept), fits[:k] + fits[k + 1 :])
            models += [fit.fitted.blended(shares)] * len(own)
        return CrossFit(models, folds)

    def _fit_fold(self, problem: Problem, held_out: Mask, fold: int, seed: int) -> FoldFit:
        training = problem.part(subsample(problem.rows(~held_out), self.most_rows), fold)
        fitted = self._fit_members(_winsorized(training), seed)
        validation = _winsorized(
            problem.part(subsample(problem.rows(held_out), MEDIUM_SAMPLE), fold)
        )
        x = round_off(fitted.scaler(validation.x))
        y = validation.y[:, None]
        root = np.sqrt(validation.weights)[:, None]
        errors = {m: root * (fitted.candidates(m, x) - y) for m in fitted.fits if len(x)}
        return FoldFit(fitted, root * (fitted.mean - y), errors)

    def _fit_members(self, training: Problem, seed: int) -> FittedMembers:
        # Nearly all the work is by column, which is several times faster in this order.
        training = replace(training, x=np.asfortranarray(training.x))
        scaler = Scaler.standard(training.x)
        weights = training.weights
        mean = float(np.average(training.y, weights=weights))
        spread = weighted_sd(training.y, weights)
        fits = {}
        if spread > 1e-14 * abs(mean) and np.isfinite(scaler.spread).any():
            y = training.y if training.binary else round_off((training.y - mean) / spread)
            x = round_off(scaler(training.x))
            dependence = training.sampling.design_effect(x * (y - y.mean())[:, None])
            size = effective_size(weights) / dependence
            weights = round_off(weights * size / weights.sum()).clip(1e-6)
            sample = Sample(x, y, weights, training.binary, seed)
            fits = {member: member(sample) for member in self.members}
        return FittedMembers(scaler, mean, spread, training.binary, fits)


def _winsorized(problem: Problem) -> Problem:
    """One outlier must not move everyone's prediction. It still counts in the averages."""
    is_unbounded = len(problem.y) and not problem.binary
    return replace(problem, y=winsorize(problem.y)) if is_unbounded else problem


def _fold_groups(problem: Problem, n_folds: int) -> list[list[int]]:
    """The folds that share a model. In a large study, two models serve as well as five."""
    size = problem.eligible.sum()
    if problem.binary:
        events = problem.y[problem.eligible].sum()
        size = 2 * min(events, size - events)
    # A target that differs by fold needs a model for each.
    is_large = len(problem.y) > MANY_ROWS and size >= _PLENTY and problem.y.ndim == 1
    folds = list(range(n_folds))
    return [folds[: n_folds // 2], folds[n_folds // 2 :]] if is_large else [[k] for k in folds]


def _worth_fitting(members: tuple[Member, ...], pilots: Sequence[FoldFit]) -> tuple[Member, ...]:
    if not pilots or not all(fit.errors for fit in pilots):
        return members

    def loss(among: Sequence[Member]) -> float:
        errors = np.block([[fit.baseline, *(fit.errors[m] for m in among)] for fit in pilots])
        return float(((errors @ best_mixture(errors)) ** 2).sum())

    size = sum(len(fit.baseline) for fit in pilots)
    least = loss(members)
    for member in (slow for slow in _SLOW if slow in members):
        others = tuple(each for each in members if each is not member)
        if (without := loss(others)) - least < least / size:
            members = others
            least = without
    return members


def _shares(fitted: FittedMembers, others: Sequence[FoldFit]) -> dict[Member, Floats]:
    validated = [fit for fit in others if len(fit.baseline)]
    members = [m for m in fitted.fits if validated and all(m in fit.errors for fit in validated)]
    if not members:
        return {}
    errors = np.block([[fit.baseline, *(fit.errors[m] for m in members)] for fit in validated])
    starts = np.cumsum([1, *(validated[0].errors[m].shape[1] for m in members)])[:-1]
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
    shares = scipy.optimize.nnls(system, np.r_[np.zeros(len(system) - 1), 1], maxiter=100 * n)[0]
    shares[shares < _LEAST_SHARE * shares.sum()] = 0
    return shares / shares.sum()
