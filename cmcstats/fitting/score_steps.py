"""Fit a measurement or an event: calibrate the effects, and score the outcomes around the arms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cmcstats.arrays import Floats, derive_seed
from cmcstats.data.options import Options
from cmcstats.data.study import Pair, Study, against_control, even_propensity
from cmcstats.effects.calibration import (
    R_BLEND,
    CalibratedEffects,
    Calibration,
    Estimates,
    calibrate_effects,
)
from cmcstats.effects.meta_learner import MetaLearnerFit
from cmcstats.effects.variation import ConstantEffect
from cmcstats.fitting.forecasters import (
    Forecaster,
    ForecastModels,
    ModifierForecaster,
    Systems,
    held_out_people,
    modifier_forecast,
    typical_effect,
)
from cmcstats.functions import Clip, Predictor, Transformed
from cmcstats.heads.location_scale.noise import (
    CONSTANT_SPREAD,
    Noise,
    error_sizes,
    fit_spread,
    noise_share,
)
from cmcstats.heads.system import Forecast, HeldOut, System
from cmcstats.learners.base_learners import EFFECT_BLEND
from cmcstats.learners.crossfit import CrossFit, HeldOutFit, Problem
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.arms import effects_model
from cmcstats.nuisance.models import Nuisance
from cmcstats.nuisance.scores.doubly_robust import Centres
from cmcstats.outcomes.outcome import Outcome


@dataclass(frozen=True)
class ScoreSteps:
    """What follows the nuisance models, where the outcome needs no grid."""

    outcome: Outcome
    options: Options
    nuisance: Nuisance
    centres: Centres
    workers: Workers

    @property
    def study(self) -> Study:
        return self.nuisance.study

    def fit(
        self, meta_learner: Callable[..., MetaLearnerFit]
    ) -> tuple[ForecastModels, ForecastModels, Systems]:
        """The forecasts of outcomes and of effects, and their systems."""
        fit_design = self._split if self.options.is_split else self._cross_fitted
        of_outcomes, noise, meta = fit_design(meta_learner)
        of_effects = of_outcomes
        modifiers = self.study.modifiers
        if modifiers is not None:
            of_effects = self._from_modifiers(modifiers, of_outcomes.people, noise, meta)
        return of_outcomes, of_effects, partial(_system, self.outcome, noise.shares, self.options)

    def _cross_fitted(
        self, meta_learner: Callable[..., MetaLearnerFit]
    ) -> tuple[ForecastModels, Noise, MetaLearnerFit]:
        """Calibrate the effects, then score the outcomes around the calibrated arms."""
        nuisance = self.nuisance
        meta = meta_learner()
        calibrated = self._calibrate(self.study.x, meta.on_all, nuisance.propensity)
        arms = calibrated.arms(nuisance.repeats[0].assignment.propensity.fit)
        people, noise = self._score(arms, calibrated.final.effects(arms.held_out))
        forecaster = self._forecaster(calibrated.final, noise)
        learned = meta.learned(marginal=False)
        return ForecastModels(people, forecaster, learned, calibrated.variation), noise, meta

    def _split(
        self, meta_learner: Callable[..., MetaLearnerFit]
    ) -> tuple[ForecastModels, Noise, MetaLearnerFit]:
        """The paper's order: score the outcomes, then fit any second stage to the draws."""
        arms = self.nuisance.arms
        people, noise = self._score(arms, against_control(arms.held_out))
        forecaster = self._forecaster(arms.fit.final, noise)
        meta = meta_learner(self.outcome.draw_offsets(people))
        if (second_stage := meta.on_all[0].second_stage) is not None:
            learned = meta.learned(marginal=False)
            means, effects = self.outcome.reconcile(
                arms.held_out, learned, self.nuisance.propensity
            )
            forecast = replace(people.forecast, means=means, effects=effects)
            people = replace(people, forecast=forecast)
            forecaster = replace(forecaster, second_stage=second_stage.final)
        return ForecastModels(people, forecaster, people.forecast.effects, {}), noise, meta

    def _from_modifiers(
        self, x: Floats, people: HeldOut, noise: Noise, meta: MetaLearnerFit
    ) -> ForecastModels:
        """Project each arm's means, the effects and their spread on the modifiers `x`."""
        study = self.study
        workers = self.workers
        outcome = self.outcome
        stages = meta.second_stages
        folds = [stage.folds for stage in stages]
        seed = derive_seed(self.options.seed, "modifiers")
        problems = [Problem.of(study, x, m, np.full(len(x), True)) for m in people.forecast.means.T]
        by_arm = [EFFECT_BLEND.repeat(p, folds, seed, workers) for p in problems]
        repeats = []
        for stage, *fits in zip(stages, *by_arm, strict=True):
            models = [
                Transformed(m, (Clip(*outcome.mean_limits),))
                for m in CrossFit.side_by_side(fits).models
            ]
            fit = CrossFit(models, stage.folds)
            repeats.append(Estimates(HeldOutFit(fit, fit.held_out(x, workers)), stage))

        learned = meta.learned(marginal=True)
        variation = {}
        arms: Calibration | Predictor = repeats[0].arms.fit.final
        means = repeats[0].arms.held_out
        effects = learned
        if not self.options.is_split:
            calibrated = self._calibrate(x, repeats, even_propensity(*means.shape))
            means = calibrated.held_out
            arms = calibrated.final
            variation = calibrated.variation
            effects = calibrated.final.effects(means)

        spread = CONSTANT_SPREAD
        relative = np.ones(len(x))
        typical = typical_effect(effects)
        errors = outcome.effect_errors(people, effects, noise, self.options)
        if self.options.adaptive and errors is not None:
            sizes = error_sizes(study, x, typical, errors, study.seen)
            spread, relative = fit_spread(sizes, typical, folds, seed, workers)
        held_out = modifier_forecast(outcome, means, relative, effects, people.forecast.unsupported)
        forecaster = ModifierForecaster(outcome, arms, spread, stages[0].final)
        learned = learned if variation else held_out.effects
        return ForecastModels(replace(people, forecast=held_out), forecaster, learned, variation)

    def _calibrate(
        self, x: Floats, repeats: list[Estimates], propensity: Floats
    ) -> CalibratedEffects:
        scores = self.nuisance.scores
        link = self.outcome.link
        workers = self.workers
        constants = {pair: ConstantEffect.of(scores, link, pair) for pair in self.study.pairs}
        if self.options.estimator is None:
            folds = self.nuisance.folds
            seed = derive_seed(self.options.seed, "direct")
            by_comparison = [
                R_BLEND.repeat(constants[pair].r_learner_problem(x), folds, seed, workers)
                for pair in self.study.comparisons
            ]
            repeats = [
                replace(estimates, r_learner=effects_model(fits))
                for estimates, *fits in zip(repeats, *by_comparison, strict=True)
            ]
        return calibrate_effects(constants, self.centres, x, repeats, propensity, workers)

    def _score(self, arms: HeldOutFit, effects: Floats) -> tuple[HeldOut, Noise]:
        nuisance = self.nuisance
        noise = self.outcome.fit_noise(nuisance, arms, self.options, self.workers)
        forecast = Forecast(
            arms.held_out, noise.held_out, effects, nuisance.propensity, nuisance.unsupported
        )
        return held_out_people(nuisance, forecast), noise

    def _forecaster(self, arms: Calibration | Predictor, noise: Noise) -> Forecaster:
        nuisance = self.nuisance
        return Forecaster(
            self.outcome, arms, noise.models, nuisance.propensity_model, nuisance.overlap
        )


def _system(
    outcome: Outcome,
    shares: Floats,
    options: Options,
    pair: Pair,
    people: HeldOut,
    marginal: HeldOut,
) -> System:
    return outcome.system(people, marginal, noise_share(shares, pair), options)
