"""From the rows that were given to the people with an outcome: in a table, and in words."""

import textwrap
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.data.cohort import Cohort
from cmcstats.data.study import ARMS, CONTROL, TREATED, Study
from cmcstats.display import figures
from cmcstats.display.figures import INK, Axes, Figure
from cmcstats.display.small_cells import FEWEST, HIDDEN, is_masked, shown, shown_parts
from cmcstats.display.wording import capitalised, plot_label
from cmcstats.errors import counted

# The height at which the diagram divides into the arms.
_FORK = 0.39


def flow_paragraph(cohort: Cohort) -> str:
    study = cohort.study
    given = _steps(cohort)[0]
    sizes = [str(rows.sum()) for rows in study.assigned]
    by_arm = _by_arm(cohort, sizes)
    if n_others := int((study.arm == study.n_arms).sum()):
        by_arm += f"; other arms: {n_others}"
    parts = [f"Of {given} people in the data, {len(study)} were analysed ({by_arm})."]
    parts += [f"We left out {people(count)} {why}." for why, count in _left_out(cohort).items()]
    if n_lost := sum(study.n_lost):
        lost = _by_arm(cohort, shown_parts(study.n_lost))
        parts.append(f"The outcome was missing for {people(n_lost)} ({lost}), who stayed in.")
    parts += [f"{name}: {fact}." for name, fact in _gaps(cohort).items() if fact]
    return " ".join(parts)


def draw_flow(cohort: Cohort, ax: Axes | None = None) -> Figure:
    study = cohort.study
    given, left_out = _steps(cohort)
    ax = figures.axes(ax, 3.4, 7.2)
    ax.set_axis_off()
    ax.set(xlim=(0, 1), ylim=(0.02 if any(study.n_lost) else 0.1, 1))

    def box(x: float, y: float, lines: list[str], width: int, side: str = "center") -> Any:
        text = "\n".join(textwrap.fill(plot_label(line), width) for line in lines)
        frame = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": INK}
        return ax.text(
            x, y, text, ha=side, va="top" if y < _FORK else "center", fontsize=9, bbox=frame
        )

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        ax.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": INK}, zorder=0)

    box(0.5, 0.94, [f"In the data: {given}"], 40)
    arrow((0.5, 0.94), (0.5, 0.585))
    if left_out:
        box(0.58, 0.74, [f"{step}: {count}" for step, count in left_out], 44, "left")
        arrow((0.5, 0.74), (0.572, 0.74))
    box(0.5, 0.52, [f"Analysed: {len(study)}"], 40)
    names = [
        f"{name}: {rows.sum()}"
        for name, rows in zip(cohort.arm_headings, study.assigned, strict=True)
    ]
    boxes = [[name] for name in names]
    for lines, n_lost, size in zip(boxes, shown_parts(study.n_lost), study.sizes, strict=True):
        if any(study.n_lost):
            lines += [f"No outcome: {n_lost}"]
            lines += [] if has_masked_loss(study) else [f"With an outcome: {size}"]
    if n_others := int((study.arm == study.n_arms).sum()):
        boxes.append([f"Other arms: {n_others}"])
    places = (np.arange(len(boxes)) + 0.5) / len(boxes)
    ax.plot([0.5, 0.5, np.nan, *places[[0, -1]]], [0.52, *[_FORK] * 4], color=INK, lw=1, zorder=0)
    for place, lines in zip(places, boxes, strict=True):
        arrow((place, _FORK + 0.008), (place, 0.285))
        box(place, 0.26, lines, 88 // len(boxes))
    return figures.finish(ax, "", "", "")


def _steps(cohort: Cohort) -> tuple[str, list[tuple[str, str]]]:
    """The rows that were given, and each reason for which any were left out."""
    counts = {capitalised(why): count for why, count in _left_out(cohort).items()}
    if n_dropped := cohort.flow.dropped.sum():
        counts["Dropped for missing values"] = n_dropped
    given = cohort.flow.given
    text = f"about {round(given, -1)}" if any(map(is_masked, counts.values())) else str(given)
    return text, [(step, shown(count)) for step, count in counts.items()]


def flow_facts(cohort: Cohort) -> dict[str, str]:
    """For the head of a summary."""
    study = cohort.study
    facts = {}
    n_seen = sum(study.sizes)
    n_lost = sum(study.n_lost)
    if has_masked_loss(study):
        sizes = [members.sum() for members in study.assigned]
        facts["People used"] = f"{sum(sizes)}{_in_brackets(cohort, sizes)}"
    else:
        having = " with an outcome" if n_lost else ""
        facts["People used"] = f"{n_seen}{having}{_in_brackets(cohort, study.sizes)}"
    if n_lost:
        lost = f"{shown(n_lost)}{_in_brackets(cohort, study.n_lost)}"
        facts["No outcome"] = f"{lost}; results are for all {len(study)}"
    if n_others := int((study.arm == study.n_arms).sum()):
        facts["Other arms"] = f"{n_others}; results are for all {len(study)}"
    left_out = ", ".join(f"{shown(count)} {why}" for why, count in _left_out(cohort).items())
    return facts | _gaps(cohort) | {"Left out": left_out}


def flow_sentences(cohort: Cohort) -> Iterator[str]:
    """For the methods paragraph."""
    flow = cohort.flow
    study = cohort.study
    if left_out := [f"{people(count)} {why}" for why, count in _left_out(cohort).items()]:
        yield f"We left out {' and '.join(left_out)}."
    if n_dropped := flow.dropped.sum():
        yield f"We dropped {people(n_dropped)} with missing values, in {_causes(cohort)}."
    if any(study.n_lost):
        where = " in these two arms" if (study.arm == study.n_arms).any() else ""
        yield f"The outcome was missing for {people(sum(study.n_lost))}{where}, who stayed in the"
        yield "population. We assumed that it was missing at random given the covariates and the"
        yield "arm, and weighted those with an outcome by the inverse of their modelled chance of"
        yield "having one."


def has_masked_loss(study: Study) -> bool:
    """Whether the number with an outcome would reveal a count that is masked."""
    return any(map(is_masked, study.n_lost))


def imputed(cohort: Cohort) -> str:
    counts = cohort.gaps.sum().sort_values(ascending=False, kind="stable")
    # Where nearly everyone lacks the value, the count reveals how many have it.
    n_known = cohort.covariates.groupby(cohort.study.arm).count()
    return _by_column(
        cohort, counts[counts > 0], hidden=n_known.columns[n_known.map(is_masked).any()]
    )


def people(count: int) -> str:
    return f"fewer than {FEWEST} people" if is_masked(count) else counted(count, "person", "people")


def _gaps(cohort: Cohort) -> dict[str, str]:
    dropped = ""
    if total := cohort.flow.dropped.sum():
        dropped = f"{shown(total)} ({_dropped_by_arm(cohort)}); missing {_causes(cohort)}"
    return {"Dropped": dropped, "Imputed": imputed(cohort)}


def _left_out(cohort: Cohort) -> dict[str, int]:
    flow = cohort.flow
    reasons = {
        "outside the subset": flow.outside_subset,
        "in other arms": flow.other_arms,
        "with weight 0": flow.zero_weight,
    }
    return {reason: count for reason, count in reasons.items() if count}


def _causes(cohort: Cohort) -> str:
    kept = cohort.covariates.columns if cohort.reader.impute else []
    counts = cohort.flow.missing.drop(kept, errors="ignore").sum(axis=1)
    return _by_column(cohort, counts.sort_values(ascending=False, kind="stable"))


def _dropped_by_arm(cohort: Cohort) -> str:
    *by_arm, unknown = shown_parts(cohort.flow.dropped.tolist())
    text = _by_arm(cohort, [by_arm[code] for code in cohort.codes])
    if len(by_arm) > len(cohort.codes):
        text += ", and others in the other arms"
    return text if unknown == "0" else f"{text}, {unknown} with no arm"


def _by_arm(cohort: Cohort, cells: Sequence[str]) -> str:
    if cohort.arm_headings == ARMS:
        return f"{cells[TREATED]} treated, {cells[CONTROL]} control"
    return "; ".join(f"{name}: {n}" for name, n in zip(cohort.arm_headings, cells, strict=True))


def _in_brackets(cohort: Cohort, counts: Sequence[int]) -> str:
    """With more than two arms, a table has them."""
    return "" if len(counts) > len(ARMS) else f" ({_by_arm(cohort, shown_parts(counts))})"


def _by_column(
    cohort: Cohort, counts: pd.Series, hidden: Container[str] = (), most: int = 8
) -> str:
    cells = {name: HIDDEN if name in hidden else shown(n) for name, n in counts[:most].items()}
    first = ", ".join(f"{cohort.label(name)} ({cell})" for name, cell in cells.items())
    return first + (f" and {len(counts) - most} more" if len(counts) > most else "")
