"""Several groupings in one table, and one forest plot with the numbers beside it."""

import textwrap
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display import figures, small_cells
from cmcstats.display.figures import BLUE, INK, REFERENCE, Axes, Figure
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import ci, plot_label, pvalue, with_interval
from cmcstats.fitting.fit import Fit
from cmcstats.reports.flow import has_masked_loss
from cmcstats.reports.subgroups import SubgroupReport, subgroup_effects

# In inches.
_CHARACTER = 0.075
_ROW = 0.24
_FOREST = 2.4
# The forest stands after this many columns of text.
_BEFORE = 3


class ForestReport(Report):
    """`pvalue` and `ratio_pvalue` have each grouping's test of interaction."""

    def __init__(self, fit: Fit, parts: dict[str, SubgroupReport], alpha: float) -> None:
        self._outcome = fit.outcome
        self._headings = fit.cohort.arm_headings
        self._parts = parts
        self._alpha = alpha
        frames = [
            part.frame.assign(interaction_pvalue=part.pvalue).assign(by=name)
            for name, part in parts.items()
        ]
        frame = pd.concat(frames, ignore_index=True)
        self.frame = frame[["by", *frame.columns.drop("by")]]
        self.pvalue = pd.Series({name: part.pvalue for name, part in parts.items()})
        self.ratio_pvalue = pd.Series({name: part.ratio_pvalue for name, part in parts.items()})
        self._overall = subgroup_effects(
            fit.scores, [("Everyone", np.arange(len(fit.study)))], alpha
        )[0]
        self._has_events = "events_treated" in frame and not (
            fit.has_masked_counts or has_masked_loss(fit.study)
        )
        header = self._header()
        self._rows = list(self._lines())
        notes = [
            f"P tests whether the {fit.outcome.words.effect} differs between the groups, with no "
            "allowance for the several tests. Read it before any one row.",
            f"Contrast: {fit.outcome.contrast}.",
            "n counts people with an outcome."
            if self._has_events and any(fit.study.n_lost)
            else "",
            *dict.fromkeys(note for part in parts.values() for note in part.cautions),
        ]
        table = Table("", header, [cells for cells, _ in self._rows])
        super().__init__(f"{fit.outcome.effect_axis}, by subgroup", [table], notes)

    def plot(self, ax: Axes | None = None) -> Figure:
        header = [textwrap.fill(text, 16, break_long_words=False) for text in self._header()]
        columns = zip(header, *(cells for cells, _ in self._rows), strict=True)
        widths = [
            _CHARACTER * (2 + max(len(line) for c in column for line in c.split("\n")))
            for column in columns
        ]
        widths.insert(_BEFORE, _FOREST)
        depth = 0.7 * max(text.count("\n") + 1 for text in header) + 0.3
        edges = np.r_[0, np.cumsum(widths)] / sum(widths)
        n_rows = len(self._rows)
        ax = figures.axes(ax, 1.0 + _ROW * (n_rows + depth), sum(widths) + 0.2)
        ax.set_axis_off()
        top = n_rows / (n_rows + depth)
        forest = ax.inset_axes(
            (edges[_BEFORE] + 0.015, 0, edges[_BEFORE + 1] - edges[_BEFORE] - 0.03, top)
        )
        forest.set_facecolor("none")
        forest.set_ylim(n_rows - 0.3, -0.7)
        write = partial(ax.text, transform=_blended(ax, forest), fontsize=9)
        places = [edges[0], *np.delete((edges[:-1] + edges[1:]) / 2, _BEFORE)[1:]]
        sides = ["left"] + ["center"] * (len(places) - 1)
        for place, side, text in zip(places, sides, header, strict=True):
            write(
                place,
                -0.9,
                "\n".join(map(plot_label, text.split("\n"))),
                ha=side,
                va="bottom",
                fontweight="bold",
            )
        ax.plot([0, 1], [top, top], color=INK, linewidth=0.8, transform=ax.transAxes, clip_on=False)
        for line, (cells, row) in enumerate(self._rows):
            weight = "normal" if cells[0].startswith(" ") else "bold"
            for column, (place, side, text) in enumerate(zip(places, sides, cells, strict=True)):
                write(
                    place,
                    line,
                    plot_label(text),
                    ha=side,
                    va="center",
                    fontweight="normal" if column else weight,
                )
            if row is not None:
                forest.hlines(line, row["ci_lower"], row["ci_upper"], BLUE if line else INK)
                forest.plot(
                    row["estimate"],
                    line,
                    "s" if line else "D",
                    color=BLUE if line else INK,
                    markersize=5,
                )
        forest.axvline(self._overall["estimate"].iloc[0], color=INK, linestyle=":", linewidth=0.9)
        forest.axvline(0, **REFERENCE)
        forest.set_yticks([])
        forest.spines["left"].set_visible(False)
        forest.tick_params(labelsize=9)
        figure = figures.finish(forest, "", self._outcome.effect_axis, "")
        forest.locator_params(axis="x", nbins=4)
        return figure

    def _header(self) -> list[str]:
        counts = "events/n" if self._has_events else "n"
        arms = [f"{self._headings[arm]}, {counts}" for arm in (TREATED, CONTROL)]
        effect = f"{self._outcome.words.effect} ({ci(self._alpha)})"
        return ["Subgroup", *arms, effect, "P for interaction"]

    def _lines(self) -> Iterator[tuple[list[str], dict | None]]:
        """The cells of each line, and any row of numbers that it draws."""
        scale = 10 * self._overall["std_err"].iloc[0]
        for heading, part in (None, None), *((each.by, each) for each in self._parts.values()):
            if part is not None:
                yield [str(heading), "", "", "", pvalue(part.pvalue)], None
            frame = self._overall if part is None else part.frame
            counts = zip(
                *(self._counts(frame, ARMS[arm]) for arm in (TREATED, CONTROL)), strict=True
            )
            for row, cells in zip(frame.to_dict("records"), counts, strict=True):
                name = row["group"] if part is None else f"  {part.group_name(row['group'])}"
                effect = with_interval(row["estimate"], row["ci_lower"], row["ci_upper"], scale)
                yield [name, *cells, effect or "too few", ""], row

    def _counts(self, frame: pd.DataFrame, arm: str) -> list[str]:
        if not self._has_events:
            return small_cells.shown_parts(frame[f"n_{arm}"].tolist())
        events = frame[f"events_{arm}"]
        people = frame[f"with_outcome_{arm}"]
        sizes = small_cells.shown_parts(people.tolist())
        rest = people - events
        hidden = small_cells.hidden_parts(events.tolist()) | small_cells.hidden_parts(rest.tolist())
        cells = [
            small_cells.HIDDEN if hide else str(n) for n, hide in zip(events, hidden, strict=True)
        ]
        return [f"{cell}/{size}" for cell, size in zip(cells, sizes, strict=True)]


def _blended(across: Axes, down: Axes) -> Any:
    from matplotlib.transforms import blended_transform_factory

    return blended_transform_factory(across.transAxes, down.transData)
