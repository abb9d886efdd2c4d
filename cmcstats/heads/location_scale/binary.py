"""Predictive distributions for a binary outcome: two risks joined by a Gaussian copula."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from cmcstats.arrays import Ends, Floats, Mask, subsample, weighted_mean
from cmcstats.data.study import CONTROL, TREATED, Pair
from cmcstats.distributions.basic import Discrete, Distribution
from cmcstats.distributions.copula import (
    both_events,
)
from cmcstats.heads.system import RHO_NODES, ByRho, Forecast, HeldOut, Observed
from cmcstats.links import LOGIT
from cmcstats.sizes import ROUGH_SAMPLE

_EFFECTS = np.array([-1.0, 0.0, 1.0])


class _Risks:
    is_tied = True
    n_scores = (np.inf, np.inf)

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
    arms = marginal_arms = _Risks()
    noise_share = 1.0

    @classmethod
    def of(cls, people: HeldOut, marginal: HeldOut) -> "BinarySystem":
        return cls(
            None
            if marginal is people
            else ByRho(RHO_NODES, partial(_matching_correlation, people, marginal))
        )

    def effect(self, forecast: Forecast, rho: float) -> Distribution:
        return _joined(
            forecast.means,
            rho if self.correlations is None else self.correlations.interpolated(rho),
        )

    def inactive(self, forecast: Forecast, rho: float) -> Distribution:
        return self.effect(forecast.between((CONTROL, CONTROL)), rho)

    def given(self, forecast: Forecast, seen: Observed, which: str, rho: float) -> Distribution:
        y, arm = seen
        people = np.arange(len(forecast))
        own = forecast.means[people, arm]
        other = forecast.means[people, 1 - arm]
        both = both_events(forecast.means, rho)
        unseen = np.where(y == 1, both / own, (other - both) / (1 - own)).clip(0, 1)
        if_control, if_treated = (np.where(arm == each, y, unseen) for each in (CONTROL, TREATED))
        if which == "effect":
            return signed(if_control * (1 - if_treated), if_treated * (1 - if_control))
        return event(if_treated if which == "treated" else if_control)

    def slopes(self, forecast: Forecast) -> Floats:
        return LOGIT.slope(forecast.means)

    def bounds(self, forecast: Forecast, threshold: Floats, margins: Floats) -> Ends:
        """Frechet's bounds."""
        shifts = margins[:, None] * [-0.5, 0.5]
        ends = [
            1 - _joined((forecast.means + sign * shifts).clip(0, 1), rho).ecdf(threshold)
            for sign in (-1, 1)
            for rho in (-1, 1)
        ]
        return np.min(ends, axis=0), np.max(ends, axis=0)

    def without_people(self, *, for_effect: bool = True) -> "BinarySystem":
        if self.correlations is None:
            return self
        return replace(self, correlations=self.correlations.without_people(for_effect=for_effect))


def binary_system(pair: Pair, people: HeldOut, marginal: HeldOut) -> BinarySystem:
    return BinarySystem.of(people, marginal)


def _matching_correlation(people: HeldOut, marginal: HeldOut, rho: float) -> float:
    """The correlation that gives the modifiers' risks the right share of events under both arms."""
    rows = subsample(np.arange(len(people.study)), ROUGH_SAMPLE)
    risks = marginal.forecast.means[rows]
    weights = people.study.weights[rows]
    wanted = weighted_mean(both_events(people.forecast.means[rows], rho), weights)

    def excess(correlation: float) -> float:
        return weighted_mean(both_events(risks, correlation), weights) - wanted

    if excess(1) <= 0 or excess(-1) >= 0:
        return 1.0 if excess(1) <= 0 else -1.0
    return scipy.optimize.brentq(excess, -1, 1, xtol=1e-6)


def event(risk: Floats) -> Discrete:
    return Discrete(_EFFECTS[1:], np.column_stack([1 - risk, risk]))


def _joined(risks: Floats, rho: float) -> Discrete:
    both = both_events(risks, rho)
    return signed(risks[:, CONTROL] - both, risks[:, TREATED] - both)


def signed(prevented: Floats, caused: Floats) -> Discrete:
    return Discrete(
        _EFFECTS, np.column_stack([prevented, (1 - prevented - caused).clip(0), caused])
    )
