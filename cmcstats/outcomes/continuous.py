"""A measurement: a mean and a spread, with conformal scores for the shape."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, effective_size, weighted_sd
from cmcstats.data.options import Options
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import CONTROL, TREATED, Study
from cmcstats.data.support import Limits, Support
from cmcstats.display import figures
from cmcstats.display.figures import PALE, REFERENCE, Axes, Figure
from cmcstats.display.tables import Table
from cmcstats.display.wording import ci, level, number, percent, span
from cmcstats.distributions.basic import Distribution, interval
from cmcstats.errors import CMCWarning, warn
from cmcstats.estimation.averages import Contrast
from cmcstats.estimation.estimates import Estimate
from cmcstats.heads.location_scale.effect_tables import draws_per_person
from cmcstats.links import IDENTITY
from cmcstats.outcomes.outcome import Outcome, Words
from cmcstats.outcomes.person_plot import draw_effect
from cmcstats.outliers import has_dominant_outlier, rare_value_variance

# VanderWeele and Ding's approximate log risk ratio for a difference of one standard deviation.
_LOG_RATIO_PER_SD = 0.91


@dataclass(frozen=True)
class Continuous(Outcome):
    """`limits` are those that the caller gave."""

    limits: Limits | None = None

    link = IDENTITY
    is_binary = False
    options_used: ClassVar[tuple[str, ...]] = ("method", "n_draws", "adaptive")
    words = Words(
        effect="effect",
        linked_effect="effect",
        expected_effect="Expected effect",
        estimate_header="difference",
        positive="above 0",
        baseline="expected outcome untreated",
        effect_axis="Effect on {}",
        mean_axis="{}",
        mean="mean",
        ratio="ratio",
    )

    @property
    def enforced(self) -> Support:
        """The papers' methods know of no limits, so they keep only to those that were given."""
        return Support(*self.limits or ())

    def check(self, study: Study) -> None:
        if has_dominant_outlier(study.y):
            outlier = study.y[np.abs(study.y - np.median(study.y)).argmax()]
            warn(
                f"One outcome, {outlier:g}, holds most of the variance, and so decides the average "
                "effects. People's expected effects pull it in, and do not average to the ATE. If "
                "it is a mistake or a code, set it to NaN.",
                CMCWarning,
            )

    def fold_strata(self, study: Study) -> Ints:
        return study.arm

    def extra_variance(self, study: Study, arm: int, weights: Floats, residuals: Floats) -> float:
        rows = study.arms[arm]
        return rare_value_variance(residuals, weights, rows) / effective_size(weights[rows])

    def mean_interval(self, sampling: Sampling, y: Floats) -> tuple[float, float, float]:
        mean, influence = sampling.mean(y, sampling.weights)
        return mean, *Estimate(mean, sampling.variance(influence) ** 0.5).within(
            self.support
        ).interval(0.05)

    def log_risk_ratio(self, study: Study, contrast: Contrast) -> tuple[Estimate, str]:
        estimate = contrast.difference.times(
            _LOG_RATIO_PER_SD / weighted_sd(study.y, study.weights)
        )
        return estimate, " This one is approximate, from the standardised difference."

    def facts(self, study: Study) -> dict[str, str]:
        if self.enforced == Support() and self.limits is None:
            return {}
        source = "inferred" if self.limits is None else "limits as given"
        return {"Outcome": f"{self.name}: {self.enforced} ({source})"}

    def answer(self, everyone: Contrast, alpha: float) -> str:
        gap = everyone.difference
        scale = 10 * everyone.difference.std_err
        control, treated = (number(mean.value, scale) for mean in everyone.means)
        return (
            f"The adjusted mean of {self.name} is {treated} with {self.arm_names[TREATED]}, and "
            f"{control} with {self.arm_names[CONTROL]}: a difference of {number(gap.value, scale)} "
            f"({ci(alpha)} {span(*gap.interval(alpha), scale)})."
        )

    def settings(self, options: Options, n_calibrating: int) -> list[str]:
        settings = [options.method]
        if options.method != "convolution":
            settings.append(f"{draws_per_person(options.n_draws, n_calibrating)} draws")
        return settings if options.adaptive else [*settings, "constant spread"]

    def constant_effect_sentence(self, study: Study, centiles: list[str]) -> str:
        if has_dominant_outlier(study.y):
            return (
                f"everyone's expected effect is {centiles[0]}: the ATE with one extreme outcome "
                "pulled in."
            )
        return "everyone's expected effect is the ATE."

    def calibration_sentence(self, options: Options) -> str:
        spread = "covariate-dependent" if options.adaptive else "constant"
        return (
            "Predictive distributions were calibrated on held-out residuals, weighted by the "
            f"inverse propensity, with a {spread} spread."
        )

    def rho_table(self, by_rho: pd.DataFrame, labels: list[str], alpha: float) -> Table:
        scale = by_rho["width"].max() / 4
        rows = []
        for label, row in zip(labels, by_rho.to_dict("records"), strict=True):
            shares = percent(row["p_positive"]), percent(row["p_negative"])
            rows.append((label, span(row["pi_lower"], row["pi_upper"], scale), *shares))
        title = f"Individual effects: the typical {level(alpha)} prediction interval, and shares"
        return Table(title, ["Noise correlation", "interval", "above 0", "below 0"], rows)

    def checks(self, coverage: pd.DataFrame, means: pd.DataFrame, alpha: float) -> list[tuple]:
        title = f"Held-out coverage, nominal {level(alpha)}"
        return [(title, *map(percent, coverage["coverage"]))]

    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        return [
            f"{causal}. Individual effects also assume {dependence}, which data cannot check.",
            f"A prediction interval is not a confidence interval; its coverage is {coverage}.",
        ]

    def draw_person(self, ax: Axes, effect: Distribution, means: Floats, alpha: float) -> Figure:
        y = draw_effect(ax, effect, alpha, self.enforced.step)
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
