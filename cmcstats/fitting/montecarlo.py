"""Conformal Monte Carlo meta-learners (Jonkers et al., 2024)."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from cmcstats.data.study import FIRST_PAIR, Pair, difference
from cmcstats.effects.variation import Variation
from cmcstats.estimation.averages import average_effect
from cmcstats.estimation.multiple import Comparisons
from cmcstats.estimation.slopes import Margins
from cmcstats.fitting.fit import Analysis, Fit, HeldOutEffects
from cmcstats.fitting.forecasters import ForecastModels, Systems
from cmcstats.heads.system import Forecast, System


@dataclass(frozen=True)
class MonteCarloFit(Fit):
    """Two arms' predictive distributions.

    `of_outcomes` uses every covariate. So does `of_effects`, unless there are modifiers.
    """

    of_outcomes: ForecastModels
    of_effects: ForecastModels
    system: System

    @property
    def held_out(self) -> Forecast:
        """Each person's forecast, from models that did not see them."""
        return self.of_effects.people.forecast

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
    def margins(self) -> Margins:
        return Margins.of(self.scores, self.held_out, self.system.slope(self.held_out), self.folds)


@dataclass(frozen=True)
class JointFit(Analysis):
    """Every arm's forecasts, from which any two are compared with no further model."""

    of_outcomes: ForecastModels
    of_effects: ForecastModels
    systems: Systems

    @cached_property
    def arm_tests(self) -> Comparisons:
        """Each arm's average effect against the control, with the joint and the adjusted tests."""
        pairs = self.study.pairs
        effects = {pair: average_effect(self.pooled.between(pair)).difference for pair in pairs}
        return Comparisons.of(effects)

    def between(self, pair: Pair) -> MonteCarloFit:
        return MonteCarloFit(**self._parts(pair))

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
