"""Conformal Monte Carlo meta-learners (Jonkers et al., 2024)."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.data.encoding.encoder import Encoder
from cmcstats.data.encoding.from_design import encoder_of
from cmcstats.data.encoding.new_people import AnyDesign
from cmcstats.data.encoding.translation import UnknownStepError
from cmcstats.data.read.reader import NewData, Reader
from cmcstats.data.read.returning import NEW
from cmcstats.data.study import CONTROL, FIRST_PAIR, Pair, difference
from cmcstats.effects.variation import Variation
from cmcstats.estimation.averages import average_effect
from cmcstats.estimation.multiple import Comparisons
from cmcstats.fitting.fit import Analysis, Fit, HeldOutEffects
from cmcstats.fitting.forecasters import ForecastModels, Systems
from cmcstats.heads.system import Forecast, System
from cmcstats.learners.workers import Workers
from cmcstats.model.case_mix import CaseMix
from cmcstats.model.compaction import rounded, thinned
from cmcstats.model.pair_model import PairModel
from cmcstats.model.uncertainty import Uncertainty
from cmcstats.model.view import ModelView


@dataclass(frozen=True)
class ForecastFit(Analysis):
    """A study's forecasts. `of_outcomes` uses every covariate, and `of_effects` any modifiers."""

    of_outcomes: ForecastModels
    of_effects: ForecastModels

    @cached_property
    def model(self) -> ModelView:
        design, x = self.marginal
        reader: Reader[AnyDesign] = self.cohort.reader
        forecasters = self.of_outcomes.forecaster, self.of_effects.forecaster
        case_mix = CaseMix.of(self.cohort.covariates[list(design.dtypes)], x)
        if not self.options.is_split:
            # A term that no tree can hold stays with its formula. Only a file then refuses it.
            with suppress(UnknownStepError):
                reader = self.encoding_reader()
            forecasters = rounded(thinned(forecasters, len(self.study)))
        return ModelView(
            reader,
            self.outcome,
            self.cohort.label,
            *forecasters,
            self._comparisons(),
            case_mix,
            rho=self.options.rho,
            is_trial=self.options.trial,
            extrapolates=self.options.is_split,
        )

    def encoding_reader(self) -> Reader[Encoder]:
        """The reader, with trees in place of the covariates' formulas."""
        reader = self.cohort.reader
        covariates = self.cohort.covariates
        parts: dict[str, Any] = {"design": encoder_of(reader.design, covariates, self.study.x)}
        if reader.modifiers is not None:
            parts["modifiers"] = encoder_of(reader.modifiers, covariates, self.marginal[1])
        return cast(Reader[Encoder], replace(reader, codes=rounded(reader.codes), **parts))

    def held_out_forecast(self, *, for_effect: bool) -> Forecast:
        """Each person's forecast, from models that did not see them."""
        return (self.of_effects if for_effect else self.of_outcomes).people.forecast

    def forecast(self, people: NewData, *, for_effect: bool) -> Forecast:
        """The model's, except that people who were in the fit get their held-out forecast."""
        places = self.cohort.places(people)
        is_new = places == NEW
        new = people if is_new.all() else people.take(is_new)
        workers = Workers.of(self.options)
        forecast = self.model.forecast(new, for_effect=for_effect, workers=workers)
        if new is people:
            return forecast
        returning = self.held_out_forecast(for_effect=for_effect).take(places[~is_new])
        order = np.argsort(~is_new, kind="stable")
        return Forecast.join([forecast, returning]).take(order.argsort())

    def __getstate__(self) -> dict[str, Any]:
        """The model is gathered again after loading, which spares filling its tables by `rho`."""
        return {name: value for name, value in vars(self).items() if name != "model"}

    def _comparisons(self) -> dict[Pair, PairModel]:
        raise NotImplementedError


@dataclass(frozen=True)
class MonteCarloFit(ForecastFit, Fit):
    """Two arms' predictive distributions."""

    system: System

    @property
    def held_out(self) -> Forecast:
        return self.held_out_forecast(for_effect=True)

    @property
    def baseline(self) -> Floats:
        """The one that is served. The control arm's own model would share its people's noise."""
        return self.held_out_forecast(for_effect=False).means[:, CONTROL]

    @property
    def effects(self) -> HeldOutEffects:
        return HeldOutEffects(self.held_out.effect, difference(self.of_effects.learned), self.folds)

    @property
    def variation(self) -> Variation:
        return self.of_effects.variation.get(FIRST_PAIR) or super().variation

    @cached_property
    def constant_difference_pvalue(self) -> float:
        """The p-value of the test that everyone has the same difference in means.

        Where the fit already made that test, its p-value is reused, so that printouts agree.
        """
        if self.of_effects.variation and self.outcome.is_additive:
            return self.variation.pvalue
        return super().constant_difference_pvalue

    @cached_property
    def comparison(self) -> PairModel:
        average = replace(average_effect(self.scores).difference, influence=None)
        uncertainty = Uncertainty.of(
            average,
            self.held_out,
            self.system.slopes(self.held_out),
            self.study.weights,
            self.of_effects.baseline_sd,
            self.outcome.support,
        )
        outcome_sd = self.known_outcomes.std()
        return PairModel(self.system, average, uncertainty, self.variation, outcome_sd)

    def _comparisons(self) -> dict[Pair, PairModel]:
        return {FIRST_PAIR: self.comparison}


@dataclass(frozen=True)
class JointFit(ForecastFit):
    """Every arm's forecasts, from which any two are compared with no further model."""

    systems: Systems

    @cached_property
    def arm_tests(self) -> Comparisons:
        """Each arm's average effect against the control, with the joint and the adjusted tests."""
        pairs = self.study.pairs
        effects = {pair: average_effect(self.pooled.between(pair)).difference for pair in pairs}
        return Comparisons.of(effects)

    def between(self, pair: Pair) -> MonteCarloFit:
        return MonteCarloFit(**self._parts(pair))

    def _comparisons(self) -> dict[Pair, PairModel]:
        return {pair: self.between(pair).comparison for pair in self.study.comparisons}

    def _parts(self, pair: Pair) -> dict[str, Any]:
        """The fields of a pair's fit, by name."""
        of_outcomes = self.of_outcomes.between(pair)
        of_effects = of_outcomes
        if self.of_effects is not self.of_outcomes:
            of_effects = self.of_effects.between(pair)
        return {part.name: getattr(self, part.name) for part in fields(Analysis)} | {
            "cohort": self.cohort.between(pair),
            "pair": pair,
            "of_outcomes": of_outcomes,
            "of_effects": of_effects,
            "system": self.systems(pair, of_outcomes.people, of_effects.people),
        }
