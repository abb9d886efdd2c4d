"""Risk over time: adjusted, for everyone, and predicted, for one person."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.read.surv import TIME_SLACK
from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display import figures
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.small_cells import (
    Count,
    Text,
    is_small,
    render,
    revealing,
)
from cmcstats.display.tables import ESTIMATE_COLUMNS, Report, Table, revealing_row
from cmcstats.display.wording import level, plot_label
from cmcstats.errors import CMCError, echo, is_number
from cmcstats.estimation.estimates import Estimate
from cmcstats.fitting.censored_fit import CensoredFit, JointCensoredFit
from cmcstats.heads.cells.tables import GridTables
from cmcstats.heads.hazard.risk_curves import RiskCurves
from cmcstats.heads.system import Forecast
from cmcstats.model.view import ModelView
from cmcstats.outcomes.censored import Censored, Endpoint
from cmcstats.outcomes.outcome import Outcome
from cmcstats.regressions.timeline import Timeline
from cmcstats.reports.disclosure import has_small_exit_count, has_small_loss
from cmcstats.reports.kinds import presenter_for, units_of

_EVEN_STEPS = 60
_MOST_TIMES = 2_000


class CurvesReport(Report):
    """`frame` has `time`, `arm`, the estimate with its pointwise interval, and `at_risk`."""

    def __init__(
        self, fit: CensoredFit | JointCensoredFit, times: Sequence[float] | None, alpha: float
    ) -> None:
        outcome = cast(Censored, fit.outcome)
        timeline = fit.curves.timeline
        self._outcome = outcome
        self._alpha = alpha
        self._sizes = fit.study.sizes
        self._units = units_of(fit)
        self._arms = fit.cohort.arm_labels
        self._headings = dict(zip(self._arms, fit.cohort.arm_headings, strict=True))
        self._at_risk_reveals = has_small_exit_count(fit) or has_small_loss(fit.study)
        self._ticks = _ticks(timeline.horizon)
        drawn = _drawn_times(timeline, self._ticks)
        wanted = drawn if times is None else np.array(times, dtype=float)
        self._every = _estimates(fit, np.union1d(drawn, wanted), drawn, alpha)
        self.frame = self._every.loc[wanted].reset_index()
        endpoint = outcome.endpoint
        notes = [
            f"Risks if everyone had that arm, with pointwise {level(alpha)} confidence intervals. "
            f"Contrast: {presenter_for(outcome).contrast}.",
            "They are cumulative incidences, which allow for the competing events."
            if endpoint.competing
            else "",
        ]
        table = self._table(self._ticks[1:] if times is None else wanted)
        super().__init__(f"Adjusted risk of {endpoint.event} over time", [table], notes)

    def plot(self, ax: Axes | None = None, *, masked: bool = False) -> Figure:
        ax = figures.axes(ax, 4.6)
        endpoint = self._outcome.endpoint
        shade = 0.4 / len(self._arms)
        for code, arm in enumerate(self._arms):
            part = self._every[self._every["arm"] == arm]
            look = arm_line(self._outcome, code)
            lower, risk, upper = 100 * part[["ci_lower", "estimate", "ci_upper"]].to_numpy().T
            ax.fill_between(
                part.index, lower, upper, step="post", color=look["color"], alpha=shade, linewidth=0
            )
            ax.step(part.index, risk, where="post", **look)
        title = f"Adjusted risk, with {level(self._alpha)} confidence bands"
        figure = _finish(ax, title, endpoint, self._ticks)
        if not (masked and self._at_risk_reveals):
            self._draw_at_risk(ax, masked=masked)
        return figure

    def _draw_at_risk(self, ax: Axes, *, masked: bool) -> None:
        """Under the axis, in the place of the legend, which moves inside."""
        ax.legend(loc="upper left", frameon=False, fontsize="small")
        style: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "va": "top"}
        corner: dict[str, Any] = {"xycoords": "axes fraction", "ha": "right", **style}
        ax.annotate("At risk", (0, 0), (-20, -36), fontweight="bold", **corner)
        for place, arm in enumerate(self._arms):
            below = -50 - 13 * place
            ax.annotate(
                plot_label(textwrap.shorten(self._headings[arm], 30, placeholder=" ...")),
                (0, 0),
                (-20, below),
                **corner,
            )
            for time, count in zip(self._ticks, self._at_risk(arm, self._ticks), strict=True):
                where = ax.get_xaxis_transform()
                text = render(count, masked=masked)
                ax.annotate(text, (time, 0), (0, below), where, ha="center", **style)

    def _at_risk(self, arm: str, times: Floats) -> list[Text]:
        """An arm's numbers at risk. Of two that differ by a small count, the later is masked."""
        cells = []
        last_shown = np.inf
        for count in self._every.loc[self._every["arm"] == arm, "at_risk"][times]:
            reveals = is_small(last_shown - count)
            cells.append(revealing(Count(count), when=reveals))
            if not reveals:
                last_shown = count
        return cells

    def _table(self, times: Floats) -> Table:
        columns = [[f"{time:g}" for time in times]]
        names = [*self._arms, "difference"] if self._arms == ARMS else self._arms
        for arm in names:
            part = self._every[self._every["arm"] == arm].loc[times]
            show = self._units.effect if arm == "difference" else self._units.mean_with_interval
            columns.append(
                [show(*ends) for ends in part[["estimate", "ci_lower", "ci_upper"]].to_numpy()]
            )
        titles = self._headings | {"difference": "difference, points"}
        header = [self._outcome.endpoint.time, *(titles[name] for name in names)]
        rows = zip(zip(*columns, strict=True), times, strict=True)
        return Table("", header, [revealing_row(*row, when=self._reveals(t)) for row, t in rows])

    def _reveals(self, time: float) -> bool:
        """Whether an arm's risk by then, times its people, is a small count."""
        risks = self._every.loc[[time], "estimate"].to_numpy()[: len(self._arms)]
        return any(map(is_small, (risks * self._sizes).round()))


def read_times(times: Any, horizon: float) -> list[float] | None:
    if times is None:
        return None
    wanted = np.ravel(np.array(times, dtype=object))
    if not 0 < len(wanted) <= _MOST_TIMES:
        raise CMCError(f"times= must hold from 1 to {_MOST_TIMES} times, not {len(wanted)}.")
    for time in wanted:
        if not (is_number(time) and 0 <= time <= horizon * (1 + TIME_SLACK)):
            raise CMCError(
                f"times= has {echo(time)}, but must hold numbers from 0 to the horizon, "
                f"{horizon:g}. For later times, fit again with a longer horizon=."
            )
    return list(wanted)


def _drawn_times(timeline: Timeline, ticks: Floats) -> Floats:
    """Evenly spaced times, the ticks, and the times at which the risk jumps, in order."""
    even = np.linspace(0, timeline.horizon, _EVEN_STEPS + 1)
    to_nearest_tick = np.abs(np.subtract.outer(even, ticks)).min(axis=1)
    step = even[1]
    jumps = timeline.cuts[timeline.lows == timeline.cuts]
    return np.unique(np.r_[even[to_nearest_tick > step / 1000], ticks, jumps])


def _estimates(
    fit: CensoredFit | JointCensoredFit, times: Floats, drawn: Floats, alpha: float
) -> pd.DataFrame:
    """Each arm's risk and each difference from the control, indexed by the sorted `times`.

    No risk may exceed one at a later time that is `drawn`, so none exceeds the horizon's.
    """
    control, *others = fit.cohort.codes
    arms = fit.cohort.arm_labels
    study = fit.study
    contrasts = fit.over_time.contrasts(times, [(control, arm) for arm in others])
    means = [[each.means[CONTROL] for each in contrasts[0]]]
    means += [[each.means[TREATED] for each in by_time] for by_time in contrasts]
    raw = np.array([[mean.value for mean in by_time] for by_time in means])
    at_drawn = np.where(np.isin(times, drawn), raw, np.inf)
    least_later = np.minimum.accumulate(at_drawn[:, ::-1], axis=1)[:, ::-1]
    risks = np.minimum(raw, least_later)
    start = times - TIME_SLACK * times[-1]
    exit_times = [np.sort(study.follow_up[rows, 0]) for rows in study.arms]
    at_risk = [len(each) - np.searchsorted(each, start) for each in exit_times]

    # Each curve has values, the estimates that give their standard errors, and numbers at risk.
    curves = {name: (risks[arm], means[arm], at_risk[arm]) for arm, name in enumerate(arms)}
    for arm, by_time in enumerate(contrasts, start=1):
        name = "difference" if arms == ARMS else f"difference, {arms[arm]}"
        differences = [each.difference for each in by_time]
        curves[name] = (risks[arm] - risks[CONTROL], differences, at_risk[arm] + at_risk[CONTROL])
    records = []
    for place, time in enumerate(times):
        for name, (values, estimates, counts) in curves.items():
            estimate = Estimate(values[place], estimates[place].std_err, estimates[place].df)
            least = 0 if name in arms else -1
            ends = np.clip(estimate.interval(alpha), least, 1).tolist()
            records.append((time, name, estimate.value, estimate.std_err, *ends, counts[place]))
    columns = ["time", "arm", *ESTIMATE_COLUMNS, "at_risk"]
    return pd.DataFrame(records, columns=columns).set_index("time")


@dataclass(frozen=True)
class PersonCurves:
    """One person's `risks` under each arm, by the end of each cell of the `timeline`."""

    outcome: Censored
    timeline: Timeline
    risks: list[Floats]

    @classmethod
    def of(cls, on_time: ModelView, person: Forecast, *, marginal: bool) -> "PersonCurves":
        """The model `on_time` has the whole curves, for either scale's forecast."""
        system = on_time.comparison.system
        tables = cast(GridTables, system.marginal_arms if marginal else system.arms)
        curves = cast(RiskCurves, tables.final)
        risks = [curves.risks(person.indices, code)[0] for code in tables.codes]
        return cls(cast(Censored, on_time.outcome), curves.timeline, risks)

    def plot(self, ax: Axes | None = None) -> Figure:
        ax = figures.axes(ax)
        times = np.column_stack([self.timeline.lows, self.timeline.cuts]).ravel()
        for arm, risks in enumerate(self.risks):
            # The risk at the start and at the end of each cell.
            at_times = np.repeat(np.r_[0, risks], 2)[1:-1]
            ax.plot(times, 100 * at_times, **arm_line(self.outcome, arm))
        return _finish(ax, "One person's risk over time", self.outcome.endpoint, _ticks(times[-1]))


def arm_line(outcome: Outcome, arm: int) -> dict[str, Any]:
    return figures.arm_line(arm) | {"label": figures.wrapped(outcome.arm_names[arm], 34)}


def _finish(ax: Axes, title: str, endpoint: Endpoint, ticks: Floats) -> Figure:
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_xlim(0, 1.01 * endpoint.horizon)
    ax.set_ylim(bottom=0)
    return figures.finish(ax, title, endpoint.time, f"Risk of {endpoint.event} (%)")


def _ticks(horizon: float) -> Floats:
    """Round times from 0, and the horizon."""
    steps = 10 ** np.floor(np.log10(horizon) - 1) * np.array([1, 2, 2.5, 5, 10, 20])
    step = steps[horizon / steps <= 6 + 1e-9][0]
    ticks = np.array([float(f"{tick:.12g}") for tick in np.arange(7) * step])
    return np.r_[ticks[ticks < horizon - 0.45 * step], horizon]
