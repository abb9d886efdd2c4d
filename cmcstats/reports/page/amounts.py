"""Two means told in the outcome's own units, with the range in which most people lie."""

from dataclasses import dataclass

import pandas as pd

from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display import figures
from cmcstats.display.figures import INK, PALE, Axes, Figure
from cmcstats.display.wording import number
from cmcstats.outcomes.outcome import Outcome


@dataclass(frozen=True)
class Amounts:
    """`frame` is the page's. Numbers get the decimals that show three digits of `scale`."""

    outcome: Outcome
    frame: pd.DataFrame
    scale: float

    # What chances are told out of.
    total = 100

    def outcomes(self) -> str:
        control, treated = self.outcome.arm_names
        means = self._means
        ranges = [
            " to ".join(map(self._shown, self.frame.loc[arm, ["lower", "upper"]])) for arm in ARMS
        ]
        return (
            f"Among people like this one, the average of {self.outcome.name} is {means[CONTROL]} "
            f"with {control}, and {means[TREATED]} with {treated}. Eight in ten of them lie from "
            f"{ranges[CONTROL]} with the first, and from {ranges[TREATED]} with the second."
        )

    def difference(self) -> str:
        effect, lower, upper = self.frame.loc["difference"]
        # From the printed means, so that the figures subtract.
        change = float(self._means[TREATED]) - float(self._means[CONTROL])
        text = "On average, that is about the same either way."
        if change:
            treated = self.outcome.arm_names[TREATED]
            text = f"On average, that is {self._higher_or_lower(change)} with {treated}."
        low, high = map(self._higher_or_lower, (min(lower, change), max(upper, change)))
        text += f" The study leaves room for anything from {low} to {high}"
        if lower <= 0 <= upper:
            return f"{text}, so for such people alone it shows no clear difference."
        if pd.isna(self.frame.loc["nnt", "estimate"]):
            other_way = "higher" if effect < 0 else "lower"
            return (
                f"{text}. But that average may rest on a few large effects, while as many or more "
                f"end up {other_way}."
            )
        return f"{text}."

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

    def _shown(self, value: float) -> str:
        _, lower, upper = self.frame.loc["difference"]
        # A narrow interval needs more decimals than the outcome does.
        return number(value, min(self.scale, 20 * (upper - lower)))

    def _higher_or_lower(self, change: float) -> str:
        size = self._shown(abs(change))
        return f"{size if float(size) else 'barely'} {'higher' if change > 0 else 'lower'}"
