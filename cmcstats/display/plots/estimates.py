"""Plots of estimates with their intervals."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cmcstats.display.plots import style
from cmcstats.display.plots.style import BLUE, INK, PALE, REFERENCE, SERIES
from cmcstats.display.small_cells import shown
from cmcstats.display.wording import Names, level

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def forest(
    frame: pd.DataFrame, overall: float, names: Names, by: str, alpha: float, ax: "Axes | None"
) -> "Figure":
    rows = zip(frame["group"], frame["n"], frame["estimate"].isna(), strict=True)
    ax = style.row_axes(
        ax, [f"{group} (n={shown(n)}{', too few' * few})" for group, n, few in rows]
    )
    bars, label = (
        style.error_bars(frame, "estimate"),
        f"Estimate, {level(alpha)} confidence interval",
    )
    ax.errorbar(frame["estimate"], frame.index, xerr=bars, fmt="s", color=BLUE, label=label)
    ax.axvline(overall, color=INK, linestyle=":", label="Everyone")
    ax.axvline(0, **REFERENCE)
    return style.finish(ax, f"Average effects by {by}", names.effect, "")


def fifths(frame: pd.DataFrame, names: Names, alpha: float, ax: "Axes | None") -> "Figure":
    ax = style.axes(ax)
    bars, label = (
        style.error_bars(frame, "estimate"),
        f"Observed, {level(alpha)} confidence interval",
    )
    ax.errorbar(frame["group"], frame["estimate"], bars, fmt="o", color=BLUE, label=label)
    ax.plot(frame["group"], frame["predicted"], "x:", color=INK, label="Predicted")
    ax.set_xticks(frame["group"])
    return style.finish(
        ax, "Predicted and observed effects", "Fifth of the learner's effect", names.effect
    )


def sensitivity(
    frame: pd.DataFrame, names: Names, assumed: float, alpha: float, ax: "Axes | None"
) -> "Figure":
    ax, rho = style.axes(ax), frame["rho"]
    if names.binary:
        ax.plot(rho, frame["p_positive"], label="Effect +1", **SERIES["treated"])
        ax.plot(rho, frame["p_negative"], label="Effect -1", **SERIES["control"])
        ax.set_ylim(bottom=0)
        y = "Expected share of people"
    else:
        lower, upper = frame[["pi_lower", "pi_upper"]].to_numpy().T
        lower, upper, unbounded = style.within_view(lower, upper, np.zeros(1))
        label = f"Typical {level(alpha)} prediction interval{unbounded}"
        ax.vlines(rho, lower, upper, PALE, linewidth=14, label=label)
        ax.axhline(0, **REFERENCE | {"zorder": 3})
        ax.margins(y=0 if unbounded else 0.05)
        y = names.effect
    ax.axvline(assumed, color=INK, linestyle=":", label="Assumed")
    x = "Correlation between a person's two outcomes (rho)"
    return style.finish(ax, "Sensitivity to the noise correlation", x, y, columns=3)
