"""Two risks told as counts of people, with one denominator and figures that subtract."""

import math
from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.data.study import CONTROL, TREATED
from cmcstats.display import figures
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.wording import plot_label, rounded_people
from cmcstats.outcomes.outcome import Outcome
from cmcstats.reports.kinds.event import risk_word
from cmcstats.reports.page.difference import Difference

TOTALS = (100, 1_000, 10_000)
# The fewest people that the commoner risk, the interval's width and a clear difference come to.
LEAST_COUNTS = np.array([3, 3, 5])
_GREY = "#D9D9D9"


@dataclass(frozen=True)
class Frequencies:
    """Each arm's `counts` of people with the event, out of a `total`."""

    outcome: Outcome
    difference: Difference
    sign: int | None
    total: int
    counts: list[int]

    @classmethod
    def of(
        cls, outcome: Outcome, risks: Floats, difference: Difference, sign: int | None
    ) -> "Frequencies":
        """The smallest total that shows the risks and their difference."""
        commoner = np.minimum(risks, 1 - risks).max()
        width = difference.upper - difference.lower
        shares = np.array([commoner, width, abs(difference.estimate) if difference.is_clear else 1])
        totals = [total for total in TOTALS if (total * shares >= LEAST_COUNTS).all()]
        total = min(totals, default=TOTALS[-1])
        return cls(outcome, difference, sign, total, [round(total * risk) for risk in risks])

    @property
    def measure(self) -> str:
        return risk_word(self.sign)

    def outcomes(self) -> str:
        control, treated = self.outcome.arm_names
        return (
            f"Among people like this one, the {self.measure} of {self.outcome.name} is "
            f"{self._risk(CONTROL)} with {control}, and {self._risk(TREATED)} with {treated}."
        )

    def change(self) -> str:
        if not self._change:
            return "That is about the same either way."
        treated = self.outcome.arm_names[TREATED]
        return f"That is {_more_or_fewer(self._change)} in {self.total:,} with {treated}."

    def span(self) -> str:
        """The ends hold the printed difference, and leave a possible number of events."""
        fewest = -self.counts[CONTROL]
        low = min(round(self.total * self.difference.lower), self._change)
        high = max(round(self.total * self.difference.upper), self._change)
        ends = max(low, fewest), min(high, self.total + fewest)
        return " to ".join(map(_more_or_fewer, ends))

    def if_clear(self) -> str:
        effect = self.difference.estimate
        needed, fewest, most = map(rounded_people, self.difference.number_needed)
        kind = "harm" if self.sign is not None and self.sign * effect < 0 else "treat"
        control, treated = self.outcome.arm_names
        return (
            f"Choosing {treated} over {control} for about {needed} such people gives one "
            f"{'more' if effect > 0 else 'fewer'} event. That is the number needed to {kind}, and "
            f"it may be from {fewest} to {most}."
        )

    def draw(self, ax: Axes | None) -> Figure:
        ax = figures.axes(ax, 4.2)
        side = math.ceil(self.total**0.5)
        down, across = np.divmod(np.arange(self.total), side)
        for arm, name in enumerate(self.outcome.arm_names):
            left = 1.2 * side * arm
            has_event = np.arange(self.total) < self.counts[arm]
            colours = np.where(has_event, figures.arm_line(arm)["color"], _GREY)
            ax.scatter(left + across, -down, (135 / side) ** 2, colours, linewidths=0)
            caption = f"{plot_label(name)}\n{self._risk(arm)}"
            ax.text(left + (side - 1) / 2, 0.09 * side, caption, ha="center", va="bottom")
        ax.set_ylim(-side, 0.28 * side)
        ax.set_aspect("equal")
        ax.set_axis_off()
        title = f"{self.measure.title()} of {self.outcome.name} among people like this one"
        return figures.finish(ax, title, "", "")

    def _risk(self, arm: int) -> str:
        count = self.counts[arm]
        shown = {0: "under 1", self.total: f"over {count - 1:,}"}.get(count, f"{count:,}")
        return f"{shown} in {self.total:,}"

    @property
    def _change(self) -> int:
        return self.counts[TREATED] - self.counts[CONTROL]


def _more_or_fewer(count: int) -> str:
    return f"{abs(count):,} {'more' if count > 0 else 'fewer'}" if count else "about the same"
