"""Several groupings in one table, and one forest plot with the numbers beside it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.forest import Panel, draw_forest
from cmcstats.display.small_cells import Text, events_in_parts, parts_of_total, phrase, revealing
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import capitalised, ci, p_equals, ratio
from cmcstats.fitting.fit import Fit
from cmcstats.reports.analyses.subgroups import ENDS, SubgroupReport, relative_columns
from cmcstats.reports.disclosure import has_small_event_count, has_small_loss
from cmcstats.reports.kinds import presenter_for, units_of

# The cells of a line of the table, and the row of numbers that it draws. A heading's is empty.
_Line = tuple[list[Text], dict]


class ForestReport(Report):
    """`pvalue`, `ratio_pvalue` and `relative_pvalue` have each grouping's tests of interaction."""

    def __init__(self, fit: Fit, parts: dict[str, SubgroupReport], alpha: float) -> None:
        presenter = presenter_for(fit.outcome)
        self._outcome = fit.outcome
        self._units = units_of(fit)
        frames = [
            part.frame.assign(interaction_pvalue=part.pvalue).assign(by=name)
            for name, part in parts.items()
        ]
        frame = pd.concat(frames, ignore_index=True)
        self.frame = frame[["by", *frame.columns.drop("by")]]
        self.pvalue = pd.Series({name: part.pvalue for name, part in parts.items()})
        self.ratio_pvalue = pd.Series({name: part.ratio_pvalue for name, part in parts.items()})
        self.relative_pvalue = pd.Series({name: p.relative_pvalue for name, p in parts.items()})
        self.names = [part.by_in_sentence for part in parts.values()]
        self._has_events = "events_treated" in frame
        self._events_reveal = has_small_event_count(fit) or has_small_loss(fit.study)

        lines = list(self._group_lines(SubgroupReport.of_everyone(fit, alpha), ""))
        for part in parts.values():
            tests = [part.pvalue, *[part.relative_pvalue] * fit.outcome.has_ratio]
            cells = ["" if np.isnan(p) else p_equals(p) for p in tests]
            lines += [([str(part.by), "", "", *cells], {}), *self._group_lines(part, "  ")]
        self._drawn = pd.DataFrame([row for _, row in lines])
        counts = self._with_events("events/n", otherwise="n")
        arms = [phrase(f"{fit.cohort.arm_headings[arm]}, ", counts) for arm in (TREATED, CONTROL)]
        measures = [presenter.words.estimate_header]
        measures += [presenter.words.relative] * fit.outcome.has_ratio
        header = ["Subgroup", *arms, *(f"{capitalised(name)} ({ci(alpha)})" for name in measures)]
        self._table = Table("", header, [cells for cells, _ in lines])
        on_loss = "n counts people with an outcome." if any(fit.study.n_lost) else ""
        notes = [
            "Each p-value tests whether the effect differs between the groups, on that scale, with "
            "no allowance for the several tests. Read it before any one row.",
            f"Contrast: {presenter.contrast}.",
            self._with_events(on_loss, otherwise=""),
            *dict.fromkeys(note for part in parts.values() for note in part.cautions),
        ]
        super().__init__(f"Effect on {fit.outcome.name}, by subgroup", [self._table], notes)

    def plot(
        self, ax: Axes | None = None, *, masked: bool = False, sign: int | None = None
    ) -> Figure:
        """A `sign` of 1 says that higher outcomes are better, and so which arm a side favours."""
        outcome = self._outcome
        sides = presenter_for(outcome).sides(sign)
        panels = [Panel(3, self._drawn[ENDS].to_numpy(float), sides, is_risk=self._units.is_risk)]
        if outcome.has_ratio:
            ends = self._drawn[relative_columns(outcome)].to_numpy(float)
            panels.append(Panel(4, ends, presenter_for(outcome).ratio_sides(sign), is_ratio=True))
        return draw_forest(self._table.render(masked=masked), panels, ax, has_overall=True)

    def _with_events(self, text: Text, otherwise: Text) -> Text:
        """`text` where events are shown. There may be none, and masking may leave them out."""
        if not self._has_events:
            return otherwise
        return revealing(text, when=self._events_reveal, instead=otherwise)

    def _group_lines(self, part: SubgroupReport, indent: str) -> Iterator[_Line]:
        treated, control = (self._counts(part.frame, ARMS[arm]) for arm in (TREATED, CONTROL))
        for place, row in enumerate(part.frame.to_dict("records")):
            cells = [self._units.effect(*(row[name] for name in ENDS)) or "too few"]
            if self._outcome.has_ratio:
                cells.append(ratio(*(row[name] for name in relative_columns(self._outcome))))
            name = indent + part.group_name(row["group"])
            yield [name, treated[place], control[place], *cells], row

    def _counts(self, frame: pd.DataFrame, arm: str) -> list[Text]:
        """An arm's cell for each group: its events over its people, or its people alone."""
        assigned = parts_of_total(frame[f"n_{arm}"])
        if not self._has_events:
            return list(assigned)
        people = parts_of_total(frame[f"with_outcome_{arm}"])
        events = events_in_parts(frame[f"events_{arm}"].tolist(), people)
        return [
            self._with_events(phrase(count, "/", size), otherwise=instead)
            for count, size, instead in zip(events, people, assigned, strict=True)
        ]
