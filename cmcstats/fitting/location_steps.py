"""Fit a measurement or an event, whose means are a line in the indices on the scale of a link."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

from cmcstats.arrays import Floats
from cmcstats.data.options import Options
from cmcstats.data.study import Pair, even_propensity
from cmcstats.effects.effect_step import fit_effect, variation_by_pair
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Index, Indices
from cmcstats.effects.meta_learner import MetaLearnerFit
from cmcstats.effects.variation import ConstantEffect
from cmcstats.fitting.forecasters import ForecastModels, Systems
from cmcstats.fitting.stages import Stage, fit_stages
from cmcstats.functions import Affine, Clip
from cmcstats.heads.location_scale.binary import binary_system
from cmcstats.heads.location_scale.location import Location
from cmcstats.heads.location_scale.measurement import Measurement
from cmcstats.heads.location_scale.noise import FittedSpreads, fit_noise
from cmcstats.learners.base_learners import EFFECT_BLEND
from cmcstats.learners.crossfit import CrossFit, HeldOutFit
from cmcstats.model.forecaster import Forecaster
from cmcstats.nuisance.models import Nuisance
from cmcstats.nuisance.scores.doubly_robust import Centres
from cmcstats.outcomes.continuous import Continuous
from cmcstats.outcomes.outcome import Outcome

LocationStage = Stage[Location, Indices]


@dataclass(frozen=True)
class LocationSteps:
    """`constant` are the indices under which everyone has the same effect."""

    outcome: Outcome
    nuisance: Nuisance
    constant: Indices
    centres: Centres

    def fit(self, learner: IndexLearner, learned: list[Index]) -> LocationStage:
        effect = fit_effect(self._working, learner, learned, self.constant.baseline)
        indices = replace(self.constant, variation=effect.variation)
        propensity = self.nuisance.propensity
        head = self._centred(indices.held_out(propensity))
        return Stage(head, indices, propensity, variation_by_pair([effect]), effect.std_errs)

    def project(self, stage: LocationStage, learner: IndexLearner) -> LocationStage:
        """The variation follows the modifiers already, so only the baseline is learned anew."""
        study = learner.study
        link = self.outcome.link
        means = stage.head.forecast(stage.held_out, stage.propensity, None).means
        linked = Clip(*self.outcome.mean_limits), *link.steps
        baseline = learner.project(EFFECT_BLEND, "baseline", means.mean(axis=1), linked)
        # An odds ratio among unlike people is nearer to 1 than each one's own.
        overall = float(means.mean())
        level = link.shift_to(overall, baseline.held_out, study.weights, len(study))
        marginal_slope = link.slope(link.inverse(baseline.held_out + level)).mean()
        attenuation = link.slope(means.mean(axis=1)).mean() / marginal_slope
        variation = [index.times(attenuation) for index in stage.indices.variation]
        others = [Index.absent(len(study))] * (study.n_arms - 1)
        indices = replace(stage.indices, baseline=baseline, variation=variation, others=others)
        even = even_propensity(*means.shape)
        head = self._centred(indices.held_out(even))
        return Stage(head, indices, even, stage.variation, stage.std_errs, is_marginal=True)

    @cached_property
    def _working(self) -> dict[Pair, ConstantEffect]:
        scores = self.nuisance.scores
        of_pair = partial(ConstantEffect.of, is_additive=self.outcome.is_additive)
        return {pair: of_pair(scores, self.outcome.link, pair) for pair in scores.study.pairs}

    def _centred(self, indices: Floats) -> Location:
        shares = self.nuisance.study.shares
        return Location.centred(self.outcome.link, shares, indices, self.centres)


def fit_location(
    outcome: Outcome,
    options: Options,
    meta: MetaLearnerFit,
    learner: IndexLearner,
    centres: Centres,
) -> tuple[ForecastModels, ForecastModels, Systems]:
    """The forecasts of outcomes and of effects, and their systems."""
    nuisance = meta.nuisance
    baseline, learned = learner.of_arms(meta.means, outcome.link.steps)
    constant = Indices.constant(learner.study, baseline, others=learned)
    steps = LocationSteps(outcome, nuisance, constant, centres)
    to_link = Affine(1 / outcome.link.slope(nuisance.scores.means.ravel()).mean())
    full, marginal = fit_stages(steps, learner, learned, meta, (to_link,))
    of_outcomes = full.forecasts(full.head, meta)
    of_effects = of_outcomes if marginal is full else marginal.forecasts(marginal.head, meta)
    if outcome.is_binary:
        return of_outcomes, of_effects, binary_system

    arms = HeldOutFit(_by_fold(full, nuisance), of_outcomes.people.forecast.means)
    noise = fit_noise(nuisance, arms, options, learner.workers)
    measurement = Measurement(cast(Continuous, outcome).enforced, noise.shares, options)
    of_outcomes = _with_spreads(of_outcomes, noise.spreads)
    if (modifiers := learner.study.modifiers) is None:
        return of_outcomes, of_outcomes, measurement.system
    effects = of_effects.people.forecast.effects
    spreads = measurement.effect_spreads(
        of_outcomes.people, effects, modifiers, learner.folds, learner.workers
    )
    return of_outcomes, _with_spreads(of_effects, spreads), measurement.system


def _by_fold(stage: LocationStage, nuisance: Nuisance) -> CrossFit:
    """The means that each of the first repeat's folds would give on its own."""
    propensity = nuisance.repeats[0].assignment.propensity.fit
    models = [
        Forecaster(model, stage.indices.indexer(fold=fold), stage.head)
        for fold, model in enumerate(propensity.models)
    ]
    return CrossFit(models, propensity.folds)


def _with_spreads(models: ForecastModels, spreads: FittedSpreads) -> ForecastModels:
    people = models.people
    people = replace(people, forecast=replace(people.forecast, spreads=spreads.held_out))
    forecaster = replace(cast(Forecaster, models.forecaster), spreads=spreads.models)
    return replace(models, people=people, forecaster=forecaster)
