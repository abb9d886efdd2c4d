"""What the methods that give only intervals share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, derive_seed
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import Study
from cmcstats.distributions.scores import Scores
from cmcstats.errors import CMCError
from cmcstats.fitting.cautions import warn_of_leak
from cmcstats.fitting.fit import Fit, HeldOutEffects, pool_nuisance
from cmcstats.learners.crossfit import chunks
from cmcstats.learners.folds import divide, require_both_arms
from cmcstats.learners.workers import on_one_thread, start_workers
from cmcstats.nuisance.models import Nuisance, fit_repeat
from cmcstats.nuisance.repeats import run_repeats
from cmcstats.papers.split_folds import make_split_or_folds

_REFITS = 5


class IntervalModel(Protocol):
    """A method fitted to some of a study's rows. Intervals have a column for each end."""

    @property
    def highest_level(self) -> float:
        """No interval above this level is finite."""

    def effect(self, x: Floats) -> Floats: ...

    def interval(self, x: Floats, propensity: Floats, alpha: float) -> Floats: ...

    def guarantee(self, fit: Fit) -> str:
        """What the intervals can promise, in words."""


Build = Callable[[Cohort, Nuisance, Options, Mask, int], IntervalModel]
# Asks a model about some people, given their covariates and propensities.
Question = Callable[[Any, Floats, Floats], Floats]


@dataclass(frozen=True)
class IntervalFit(Fit):
    """`model` is for new people. Each of the `refits` left out the people of one of the `parts`."""

    model: IntervalModel
    refits: list[IntervalModel]
    parts: Ints

    def ask(self, question: Question, x: Floats, propensity: Floats) -> Floats:
        """About new people."""
        return _ask(self.model, question, x, propensity)

    def ask_held_out(self, question: Question) -> Floats:
        """About the people in the fit."""
        x = self.study.x
        propensity = self.nuisance.propensity
        if not x.shape[1]:  # Nothing tells people apart, so the refits must not.
            return self.ask(question, x, propensity)
        left_out = [np.flatnonzero(self.parts == fold) for fold in range(len(self.refits))]
        pairs = zip(self.refits, left_out, strict=True)
        parts = [_ask(model, question, x[rows], propensity[rows]) for model, rows in pairs]
        return np.concatenate(parts)[np.concatenate(left_out).argsort()]

    def highest_level(self, *, held_out: bool) -> float:
        return min(model.highest_level for model in (self.refits if held_out else [self.model]))

    @cached_property
    def effects(self) -> HeldOutEffects:
        effects = self.ask_held_out(expected_effect)
        return HeldOutEffects(effects, effects, self.parts)


def expected_effect(model: IntervalModel, x: Floats, propensity: Floats) -> Floats:
    return model.effect(x)


def fit_intervals(cohort: Cohort, options: Options, method: str, build: Build) -> IntervalFit:
    study = cohort.study
    seed = derive_seed(options.seed, "rotations")
    if (outcome := cohort.reader.outcome).levels:
        raise CMCError(
            f"The outcome {outcome.name!r} is binary or ordered, so an interval built from "
            "residuals would mean nothing. Use cmc(), which gives the probability of each effect."
        )
    folds = divide(study, _REFITS, derive_seed(options.seed, "fifths"))
    parts = [(np.full(len(study), True), derive_seed(options.seed, "procedure"))]
    parts += [(folds != fold, derive_seed(seed, fold)) for fold in range(folds.max() + 1)]
    with start_workers(options, study) as workers:
        once = replace(options, repeats=1)
        fit_one = partial(fit_repeat, "T", options, divide=make_split_or_folds)
        repeats = run_repeats(fit_one, cohort, once, workers)
        nuisance = pool_nuisance(repeats.for_people, cohort)
        warn_of_leak(cohort, nuisance.scores)
        pooled = repeats.pooled(repeats.for_averages)
        tasks = [(cohort, nuisance, options, *part) for part in parts]
        model, *refits = workers.map(build, tasks, counted=True)
    return IntervalFit(cohort, options, nuisance, pooled, method, model, refits, folds)


def hold_out(study: Study, rows: Mask, n_parts: int, seed: int) -> tuple[Mask, Mask]:
    """Divide some rows into the rest and one part in `n_parts`."""
    parts = np.full(len(study), -1)
    parts[rows] = divide(study.take(rows), n_parts, seed)
    require_both_arms(study, parts > 0, parts == 0)
    return parts > 0, parts == 0


def excess(band: Floats, low: Floats, high: Floats) -> Floats:
    """How far a band must be widened to take in each range."""
    return np.maximum(band[:, 0] - low, high - band[:, 1])


def widen(band: Floats, scores: Scores, level: float) -> Floats:
    margin = scores.upper(level) if scores.resolves(1 - level) else np.inf
    # A negative margin may close a band, but not turn it over.
    margins = np.maximum(margin, (band[:, 0] - band[:, 1]) / 2)
    return np.sort(band + np.column_stack([-margins, margins]), axis=1)


def _ask(model: IntervalModel, question: Question, x: Floats, propensity: Floats) -> Floats:
    parts = [on_one_thread(question, model, x[rows], propensity[rows]) for rows in chunks(len(x))]
    return np.concatenate(parts)
