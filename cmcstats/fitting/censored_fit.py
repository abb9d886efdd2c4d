"""What the fit of a censored time adds, on one of its scales."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from cmcstats.arrays import Floats, Ints, average
from cmcstats.censoring.exit_hazards import ExitHazards
from cmcstats.censoring.kaplan_meier import ProductLimit
from cmcstats.data.study import CENSORED, EVENT, Pair, Study
from cmcstats.effects.indices import Indexer
from cmcstats.estimation.averages import Contrast, crude_effect
from cmcstats.estimation.curves import OverTime
from cmcstats.estimation.estimates import Estimate
from cmcstats.estimation.ratios import crude_hazard_ratio, hazard_drift, hazard_ratio
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.heads.hazard.risk_curves import RiskCurves
from cmcstats.outcomes.censored import Censored


@dataclass(frozen=True)
class CensoredFit(MonteCarloFit):
    """Two arms on one scale. `censoring` gives the indices on which censoring depends."""

    curves: RiskCurves
    exit_hazards: ExitHazards
    censoring: Indexer
    over_time: OverTime

    @property
    def outcome(self) -> Censored:
        return cast(Censored, self.study.outcome)

    @property
    def known_outcomes(self) -> Floats:
        return self.outcome.values(
            self.study.follow_up[self.exit_hazards.exits.is_known & self.study.seen]
        )

    @property
    def known(self) -> tuple[Floats, Floats]:
        return self.outcome.values(self.study.follow_up), self.exit_hazards.known_weights()

    @property
    def censoring_weights(self) -> Floats:
        return self.exit_hazards.capped_weights()

    @cached_property
    def crude(self) -> Contrast:
        """The unadjusted comparison, by Kaplan and Meier's estimate or Aalen and Johansen's."""
        study = self.study
        y = np.full(len(self.study), np.nan)
        [without] = self.outcome.values(np.array([[np.inf, CENSORED]]))
        for rows in study.arms:
            table = ProductLimit.of(study.follow_up[rows], study.weights[rows])
            events = np.column_stack([table.times, np.full(len(table.times), EVENT)])
            y[rows] = without + table.pseudo_values(self.outcome.values(events) - without)
        return crude_effect(replace(study, y=y))

    def relative_in(self, contrast: Contrast, rows: Ints | list[Ints] | None) -> Estimate:
        return self.over_time.pooled(hazard_ratio, self.pair, rows)

    @property
    def crude_relative(self) -> Estimate:
        return crude_hazard_ratio(self.study, self.outcome.endpoint.horizon)

    @cached_property
    def proportional_pvalue(self) -> float:
        """Of the test that the marginal hazard ratio stays the same over time."""
        return self.over_time.pooled(hazard_drift, self.pair, None).pvalue

    @property
    def _risk_index(self) -> Floats:
        """The log hazard, midway between the arms."""
        model = self.exit_hazards.models[EVENT]
        indices = self.exit_hazards.indices[EVENT]
        return average(model.predictor(indices, np.full(len(indices), arm)) for arm in self.pair)

    def known_weights(self, people: Study) -> Floats:
        """New people's inverse probability of censoring weights, which are 0 for the censored.

        Their censoring may be unlike the fit's, so its hazard is refitted.
        """
        x = people.x
        timeline = self.exit_hazards.timeline
        propensity = self.nuisance.propensity_model.predict(x)
        indices = {CENSORED: self.censoring(x, propensity)}
        codes = np.take(self.pair, people.arm)
        exits = timeline.exits(people.follow_up)
        exit_hazards = ExitHazards(
            timeline, exits, codes, {}, {}, self.exit_hazards.n_arms, np.ones(len(x))
        )
        return exit_hazards.refitted(indices, people.weights).known_weights()


@dataclass(frozen=True)
class JointCensoredFit(JointFit):
    """Every arm on one scale, with the same additions as `CensoredFit`."""

    curves: RiskCurves
    exit_hazards: ExitHazards
    censoring: Indexer
    over_time: OverTime

    @property
    def censoring_weights(self) -> Floats:
        return self.exit_hazards.capped_weights()

    def between(self, pair: Pair) -> CensoredFit:
        shared = {name: getattr(self, name) for name in ("exit_hazards", "censoring", "over_time")}
        return CensoredFit(**self._parts(pair), curves=self.curves.between(pair), **shared)
