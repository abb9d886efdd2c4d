"""The facts and statistics that every kind of outcome supplies."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from cmcstats.arrays import Floats, Mask
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import Family, Pair, Study
from cmcstats.data.support import Support
from cmcstats.estimation.averages import Contrast
from cmcstats.estimation.estimates import Estimate
from cmcstats.heads.system import Forecast
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.regressions.grid import Grid


@dataclass(frozen=True)
class Outcome(Family):
    """An outcome by `name`, under the arms that `arm_names` describe."""

    name: str
    arm_names: tuple[str, ...]
    support: Support
    grid: Grid | None = field(default=None, kw_only=True)

    mean_limits: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    # Whether a prediction interval says anything. If not, reports lead with calibration.
    has_intervals: ClassVar[bool] = True
    # Whether people have an event or not, so that there is an odds or a hazard ratio.
    has_events: ClassVar[bool] = False
    # Whether effects are modelled as differences of means, and not on another scale.
    is_additive: ClassVar[bool] = False
    # Whether covariates that foretell the outcome are suspect, even where they were typed.
    always_checks_leak: ClassVar[bool] = False
    # Which of `method`, `n_draws` and `adaptive` have a part in its distributions.
    options_used: ClassVar[tuple[str, ...]] = ()

    @property
    def has_ratio(self) -> bool:
        """Whether reports also compare the arms' means by their ratio."""
        return self.support.low >= 0

    def between(self, pair: Pair) -> Self:
        return replace(self, arm_names=tuple(self.arm_names[arm] for arm in pair))

    # Calibration.

    def settled(self, scores: RobustScores) -> "Outcome":
        """The kind of outcome, once it is known how well the covariates predict it."""
        return self

    def is_estimable(self, study: Study) -> bool:
        """Whether a subgroup's outcomes are known well enough to show an effect."""
        return True

    @abstractmethod
    def mean_interval(self, sampling: Sampling, y: Floats) -> tuple[float, float, float]:
        """The mean of some outcomes, with its 95% confidence interval."""

    @abstractmethod
    def log_risk_ratio(self, study: Study, contrast: Contrast) -> Estimate:
        """The log of the risk ratio, or of what stands for it, for the E-value."""

    def extra_columns(self, forecast: Forecast) -> dict[str, Floats]:
        """Columns to add to people's summary frame of effects, by name."""
        return {}

    def events(self, study: Study) -> Mask | None:
        """Who had the event, if the outcome has one."""
        return None
