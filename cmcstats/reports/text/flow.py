"""From the rows that were given to the people with an outcome: in words, and in a diagram."""

import textwrap
from collections.abc import Container, Iterator, Sequence

import numpy as np
import pandas as pd

from cmcstats.data.cohort import Cohort
from cmcstats.data.study import ARMS, CONTROL, TREATED, Study
from cmcstats.display import figures
from cmcstats.display.figures import INK, Axes, Figure
from cmcstats.display.small_cells import (
    FEWEST,
    Count,
    Text,
    is_small,
    join,
    parts_of_total,
    phrase,
    render,
    revealing,
)
from cmcstats.display.wording import capitalised, plot_label
from cmcstats.errors import counted
from cmcstats.reports.disclosure import has_small_loss

# The height at which the diagram divides into the arms.
_FORK = 0.39
_MOST_COLUMNS_NAMED = 8


def flow_paragraph(cohort: Cohort) -> Text:
    """The report's paragraph on who was analysed, left out, lost, dropped and imputed."""
    study = cohort.study
    by_arm = _by_arm(cohort, [str(rows.sum()) for rows in study.assigned])
    if n_others := _n_in_other_arms(study):
        by_arm = phrase(by_arm, f"; other arms: {n_others}")
    analysed = phrase(f"{len(study)} were analysed (", by_arm, ")")
    sentences = [phrase("Of ", _n_given(cohort), " people in the data, ", analysed, ".")]
    for why, count in _left_out(cohort).items():
        sentences.append(phrase("We left out ", people(count), f" {why}."))
    if n_lost := sum(study.n_lost):
        lost = phrase(people(n_lost), " (", _by_arm(cohort, parts_of_total(study.n_lost)), ")")
        sentences.append(phrase("The outcome was missing for ", lost, ", who stayed in."))
    sentences += [phrase(f"{name}: ", fact, ".") for name, fact in _gaps(cohort).items() if fact]
    return join(" ", sentences)


def draw_flow(cohort: Cohort, ax: Axes | None = None, *, masked: bool) -> Figure:
    """The flow diagram of the participants."""
    study = cohort.study
    ax = figures.axes(ax, 3.4, 7.2)
    ax.set_axis_off()
    ax.set(xlim=(0, 1), ylim=(0.02 if any(study.n_lost) else 0.1, 1))

    def box(x: float, y: float, texts: Sequence[Text], width: int, side: str = "center") -> None:
        lines = [render(text, masked=masked) for text in texts]
        label = "\n".join(textwrap.fill(plot_label(line), width) for line in lines if line)
        frame = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": INK}
        ax.text(x, y, label, ha=side, va="top" if y < _FORK else "center", fontsize=9, bbox=frame)

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        ax.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": INK}, zorder=0)

    box(0.5, 0.94, [phrase("In the data: ", _n_given(cohort))], 40)
    arrow((0.5, 0.94), (0.5, 0.585))
    if exclusions := _exclusions(cohort):
        box(0.58, 0.74, [phrase(f"{why}: ", Count(n)) for why, n in exclusions.items()], 44, "left")
        arrow((0.5, 0.74), (0.572, 0.74))
    box(0.5, 0.52, [f"Analysed: {len(study)}"], 40)
    boxes = _arm_boxes(cohort)
    places = (np.arange(len(boxes)) + 0.5) / len(boxes)
    # A stem down to the fork and, after a break in the line, a bar across the arms.
    ax.plot([0.5, 0.5, np.nan, *places[[0, -1]]], [0.52, *[_FORK] * 4], color=INK, lw=1, zorder=0)
    for place, lines in zip(places, boxes, strict=True):
        arrow((place, _FORK + 0.008), (place, 0.285))
        box(place, 0.26, lines, 88 // len(boxes))
    return figures.finish(ax, "", "", "")


def flow_facts(cohort: Cohort) -> dict[str, Text]:
    """The lines on people at the head of a summary, by title. Some may be empty."""
    study = cohort.study
    facts = {"People used": _people_used(cohort)}
    for_all = f"; results are for all {len(study)}"
    if n_lost := sum(study.n_lost):
        facts["No outcome"] = phrase(Count(n_lost), _in_brackets(cohort, study.n_lost), for_all)
    if n_others := _n_in_other_arms(study):
        facts["Other arms"] = f"{n_others}{for_all}"
    left_out = [phrase(Count(count), f" {why}") for why, count in _left_out(cohort).items()]
    return facts | _gaps(cohort) | {"Left out": join(", ", left_out)}


def flow_sentences(cohort: Cohort) -> Iterator[Text]:
    """The methods' sentences on people who were left out, dropped or lost."""
    study = cohort.study
    if left_out := [phrase(people(count), f" {why}") for why, count in _left_out(cohort).items()]:
        yield phrase("We left out ", join(" and ", left_out), ".")
    if n_dropped := cohort.flow.dropped.sum():
        causes = _causes_of_dropping(cohort)
        yield phrase("We dropped ", people(n_dropped), " with missing values, in ", causes, ".")
    if n_lost := sum(study.n_lost):
        where = " in these two arms" if _n_in_other_arms(study) else ""
        yield phrase("The outcome was missing for ", people(n_lost), f"{where}, who stayed in the")
        yield "population. We assumed that it was missing at random given the covariates and the"
        yield "arm, and weighted those with an outcome by the inverse of their modelled chance of"
        yield "having one."


def imputed(cohort: Cohort) -> Text:
    """The imputed covariates with their numbers of gaps, as "age (12), sex (7)". May be empty."""
    counts = cohort.gaps.sum().sort_values(ascending=False, kind="stable")
    # Where nearly everyone lacks the value, the count reveals how many have it.
    n_known = cohort.covariates.groupby(cohort.study.arm).count()
    rarely_known = n_known.columns[n_known.map(is_small).any()]
    return _by_column(cohort, counts[counts > 0], hidden=rarely_known)


def people(count: int, *, opens_sentence: bool = False) -> Text:
    """A count within a sentence: "12 people" or, when masked, "fewer than 5 people"."""
    few = f"fewer than {FEWEST} people"
    instead = capitalised(few) if opens_sentence else few
    return revealing(counted(count, "person", "people"), when=is_small(count), instead=instead)


def _n_in_other_arms(study: Study) -> int:
    """The people who are analysed, but are in neither of the two arms compared."""
    return int((study.arm == study.n_arms).sum())


def _n_given(cohort: Cohort) -> Text:
    """The number of rows given. Masking rounds it where it would reveal a small exclusion."""
    given = cohort.flow.given
    has_small = any(map(is_small, _exclusions(cohort).values()))
    return revealing(str(given), when=has_small, instead=f"about {round(given, -1)}")


def _left_out(cohort: Cohort) -> dict[str, int]:
    """The numbers left out by design, by reason."""
    flow = cohort.flow
    reasons = {
        "outside the subset": flow.outside_subset,
        "in other arms": flow.other_arms,
        "with weight 0": flow.zero_weight,
    }
    return {reason: count for reason, count in reasons.items() if count}


def _exclusions(cohort: Cohort) -> dict[str, int]:
    """The numbers left out or dropped, under the diagram's titles."""
    counts = {capitalised(why): count for why, count in _left_out(cohort).items()}
    if n_dropped := cohort.flow.dropped.sum():
        counts["Dropped for missing values"] = n_dropped
    return counts


def _arm_boxes(cohort: Cohort) -> list[list[Text]]:
    """The lines in each box of the diagram's last row."""
    study = cohort.study
    lost = parts_of_total(study.n_lost)
    boxes = []
    for arm, heading in enumerate(cohort.arm_headings):
        lines: list[Text] = [f"{heading}: {study.assigned[arm].sum()}"]
        if any(study.n_lost):
            with_outcome = f"With an outcome: {study.sizes[arm]}"
            lines.append(phrase("No outcome: ", lost[arm]))
            lines.append(revealing(with_outcome, when=has_small_loss(study), instead=""))
        boxes.append(lines)
    if n_others := _n_in_other_arms(study):
        boxes.append([f"Other arms: {n_others}"])
    return boxes


def _people_used(cohort: Cohort) -> Text:
    """Those with an outcome, or everyone assigned where that would reveal a small loss."""
    study = cohort.study
    having = " with an outcome" if any(study.n_lost) else ""
    with_outcome = phrase(f"{sum(study.sizes)}{having}", _in_brackets(cohort, study.sizes))
    sizes = [members.sum() for members in study.assigned]
    assigned = phrase(str(sum(sizes)), _in_brackets(cohort, sizes))
    return revealing(with_outcome, when=has_small_loss(study), instead=assigned)


def _gaps(cohort: Cohort) -> dict[str, Text]:
    """The facts on missing values, by title. Either may be empty."""
    dropped: Text = ""
    if total := cohort.flow.dropped.sum():
        by_arm = _dropped_by_arm(cohort)
        dropped = phrase(Count(total), " (", by_arm, "); missing ", _causes_of_dropping(cohort))
    return {"Dropped": dropped, "Imputed": imputed(cohort)}


def _causes_of_dropping(cohort: Cohort) -> Text:
    kept = cohort.covariates.columns if cohort.reader.impute else []
    counts = cohort.flow.missing.drop(kept, errors="ignore").sum(axis=1)
    return _by_column(cohort, counts.sort_values(ascending=False, kind="stable"))


def _dropped_by_arm(cohort: Cohort) -> Text:
    counts = cohort.flow.dropped.tolist()
    *by_arm, with_no_arm = parts_of_total(counts)
    parts = [_by_arm(cohort, [by_arm[code] for code in cohort.codes])]
    if len(by_arm) > len(cohort.codes):
        parts.append("and others in the other arms")
    if counts[-1]:
        parts.append(phrase(with_no_arm, " with no arm"))
    return join(", ", parts)


def _by_arm(cohort: Cohort, cells: Sequence[Text]) -> Text:
    if cohort.arm_headings == ARMS:
        return phrase(cells[TREATED], " treated, ", cells[CONTROL], " control")
    named = zip(cohort.arm_headings, cells, strict=True)
    return join("; ", [phrase(f"{name}: ", cell) for name, cell in named])


def _in_brackets(cohort: Cohort, counts: Sequence[int]) -> Text:
    """Two arms' counts in brackets. Empty for more arms, whose counts are in a table."""
    if len(counts) > len(ARMS):
        return ""
    return phrase(" (", _by_arm(cohort, parts_of_total(counts)), ")")


def _by_column(cohort: Cohort, counts: pd.Series, hidden: Container[str] = ()) -> Text:
    """The first few columns, each with its count. Masking hides the counts of the `hidden`."""
    named = [
        phrase(f"{cohort.label(name)} (", revealing(Count(count), when=name in hidden), ")")
        for name, count in counts[:_MOST_COLUMNS_NAMED].items()
    ]
    n_more = len(counts) - len(named)
    return phrase(join(", ", named), f" and {n_more} more" if n_more else "")
