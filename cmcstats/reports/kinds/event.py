"""How an event is written up and drawn."""

import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.options import Options
from cmcstats.data.study import (
    ARMS,
    CONTROL,
    TREATED,
    Study,
)
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, ORANGE, PALE, SERIES, Axes, Figure
from cmcstats.display.small_cells import FEWEST
from cmcstats.display.tables import Table
from cmcstats.display.wording import percent, plot_label
from cmcstats.distributions.basic import Distribution, signs
from cmcstats.reports.kinds.base import Presenter, ShareBounds, Words


class EventPresenter(Presenter):
    tabulates_ratio = True
    words = Words(
        effect="risk difference",
        linked_effect="odds ratio",
        expected_effect="Risk difference, points",
        estimate_header="risk difference, points",
        baseline="baseline risk",
        effect_axis="Risk difference for {}",
        mean_axis="risk of {}",
        mean="risk",
        ratio="risk ratio",
        relative="odds ratio",
    )

    def facts(self, study: Study) -> dict[str, str]:
        return {"Outcome": f"{self.outcome.name} (binary)"}

    def preference(self, sign: int) -> str:
        side = "higher" if sign > 0 else "lower"
        return f"A {side} {risk_word(sign)} of {self.outcome.name} counts as better."

    def calibration_sentence(self, options: Options) -> str:
        return "Each person's two risks were joined by a Gaussian copula."

    def rho_table(self, by_rho: pd.DataFrame, bounds: ShareBounds, alpha: float) -> Table:
        control, treated = self.outcome.arm_names
        names = [f"only with {control}", "no difference", f"only with {treated}"]
        return self.chances_table(
            "Expected share of people who have the event", names, by_rho, bounds
        )

    def checks(self, coverage: pd.DataFrame, means: pd.DataFrame, alpha: float) -> list[tuple]:
        arms = [means[means["target"] == arm] for arm in ARMS]
        lowest = [_risks(fifths.iloc[0]) for fifths in arms]
        highest = [_risks(fifths.iloc[-1]) for fifths in arms]
        return [
            ("Held-out risk / observed, low fifth", *lowest),
            ("Held-out risk / observed, top fifth", *highest),
        ]

    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        return [
            f"{causal}. The shares are approximate and also assume {dependence}, which data "
            "cannot check."
        ]

    def draw_person(self, ax: Axes, effect: Distribution, means: Floats, alpha: float) -> Figure:
        [below], [above] = signs(effect)
        control, treated = map(plot_label, self.outcome.arm_names)
        names = [
            f"-1: event only with\n{control}",
            "0: same outcome\neither way",
            f"+1: event only with\n{treated}",
        ]
        bars = ax.bar(
            names, [below, 1 - below - above, above], 0.6, color=[ORANGE, "#CCCCCC", BLUE]
        )
        ax.bar_label(bars, fmt="%.3f", padding=2)
        ax.set_ylim(0, 1.08)
        risks = [
            f"{means[arm]:.0%} with {self.outcome.arm_names[arm]}" for arm in (TREATED, CONTROL)
        ]
        title = f"One person's risk: {', '.join(risks)}"
        return figures.finish(ax, title, f"Effect on {self.outcome.name}", "Probability")

    def draw_ranges(
        self, ax: Axes, effects: Distribution, x: Floats, lw: float, alpha: float
    ) -> None:
        below, above = signs(effects)
        ax.vlines(x, 0, above, PALE, lw=lw, label="Chance of effect +1")
        ax.vlines(x, -below, 0, ORANGE, lw=lw, label="Chance of effect -1 (downwards)")

    def draw_by_rho(self, ax: Axes, by_rho: pd.DataFrame, alpha: float) -> str:
        ax.plot(by_rho["rho"], by_rho["p_positive"], label="Effect +1", **SERIES["treated"])
        ax.plot(by_rho["rho"], by_rho["p_negative"], label="Effect -1", **SERIES["control"])
        ax.set_ylim(bottom=0)
        return "Expected share of people"


def risk_word(sign: int | None) -> str:
    """An event that people hope for has a chance, and no risk."""
    return "chance" if sign == 1 else "risk"


def _risks(fifth: pd.Series) -> str:
    if fifth["n"] < FEWEST:
        return "too few"
    return f"{percent(fifth['predicted'])} / {percent(fifth['observed'])}"
