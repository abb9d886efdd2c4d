"""One page for one person, in plain words, with a closing part for the analyst."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.read.labels import label
from cmcstats.data.study import ARMS
from cmcstats.display import figures
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import joined
from cmcstats.distributions.basic import interval
from cmcstats.errors import CMCError
from cmcstats.heads.system import Forecast
from cmcstats.model.chances import Chances
from cmcstats.model.view import ModelView
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.page import cautions
from cmcstats.reports.page.amounts import PRINTED_SDS, Amounts
from cmcstats.reports.page.difference import Difference
from cmcstats.reports.page.frequencies import Frequencies

# The range of outcomes that is told holds 8 people in 10.
_OUTCOME_ALPHA = 0.2
_MOST_VALUES = 60


@dataclass(frozen=True)
class Person:
    """A person's forecast, and one row with the clean `covariates` that predict effects."""

    forecast: Forecast
    covariates: pd.DataFrame


def is_row(person: Any) -> bool:
    return isinstance(person, dict | pd.Series) or hasattr(person, "columns")


def only_one(people: Forecast) -> Forecast:
    if len(people) != 1:
        raise CMCError(f"person must be one complete row, but {len(people)} match.")
    return people


class Explanation(Report):
    """`frame` has `estimate`, `lower` and `upper` for each thing that the page says.

    `is_unusual` says that the person is unlike those who were studied.
    """

    def __init__(
        self,
        model: ModelView,
        person: Person,
        sign: int | None,
        draw: Callable[..., Figure] | None = None,
    ) -> None:
        outcome = model.outcome
        presenter = presenter_for(outcome)
        comparison = model.comparison
        self.frame = _numbers(model, person.forecast, sign)
        difference = _difference(model, self.frame)
        self._telling: Frequencies | Amounts
        if outcome.has_intervals:
            scale = PRINTED_SDS * comparison.outcome_sd
            is_tied = comparison.system.arms.is_tied
            self._telling = Amounts(outcome, self.frame, difference, scale, is_tied)
        else:
            self._telling = Frequencies.of(outcome, person.forecast.means[0], difference, sign)
        self._draw = draw or self._telling.draw
        unlike = _why_unlike(model, person)
        self.is_unusual = bool(unlike)
        lead = [
            cautions.unusual_warning(unlike) if unlike else "",
            "" if sign is None else presenter.preference(sign),
            _values_entered(model, person),
            cautions.likeness(model),
            self._telling.outcomes(),
            f"{self._telling.change()} {_certainty(model, self._telling)}",
            presenter.caution,
            cautions.basis(model),
        ]
        control, treated = outcome.arm_names
        note = (
            f"Nobody is seen with both {treated} and {control}, so data cannot say how one "
            "person's two outcomes are related. The bounds under any dependence assume nothing "
            f"about that. The other two columns take the correlation, rho, as {model.rho:g}. "
            "Outcomes that are left partly to chance differ even with an inactive treatment, so "
            "neither direction is a count of people harmed or helped. The difference's range above "
            "is a 95% interval."
        )
        title = f"What the study suggests for this person: {outcome.name}"
        super().__init__(title, [self._analysts_table(model, sign)], [note], lead)

    def as_html(self) -> str:
        """The page, with its picture."""
        source = figures.as_data_url(figures.as_png(self.plot))
        picture = f'<img alt="The two options" style="max-width: 100%; width: 38em" src="{source}">'
        return super().as_html().replace("<table>", f"{picture}\n<table>", 1)

    def plot(self, ax: Axes | None = None) -> Figure:
        return self._draw(ax)

    def _analysts_table(self, model: ModelView, sign: int | None) -> Table:
        control, treated = model.outcome.arm_names
        words = {"better": "Does better", "worse": "Does worse"}
        if sign is None:
            words = {"higher": "Ends up higher", "lower": "Ends up lower"}
            if not model.outcome.has_intervals:
                words = {"higher": "Has the event only with it", "lower": "Has it only without"}
        each_way = self.frame.loc["p_inactive", "estimate"]
        if_inactive = dict.fromkeys(words, each_way)
        if model.comparison.system.arms.is_tied:
            words["same"] = "Is the same"
            if_inactive["same"] = 1 - 2 * each_way
        total = self._telling.total
        rows = []
        for name, row in words.items():
            shares = *self.frame.loc[f"p_{name}"], if_inactive[name]
            chance, lower, upper, inactive = (f"{total * share:,.0f}" for share in shares)
            rows.append((row, f"{lower} to {upper}", chance, inactive))
        title = f"For the analyst: chances out of {total:,}, with {treated} against {control}"
        header = ["", "any dependence", f"rho = {model.rho:zg}", "if inactive"]
        return Table(title, header, rows)


def _numbers(model: ModelView, forecast: Forecast, sign: int | None) -> pd.DataFrame:
    comparison = model.comparison
    system = comparison.system
    rows: dict[str, Any] = {}
    for arm, name in enumerate(ARMS):
        distribution = system.marginal_arms.outcome(forecast, arm)
        ends = np.full(2, np.nan)
        if model.outcome.has_intervals:
            ends = np.ravel(interval(distribution, _OUTCOME_ALPHA))
        rows[name] = distribution.mean()[0], *ends
    [effect] = forecast.effect
    [lower], [upper] = comparison.uncertainty.interval(
        forecast, system.slopes(forecast), cautions.ALPHA
    )
    rows["difference"] = effect, lower, upper

    chances = Chances.of(comparison, forecast, model.rho)
    above, below = {None: ("higher", "lower"), 1: ("better", "worse"), -1: ("worse", "better")}[
        sign
    ]
    rows[f"p_{above}"] = chances.above[0]
    rows[f"p_{below}"] = chances.below[0]
    rows["p_same"] = chances.same[0]
    rows["p_inactive"] = chances.if_inactive[0], np.nan, np.nan

    # A number needed to treat must tell the same story as the average.
    net = chances.above[0, 0] - chances.below[0, 0]
    frame = pd.DataFrame(rows | {"nnt": np.nan}, ["estimate", "lower", "upper"]).T
    difference = _difference(model, frame)
    if difference.is_clear and not model.outcome.has_intervals:
        frame.loc["nnt"] = difference.number_needed
    elif difference.is_clear and net * effect > 0:
        frame.loc["nnt", "estimate"] = 1 / abs(net)
    return frame


def _difference(model: ModelView, frame: pd.DataFrame) -> Difference:
    estimate, lower, upper = frame.loc["difference"]
    control = frame["estimate"]["control"]
    return Difference.of(estimate, lower, upper, control, model.outcome.support)


def _values_entered(model: ModelView, person: Person) -> str:
    parts = []
    for name in person.covariates.columns[:_MOST_VALUES]:
        value = person.covariates[name].iloc[0]
        shown = f"{value:.6g}" if isinstance(value, float) and value % 1 else label(value)
        if name in model.case_mix.flags:
            shown = model.label.flag_words(name, (0, 1)).get(value, shown)
        parts.append(f"{model.label(name)}: {'not known' if pd.isna(value) else shown}")
    if (n_more := person.covariates.shape[1] - len(parts)) > 0:
        parts.append(f"and {n_more} more")
    return f"Values entered. {'; '.join(parts)}." if parts else ""


def _certainty(model: ModelView, telling: Frequencies | Amounts) -> str:
    is_clear = telling.difference.is_clear
    opening = cautions.before_range(model, telling.measure, is_clear=is_clear)
    return f"{opening} {telling.span()}. {telling.if_clear() if is_clear else ''}".strip()


def _why_unlike(model: ModelView, person: Person) -> str:
    """A clause on why a person is unlike those studied, if they are."""
    x: Floats = model.effect_design.encode(person.covariates)
    if beyond := model.case_mix.beyond(person.covariates.iloc[0]):
        return f"nobody in the study had such a value of {joined(list(map(model.label, beyond)))}"
    if (flags := person.forecast.low_overlap) is not None and flags[0]:
        # With modifiers, `x` lacks the covariates that would say which flag it is.
        if model.reader.modifiers is None and model.is_unfollowed(x)[0]:
            return cautions.UNLIKE["unfollowed"]
        return cautions.UNLIKE["unsupported"]
    if model.case_mix.is_outlying(x)[0]:
        return cautions.UNLIKE["outlying"]
    return ""
