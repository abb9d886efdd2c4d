"""Numbers whose limits or ties may matter, and ordered categories. Either can go on a grid."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from cmcstats.arrays import weighted_sd
from cmcstats.data.support import Support
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.outcomes.continuous import Continuous
from cmcstats.outcomes.outcome import Outcome
from cmcstats.outliers import winsorize, without_outlier
from cmcstats.regressions.grid import Grid, needs_grid


@dataclass(frozen=True)
class Limited(Continuous):
    """A number under cross-fitting, whose predictions are all possible values."""

    @property
    def enforced(self) -> Support:
        return self.support

    def settled(self, scores: RobustScores) -> Outcome:
        study = scores.study.observed
        error = weighted_sd(winsorize(scores.residuals[scores.study.seen]), study.weights)
        if not needs_grid(study.y, self.support, error):
            return self
        grid = Grid.of(without_outlier(study.y), self.support, error)
        return Gridded(self.name, self.arm_names, self.support, self.limits, grid=grid)


@dataclass(frozen=True)
class Gridded(Limited):
    """A cost, a count, a rating or a capped score: each person has their own shape."""

    is_additive = False
    options_used: ClassVar[tuple[str, ...]] = ("adaptive",)


@dataclass(frozen=True)
class Ordered(Gridded):
    """Categories, scored 1, 2, ... in the order of their `levels`."""

    levels: tuple[str, ...] = field(kw_only=True)

    has_ratio = False

    def settled(self, scores: RobustScores) -> Outcome:
        return replace(self, grid=Grid.of(scores.study.observed.y, self.support))
