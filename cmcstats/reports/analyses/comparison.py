"""Several fits' predictions, scored and set side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, weighted_mean
from cmcstats.data.sampling import Sampling
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, REFERENCE, Axes, Figure
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import ci, level, number, percent, percent_span
from cmcstats.estimation.averages import share_interval
from cmcstats.reports.analyses.coverage import SHARE_COLUMNS, Check

_CRPS_LEVELS = (np.arange(200) + 0.5) / 200
_LOSSES = {"width": "width", "rmse": "RMSE", "crps": "CRPS", "effect_width": "effect width"}


class ComparisonReport(Report):
    """A row for each fit's `score_checks`. They have `effect_width` if no truth was given."""

    def __init__(self, outcome: str, scores: dict[str, dict[str, float]], alpha: float) -> None:
        frame = pd.DataFrame.from_dict(scores, orient="index").rename_axis("fit")
        self.frame = frame
        self._alpha = alpha
        self._subject = "true individual effects"
        notes = []
        if "effect_width" in frame:
            self._subject = "observed outcomes"
            notes.append(
                "No true effects were given, so this compares what can be observed: each person's "
                "own outcome, and the width of the effect's interval. It cannot show which fit "
                "covers effects. Meta-learners predict no outcomes."
            )
        notes.append(
            "Lower is better for the error of the expected value (RMSE) and of the whole "
            "distribution (CRPS), which not every method gives. Compare widths only at like "
            "coverage."
        )
        if frame["n"].nunique() > 1:
            notes.append("The fits are judged on different people.")
        losses = {name: title for name, title in _LOSSES.items() if name in frame}
        scale = frame["width"][np.isfinite(frame["width"])].min() / 4
        rows = []
        for name, row in frame.iterrows():
            cells = [
                percent(row["coverage"]),
                percent_span(row["ci_lower"], row["ci_upper"]),
                *(number(row[n], scale) for n in losses),
            ]
            rows.append([str(name), *cells, f"{row['n']:.0f}"])
        header = ["", "coverage", ci(0.05), *losses.values(), "n"]
        table = Table(f"{level(alpha)} prediction intervals against {self._subject}", header, rows)
        super().__init__(f"Comparison of fits for {outcome}", [table], notes)

    def plot(self, ax: Axes | None = None) -> Figure:
        frame = self.frame
        bars = figures.error_bars(self.frame, "coverage")
        labels = [n if np.isnan(w) else f"{n} (width {w:.3g})" for n, w in frame["width"].items()]
        ax = figures.row_axes(ax, labels)
        ax.errorbar(frame["coverage"], range(len(frame)), xerr=bars, fmt="o", color=BLUE)
        ax.axvline(1 - self._alpha, label="Nominal", **REFERENCE)
        title = f"{level(self._alpha)} prediction intervals"
        return figures.finish(ax, title, f"Coverage of {self._subject}, 95% interval", "")


def score_checks(checks: Sequence[Check], alpha: float, sampling: Sampling) -> dict[str, float]:
    """Coverage, width, error and CRPS over all the people of the checks."""
    if not any(check.usable(sampling).any() for check in checks):
        return dict.fromkeys([*SHARE_COLUMNS, "width", "rmse", "crps"], np.nan)
    usable = np.concatenate([check.usable(sampling) for check in checks])
    rows = np.concatenate([check.rows for check in checks])[usable]
    inside, width, squares, crps = np.hstack([_losses(c, alpha) for c in checks])[:, usable]
    own = checks[0].weighted(sampling).take(rows)
    weights = own.weights
    return dict(zip(SHARE_COLUMNS, share_interval(own, inside), strict=True)) | {
        "width": weighted_mean(width, weights),
        "rmse": weighted_mean(squares, weights) ** 0.5,
        "crps": weighted_mean(crps, weights),
    }


def _losses(check: Check, alpha: float) -> Floats:
    """For each person: whether covered, the width, the squared error and the CRPS. (4, people)."""
    lower, upper = check.interval(alpha)
    values = check.values
    unknown = np.full(len(check.values), np.nan)
    squares = unknown if check.mean is None else (values - check.mean) ** 2
    crps = unknown
    if check.distribution is not None:
        # The CRPS is twice the mean pinball loss over all levels.
        crps = np.zeros(len(values))
        for at in _CRPS_LEVELS:
            miss = values - check.distribution.invert(np.full(len(values), at))
            crps += 2 * miss * (at - (miss < 0)) / len(_CRPS_LEVELS)
    return np.array([(lower <= values) & (values <= upper), upper - lower, squares, crps])
