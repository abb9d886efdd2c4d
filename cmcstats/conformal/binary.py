"""Predictive distributions for a binary outcome: two risks joined by a Gaussian copula."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, owens_t

from cmcstats.arrays import Floats, Mask, thin, weighted_mean
from cmcstats.conformal.distributions import Discrete, Distribution
from cmcstats.conformal.forecast import Forecast
from cmcstats.inputs.study import Study

_EFFECTS = np.array([-1.0, 0.0, 1.0])
_MOST_ROWS_TO_MATCH = 5_000


@dataclass(frozen=True)
class BinarySystem:
    """The counterpart of `ContinuousSystem`, with risks for means."""

    study: Study
    arms: Forecast
    reduced: Forecast | None = None
    is_tied = True

    def outcome(self, forecast: Forecast, arm: int) -> Distribution:
        return _event(forecast.means[:, arm])

    def judged_outcome(self, arm: int) -> tuple[Mask, Distribution]:
        rows = self.study.arm(arm)
        return rows, self.outcome(self.arms.take(rows), arm)

    def effect(self, forecast: Forecast, rho: float) -> Distribution:
        return _joined(forecast.means, self._correlation(rho))

    def given(
        self, forecast: Forecast, y: Floats, treated: Mask, which: str, rho: float
    ) -> Distribution:
        people, arm = np.arange(len(y)), treated.astype(int)
        own, other = forecast.means[people, arm], forecast.means[people, 1 - arm]
        both = both_events(forecast.means, rho)
        unseen = np.where(y == 1, both / own, (other - both) / (1 - own)).clip(0, 1)
        if_control, if_treated = np.where(treated, unseen, y), np.where(treated, y, unseen)
        if which == "effect":
            return _difference(if_control * (1 - if_treated), if_treated * (1 - if_control))
        return _event(if_treated if which == "treated" else if_control)

    def bounds(
        self, forecast: Forecast, threshold: Floats, margins: Floats
    ) -> tuple[Floats, Floats]:
        """The Frechet bounds on P(effect > threshold), for risk differences within `margins`."""
        shifts = margins[:, None] * [-0.5, 0.5]
        ends = [
            1 - _joined((forecast.means + sign * shifts).clip(0, 1), rho).ecdf(threshold)
            for sign in (-1, 1)
            for rho in (-1, 1)
        ]
        return np.min(ends, axis=0), np.max(ends, axis=0)

    def _correlation(self, rho: float) -> float:
        """Covariates left out of the modifiers tie a person's two outcomes together too."""
        if self.reduced is None:
            return rho
        rows = thin(np.arange(len(self.study)), _MOST_ROWS_TO_MATCH)
        risks, weights = self.reduced.means[rows], self.study.row_weights[rows]
        wanted = weighted_mean(both_events(self.arms.means[rows], rho), weights)

        def excess(correlation: float) -> float:
            return weighted_mean(both_events(risks, correlation), weights) - wanted

        if excess(1) <= 0 or excess(-1) >= 0:
            return 1.0 if excess(1) <= 0 else -1.0
        return brentq(excess, -1, 1, xtol=1e-6)


def both_events(risks: Floats, rho: float) -> Floats:
    """The chance of the event under both arms: the bivariate normal integral, by Owen's T."""
    control, treated = risks.T
    least, most = (control + treated - 1).clip(0), np.minimum(control, treated)
    if rho == 0:
        return control * treated
    if abs(rho) == 1:
        return most if rho > 0 else least
    h, k = (np.where(z == 0, 1e-15, z) for z in ndtri(risks.T))
    slack = np.sqrt(1 - rho**2)
    wedges = owens_t(h, (k - rho * h) / (h * slack)) + owens_t(k, (h - rho * k) / (k * slack))
    return ((control + treated) / 2 - wedges - (h * k < 0) / 2).clip(least, most)


def _event(risk: Floats) -> Discrete:
    return Discrete(_EFFECTS[1:], np.column_stack([1 - risk, risk]))


def _joined(risks: Floats, rho: float) -> Discrete:
    both = both_events(risks, rho)
    return _difference(risks[:, 0] - both, risks[:, 1] - both)


def _difference(prevented: Floats, caused: Floats) -> Discrete:
    return Discrete(
        _EFFECTS, np.column_stack([prevented, (1 - prevented - caused).clip(0), caused])
    )
