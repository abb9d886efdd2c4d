"""Two means told in the outcome's own units, with the range in which most people lie."""

from dataclasses import dataclass

import pandas as pd

from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display import figures
from cmcstats.display.figures import INK, PALE, Axes, Figure
from cmcstats.display.wording import number
from cmcstats.outcomes.limited import Ordered
from cmcstats.outcomes.outcome import Outcome
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.page.difference import Difference

# Amounts get the decimals that show three digits of this many standard deviations.
PRINTED_SDS = 3


@dataclass(frozen=True)
class Amounts:
    """`frame` is the page's. Numbers get the decimals that show three digits of `scale`.

    Where the outcome `is_tied`, a range holds more than its share, since it includes its ends.
    """

    outcome: Outcome
    frame: pd.DataFrame
    difference: Difference
    scale: float
    is_tied: bool

    measure = "average"
    # What chances are told out of.
    total = 100

    def outcomes(self) -> str:
        control, treated = self.outcome.arm_names
        means = self._means
        ranges = [self._range(*self.frame.loc[arm, ["lower", "upper"]]) for arm in ARMS]
        return (
            f"Among people like this one, the average of {self.outcome.name} is {means[CONTROL]} "
            f"with {control}, and {means[TREATED]} with {treated}. "
            f"{'At least eight' if self.is_tied else 'Eight'} in ten of them lie "
            f"{ranges[CONTROL]} with the first, and {ranges[TREATED]} with the second."
        )

    def change(self) -> str:
        if not self._change:
            return "On average, that is about the same either way."
        treated = self.outcome.arm_names[TREATED]
        return f"On average, that is {self._higher_or_lower(self._change)} with {treated}."

    def span(self) -> str:
        ends = min(self.difference.lower, self._change), max(self.difference.upper, self._change)
        return " to ".join(map(self._higher_or_lower, ends))

    def if_clear(self) -> str:
        if not pd.isna(self.frame.loc["nnt", "estimate"]):
            return ""
        other_way = "higher" if self.difference.estimate < 0 else "lower"
        return (
            "But that average may rest on a few large effects, while as many or more end up "
            f"{other_way}."
        )

    def draw(self, ax: Axes | None) -> Figure:
        ax = figures.row_axes(ax, self.outcome.arm_names)
        means, lower, upper = self.frame.loc[list(ARMS)].to_numpy().T
        lower, upper, unbounded = figures.within_view(lower, upper, means)
        ax.hlines([0, 1], lower, upper, PALE, linewidth=18, label=f"Eight people in ten{unbounded}")
        ax.plot(means, [0, 1], "o", color=INK, label="Average")
        return figures.finish(ax, "People like this one", self.outcome.name, "")

    @property
    def _means(self) -> list[str]:
        return [self._shown(self.frame.loc[arm, "estimate"]) for arm in ARMS]

    @property
    def _change(self) -> float:
        """From the printed means, so that the figures subtract."""
        return float(self._means[TREATED]) - float(self._means[CONTROL])

    def _shown(self, value: float) -> str:
        # A narrow interval needs more decimals than the outcome does.
        return number(value, min(self.scale, 20 * (self.difference.upper - self.difference.lower)))

    def _range(self, *ends: float) -> str:
        low, high = map(self._value, ends)
        return f"at {low}" if low == high else f"from {low} to {high}"

    def _value(self, value: float) -> str:
        """An outcome that someone could have, as the data would record it."""
        if isinstance(self.outcome, Ordered):
            return f'"{self.outcome.levels[round(value) - 1]}"'
        return f"{value:z.0f}" if self.is_tied and value % 1 == 0 else self._shown(value)

    def _higher_or_lower(self, change: float) -> str:
        size = self._shown(abs(change))
        lower, higher = presenter_for(self.outcome).directions
        return f"{size} {higher if change > 0 else lower}" if float(size) else "about the same"
