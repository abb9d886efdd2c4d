"""What a hidden confounder of a given strength could do to the average effect."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cmcstats.arrays import Ints
from cmcstats.data.study import TREATED
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, PALE, REFERENCE, Axes, Figure
from cmcstats.display.tables import Table
from cmcstats.display.wording import level
from cmcstats.distributions.basic import Distribution
from cmcstats.estimation.confounding import MOST_GAMMA, ConfoundingBounds, measured_strengths
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.learners.workers import on_one_thread
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.sizes import MANY_COLUMNS

GAMMAS = (1, 1.25, 1.5, 2, 3)
_MOST_SHOWN = 5


class HiddenConfounding:
    """`frame` has the bounds by gamma, and `strengths` the gamma of each measured covariate."""

    def __init__(self, fit: MonteCarloFit, gammas: Sequence[float], alpha: float) -> None:
        self._outcome = fit.outcome
        self._label = fit.cohort.label
        self._units = units_of(fit)
        self._alpha = alpha
        forecast = fit.of_outcomes.people.forecast

        def outcomes(rows: Ints, arm: int) -> Distribution:
            return fit.system.arms.outcome(forecast.take(rows), arm)

        bounds = ConfoundingBounds(fit.scores, fit.averages["ATE"].difference, fit.known, outcomes)
        records = []
        most = fit.outcome.support.differences.high
        for gamma in gammas:
            lower, upper = (bounds.bound(gamma, side) for side in (-1, 1))
            ends = lower.value, upper.value, lower.interval(alpha)[0], upper.interval(alpha)[1]
            records.append([gamma, *np.clip(ends, -most, most)])
        columns = ["gamma", "lower", "upper", "ci_lower", "ci_upper"]
        self.frame = pd.DataFrame(records, pd.Index(gammas, dtype=float), columns)
        self.breakdown = bounds.breakdown(alpha)
        self.strengths = _strengths(fit)

    @property
    def verdict(self) -> str:
        if self.breakdown == 1:
            return "The average effect's interval holds 0 even with no hidden confounder."
        strength = f"over {MOST_GAMMA:g}" if np.isinf(self.breakdown) else f"{self.breakdown:.2f}"
        verdict = (
            "To overturn the finding, a hidden confounder would have to multiply or divide the "
            f"odds of treatment by {strength}."
        )
        if len(self.strengths):
            name = self._label.in_sentence(self.strengths.index[0])
            verdict += (
                f" The strongest measured one, {name}, does so by {self.strengths.iloc[0]:.2f}."
            )
        return verdict

    @property
    def tables(self) -> list[Table]:
        rows = []
        for gamma, *ends in self.frame.to_numpy():
            lower, upper, ci_lower, ci_upper = map(self._units.number, ends)
            rows.append((f"{gamma:g}", f"{lower} to {upper}", f"{ci_lower} to {ci_upper}"))
        effect = presenter_for(self._outcome).words.estimate_header
        header = ["Strength (gamma)", effect, f"with {level(self._alpha)} confidence"]
        strongest = self.strengths[:_MOST_SHOWN].items()
        measured = [(self._label(name), f"{gamma:.2f}") for name, gamma in strongest]
        return [
            Table("Bounds under a hidden confounder", header, rows),
            Table("The strongest measured covariates, were each hidden", ["", "gamma"], measured),
        ]

    def plot(self, ax: Axes | None = None) -> Figure:
        ax = figures.axes(ax, 4.4)
        frame = self.frame.sort_index()
        gammas = frame["gamma"]
        label = f"With {level(self._alpha)} confidence"
        ax.fill_between(gammas, frame["ci_lower"], frame["ci_upper"], color=PALE, label=label)
        ax.fill_between(gammas, frame["lower"], frame["upper"], color=BLUE, label="Bounds")
        ax.axhline(0, **REFERENCE | {"zorder": 3})
        if 1 < self.breakdown <= gammas.max():
            ax.axvline(self.breakdown, color=INK, linestyle=":", label="Finding overturned")
        presenter_for(self._outcome).scale(ax.yaxis)
        x = "Factor by which it changes the odds of treatment (gamma)"
        return figures.finish(
            ax,
            "The ATE under a hidden confounder",
            x,
            presenter_for(self._outcome).effect_axis,
            columns=3,
        )


def _strengths(fit: MonteCarloFit) -> pd.Series:
    """The gamma of each measured covariate, the largest first. Empty where there is none."""
    blocks = fit.cohort.reader.design.columns_by_covariate
    if not 0 < len(blocks) <= MANY_COLUMNS or not np.ptp(fit.propensity[:, TREATED]):
        return pd.Series([], dtype=float, name="gamma")
    model = fit.nuisance.repeats[0].assignment.propensity.fit.final
    gammas = on_one_thread(measured_strengths, model, fit.study.x, fit.pair, list(blocks.values()))
    return pd.Series(gammas, list(blocks), name="gamma").sort_values(ascending=False)
