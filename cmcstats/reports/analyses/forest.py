"""Several groupings in one table, and one forest plot with the numbers beside it."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, REFERENCE, Axes, Figure
from cmcstats.display.small_cells import (
    Count,
    Text,
    parts_of_total,
    parts_to_hide,
    phrase,
    revealing,
)
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import ci, plot_label, pvalue, with_interval
from cmcstats.fitting.fit import Fit
from cmcstats.reports.analyses.subgroups import SubgroupReport, subgroup_effects
from cmcstats.reports.disclosure import has_small_event_count, has_small_loss
from cmcstats.reports.kinds import presenter_for

# In inches.
_CHARACTER = 0.075
_ROW = 0.24
_FOREST = 2.4
# The forest stands after this many columns of text.
_FOREST_COLUMN = 3

# The cells of a line of the table, and the row of numbers that it draws. A heading has none.
_Line = tuple[list[Text], dict | None]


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
        everyone = [("Everyone", np.arange(len(fit.study)))]
        self._overall, _ = subgroup_effects(fit.scores, everyone, alpha)
        self._has_events = "events_treated" in frame
        self._events_reveal = has_small_event_count(fit) or has_small_loss(fit.study)
        lines = list(self._lines())
        self._table = Table("", self._header(), [cells for cells, _ in lines])
        self._drawn = [row for _, row in lines]
        on_loss = "n counts people with an outcome." if any(fit.study.n_lost) else ""
        presenter = presenter_for(fit.outcome)
        effect = presenter.words.effect
        notes = [
            f"P tests whether the {effect} differs between the groups, with no "
            "allowance for the several tests. Read it before any one row.",
            f"Contrast: {presenter.contrast}.",
            self._with_events(on_loss, otherwise=""),
            *dict.fromkeys(note for part in parts.values() for note in part.cautions),
        ]
        super().__init__(f"{presenter.effect_axis}, by subgroup", [self._table], notes)

    def plot(self, ax: Axes | None = None, *, masked: bool = False) -> Figure:
        table = self._table.render(masked=masked)
        header = [textwrap.fill(text, 16, break_long_words=False) for text in table.header]
        widths = [_inches(column) for column in zip(header, *table.rows, strict=True)]
        widths.insert(_FOREST_COLUMN, _FOREST)
        # The columns' edges, as shares of the width. The header's height is in rows.
        edges = np.r_[0, np.cumsum(widths)] / sum(widths)
        header_height = 0.7 * max(text.count("\n") + 1 for text in header) + 0.3
        n_rows = len(table.rows)
        ax = figures.axes(ax, 1.0 + _ROW * (n_rows + header_height), sum(widths) + 0.2)
        ax.set_axis_off()
        top = n_rows / (n_rows + header_height)
        ax.plot([0, 1], [top, top], color=INK, linewidth=0.8, transform=ax.transAxes, clip_on=False)

        left = edges[_FOREST_COLUMN]
        right = edges[_FOREST_COLUMN + 1]
        forest = ax.inset_axes((left + 0.015, 0, right - left - 0.03, top))
        forest.set_facecolor("none")
        forest.set_ylim(n_rows - 0.3, -0.7)
        _write_cells(ax, forest, edges, header, table.rows)
        return self._draw_estimates(forest)

    def _draw_estimates(self, forest: Axes) -> Figure:
        for line, row in enumerate(self._drawn):
            if row is None:
                continue
            is_everyone = line == 0
            colour = INK if is_everyone else BLUE
            marker = "D" if is_everyone else "s"
            forest.hlines(line, row["ci_lower"], row["ci_upper"], colour)
            forest.plot(row["estimate"], line, marker, color=colour, markersize=5)
        forest.axvline(self._overall["estimate"].iloc[0], color=INK, linestyle=":", linewidth=0.9)
        forest.axvline(0, **REFERENCE)
        forest.set_yticks([])
        forest.spines["left"].set_visible(False)
        forest.tick_params(labelsize=9)
        figure = figures.finish(forest, "", presenter_for(self._outcome).effect_axis, "")
        forest.locator_params(axis="x", nbins=4)
        return figure

    def _with_events(self, text: Text, otherwise: Text) -> Text:
        """`text` where events are shown. There may be none, and masking may leave them out."""
        if not self._has_events:
            return otherwise
        return revealing(text, when=self._events_reveal, instead=otherwise)

    def _header(self) -> list[Text]:
        counts = self._with_events("events/n", otherwise="n")
        arms = [phrase(f"{self._headings[arm]}, ", counts) for arm in (TREATED, CONTROL)]
        effect = f"{presenter_for(self._outcome).words.effect} ({ci(self._alpha)})"
        return ["Subgroup", *arms, effect, "P for interaction"]

    def _lines(self) -> Iterator[_Line]:
        """The line for everyone, and then each grouping's heading and groups."""
        yield from self._group_lines(self._overall, ["Everyone"])
        for part in self._parts.values():
            yield [str(part.by), "", "", "", pvalue(part.pvalue)], None
            names = [f"  {part.group_name(group)}" for group in part.frame["group"]]
            yield from self._group_lines(part.frame, names)

    def _group_lines(self, frame: pd.DataFrame, names: list[str]) -> Iterator[_Line]:
        scale = 10 * self._overall["std_err"].iloc[0]
        treated = self._counts(frame, ARMS[TREATED])
        control = self._counts(frame, ARMS[CONTROL])
        for group, row in enumerate(frame.to_dict("records")):
            effect = with_interval(row["estimate"], row["ci_lower"], row["ci_upper"], scale)
            yield [names[group], treated[group], control[group], effect or "too few", ""], row

    def _counts(self, frame: pd.DataFrame, arm: str) -> list[Text]:
        """An arm's cell for each group: its events over its people, or its people alone."""
        assigned = parts_of_total(frame[f"n_{arm}"].tolist())
        if not self._has_events:
            return assigned
        events = frame[f"events_{arm}"]
        people = frame[f"with_outcome_{arm}"]
        sizes = parts_of_total(people.tolist())
        reveals = parts_to_hide(events.tolist()) | parts_to_hide((people - events).tolist())
        cells = []
        for group, count in enumerate(events):
            fraction = phrase(revealing(Count(count), when=reveals[group]), "/", sizes[group])
            cells.append(self._with_events(fraction, otherwise=assigned[group]))
        return cells


def _inches(cells: Sequence[str]) -> float:
    """The width of a column, with a margin of two characters."""
    longest = max(len(line) for cell in cells for line in cell.split("\n"))
    return _CHARACTER * (2 + longest)


def _write_cells(
    ax: Axes, forest: Axes, edges: Floats, header: list[str], rows: Sequence[Sequence[str]]
) -> None:
    """Write the table across `ax`, with each row level with its line of the `forest`."""
    from matplotlib.transforms import blended_transform_factory

    transform = blended_transform_factory(ax.transAxes, forest.transData)
    write = partial(ax.text, transform=transform, fontsize=9)
    centres = np.delete((edges[:-1] + edges[1:]) / 2, _FOREST_COLUMN)
    places = [edges[0], *centres[1:]]
    sides = ["left"] + ["center"] * (len(places) - 1)
    for place, side, text in zip(places, sides, header, strict=True):
        label = "\n".join(map(plot_label, text.split("\n")))
        write(place, -0.9, label, ha=side, va="bottom", fontweight="bold")
    for line, cells in enumerate(rows):
        for column, text in enumerate(cells):
            is_heading = column == 0 and not text.startswith(" ")
            weight = "bold" if is_heading else "normal"
            label = plot_label(text)
            write(places[column], line, label, ha=sides[column], va="center", fontweight=weight)
