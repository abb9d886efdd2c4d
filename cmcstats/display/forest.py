"""A forest plot: a table, with panels of estimates between its columns."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, REFERENCE, Axes, Figure
from cmcstats.display.tables import PrintedTable
from cmcstats.display.wording import plot_label, with_minus

_POINTS = 9
# In inches.
_CHARACTER = 0.07
_ROW = 0.23
_PANEL = 1.45
_LONGEST_NAME = 26
# An interval is cut short this many typical widths from the typical estimate.
_FURTHEST = 2.0


@dataclass(frozen=True)
class Panel:
    """It stands before the table's `column`, and has a row of `ends` for each of the table's.

    Those are the estimate and its limits, or NaN. `sides` say what lies on each side of 0.
    """

    column: int
    ends: Floats
    sides: tuple[str, str]
    is_ratio: bool = False
    is_risk: bool = False


def draw_forest(
    table: PrintedTable, panels: Sequence[Panel], ax: Axes | None, *, has_overall: bool
) -> Figure:
    """If it `has_overall`, that is the first row, and a dotted line carries it down."""
    rows = [[_filled(name, _LONGEST_NAME), *rest] for name, *rest in table.rows]
    header = [
        _filled(text, max(10, *map(len, cells)))
        for text, *cells in zip(table.header, *rows, strict=True)
    ]
    widths = [_inches(column) for column in zip(header, *rows, strict=True)]
    slots = [panel.column + place for place, panel in enumerate(panels)]
    for slot in slots:
        widths.insert(slot, _PANEL)
    # The columns' edges are shares of the width. Heights are in rows.
    edges = np.r_[0, np.cumsum(widths)] / sum(widths)
    heights = np.array(list(map(_height, rows)))
    lines = heights.cumsum() - heights / 2
    body = heights.sum() + 0.4
    whole = body + _height(header)
    ax = figures.axes(ax, 0.9 + _ROW * whole, sum(widths) + 0.2)
    ax.set_axis_off()
    ax.set(xlim=(0, 1), ylim=(body - 0.2, body - 0.2 - whole))
    ax.axhline(-0.2, color=INK, linewidth=0.8)

    write = partial(ax.text, fontsize=_POINTS, in_layout=False)
    centres = np.delete((edges[:-1] + edges[1:]) / 2, slots)
    for column, (title, *cells) in enumerate(zip(header, *rows, strict=True)):
        x, side = (centres[column], "center") if column else (0, "left")
        write(x, -0.4, _escaped(title), ha=side, va="bottom", fontweight="bold")
        for line, text in zip(lines, cells, strict=True):
            is_bold = has_overall and not column and not text.startswith(" ")
            write(x, line, _escaped(text), ha=side, va="center", fontweight=400 + 300 * is_bold)
    for slot, panel in zip(slots, panels, strict=True):
        width = edges[slot + 1] - edges[slot]
        inset = ax.inset_axes((edges[slot] + 0.04 * width, 0, 0.92 * width, body / whole))
        inset.set_ylim(body - 0.2, -0.2)
        _draw_panel(inset, panel, lines, has_overall=has_overall)
    return figures.finish(ax, "", "", "")


def _draw_panel(ax: Axes, panel: Panel, lines: Floats, *, has_overall: bool) -> None:
    to_axis = np.exp if panel.is_ratio else np.positive
    ends = np.log(panel.ends) if panel.is_ratio else panel.ends
    low, high = _view(ends[~np.isnan(ends[:, 0])])
    for place, (line, own) in enumerate(zip(lines, ends, strict=True)):
        marker, colour = ("D", INK) if has_overall and not place else ("s", BLUE)
        estimate, lower, upper = own
        ax.plot(to_axis(np.clip([lower, upper], low, high)), [line, line], color=colour)
        ax.plot(to_axis(estimate), line, marker, color=colour, markersize=4.5)
        for is_cut, edge, arrow in (lower < low, low, "<"), (upper > high, high, ">"):
            if is_cut:
                ax.plot(to_axis(edge), line, arrow, color=colour, markersize=4, clip_on=False)
    if has_overall:
        ax.axvline(to_axis(ends[0, 0]), color=INK, linestyle=":", linewidth=0.9)
    ax.axvline(to_axis(0), **REFERENCE)
    if panel.is_ratio:
        figures.as_ratios(ax, "x", np.exp(low), np.exp(high))
    else:
        ax.set_xlim(low, high)
        if panel.is_risk:
            figures.in_hundredths(ax.xaxis)
        ax.locator_params(axis="x", nbins=4)
    ax.set(facecolor="none", yticks=[])
    ax.spines[["left", "top", "right"]].set_visible(False)
    ax.tick_params(labelsize=_POINTS - 1)
    left, right = panel.sides
    for text, shift, side in (f"\u2190 {left}", -4, "right"), (f"{right} \u2192", 4, "left"):
        ax.annotate(
            _escaped(_filled(text, 15)),
            (to_axis(0), 0),
            (shift, -19),
            xycoords=ax.get_xaxis_transform(),
            textcoords="offset points",
            ha=side,
            va="top",
            fontsize=_POINTS - 1,
        )


def _view(ends: Floats) -> tuple[float, float]:
    """A range that holds 0 and the usual intervals, so that one wide row cannot squash the rest."""
    if not len(ends):
        return -1.0, 1.0
    widths = ends[:, 2] - ends[:, 1]
    reach = _FURTHEST * np.median(widths)
    usual = ends[widths <= 1.5 * reach]
    middle = np.median(ends[:, 0])
    low = min(0, usual.min(), max(ends.min(), middle - reach))
    high = max(0, usual.max(), min(ends.max(), middle + reach))
    # Each side of 0 needs room for its words.
    span = high - low or 1.0
    return min(low - span / 20, -span / 4), max(high + span / 20, span / 4)


def _filled(text: str, width: int) -> str:
    indent = " " * (len(text) - len(text.lstrip()))
    text = text.replace("% CI", "%\u00a0CI")
    return textwrap.fill(text, width, subsequent_indent=indent, break_long_words=False)


def _escaped(text: str) -> str:
    return "\n".join(map(plot_label, with_minus(text).split("\n")))


def _height(cells: Sequence[str]) -> float:
    return 0.3 + 0.7 * max(text.count("\n") + 1 for text in cells)


def _inches(cells: Sequence[str]) -> float:
    """The width of a column, with a margin."""
    return _CHARACTER * (2.5 + max(len(line) for cell in cells for line in cell.split("\n")))
