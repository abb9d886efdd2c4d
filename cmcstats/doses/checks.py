"""Whether the adjustment parted the dose from the covariates, and whether predictions hold."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask, weighted_mean, weighted_sd
from cmcstats.data.sampling import Sampling
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, REFERENCE, Axes, Figure
from cmcstats.display.small_cells import (
    FEWEST,
    HIDDEN,
    Count,
    Text,
    events_in_parts,
    parts_of_total,
    revealing,
)
from cmcstats.display.tables import Report, Row, Table
from cmcstats.display.wording import ci, level, number, percent, percent_span
from cmcstats.distributions.basic import interval
from cmcstats.doses.fit import DoseFit
from cmcstats.doses.head import controls
from cmcstats.doses.people import People, scores_by_cell
from cmcstats.errors import CMCError
from cmcstats.estimation.averages import mean_of
from cmcstats.regressions.glm import regress
from cmcstats.reports.analyses.balance import draw_before_and_after
from cmcstats.reports.analyses.balance_frame import variables
from cmcstats.reports.analyses.coverage import Check, coverage_frame
from cmcstats.reports.analyses.subgroups import Groups

_CORRELATIONS = ["correlation_before", "correlation_after"]


class DoseBalanceReport(Report):
    """`frame` has each covariate's `mean` or share, and its correlation with the dose."""

    def __init__(self, fit: DoseFit) -> None:
        cohort = fit.cohort
        study = cohort.study
        doses = fit.scale.standardised(study.doses)
        design = np.column_stack([np.ones(len(study)), controls(fit.people.indices, fit.scale)])
        left = doses - design @ regress(design, doses, study.weights, is_risk=False)[0]
        records = []
        for name, own_level, values in variables(cohort):
            known = ~np.isnan(values)
            own = values[known]
            weights = study.weights[known]
            correlations = [_correlation(own, each[known], weights) for each in (doses, left)]
            moments = (
                weighted_mean(own, weights),
                np.nan if own_level else weighted_sd(own, weights),
            )
            records.append(
                (name, own_level, own.sum() if own_level else len(own), *moments, *correlations)
            )
        columns = ["variable", "level", "n", "mean", "sd", *_CORRELATIONS]
        self.frame = pd.DataFrame(records, columns=columns)
        self._names = [
            f"{cohort.label(name)}: {own}" if own else cohort.label(name)
            for name, own in self.frame[["variable", "level"]].to_numpy()
        ]
        self._counts = [
            count
            for _, rows in self.frame.groupby("variable", sort=False)
            for count in parts_of_total([*rows["n"], len(study) - rows["n"].sum()])[:-1]
        ]
        rows: list[Row] = [["People", str(len(study)), "", ""]]
        for place, row in enumerate(self.frame.to_dict("records")):
            rows.append([self._names[place], *_cells(row, self._counts[place], study.sampling)])
        note = (
            f"Figures are mean (SD) or {'per cent' if study.sampling.is_weighted else 'n (%)'}. "
            "Estimates weight each outcome by how far the dose lies from what was expected for "
            "that person, so 'after' is the correlation with that. Within 0.1 is a common limit."
        )
        header = ["", "Overall", "Correlation with the dose", "After weighting"]
        super().__init__("Baseline characteristics", [Table("", header, rows, note=note)], [])

    def plot(self, ax: Axes | None = None, *, masked: bool = False) -> Figure:
        if self.frame.empty:
            raise CMCError("The formula has no covariates, so there is no balance to plot.")
        is_shown = [
            each.value >= FEWEST and not (masked and each.is_masked) for each in self._counts
        ]
        sizes = self.frame[_CORRELATIONS].set_axis(self._names)[is_shown]
        return draw_before_and_after(sizes, "Balance", "Absolute correlation with the dose", ax)


def _correlation(first: Floats, second: Floats, weights: Floats) -> float:
    covariance = np.cov(first, second, aweights=weights, ddof=0)
    scale = np.sqrt(covariance[0, 0] * covariance[1, 1])
    return covariance[0, 1] / scale if np.ptp(first) and scale > 0 else np.nan


def _cells(row: dict, count: Count, sampling: Sampling) -> list[Text]:
    correlations = [number(row[name], 1) for name in _CORRELATIONS]
    if not row["level"]:
        cell = "{} ({})".format(*(number(row[name], 3 * row["sd"]) for name in ("mean", "sd")))
        return [cell, *correlations] if row["n"] >= FEWEST else [HIDDEN, "", ""]
    cell = percent(row["mean"])
    cell = cell if sampling.is_weighted else f"{row['n']:.0f} ({cell})"
    first = revealing(cell, when=count.is_masked, instead=count)
    return [first, *(revealing(each, when=count.is_masked, instead="") for each in correlations)]


class DoseCoverageReport(Report):
    """`frame` has the prediction intervals' coverage; `calibration`, observed and predicted means.

    Both are for everyone, and then by group. A censored time has only the latter.
    """

    def __init__(
        self,
        fit: DoseFit,
        check: Check,
        sampling: Sampling,
        alphas: list[float],
        by: tuple[str, Groups],
    ) -> None:
        self._is_risk = not fit.outcome.has_intervals
        self._by, groups = by
        everyone = [("Everyone", np.arange(sampling.n_people))]
        self.frame = pd.concat(
            [coverage_frame([check], alphas, sampling, own) for own in (everyone, groups)],
            ignore_index=True,
        )
        records = []
        assert check.mean is not None
        for name, rows in [*everyone, *groups]:
            part = np.isin(check.rows, rows) & check.usable(sampling)
            if part.sum() >= FEWEST:
                own = sampling.take(check.rows[part])
                observed = mean_of(own, check.values[part]).within(fit.outcome.support)
                predicted = weighted_mean(check.mean[part], own.weights)
                records.append((name, predicted, *observed.with_ends(0.05), own.n_people))
        columns = ["group", "predicted", "observed", "ci_lower", "ci_upper", "n"]
        self.calibration = pd.DataFrame(records, columns=columns)
        table = self._calibration_table() if self._is_risk else self._coverage_table()
        notes = ["Each person is checked at the dose that they had, since no other can be seen."]
        if fit.cohort.study.censored_times is not None:
            self.frame = self.calibration
            notes.append("Observed risks allow for censoring.")
        super().__init__(f"Checks on the predictions of {fit.outcome.name}", [table], notes)

    def plot(self, ax: Axes | None = None) -> Figure:
        if self._is_risk:
            frame = self.calibration
            centre = "observed"
        else:
            nominal = self.frame["nominal"].iloc[(self.frame["nominal"] - 0.9).abs().argmin()]
            frame = self.frame[(self.frame["nominal"] == nominal) & (self.frame["n"] >= FEWEST)]
            centre = "coverage"
        ax = figures.row_axes(ax, frame["group"].tolist())
        rows = range(len(frame))
        bars = figures.error_bars(frame, centre)
        ax.errorbar(
            frame[centre], rows, xerr=bars, fmt="o", color=BLUE, label="Observed, 95% interval"
        )
        figures.in_hundredths(ax.xaxis)
        if self._is_risk:
            ax.plot(frame["predicted"], rows, "kx", label="Predicted")
            return figures.finish(ax, "Calibration of the risks", "Risk (%)", self._by)
        ax.axvline(nominal, label="Nominal", **REFERENCE)
        return figures.finish(ax, "Coverage of prediction intervals", "Coverage (%)", self._by)

    def _coverage_table(self) -> Table:
        rows: list[Row] = [
            [
                str(row["group"]),
                level(1 - row["nominal"]),
                percent(row["coverage"]),
                percent_span(row["ci_lower"], row["ci_upper"]),
                Count(row["n"]),
            ]
            for row in self.frame[self.frame["n"] >= FEWEST].to_dict("records")
        ]
        header = [self._by, "nominal", "coverage", ci(0.05), "n"]
        return Table("Share of outcomes inside their prediction intervals", header, rows)

    def _calibration_table(self) -> Table:
        frame = self.calibration
        events = (frame["observed"] * frame["n"]).round().tolist()
        people = list(map(Count, frame["n"]))
        counts = [Count(events[0]), *events_in_parts(events[1:], people[1:])]
        rows: list[Row] = []
        for row, count in zip(frame.to_dict("records"), counts, strict=True):
            cells = percent(row["observed"]), percent_span(row["ci_lower"], row["ci_upper"])
            observed = (revealing(cell, when=count.is_masked) for cell in cells)
            rows.append([str(row["group"]), percent(row["predicted"]), *observed, Count(row["n"])])
        header = [self._by, "predicted", "observed", ci(0.05), "n"]
        return Table("Calibration of the risks", header, rows)


def held_out_check(fit: DoseFit) -> Check:
    """Each fold is judged by intervals from the other folds' scores."""
    study = fit.models.study
    model = fit.model
    rows = np.flatnonzero(study.seen)
    means = model.means(fit.people, study.doses)
    labels = fit.models.folds[0].labels
    parts = []
    for fold in np.unique(labels[rows]):
        own: Mask = study.seen & (labels == fold)
        spreads = None
        others = model
        if model.noise is not None and fit.spreads is not None:
            spreads = fit.spreads[own]
            scores = scores_by_cell(model, fit.models, (study.y - means) / fit.spreads, ~own)
            others = replace(model, noise=replace(model.noise, scores=scores))
        parts.append(
            (own[rows], others.distribution(fit.people.take(own), study.doses[own], spreads))
        )

    def ends(alpha: float) -> tuple[Floats, Floats]:
        both = np.empty((2, len(rows)))
        for own, distribution in parts:
            both[:, own] = interval(distribution, alpha)
        return both[0], both[1]

    expected = model.expected(fit.people, study.doses)
    return Check("outcome", rows, study.y[rows], ends, expected[rows])


def new_check(fit: DoseFit, people: People, rows: Ints, doses: Floats, y: Floats) -> Check:
    """For `people` at those `rows` of a frame."""
    distribution = fit.model.distribution(people, doses, fit.model.spreads(people, doses))
    return Check("outcome", rows, y, partial(interval, distribution), distribution.mean())
