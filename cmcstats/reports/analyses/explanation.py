"""One page for one person, in plain words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, subsample
from cmcstats.data.study import ARMS, CONTROL, TREATED, difference
from cmcstats.display import figures
from cmcstats.display.figures import INK, PALE, Axes, Figure
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import joined, number, plot_label
from cmcstats.distributions.basic import interval, signs
from cmcstats.errors import counted
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.heads.system import Forecast
from cmcstats.learners.scaling import Scaler
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.arms import common_rows
from cmcstats.reports.kinds import presenter_for
from cmcstats.sizes import ROUGH_SAMPLE

_RHOS = (-0.5, 0, 0.5, 0.8, 1)
# The range of outcomes that is told: 8 people in 10.
_ALPHA = 0.2
_NORMAL_LIMIT = 1.96
_GREY = "#D9D9D9"


@dataclass(frozen=True)
class Person:
    """A person's forecast, and their row `x` of the columns that predict effects.

    `beyond` names the covariates whose values lie outside the study's range.
    """

    forecast: Forecast
    x: Floats
    beyond: list[str]


class Explanation(Report):
    """`frame` has `estimate`, `lower` and `upper` for each thing that the page says.

    `is_unusual` says that the person is unlike those who were studied.
    """

    def __init__(
        self,
        fit: MonteCarloFit,
        person: Person,
        sign: int | None,
        draw: Callable[..., Figure] | None = None,
    ) -> None:
        self._fit = fit
        self._outcome = fit.outcome
        self._forecast = person.forecast
        self._sign = sign
        self._draw = draw
        self._is_event = not fit.outcome.has_intervals
        self._scale = fit.known_outcomes.std() * 3
        self.frame = pd.DataFrame(self._rows(person), ["estimate", "lower", "upper"]).T
        unlike = _why_unlike(fit, person)
        self.is_unusual = bool(unlike)
        warning = f"Take care: this person is unlike those studied, as {unlike}. This is a guess."
        lead = [warning if unlike else "", _likeness(fit), self._outcomes(), self._difference()]
        lead += [presenter_for(fit.outcome).caution, self._basis()]
        notes = [
            "Nobody is seen under both options, so data cannot say how one person's two outcomes "
            f"are related. The estimate takes their correlation as {fit.options.rho:g}, and the "
            f"range lets it run from {min(*_RHOS, fit.options.rho):g} to 1.",
            ""
            if fit.options.trial
            else "The study was not randomised, so the difference may partly reflect who was "
            "treated, and not the treatment.",
        ]
        title = f"What the study suggests for this person: {fit.outcome.name}"
        super().__init__(title, [self._chances_table()], notes, lead)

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

    def _rows(self, person: Person) -> dict[str, Any]:
        fit = self._fit
        forecast = self._forecast
        system = self._fit.system
        rows: dict[str, Any] = {}
        for arm, name in enumerate(ARMS):
            ends = np.ravel(interval(system.marginal_arms.outcome(forecast, arm), _ALPHA))
            rows[name] = forecast.means[0, arm], *([np.nan] * 2 if self._is_event else ends)
        effect = forecast.effect[0]
        margin = fit.margins(forecast, system.slope(forecast))[0]
        if fit.variation.found or fit.variation.inherits or not fit.variation.calibrated:
            margin = np.hypot(margin, _NORMAL_LIMIT * _model_error(fit, person))
        most = fit.outcome.support.differences.high
        rows["difference"] = effect, *np.clip([effect - margin, effect + margin], -most, most)
        by_rho = [signs(system.effect(forecast, rho)) for rho in (fit.options.rho, *_RHOS)]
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

    def _basis(self) -> str:
        variation = self._fit.variation
        what = presenter_for(self._outcome).words.linked_effect
        if variation.found:
            return "The effect differs between people, and this is the estimate for this one."
        if variation.inherits or not variation.calibrated:
            return "The study could not show who responds more, so trust its average effect more."
        return f"The study could not show who responds more, so that rests on everyone's {what}."

    def _chances_table(self) -> Table:
        above, below = self._directions
        words = {"better": "Does better", "worse": "Does worse", "same": "Is the same either way"}
        words |= {"higher": "Ends up higher", "lower": "Ends up lower"}
        if self._is_event:
            words |= {"higher": "Has the event only with it", "lower": "Has it only without"}
        rows = []
        for name in (*([above, below] if self._sign is None else ["better", "worse"]), "same"):
            chance, lower, upper = self.frame.loc[f"p_{name}"]
            if name != "same" or self._fit.system.arms.is_tied:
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


def _model_error(fit: MonteCarloFit, person: Person) -> float:
    """The standard error of a person's expected effect, by a delete-a-fold jackknife.

    One person's variance is noisy, so it is averaged with a typical one.
    """
    x = fit.study.x[common_rows(len(fit.study))]
    models = fit.nuisance.arms.fit
    own = person.x if fit.study.modifiers is None else x[:0]
    effects = difference(models.by_fold(np.vstack([x, own]), Workers()), fit.pair)
    variances = (effects.shape[1] - 1) * effects.var(axis=1)
    return float(np.mean([variances[: len(x)].mean(), *variances[len(x) :]]) ** 0.5)


def _likeness(fit: MonteCarloFit) -> str:
    """With modifiers, a caution on what "like this one" means. Otherwise empty."""
    if fit.study.modifiers is None:
        return ""
    used = joined([fit.cohort.label(name) for name in fit.marginal[0].covariates.columns])
    return (
        f'"Like this one" here means alike in {used} alone, since the fit has modifiers=. This '
        "person's own outlook may be much better or worse, for their other covariates."
    )


def _why_unlike(fit: MonteCarloFit, person: Person) -> str:
    """A clause on why the person is unlike those studied. Empty if they are not."""
    if person.beyond:
        names = joined([fit.cohort.label(name) for name in person.beyond])
        return f"nobody in the study had such a value of {names}"
    if (flags := person.forecast.low_overlap) is not None and flags[0]:
        # With modifiers, `x` lacks the covariates that would say which flag it is.
        if fit.study.modifiers is None and fit.is_unfollowed(person.x):
            return "hardly anyone like them was followed for so long"
        return "hardly anyone like them was seen under one of the two options"
    x = fit.marginal[1]
    if not x.shape[1]:
        return ""
    sample = x[subsample(np.arange(len(x)), ROUGH_SAMPLE)]
    scaler = Scaler.standard(sample)
    others = scaler(sample)
    # The small ridge keeps a rare level from counting as an impossible one.
    precision = np.linalg.inv(others.T @ others / len(others) + 0.01 * np.eye(x.shape[1]))

    def mahalanobis_squared(rows: Floats) -> Floats:
        return ((rows @ precision) * rows).sum(axis=1)

    [own] = mahalanobis_squared(scaler(person.x))
    if own > 1.001 * mahalanobis_squared(others).max():
        return "nobody in the study had such a mix of values"
    return ""
