"""The sentences, tables and plots that every kind of outcome supplies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.options import Options
from cmcstats.data.study import ARMS, CONTROL, Study
from cmcstats.display.figures import Axes, Figure, in_hundredths
from cmcstats.display.tables import Table
from cmcstats.display.wording import Units, percent
from cmcstats.distributions.basic import Distribution
from cmcstats.estimation.averages import Contrast
from cmcstats.outcomes.outcome import Outcome

# The least and the most share of people, by the direction of their effect.
ShareBounds = dict[str, tuple[float, float]]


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
    # The expected outcome under the control, with {} for that arm: "baseline risk".
    baseline: str
    # Labels of axes, with {} for the outcome's name.
    effect_axis: str
    mean_axis: str
    # An arm's mean, and the ratio of two: "risk" and "risk ratio".
    mean: str
    ratio: str
    # The ratio that papers give: "odds ratio".
    relative: str


class Presenter(ABC):
    """Writes and draws the parts of a report that depend on the kind of `outcome`.

    A frame `by_rho` has a row for each rho, with the typical interval and the mean probabilities.
    """

    words: ClassVar[Words]
    # Whether ratios stand beside the differences in the summary's table.
    tabulates_ratio: ClassVar[bool] = False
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
    def effect_title(self) -> str:
        return self.words.effect_axis.format(self.outcome.name)

    @property
    def effect_axis(self) -> str:
        return self.effect_title + " (points)" * self._is_risk

    @property
    def mean_axis(self) -> str:
        return self.words.mean_axis.format(self.outcome.name) + " (%)" * self._is_risk

    @property
    def subject(self) -> str:
        """The outcome, whatever its scale."""
        return self.outcome.name

    @property
    def primary(self) -> str:
        """The primary estimate, for the methods."""
        return f"difference in the {self.words.mean} of {self.outcome.name}"

    @property
    def difference_title(self) -> str:
        """The title of its row, in a table of several measures."""
        return self.words.estimate_header

    def units(self, std_err: float) -> Units:
        """How to write means and effects, where an effect has that standard error."""
        return Units.of(std_err, is_risk=self._is_risk)

    def scale(self, axis: Any) -> None:
        """Label an axis of means or effects in those units."""
        if self._is_risk:
            in_hundredths(axis)

    def sides(self, sign: int | None) -> tuple[str, str]:
        """What a difference below and above 0 means. A `sign` of 1 says that higher is better."""
        control, treated = self.outcome.arm_names
        if sign is not None:
            left, right = (control, treated)[::sign]
            return f"Favours {left}", f"Favours {right}"
        lower = f"Lower {self.words.mean} with"
        return f"{lower} {treated}", f"{lower} {control}"

    def ratio_sides(self, sign: int | None) -> tuple[str, str]:
        """The same, for the `relative` effect."""
        return self.sides(sign)

    @property
    def _is_risk(self) -> bool:
        return not self.outcome.has_intervals

    def label(self, target: str) -> str:
        """An arm's name, given "control" or "treated". Any other target is only capitalised."""
        if target not in ARMS:
            return target.capitalize()
        return self.outcome.arm_names[ARMS.index(target)]

    def facts(self, study: Study) -> dict[str, str]:
        """Lines to add to, or replace in, the head of the summary."""
        return {}

    def answer(self, everyone: Contrast, alpha: float) -> str:
        """The average effect in `everyone`, as a sentence."""
        control, treated = self.outcome.arm_names
        units = self.units(everyone.difference.std_err)
        control_mean, treated_mean = (units.mean(mean.value) for mean in everyone.means)
        gap = units.in_sentence(*everyone.difference.with_ends(alpha), alpha)
        return (
            f"The adjusted {self.words.mean} of {self.outcome.name} is {treated_mean} with "
            f"{treated}, and {control_mean} with {control}: a difference of {gap}."
        )

    def preference(self, sign: int) -> str:
        """A sentence on what counts as better, where a `sign` of 1 means a higher outcome."""
        return f"{'Higher' if sign > 0 else 'Lower'} values of {self.outcome.name} count as better."

    @property
    def directions(self) -> tuple[str, str]:
        """The words that follow the size of a difference, if it is below and above 0."""
        return "lower", "higher"

    @property
    def baseline(self) -> str:
        """What the expected outcome under the control is called."""
        return self.words.baseline.format(self.outcome.arm_names[CONTROL])

    @property
    def caution(self) -> str:
        """What anyone who acts on the effect must know about the outcome."""
        return ""

    def chances_table(
        self, title: str, names: list[str], by_rho: pd.DataFrame, bounds: ShareBounds
    ) -> Table:
        """A table of the expected shares with an effect below, at and above 0, by rho."""
        columns = [
            share_cells(by_rho, bounds, name) for name in ("p_negative", "p_zero", "p_positive")
        ]
        return rho_rows(title, dict(zip(names, columns, strict=True)), by_rho)

    @abstractmethod
    def calibration_sentence(self, options: Options) -> str:
        """The methods' sentence on how people's distributions were made."""

    @abstractmethod
    def rho_table(self, by_rho: pd.DataFrame, bounds: ShareBounds, alpha: float) -> Table:
        """A table of people's effects, with the `bounds` and then a row for each rho."""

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


def share_cells(by_rho: pd.DataFrame, bounds: ShareBounds, name: str) -> list[str]:
    """One direction's column: its bounds, and then its share in each row."""
    ties = (1 - by_rho["p_positive"] - by_rho["p_negative"]).clip(0)
    least, most = bounds[name]
    shares = by_rho.assign(p_zero=ties)[name]
    return [f"{100 * least:.1f} to {percent(most)}", *map(percent, shares)]


def rho_rows(title: str, columns: dict[str, list[str]], by_rho: pd.DataFrame) -> Table:
    """The table of some `columns`. The rows' labels are the index of `by_rho`."""
    labels = ["Any dependence", *by_rho.index]
    rows = list(zip(labels, *columns.values(), strict=True))
    return Table(title, ["Noise correlation", *columns], rows)
