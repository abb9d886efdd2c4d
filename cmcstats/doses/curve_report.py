"""The dose-response curve and one person's own, as tables and plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.data.read.labels import label
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, GREY, PALE, Axes, Figure
from cmcstats.display.tables import ESTIMATE_COLUMNS, Report, Table
from cmcstats.display.wording import Units, capitalised, ci, level, p_equals
from cmcstats.distributions.basic import interval
from cmcstats.doses.fit import DoseFit
from cmcstats.doses.people import People
from cmcstats.estimation.estimates import Estimate
from cmcstats.reports.analyses.by_risk import Histogram
from cmcstats.reports.kinds import presenter_for
from cmcstats.rounding import to_digits

_PRINTED_LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
_BAND = "#6FB1DC"
_EXTRAPOLATED = (
    "Extrapolated: for over a quarter of people, hardly anyone like them had such a dose"
)


def dose_label(dose: float) -> str:
    return label(float(to_digits(dose, 6)))


def dose_units(fit: DoseFit) -> Units:
    """For the curve's means, and their differences."""
    [middle] = fit.scale.quantiles([0.5])
    return presenter_for(fit.outcome).units(fit.curve.at(middle).std_err)


class CurveReport(Report):
    """`frame` has the `dose`, the estimate with its pointwise interval, and `low_overlap`.

    `pvalue` tests a flat curve.
    """

    def __init__(self, fit: DoseFit, doses: Sequence[float] | None, alpha: float) -> None:
        self._outcome = fit.outcome
        self._label = fit.cohort.label(fit.cohort.reader.treatment.name)
        self._alpha = alpha
        self._alone = fit.scale.stand_alone
        study = fit.cohort.study
        self._histogram = Histogram.of(study.doses, study.weights)
        self._drawn = _frame(fit, fit.scale.drawn, alpha)
        self.frame = self._drawn if doses is None else _frame(fit, np.array(doses, float), alpha)
        self.pvalue = fit.curve.pvalue
        printed = self.frame
        if doses is None:
            printed = _frame(fit, fit.scale.typical(_PRINTED_LEVELS), alpha)
        mean = presenter_for(fit.outcome).words.mean
        units = dose_units(fit)
        rows = [
            (
                dose_label(row["dose"]) + " \u2020" * row["low_overlap"],
                units.mean_with_interval(*_ends(row)),
            )
            for row in printed.to_dict("records")
        ]
        note = f"\u2020 {_EXTRAPOLATED}." * bool(printed["low_overlap"].any())
        title = f"Adjusted {mean} of {fit.outcome.name}, if everyone had each dose"
        table = Table(title, [self._label, f"{capitalised(mean)} ({ci(alpha)})"], rows, note=note)
        notes = [f"Test of a flat curve: {p_equals(self.pvalue)}. Intervals are pointwise."]
        super().__init__(f"Dose-response curve for {fit.name}", [table], notes)

    def plot(self, ax: Axes | None = None) -> Figure:
        ax = figures.axes(ax, 4.6)
        frame = self._drawn
        doses = frame["dose"].to_numpy()
        curve = frame[["estimate", "ci_lower", "ci_upper"]].to_numpy().T
        band = f"{level(self._alpha)} confidence band (pointwise)"
        _draw_curve(ax, doses, curve, frame["low_overlap"].to_numpy(), self._alone, band)
        self._histogram.draw_beneath(ax)
        presenter = presenter_for(self._outcome)
        presenter.scale(ax.yaxis)
        title = f"Adjusted {presenter.words.mean}, if everyone had that dose"
        return figures.finish(ax, title, self._label, capitalised(presenter.mean_axis))


def draw_person(fit: DoseFit, person: People, alpha: float, ax: Axes | None) -> Figure:
    """Their expected outcome by dose. Its band is for the change from the median dose."""
    ax = figures.axes(ax, 4.6)
    model = fit.model
    doses = fit.scale.drawn
    middle = fit.scale.median
    copies = person.take(np.zeros(len(doses), int))
    distribution = model.distribution(copies, doses, model.spreads(copies, doses))
    means = distribution.mean()
    _, multiple = Estimate(0, 1, fit.curve.slope.df).interval(alpha)
    margins = multiple * np.concatenate(
        [fit.effect_std_errs(person, dose, middle) for dose in doses]
    )
    support = fit.outcome.support
    curve = np.clip([means, means - margins, means + margins], support.low, support.high)
    is_unlikely = model.is_unlikely(copies, doses)
    if fit.outcome.has_intervals:
        lower, upper, unbounded = figures.within_view(*interval(distribution, alpha), means)
        lower = np.where(is_unlikely, np.nan, lower)
        name = f"{level(alpha)} prediction interval for their outcome{unbounded}"
        ax.fill_between(doses, lower, upper, color=PALE, alpha=0.6, linewidth=0, label=name)
    band = f"{level(alpha)} interval for the change from {dose_label(middle)}"
    _draw_curve(ax, doses, curve, is_unlikely, fit.scale.stand_alone, band)
    presenter = presenter_for(fit.outcome)
    presenter.scale(ax.yaxis)
    x = fit.cohort.label(fit.cohort.reader.treatment.name)
    return figures.finish(ax, "One person's expected outcome", x, capitalised(presenter.mean_axis))


def _draw_curve(
    ax: Axes, doses: Floats, curve: Floats, is_extrapolated: Mask, alone: Floats, band: str
) -> None:
    """`curve` has the estimates and their ends, as rows. What is extrapolated gets no band."""
    is_alone = np.isin(doses, alone)
    for colour, shown in (BLUE, is_alone & ~is_extrapolated), (GREY, is_alone & is_extrapolated):
        estimate, lower, upper = curve[:, shown]
        bars = [estimate - lower, upper - estimate]
        name = band if is_alone.all() and colour == BLUE else None
        ax.errorbar(doses[shown], estimate, bars, fmt="o", color=colour, zorder=3, label=name)
    if is_alone.all():
        return
    doses = doses[~is_alone]
    curve = curve[:, ~is_alone]
    is_extrapolated = is_extrapolated[~is_alone]
    estimate, lower, upper = np.where(is_extrapolated, np.nan, curve)
    ax.fill_between(doses, lower, upper, color=_BAND, linewidth=0, label=band)
    ax.plot(doses, estimate, color=BLUE, marker="." if is_extrapolated.any() else "", markersize=3)
    if is_extrapolated.any():
        name = "Extrapolated: few such people had that dose"
        ax.plot(doses, curve[0], ":", color=GREY, zorder=1, label=name)


def _ends(row: dict[Any, Any]) -> list[float]:
    return [row[name] for name in ("estimate", "ci_lower", "ci_upper")]


def _frame(fit: DoseFit, doses: Floats, alpha: float) -> pd.DataFrame:
    frame = pd.DataFrame([fit.curve.at(dose).row(alpha) for dose in doses])[ESTIMATE_COLUMNS]
    frame.insert(0, "dose", doses)
    return frame.assign(low_overlap=fit.is_extrapolated(doses))
