"""Fit a measurement or an event: calibrate the effects, and score the outcomes around the arms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cmcstats.arrays import Floats, derive_seed
from cmcstats.conformal.system import Forecast, HeldOut, System
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Pair, Study, against_control, even_propensity
from cmcstats.learning.arms import effects_model
from cmcstats.learning.base_learners import EFFECT_BLEND
from cmcstats.learning.crossfit import CrossFit, HeldOutFit, Predictor, Problem, clipped
from cmcstats.learning.doubly_robust import Centres
from cmcstats.learning.effect_calibration import (
    R_BLEND,
    CalibratedEffects,
    Calibration,
    Estimates,
    calibrate_effects,
)
from cmcstats.learning.noise import CONSTANT_SPREAD, Noise, error_sizes, fit_spread, noise_share
from cmcstats.learning.nuisance import Nuisance
from cmcstats.learning.variation import ConstantEffect
from cmcstats.learning.workers import Workers
from cmcstats.methods.forecasters import (
    Forecaster,
    ForecastModels,
    ModifierForecaster,
    Systems,
    held_out_people,
    modifier_forecast,
    typical_effect,
)
from cmcstats.methods.meta_learner import MetaLearnerFit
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
        of_effects, modifiers = of_outcomes, self.study.modifiers
        if modifiers is not None:
            of_effects = self._from_modifiers(modifiers, of_outcomes.people, noise, meta)
        return of_outcomes, of_effects, partial(_system, self.outcome, noise.shares, self.options)

    def _cross_fitted(
        self, meta_learner: Callable[..., MetaLearnerFit]
    ) -> tuple[ForecastModels, Noise, MetaLearnerFit]:
        """Calibrate the effects, then score the outcomes around the calibrated arms."""
        nuisance, meta = self.nuisance, meta_learner()
        calibrated = self._calibrate(self.study.x, meta.on_all, nuisance.propensity)
        arms = calibrated.arms(nuisance.repeats[0].assignment.propensity.fit)
        people, noise = self._score(arms, calibrated.final.effects(arms.held_out))
        forecaster = self._forecaster(calibrated.final, noise)
        learned = meta.learned(served=False)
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
            learned = meta.learned(served=False)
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
        study, workers, outcome, stages = self.study, self.workers, self.outcome, meta.second_stages
        folds, seed = [stage.folds for stage in stages], derive_seed(self.options.seed, "modifiers")
        problems = [Problem.of(study, x, m, np.full(len(x), True)) for m in people.forecast.means.T]
        by_arm, repeats = [EFFECT_BLEND.repeat(p, folds, seed, workers) for p in problems], []
        for stage, *fits in zip(stages, *by_arm, strict=True):
            models = [clipped(m, outcome.mean_limits) for m in CrossFit.side_by_side(fits).models]
            fit = CrossFit(models, stage.folds)
            repeats.append(Estimates(HeldOutFit(fit, fit.held_out(x, workers)), stage))

        learned, variation = meta.learned(served=True), {}
        arms: Calibration | Predictor = repeats[0].arms.fit.final
        means, effects = repeats[0].arms.held_out, learned
        if not self.options.is_split:
            calibrated = self._calibrate(x, repeats, even_propensity(*means.shape))
            means, arms, variation = calibrated.held_out, calibrated.final, calibrated.variation
            effects = calibrated.final.effects(means)

        spread, relative, typical = CONSTANT_SPREAD, np.ones(len(x)), typical_effect(effects)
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
        scores, link, workers = self.nuisance.scores, self.outcome.link, self.workers
        constants = {pair: ConstantEffect.of(scores, link, pair) for pair in self.study.pairs}
        if self.options.estimator is None:
            folds, seed = self.nuisance.folds, derive_seed(self.options.seed, "direct")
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
    outcome: Outcome, shares: Floats, options: Options, pair: Pair, people: HeldOut, served: HeldOut
) -> System:
    return outcome.system(people, served, noise_share(shares, pair), options)
