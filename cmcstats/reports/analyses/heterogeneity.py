"""Does the effect vary, is the predicted variation real, and what does it vary with?"""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from cmcstats.arrays import Floats, weighted_mean
from cmcstats.data.study import Study
from cmcstats.display import figures, small_cells
from cmcstats.display.figures import BLUE, INK, Axes, Figure
from cmcstats.display.small_cells import (
    Count,
)
from cmcstats.display.tables import ESTIMATE_COLUMNS, Report, Row, Table
from cmcstats.display.wording import Units, ci, level, pvalue
from cmcstats.estimation.estimates import UNKNOWN, Estimate, pool
from cmcstats.estimation.grouping import parts_within_folds
from cmcstats.estimation.rate import rate
from cmcstats.estimation.slopes import calibration_slope, regress_scores
from cmcstats.fitting.fit import Fit
from cmcstats.learners.scaling import Scaler
from cmcstats.nuisance.scores.doubly_robust import PooledScores, RobustScores
from cmcstats.outcomes import Outcome
from cmcstats.reports.analyses.subgroups import LEAST_IN_GROUP_ARM, subgroup_effects
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.sizes import MANY_COLUMNS

_PEOPLE_PER_TERM = 5
_MOST_PRINTED = 20


class HeterogeneityReport(Report):
    """`pvalue` tests one difference for everyone, and `ratio_pvalue` one standardised effect."""

    def __init__(self, fit: Fit, alpha: float) -> None:
        self._outcome = fit.outcome
        self._alpha = alpha
        self._units = units_of(fit)
        variation = fit.variation
        self._label = fit.cohort.label
        effects = fit.effects
        slope = calibration_slope(fit.scores, effects.reported, effects.folds)
        # One-sided: only a positive slope is evidence of variation.
        slope_pvalue = (
            1.0 if slope is UNKNOWN else float(scipy.stats.t.sf(slope.statistic, slope.df))
        )
        self.frame = pd.DataFrame(
            [slope.row(alpha) | {"pvalue": slope_pvalue}], ["calibration_slope"]
        )
        self.slope = slope.value
        self.pvalue = fit.constant_difference_pvalue
        is_relative = variation.calibrated and not fit.outcome.is_additive
        self.ratio_pvalue = variation.pvalue if is_relative else np.nan
        self.fifths = effect_by_fifths(fit, alpha)
        self.projection = _projection(fit.scores, fit.cohort.reader.design.names, alpha)
        areas = rate(fit.scores, effects.reported, effects.folds)
        self.rate = pd.DataFrame([area.row(alpha) for area in areas.values()], list(areas))
        self.rate = self.rate.fillna({"pvalue": 1.0})

        notes = [
            "RATE is above 0 if the people ranked highest really have larger effects. AUTOC suits "
            "a few strong responders, and Qini a gradual trend.",
            "A slope near 1 means that the predicted differences are real and of the right size; "
            "near 0, that they are noise. A large p-value does not show that effects are equal. "
            f"Intervals are {level(alpha)} confidence intervals, with no allowance for "
            "multiple tests.",
        ]
        if slope is UNKNOWN:
            notes.append("Everyone is given one effect, so there is no slope, ranking or fifth.")
        if (n_known := len(self.projection.dropna())) > _MOST_PRINTED:
            notes.append(f"Shown: the {_MOST_PRINTED} smallest p-values of {n_known} terms.")
        elif not n_known and len(self.projection):
            notes.append("There are too many terms, or too few people, for a projection.")
        tables = self._tables()
        if slope is UNKNOWN:
            tables = [tables[0], tables[-1]]
        super().__init__(f"Does the effect on {fit.outcome.name} vary?", tables, notes)

    def plot(self, ax: Axes | None = None) -> Figure:
        return draw_fifths(self.fifths, self._outcome, self._alpha, ax)

    def _tables(self) -> list[Table]:
        words = presenter_for(self._outcome).words
        spread = ["SE", ci(self._alpha)]
        tests = [(words.effect, self.pvalue), (words.linked_effect, self.ratio_pvalue)]
        test_rows = [
            (f"One {name} for everyone", pvalue(p)) for name, p in tests if not np.isnan(p)
        ]
        slope = self.frame.iloc[0]
        slope_row = (
            "Calibration slope",
            *_cells(slope, Units(1, is_risk=False)),
            pvalue(slope["pvalue"]),
        )
        against = "Observed against predicted effects, held out"
        fifths = small_cells.without_small_means(self.fifths, ["predicted"])
        units = self._units
        in_units = ", in points" * units.is_risk
        by_fifth: list[Row] = []
        for row in fifths.to_dict("records"):
            cells = units.number(row["predicted"]), *_cells(row, units)
            by_fifth.append((str(row["group"]), Count(row["n"]), *cells))
        strongest = self.projection.dropna().nsmallest(_MOST_PRINTED, "pvalue").sort_index()
        terms = [
            (
                self._label.term(row["term"]),
                *_cells(row, _per_unit(row, units)),
                pvalue(row["pvalue"]),
            )
            for row in strongest.to_dict("records")
        ]
        header = ["fifth", "n", "predicted", "observed", *spread]
        projected = f"Best linear projection of the effect{in_units}, per unit"
        has_levels = any("[T." in term for term in self.projection["term"])
        reference = "Each level is compared with its column's first." if has_levels else ""
        areas = [
            (name, *_cells(row, units), pvalue(row["pvalue"])) for name, row in self.rate.iterrows()
        ]
        return [
            Table("Tests of variation", ["Test", "P"], test_rows),
            Table(
                f"Rank-weighted average treatment effect (RATE){in_units}",
                ["", "estimate", *spread, "P"],
                areas,
            ),
            Table(against, ["", "estimate", *spread, "P (one-sided)"], [slope_row]),
            Table(f"By fifth of the predicted effect{in_units}", header, by_fifth),
            Table(projected, ["", "estimate", *spread, "P"], terms, note=reference),
        ]


def effect_by_fifths(fit: Fit, alpha: float) -> pd.DataFrame:
    """The observed and the predicted effect in each fifth of the people, by the latter."""
    effects = fit.effects
    weights = fit.study.weights
    groups = list(enumerate(parts_within_folds(effects.reported, effects.folds, 5), start=1))
    frame = subgroup_effects(
        fit.scores, groups, alpha, by_prediction=bool(np.ptp(effects.reported))
    )[0]
    frame["predicted"] = [
        weighted_mean(effects.reported[rows], weights[rows]) for _, rows in groups
    ]
    return frame[["group", "n", "predicted", *ESTIMATE_COLUMNS]]


def draw_fifths(frame: pd.DataFrame, outcome: Outcome, alpha: float, ax: Axes | None) -> Figure:
    ax = figures.axes(ax)
    frame = small_cells.without_small_means(frame, ["predicted"])
    bars = figures.error_bars(frame, "estimate")
    label = f"Observed, {level(alpha)} confidence interval"
    ax.errorbar(frame["group"], frame["estimate"], bars, fmt="o", color=BLUE, label=label)
    ax.plot(frame["group"], frame["predicted"], "x:", color=INK, label="Predicted")
    ax.set_xticks(frame["group"])
    presenter_for(outcome).scale(ax.yaxis)
    title = "Predicted and observed effects"
    return figures.finish(
        ax, title, "Fifth of the predicted effect", presenter_for(outcome).effect_axis
    )


def _cells(row: dict | pd.Series, units: Units) -> list[str]:
    values = [units.number(row[name]) for name in ("estimate", "std_err")]
    return [*values, units.span(row["ci_lower"], row["ci_upper"])]


def _per_unit(row: dict, units: Units) -> Units:
    """With two digits of this slope's own standard error."""
    return replace(units, scale=10 * row["std_err"] * (100 if units.is_risk else 1))


def _projection(scores: PooledScores, names: list[str], alpha: float) -> pd.DataFrame:
    """The best linear projection on centred covariates. Redundant or rare terms are empty."""
    by_term = zip(*map(_slopes, scores.repeats), strict=True)
    rows = [pool(repeats, is_imputed=scores.is_imputed).row(alpha) for repeats in by_term]
    frame = pd.DataFrame(rows, columns=list(UNKNOWN.row(alpha)), dtype=float)
    frame.insert(0, "term", pd.Series(names))
    return frame


def _slopes(scores: RobustScores) -> list[Estimate]:
    """The projection's slope on each column of the design, in one repeat."""
    study = scores.study
    estimates = [UNKNOWN] * study.x.shape[1]
    if len(estimates) <= min(MANY_COLUMNS, study.seen.sum() / _PEOPLE_PER_TERM):
        scaler = Scaler.standard(study.x)
        x = scaler(study.x)
        x -= np.average(x, axis=0, weights=study.weights)
        kept = _independent_columns(x)
        for column, slope in zip(kept, regress_scores(scores, x[:, kept]), strict=True):
            if not _rests_on_few(study, study.x[:, column]):
                estimates[column] = slope.times(1 / scaler.spread[column])
    return estimates


def _rests_on_few(study: Study, column: Floats) -> bool:
    """Whether an arm has hardly anyone off a column's usual value."""
    unusual = np.abs(column - np.nanmedian(column)) > 0
    return any(unusual[rows].sum() < LEAST_IN_GROUP_ARM for rows in study.arms)


def _independent_columns(x: Floats) -> list[int]:
    """The columns that are not linear combinations of earlier ones."""
    left = x.T @ x / len(x)
    kept = []
    for column in range(len(left)):
        if left[column, column] > 1e-8:
            kept.append(column)
            left = left - np.outer(left[column], left[column]) / left[column, column]
    return kept
