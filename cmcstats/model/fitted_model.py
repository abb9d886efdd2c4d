"""The fitted model: every prediction for a new person goes through it."""

from dataclasses import dataclass, replace
from typing import Any

from cmcstats.arrays import Floats, Mask, in_any
from cmcstats.data.formula.design import Design
from cmcstats.data.naming import Names
from cmcstats.data.read.reader import NewData, Reader
from cmcstats.data.study import FIRST_PAIR, Pair
from cmcstats.heads.system import Forecast
from cmcstats.learners.crossfit import chunks
from cmcstats.learners.workers import Workers
from cmcstats.model.case_mix import CaseMix
from cmcstats.model.forecaster import AnyForecaster
from cmcstats.model.pair_model import PairModel
from cmcstats.outcomes.outcome import Outcome


@dataclass(frozen=True)
class FittedModel:
    """All that a new person needs, for the arms in view.

    `of_outcomes` uses every covariate. So do `of_effects` and the `case_mix`, unless there are
    modifiers. Each arm has one of the `comparisons` with the control. A model that `extrapolates`
    does not hold numbers beyond the study's range at its edge.
    """

    reader: Reader
    outcome: Outcome
    label: Names
    of_outcomes: AnyForecaster
    of_effects: AnyForecaster
    comparisons: dict[Pair, PairModel]
    case_mix: CaseMix
    rho: float
    is_trial: bool
    extrapolates: bool

    @property
    def comparison(self) -> PairModel:
        """That of a model with two arms in view."""
        return self.comparisons[FIRST_PAIR]

    @property
    def effect_design(self) -> Design:
        return self.reader.modifiers or self.reader.design

    def read(self, newdata: Any, *, for_effect: bool, observed: bool = False) -> NewData:
        """The covariates that an effect or an outcome needs, with what was `observed` if asked."""
        return self.reader.read(
            newdata,
            self.outcome,
            modifiers=for_effect,
            observed=observed,
            clip=not self.extrapolates,
        )

    def forecast(self, people: NewData, *, for_effect: bool, n_jobs: int | None = None) -> Forecast:
        """For `people` who were read for the same purpose."""
        forecaster = self.of_effects if for_effect else self.of_outcomes
        x = people.study.x
        parts = Workers(n_jobs).map(forecaster, [(x[rows],) for rows in chunks(len(x))])
        forecast = Forecast.join(parts)
        forecast = replace(forecast, propensity=people.propensity(forecast.propensity))
        if forecast.unsupported is None:
            return forecast
        return replace(forecast, unsupported=forecast.unsupported | people.beyond_range[:, None])

    def is_unfollowed(self, x: Floats) -> Mask:
        """Who could hardly have been followed to the horizon, from every covariate."""
        return in_any(self.of_outcomes.is_unfollowed(x))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has every table by `rho`, and so no way back to the fit's people."""
        comparisons = {
            pair: replace(each, system=each.system.without_people())
            for pair, each in self.comparisons.items()
        }
        return vars(self) | {"comparisons": comparisons}
