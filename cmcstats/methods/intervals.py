"""What the methods that give only intervals share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, derive_seed
from cmcstats.conformal.scores import Scores
from cmcstats.errors import CMCError
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Study
from cmcstats.learning.crossfit import chunks
from cmcstats.learning.folds import deal, require_both_arms
from cmcstats.learning.nuisance import Nuisance, count_nuisance_models, fit_nuisance
from cmcstats.learning.workers import Workers, on_one_thread, start_workers

_ROTATIONS = 5


class Procedure(Protocol):
    """A method fitted to some of a study's rows. Intervals have a column for each end."""

    @property
    def highest_level(self) -> float:
        """No interval above this level is finite."""

    def effect(self, x: Floats) -> Floats: ...

    def interval(self, x: Floats, propensity: Floats, alpha: float) -> Floats: ...


Build = Callable[[Cohort, Nuisance, Options, Mask, int], Procedure]
# Asks a procedure about some people, given their covariates and propensities.
Question = Callable[[Any, Floats, Floats], Floats]


@dataclass(frozen=True)
class IntervalFit:
    cohort: Cohort
    nuisance: Nuisance
    options: Options
    build: Build
    procedure: Procedure

    def ask(self, question: Question, x: Floats, propensity: Floats) -> Floats:
        """About new people."""
        return _ask(self.procedure, question, x, propensity)

    def ask_held_out(self, question: Question) -> Floats:
        """About the people in the fit, each answered by the whole method refitted without them."""
        x, propensity = self.cohort.study.x, self.nuisance.propensity
        if not x.shape[1]:  # Nothing tells people apart, so the refits must not.
            return self.ask(question, x, propensity)
        parts = [_ask(fit, question, x[rows], propensity[rows]) for rows, fit in self._rotations]
        order = np.concatenate([np.flatnonzero(rows) for rows, _ in self._rotations])
        return np.concatenate(parts)[order.argsort()]

    def highest_level(self, *, held_out: bool) -> float:
        fits = [fit for _, fit in self._rotations] if held_out else [self.procedure]
        return min(fit.highest_level for fit in fits)

    @cached_property
    def labels(self) -> Ints:
        """Which refit leaves each person out."""
        study = self.cohort.study
        return deal(
            study.strata, study.clusters, _ROTATIONS, derive_seed(self.options.seed, "fifths")
        )

    @cached_property
    def _rotations(self) -> list[tuple[Mask, Procedure]]:
        seed = derive_seed(self.options.seed, "rotations")
        left_out = [self.labels == label for label in np.unique(self.labels)]
        shared = (self.cohort, self.nuisance, self.options)
        tasks = [(*shared, ~rows, derive_seed(seed, k)) for k, rows in enumerate(left_out)]
        return list(zip(left_out, Workers(self.options.n_jobs).map(self.build, tasks), strict=True))


def fit_intervals(cohort: Cohort, options: Options, build: Build) -> IntervalFit:
    study = cohort.study
    if study.binary:
        raise CMCError(
            f"The outcome {cohort.reader.outcome.name!r} is binary, so an effect is -1, 0 or 1, "
            "and an interval built from residuals would mean nothing. Use cmc(), which gives the "
            "probability of each."
        )
    n_models = count_nuisance_models(options, "T") + 1
    with start_workers(options.n_jobs, options.progress, n_models) as workers:
        nuisance = fit_nuisance(cohort, options, "T", workers)
        everyone, seed = np.ones(len(study), dtype=bool), derive_seed(options.seed, "procedure")
        [procedure] = workers.map(
            build, [(cohort, nuisance, options, everyone, seed)], counted=True
        )
    return IntervalFit(cohort, nuisance, options, build, procedure)


def hold_out(study: Study, rows: Mask, n_parts: int, seed: int) -> tuple[Mask, Mask]:
    """Divide some rows into the rest and one part in `n_parts`."""
    part, hands = study.take(rows), np.full(len(study), -1)
    hands[rows] = deal(part.strata, part.clusters, n_parts, seed)
    require_both_arms(study, hands > 0, hands == 0)
    return hands > 0, hands == 0


def excess(band: Floats, low: Floats, high: Floats) -> Floats:
    """How far a band must be widened to take in each range."""
    return np.maximum(band[:, 0] - low, high - band[:, 1])


def widen(band: Floats, scores: Scores, level: float) -> Floats:
    margin = scores.upper(level) if scores.resolves(1 - level) else np.inf
    # A negative margin may close a band, but not turn it over.
    margins = np.maximum(margin, (band[:, 0] - band[:, 1]) / 2)
    return np.sort(band + np.column_stack([-margins, margins]), axis=1)


def _ask(procedure: Procedure, question: Question, x: Floats, propensity: Floats) -> Floats:
    parts = [
        on_one_thread(question, procedure, x[rows], propensity[rows]) for rows in chunks(len(x))
    ]
    return np.concatenate(parts)
