"""Fit a censored time: pseudo-outcomes for the averages, and one set of curves for each person.

Both scales share the folds, the propensity and the curves. Everyone has one hazard ratio unless
held-out data support more.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from cmcstats.arrays import Floats, Ints, derive_seed, weighted_mean
from cmcstats.conformal.censored_systems import RiskSystem, TimeSystem
from cmcstats.conformal.grid_tables import GridTables
from cmcstats.conformal.risk_curves import RiskCurves
from cmcstats.conformal.system import HeldOut, System
from cmcstats.estimation.averages import Contrast, crude_effect
from cmcstats.estimation.curves import OverTime
from cmcstats.estimation.kaplan_meier import ProductLimit
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import SCALES, Options
from cmcstats.inputs.study import CENSORED, EVENT, Pair
from cmcstats.learning.assignment import Assignment, fit_assignment
from cmcstats.learning.base_learners import EFFECT_BLEND, effect_learner, outcome_learner
from cmcstats.learning.censoring import Leaving, learn_leaving
from cmcstats.learning.crossfit import CrossFit, HeldOutFit, Learner, Problem, clipped
from cmcstats.learning.doubly_robust import PooledScores, RobustScores
from cmcstats.learning.effect_calibration import R_BLEND
from cmcstats.learning.extrapolation import HazardInfluence, ShortFollowUp
from cmcstats.learning.folds import Folds
from cmcstats.learning.indices import Index, Indexer, IndexLearner, Indices
from cmcstats.learning.noise import fit_noise
from cmcstats.learning.nuisance import Nuisance, Repeat, fit_arms
from cmcstats.learning.repeats import Repeats, run_repeats
from cmcstats.learning.supplied import gives_classes
from cmcstats.learning.timeline import Timeline
from cmcstats.learning.variation import Variation
from cmcstats.learning.weight_cap import censoring_caps
from cmcstats.learning.workers import Workers, start_workers
from cmcstats.methods.cautions import warn_of_follow_up, warn_of_leak
from cmcstats.methods.curve_steps import CurveModel, CurveSteps
from cmcstats.methods.fit import describe_method, pool_nuisance
from cmcstats.methods.forecasters import ForecastModels, IndexForecaster, Systems, held_out_people
from cmcstats.methods.grid_steps import grid_system
from cmcstats.methods.meta_learner import MetaLearnerFit
from cmcstats.methods.montecarlo import JointFit, MonteCarloFit
from cmcstats.outcomes.censored import Censored


@dataclass(frozen=True)
class CensoredFit(MonteCarloFit):
    """One scale. `censoring` gives the indices on which censoring depends."""

    curves: RiskCurves
    leaving: Leaving
    censoring: Indexer
    over_time: OverTime

    @property
    def outcome(self) -> Censored:
        return cast(Censored, self.study.outcome)

    @property
    def known_outcomes(self) -> Floats:
        return self.outcome.values(
            self.study.follow_up[self.leaving.exits.is_known & self.study.seen]
        )

    @property
    def known(self) -> tuple[Floats, Floats]:
        return self.outcome.values(self.study.follow_up), self.leaving.known_weights()

    @property
    def censoring_weights(self) -> Floats:
        return self.leaving.capped_weights()

    @cached_property
    def crude(self) -> Contrast:
        """Kaplan and Meier's estimate, or Aalen and Johansen's."""
        study, y = self.study, np.full(len(self.study), np.nan)
        [without] = self.outcome.values(np.array([[np.inf, CENSORED]]))
        for rows in study.arms:
            table = ProductLimit.of(study.follow_up[rows], study.weights[rows])
            events = np.column_stack([table.times, np.full(len(table.times), EVENT)])
            y[rows] = without + table.pseudo_values(self.outcome.values(events) - without)
        return crude_effect(replace(study, y=y))

    def known_weights(self, x: Floats, follow_up: Floats, arm: Ints, weights: Floats) -> Floats:
        """For new people, whose censoring may be unlike the fit's, so its hazard is refitted."""
        timeline, propensity = self.curves.timeline, self.nuisance.propensity_model.predict(x)
        indices = {CENSORED: self.censoring(x, propensity)}
        codes, exits = np.take(self.pair, arm), timeline.exits(follow_up)
        leaving = Leaving(timeline, exits, codes, {}, {}, self.leaving.n_arms, np.ones(len(x)))
        return leaving.refitted(indices, weights).known_weights()


@dataclass(frozen=True)
class JointCensoredFit(JointFit):
    curves: RiskCurves
    leaving: Leaving
    censoring: Indexer
    over_time: OverTime

    @property
    def censoring_weights(self) -> Floats:
        return self.leaving.capped_weights()

    def between(self, pair: Pair) -> CensoredFit:
        shared = {name: getattr(self, name) for name in ("leaving", "censoring", "over_time")}
        return CensoredFit(**self._parts(pair), curves=self.curves.between(pair), **shared)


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
    leaving: Leaving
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
        weighted, seed = nuisance.study, derive_seed(options.seed, "indices")
        learner = IndexLearner(weighted, weighted.x, nuisance.folds, seed, workers)
        leaving, indices = _pool_leaving(repeats.for_people, nuisance)
        censoring = indices.get(CENSORED, indices[EVENT]).predict
        overlap = replace(nuisance.overlap, short_follow_up=ShortFollowUp.of(leaving, censoring))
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
            learner, leaving, nuisance.propensity, nuisance.chances, options.adaptive
        )
        centres = [scale.pooled.centres(pull_in=False) for scale in scales.values()]
        baselines, time = [scale.baseline for scale in scales.values()], scales["time"]
        causes, variation = steps.indices(indices, baselines, time.effects)
        model, served = steps.curves(causes, centres), None
        if study.modifiers is not None:
            steps = replace(steps, learner=replace(learner, x=study.modifiers))
            effects = steps.learner.of_second_stage(time.meta.second_stages, time.factor)
            causes, on_modifiers = steps.indices(indices, baselines, effects)
            served = steps.project(steps.curves(causes, centres), centres), on_modifiers
        shares, unadapted = np.ones(study.n_arms), replace(options, adaptive=False)
        if np.ptp(on_time.study.observed.y):  # Events that all come at the horizon lose no time.
            shares = fit_noise(on_time, on_time.arms, unadapted, workers).shares
        parts = {
            name: _parts(name, scale, (model, variation), served, shares)
            for name, scale in scales.items()
        }

    over_time = OverTime(scales["risk"].pooled, [each.leaving for each in repeats.for_averages])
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
            leaving=leaving,
            censoring=censoring,
            over_time=over_time,
        )
        for name, scale in scales.items()
    }


def _fit_repeat(
    kind: str, options: Options, timeline: Timeline, cohort: Cohort, seed: int, workers: Workers
) -> _Repeat:
    study, names = cohort.study, cohort.feature_names
    assignment = fit_assignment(study, names, options, seed, workers)
    folds, given = assignment.folds, cast(Censored, study.outcome)
    learner = IndexLearner(study, study.x, [folds], derive_seed(seed, "indices"), workers)
    blend, scales = EFFECT_BLEND if options.estimator is None else R_BLEND, {}
    leaving, indices = learn_leaving(timeline, assignment, learner, blend)
    for scale, y in zip(SCALES, leaving.pseudo_outcomes(study.follow_up[:, 0]), strict=True):
        outcome = given.endpoint.outcome(scale, given.arm_names)
        if scale == "time":
            outcome = replace(outcome, grid=timeline.grid)
        base = effect_learner(options.estimator, names)
        if scale == "risk" and gives_classes(options.estimator):
            classifier = outcome_learner(options.estimator, binary=True, names=names)
            weights = study.weights * leaving.known_weights()
            base = _AmongKnown(classifier, outcome.values(study.follow_up), weights)
        own, limits = replace(study, y=y, outcome=outcome), (0, outcome.possible.high)
        arms = fit_arms(own, base, kind, assignment, workers)
        fit = CrossFit([clipped(model, limits) for model in arms.fit.models], folds)
        scales[scale] = Repeat(own, assignment, HeldOutFit(fit, arms.held_out.clip(*limits)))
    return _Repeat(assignment, leaving, indices, scales)


def _pool_leaving(repeats: list[_Repeat], nuisance: Nuisance) -> tuple[Leaving, dict[int, Indices]]:
    first = repeats[0]
    if len(repeats) == 1:
        return first.leaving, first.indices
    indices = {k: Indices.pooled([each.indices[k] for each in repeats]) for k in first.indices}
    held_out = {kind: each.held_out(nuisance.propensity) for kind, each in indices.items()}
    caps = censoring_caps(nuisance.study, nuisance.chances)
    return replace(first.leaving, caps=caps).refitted(held_out, nuisance.study.weights), indices


def _pool_scale(
    name: str,
    nuisance: Nuisance,
    repeats: Repeats[_Repeat],
    cohort: Cohort,
    kind: str,
    options: Options,
    learner: IndexLearner,
) -> _Scale:
    study, seen = nuisance.study, nuisance.study.observed
    cohort = replace(cohort, study=replace(cohort.study, y=study.y, outcome=study.outcome))
    values = repeats.for_averages[0].leaving.timeline.event_values[:, [SCALES.index(name)]]
    pooled = repeats.pooled(
        [each.scales[name] for each in repeats.for_averages],
        [
            HazardInfluence.of(each.leaving, cohort.study.weights, values)
            for each in repeats.for_averages
        ],
    )
    # Over its binomial variance, a change in the share lost is about one in its log odds.
    most, least = study.outcome.possible.high, 0.5 / len(seen)
    share = np.clip(weighted_mean(seen.y, seen.weights) / most, least, 1 - least)
    factor = (1 if name == "risk" else -1) / (most * share * (1 - share))
    meta = MetaLearnerFit.of(kind, cohort, options, nuisance, learner.workers)
    indices = learner.of_meta_learner(meta.on_all, partial(np.multiply, factor))
    return _Scale(cohort, meta, pooled, factor, *indices)


def _parts(
    name: str,
    scale: _Scale,
    full: tuple[CurveModel, dict[Pair, Variation]],
    served: tuple[CurveModel, dict[Pair, Variation]] | None,
    noise_shares: Floats,
) -> tuple[ForecastModels, ForecastModels, Systems]:
    """One scale's forecasts of outcomes and of effects, and their systems."""
    nuisance, sizes, curves = scale.meta.nuisance, scale.cohort.study.sizes, full[0].curves

    def forecasts(model: CurveModel, variation: dict, *, is_full: bool) -> ForecastModels:
        source = model.curves if name == "risk" else model.tables(sizes)
        forecaster = IndexForecaster(source, model.indexer)
        if is_full:
            final = nuisance.propensity_model
            forecaster = replace(forecaster, propensity_model=final, overlap=nuisance.overlap)
        forecast = source.forecast(model.indices, nuisance.propensity, nuisance.unsupported)
        people = held_out_people(nuisance, forecast)
        return ForecastModels(people, forecaster, scale.meta.learned(served=True), variation)

    of_outcomes = forecasts(*full, is_full=True)
    of_effects = of_outcomes if served is None else forecasts(*served, is_full=False)
    if name == "risk":
        return of_outcomes, of_effects, partial(_risk_system, curves)
    tables = full[0].tables(sizes), None if served is None else served[0].tables(sizes)
    return of_outcomes, of_effects, partial(_time_system, curves, tables, noise_shares)


def _risk_system(curves: RiskCurves, pair: Pair, people: HeldOut, served: HeldOut) -> System:
    return RiskSystem.serving(people, served, curves.between(pair))


def _time_system(
    curves: RiskCurves,
    tables: tuple[GridTables, GridTables | None],
    noise_shares: Floats,
    pair: Pair,
    people: HeldOut,
    served: HeldOut,
) -> System:
    kind = partial(TimeSystem, curves=curves.between(pair))
    return grid_system(*tables, noise_shares, pair, people, served, kind=kind)
