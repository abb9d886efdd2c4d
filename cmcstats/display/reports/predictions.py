"""Reports that score predictions against what is known."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cmcstats.display import small_cells
from cmcstats.display.plots import checks
from cmcstats.display.reports.report import Report
from cmcstats.display.tables import Table
from cmcstats.display.wording import Names, ends, level, number, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RISKS = ["predicted", "observed", "ci_lower", "ci_upper"]


def coverage_report(
    frame: pd.DataFrame, calibration: pd.DataFrame, names: Names, by: str | None, *, held_out: bool
) -> Report:
    labels = ["target", *["group"] * (by is not None)]
    shares = small_cells.without_small_means(frame, ["coverage", "ci_lower", "ci_upper", "width"])
    risks = small_cells.without_small_means(calibration, _RISKS)
    scale = shares["width"][np.isfinite(shares["width"])].max()
    rows = [
        (
            *(str(row[name]) for name in labels),
            level(1 - row["nominal"]),
            *(percent(row[name]) for name in ("coverage", "ci_lower", "ci_upper")),
            number(row["width"], scale),
            small_cells.shown(row["n"]),
        )
        for row in shares.to_dict("records")
    ]
    header = [
        "target",
        *[by or ""] * (by is not None),
        "nominal",
        "coverage",
        *ends(0.05),
        "width",
        "n",
    ]
    tables = [Table("Share of values inside their prediction intervals", header, rows, len(labels))]
    notes = [f"The ends are 95% binomial intervals. Contrast: {names.contrast}."]
    if "effect" not in set(frame["target"]):
        notes.append("Nobody's effect is observed, so the coverage of effects cannot be measured.")
    draw: Callable[..., Figure] = partial(checks.coverage, shares, names, by)
    if names.binary and len(calibration):
        tables.insert(0, _calibration_table(risks, by))
        notes.append("Intervals on 0 and 1 mostly over-cover, so judge the risks by calibration.")
        draw = partial(checks.calibration, risks, names)
    elif held_out and by is None:
        notes.append("Overall coverage is near nominal almost by design: try by= or newdata too.")
    notes.append(small_cells.note_on_means(frame, *[calibration] * names.binary))
    where = "held-out people" if held_out else "new data"
    title = f"Coverage for {names.outcome}, on {where}"
    return Report(title, tables, notes, frame, draw, calibration=calibration)


def _calibration_table(frame: pd.DataFrame, by: str | None) -> Table:
    rows = [
        (
            row["target"],
            str(row["group"]),
            *(number(row[name]) for name in _RISKS),
            small_cells.shown(row["n"]),
        )
        for row in frame.to_dict("records")
    ]
    header = ["arm", by or "fifth of risk", "predicted", "observed", *ends(0.05), "n"]
    return Table("Calibration of the risks", header, rows, 2)


def comparison_report(
    frame: pd.DataFrame, names: Names, alpha: float, *, has_truth: bool
) -> Report:
    scale = frame["width"][np.isfinite(frame["width"])].min() / 4
    shares = ["coverage", "ci_lower", "ci_upper"]
    sizes = ["width", "rmse", "crps", *["effect_width"] * (not has_truth)]
    rows = [
        (
            str(name),
            *(percent(row[n]) for n in shares),
            *(number(row[n], scale) for n in sizes),
            f"{row['n']:.0f}",
        )
        for name, row in frame.iterrows()
    ]
    header = [
        "",
        "coverage",
        *ends(0.05),
        "width",
        "RMSE",
        "CRPS",
        *["effect width"] * (not has_truth),
        "n",
    ]
    subject = "true individual effects" if has_truth else "observed outcomes"
    notes = [
        "No true effects were given, so this compares what can be observed: each person's own "
        "outcome, and the width of the effect's interval. It cannot show which fit covers "
        "effects. Meta-learners predict no outcomes." * (not has_truth),
        "Lower is better for the error of the expected value (RMSE) and of the whole distribution "
        "(CRPS), which not every method gives. Compare widths only at like coverage.",
        "The fits are judged on different people." * (frame["n"].nunique() > 1),
    ]
    table = Table(f"{level(alpha)} prediction intervals against {subject}", header, rows)
    draw = partial(checks.comparison, frame, alpha, subject)
    return Report(f"Comparison of fits for {names.outcome}", [table], notes, frame, draw)


def order_report(frame: pd.DataFrame, kind: str) -> Report:
    scale = frame["true_score"].abs().max()
    shown = frame[frame["level"].isin([0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99])]
    rows = [
        (level(1 - at), number(pseudo, scale), number(true, scale), "yes" if holds else "no")
        for at, pseudo, true, holds in shown.itertuples(index=False)
    ]
    failing = frame["level"][~frame["holds"]]
    verdict = "The order holds at every level from 1% to 99%."
    if len(failing):
        verdict = f"The highest level at which the order fails is {level(1 - failing.max())}."
    table = Table(
        "Quantiles of the scores", ["level", "pseudo-outcome", "true effect", "holds"], rows
    )
    notes = [
        verdict,
        "Intervals cover true effects at levels where the pseudo-outcome's score is larger.",
    ]
    title = f"Stochastic order of the {kind}-learner's conformity scores"
    return Report(title, [table], notes, frame, partial(checks.score_order, frame, kind))
