"""What every method's fit has, and what the reports are made from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from cmcstats.arrays import Floats, Ints
from cmcstats.errors import is_number
from cmcstats.estimation.averages import ESTIMANDS, Contrast, average_effect, crude_effect
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Study
from cmcstats.learning.doubly_robust import RobustScores
from cmcstats.learning.nuisance import Nuisance
from cmcstats.learning.variation import SIGNIFICANT, ConstantEffect, Variation
from cmcstats.links import IDENTITY
from cmcstats.outcomes import Outcome


@dataclass(frozen=True)
class HeldOutEffects:
    """The effects that are `reported`, those `learned` before calibration, and people's folds."""

    reported: Floats
    learned: Floats
    folds: Ints


@dataclass(frozen=True)
class Fit(ABC):
    """`method` names it in the summary."""

    cohort: Cohort
    options: Options
    nuisance: Nuisance
    method: str

    @property
    def study(self) -> Study:
        return self.cohort.study

    @property
    def outcome(self) -> Outcome:
        return cast(Outcome, self.study.outcome)

    @property
    def scores(self) -> RobustScores:
        return RobustScores(self.study, self.nuisance.arms.held_out, self.nuisance.propensity)

    @property
    def known_outcomes(self) -> Floats:
        return self.study.y

    @cached_property
    def crude(self) -> Contrast:
        return crude_effect(self.study)

    @cached_property
    def averages(self) -> dict[str, Contrast]:
        return {name: average_effect(self.scores, among) for name, among in ESTIMANDS.items()}

    @property
    @abstractmethod
    def effects(self) -> HeldOutEffects: ...

    @cached_property
    def constant_difference_pvalue(self) -> float:
        x = self.study.x if self.study.modifiers is None else self.study.modifiers
        return ConstantEffect(self.scores, IDENTITY).pvalue(
            self.effects.learned, self.effects.folds, x
        )

    @property
    def variation(self) -> Variation:
        pvalue = self.constant_difference_pvalue
        return Variation(pvalue, found=pvalue < SIGNIFICANT, calibrated=False)

    @property
    def can_guarantee(self) -> bool:
        """It takes independent people, and a known propensity that new people can have too."""
        is_known = is_number(self.options.propensity) or "propensity" in self.cohort.reader.columns
        return is_known and self.study.sampling.clusters is None and self.options.weights is None
