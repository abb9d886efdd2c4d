"""Predictive distributions for a binary outcome: two risks joined by a Gaussian copula."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, owens_t

from cmcstats.arrays import Ends, Floats, Mask, subsample, weighted_mean
from cmcstats.conformal.distributions import Discrete, Distribution
from cmcstats.conformal.system import ByRho, Forecast, HeldOut, Observed
from cmcstats.inputs.study import CONTROL, TREATED
from cmcstats.links import LOGIT

_EFFECTS = np.array([-1.0, 0.0, 1.0])
_ROWS_TO_MATCH = 5_000
_STORED_RHOS = [hundredths / 100 for hundredths in range(-100, 101)]


class _Risks:
    is_tied, n_scores = True, (np.inf, np.inf)

    def outcome(self, forecast: Forecast, arm: int) -> Distribution:
        return event(forecast.means[:, arm])

    def held_out_outcome(self, people: HeldOut, arm: int) -> tuple[Mask, Distribution]:
        rows = people.study.arms[arm]
        return rows, self.outcome(people.forecast.take(rows), arm)


@dataclass(frozen=True)
class BinarySystem:
    """Covariates left out of the modifiers tie a person's two outcomes together too. Each rho then
    has its `correlations`.
    """

    correlations: ByRho[float] | None
    arms = served_arms = _Risks()
    noise_share = 1.0

    @classmethod
    def of(cls, people: HeldOut, served: HeldOut) -> "BinarySystem":
        return cls(
            None if served is people else ByRho(partial(_matching_correlation, people, served))
        )

    def effect(self, forecast: Forecast, rho: float) -> Distribution:
        return _joined(forecast.means, rho if self.correlations is None else self.correlations(rho))

    def given(self, forecast: Forecast, seen: Observed, which: str, rho: float) -> Distribution:
        (y, arm), people = seen, np.arange(len(forecast))
        own, other = forecast.means[people, arm], forecast.means[people, 1 - arm]
        both = both_events(forecast.means, rho)
        unseen = np.where(y == 1, both / own, (other - both) / (1 - own)).clip(0, 1)
        if_control, if_treated = (np.where(arm == each, y, unseen) for each in (CONTROL, TREATED))
        if which == "effect":
            return signed(if_control * (1 - if_treated), if_treated * (1 - if_control))
        return event(if_treated if which == "treated" else if_control)

    def slope(self, forecast: Forecast) -> Floats:
        return LOGIT.slope(forecast.means.mean(axis=1))

    def bounds(self, forecast: Forecast, threshold: Floats, margins: Floats) -> Ends:
        """Frechet's bounds."""
        shifts = margins[:, None] * [-0.5, 0.5]
        ends = [
            1 - _joined((forecast.means + sign * shifts).clip(0, 1), rho).ecdf(threshold)
            for sign in (-1, 1)
            for rho in (-1, 1)
        ]
        return np.min(ends, axis=0), np.max(ends, axis=0)

    def without_people(self, rho: float | None) -> "BinarySystem":
        if self.correlations is None:
            return self
        return replace(self, correlations=self.correlations.stored(rho, _STORED_RHOS))


def _matching_correlation(people: HeldOut, served: HeldOut, rho: float) -> float:
    """The correlation that gives the modifiers' risks the right share of events under both arms."""
    rows = subsample(np.arange(len(people.study)), _ROWS_TO_MATCH)
    risks, weights = served.forecast.means[rows], people.study.weights[rows]
    wanted = weighted_mean(both_events(people.forecast.means[rows], rho), weights)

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


def event(risk: Floats) -> Discrete:
    return Discrete(_EFFECTS[1:], np.column_stack([1 - risk, risk]))


def _joined(risks: Floats, rho: float) -> Discrete:
    both = both_events(risks, rho)
    return signed(risks[:, CONTROL] - both, risks[:, TREATED] - both)


def signed(prevented: Floats, caused: Floats) -> Discrete:
    return Discrete(
        _EFFECTS, np.column_stack([prevented, (1 - prevented - caused).clip(0), caused])
    )
