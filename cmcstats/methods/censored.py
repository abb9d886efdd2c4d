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
from cmcstats.conformal.grid_system import GridSystem
from cmcstats.conformal.risk_curves import RiskCurves
from cmcstats.conformal.system import HeldOut, System
from cmcstats.errors import OverlapWarning, counted, warn
from cmcstats.estimation.averages import Contrast, crude_effect
from cmcstats.estimation.kaplan_meier import ProductLimit
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import SCALES, Options
from cmcstats.inputs.study import CENSORED, COMPETING, EVENT, Study, difference
from cmcstats.learning.arms import Arms
from cmcstats.learning.base_learners import EFFECT_BLEND, effect_learner, outcome_learner
from cmcstats.learning.censoring import Leaving, learn_leaving
from cmcstats.learning.crossfit import CrossFit, Learner, Problem, clipped
from cmcstats.learning.doubly_robust import RobustScores
from cmcstats.learning.effect_calibration import R_BLEND
from cmcstats.learning.folds import Folds
from cmcstats.learning.indices import Index, Indexer, IndexLearner
from cmcstats.learning.noise import fit_noise
from cmcstats.learning.nuisance import Assignment, Nuisance, fit_arms, fit_assignment
from cmcstats.learning.supplied import gives_classes
from cmcstats.learning.timeline import Timeline
from cmcstats.learning.variation import Variation
from cmcstats.learning.workers import Workers, start_workers
from cmcstats.methods.curve_steps import CurveModel, CurveSteps
from cmcstats.methods.forecasters import ForecastModels, IndexForecaster
from cmcstats.methods.montecarlo import MonteCarloFit, fit_second_stage
from cmcstats.outcomes.censored import Censored

_RARELY_FOLLOWED, _SHARE_TO_WARN_OF = 0.05, 0.05


@dataclass(frozen=True)
class CensoredFit(MonteCarloFit):
    """One scale. `censoring` gives the indices on which censoring depends."""

    curves: RiskCurves
    leaving: Leaving
    censoring: Indexer

    @property
    def outcome(self) -> Censored:
        return cast(Censored, self.study.outcome)

    @property
    def known_outcomes(self) -> Floats:
        return self.outcome.values(self.study.follow_up[self.leaving.exits.kinds != CENSORED])

    @cached_property
    def crude(self) -> Contrast:
        """Kaplan and Meier's estimate, or Aalen and Johansen's."""
        study, y = self.study, np.empty(len(self.study))
        [without] = self.outcome.values(np.array([[np.inf, CENSORED]]))
        for rows in study.arms:
            table = ProductLimit.of(study.follow_up[rows], study.weights[rows])
            events = np.column_stack([table.times, np.full(len(table.times), EVENT)])
            y[rows] = without + table.pseudo_values(self.outcome.values(events) - without)
        return crude_effect(replace(study, y=y))

    def known_weights(self, x: Floats, follow_up: Floats, arm: Ints, weights: Floats) -> Floats:
        """For new people, whose censoring may be unlike the fit's, so its hazard is refitted."""
        timeline, propensity = self.curves.timeline, self.nuisance.propensity_model.final.predict(x)
        indices = {CENSORED: self.censoring(x, propensity)}
        leaving = Leaving(timeline, timeline.exits(follow_up), arm, {}, {})
        return leaving.refitted(indices, weights).known_weights()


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
class _Scale:
    """The meta-learner on one scale's pseudo-outcomes, with its indices and held-out effects."""

    cohort: Cohort
    nuisance: Nuisance
    baseline: Index
    effect: Index
    served_effect: Index
    learned: Floats

    @property
    def study(self) -> Study:
        return self.cohort.study

    @property
    def means(self) -> list[float]:
        study, nuisance = self.study, self.nuisance
        scores = RobustScores(study, nuisance.arms.held_out, nuisance.propensity)
        return [scores.mean(arm)[0] for arm in range(study.n_arms)]


def fit_censored(cohort: Cohort, kind: str, options: Options) -> dict[str, CensoredFit]:
    """A fit for each scale."""
    study = cohort.study
    timeline = Timeline.of(study.follow_up, cast(Censored, study.outcome).endpoint.horizon)
    with start_workers(options.n_jobs, options.progress) as workers:
        assignment = fit_assignment(cohort, options, workers)
        seed, propensity = derive_seed(options.seed, "indices"), assignment.propensity
        learner = IndexLearner(study, study.x, assignment.folds, seed, workers)
        blend = EFFECT_BLEND if options.estimator is None else R_BLEND
        leaving, indices = learn_leaving(study, timeline, propensity, learner, blend)
        _warn_of_follow_up(study, leaving)
        scales = {
            scale: _fit_scale(cohort, scale, y, kind, options, assignment, leaving, learner)
            for scale, y in zip(SCALES, leaving.pseudo_outcomes(study.follow_up[:, 0]), strict=True)
        }
        steps = CurveSteps(learner, leaving, propensity, drifts=options.adaptive)
        means = np.transpose([scale.means for scale in scales.values()])
        baselines, on_time = [scale.baseline for scale in scales.values()], scales["time"]
        causes, variation = steps.indices(indices, baselines, on_time.effect)
        model, served = steps.curves(causes, means), None
        if study.modifiers is not None:
            steps = replace(steps, learner=replace(learner, x=study.modifiers))
            causes, on_modifiers = steps.indices(indices, baselines, on_time.served_effect)
            served = steps.project(steps.curves(causes, means), means), on_modifiers
        noise_share, unadapted = 1.0, replace(options, adaptive=False)
        if np.ptp(on_time.study.y):  # Events that all come at the horizon lose no time.
            arms = on_time.nuisance.arms
            noise_share = fit_noise(on_time.study, arms, propensity, unadapted, workers).share
    censoring, fits = indices.get(CENSORED, indices[EVENT]).predict, {}
    for name, scale in scales.items():
        settings = cast(Censored, scale.study.outcome).settings(options, len(study))
        of_outcomes, of_effects, system = _parts(
            name, scale, (model, variation), served, noise_share
        )
        fits[name] = CensoredFit(
            scale.cohort,
            options,
            scale.nuisance,
            method=", ".join([f"{kind}-learner", *settings]),
            of_outcomes=of_outcomes,
            of_effects=of_effects,
            system=system,
            curves=model.curves,
            leaving=leaving,
            censoring=censoring,
        )
    return fits


def _parts(
    name: str,
    scale: _Scale,
    full: tuple[CurveModel, Variation],
    served: tuple[CurveModel, Variation] | None,
    noise_share: float,
) -> tuple[ForecastModels, ForecastModels, System]:
    """One scale's forecasts of outcomes and of effects, and their system."""
    nuisance, sizes, curves = scale.nuisance, np.bincount(scale.study.arm).tolist(), full[0].curves

    def forecasts(model: CurveModel, variation: Variation, *, is_full: bool) -> ForecastModels:
        source = model.curves if name == "risk" else model.tables(sizes)
        forecaster, propensity = IndexForecaster(source, model.indexer), nuisance.propensity
        if is_full:
            final = nuisance.propensity_model.final
            forecaster = replace(forecaster, propensity_model=final, support=nuisance.support)
        forecast = source.forecast(model.indices, propensity, nuisance.low_overlap)
        people = HeldOut(scale.study, nuisance.folds, forecast)
        return ForecastModels(people, forecaster, scale.learned, variation)

    of_outcomes = forecasts(*full, is_full=True)
    of_effects = of_outcomes if served is None else forecasts(*served, is_full=False)
    people = of_outcomes.people, of_effects.people
    if name == "risk":
        return of_outcomes, of_effects, RiskSystem.serving(*people, curves)
    tables = full[0].tables(sizes)
    system: GridSystem = TimeSystem(tables, tables, noise_share, curves=curves)
    if served is not None:
        system = system.serving(served[0].tables(sizes), *people)
    return of_outcomes, of_effects, system


def _fit_scale(
    cohort: Cohort,
    scale: str,
    y: Floats,
    kind: str,
    options: Options,
    assignment: Assignment,
    leaving: Leaving,
    learner: IndexLearner,
) -> _Scale:
    workers, given = learner.workers, cast(Censored, cohort.study.outcome)
    outcome = given.endpoint.outcome(scale, given.arm_names)
    if scale == "time":
        outcome = replace(outcome, grid=leaving.timeline.grid)
    study = replace(cohort.study, y=y, outcome=outcome)
    cohort, most, names = replace(cohort, study=study), outcome.possible.high, cohort.feature_names
    base = effect_learner(options.estimator, names)
    if scale == "risk" and gives_classes(options.estimator):
        classifier = outcome_learner(options.estimator, binary=True, names=names)
        weights = study.weights * leaving.known_weights()
        base = _AmongKnown(classifier, outcome.values(study.follow_up), weights)
    arms = fit_arms(study, base, kind, assignment, options.seed, workers)
    fit = CrossFit([clipped(model, (0, most)) for model in arms.fit.models], assignment.folds)
    nuisance = Nuisance(**vars(assignment), arms=Arms(fit, arms.held_out.clip(0, most)))
    # Over its binomial variance, a change in the share lost is about one in its log odds.
    share = np.clip(weighted_mean(y, study.weights) / most, 0.5 / len(y), 1 - 0.5 / len(y))
    factor = (1 if scale == "risk" else -1) / (most * share * (1 - share))
    second_stage = fit_second_stage(cohort, options, nuisance, workers) if kind == "X" else None
    on_all = second_stage if study.modifiers is None else None
    baseline, effect = learner.of_meta_learner(fit, on_all, partial(np.multiply, factor))
    learned, served = difference(nuisance.arms.held_out), effect
    if second_stage is not None:
        x = study.x if study.modifiers is None else study.modifiers
        learned = second_stage.held_out(x, workers)
        if study.modifiers is not None:
            served = Index.combined([Index.centred(second_stage, x, workers)], np.array([factor]))
    return _Scale(cohort, nuisance, baseline, effect, served, learned)


def _warn_of_follow_up(study: Study, leaving: Leaving) -> None:
    is_rare = leaving.spared(CENSORED) < _RARELY_FOLLOWED
    if np.mean(is_rare * leaving.spared(EVENT) * leaving.spared(COMPETING)) > _SHARE_TO_WARN_OF:
        warn(
            f"Of {len(study)}, {counted(int(is_rare.sum()))} under a {_RARELY_FOLLOWED:.0%} chance "
            "of being followed to the horizon, as late entrants do. Their risks are extrapolated, "
            "and the confidence intervals are too narrow. Shorten horizon=, or use subset=.",
            OverlapWarning,
        )
