"""The pictures of a validation. Each is drawn from a frame that holds nobody's row."""

import pandas as pd

from cmcstats.display import figures
from cmcstats.display.figures import BLUE, GREY, INK, REFERENCE, Axes, Figure
from cmcstats.display.wording import plot_label
from cmcstats.outcomes.outcome import Outcome
from cmcstats.reports.kinds import Presenter, presenter_for


def calibration(curves: list[pd.DataFrame], outcome: Outcome, ax: Axes | None) -> Figure:
    """Each arm's smooth curve of observed on predicted outcomes, with its band."""
    ax = figures.axes(ax)
    for arm, curve in enumerate(curves):
        look = figures.arm_line(arm)
        x = curve["predicted"]
        ax.fill_between(
            x, curve["ci_lower"], curve["ci_upper"], color=look["color"], alpha=0.18, lw=0
        )
        ax.plot(x, curve["estimate"], label=plot_label(outcome.arm_names[arm]), **look)
    _equality(ax, pd.concat(curves)["predicted"])
    axis = _scaled(ax, outcome).mean_axis
    return figures.finish(ax, "Calibration of each arm", f"Predicted {axis}", "Observed")


def benefit(quarters: list[pd.DataFrame], outcome: Outcome, ax: Axes | None) -> Figure:
    """Observed against predicted effects, for each arm against the control."""
    ax = figures.axes(ax)
    for arm, frame in enumerate(quarters, start=1):
        name = plot_label(outcome.arm_names[arm]) if len(quarters) > 1 else None
        bars = figures.error_bars(frame, "estimate")
        look = figures.arm_marks(arm)
        ax.errorbar(frame["predicted"], frame["estimate"], bars, label=name, **look)
    _equality(ax, pd.concat(quarters)["predicted"])
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    what = _scaled(ax, outcome).words.estimate_header
    return figures.finish(
        ax, "Effects, by quarter of the prediction", f"Predicted {what}", "Observed"
    )


def decision_curve(curve: pd.DataFrame, outcome: Outcome, ax: Axes | None) -> Figure:
    ax = figures.axes(ax)
    ax.fill_between(curve.index, curve["ci_lower"], curve["ci_upper"], color=BLUE, alpha=0.18, lw=0)
    ax.plot(curve.index, curve["rule"], color=BLUE, label="Follow the model")
    ax.plot(curve.index, curve["everyone"], color=INK, linestyle="--", label="Treat everyone")
    ax.axhline(0, color=GREY, linestyle=":", label="Treat nobody")
    # Treating everyone soon falls far below the rest.
    top = max(curve["ci_upper"].max(), curve["everyone"].max(), 0)
    bottom = min(curve["ci_lower"].min(), curve["everyone"].iloc[0], 0)
    if top > bottom:
        ax.set_ylim(bottom - 0.3 * (top - bottom), top + 0.05 * (top - bottom))
    _scaled(ax, outcome)
    unit = "" if outcome.has_intervals else " (points)"
    x = f"Least benefit that is worth treating for{unit}"
    return figures.finish(ax, "Decision curve", x, f"Net benefit{unit}", columns=3)


def _scaled(ax: Axes, outcome: Outcome) -> Presenter:
    presenter = presenter_for(outcome)
    presenter.scale(ax.xaxis)
    presenter.scale(ax.yaxis)
    return presenter


def _equality(ax: Axes, predicted: pd.Series) -> None:
    if len(predicted):
        middle = predicted.median()
        ax.axline((middle, middle), slope=1, label="Ideal", **REFERENCE)
