"""How a number or an ordered category is written up and drawn."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.options import Options
from cmcstats.data.study import Study
from cmcstats.data.support import Support
from cmcstats.display import figures
from cmcstats.display.figures import PALE, REFERENCE, Axes, Figure
from cmcstats.display.tables import Table
from cmcstats.display.wording import level, percent, span
from cmcstats.distributions.basic import Distribution, interval
from cmcstats.outcomes.continuous import Continuous
from cmcstats.outcomes.limited import Ordered
from cmcstats.reports.kinds.base import Presenter, ShareBounds, Words, rho_rows, share_cells
from cmcstats.reports.kinds.person_plot import draw_effect

_TIES_TO_SHOW = 0.0005


class MeasurementPresenter(Presenter):
    outcome: Continuous

    e_value_caveat = " This is approximate, from the standardised difference."
    words = Words(
        effect="effect",
        linked_effect="effect",
        expected_effect="Expected effect",
        estimate_header="difference",
        baseline="expected outcome with {}",
        effect_axis="Effect on {}",
        mean_axis="{}",
        mean="mean",
        ratio="ratio",
        relative="ratio of means",
    )

    def facts(self, study: Study) -> dict[str, str]:
        if self.outcome.enforced == Support() and self.outcome.limits is None:
            return {}
        source = "inferred" if self.outcome.limits is None else "limits as given"
        return {"Outcome": f"{self.outcome.name}: {self.outcome.enforced} ({source})"}

    def calibration_sentence(self, options: Options) -> str:
        spread = "covariate-dependent" if options.adaptive else "constant"
        return (
            "Predictive distributions were calibrated on held-out residuals, weighted by the "
            f"inverse propensity, with a {spread} spread."
        )

    def rho_table(self, by_rho: pd.DataFrame, bounds: ShareBounds, alpha: float) -> Table:
        title = f"Individual effects: the typical {level(alpha)} prediction interval, and shares"
        scale = by_rho["width"].max() / 4
        typical = [span(row.pi_lower, row.pi_upper, scale) for _, row in by_rho.iterrows()]
        columns = {
            "interval": ["", *typical],
            "above 0": share_cells(by_rho, bounds, "p_positive"),
            "below 0": share_cells(by_rho, bounds, "p_negative"),
        }
        ties = 1 - by_rho["p_positive"] - by_rho["p_negative"]
        if ties.max() >= _TIES_TO_SHOW:
            columns["no change"] = ["", *share_cells(by_rho, bounds, "p_zero")[1:]]
        return rho_rows(title, columns, by_rho)

    def checks(self, coverage: pd.DataFrame, means: pd.DataFrame, alpha: float) -> list[tuple]:
        title = f"Held-out coverage, nominal {level(alpha)}"
        return [(title, *map(percent, coverage["coverage"]))]

    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        return [
            f"{causal}. Individual effects also assume {dependence}, which data cannot check.",
            f"A prediction interval is not a confidence interval; its coverage is {coverage}.",
        ]

    def draw_person(self, ax: Axes, effect: Distribution, means: Floats, alpha: float) -> Figure:
        y = draw_effect(ax, effect, alpha, self.outcome.enforced.step)
        return figures.finish(ax, "One person's predictive distribution", self.effect_axis, y)

    def draw_ranges(
        self, ax: Axes, effects: Distribution, x: Floats, lw: float, alpha: float
    ) -> None:
        lower, upper, unbounded = figures.within_view(*interval(effects, alpha), effects.mean())
        label = f"{level(alpha)} prediction interval{unbounded}"
        ax.vlines(x, lower, upper, PALE, lw=lw, label=label)
        ax.margins(y=0 if unbounded else 0.05)

    def draw_by_rho(self, ax: Axes, by_rho: pd.DataFrame, alpha: float) -> str:
        lower, upper = by_rho[["pi_lower", "pi_upper"]].to_numpy().T
        lower, upper, unbounded = figures.within_view(lower, upper, np.zeros(1))
        label = f"Typical {level(alpha)} prediction interval{unbounded}"
        ax.vlines(by_rho["rho"], lower, upper, PALE, linewidth=14, label=label)
        ax.axhline(0, **REFERENCE | {"zorder": 3})
        ax.margins(y=0 if unbounded else 0.05)
        return self.effect_axis


class GridPresenter(MeasurementPresenter):
    """For a number whose limits or ties matter."""

    words = replace(MeasurementPresenter.words, linked_effect="standardised effect")

    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        return super().summary_notes(causal, dependence, f"{coverage}, and higher with ties")

    def calibration_sentence(self, options: Options) -> str:
        return (
            f"Each person's distribution of the outcome ({self.outcome.support}) came from an "
            "ordered probit model of held-out predictions, was conformally recalibrated, and was "
            "joined across the arms by a Gaussian copula."
        )


class OrderedPresenter(GridPresenter):
    outcome: Ordered

    words = replace(GridPresenter.words, effect_axis="Effect on {}, in categories")

    def facts(self, study: Study) -> dict[str, str]:
        return {"Outcome": f"{self.outcome.name} (ordered), scored {self._scores}"}

    @property
    def caution(self) -> str:
        return f"The categories are scored {self._scores}."

    @property
    def _scores(self) -> str:
        return ", ".join(
            f"{score} = {level}" for score, level in enumerate(self.outcome.levels, start=1)
        )

    def rho_table(self, by_rho: pd.DataFrame, bounds: ShareBounds, alpha: float) -> Table:
        title = "Expected share of people whom treatment puts in each direction"
        return self.chances_table(
            title, ["lower category", "the same", "higher category"], by_rho, bounds
        )

    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        return [
            "Average and expected effects are in categories, and count every step as equal. The "
            "chances of a higher and a lower category do not.",
            f"{causal}. The chances are approximate and also assume {dependence}, which data "
            "cannot check.",
        ]
