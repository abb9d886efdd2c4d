"""Two risks told as counts of people, with one denominator and figures that subtract."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display import figures
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.wording import plot_label
from cmcstats.outcomes.outcome import Outcome

_TOTALS = (100, 1_000, 10_000)
# The fewest people that a risk, the interval's width and a clear difference should come to.
_LEAST_COUNTS = np.array([2, 3, 5])
_GREY = "#D9D9D9"


@dataclass(frozen=True)
class Frequencies:
    """Each arm's `counts` of people with the event, out of a `total`. `frame` is the page's."""

    outcome: Outcome
    frame: pd.DataFrame
    sign: int | None
    total: int
    counts: list[int]

    @classmethod
    def of(cls, outcome: Outcome, frame: pd.DataFrame, sign: int | None) -> "Frequencies":
        """The smallest total that shows the risks and their difference."""
        risks = frame.loc[list(ARMS), "estimate"].to_numpy()
        effect, lower, upper = frame.loc["difference"]
        rarest = np.minimum(risks, 1 - risks).min()
        shares = np.array([rarest, upper - lower, abs(effect) if lower * upper > 0 else 1])
        totals = [total for total in _TOTALS if (total * shares >= _LEAST_COUNTS).all()]
        total = min(totals, default=_TOTALS[-1])
        return cls(outcome, frame, sign, total, [round(total * risk) for risk in risks])

    def outcomes(self) -> str:
        control, treated = self.outcome.arm_names
        return (
            f"Among people like this one, the risk of {self.outcome.name} is {self._risk(CONTROL)} "
            f"with {control}, and {self._risk(TREATED)} with {treated}."
        )

    def difference(self) -> str:
        treated = self.outcome.arm_names[TREATED]
        _, lower, upper = self.frame.loc["difference"]
        change = self.counts[TREATED] - self.counts[CONTROL]
        text = "That is about the same either way."
        if change:
            text = f"That is {_more_or_fewer(change)} in {self.total:,} with {treated}."
        # The ends hold the printed difference, and leave a possible number of events.
        fewest = -self.counts[CONTROL]
        low = max(min(round(self.total * lower), change), fewest)
        high = min(max(round(self.total * upper), change), self.total + fewest)
        text += (
            f" The study leaves room for anything from {_more_or_fewer(low, lower)} to "
            f"{_more_or_fewer(high, upper)}"
        )
        if lower <= 0 <= upper:
            return f"{text}, so for such people alone it shows no clear difference."
        return f"{text}. {self._number_needed()}"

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
        return figures.finish(ax, f"Risk of {self.outcome.name} among people like this one", "", "")

    def _risk(self, arm: int) -> str:
        count = self.counts[arm]
        shown = {0: "under 1", self.total: f"over {count - 1:,}"}.get(count, f"{count:,}")
        return f"{shown} in {self.total:,}"

    def _number_needed(self) -> str:
        effect = self.frame.loc["difference", "estimate"]
        needed, fewest, most = map(_rounded, self.frame.loc["nnt"])
        kind = "harm" if self.sign is not None and self.sign * effect < 0 else "treat"
        control, treated = self.outcome.arm_names
        return (
            f"Choosing {treated} over {control} for about {needed} such people gives one "
            f"{'more' if effect > 0 else 'fewer'} event. That is the number needed to {kind}, and "
            f"it may be from {fewest} to {most}."
        )


def _more_or_fewer(count: int, exact: float = 0.0) -> str:
    """A count that rounds to 0 takes its side from the `exact` value."""
    side = "more" if (count or exact) > 0 else "fewer"
    return f"{abs(count):,} {side}" if count else f"under 1 {side}"


def _rounded(people: float) -> str:
    """To whole people, and to two significant digits."""
    return "over 10,000" if people > _TOTALS[-1] else f"{max(float(f'{people:.2g}'), 1):,.0f}"
