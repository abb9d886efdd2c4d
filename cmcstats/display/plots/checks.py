"""Plots that show whether a fit can be trusted."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.display.plots import style
from cmcstats.display.plots.style import BLUE, INK, REFERENCE, SERIES
from cmcstats.display.wording import Names, level
from cmcstats.inputs.study import ARMS, Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LOVE_ROWS = 40


def coverage(frame: pd.DataFrame, names: Names, by: str | None, ax: "Axes | None") -> "Figure":
    if by is not None:
        return _coverage_by_group(frame, names, by, ax)
    ax = style.axes(ax)
    ax.axline((0.5, 0.5), slope=1, **REFERENCE)
    for target, part in frame.sort_values("nominal").groupby("target"):
        look = style.series(target, names)
        bars = style.error_bars(part, "coverage")
        ax.errorbar(part["nominal"], part["coverage"], bars, markersize=4, linewidth=1, **look)
    title = f"Coverage for {names.outcome}"
    return style.finish(ax, title, "Nominal coverage", "Observed coverage, 95% interval", columns=3)


def _coverage_by_group(frame: pd.DataFrame, names: Names, by: str, ax: "Axes | None") -> "Figure":
    nominal = frame["nominal"].iloc[(frame["nominal"] - 0.9).abs().argmin()]
    frame = frame[frame["nominal"] == nominal]
    groups, targets = list(frame["group"].unique()), list(frame["target"].unique())
    ax = style.row_axes(ax, groups, len(targets))
    for place, target in enumerate(targets):
        part = frame[frame["target"] == target]
        rows = [
            groups.index(group) + 0.22 * (place - (len(targets) - 1) / 2) for group in part["group"]
        ]
        look = style.series(target, names)
        ax.errorbar(
            part["coverage"], rows, xerr=style.error_bars(part, "coverage"), linestyle="", **look
        )
    ax.axvline(nominal, **REFERENCE)
    title = f"Coverage of {level(1 - nominal)} prediction intervals"
    return style.finish(ax, title, "Observed coverage, 95% interval", by, columns=3)


def calibration(frame: pd.DataFrame, names: Names, ax: "Axes | None") -> "Figure":
    ax, middle = style.axes(ax), frame["predicted"].median()
    ax.axline((middle, middle), slope=1, **REFERENCE)
    for target, part in frame.groupby("target"):
        look = style.series(target, names)
        bars = style.error_bars(part, "observed")
        ax.errorbar(part["predicted"], part["observed"], bars, linestyle="", markersize=5, **look)
    what = f"risk of {names.outcome}" if names.binary else names.outcome
    return style.finish(
        ax, "Calibration of each arm", f"Predicted {what}", "Observed, 95% interval"
    )


def overlap(
    study: Study, propensity: Floats, limits: tuple[float, float], names: Names, ax: "Axes | None"
) -> "Figure":
    ax = style.axes(ax)
    top = 1 if propensity.max() > 0.25 else 2 * propensity.max()
    for arm, target in enumerate(ARMS):
        weights = study.row_weights[study.arm(arm)]
        shares, edges = np.histogram(propensity[study.arm(arm)], 40, (0, top), weights=weights)
        look = {k: v for k, v in style.series(target, names).items() if k != "marker"}
        ax.stairs(100 * shares / weights.sum() * (1 if arm else -1), edges, fill=True, **look)
    ax.axhline(0, color=INK, linewidth=0.8)
    ax.vlines(
        [limit for limit in limits if limit < top],
        *ax.get_ylim(),
        label="Flagged beyond",
        **REFERENCE,
    )
    ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    return style.finish(
        ax, "Overlap", f"Propensity for {names.arms[1]}", "Share of the arm (%)", columns=3
    )


def diagnostics(panels: Sequence[Callable[..., "Figure"]], ax: "Axes | None") -> "Figure":
    if ax is None:
        places = list(style.new_figure(10.5, 8).subplots(2, 2).flat)
    else:
        ax.set_axis_off()
        places = [ax.inset_axes((x, y, 0.4, 0.32)) for y in (0.66, 0.1) for x in (0.06, 0.6)]
    return [draw(ax=place) for draw, place in zip(panels, places, strict=True)][-1]


def love(frame: pd.DataFrame, ax: "Axes | None") -> "Figure":
    gaps = frame[["smd_before", "smd_after"]].abs()
    kept = gaps.max(axis=1).nlargest(_MOST_LOVE_ROWS).index
    order = gaps.loc[kept, "smd_before"].sort_values(ascending=False).index
    named, rows = frame.loc[order, ["variable", "level"]].to_numpy(), range(len(order))
    ax = style.row_axes(ax, [f"{name}: {label}" if label else name for name, label in named])
    before, after = gaps.loc[order].to_numpy().T
    ax.plot(before, rows, linestyle="", label="Before weighting", **SERIES["control"])
    ax.plot(after, rows, linestyle="", label="After weighting", **SERIES["treated"])
    ax.axvline(0.1, **REFERENCE)
    ax.set_xlim(left=0)
    title = "Balance" + f": the {len(order)} largest of {len(frame)}" * (len(order) < len(frame))
    return style.finish(ax, title, "Absolute standardised mean difference", "")


def comparison(frame: pd.DataFrame, alpha: float, subject: str, ax: "Axes | None") -> "Figure":
    widths = frame["width"].map(lambda width: "" if np.isnan(width) else f" (width {width:.3g})")
    ax = style.row_axes(ax, [f"{name}{width}" for name, width in widths.items()])
    bars = style.error_bars(frame, "coverage")
    ax.errorbar(frame["coverage"], range(len(frame)), xerr=bars, fmt="o", color=BLUE)
    ax.axvline(1 - alpha, label="Nominal", **REFERENCE)
    title = f"{level(alpha)} prediction intervals"
    return style.finish(ax, title, f"Coverage of {subject}, 95% interval", "")


def score_order(frame: pd.DataFrame, kind: str, ax: "Axes | None") -> "Figure":
    ax = style.axes(ax)
    ax.plot(frame["true_score"], frame["level"], color=INK, linestyle="--", label="True effect")
    ax.plot(frame["pseudo_score"], frame["level"], color=BLUE, label="Pseudo-outcome")
    return style.finish(ax, f"Scores of the {kind}-learner", "Conformity score", "Cumulative share")
