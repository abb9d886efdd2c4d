"""The sentences, tables and plots that every kind of outcome supplies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.options import Options
from cmcstats.data.study import ARMS, TREATED, Study
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.tables import Table
from cmcstats.display.wording import percent
from cmcstats.distributions.basic import Distribution
from cmcstats.estimation.averages import Contrast
from cmcstats.outcomes.outcome import Outcome


@dataclass(frozen=True)
class Words:
    """A kind of outcome's terms. The examples are an event's."""

    # A difference of means: "risk difference".
    effect: str
    # What the test of variation holds constant: "odds ratio".
    linked_effect: str
    # The label of a row of people's expected effects.
    expected_effect: str
    # The header of a column of average effects.
    estimate_header: str
    # What follows "an effect" when it is above 0: "of +1".
    positive: str
    # The expected outcome under the control: "baseline risk".
    baseline: str
    # Labels of axes, with {} for the outcome's name.
    effect_axis: str
    mean_axis: str
    # An arm's mean, and the ratio of two: "risk" and "risk ratio".
    mean: str
    ratio: str


class Presenter(ABC):
    """Writes and draws the parts of a report that depend on the kind of `outcome`.

    A frame `by_rho` has a row for each rho, with the typical interval and the mean probabilities.
    """

    words: ClassVar[Words]
    # Whether the summary puts the chances of each direction before the averages.
    leads_with_chances: ClassVar[bool] = False
    # Whether ratios stand beside the differences in the summary's table.
    tabulates_ratio: ClassVar[bool] = False
    # Estimates get the decimals that show three digits of their standard error times this.
    printed_errors: ClassVar[float] = 1
    # Follows the note on the E-value, where that is not for a risk ratio.
    e_value_caveat: ClassVar[str] = ""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome

    @property
    def contrast(self) -> str:
        """The arms that are compared: "drug (treated) against placebo (control)"."""
        control, *others = self.outcome.arm_names
        if len(others) > 1:
            return f"each of {', '.join(others)} against {control} (control)"
        return f"{others[0]} (treated) against {control} (control)"

    @property
    def crude_name(self) -> str:
        """What the unadjusted estimate is called."""
        return "Crude"

    @property
    def effect_axis(self) -> str:
        return self.words.effect_axis.format(self.outcome.name)

    def label(self, target: str) -> str:
        """An arm's name, given "control" or "treated". Any other target is only capitalised."""
        if target not in ARMS:
            return target.capitalize()
        return self.outcome.arm_names[ARMS.index(target)]

    def facts(self, study: Study) -> dict[str, str]:
        """Lines to add to, or replace in, the head of the summary."""
        return {}

    @abstractmethod
    def answer(self, everyone: Contrast, alpha: float) -> str:
        """The average effect in `everyone`, as a sentence."""

    def shares_sentence(self, above: float, below: float) -> str:
        """A sentence, with no full stop, on the shares with an effect `above` and `below` 0."""
        return (
            f"An estimated {above:.0%} of people would have a higher value with "
            f"{self.outcome.arm_names[TREATED]}, and {below:.0%} a lower one"
        )

    @property
    def caution(self) -> str:
        """What anyone who acts on the effect must know about the outcome."""
        return ""

    def chances_table(
        self, title: str, names: list[str], by_rho: pd.DataFrame, labels: list[str]
    ) -> Table:
        """A table of the expected shares with an effect below, at and above 0, by rho."""
        below = by_rho["p_negative"]
        above = by_rho["p_positive"]
        columns = [map(percent, shares) for shares in (below, (1 - below - above).clip(0), above)]
        return Table(title, ["Noise correlation", *names], list(zip(labels, *columns, strict=True)))

    @abstractmethod
    def constant_effect_sentence(self, study: Study, centiles: list[str]) -> str:
        """The end of the sentence "No variation was found, so ..."."""

    @abstractmethod
    def calibration_sentence(self, options: Options) -> str:
        """The methods' sentence on how people's distributions were made."""

    @abstractmethod
    def rho_table(self, by_rho: pd.DataFrame, labels: list[str], alpha: float) -> Table:
        """A table of people's effects, with a row for each rho and its label."""

    @abstractmethod
    def checks(self, coverage: pd.DataFrame, means: pd.DataFrame, alpha: float) -> list[tuple]:
        """The summary's rows on held-out coverage or `means`, with a cell for each arm."""

    @abstractmethod
    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        """The closing notes: the `causal` assumptions, the `dependence` and the `coverage`."""

    @abstractmethod
    def draw_person(self, ax: Axes, effect: Distribution, means: Floats, alpha: float) -> Figure:
        """Draw one person's distribution of the effect, and return the figure."""

    @abstractmethod
    def draw_ranges(
        self, ax: Axes, effects: Distribution, x: Floats, lw: float, alpha: float
    ) -> None:
        """Draw a bar for each person, at `x` and `lw` points wide."""

    @abstractmethod
    def draw_by_rho(self, ax: Axes, by_rho: pd.DataFrame, alpha: float) -> str:
        """Draw people's effects against rho, and return the label of the y-axis."""
