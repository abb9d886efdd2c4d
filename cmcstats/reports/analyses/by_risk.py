"""Benefit by baseline risk, as the PATH statement asks (Kent et al., 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, weighted_mean, weighted_quantiles
from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display import figures
from cmcstats.display.figures import GREY, REFERENCE, Axes, Figure
from cmcstats.display.small_cells import FEWEST, Text, is_small, revealing
from cmcstats.display.tables import Row, Table
from cmcstats.display.wording import capitalised, ci, p_equals, ratio
from cmcstats.estimation.grouping import parts_within_folds
from cmcstats.fitting.fit import Fit
from cmcstats.reports.analyses.subgroups import ENDS, SubgroupReport, relative_columns
from cmcstats.reports.disclosure import has_small_event_count
from cmcstats.reports.kinds import presenter_for

_PART_NAMES = {2: "half", 3: "third", 4: "quarter", 5: "fifth", 10: "tenth"}
_N_BINS = 30
_STRIP = 0.18


@dataclass(frozen=True)
class Histogram:
    """The `shares` of people in each bin, between the `edges`. It shows no one person."""

    shares: Floats
    edges: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> "Histogram":
        """Of the middle 99% of people."""
        low, high = weighted_quantiles(values, weights, [0.005, 0.995])
        counts, edges = np.histogram(values, _N_BINS, (low, high))
        shares, _ = np.histogram(values, edges, weights=weights / weights.sum())
        return cls(shares * (counts >= FEWEST), edges)

    def draw_beneath(self, ax: Axes) -> None:
        """In a strip under what the axes show already."""
        limits = ax.get_xlim()
        low, high = ax.get_ylim()
        heights = 0.9 * _STRIP * self.shares / (self.shares.max() or 1)
        strip = ax.get_xaxis_transform()
        ax.stairs(heights, self.edges, fill=True, color="#CCCCCC", transform=strip, label="People")
        ax.set(xlim=limits, ylim=(high - (high - low) / (1 - _STRIP), high))


class RiskReport(SubgroupReport):
    """Equal parts by the expected outcome as a control, whose mean is `frame["predicted"]`.

    `trend_pvalue` tests the continuous interaction: on the odds or the hazard ratio for an event,
    and otherwise on the difference.
    """

    def __init__(self, fit: Fit, alpha: float, n_parts: int = 4) -> None:
        weights = fit.study.weights
        has_covariates = fit.study.x.shape[1] > 0
        parts = parts_within_folds(fit.baseline, fit.folds, n_parts if has_covariates else 1)
        self._predicted = [weighted_mean(fit.baseline[rows], weights[rows]) for rows in parts]
        labels = [f"Q{k} (mean {mean:.3g})" for k, mean in enumerate(self._predicted, start=1)]
        self.part_name = _PART_NAMES.get(n_parts, "group")
        self._headings = fit.cohort.arm_headings
        self._has_few_events = has_small_event_count(fit)
        self.histogram = Histogram.of(fit.baseline, weights)
        self.trend_pvalue = fit.risk_interaction.pvalue
        groups = list(zip(labels if has_covariates else ["everyone"], parts, strict=True))
        super().__init__(fit, presenter_for(fit.outcome).baseline, groups, alpha)
        self.frame["predicted"] = self._predicted

    def group_name(self, group: str) -> str:
        place = self.frame["group"].tolist().index(group)
        return f"{self._part(place)}, mean {self._units.mean(self._predicted[place])}"

    def plot(self, ax: Axes | None = None, *, masked: bool = False) -> Figure:
        return draw_by_risk([self], ax, masked=masked)

    @property
    def on_trend(self) -> str:
        """A sentence on the continuous interaction."""
        if np.isnan(self.trend_pvalue):
            return ""
        words = presenter_for(self._outcome).words
        what = words.relative if "events_treated" in self.frame else "difference"
        finding = "changed" if self.trend_pvalue < self._alpha else "did not clearly change"
        test = f"{p_equals(self.trend_pvalue)} for the continuous interaction"
        return f"The {what} {finding} with the {self.by} ({test})."

    @property
    def tests(self) -> str:
        return f"{self.on_trend} {super().tests}".strip()

    def _part(self, place: int) -> str:
        ends = {0: " (lowest)", len(self._predicted) - 1: " (highest)"}
        return f"{place + 1}{ends.get(place, '')}" if len(self._predicted) > 1 else "Everyone"

    def _reveals(self) -> list[bool]:
        """Whether each part's risks would give away a small number with or without the event."""
        if "events_treated" not in self.frame:
            return [False] * len(self.frame)
        events = self.frame[[f"events_{arm}" for arm in ARMS]].to_numpy()
        spared = self.frame[[f"with_outcome_{arm}" for arm in ARMS]].to_numpy() - events
        return [self._has_few_events or any(map(is_small, row)) for row in np.c_[events, spared]]

    def _means(self, arm: int) -> list[str]:
        """The columns of an arm's adjusted mean, with its limits."""
        name = ARMS[arm]
        mean = presenter_for(self._outcome).words.mean
        return [f"{mean}_{name}", f"{name}_ci_lower", f"{name}_ci_upper"]

    def _rows(self, indent: str) -> list[Row]:
        units = self._units
        rows: list[Row] = []
        for place, reveals in enumerate(self._reveals()):
            row = self.frame.iloc[place]
            cells: list[Text] = [indent + self._part(place), units.mean(self._predicted[place])]
            for arm in CONTROL, TREATED:
                cells.append(revealing(units.mean(row[self._means(arm)[0]]), when=reveals))
            if self._outcome.has_ratio:
                cells.append(ratio(*row[relative_columns(self._outcome)]))
            rows.append([*cells, units.effect(*row[ENDS]) or "too few"])
        return rows

    def _table(self) -> Table:
        return by_risk_table([self])


def by_risk_table(reports: Sequence[RiskReport]) -> Table:
    """For each arm against the control."""
    first = reports[0]
    words = presenter_for(first._outcome).words
    is_one = len(reports) == 1
    control, treated = first._headings
    measures = [*[words.relative] * first._outcome.has_ratio, words.estimate_header]
    header = [capitalised(first.part_name), "Predicted", control, treated if is_one else "That arm"]
    header += [f"{capitalised(name)} ({ci(first._alpha)})" for name in measures]
    rows: list[Row] = []
    for report in reports:
        rows += [] if is_one else [[report._headings[TREATED], *[""] * (len(header) - 1)]]
        rows += report._rows("" if is_one else "  ")
    note = (
        f"Predicted: the mean {first.by}, from models that did not see each person. Each arm's "
        f"column has its adjusted {words.mean}."
    )
    return Table("", header, rows, note=note)


def draw_by_risk(reports: Sequence[RiskReport], ax: Axes | None, *, masked: bool) -> Figure:
    """The distribution of risk, and then by part: each arm's mean, the ratio and the difference."""
    first = reports[0]
    outcome = first._outcome
    presenter = presenter_for(outcome)
    words = presenter.words
    n_panels = 3 + outcome.has_ratio
    layout = (2, 2, (7.6, 6.4)) if outcome.has_ratio else (1, n_panels, (9.6, 3.6))
    spread, means, *effects = figures.panels(ax, *layout)
    spread.stairs(100 * first.histogram.shares, first.histogram.edges, fill=True, color=GREY)
    presenter.scale(spread.xaxis)
    x = capitalised(first.by) + " (%)" * first._units.is_risk
    figures.finish(spread, "A. Distribution", x, "People (%)")

    places = np.arange(len(first.frame)) + 1.0

    def draw(ax: Axes, ends: Floats, arm: int, name: str = "") -> None:
        nudged = places + 0.5 * (arm / (len(reports) + 1) - 0.4)
        bars = np.abs(ends[:, 1:].T - ends[:, 0])
        label = figures.wrapped(name, 20) or None
        ax.errorbar(nudged, ends[:, 0], bars, markersize=5, label=label, **figures.arm_marks(arm))

    by_arm = np.array([each._reveals() for each in reports])
    hidden = np.vstack([by_arm.all(axis=0), by_arm])[..., None] & masked
    arms = [(first, CONTROL), *((each, TREATED) for each in reports)]
    for code, (report, arm) in enumerate(arms):
        ends = np.where(hidden[code], np.nan, report.frame[report._means(arm)])
        draw(means, ends, code, report._headings[arm])
    for code, report in enumerate(reports, start=1):
        draw(effects[-1], report.frame[ENDS].to_numpy(float), code)
        if outcome.has_ratio:
            draw(effects[0], report.frame[relative_columns(outcome)].to_numpy(float), code)
    effects[-1].axhline(0, **REFERENCE)
    if outcome.has_ratio:
        effects[0].axhline(1, **REFERENCE)
        limits = effects[0].dataLim.intervaly
        ends = np.r_[limits[np.isfinite(limits)], 1].clip(0.01, 100)
        margin = max(ends.max() / ends.min(), 1.01) ** 0.06
        figures.as_ratios(effects[0], "y", ends.min() / margin, ends.max() * margin)
    presenter.scale(means.yaxis)
    presenter.scale(effects[-1].yaxis)
    if hidden.all():
        means.text(0.5, 0.5, "Too few events to show", ha="center", transform=means.transAxes)
        means.set_yticks([])
    titles = [f"Adjusted {words.mean}", *["Relative effect"] * outcome.has_ratio, "Absolute effect"]
    labels = [presenter.mean_axis, *[words.relative] * outcome.has_ratio, words.estimate_header]
    x = f"{capitalised(first.part_name)} of {first.by}"
    for letter, panel, title, y in zip("BCD", (means, *effects), titles, labels, strict=False):
        panel.set_xticks(places, [f"{place:.0f}" for place in places])
        panel.set_xlim(0.5, len(places) + 0.5)
        figure = figures.finish(panel, f"{letter}. {title}", x, capitalised(y), width=30)
    return figure
