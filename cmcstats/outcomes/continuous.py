"""A measurement, a count or a cost: a mean and a spread, with conformal scores for the shape."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from cmcstats.arrays import Floats, Ints, derive_seed, effective_size, weighted_sd
from cmcstats.conformal.arm_tables import ArmTables
from cmcstats.conformal.continuous_system import ContinuousSystem
from cmcstats.conformal.distributions import Distribution, interval, signs
from cmcstats.conformal.effect_tables import PseudoEffects, draws_per_person
from cmcstats.conformal.system import HeldOut, System
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, PALE, REFERENCE, Axes, Figure
from cmcstats.display.tables import Table
from cmcstats.display.wording import level, number, percent
from cmcstats.errors import CMCWarning, warn
from cmcstats.estimation.averages import Contrast, Estimate
from cmcstats.inputs.options import Options
from cmcstats.inputs.sampling import Sampling
from cmcstats.inputs.study import Study
from cmcstats.learning.arms import Arms
from cmcstats.learning.noise import Noise, fit_noise
from cmcstats.learning.workers import Workers
from cmcstats.links import IDENTITY
from cmcstats.outcomes.outcome import CAUSAL, LIKELY, Outcome, Words
from cmcstats.outliers import has_dominant_outlier, rare_value_variance

# VanderWeele and Ding's approximate log risk ratio for a difference of one standard deviation.
_LOG_RATIO_PER_SD = 0.91
_LEVELS = (np.arange(1000) + 0.5) / 1000
_DRAWS_IN_A_MASS = 30


class Continuous(Outcome):
    link = IDENTITY
    is_binary = has_ratio = False
    words = Words(
        effect="effect",
        linked_effect="effect",
        expected_effect="Expected effect",
        estimate_header="coef",
        subgroup_header="effect",
        positive="above 0",
        baseline="expected outcome untreated",
        effect_axis="Effect on {}",
        mean_axis="{}",
    )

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

    def fit_noise(
        self, study: Study, arms: Arms, propensity: Floats, options: Options, workers: Workers
    ) -> Noise:
        return fit_noise(study, arms, propensity, options, workers)

    def draw_offsets(self, people: HeldOut) -> Floats:
        return people.forecast.spreads * [scores.mean() for scores in ArmTables.of(people).scores]

    def effect_errors(
        self, people: HeldOut, effect: Floats, noise: Noise, options: Options
    ) -> Floats:
        draws = _pseudo_effects(people, noise, options).draw(
            np.full(len(effect), True), options.rho
        )
        return np.abs(draws - effect[:, None]).mean(axis=1)

    def system(self, people: HeldOut, served: HeldOut, noise: Noise, options: Options) -> System:
        return ContinuousSystem.of(_pseudo_effects(people, noise, options), served)

    def mean_interval(self, sampling: Sampling, y: Floats) -> tuple[float, float, float]:
        mean, influence = sampling.mean(y, sampling.weights)
        return mean, *Estimate(mean, sampling.variance(influence) ** 0.5).interval(0.05)

    def log_risk_ratio(self, study: Study, contrast: Contrast) -> tuple[Estimate, str]:
        estimate = contrast.difference.times(
            _LOG_RATIO_PER_SD / weighted_sd(study.y, study.weights)
        )
        return estimate, " This one is approximate, from the standardised difference."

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
        scale, rows = by_rho["width"].max() / 4, []
        for label, row in zip(labels, by_rho.to_dict("records"), strict=True):
            ends = [number(row[end], scale) for end in ("pi_lower", "pi_upper")]
            rows.append(
                (label, *ends, percent(row["likely_positive"]), percent(row["likely_negative"]))
            )
        header = ["Noise correlation", "lower", "upper", "likely above 0", "likely below 0"]
        return Table(
            f"Typical {level(alpha)} prediction interval for one person's effect", header, rows
        )

    def checks(self, coverage: pd.DataFrame, means: pd.DataFrame, alpha: float) -> list[tuple]:
        title = f"Held-out coverage of outcomes, nominal {level(alpha)}"
        return [(title, *map(percent, coverage["coverage"]))]

    def summary_notes(self, dependence: str, coverage: str) -> list[str]:
        return [
            "A prediction interval is for one person's effect. It is not a confidence interval, "
            f"and more data will not close it. Likely: probability over {LIKELY:.0%}.",
            f"{CAUSAL}, and {dependence}, which data cannot check. Coverage is {coverage}.",
        ]

    def draw_person(self, ax: Axes, effect: Distribution, means: Floats, alpha: float) -> Figure:
        _draw_density(ax, effect, alpha)
        title = "One person's predictive distribution"
        return figures.finish(ax, title, self.effect_axis, "Density (smoothed)")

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


def _pseudo_effects(people: HeldOut, noise: Noise, options: Options) -> PseudoEffects:
    arms, seed = ArmTables.of(people), derive_seed(options.seed, "draws")
    return PseudoEffects(people, arms, options.method, options.n_draws, seed, noise.share)


def _draw_density(ax: Axes, person: Distribution, alpha: float) -> None:
    mean, [above] = person.mean(), signs(person)[1]
    draws = person.invert(_LEVELS[None])[0]
    lower, upper, unbounded = figures.within_view(*interval(person, alpha), draws)
    spread = max(
        np.subtract(*np.quantile(draws, [0.9, 0.1])), draws.std() / 10, 1e-9 * abs(mean[0]), 1e-300
    )
    # Show the interval, and all but the outer 0.4% of each tail.
    start, stop = min(draws[4], lower[0]) - spread / 5, max(draws[-5], upper[0]) + spread / 5
    grid = np.union1d(
        np.linspace(start, stop, 400), [lower[0], upper[0], np.clip(2e-9 * spread, start, stop)]
    )
    # A fourteenth of the middle 80% is about 0.2 standard deviations.
    bumps = norm.pdf(grid[:, None], draws, spread / 14) / len(draws)
    density, has_masses = (
        bumps.sum(axis=1),
        np.unique(draws, return_counts=True)[1].max() >= _DRAWS_IN_A_MASS,
    )

    def shade(low: float, high: float, label: str, **look: Any) -> None:
        # Smoothing spreads a point mass across an edge, so shade each wholly or not at all.
        whole = bumps @ ((low <= draws) & (draws <= high))
        cut = np.where((low <= grid) & (grid <= high), density, np.nan)
        ax.fill_between(grid, whole if has_masses else cut, label=label, linewidth=0, **look)

    span = unbounded or f": {number(lower[0], spread)} to {number(upper[0], spread)}"
    shade(lower[0], upper[0], f"{level(alpha)} prediction interval{span}", color=PALE)
    hatching = {"facecolor": "none", "edgecolor": BLUE, "hatch": "///"}
    shade(1e-9 * spread, np.inf, f"P(effect > 0) = {above:.2f}", **hatching)
    ax.plot(grid, density, color=INK, linewidth=1.2)
    ax.axvline(
        mean[0], color=INK, linestyle=":", label=f"Expected effect: {number(mean[0], spread)}"
    )
    ax.set_ylim(bottom=0)
