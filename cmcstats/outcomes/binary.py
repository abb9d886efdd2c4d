"""An event that happens or does not. An effect is then -1, 0 or +1."""

from typing import ClassVar

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask, effective_size, weighted_mean
from cmcstats.data.options import Options
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import (
    ARMS,
    CONTROL,
    TREATED,
    Study,
    arm_title,
)
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, ORANGE, PALE, SERIES, Axes, Figure
from cmcstats.display.small_cells import FEWEST, is_masked
from cmcstats.display.tables import Table
from cmcstats.display.wording import ci, percent, percent_span
from cmcstats.distributions.basic import Distribution, signs
from cmcstats.errors import SmallSampleWarning, counted, warn
from cmcstats.estimation.averages import Contrast, share_interval
from cmcstats.estimation.estimates import Estimate
from cmcstats.heads.system import Forecast
from cmcstats.links import LOGIT, Link
from cmcstats.outcomes.outcome import Outcome, Words

# The usual rule of thumb for a normal approximation to a count.
_FEW_EVENTS = 10
_BARS = [
    "-1: event only\nif not treated",
    "0: same outcome\neither way",
    "+1: event only\nif treated",
]


class Binary(Outcome):
    link: ClassVar[Link] = LOGIT
    mean_limits = (1e-6, 1 - 1e-6)
    printed_errors = 10
    is_binary = tabulates_ratio = always_checks_leak = True
    has_intervals = False
    words = Words(
        effect="risk difference",
        linked_effect="odds ratio",
        expected_effect="Risk difference",
        estimate_header="risk difference",
        positive="of +1",
        baseline="baseline risk",
        effect_axis="Risk difference for {}",
        mean_axis="risk of {}",
        mean="risk",
        ratio="risk ratio",
    )

    def check(self, study: Study) -> None:
        warn_of_few_events(study, study.y > 0, self.arm_names)

    def fold_strata(self, study: Study) -> Ints:
        return 2 * study.arm + study.y.astype(int)

    def extra_variance(self, study: Study, arm: int, weights: Floats, residuals: Floats) -> float:
        rows = study.arms[arm]
        return padding(weighted_mean(study.y[rows], weights[rows]), effective_size(weights[rows]))

    def mean_interval(self, sampling: Sampling, y: Floats) -> tuple[float, float, float]:
        return share_interval(sampling, y)

    def log_risk_ratio(self, study: Study, contrast: Contrast) -> tuple[Estimate, str]:
        return contrast.log_ratio, ""

    def extra_columns(self, forecast: Forecast) -> dict[str, Floats]:
        return {f"risk_{name}": forecast.means[:, arm] for arm, name in enumerate(ARMS)}

    def facts(self, study: Study) -> dict[str, str]:
        return {"Outcome": f"{self.name} (binary)"}

    def events(self, study: Study) -> Mask | None:
        return study.y > 0

    def has_masked_counts(self, study: Study) -> bool:
        return any(map(is_masked, np.bincount(self.fold_strata(study))))

    def answer(self, everyone: Contrast, alpha: float) -> str:
        control, treated = (percent(m.value) for m in everyone.means)
        gap = everyone.difference
        return (
            f"The adjusted risk of {self.name} is {treated} with {self.arm_names[TREATED]}, and "
            f"{control} with {self.arm_names[CONTROL]}: a difference of {100 * gap.value:z.1f} "
            f"points ({ci(alpha)} {percent_span(*gap.interval(alpha))})."
        )

    def shares_sentence(self, above: float, below: float) -> str:
        return (
            f"An estimated {percent(above)} of people would have the event only with "
            f"{self.arm_names[TREATED]}, and {percent(below)} only with {self.arm_names[CONTROL]}"
        )

    def constant_effect_sentence(self, study: Study, centiles: list[str]) -> str:
        low, high = (f"{100 * float(centiles[end]):z.1f}" for end in (0, -1))
        return f"all share one, and 90% of risk differences are {low} to {high} points."

    def calibration_sentence(self, options: Options) -> str:
        return "Risks were calibrated on held-out rows and joined by a Gaussian copula."

    def rho_table(self, by_rho: pd.DataFrame, labels: list[str], alpha: float) -> Table:
        control, treated = self.arm_names
        names = [f"only with {control}", "no difference", f"only with {treated}"]
        return self.chances_table(
            "Expected share of people who have the event", names, by_rho, labels
        )

    def checks(self, coverage: pd.DataFrame, means: pd.DataFrame, alpha: float) -> list[tuple]:
        arms = [means[means["target"] == arm] for arm in ARMS]
        title = "Held-out risk / observed, {} fifth"
        ends = {"low": 0, "top": -1}
        return [(title.format(end), *(_risks(a.iloc[i]) for a in arms)) for end, i in ends.items()]

    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        return [
            f"{causal}. The shares are approximate and also assume {dependence}, which data "
            "cannot check."
        ]

    def draw_person(self, ax: Axes, effect: Distribution, means: Floats, alpha: float) -> Figure:
        [below], [above] = signs(effect)
        bars = ax.bar(
            _BARS, [below, 1 - below - above, above], 0.6, color=[ORANGE, "#CCCCCC", BLUE]
        )
        ax.bar_label(bars, fmt="%.3f", padding=2)
        ax.set_ylim(0, 1.08)
        risks = [f"{means[arm]:.0%} with {self.arm_names[arm]}" for arm in (TREATED, CONTROL)]
        title = f"One person's risk: {', '.join(risks)}"
        return figures.finish(ax, title, f"Effect on {self.name}", "Probability")

    def draw_ranges(
        self, ax: Axes, effects: Distribution, x: Floats, lw: float, alpha: float
    ) -> None:
        below, above = signs(effects)
        ax.vlines(x, 0, above, PALE, lw=lw, label="Chance of effect +1")
        ax.vlines(x, -below, 0, ORANGE, lw=lw, label="Chance of effect -1 (downwards)")

    def draw_by_rho(self, ax: Axes, by_rho: pd.DataFrame, alpha: float) -> str:
        ax.plot(by_rho["rho"], by_rho["p_positive"], label="Effect +1", **SERIES["treated"])
        ax.plot(by_rho["rho"], by_rho["p_negative"], label="Effect -1", **SERIES["control"])
        ax.set_ylim(bottom=0)
        return "Expected share of people"


def warn_of_few_events(study: Study, happened: Mask, arm_names: tuple[str, ...]) -> None:
    for arm, rows in enumerate(study.arms):
        people = int(rows.sum())
        events = int(happened[rows].sum())
        if min(events, people - events) >= _FEW_EVENTS:
            continue
        few = f"{counted(events, 'event', 'events')} in {people} people"
        if events > people - events:
            few = f"{people - events} of its {people} people without the event"
        warn(
            f"The {arm_title(arm_names, arm)} has {few}. With fewer than {_FEW_EVENTS}, its risks "
            "and the confidence intervals are rough. Treat them as descriptive.",
            SmallSampleWarning,
        )


def padding(risk: float, size: float) -> float:
    """The variance that a risk gains from one more event and non-event (Agresti and Caffo)."""
    padded = (size * risk + 1) / (size + 2)
    return (padded * (1 - padded) - risk * (1 - risk)) / size


def _risks(fifth: pd.Series) -> str:
    return (
        "too few" if fifth["n"] < FEWEST else f"{fifth['predicted']:.3f} / {fifth['observed']:.3f}"
    )
