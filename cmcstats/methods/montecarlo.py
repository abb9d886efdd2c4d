"""Conformal Monte Carlo meta-learners (Jonkers et al., 2024)."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from cmcstats.arrays import Floats, centre_within, derive_seed
from cmcstats.conformal.system import Forecast, HeldOut, System
from cmcstats.errors import CMCWarning, warn
from cmcstats.estimation.slopes import Margins
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import difference, even_propensity
from cmcstats.learning.arms import Arms, mean_pseudo_effects, means_by_fold, second_stage_folds
from cmcstats.learning.base_learners import EFFECT_BLEND, effect_learner
from cmcstats.learning.crossfit import CrossFit, Problem, clipped
from cmcstats.learning.doubly_robust import RobustScores
from cmcstats.learning.effect_calibration import R_BLEND, CalibratedEffects, calibrate_effects
from cmcstats.learning.noise import CONSTANT_SPREAD, Noise, error_sizes, fit_spread
from cmcstats.learning.nuisance import Nuisance, fit_nuisance
from cmcstats.learning.scaling import Scaler
from cmcstats.learning.variation import ConstantEffect, Variation
from cmcstats.learning.workers import Workers, start_workers
from cmcstats.methods.fit import Fit, HeldOutEffects
from cmcstats.methods.forecasters import (
    Forecaster,
    ForecastModels,
    ModifierForecaster,
    modifier_forecast,
)
from cmcstats.methods.grid_steps import GridSteps
from cmcstats.outcomes import Outcome

# The share of the outcome's variance, within arms, that the covariates leave unexplained.
_NEARLY_PERFECT = 0.05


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
        return HeldOutEffects(
            self.held_out.effect, self.of_effects.learned, self.nuisance.folds.labels
        )

    @property
    def variation(self) -> Variation:
        return self.of_effects.variation or super().variation

    @cached_property
    def margins(self) -> Margins:
        return Margins.of(
            self.scores, self.held_out, self.system.slope(self.held_out), self.nuisance.folds.labels
        )


def fit_monte_carlo(cohort: Cohort, learner: str, options: Options) -> MonteCarloFit:
    with start_workers(options.n_jobs, options.progress) as workers:
        nuisance = fit_nuisance(cohort, options, learner, workers)
        cohort = _settled(cohort, nuisance)
        steps = _Steps(cohort, options, nuisance, workers)
        steps.warn_of_leak()
        parts = steps.fit(has_second_stage=learner == "X")
    settings = steps.outcome.settings(options, int(nuisance.folds.calibrating.sum()))
    return MonteCarloFit(
        cohort, options, nuisance, ", ".join([f"{learner}-learner", *settings]), *parts
    )


def _settled(cohort: Cohort, nuisance: Nuisance) -> Cohort:
    """Whether an outcome's limits matter depends on how well it can be predicted."""
    study = cohort.study
    scores = RobustScores(study, nuisance.arms.held_out, nuisance.propensity)
    outcome = cast(Outcome, study.outcome).settled(scores)
    return replace(cohort, study=replace(study, outcome=outcome))


class _Steps:
    """What follows the nuisance models. The second stage is the X-learner's."""

    def __init__(self, cohort: Cohort, options: Options, nuisance: Nuisance, workers: Workers):
        self.cohort, self.options, self.nuisance, self.workers = cohort, options, nuisance, workers
        self.study, self.outcome = cohort.study, cast(Outcome, cohort.study.outcome)
        self.scores = RobustScores(self.study, nuisance.arms.held_out, nuisance.propensity)
        self._second_stage = partial(fit_second_stage, cohort, options, nuisance, workers)

    def fit(self, *, has_second_stage: bool) -> tuple[ForecastModels, ForecastModels, System]:
        """The forecasts of outcomes and of effects, and their system."""
        if (grid := self.outcome.grid) is not None:
            second_stage = self._second_stage() if has_second_stage else None
            steps = GridSteps(self.study, grid, self.options, self.nuisance, self.workers)
            return steps.fit(second_stage)
        fit_design = self.split if self.options.is_split else self.cross_fitted
        of_outcomes, noise, second_stage = fit_design(has_second_stage=has_second_stage)
        of_effects, modifiers = of_outcomes, self.study.modifiers
        if second_stage is not None and modifiers is not None:
            of_effects = self.from_modifiers(modifiers, of_outcomes.people, noise, second_stage)
        system = self.outcome.system(of_outcomes.people, of_effects.people, noise, self.options)
        return of_outcomes, of_effects, system

    def warn_of_leak(self) -> None:
        """A dot may bring in covariates that were measured after treatment."""
        study, missed = self.study, self.scores.residuals
        if not (
            study.x.shape[1] and (self.outcome.always_checks_leak or self.cohort.formula.implied)
        ):
            return
        within_arms = centre_within(study.y, study.arm, np.ones(len(study)))
        if missed @ missed < _NEARLY_PERFECT * (within_arms @ within_arms):
            x = Scaler.standard(study.x)(study.x)
            closest = self.cohort.feature_names[np.abs((study.y - study.y.mean()) @ x).argmax()]
            warn(
                f"The covariates predict the outcome almost perfectly, {closest!r} most of all. "
                "Leave out any that were measured after treatment: they hide its effect.",
                CMCWarning,
            )

    def cross_fitted(
        self, *, has_second_stage: bool
    ) -> tuple[ForecastModels, Noise, CrossFit | None]:
        """Calibrate the effects, then score the outcomes around the calibrated arms."""
        nuisance = self.nuisance
        second_stage = self._second_stage() if has_second_stage else None
        on_all = second_stage if self.study.modifiers is None else None
        calibrated = self._calibrate(self.study.x, nuisance.arms, nuisance.propensity, on_all)
        arms = calibrated.arms(nuisance.arms, nuisance.propensity_model)
        people, noise, forecaster = self._score(arms, calibrated.final.effect(arms.held_out))
        forecaster = replace(forecaster, calibration=calibrated.final)
        return (
            ForecastModels(people, forecaster, calibrated.learned, calibrated.variation),
            noise,
            second_stage,
        )

    def split(self, *, has_second_stage: bool) -> tuple[ForecastModels, Noise, CrossFit | None]:
        """The paper's order: score the outcomes, then fit any second stage to the draws."""
        arms, second_stage = self.nuisance.arms, None
        people, noise, forecaster = self._score(arms, difference(arms.held_out))
        if has_second_stage:
            second_stage = self._second_stage(self.outcome.draw_offsets(people))
        if second_stage is not None and self.study.modifiers is None:
            effect = second_stage.held_out(self.study.x, self.workers)
            means, effect = self.outcome.reconcile(arms.held_out, effect, self.nuisance.propensity)
            people = replace(people, forecast=replace(people.forecast, means=means, effect=effect))
            forecaster = replace(forecaster, second_stage=second_stage.final)
        return ForecastModels(people, forecaster, people.forecast.effect, None), noise, second_stage

    def from_modifiers(
        self, x: Floats, people: HeldOut, noise: Noise, second_stage: CrossFit
    ) -> ForecastModels:
        """Project each arm's means, the effect and its spread on the modifiers `x`."""
        study, workers, outcome = self.study, self.workers, self.outcome
        folds, seed = second_stage.folds, derive_seed(self.options.seed, "modifiers")
        problems = [Problem.of(study, x, mean) for mean in people.forecast.means.T]
        fits = CrossFit.side_by_side(
            [EFFECT_BLEND.cross_fit(p, folds, seed, workers) for p in problems]
        )
        arms = CrossFit([clipped(model, outcome.mean_limits) for model in fits.models], folds)
        means, calibrated, calibration = arms.held_out(x, workers), None, None
        if folds.is_split:
            effect = second_stage.held_out(x, workers)
        else:
            calibrated = self._calibrate(x, Arms(arms, means), even_propensity(means), second_stage)
            means, calibration = calibrated.held_out, calibrated.final
            effect = calibration.effect(means)
        spread, relative, everyone = CONSTANT_SPREAD, np.ones(len(x)), np.full(len(x), True)
        errors = outcome.effect_errors(people, effect, noise, self.options)
        if self.options.adaptive and errors is not None:
            sizes = error_sizes(study, x, effect, errors, everyone)
            spread, relative = fit_spread(sizes, effect, folds, seed, workers)
        held_out = modifier_forecast(outcome, means, relative, effect, people.forecast.low_overlap)
        forecaster = ModifierForecaster(
            outcome, arms.final, spread, calibration, second_stage.final
        )
        served = replace(people, forecast=held_out)
        if calibrated is None:
            return ForecastModels(served, forecaster, held_out.effect, None)
        return ForecastModels(served, forecaster, calibrated.learned, calibrated.variation)

    def _calibrate(
        self, x: Floats, arms: Arms, propensity: Floats, second_stage: CrossFit | None
    ) -> CalibratedEffects:
        constant, r_learner = ConstantEffect(self.scores, self.outcome.link), None
        if self.options.estimator is None:
            problem, seed = constant.r_learner_problem(x), derive_seed(self.options.seed, "direct")
            r_learner = R_BLEND.cross_fit(problem, arms.fit.folds, seed, self.workers)
        rivals = second_stage, r_learner
        return calibrate_effects(constant, x, arms, propensity, rivals, self.workers)

    def _score(self, arms: Arms, effect: Floats) -> tuple[HeldOut, Noise, Forecaster]:
        study, nuisance = self.study, self.nuisance
        noise = self.outcome.fit_noise(study, arms, nuisance.propensity, self.options, self.workers)
        held_out = Forecast(
            arms.held_out, noise.held_out, effect, nuisance.propensity, nuisance.low_overlap
        )
        models = nuisance.arms.fit.final, noise.models, nuisance.propensity_model.final
        forecaster = Forecaster(self.outcome, *models, nuisance.support, None, None)
        return HeldOut(study, nuisance.folds, held_out), noise, forecaster


def fit_second_stage(
    cohort: Cohort,
    options: Options,
    nuisance: Nuisance,
    workers: Workers,
    offsets: Floats | None = None,
) -> CrossFit:
    """The X-learner's. The split's scores are not centred, so its draws have `offsets`."""
    study, reader = cohort.study, cohort.reader
    means = means_by_fold(study, nuisance.arms, workers)
    if offsets is not None:
        means = means + offsets[..., None]
    targets = mean_pseudo_effects(study, means, keep_outcome=options.method != "mc")
    x = study.x if study.modifiers is None else study.modifiers
    folds, seed = second_stage_folds(nuisance.folds), derive_seed(options.seed, "effect")
    learner = effect_learner(options.estimator, (reader.modifiers or reader.design).names)
    fit = learner.cross_fit(Problem.of(study, x, targets), folds, seed, workers)
    return fit if x.shape[1] else fit.shared()
