"""How the results rest on what data cannot check: `rho`, and no unmeasured confounding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cmcstats.arrays import Floats, weighted_mean, weighted_quantiles
from cmcstats.display import figures
from cmcstats.display.figures import INK, Axes, Figure
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import level, number
from cmcstats.distributions.basic import Distribution, interval, signs
from cmcstats.errors import CMCError
from cmcstats.estimation.estimates import UNKNOWN, Estimate
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.heads.system import Forecast
from cmcstats.model.chances import Chances
from cmcstats.reports.analyses.confounding import HiddenConfounding
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.kinds.base import ShareBounds
from cmcstats.sizes import CRUDE_SAMPLE, ROUGH_SAMPLE

# A person's effect is "likely" on one side of 0 beyond this probability.
_LIKELY = 0.8
# Of the variance of a person's own variation: the part that a share of people must allow for.
_UNAVERAGED = 0.25


class SensitivityReport(Report):
    """`bounds` are on the share of people with an effect above 0, under any dependence."""

    def __init__(
        self, fit: MonteCarloFit, rhos: Sequence[float], gammas: Sequence[float], alpha: float
    ) -> None:
        outcome = fit.outcome
        self._outcome = outcome
        self._assumed = fit.options.rho
        self._alpha = alpha
        self.frame = across_rho(fit, rhos, alpha)
        self.bounds = share_bounds(fit)["p_positive"]
        log_ratio = outcome.log_risk_ratio(fit.study.observed, fit.averages["ATE"])
        self.e_value = e_values(UNKNOWN if fit.options.trial else log_ratio, alpha)
        presenter = presenter_for(outcome)
        header = ["", "estimate", f"{level(alpha)} confidence limit"]
        e_row = ("E-value", *(number(value, 1) for value in self.e_value))
        tables = [rho_table(fit, self.frame, alpha)]
        notes = [
            "rho is the correlation between a person's two potential outcomes, given the "
            "covariates. Data cannot show it. It moves individual effects, but not the averages.",
        ]
        self._hidden = None if fit.options.trial else HiddenConfounding(fit, gammas, alpha)
        if self._hidden is not None:
            self.confounding = self._hidden.frame
            self.breakdown = self._hidden.breakdown
            self.strengths = self._hidden.strengths
            tables += self._hidden.tables
            tables.append(Table("Unmeasured confounding of the ATE", header, [e_row]))
            notes.append(
                "To explain the ATE away, a confounder would need risk ratios of the E-value with "
                f"both the treatment and the outcome.{presenter.e_value_caveat}"
            )
        lead = [] if self._hidden is None else [self._hidden.verdict]
        super().__init__(f"Sensitivity of the effect on {outcome.name}", tables, notes, lead)

    def plot_confounding(self, ax: Axes | None = None) -> Figure:
        """The bounds on the ATE against gamma."""
        if self._hidden is None:
            raise CMCError("A trial's arms were randomised, so there are no such bounds.")
        return self._hidden.plot(ax)

    def plot(self, ax: Axes | None = None) -> Figure:
        ax = figures.axes(ax)
        y = presenter_for(self._outcome).draw_by_rho(ax, self.frame, self._alpha)
        ax.axvline(self._assumed, color=INK, linestyle=":", label="Assumed")
        x = "Correlation between a person's two outcomes (rho)"
        return figures.finish(ax, "Sensitivity to the noise correlation", x, y, columns=3)


def across_rho(fit: MonteCarloFit, rhos: Sequence[float], alpha: float) -> pd.DataFrame:
    """The typical interval and the mean chances, with a row for each rho and the fit's own."""
    forecast, weights = _subsample(fit, ROUGH_SAMPLE)
    records = [
        {"rho": rho} | _typical(fit.system.effect(forecast, rho), weights, alpha)
        for rho in sorted({*rhos, fit.options.rho})
    ]
    return pd.DataFrame(records)


def rho_table(fit: MonteCarloFit, by_rho: pd.DataFrame, alpha: float) -> Table:
    """People's own effects by rho: after their bounds, and before an inactive treatment's."""
    assumed = fit.options.rho
    labels = [f"rho = {r:g}{' (assumed)' if r == assumed else ''}" for r in by_rho["rho"]]
    forecast, weights = _subsample(fit, ROUGH_SAMPLE)
    inactive = _typical(fit.system.inactive(forecast, assumed), weights, alpha)
    # Both directions are equally likely, whatever the tables' own skew.
    each_way = (inactive["p_positive"] + inactive["p_negative"]) / 2
    inactive |= {"p_positive": each_way, "p_negative": each_way}
    rows = pd.concat([by_rho, pd.DataFrame([inactive])])
    rows.index = pd.Index([*labels, f"If inactive, rho = {assumed:zg}"])
    return presenter_for(fit.outcome).rho_table(rows, share_bounds(fit), alpha)


def _typical(effect: Distribution, weights: Floats, alpha: float) -> dict[str, float]:
    below, above = signs(effect)
    shares: dict[str, ArrayLike] = {"p_positive": above, "p_negative": below}
    shares |= {
        "likely_positive": above > _LIKELY,
        "likely_negative": below > _LIKELY,
    }
    means = {name: weighted_mean(part, weights) for name, part in shares.items()}
    return typical_interval(*interval(effect, alpha), weights) | means


def typical_interval(lower: Floats, upper: Floats, weights: Floats) -> dict[str, float]:
    """The median of each end, and of the width."""
    parts = {"pi_lower": lower, "pi_upper": upper, "width": upper - lower}
    return {name: float(weighted_quantiles(part, weights, 0.5)) for name, part in parts.items()}


def e_values(log_ratio: Estimate, alpha: float) -> pd.Series:
    """E-values of the estimate and of its limit nearer the null (VanderWeele and Ding, 2017)."""
    nearer_limit = np.clip(0, *log_ratio.interval(alpha))
    ratios = np.exp(np.abs([log_ratio.value, nearer_limit]))
    values = ratios + np.sqrt(ratios * (ratios - 1))
    return pd.Series(values, index=["estimate", "ci_limit"], name="e_value")


def share_bounds(fit: MonteCarloFit) -> ShareBounds:
    """Under any dependence, on the shares of people with an effect above, below and at 0."""
    forecast, weights = _subsample(fit, CRUDE_SAMPLE)
    assert forecast.variances is not None
    forecast = replace(forecast, variances=_UNAVERAGED * forecast.variances)
    chances = Chances.of(fit.comparison, forecast, fit.options.rho)
    parts = {"p_positive": chances.above, "p_negative": chances.below, "p_zero": chances.same}
    return {
        name: (weighted_mean(part[:, 1], weights), weighted_mean(part[:, 2], weights))
        for name, part in parts.items()
    }


def _subsample(fit: MonteCarloFit, size: int) -> tuple[Forecast, Floats]:
    """The held-out forecasts and the weights of people evenly spaced by their expected outcome."""
    rows = np.arange(len(fit.study))
    if len(rows) > size:
        by_outlook = np.argsort(fit.held_out.means.sum(axis=1), kind="stable")
        rows = by_outlook[((np.arange(size) + 0.5) * len(rows) / size).astype(int)]
    return fit.held_out.take(rows), fit.study.weights[rows]
