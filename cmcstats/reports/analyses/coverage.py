"""Check intervals and predicted means against what was observed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask, weighted_mean
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import ARMS
from cmcstats.display import figures, small_cells
from cmcstats.display.document import Document
from cmcstats.display.figures import REFERENCE, Axes, Figure
from cmcstats.display.small_cells import (
    Count,
    events_in_parts,
    revealing,
)
from cmcstats.display.tables import Report, Row, Table
from cmcstats.display.wording import ci, level, number, percent, percent_span
from cmcstats.distributions.basic import Distribution
from cmcstats.errors import CMCError
from cmcstats.estimation.averages import share_interval
from cmcstats.estimation.grouping import equal_parts
from cmcstats.fitting.fit import Fit
from cmcstats.regressions.grid import needs_grid
from cmcstats.reports.analyses.probabilities import (
    COLUMNS,
    check_events,
    events_to_check,
    probabilities_table,
)
from cmcstats.reports.analyses.subgroups import Groups
from cmcstats.reports.kinds import presenter_for

SHARE_COLUMNS = ["coverage", "ci_lower", "ci_upper"]
_MEAN_COLUMNS = ["predicted", "observed", "ci_lower", "ci_upper"]
_LEAST_REPRESENTED = 0.8
_COVERAGE_AXIS = "Observed coverage, 95% interval"


@dataclass(frozen=True)
class Check:
    """Known `values` of a target, for the people at `rows`, with what was predicted for them.

    Under censoring, everyone has one of the `weights`, which is 0 where the value is not known.
    """

    target: str
    rows: Ints
    values: Floats
    interval: Callable[[float], tuple[Floats, Floats]]
    mean: Floats | None = None
    distribution: Distribution | None = None
    weights: Floats | None = None

    def weighted(self, sampling: Sampling) -> Sampling:
        if self.weights is None:
            return sampling
        return sampling.reweighted(sampling.weights * self.weights)

    def is_followed(self, part: Mask, sampling: Sampling) -> bool:
        """Whether the known values in a group stand for it, as they do not for late entrants."""
        rows = self.rows[part]
        if self.weights is None:
            return True
        return bool(sampling.weights[rows] @ (self.weights[rows] - _LEAST_REPRESENTED) > 0)

    def usable(self, sampling: Sampling) -> Mask:
        """Whether each of the `rows` has a known value and a positive weight."""
        return (self.weighted(sampling).weights[self.rows] > 0) & ~np.isnan(self.values)


class CoverageReport(Report):
    """Coverage of the intervals, and calibration of the means and the chances.

    `calibration` has observed against predicted means, `by` group or by fifth of those.
    `probabilities` has the same for the chances of a low and of a high outcome.
    """

    def __init__(
        self,
        fit: Fit,
        checks: Sequence[Check],
        sampling: Sampling,
        alphas: Sequence[float],
        by: tuple[str, Groups] | None,
        *,
        held_out: bool,
    ) -> None:
        outcome = fit.outcome
        self._outcome = outcome
        self._names = dict(zip(ARMS, fit.cohort.arm_headings, strict=True))
        self._by = fit.cohort.label(by[0]) if by else None
        groups = by[1] if by else []
        self.frame = coverage_frame(checks, alphas, sampling, groups)
        if self.frame.empty:
            raise CMCError(
                "No row is complete enough to check. Look for missing values in newdata."
            )
        self.calibration, self.probabilities = _calibration(fit, checks, sampling, groups)
        self._shares = small_cells.without_small_means(self.frame, [*SHARE_COLUMNS, "width"])
        self._means = small_cells.without_small_means(self.calibration, _MEAN_COLUMNS)
        self._leads_with_means = not (outcome.has_intervals or self.calibration.empty)
        tables = [self._coverage_table()]
        printed = [self.frame]
        notes = [f"Contrast: {presenter_for(outcome).contrast}."]
        if "effect" not in set(self.frame["target"]):
            notes.append(
                "Nobody's effect is observed, so the coverage of effects cannot be measured."
            )
        if any(check.weights is not None for check in checks):
            notes.append(
                "n counts people whose outcome is known, weighted to stand for the censored."
                + (" A group is left out if too few in it reach the horizon." if by else "")
            )
        if self._leads_with_means:
            tables = [self._calibration_table(), *tables]
            printed = [*printed, self.calibration]
            notes.append(
                "Intervals on 0 and 1 mostly over-cover, so judge the risks by calibration."
            )
        elif len(self.probabilities) and (
            outcome.grid or needs_grid(fit.known_outcomes, outcome.support, 0.0)
        ):
            tables.append(
                probabilities_table(self._named(self.probabilities), self._by or "fifth of mean")
            )
            notes.append(
                "An interval includes its ends, so ties make it cover more than its level."
            )
        elif held_out and by is None:
            notes.append(
                "Overall coverage is near nominal almost by design: groups and new data test more."
            )
        title = f"Coverage for {outcome.name}, on {'held-out people' if held_out else 'new data'}"
        super().__init__(title, tables, [*notes, small_cells.note_on_means(*printed)])

    def plot(self, ax: Axes | None = None) -> Figure:
        if self._leads_with_means:
            return self.plot_calibration(ax)
        if self._by is not None:
            return self._plot_by_group(self._by, ax)
        ax = figures.axes(ax)
        ax.axline((0.5, 0.5), slope=1, **REFERENCE)
        for target, part in self._shares.sort_values("nominal").groupby("target"):
            bars = figures.error_bars(part, "coverage")
            look = self._look(target)
            ax.errorbar(part["nominal"], part["coverage"], bars, markersize=4, linewidth=1, **look)
        title = f"Coverage for {self._outcome.name}"
        return figures.finish(ax, title, "Nominal coverage", _COVERAGE_AXIS, columns=3)

    def add_to(self, document: Document) -> None:
        """For an event, only the calibration: intervals on 0 and 1 would look like a failure."""
        if not self._leads_with_means:
            document.add(self)
            document.figure("Coverage of held-out prediction intervals", self.plot)
            return
        document.table(self.content.tables[0])
        if not any(self._reveals):
            document.figure("Observed against held-out predicted risks, by fifth", self.plot)

    def plot_calibration(self, ax: Axes | None = None) -> Figure:
        """Observed against predicted means, in each arm."""
        ax = self._draw_observed(ax, self._means, self._means["predicted"].median(), size=5)
        presenter = presenter_for(self._outcome)
        presenter.scale(ax.xaxis)
        presenter.scale(ax.yaxis)
        x = f"Predicted {presenter.mean_axis}"
        return figures.finish(ax, "Calibration of each arm", x, "Observed, 95% interval")

    def plot_probabilities(self, ax: Axes | None = None) -> Figure:
        """Observed against predicted chances of a low and of a high outcome, in each arm."""
        shown = small_cells.without_small_means(self.probabilities, _MEAN_COLUMNS)
        ax = self._draw_observed(ax, shown, 0.5, size=4)
        x = f"Predicted chance of an outcome {', '.join(shown['event'].unique())}"
        return figures.finish(ax, "Calibration of the chances", x, "Observed share, 95% interval")

    def _draw_observed(
        self, ax: Axes | None, frame: pd.DataFrame, middle: float, size: int
    ) -> Axes:
        """Draw observed against predicted values, with the line of equality through `middle`."""
        ax = figures.axes(ax)
        ax.axline((middle, middle), slope=1, **REFERENCE)
        for target, part in frame.groupby("target"):
            bars = figures.error_bars(part, "observed")
            look = self._look(target)
            ax.errorbar(part["predicted"], part["observed"], bars, ls="", markersize=size, **look)
        return ax

    def _plot_by_group(self, by: str, ax: Axes | None) -> Figure:
        levels = self.frame["nominal"]
        nearest_to_90 = (levels - 0.9).abs().argmin()
        nominal = levels.iloc[nearest_to_90]
        frame = self._shares[self.frame["nominal"] == nominal]
        groups = list(frame["group"].unique())
        targets = list(frame["target"].unique())
        ax = figures.row_axes(ax, groups, len(targets))
        for place, target in enumerate(targets):
            part = frame[frame["target"] == target]
            nudge = 0.22 * (place - (len(targets) - 1) / 2)
            rows = [groups.index(group) + nudge for group in part["group"]]
            bars = figures.error_bars(part, "coverage")
            ax.errorbar(part["coverage"], rows, xerr=bars, linestyle="", **self._look(target))
        ax.axvline(nominal, **REFERENCE)
        title = f"Coverage of {level(1 - nominal)} prediction intervals"
        return figures.finish(ax, title, _COVERAGE_AXIS, by, columns=3)

    def _named(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(target=[self._names.get(target, target) for target in frame["target"]])

    def _look(self, target: Any) -> dict[str, Any]:
        return figures.series(target, presenter_for(self._outcome).label(target))

    def _coverage_table(self) -> Table:
        labels = {"target": "target"}
        if self._by is not None:
            labels["group"] = self._by
        widths = self._shares["width"]
        scale = widths[np.isfinite(widths)].max()
        rows: list[Row] = []
        for row in self._named(self._shares).to_dict("records"):
            cells = [*(str(row[name]) for name in labels), level(1 - row["nominal"])]
            cells += [percent(row["coverage"]), percent_span(row["ci_lower"], row["ci_upper"])]
            rows.append([*cells, number(row["width"], scale), Count(row["n"])])
        header = [*labels.values(), "nominal", "coverage", ci(0.05), "width", "n"]
        return Table("Share of values inside their prediction intervals", header, rows, len(labels))

    @property
    def _reveals(self) -> list[bool]:
        """Whether each observed risk, times its n, would give a small count or its companion."""
        reveals = pd.Series(False, self.calibration.index)
        for _, part in self.calibration.groupby("target"):
            events = (part["observed"] * part["n"]).round().tolist()
            counts = events_in_parts(events, list(map(Count, part["n"])))
            reveals[part.index] = [count.is_masked for count in counts]
        return reveals.tolist()

    def _calibration_table(self) -> Table:
        rows: list[Row] = []
        for row, reveals in zip(
            self._named(self._means).to_dict("records"), self._reveals, strict=True
        ):
            ends = percent_span(row["ci_lower"], row["ci_upper"])
            observed = (revealing(cell, when=reveals) for cell in (percent(row["observed"]), ends))
            means = [percent(row["predicted"]), *observed]
            rows.append([row["target"], str(row["group"]), *means, Count(row["n"])])
        header = ["arm", self._by or "fifth of risk", "predicted", "observed", ci(0.05), "n"]
        return Table("Calibration of the risks", header, rows, 2)


def coverage_frame(
    checks: Sequence[Check], alphas: Sequence[float], sampling: Sampling, groups: Groups
) -> pd.DataFrame:
    """A row for each target, level and group, with the coverage and the mean width."""
    membership = np.zeros(sampling.n_people, dtype=int)
    records = []
    for place, (_, rows) in enumerate(groups):
        membership[rows] = place
    for check in checks:
        usable = check.usable(sampling)
        places = membership[check.rows]
        weighted = check.weighted(sampling)
        for alpha in alphas:
            lower, upper = check.interval(alpha)
            inside = 1.0 * ((lower <= check.values) & (check.values <= upper))
            for place in np.unique(places[usable]):
                if groups and not check.is_followed(places == place, sampling):
                    continue
                part = usable & (places == place)
                own = weighted.take(check.rows[part])
                group = groups[place][0] if groups else None
                share = share_interval(own, inside[part])
                width = weighted_mean((upper - lower)[part], own.weights)
                records.append((check.target, group, 1 - alpha, *share, width, own.n_people))
    columns = ["target", "group", "nominal", *SHARE_COLUMNS, "width", "n"]
    frame = pd.DataFrame(records, columns=columns).round({"nominal": 12})
    return frame if groups else frame.drop(columns="group")


def _calibration(
    fit: Fit, checks: Sequence[Check], sampling: Sampling, groups: Groups
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two frames of observed against predicted values: the means, and the chances."""
    means = []
    chances = []
    events = events_to_check(fit.known_outcomes)
    for check in checks:
        if check.target == "effect" or check.mean is None or not check.usable(sampling).any():
            continue
        parts = _parts(check, check.mean, sampling, groups)
        for label, rows, own in parts:
            observed = fit.outcome.mean_interval(own, check.values[rows])
            predicted = weighted_mean(check.mean[rows], own.weights)
            means.append((check.target, label, predicted, *observed, own.n_people))
        if check.distribution is not None:
            records = check_events(events, check.distribution, check.values, parts)
            chances += [(check.target, *record) for record in records]
    columns = ["target", "group", *_MEAN_COLUMNS, "n"]
    return pd.DataFrame(means, columns=columns), pd.DataFrame(chances, columns=COLUMNS)


def _parts(
    check: Check, mean: Floats, sampling: Sampling, groups: Groups
) -> list[tuple[Any, Mask, Sampling]]:
    """The label, mask and sampling of each group, or else of each fifth of the `mean`."""
    parts = [(label, np.isin(check.rows, members)) for label, members in groups]
    usable = check.usable(sampling)
    parts = [(label, usable & rows) for label, rows in parts if check.is_followed(rows, sampling)]
    sampling = check.weighted(sampling)
    if not groups:
        fifths = np.full(len(usable), -1)
        fifths[usable] = equal_parts(mean[usable], 5)
        parts = [(fifth + 1, fifths == fifth) for fifth in range(5)]
    return [(label, rows, sampling.take(check.rows[rows])) for label, rows in parts if rows.any()]
