"""A fitted model on one scale, with some arms in view. Every new person goes through it."""

from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

from cmcstats.arrays import Floats, Mask, in_any
from cmcstats.data.encoding.new_people import AnyDesign
from cmcstats.data.naming import Names
from cmcstats.data.read.reader import NewData, Reader
from cmcstats.data.study import CONTROL, FIRST_PAIR, Pair
from cmcstats.heads.system import Forecast
from cmcstats.learners.crossfit import chunks
from cmcstats.learners.workers import Workers
from cmcstats.model.case_mix import CaseMix
from cmcstats.model.forecaster import AnyForecaster, Between
from cmcstats.model.pair_model import PairModel
from cmcstats.outcomes.outcome import Outcome


@dataclass(frozen=True)
class ModelView:
    """All that a new person needs, for the arms in view.

    `of_outcomes` uses every covariate. So do `of_effects` and the `case_mix`, unless there are
    modifiers. Each arm has one of the `comparisons` with the control, and in a file with
    every other arm. A model that `extrapolates`
    does not hold numbers beyond the study's range at its edge.
    """

    reader: Reader[AnyDesign]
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
    def levels(self) -> list[Any]:
        """The arms in view, as the data have them."""
        levels = self.reader.treatment.typed_levels
        return [levels[code] for code in self.reader.pair or range(len(levels))]

    @property
    def against_control(self) -> list[Pair]:
        return [(CONTROL, arm) for arm in range(1, len(self.outcome.arm_names))]

    @property
    def effect_design(self) -> AnyDesign:
        return self.reader.modifiers or self.reader.design

    def between(self, pair: Pair) -> "ModelView":
        """For one of the `comparisons`."""
        return replace(
            self,
            reader=replace(self.reader, pair=pair),
            outcome=self.outcome.between(pair),
            of_outcomes=Between(self.of_outcomes, pair),
            of_effects=Between(self.of_effects, pair),
            comparisons={FIRST_PAIR: self.comparisons[pair]},
        )

    def read(self, newdata: Any, *, for_effect: bool, observed: bool = False) -> NewData:
        """The covariates that an effect or an outcome needs, with what was `observed` if asked."""
        return self.reader.read(
            newdata,
            self.outcome,
            modifiers=for_effect,
            observed=observed,
            clip=not self.extrapolates,
        )

    def forecast(
        self, people: NewData, *, for_effect: bool, workers: Workers | None = None
    ) -> Forecast:
        """For `people` who were read for the same purpose."""
        forecaster = self.of_effects if for_effect else self.of_outcomes
        x = people.study.x
        tasks = [(x[rows],) for rows in chunks(len(x))]
        parts = workers.map(forecaster, tasks) if workers else list(starmap(forecaster, tasks))
        forecast = Forecast.join(parts)
        forecast = replace(forecast, propensity=people.propensity(forecast.propensity))
        if forecast.unsupported is None:
            return forecast
        return replace(forecast, unsupported=forecast.unsupported | people.beyond_range[:, None])

    def is_unfollowed(self, x: Floats) -> Mask:
        """Who could hardly have been followed to the horizon, from every covariate."""
        return in_any(self.of_outcomes.is_unfollowed(x))
