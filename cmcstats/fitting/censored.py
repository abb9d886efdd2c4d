"""Fit a censored time: pseudo-outcomes for the averages, and one set of curves for each person.

Both scales share the folds, the propensity and the curves. People's hazard ratios are shrunk
towards a shared one.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from cmcstats.arrays import Floats, derive_seed, weighted_mean
from cmcstats.censoring.exit_hazards import ExitHazards, learn_exit_hazards
from cmcstats.censoring.extrapolation import HazardInfluence, ShortFollowUp
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import SCALES, Options
from cmcstats.data.study import CENSORED, EVENT, Pair
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Indexer, Indices
from cmcstats.effects.meta_learner import MetaLearnerFit
from cmcstats.estimation.curves import OverTime
from cmcstats.fitting.cautions import warn_of_follow_up, warn_of_leak
from cmcstats.fitting.censored_fit import JointCensoredFit
from cmcstats.fitting.fit import describe_method, pool_nuisance
from cmcstats.fitting.forecasters import ForecastModels, Systems
from cmcstats.fitting.hazard_steps import HazardStage, HazardSteps
from cmcstats.fitting.stages import fit_stages
from cmcstats.functions import Affine, Clip, Steps
from cmcstats.heads.cells.system import grid_system
from cmcstats.heads.cells.tables import GridTables
from cmcstats.heads.hazard.risk_curves import RiskCurves
from cmcstats.heads.hazard.systems import RiskSystem, TimeSystem
from cmcstats.heads.location_scale.noise import noise_shares
from cmcstats.heads.system import HeldOut, System
from cmcstats.learners.base_learners import (
    effect_learner,
    index_blend,
    outcome_learner,
)
from cmcstats.learners.crossfit import CrossFit, Learner, Problem
from cmcstats.learners.estimators.fitted import gives_classes
from cmcstats.learners.folds import Folds
from cmcstats.learners.workers import Workers, start_workers
from cmcstats.nuisance.assignment import Assignment, fit_assignment
from cmcstats.nuisance.models import Nuisance, Repeat, fit_arms
from cmcstats.nuisance.repeats import Repeats, run_repeats
from cmcstats.nuisance.scores.doubly_robust import PooledScores, RobustScores
from cmcstats.nuisance.scores.weight_cap import censoring_caps
from cmcstats.outcomes.censored import Censored
from cmcstats.regressions.timeline import Timeline


@dataclass(frozen=True)
class _AmongKnown(Learner):
    """A classifier needs real events, so it learns from those who were not censored."""

    learner: Learner
    events: Floats
    weights: Floats

    def cross_fit(self, problem: Problem, folds: Folds, seed: int, workers: Workers) -> CrossFit:
        known = replace(
            problem, y=self.events, eligible=problem.eligible & (self.weights > 0), binary=True
        )
        return self.learner.cross_fit(known.reweighted(self.weights), folds, seed, workers)


@dataclass(frozen=True)
class _Repeat:
    """One cross-fitting: the hazards, and the meta-learner on each scale's pseudo-outcomes."""

    assignment: Assignment
    exit_hazards: ExitHazards
    indices: dict[int, Indices]
    scales: dict[str, Repeat]

    @property
    def scores(self) -> RobustScores:
        return self.scales["risk"].scores

    def rotated_scores(self, workers: Workers) -> RobustScores:
        return self.scales["risk"].rotated_scores(workers)


@dataclass(frozen=True)
class _Scale:
    """All repeats on one scale. `to_log_odds` takes its means to about those of the share lost."""

    cohort: Cohort
    meta: MetaLearnerFit
    pooled: PooledScores
    to_log_odds: Steps


@dataclass(frozen=True)
class CensoredNuisance:
    """All that the averages need. `censoring` gives the indices on which censoring depends."""

    scales: dict[str, _Scale]
    exit_hazards: ExitHazards
    indices: dict[int, Indices]
    censoring: Indexer
    over_time: OverTime

    @classmethod
    def fit(
        cls, cohort: Cohort, kind: str, options: Options, workers: Workers
    ) -> "CensoredNuisance":
        study = cohort.study
        horizon = cast(Censored, study.outcome).endpoint.horizon
        timeline = Timeline.of(study.observed.follow_up, horizon)
        fit_one = partial(_fit_repeat, kind, options, timeline)
        repeats = run_repeats(fit_one, cohort, options, workers)
        nuisance = pool_nuisance([each.scales["risk"] for each in repeats.for_people], cohort)
        exit_hazards, indices = _pool_exit_hazards(repeats.for_people, nuisance)
        censoring = indices.get(CENSORED, indices[EVENT]).indexer()
        short_follow_up = ShortFollowUp.of(exit_hazards, censoring)
        overlap = replace(nuisance.overlap, short_follow_up=short_follow_up)
        nuisance = replace(nuisance, overlap=overlap)
        warn_of_follow_up(nuisance.unfollowed)
        warn_of_leak(cohort, nuisance.scores)
        on_time = nuisance.with_repeats([each.scales["time"] for each in repeats.for_people])
        risk = _pool_scale("risk", nuisance, repeats, cohort, kind, options, workers)
        time = _pool_scale("time", on_time, repeats, cohort, kind, options, workers)
        over_time = OverTime(risk.pooled, [each.exit_hazards for each in repeats.for_averages])
        return cls({"risk": risk, "time": time}, exit_hazards, indices, censoring, over_time)


def fit_censored(cohort: Cohort, kind: str, options: Options) -> dict[str, JointCensoredFit]:
    """A fit for each scale. `kind` names the meta-learner."""
    study = cohort.study
    with start_workers(options, study) as workers:
        first = CensoredNuisance.fit(cohort, kind, options, workers)
        risk, time = first.scales.values()
        nuisance = risk.meta.nuisance
        on_time = time.meta.nuisance
        exit_hazards = first.exit_hazards
        learner = IndexLearner.of(nuisance, cohort.reader, options.seed, workers)
        risk_baseline, _ = learner.of_arms(risk.meta.means, risk.to_log_odds)
        time_baseline, learned = learner.of_arms(time.meta.means, time.to_log_odds)
        constant = {
            cause: Indices.constant(study, own.baseline, others=[risk_baseline, time_baseline])
            for cause, own in first.indices.items()
            if cause != CENSORED
        }
        centres = [scale.pooled.centres(pull_in=False) for scale in (risk, time)]
        steps = HazardSteps(nuisance, exit_hazards, constant, centres, options.adaptive)
        full, marginal = fit_stages(steps, learner, learned, time.meta, time.to_log_odds)
        shares = np.ones(study.n_arms)
        if np.ptp(on_time.study.observed.y):  # Events that all come at the horizon lose no time.
            shares = noise_shares(on_time, options, workers)

    by_scale = {
        "risk": (risk, _on_risk(full, marginal, risk.meta)),
        "time": (time, _on_time(full, marginal, time.meta, shares)),
    }
    method = describe_method(kind, study, options, len(study))
    return {
        name: JointCensoredFit(
            scale.cohort,
            options,
            scale.meta.nuisance,
            scale.pooled,
            method,
            *parts,
            curves=full.head.final,
            exit_hazards=exit_hazards,
            censoring=first.censoring,
            over_time=first.over_time,
        )
        for name, (scale, parts) in by_scale.items()
    }


def _fit_repeat(
    kind: str, options: Options, timeline: Timeline, cohort: Cohort, seed: int, workers: Workers
) -> _Repeat:
    study = cohort.study
    names = cohort.feature_names
    assignment = fit_assignment(study, names, options, seed, workers)
    folds = assignment.folds
    given = cast(Censored, study.outcome)
    learner = IndexLearner(study, study.x, [folds], derive_seed(seed, "indices"), workers)
    blend = index_blend(options.estimator)
    scales = {}
    exit_hazards, indices = learn_exit_hazards(timeline, assignment, learner, blend)
    for scale, y in zip(SCALES, exit_hazards.pseudo_outcomes(study.follow_up[:, 0]), strict=True):
        outcome = given.endpoint.outcome(scale, given.arm_names)
        if scale == "time":
            outcome = replace(outcome, grid=timeline.grid)
        base = effect_learner(options.estimator, names)
        if scale == "risk" and gives_classes(options.estimator):
            classifier = outcome_learner(options.estimator, binary=True, names=names)
            weights = study.weights * exit_hazards.known_weights()
            base = _AmongKnown(classifier, outcome.values(study.follow_up), weights)
        own = replace(study, y=y, outcome=outcome)
        arms = fit_arms(own, base, kind, assignment, workers)
        scales[scale] = Repeat(own, assignment, arms.transformed((Clip(0, outcome.support.high),)))
    return _Repeat(assignment, exit_hazards, indices, scales)


def _pool_exit_hazards(
    repeats: list[_Repeat], nuisance: Nuisance
) -> tuple[ExitHazards, dict[int, Indices]]:
    first = repeats[0]
    if len(repeats) == 1:
        return first.exit_hazards, first.indices
    indices = {k: Indices.pooled([each.indices[k] for each in repeats]) for k in first.indices}
    held_out = {kind: each.held_out(nuisance.propensity) for kind, each in indices.items()}
    caps = censoring_caps(nuisance.study, nuisance.chances)
    return replace(first.exit_hazards, caps=caps).refitted(
        held_out, nuisance.study.weights
    ), indices


def _pool_scale(
    name: str,
    nuisance: Nuisance,
    repeats: Repeats[_Repeat],
    cohort: Cohort,
    kind: str,
    options: Options,
    workers: Workers,
) -> _Scale:
    study = nuisance.study
    seen = nuisance.study.observed
    cohort = replace(cohort, study=replace(cohort.study, y=study.y, outcome=study.outcome))
    values = repeats.for_averages[0].exit_hazards.timeline.event_values[:, [SCALES.index(name)]]
    pooled = repeats.pooled(
        [each.scales[name] for each in repeats.for_averages],
        [
            HazardInfluence.of(each.exit_hazards, cohort.study.weights, values)
            for each in repeats.for_averages
        ],
    )
    # Over its binomial variance, a change in the share lost is about one in its log odds.
    most = study.outcome.support.high
    least = 0.5 / len(seen)
    share = np.clip(weighted_mean(seen.y, seen.weights) / most, least, 1 - least)
    factor = (1 if name == "risk" else -1) / (most * share * (1 - share))
    meta = MetaLearnerFit.of(kind, cohort, options, nuisance, workers)
    return _Scale(cohort, meta, pooled, (Affine(factor),))


def _on_risk(
    full: HazardStage, marginal: HazardStage, meta: MetaLearnerFit
) -> tuple[ForecastModels, ForecastModels, Systems]:
    """The forecasts of outcomes and of effects, and their systems."""
    of_outcomes = full.forecasts(full.head.final, meta)
    of_effects = of_outcomes if marginal is full else marginal.forecasts(marginal.head.final, meta)
    return of_outcomes, of_effects, partial(_risk_system, full.head.final)


def _on_time(
    full: HazardStage, marginal: HazardStage, meta: MetaLearnerFit, shares: Floats
) -> tuple[ForecastModels, ForecastModels, Systems]:
    """The same for the time free of the event, given each arm's `shares` of noise."""
    tables, marginal_tables = (s.head.on_time(meta.nuisance.study.sizes) for s in (full, marginal))
    of_outcomes = full.forecasts(tables, meta)
    of_effects = of_outcomes if marginal is full else marginal.forecasts(marginal_tables, meta)
    systems = partial(_time_system, full.head.final, tables, marginal_tables, shares)
    return of_outcomes, of_effects, systems


def _risk_system(curves: RiskCurves, pair: Pair, people: HeldOut, marginal: HeldOut) -> System:
    return RiskSystem.with_marginal(people, marginal, curves.between(pair))


def _time_system(
    curves: RiskCurves,
    tables: GridTables,
    marginal_tables: GridTables,
    shares: Floats,
    pair: Pair,
    people: HeldOut,
    marginal: HeldOut,
) -> System:
    kind = partial(TimeSystem, curves=curves.between(pair))
    return grid_system(tables, marginal_tables, shares, pair, people, marginal, kind=kind)
