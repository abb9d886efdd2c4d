"""Fit a censored time: pseudo-outcomes for the averages, and one set of curves for each person.

Both scales share the folds, the propensity and the curves. Everyone has one hazard ratio unless
held-out data support more.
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
from cmcstats.effects.calibration import R_BLEND
from cmcstats.effects.indices import Index, IndexLearner, Indices
from cmcstats.effects.meta_learner import MetaLearnerFit
from cmcstats.effects.variation import Variation
from cmcstats.estimation.curves import OverTime
from cmcstats.fitting.cautions import warn_of_follow_up, warn_of_leak
from cmcstats.fitting.censored_fit import JointCensoredFit
from cmcstats.fitting.curve_steps import CurveModel, CurveSteps
from cmcstats.fitting.fit import describe_method, pool_nuisance
from cmcstats.fitting.forecasters import ForecastModels, IndexForecaster, Systems, held_out_people
from cmcstats.fitting.grid_steps import grid_system
from cmcstats.functions import Clip
from cmcstats.heads.cells.tables import GridTables
from cmcstats.heads.hazard.risk_curves import RiskCurves
from cmcstats.heads.hazard.systems import RiskSystem, TimeSystem
from cmcstats.heads.location_scale.noise import fit_noise
from cmcstats.heads.system import HeldOut, System
from cmcstats.learners.base_learners import EFFECT_BLEND, effect_learner, outcome_learner
from cmcstats.learners.crossfit import CrossFit, Learner, Problem
from cmcstats.learners.estimators.supplied import gives_classes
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


@dataclass(frozen=True)
class _Scale:
    """All repeats on one scale, with the meta-learner's indices."""

    cohort: Cohort
    meta: MetaLearnerFit
    pooled: PooledScores
    factor: float
    baseline: Index
    effects: list[Index]


def fit_censored(cohort: Cohort, kind: str, options: Options) -> dict[str, JointCensoredFit]:
    """A fit for each scale."""
    study = cohort.study
    timeline = Timeline.of(study.observed.follow_up, cast(Censored, study.outcome).endpoint.horizon)
    with start_workers(options.n_jobs, options.progress) as workers:
        fit_one = partial(_fit_repeat, kind, options, timeline)
        repeats = run_repeats(fit_one, cohort, options, workers)
        by_scale = {name: [each.scales[name] for each in repeats.for_people] for name in SCALES}
        nuisance = pool_nuisance(by_scale["risk"], cohort)
        weighted = nuisance.study
        seed = derive_seed(options.seed, "indices")
        learner = IndexLearner(weighted, weighted.x, nuisance.folds, seed, workers)
        exit_hazards, indices = _pool_exit_hazards(repeats.for_people, nuisance)
        censoring = indices.get(CENSORED, indices[EVENT]).predict
        overlap = replace(
            nuisance.overlap, short_follow_up=ShortFollowUp.of(exit_hazards, censoring)
        )
        nuisance = replace(nuisance, overlap=overlap)
        warn_of_follow_up(nuisance.unfollowed)
        on_time = Nuisance.of(by_scale["time"], cohort.reader.design.categories)
        on_time = replace(on_time, overlap=overlap)
        warn_of_leak(cohort, nuisance.scores)
        scales = {
            name: _pool_scale(name, own, repeats, cohort, kind, options, learner)
            for name, own in zip(SCALES, (nuisance, on_time), strict=True)
        }

        steps = CurveSteps(
            learner, exit_hazards, nuisance.propensity, nuisance.chances, options.adaptive
        )
        centres = [scale.pooled.centres(pull_in=False) for scale in scales.values()]
        baselines = [scale.baseline for scale in scales.values()]
        time = scales["time"]
        causes, variation = steps.indices(indices, baselines, time.effects)
        model = steps.curves(causes, centres)
        marginal = None
        if study.modifiers is not None:
            steps = replace(steps, learner=replace(learner, x=study.modifiers))
            effects = steps.learner.of_second_stage(time.meta.second_stages, time.factor)
            causes, on_modifiers = steps.indices(indices, baselines, effects)
            marginal = steps.project(steps.curves(causes, centres), centres), on_modifiers
        shares = np.ones(study.n_arms)
        unadapted = replace(options, adaptive=False)
        if np.ptp(on_time.study.observed.y):  # Events that all come at the horizon lose no time.
            shares = fit_noise(on_time, on_time.arms, unadapted, workers).shares
        parts = {
            name: _parts(name, scale, (model, variation), marginal, shares)
            for name, scale in scales.items()
        }

    over_time = OverTime(
        scales["risk"].pooled, [each.exit_hazards for each in repeats.for_averages]
    )
    method = describe_method(kind, study, options, len(study))
    return {
        name: JointCensoredFit(
            scale.cohort,
            options,
            scale.meta.nuisance,
            scale.pooled,
            method,
            *parts[name],
            curves=model.curves,
            exit_hazards=exit_hazards,
            censoring=censoring,
            over_time=over_time,
        )
        for name, scale in scales.items()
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
    blend = EFFECT_BLEND if options.estimator is None else R_BLEND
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
    learner: IndexLearner,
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
    meta = MetaLearnerFit.of(kind, cohort, options, nuisance, learner.workers)
    indices = learner.of_meta_learner(meta.on_all, partial(np.multiply, factor))
    return _Scale(cohort, meta, pooled, factor, *indices)


def _parts(
    name: str,
    scale: _Scale,
    full: tuple[CurveModel, dict[Pair, Variation]],
    marginal: tuple[CurveModel, dict[Pair, Variation]] | None,
    noise_shares: Floats,
) -> tuple[ForecastModels, ForecastModels, Systems]:
    """One scale's forecasts of outcomes and of effects, and their systems."""
    nuisance = scale.meta.nuisance
    sizes = scale.cohort.study.sizes
    curves = full[0].curves

    def forecasts(model: CurveModel, variation: dict, *, is_full: bool) -> ForecastModels:
        source = model.curves if name == "risk" else model.tables(sizes)
        forecaster = IndexForecaster(source, model.indexer)
        if is_full:
            final = nuisance.propensity_model
            forecaster = replace(forecaster, propensity_model=final, overlap=nuisance.overlap)
        forecast = source.forecast(model.indices, nuisance.propensity, nuisance.unsupported)
        people = held_out_people(nuisance, forecast)
        return ForecastModels(people, forecaster, scale.meta.learned(marginal=True), variation)

    of_outcomes = forecasts(*full, is_full=True)
    of_effects = of_outcomes if marginal is None else forecasts(*marginal, is_full=False)
    if name == "risk":
        return of_outcomes, of_effects, partial(_risk_system, curves)
    tables = full[0].tables(sizes), None if marginal is None else marginal[0].tables(sizes)
    return of_outcomes, of_effects, partial(_time_system, curves, tables, noise_shares)


def _risk_system(curves: RiskCurves, pair: Pair, people: HeldOut, marginal: HeldOut) -> System:
    return RiskSystem.with_marginal(people, marginal, curves.between(pair))


def _time_system(
    curves: RiskCurves,
    tables: tuple[GridTables, GridTables | None],
    noise_shares: Floats,
    pair: Pair,
    people: HeldOut,
    marginal: HeldOut,
) -> System:
    kind = partial(TimeSystem, curves=curves.between(pair))
    return grid_system(*tables, noise_shares, pair, people, marginal, kind=kind)
