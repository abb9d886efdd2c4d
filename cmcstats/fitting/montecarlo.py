"""Conformal Monte Carlo meta-learners (Jonkers et al., 2024)."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from cmcstats.data.study import FIRST_PAIR, Pair, difference
from cmcstats.effects.variation import Variation
from cmcstats.estimation.slopes import Margins
from cmcstats.fitting.fit import Analysis, Fit, HeldOutEffects
from cmcstats.fitting.forecasters import ForecastModels, Systems
from cmcstats.heads.system import Forecast, System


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
        return HeldOutEffects(self.held_out.effect, difference(self.of_effects.learned), self.folds)

    @property
    def variation(self) -> Variation:
        return self.of_effects.variation.get(FIRST_PAIR) or super().variation

    @cached_property
    def constant_difference_pvalue(self) -> float:
        """One hypothesis gets one p-value, wherever it is printed."""
        words = self.outcome.words
        tests = self.of_effects.variation
        if tests and words.linked_effect == words.effect:
            return self.variation.pvalue
        return super().constant_difference_pvalue

    @cached_property
    def margins(self) -> Margins:
        return Margins.of(self.scores, self.held_out, self.system.slope(self.held_out), self.folds)


@dataclass(frozen=True)
class JointFit(Analysis):
    """Every arm's forecasts, from which any two are compared with no further model."""

    of_outcomes: ForecastModels
    of_effects: ForecastModels
    systems: Systems

    def between(self, pair: Pair) -> MonteCarloFit:
        return MonteCarloFit(**self._parts(pair))

    def _parts(self, pair: Pair) -> dict[str, Any]:
        of_outcomes = of_effects = self.of_outcomes.between(pair)
        if self.of_effects is not self.of_outcomes:
            of_effects = self.of_effects.between(pair)
        return {part.name: getattr(self, part.name) for part in fields(Analysis)} | {
            "cohort": self.cohort.between(pair),
            "pair": pair,
            "of_outcomes": of_outcomes,
            "of_effects": of_effects,
            "system": self.systems(pair, of_outcomes.people, of_effects.people),
        }
