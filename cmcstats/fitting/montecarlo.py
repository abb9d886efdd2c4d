"""Conformal Monte Carlo meta-learners (Jonkers et al., 2024)."""

from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, cast

from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import FIRST_PAIR, Pair, difference
from cmcstats.effects.meta_learner import MetaLearnerFit
from cmcstats.effects.variation import Variation
from cmcstats.estimation.slopes import Margins
from cmcstats.fitting.cautions import warn_of_leak
from cmcstats.fitting.fit import Analysis, Fit, HeldOutEffects, describe_method, pool_nuisance
from cmcstats.fitting.forecasters import ForecastModels, Systems
from cmcstats.fitting.grid_steps import GridSteps
from cmcstats.fitting.score_steps import ScoreSteps
from cmcstats.heads.system import Forecast, System
from cmcstats.learners.workers import start_workers
from cmcstats.nuisance.models import fit_repeat
from cmcstats.nuisance.repeats import run_repeats
from cmcstats.outcomes.outcome import Outcome


@dataclass(frozen=True)
class MonteCarloFit(Fit):
    """`of_outcomes` uses every covariate. So does `of_effects`, unless there are modifiers."""

    of_outcomes: ForecastModels
    of_effects: ForecastModels
    system: System

    @property
    def held_out(self) -> Forecast:
        return self.of_effects.people.forecast

    @property
    def effects(self) -> HeldOutEffects:
        return HeldOutEffects(self.held_out.effect, difference(self.of_effects.learned), self.folds)

    @property
    def variation(self) -> Variation:
        return self.of_effects.variation.get(FIRST_PAIR) or super().variation

    @cached_property
    def constant_difference_pvalue(self) -> float:
        """One hypothesis gets one p-value, wherever it is printed."""
        words = self.outcome.words
        tests = self.of_effects.variation
        if tests and words.linked_effect == words.effect:
            return self.variation.pvalue
        return super().constant_difference_pvalue

    @cached_property
    def margins(self) -> Margins:
        return Margins.of(self.scores, self.held_out, self.system.slope(self.held_out), self.folds)


@dataclass(frozen=True)
class JointFit(Analysis):
    """Every arm's forecasts, from which any two are compared with no further model."""

    of_outcomes: ForecastModels
    of_effects: ForecastModels
    systems: Systems

    def between(self, pair: Pair) -> MonteCarloFit:
        return MonteCarloFit(**self._parts(pair))

    def _parts(self, pair: Pair) -> dict[str, Any]:
        of_outcomes = of_effects = self.of_outcomes.between(pair)
        if self.of_effects is not self.of_outcomes:
            of_effects = self.of_effects.between(pair)
        return {part.name: getattr(self, part.name) for part in fields(Analysis)} | {
            "cohort": self.cohort.between(pair),
            "pair": pair,
            "of_outcomes": of_outcomes,
            "of_effects": of_effects,
            "system": self.systems(pair, of_outcomes.people, of_effects.people),
        }


def fit_monte_carlo(cohort: Cohort, learner: str, options: Options) -> JointFit:
    with start_workers(options.n_jobs, options.progress) as workers:
        repeats = run_repeats(partial(fit_repeat, learner, options), cohort, options, workers)
        nuisance = pool_nuisance(repeats.for_people, cohort)
        pooled = repeats.pooled(repeats.for_averages)
        # Whether an outcome's limits matter depends on how well it can be predicted.
        outcome = cast(Outcome, cohort.study.outcome).settled(nuisance.scores)
        cohort = replace(cohort, study=replace(cohort.study, outcome=outcome))
        warn_of_leak(cohort, nuisance.scores)
        meta_learner = partial(MetaLearnerFit.of, learner, cohort, options, nuisance, workers)
        if outcome.grid is not None:
            parts = GridSteps(outcome.grid, options, meta_learner(), pooled.centres()).fit()
        else:
            steps = ScoreSteps(outcome, options, nuisance, pooled.centres(), workers)
            parts = steps.fit(meta_learner)
    n_calibrating = int((nuisance.folds[0].calibrating & cohort.study.seen).sum())
    method = describe_method(learner, cohort.study, options, n_calibrating)
    return JointFit(cohort, options, nuisance, pooled, method, *parts)
