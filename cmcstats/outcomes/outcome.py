"""What a kind of outcome must say: how it is calibrated, its scales, its words and its plots."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.data.options import Options
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import ARMS, TREATED, Family, Pair, Study
from cmcstats.data.support import Support
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.tables import Table
from cmcstats.display.wording import percent
from cmcstats.distributions.basic import Distribution
from cmcstats.estimation.averages import Contrast
from cmcstats.estimation.estimates import Estimate
from cmcstats.heads.system import Forecast
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.regressions.grid import Grid

# A person's effect is "likely" on one side of 0 beyond this probability.
LIKELY = 0.8


@dataclass(frozen=True)
class Words:
    """`effect` is a difference of means, and `linked_effect` a difference on the link's scale."""

    effect: str
    linked_effect: str
    expected_effect: str
    estimate_header: str
    positive: str
    baseline: str
    effect_axis: str
    mean_axis: str
    mean: str
    ratio: str


@dataclass(frozen=True)
class Outcome(Family):
    """An outcome by `name`, under the arms that `arm_names` describe.

    A table `by_rho` has a row for each rho, with the typical interval and the mean probabilities.
    """

    name: str
    arm_names: tuple[str, ...]
    support: Support
    grid: Grid | None = field(default=None, kw_only=True)

    words: ClassVar[Words]
    mean_limits: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    # Whether a prediction interval says anything. If not, reports lead with calibration.
    has_intervals: ClassVar[bool] = True
    # Whether the summary puts the chances of each direction before the averages.
    leads_with_chances: ClassVar[bool] = False
    # Whether ratios stand beside the differences in the summary's table.
    tabulates_ratio: ClassVar[bool] = False
    # Whether covariates that foretell the outcome are suspect, even where they were typed.
    always_checks_leak: ClassVar[bool] = False
    # Which of `method`, `n_draws` and `adaptive` have a part in its distributions.
    options_used: ClassVar[tuple[str, ...]] = ()
    # Estimates get the decimals that show three digits of their standard error times this.
    printed_errors: ClassVar[float] = 1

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

    # Scales.

    def is_estimable(self, study: Study) -> bool:
        """Whether a subgroup's outcomes are known well enough to show an effect."""
        return True

    @abstractmethod
    def mean_interval(self, sampling: Sampling, y: Floats) -> tuple[float, float, float]:
        """The mean of some outcomes, with its 95% confidence interval."""

    @abstractmethod
    def log_risk_ratio(self, study: Study, contrast: Contrast) -> tuple[Estimate, str]:
        """For the E-value, with a note if it is approximate."""

    def extra_columns(self, forecast: Forecast) -> dict[str, Floats]:
        """For the summary frame of effects."""
        return {}

    # Words.

    @property
    def contrast(self) -> str:
        control, *others = self.arm_names
        if len(others) > 1:
            return f"each of {', '.join(others)} against {control} (control)"
        return f"{others[0]} (treated) against {control} (control)"

    @property
    def crude_name(self) -> str:
        return "Crude"

    @property
    def effect_axis(self) -> str:
        return self.words.effect_axis.format(self.name)

    def label(self, target: str) -> str:
        """Of an arm, or of another target of prediction."""
        if target not in ARMS:
            return target.capitalize()
        return self.arm_names[ARMS.index(target)]

    def facts(self, study: Study) -> dict[str, str]:
        """Lines to add to, or replace in, the head of the summary."""
        return {}

    def events(self, study: Study) -> Mask | None:
        """Who had the event, if the outcome has one."""
        return None

    def has_masked_counts(self, study: Study) -> bool:
        """Whether crude means would reveal a count that the report masks."""
        return False

    def settings(self, options: Options, n_calibrating: int) -> list[str]:
        """The options that mattered to the distributions."""
        return []

    @abstractmethod
    def answer(self, everyone: Contrast, alpha: float) -> str:
        """The average effect, in a sentence."""

    def shares_sentence(self, above: float, below: float) -> str:
        """The expected shares of people with an effect above and below 0."""
        return (
            f"An estimated {above:.0%} of people would have a higher value with "
            f"{self.arm_names[TREATED]}, and {below:.0%} a lower one"
        )

    @property
    def caution(self) -> str:
        """What anyone who acts on the effect must know about the outcome."""
        return ""

    def chances_table(
        self, title: str, names: list[str], by_rho: pd.DataFrame, labels: list[str]
    ) -> Table:
        """The expected shares with an effect below, at and above 0."""
        below = by_rho["p_negative"]
        above = by_rho["p_positive"]
        columns = [map(percent, shares) for shares in (below, (1 - below - above).clip(0), above)]
        return Table(title, ["Noise correlation", *names], list(zip(labels, *columns, strict=True)))

    @abstractmethod
    def constant_effect_sentence(self, study: Study, centiles: list[str]) -> str:
        """What follows, after "so", when no variation is found."""

    @abstractmethod
    def calibration_sentence(self, options: Options) -> str:
        """For the methods paragraph."""

    @abstractmethod
    def rho_table(self, by_rho: pd.DataFrame, labels: list[str], alpha: float) -> Table: ...

    @abstractmethod
    def checks(self, coverage: pd.DataFrame, means: pd.DataFrame, alpha: float) -> list[tuple]:
        """The summary's rows on held-out coverage or `means`, with a cell for each arm."""

    @abstractmethod
    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        """Given the `causal` assumptions, the assumed `dependence` and the claim for `coverage`."""

    # Plots.

    @abstractmethod
    def draw_person(self, ax: Axes, effect: Distribution, means: Floats, alpha: float) -> Figure:
        """One person's distribution."""

    @abstractmethod
    def draw_ranges(
        self, ax: Axes, effects: Distribution, x: Floats, lw: float, alpha: float
    ) -> None:
        """A bar for each person, at `x` and `lw` points wide."""

    @abstractmethod
    def draw_by_rho(self, ax: Axes, by_rho: pd.DataFrame, alpha: float) -> str:
        """Returns the label of the y-axis."""
