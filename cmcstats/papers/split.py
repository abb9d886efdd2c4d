"""Conformal Monte Carlo on a three-way split, as published (Jonkers et al., 2024).

One part trains the models, one scores the outcomes, and one calibrates the effects. Nothing is
tested, shrunk or centred, since the finite-sample guarantee forbids it.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from cmcstats.arrays import Floats, Mask, derive_seed
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import ARMS, against_control, difference, even_propensity
from cmcstats.effects.meta_learner import fit_second_stage
from cmcstats.fitting.driver import fit_nuisance
from cmcstats.fitting.fit import describe_method
from cmcstats.fitting.forecasters import ForecastModels, Systems, held_out_people
from cmcstats.fitting.montecarlo import JointFit
from cmcstats.functions import Clip, Constant, Predictor
from cmcstats.heads.location_scale.binary import binary_system
from cmcstats.heads.location_scale.measurement import Measurement
from cmcstats.heads.location_scale.noise import FittedSpreads, Spreads, fit_noise
from cmcstats.heads.system import Forecast, HeldOut
from cmcstats.learners.base_learners import EFFECT_BLEND
from cmcstats.learners.crossfit import CrossFit, HeldOutFit, Problem
from cmcstats.learners.scaling import Scaler
from cmcstats.learners.workers import Workers, start_workers
from cmcstats.links import Link
from cmcstats.nuisance.arms import common_rows, with_effects
from cmcstats.nuisance.models import Nuisance, fit_repeat
from cmcstats.nuisance.overlap import Overlap
from cmcstats.outcomes.continuous import Continuous
from cmcstats.outcomes.outcome import Outcome
from cmcstats.papers.split_folds import Split, make_split_or_folds
from cmcstats.papers.split_tables import SplitTables


def fit_split(cohort: Cohort, learner: str, options: Options) -> JointFit:
    with start_workers(options, cohort.study) as workers:
        fit_one = partial(fit_repeat, learner, options, divide=make_split_or_folds)
        once = replace(options, repeats=1)
        cohort, nuisance, pooled = fit_nuisance(fit_one, cohort, once, workers)
        outcome = cast(Outcome, cohort.study.outcome)
        parts = _SplitSteps(outcome, cohort, options, nuisance, workers).fit(learner)
    n_calibrating = int((nuisance.folds[0].calibrating & cohort.study.seen).sum())
    method = describe_method(learner, cohort.study, options, n_calibrating)
    return JointFit(cohort, options, nuisance, pooled, method, *parts)


@dataclass(frozen=True)
class SplitForecaster:
    """The `arms`' own means, with the effects of any `second_stage`.

    From the modifiers alone, the `propensity` is the same for both arms and the `overlap` unknown.
    """

    link: Link
    propensity: Predictor
    arms: Predictor
    spreads: Spreads
    overlap: Overlap | None
    variance: "EffectVariance"
    second_stage: Predictor | None = None

    def __call__(self, x: Floats) -> Forecast:
        means = self.arms.predict(x)
        propensity = self.propensity.predict(x)
        flags = None if self.overlap is None else self.overlap.flags(x, propensity)
        forecast = Forecast(means, np.ones_like(means), against_control(means), propensity, flags)
        if self.second_stage is not None:
            effects = self.second_stage.predict(x)
            forecast = _with_effects(forecast, effects, self.link, is_marginal=flags is None)
        forecast = replace(forecast, spreads=self.spreads(x, forecast.means))
        return self.variance.added_to(forecast, x)

    def is_unfollowed(self, x: Floats) -> Mask:
        """Nobody is, since the split takes no censored time."""
        return np.full((len(x), len(ARMS)), False)


@dataclass(frozen=True)
class EffectVariance:
    """Of a person's effect, on the link's scale: the `typical` one, or more far from the centre."""

    typical: float
    scaler: Scaler

    def added_to(self, forecast: Forecast, x: Floats) -> Forecast:
        distances = (self.scaler(x) ** 2).sum(axis=1) / max(x.shape[1], 1)
        variances = self.typical * np.maximum(distances, 1)
        return replace(forecast, variances=np.column_stack([np.zeros(len(x)), variances]))


def _with_effects(
    forecast: Forecast, effects: Floats, link: Link, *, is_marginal: bool
) -> Forecast:
    """Two risks must differ by the effect. A measurement's means stay those that were scored."""
    means = with_effects(forecast.means, effects, forecast.propensity, link)
    if not link.is_linear:
        return replace(forecast, means=means, effects=against_control(means))
    return replace(forecast, means=means if is_marginal else forecast.means, effects=effects)


@dataclass(frozen=True)
class _SplitSteps:
    """What follows the nuisance models."""

    outcome: Outcome
    cohort: Cohort
    options: Options
    nuisance: Nuisance
    workers: Workers

    def fit(self, learner: str) -> tuple[ForecastModels, ForecastModels, Systems]:
        """Score the outcomes, and then fit any second stage to the draws."""
        nuisance = self.nuisance
        link = self.outcome.link
        arms = nuisance.arms
        spreads, measurement = self._noise()
        systems = binary_system if measurement is None else measurement.system
        effects = against_control(arms.held_out)
        forecast = Forecast(
            arms.held_out, spreads.held_out, effects, nuisance.propensity, nuisance.unsupported
        )
        variance = EffectVariance(self._variance, Scaler.standard(nuisance.study.x))
        forecast = variance.added_to(forecast, nuisance.study.x)
        people = held_out_people(nuisance, forecast)
        forecaster = SplitForecaster(
            link,
            nuisance.propensity_model,
            arms.fit.final,
            spreads.models,
            nuisance.overlap,
            variance,
        )
        of_outcomes = ForecastModels(people, forecaster, effects, {}, 0.0)
        if learner != "X":
            return of_outcomes, of_outcomes, systems

        stage = self._second_stage(people, measurement)
        if (modifiers := nuisance.study.modifiers) is not None:
            return of_outcomes, self._project(modifiers, people, stage, measurement), systems
        forecast = _with_effects(forecast, stage.held_out, link, is_marginal=False)
        forecaster = replace(forecaster, second_stage=stage.fit.final)
        people = replace(people, forecast=forecast)
        of_outcomes = ForecastModels(people, forecaster, forecast.effects, {}, 0.0)
        return of_outcomes, of_outcomes, systems

    @cached_property
    def _variance(self) -> float:
        """Of a person's effect, from how far those of the split's two separate models differ."""
        x = self.nuisance.study.x
        by_model = self.nuisance.arms.fit.by_fold(x[common_rows(len(x))], self.workers)
        first, second = difference(self.outcome.link(by_model)).T
        return float(np.var(first - second) / 2)

    def _noise(self) -> tuple[FittedSpreads, Measurement | None]:
        """An event has none to learn."""
        nuisance = self.nuisance
        arms = nuisance.arms
        if self.outcome.is_binary:
            return FittedSpreads.constant(*arms.held_out.shape), None
        # The spread may learn only from the training rows, and so from errors in the sample.
        in_sample = arms.fit.by_fold(nuisance.study.x, self.workers)[..., 0]
        noise = fit_noise(nuisance, arms, self.options, self.workers, errors_from=in_sample)
        support = cast(Continuous, self.outcome).enforced
        return noise.spreads, Measurement(support, noise.shares, self.options, SplitTables)

    def _second_stage(self, people: HeldOut, measurement: Measurement | None) -> HeldOutFit:
        """It trains on all rows but those that calibrate it."""
        [repeat] = self.nuisance.repeats
        split = people.folds
        labels = np.where(split.scoring, 2, split.labels)
        training = tuple(labels != fold for fold in range(3))
        folds = Split(labels, training, split.scoring, split.calibrating)
        # The scoring rows, like the calibrating rows, were held out from model 0.
        means = repeat.arms.fit.by_fold(people.study.x, self.workers)[..., [0, 1, 0]]
        if measurement is not None:
            # The scores are not centred, so the mean of the draws is not the model's.
            centres = [
                scores.mean() for scores in SplitTables.of(people, measurement.support).scores
            ]
            means = means + (people.forecast.spreads * centres)[..., None]
        return fit_second_stage(repeat, means, folds, self.cohort, self.options, self.workers)

    def _project(
        self, x: Floats, people: HeldOut, stage: HeldOutFit, measurement: Measurement | None
    ) -> ForecastModels:
        """Model the arms' means, and the effects' spread, from the modifiers `x` alone."""
        study = people.study
        workers = self.workers
        link = self.outcome.link
        folds = stage.fit.folds
        seed = derive_seed(self.options.seed, "modifiers")
        everyone = np.full(len(study), True)
        problems = [Problem.of(study, x, means, everyone) for means in people.forecast.means.T]
        fit = CrossFit.side_by_side(
            [EFFECT_BLEND.cross_fit(p, folds, seed, workers) for p in problems]
        )
        arms = HeldOutFit.of(fit, x, workers).transformed((Clip(*self.outcome.mean_limits),))
        effects = stage.held_out
        spreads = FittedSpreads.constant(*effects.shape)
        if measurement is not None:
            spreads = measurement.effect_spreads(people, effects, x, [folds], workers)
        even = even_propensity(*effects.shape)
        forecast = Forecast(
            arms.held_out, spreads.held_out, effects, even, people.forecast.unsupported
        )
        forecast = _with_effects(forecast, effects, link, is_marginal=True)
        variance = EffectVariance(self._variance, Scaler.standard(x))
        forecast = variance.added_to(forecast, x)
        forecaster = SplitForecaster(
            link,
            Constant(even[0].copy()),
            arms.fit.final,
            spreads.models,
            None,
            variance,
            stage.fit.final,
        )
        return ForecastModels(
            replace(people, forecast=forecast), forecaster, forecast.effects, {}, 0.0
        )
