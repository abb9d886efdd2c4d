"""The plots of a fit that belong to no report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Ends, Floats, Ints, subsample, weighted_mean, weighted_quantiles
from cmcstats.data.study import ARMS, TREATED
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, ORANGE, PALE, REFERENCE, SERIES, Axes, Figure
from cmcstats.display.small_cells import FEWEST
from cmcstats.display.wording import capitalised, level
from cmcstats.distributions.basic import interval
from cmcstats.estimation.grouping import groups_of, is_cut, read_grouping
from cmcstats.estimation.slopes import effect_along
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.heads.system import Forecast
from cmcstats.reports.analyses.by_risk import Histogram, RiskReport
from cmcstats.reports.analyses.coverage import CoverageReport
from cmcstats.reports.analyses.heterogeneity import draw_fifths, effect_by_fifths
from cmcstats.reports.analyses.subgroups import (
    SubgroupReport,
    covariate_groups,
    covariate_values,
    subgroup_effects,
)
from cmcstats.reports.kinds import presenter_for
from cmcstats.sizes import SMALL_SAMPLE

# As many people as a plot can tell apart, and the points that their bars share.
_MOST_DRAWN = 150
_POINTS_OF_BARS = 250
_PEOPLE_PER_BIN = 50
_BIN_LIMITS = (4, 20)
_BAND = "#6FB1DC"
_AVERAGE: dict[str, Any] = {"color": INK, "label": "Average effect"}
_PREDICTED: dict[str, Any] = {"color": ORANGE, "marker": "x", "ls": "", "label": "Mean prediction"}


def intervals(fit: MonteCarloFit, people: Forecast, alpha: float, ax: Axes | None) -> Figure:
    """Draw the intervals of some of the `people`, evenly spaced by expected effect."""
    ax = figures.axes(ax)
    n_people = len(people)
    ranks = np.unique(np.linspace(0, n_people - 1, _MOST_DRAWN).round().astype(int))
    drawn = people.take(people.effect.argsort(kind="stable")[ranks])
    effects = fit.system.effect(drawn, fit.options.rho)
    places = 100 * (ranks + 0.5) / n_people
    width = min(_POINTS_OF_BARS / len(ranks), 4)
    presenter = presenter_for(fit.outcome)
    presenter.draw_ranges(ax, effects, places, width, alpha)
    size = max(1.5 * width, 4)
    ax.plot(places, effects.mean(), ".", color=BLUE, markersize=size, label="Expected effect")
    ax.axhline(0, **REFERENCE | {"zorder": 3})
    shown = f"{len(ranks)} of {n_people}" if len(ranks) < n_people else str(n_people)
    title = f"Individual effects of {shown} people"
    x = "People, ranked by expected effect (%)"
    presenter.scale(ax.yaxis)
    return figures.finish(ax, title, x, presenter.effect_axis, columns=3)


def profile(fit: MonteCarloFit, name: str, raw: pd.Series, alpha: float, ax: Axes | None) -> Figure:
    """The average effect in each level of a covariate, or along a number."""
    column = read_grouping(name, raw)
    if not is_cut(column):
        return _profile_by_level(fit, name, raw, alpha, ax)
    return _profile_along(fit, name, column, alpha, ax)


def _profile_by_level(
    fit: MonteCarloFit, name: str, raw: pd.Series, alpha: float, ax: Axes | None
) -> Figure:
    pooled = covariate_groups(fit, name, raw)
    frame, _ = subgroup_effects(fit.scores, pooled, alpha)
    # Imputation leaves nobody in the last group, that of the missing.
    levels, parts = zip(*groups_of(name, raw)[: len(pooled)], strict=True)
    words = fit.cohort.label.flag_words(name, levels)
    ax = figures.row_axes(ax, [words.get(each, each) for each in levels])
    rows = range(len(levels))
    predicted = _mean_predictions(fit, parts)
    if fit.outcome.has_intervals:
        lower, upper, label, margin = _typical_band(fit, parts, predicted, alpha)
        ax.hlines(rows, lower, upper, PALE, linewidth=8, label=label)
        ax.set_xmargin(margin)
    label = f"{level(alpha)} confidence interval"
    ax.hlines(rows, frame["ci_lower"], frame["ci_upper"], _BAND, linewidth=8, label=label)
    ax.plot(frame["estimate"], rows, "o", markersize=5, **_AVERAGE)
    ax.plot(predicted, rows, **_PREDICTED)
    ax.axvline(0, **REFERENCE)
    printed = fit.cohort.label(name)
    presenter = presenter_for(fit.outcome)
    presenter.scale(ax.xaxis)
    title = f"Effects by {fit.cohort.label.in_sentence(name)}"
    return figures.finish(ax, title, presenter.effect_axis, printed)


def _profile_along(
    fit: MonteCarloFit, name: str, column: pd.Series, alpha: float, ax: Axes | None
) -> Figure:
    grid, estimates = effect_along(fit.scores, covariate_values(fit, name, column))
    frame = pd.DataFrame([each.row(alpha) for each in estimates])
    places, parts = zip(*_bins(column), strict=True)
    ax = figures.axes(ax, 4.4)
    predicted = _mean_predictions(fit, parts)
    if fit.outcome.has_intervals:
        lower, upper, label, margin = _typical_band(fit, parts, predicted, alpha)
        ax.fill_between(places, lower, upper, color=PALE, linewidth=0, label=label)
        ax.set_ymargin(margin)
    label = f"{level(alpha)} confidence band (pointwise)"
    ax.fill_between(grid, frame["ci_lower"], frame["ci_upper"], color=_BAND, lw=0, label=label)
    ax.plot(grid, frame["estimate"], **_AVERAGE)
    ax.plot(places, predicted, **_PREDICTED)
    ax.axhline(0, **REFERENCE)
    presenter = presenter_for(fit.outcome)
    presenter.scale(ax.yaxis)
    title = f"Effects by {fit.cohort.label.in_sentence(name)}"
    return figures.finish(ax, title, fit.cohort.label(name), presenter.effect_axis)


def profile_by_risk(fit: MonteCarloFit, alpha: float, ax: Axes | None) -> Figure:
    """The average effect along the expected outcome as a control, over that one's distribution."""
    presenter = presenter_for(fit.outcome)
    ax = figures.axes(ax, 4.8)
    _profile_along(fit, presenter.baseline, pd.Series(fit.baseline), alpha, ax)
    Histogram.of(fit.baseline, fit.study.weights).draw_beneath(ax)
    presenter.scale(ax.xaxis)
    x = capitalised(presenter.baseline) + " (%)" * (not fit.outcome.has_intervals)
    return figures.finish(ax, f"Effects by {presenter.baseline}", x, presenter.effect_axis)


def _mean_predictions(fit: MonteCarloFit, parts: Sequence[Ints]) -> Floats:
    effect = fit.held_out.effect
    weights = fit.study.weights
    return np.array([weighted_mean(effect[rows], weights[rows]) for rows in parts])


def _typical_band(
    fit: MonteCarloFit, parts: Sequence[Ints], predicted: Floats, alpha: float
) -> tuple[Floats, Floats, str, float]:
    """The ends to draw, their label, and the axis' margin, which an unbounded band must fill."""
    lower, upper, unbounded = figures.within_view(*_typical_ends(fit, parts, alpha), predicted)
    label = f"Typical {level(alpha)} prediction interval for one person{unbounded}"
    return lower, upper, label, 0 if unbounded else 0.05


def _typical_ends(fit: MonteCarloFit, parts: Sequence[Ints], alpha: float) -> Ends:
    """The median ends of the prediction intervals in each part of the people."""
    ends = []
    for part in parts:
        rows = subsample(part, SMALL_SAMPLE)
        effects = fit.system.effect(fit.held_out.take(rows), fit.options.rho)
        both = interval(effects, alpha)
        ends.append([weighted_quantiles(end, fit.study.weights[rows], 0.5) for end in both])
    lower, upper = np.transpose(ends)
    return lower, upper


def _bins(column: pd.Series) -> list[tuple[Any, Any]]:
    """The median and the rows of each of some bins of equal size."""
    n_bins = int(np.clip(len(column) // _PEOPLE_PER_BIN, *_BIN_LIMITS))
    bins = column.groupby(pd.qcut(column, n_bins, labels=False, duplicates="drop")).indices
    return [(column.iloc[rows].median(), rows) for rows in bins.values()]


def histogram(fit: MonteCarloFit, ax: Axes | None = None) -> Figure:
    """Draw people's expected effects."""
    ax = figures.axes(ax, 3.2)
    bars = Histogram.of(fit.held_out.effect, fit.study.weights)
    ax.stairs(100 * bars.shares, bars.edges, fill=True, color=BLUE)
    presenter_for(fit.outcome).scale(ax.xaxis)
    ax.axvline(0, **REFERENCE)
    title = "Expected effects of the middle 99% of people"
    return figures.finish(ax, title, presenter_for(fit.outcome).effect_axis, "People (%)")


def overlap(fit: MonteCarloFit, ax: Axes | None = None, *, masked: bool = False) -> Figure:
    """Draw the two arms' propensities, as mirrored histograms. Masking drops bars of a few."""
    ax = figures.axes(ax)
    propensity = fit.propensity[:, TREATED]
    # Zoom in on a rare treatment.
    top = 1 if propensity.max() > 0.25 else 2 * propensity.max()
    for target, rows, sign in zip(ARMS, fit.study.assigned, (-1, 1), strict=True):
        weights = fit.study.weights[rows]
        shares, edges = np.histogram(propensity[rows], 40, (0, top), weights=weights)
        if masked:
            shares *= np.histogram(propensity[rows], edges)[0] >= FEWEST
        look = figures.series(target, presenter_for(fit.outcome).label(target))
        heights = sign * 100 * shares / weights.sum()
        ax.stairs(heights, edges, fill=True, color=SERIES[target]["color"], label=look["label"])
    ax.axhline(0, color=INK, linewidth=0.8)
    supports = fit.nuisance.overlap.arms
    if len(supports) == len(ARMS):
        control, treated = (supports[code].least for code in fit.pair)
        limits = [limit for limit in (treated, 1 - control) if limit < top]
        ax.vlines(limits, *ax.get_ylim(), label="Flagged beyond", **REFERENCE)
    ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    x = f"Propensity for {fit.outcome.arm_names[TREATED]}"
    return figures.finish(ax, "Overlap", x, "Share of the arm (%)", columns=3)


def diagnostics(fit: MonteCarloFit, coverage: CoverageReport, ax: Axes | None) -> Figure:
    """Draw the four panels of `plot_diagnostics`."""
    places = figures.panels(ax, 2, 2, (10.5, 8))
    coverage.plot_calibration(places[0])
    if fit.outcome.has_intervals:
        coverage.plot(places[1])
    elif fit.shows_variation:
        histogram(fit, places[1])
    else:
        SubgroupReport.plot(RiskReport(fit, 0.05), places[1])
    overlap(fit, places[2])
    return draw_fifths(effect_by_fifths(fit, 0.05), fit.outcome, 0.05, places[3])
