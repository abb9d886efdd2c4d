"""From the rows that were given to the people with an outcome: in words, and in a diagram.

A total is made of its printed parts, so that masking leaves no small count to subtraction.
"""

import textwrap
from collections.abc import Sequence
from typing import cast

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
    join,
    join_with_and,
    parts_of_total,
    phrase,
    render,
    total_of,
)
from cmcstats.display.wording import joined, plot_label
from cmcstats.outcomes.outcome import Outcome

_MOST_COLUMNS_NAMED = 8
# The diagram's measures, in inches.
_WIDTH = 7.2
_LINE = 0.16
_GAP = 0.35


def flow_paragraph(cohort: Cohort) -> Text:
    """The report's paragraph on who was excluded and why, who was analysed, and who was lost."""
    study = cohort.study
    sizes = [Count(rows.sum()) for rows in study.assigned]
    by_arm = _named(cohort, sizes)
    if n_others := _n_in_other_arms(study):
        by_arm = phrase(by_arm, f"; other arms, {n_others}")
    by_arm = _bracketed(by_arm)
    sentences = [phrase(f"We analysed all {len(study)} participants", by_arm, ".")]
    if reasons := _exclusions(cohort):
        why = join_with_and([phrase(count, f" {reason}") for reason, count in reasons.items()])
        sentences = [
            phrase("Of ", _n_given(cohort), " people in the data, we excluded ", why, "."),
            phrase(f" We analysed the other {len(study)}", by_arm, "."),
        ]
    if any(study.n_lost):
        lost = [lost for _, lost in with_and_without_outcome(study)]
        sentences.append(phrase(" The outcome was missing for ", total_of(lost), " of these"))
        sentences.append(phrase(_bracketed(_named(cohort, lost)), ", who stayed in the analysis."))
    return phrase(*sentences)


def draw_flow(cohort: Cohort, ax: Axes | None = None, *, masked: bool) -> Figure:
    """The flow diagram of the participants."""

    def label(texts: Sequence[Text], width: int) -> str:
        lines = [plot_label(render(text, masked=masked)) for text in texts]
        return "\n".join(textwrap.fill(line, width, break_long_words=False) for line in lines)

    def height(text: str) -> float:
        return _LINE * (text.count("\n") + 1) + 0.14

    reasons = _exclusions(cohort)
    by_reason = [phrase("\u2022 ", count, f" {why}") for why, count in reasons.items()]
    excluded = label([phrase("Excluded: ", total_of(reasons.values())), *by_reason], 42)
    boxes = _arm_boxes(cohort)
    arms = [label(lines, 88 // len(boxes)) for lines in boxes]
    # The tops of the rows, downwards.
    aside = height("") + _GAP / 2
    analysed = aside + height(excluded) + _GAP / 2 if reasons else 0
    last = analysed + height("") + 1.5 * _GAP
    bottom = last + max(map(height, arms))
    ax = figures.axes(ax, bottom + 0.2, _WIDTH)
    ax.set_axis_off()
    ax.set(xlim=(0, 1), ylim=(bottom, -0.05))

    def box(x: float, top: float, text: str, side: str = "center") -> None:
        frame = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": INK}
        ax.text(x, top + 0.07, text, ha=side, va="top", fontsize=9, bbox=frame, in_layout=False)

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        look = {"arrowstyle": "->", "color": INK, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", end, start, arrowprops=look, zorder=0)

    if reasons:
        box(0.5, 0, label([phrase("In the data: ", _n_given(cohort))], 40))
        arrow((0.5, 0.1), (0.5, analysed))
        box(0.57, aside, excluded, "left")
        level = aside + height(excluded) / 2
        arrow((0.5, level), (0.56, level))
    box(0.5, analysed, f"Analysed: {len(cohort.study)}")
    places = (np.arange(len(arms)) + 0.5) / len(arms)
    fork = last - 0.8 * _GAP
    # A stem down to the fork and, after a break in the line, a bar across the arms.
    ax.plot(
        [0.5, 0.5, np.nan, *places[[0, -1]]], [analysed + 0.1, *[fork] * 4], INK, lw=1, zorder=0
    )
    for place, text in zip(places, arms, strict=True):
        arrow((place, fork), (place, last))
        box(place, last, text)
    return figures.finish(ax, "", "", "")


def flow_facts(cohort: Cohort) -> dict[str, str]:
    """The lines on people at the head of a summary, by title. Some may be empty."""
    study = cohort.study
    having = " with an outcome" if any(study.n_lost) else ""
    facts = {"People used": f"{sum(study.sizes)}{having}{_in_brackets(cohort, study.sizes)}"}
    for_all = f"; results are for all {len(study)}"
    if n_lost := sum(study.n_lost):
        facts["No outcome"] = f"{n_lost}{_in_brackets(cohort, study.n_lost)}{for_all}"
    if n_others := _n_in_other_arms(study):
        facts["Other arms"] = f"{n_others}{for_all}"
    flow = cohort.flow
    if n_dropped := flow.dropped.to_numpy().sum():
        counts = flow.dropped.sum().iloc[list(cohort.codes)].tolist()
        by_arm = _in_brackets(cohort, counts) if sum(counts) == n_dropped else ""
        kept = cohort.covariates.columns if cohort.reader.impute else []
        causes = _by_column(cohort, flow.missing.drop(kept, errors="ignore").sum(axis=1))
        facts["Dropped"] = f"{n_dropped}{by_arm}; missing {causes}"
    left_out = {
        "outside the subset": flow.outside_subset,
        "in other arms": flow.other_arms,
        "with weight 0": flow.zero_weight,
    }
    return facts | {
        "Imputed": _by_column(cohort, cohort.gaps.sum()),
        "Left out": ", ".join(f"{count} {why}" for why, count in left_out.items() if count),
    }


def with_and_without_outcome(study: Study) -> list[list[Count]]:
    """Those two counts, for each arm."""
    return list(map(parts_of_total, zip(study.sizes, study.n_lost, strict=True)))


def _n_in_other_arms(study: Study) -> int:
    """The people who are analysed, but are in neither of the two arms compared."""
    return int((study.arm == study.n_arms).sum())


def _n_given(cohort: Cohort) -> Count:
    return total_of([Count(len(cohort.study)), *_exclusions(cohort).values()])


def _exclusions(cohort: Cohort) -> dict[str, Count]:
    """The numbers who were left out, each under one reason."""
    flow = cohort.flow
    treatment = cohort.reader.treatment
    others = treatment.levels[treatment.n_coded :]
    criterion = f" ({cohort.label.in_sentence(flow.subset)})" if flow.subset else ""
    reasons = {
        f"outside the inclusion criteria{criterion}": Count(flow.outside_subset),
        "in another arm": Count(flow.other_arms),
        "with a sampling weight of 0": Count(flow.zero_weight),
    }
    if 0 < len(others) <= _MOST_COLUMNS_NAMED and flow.other_arms >= FEWEST:
        reasons[f"in another arm ({joined(others, 'or')})"] = reasons.pop("in another arm")
    # Table 1 has these by arm.
    by_column = [total_of(map(Count, by_arm)) for by_arm in flow.dropped.to_numpy()]
    for name, count in zip(flow.dropped.index[:_MOST_COLUMNS_NAMED], by_column, strict=False):
        reasons[f"with no value for {cohort.label.in_sentence(name)}"] = count
    reasons["with no value for another variable"] = total_of(by_column[_MOST_COLUMNS_NAMED:])
    return {reason: count for reason, count in reasons.items() if count.value}


def _arm_boxes(cohort: Cohort) -> list[list[Text]]:
    """The lines in each box of the diagram's last row."""
    study = cohort.study
    if study.dose is not None:
        [(seen, lost)] = with_and_without_outcome(study)
        return [[phrase("Outcome missing: ", lost), phrase("With an outcome: ", seen)]]
    boxes = []
    for heading, counts in zip(cohort.arm_headings, with_and_without_outcome(study), strict=True):
        seen, lost = counts
        lines: list[Text] = [f"{heading}: {seen.value + lost.value}"]
        if any(study.n_lost):
            lines += [phrase("Outcome missing: ", lost), phrase("With an outcome: ", seen)]
        boxes.append(lines)
    if n_others := _n_in_other_arms(study):
        boxes.append([f"Other arms: {n_others}"])
    return boxes


def _bracketed(text: Text) -> Text:
    return phrase(" (", text, ")") if text else ""


def _named(cohort: Cohort, counts: Sequence[Count]) -> Text:
    """Each arm's count. Empty for a dose, which has one arm."""
    names = cast(Outcome, cohort.study.outcome).arm_names
    if len(names) < len(ARMS):
        return ""
    return join("; ", [phrase(f"{name}, ", n) for name, n in zip(names, counts, strict=True)])


def _in_brackets(cohort: Cohort, counts: Sequence[int]) -> str:
    """Two arms' counts in brackets. Empty for more arms, whose counts are in a table."""
    if len(counts) != len(ARMS):
        return ""
    if cohort.arm_headings == ARMS:
        return f" ({counts[TREATED]} treated, {counts[CONTROL]} control)"
    named = zip(cohort.arm_headings, counts, strict=True)
    return f" ({'; '.join(f'{name}: {count}' for name, count in named)})"


def _by_column(cohort: Cohort, counts: pd.Series) -> str:
    """The first few columns with gaps, each with its count: "age (12), sex (7)"."""
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    named = [f"{cohort.label(name)} ({n})" for name, n in counts[:_MOST_COLUMNS_NAMED].items()]
    n_more = len(counts) - len(named)
    return ", ".join(named) + f" and {n_more} more" * bool(n_more)
