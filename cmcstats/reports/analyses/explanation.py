"""One page for one person, in plain words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display import figures
from cmcstats.display.figures import INK, PALE, Axes, Figure
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import joined, number, plot_label
from cmcstats.distributions.basic import interval, signs
from cmcstats.errors import counted
from cmcstats.heads.system import Forecast
from cmcstats.model.fitted_model import FittedModel
from cmcstats.reports.kinds import presenter_for

_RHOS = (-0.5, 0, 0.5, 0.8, 1)
# The range of outcomes that is told: 8 people in 10.
_ALPHA = 0.2
_NORMAL_LIMIT = 1.96
_GREY = "#D9D9D9"


@dataclass(frozen=True)
class Person:
    """A person's forecast, and one row with the clean `covariates` that predict effects."""

    forecast: Forecast
    covariates: pd.DataFrame


class Explanation(Report):
    """`frame` has `estimate`, `lower` and `upper` for each thing that the page says.

    `is_unusual` says that the person is unlike those who were studied.
    """

    def __init__(
        self,
        model: FittedModel,
        person: Person,
        sign: int | None,
        draw: Callable[..., Figure] | None = None,
    ) -> None:
        self._outcome = model.outcome
        self._forecast = person.forecast
        self._sign = sign
        self._draw = draw
        self._is_event = not model.outcome.has_intervals
        self._scale = model.comparison.outcome_sd * 3
        x = model.effect_design.encode(person.covariates)
        self.frame = pd.DataFrame(self._rows(model, x), ["estimate", "lower", "upper"]).T
        unlike = _why_unlike(model, person, x)
        self.is_unusual = bool(unlike)
        warning = f"Take care: this person is unlike those studied, as {unlike}. This is a guess."
        lead = [warning if unlike else "", _likeness(model), self._outcomes(), self._difference()]
        lead += [presenter_for(model.outcome).caution, self._basis(model)]
        notes = [
            "Nobody is seen under both options, so data cannot say how one person's two outcomes "
            f"are related. The estimate takes their correlation as {model.rho:g}, and the "
            f"range lets it run from {min(*_RHOS, model.rho):g} to 1.",
            ""
            if model.is_trial
            else "The study was not randomised, so the difference may partly reflect who was "
            "treated, and not the treatment.",
        ]
        title = f"What the study suggests for this person: {model.outcome.name}"
        super().__init__(title, [self._chances_table(model)], notes, lead)

    def as_html(self) -> str:
        """The page, with its picture."""
        source = figures.as_data_url(figures.as_png(self.plot))
        picture = f'<img alt="The two options" style="max-width: 100%; width: 38em" src="{source}">'
        return super().as_html().replace("<table>", f"{picture}\n<table>", 1)

    def plot(self, ax: Axes | None = None) -> Figure:
        if self._draw is not None:
            return self._draw(ax)
        return self._draw_people(ax) if self._is_event else self._draw_ranges(ax)

    @property
    def _directions(self) -> tuple[str, str]:
        """The frame's names for an effect above 0, and below."""
        if self._sign is None:
            return "higher", "lower"
        return ("better", "worse") if self._sign > 0 else ("worse", "better")

    def _rows(self, model: FittedModel, x: Floats) -> dict[str, Any]:
        comparison = model.comparison
        forecast = self._forecast
        system = comparison.system
        rows: dict[str, Any] = {}
        for arm, name in enumerate(ARMS):
            ends = np.ravel(interval(system.marginal_arms.outcome(forecast, arm), _ALPHA))
            rows[name] = forecast.means[0, arm], *([np.nan] * 2 if self._is_event else ends)
        effect = forecast.effect[0]
        margin = comparison.margins(forecast, system.slope(forecast))[0]
        variation = comparison.variation
        if variation.found or variation.inherits or not variation.calibrated:
            std_err = comparison.jackknife.std_err(None if model.reader.modifiers else x)
            margin = np.hypot(margin, _NORMAL_LIMIT * std_err)
        most = model.outcome.support.differences.high
        rows["difference"] = effect, *np.clip([effect - margin, effect + margin], -most, most)
        by_rho = [signs(system.effect(forecast, rho)) for rho in (model.rho, *_RHOS)]
        below, above = np.array(by_rho)[..., 0].T
        chances = zip(
            (*self._directions, "same"), (above, below, (1 - above - below).clip(0)), strict=True
        )
        rows |= {f"p_{name}": (each[0], each.min(), each.max()) for name, each in chances}
        # A number needed to treat must tell the same story as the average.
        net = above[0] - below[0]
        is_clear = abs(effect) > margin and net * effect > 0
        return rows | {"nnt": (1 / abs(net) if is_clear else np.nan, np.nan, np.nan)}

    def _amount(self, value: float) -> str:
        return in_hundred(value) if self._is_event else number(value, self._scale)

    def _outcomes(self) -> str:
        names = self._outcome.arm_names
        frame = self.frame
        control, treated = (self._amount(frame.loc[arm, "estimate"]) for arm in ARMS)
        if self._is_event:
            return (
                f"Among people like this one, {control} have the event with {names[CONTROL]}, and "
                f"{treated} with {names[TREATED]}."
            )
        ranges = [
            " to ".join(map(self._amount, frame.loc[arm, ["lower", "upper"]])) for arm in ARMS
        ]
        return (
            f"People like this one average {control} with {names[CONTROL]}, and {treated} with "
            f"{names[TREATED]}. Eight in ten of them lie from {ranges[0]}, and from {ranges[1]}."
        )

    def _difference(self) -> str:
        effect, lower, upper = self.frame.loc["difference"]
        needed = self.frame.loc["nnt", "estimate"]
        words = ("fewer", "more") if self._is_event else ("lower", "higher")
        told, low, high = (
            f"{self._amount(abs(v))} {words[int(v > 0)]}" for v in (effect, lower, upper)
        )
        treated = self._outcome.arm_names[TREATED]
        text = f"That is {told} with {treated}; the study allows anything from {low} to {high}."
        if lower <= 0 <= upper:
            return f"{text} So it shows no clear difference, and gives no number needed to treat."
        if np.isnan(needed):
            return (
                f"{text} But that average rests on a few large effects: as many or more end up "
                f"{words[int(effect < 0)]}. So there is no number needed to treat."
            )
        above, below = (self.frame.loc[f"p_{name}", "estimate"] for name in self._directions)
        count = f"about {counted(round(needed), 'person', 'people')}"
        count = count if needed < 1000 else "over 1,000 people"
        if self._is_event:
            result = f"one {words[int(effect > 0)]} event"
        else:
            first, second = self._directions if above > below else self._directions[::-1]
            verb = "ends up" if self._sign is None else "does"
            result = f"one more who {verb} {first} than who {verb} {second}"
        kind = "harm" if self._sign is not None and self._sign * (above - below) < 0 else "treat"
        return (
            f"{text} Choosing {treated} for {count} like this one gives {result} (the number "
            f"needed to {kind})."
        )

    def _basis(self, model: FittedModel) -> str:
        variation = model.comparison.variation
        what = presenter_for(self._outcome).words.linked_effect
        if variation.found:
            return "The effect differs between people, and this is the estimate for this one."
        if variation.inherits or not variation.calibrated:
            return "The study could not show who responds more, so trust its average effect more."
        return f"The study could not show who responds more, so that rests on everyone's {what}."

    def _chances_table(self, model: FittedModel) -> Table:
        above, below = self._directions
        words = {"better": "Does better", "worse": "Does worse", "same": "Is the same either way"}
        words |= {"higher": "Ends up higher", "lower": "Ends up lower"}
        if self._is_event:
            words |= {"higher": "Has the event only with it", "lower": "Has it only without"}
        rows = []
        for name in (*([above, below] if self._sign is None else ["better", "worse"]), "same"):
            chance, lower, upper = self.frame.loc[f"p_{name}"]
            if name != "same" or model.comparison.system.arms.is_tied:
                rows.append(
                    (words[name], in_hundred(chance), f"{100 * lower:.0f} to {100 * upper:.0f}")
                )
        control, treated = self._outcome.arm_names
        title = f"This person's chances with {treated}, against {control}"
        return Table(title, ["", "estimate", "range"], rows)

    def _draw_people(self, ax: Axes | None) -> Figure:
        ax = figures.axes(ax, 4.2)
        risks = self._forecast.means[0]
        # A rare event needs more people to show.
        side = 10 if risks.max() >= 0.02 else 32
        total = 100 if side == 10 else 1000
        down, across = np.divmod(np.arange(total), side)
        for arm, name in enumerate(self._outcome.arm_names):
            left = 1.2 * side * arm
            count = round(total * risks[arm])
            colours = np.where(np.arange(total) < count, figures.arm_line(arm)["color"], _GREY)
            ax.scatter(left + across, -down, (135 / side) ** 2, colours, linewidths=0)
            caption = f"{plot_label(name)}\n{count} in {total:,}"
            ax.text(left + (side - 1) / 2, 0.09 * side, caption, ha="center", va="bottom")
        ax.set_ylim(-side, 0.28 * side)
        ax.set_aspect("equal")
        ax.set_axis_off()
        return figures.finish(ax, f"People like this one with {self._outcome.name}", "", "")

    def _draw_ranges(self, ax: Axes | None) -> Figure:
        ax = figures.row_axes(ax, self._outcome.arm_names)
        frame = self.frame.loc[list(ARMS)]
        means, lower, upper = frame.to_numpy().T
        lower, upper, unbounded = figures.within_view(lower, upper, means)
        ax.hlines([0, 1], lower, upper, PALE, linewidth=18, label=f"Eight people in ten{unbounded}")
        ax.plot(means, [0, 1], "o", color=INK, label="Average")
        return figures.finish(ax, "People like this one", self._outcome.name, "")


def in_hundred(chance: float) -> str:
    """A chance as "12 in 100", or in a thousand where it is near 0 or 1."""
    if 0.0005 <= min(chance, 1 - chance) < 0.0095:
        return f"{1000 * chance:.0f} in 1,000"
    return "under 1 in 1,000" if 0 < chance < 0.0005 else f"{100 * chance:.0f} in 100"


def _likeness(model: FittedModel) -> str:
    """With modifiers, a caution on what "like this one" means. Otherwise empty."""
    modifiers = model.reader.modifiers
    if modifiers is None:
        return ""
    used = joined([model.label(name) for name in modifiers.covariates.columns])
    return (
        f'"Like this one" here means alike in {used} alone, since the fit has modifiers=. This '
        "person's own outlook may be much better or worse, for their other covariates."
    )


def _why_unlike(model: FittedModel, person: Person, x: Floats) -> str:
    """A clause on why a person with the design's row `x` is unlike those studied, if they are."""
    if beyond := model.case_mix.beyond(person.covariates.iloc[0]):
        return f"nobody in the study had such a value of {joined(list(map(model.label, beyond)))}"
    if (flags := person.forecast.low_overlap) is not None and flags[0]:
        # With modifiers, `x` lacks the covariates that would say which flag it is.
        if model.reader.modifiers is None and model.is_unfollowed(x)[0]:
            return "hardly anyone like them was followed for so long"
        return "hardly anyone like them was seen under one of the two options"
    if model.case_mix.is_outlying(x)[0]:
        return "nobody in the study had such a mix of values"
    return ""
