"""People's expected effects with their intervals, by centile, so that no one person shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, subsample, weighted_mean, weighted_quantiles
from cmcstats.data.study import TREATED
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, PALE, REFERENCE, Axes, Figure
from cmcstats.display.wording import level
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.sizes import LARGE_SAMPLE

_MOST_GROUPS = 50
_LEAST_IN_GROUP = 20


@dataclass(frozen=True)
class ExpectedEffects:
    """`groups` has rows of means, for people in order: their centile, effect and interval's ends.

    The 5th and 95th centiles are the `spread`. `clear` has the shares whose interval lies wholly
    below and above 0.
    """

    fit: MonteCarloFit
    alpha: float
    groups: Floats
    spread: Floats
    clear: tuple[float, float]

    @classmethod
    def of(cls, fit: MonteCarloFit, alpha: float) -> "ExpectedEffects":
        rows = subsample(np.arange(len(fit.study)), LARGE_SAMPLE)
        people = fit.held_out.take(rows)
        weights = fit.study.weights[rows]
        lower, upper = fit.comparison.uncertainty.interval(people, fit.system.slopes(people), alpha)
        order = people.effect.argsort(kind="stable")
        centiles = np.empty(len(rows))
        centiles[order] = 100 * (weights[order].cumsum() - weights[order] / 2) / weights.sum()
        values = np.column_stack([centiles, people.effect, lower, upper])
        parts = np.array_split(order, np.clip(len(rows) // _LEAST_IN_GROUP, 2, _MOST_GROUPS))
        groups = np.array([np.average(values[part], 0, weights[part]) for part in parts])
        spread = weighted_quantiles(fit.held_out.effect, fit.study.weights, [0.05, 0.95])
        clear = weighted_mean(upper < 0, weights), weighted_mean(lower > 0, weights)
        return cls(fit, alpha, groups, spread, clear)

    @property
    def sentence(self) -> str:
        units = units_of(self.fit)
        treated = self.fit.outcome.arm_names[TREATED]
        low, high = self.spread
        text = (
            f"Expected effects of {treated} ranged from {units.number(low)} to {units.amount(high)}"
        )
        text += " (5th to 95th centile)."
        if units.number(low) == units.number(high):
            text = f"Nearly everyone's expected effect of {treated} was {units.amount(low)}."
        sides = zip(("below", "above"), self.clear, strict=True)
        clear = [f"{side} 0 for {_share(share)}" for side, share in sides if share]
        if not clear:
            return f"{text} Every participant's interval included 0."
        return f"{text} The whole interval lay {' and '.join(clear)} of participants."


def draw_expected_effects(each_arm: Sequence[ExpectedEffects], ax: Axes | None = None) -> Figure:
    """A panel for each arm against the control, on one scale."""
    n_columns = min(len(each_arm), 3)
    n_rows = -(-len(each_arm) // n_columns)
    size = (6.4, 3.8) if n_columns == 1 else (3.1 * n_columns, 0.6 + 3 * n_rows)
    panels = figures.panels(ax, n_rows, n_columns, size)
    for panel in panels[len(each_arm) :]:
        panel.set_axis_off()
    for place, (panel, effects) in enumerate(zip(panels, each_arm, strict=False)):
        fit = effects.fit
        presenter = presenter_for(fit.outcome)
        centiles, effect, lower, upper = effects.groups.T
        labels = [f"{level(effects.alpha)} interval", "Expected effect", "Average"]
        band, line, average = (label if place == (n_columns - 1) // 2 else None for label in labels)
        panel.fill_between(centiles, lower, upper, color=PALE, linewidth=0, label=band)
        panel.plot(centiles, effect, color=BLUE, label=line)
        panel.axhline(fit.averages["ATE"].difference.value, color=INK, ls=":", label=average)
        panel.axhline(0, **REFERENCE)
        if place:
            panel.sharey(panels[0])
        presenter.scale(panel.yaxis)
        y = "" if place % n_columns else presenter.effect_axis
        title = fit.cohort.arm_headings[TREATED]
        x = "Centile of expected effect"
        figure = figures.finish(panel, title, x, y, columns=2 + n_columns % 2, width=30)
    return figure


def _share(share: float) -> str:
    return "under 1%" if share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"
