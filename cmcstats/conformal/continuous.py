"""Predictive distributions for a continuous outcome."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats, Mask, effective_size
from cmcstats.conformal.convolution import convolve, nearest_ratios
from cmcstats.conformal.distributions import Conditional, Distribution, Shifted
from cmcstats.conformal.draws import Draws
from cmcstats.conformal.forecast import Forecast
from cmcstats.conformal.scores import Scores
from cmcstats.inputs.study import Study
from cmcstats.learning.folds import Folds

_MOST_CORRELATION = 0.999
_MOST_CACHED = 256
_MAKAROV_LEVELS = ndtr(np.linspace(-3.5, 3.5, 141))


@dataclass(frozen=True)
class ContinuousSystem:
    """`arms` is the held-out forecast of the people in the fit, and `reduced` the one from the
    modifiers alone. `noise_share` is the part of the scores' variance that is no model error.
    """

    study: Study
    folds: Folds
    arms: Forecast
    draws: Draws
    noise_share: float
    reduced: Forecast | None = None
    _cache: dict[tuple[float, ...], Scores] = field(default_factory=dict)

    def outcome(self, forecast: Forecast, arm: int) -> Distribution:
        own_weight = 1 / forecast.chance_of(arm) if self.folds.sealed else None
        mean, spread = forecast.means[:, arm], forecast.spreads[:, arm]
        return Shifted(mean, spread, [self.scores[arm]], own_weight=own_weight)

    def judged_outcome(self, arm: int) -> tuple[Mask, Distribution]:
        """Some of an arm's people, with distributions that their own fold had no part in."""
        rows = self.study.arm(arm) & self.folds.calibrating
        forecast = self.arms.take(rows)
        if self.folds.sealed:
            return rows, self.outcome(forecast, arm)
        systems = [
            self._arm_scores(self.arms, arm, self.folds.witnesses(fold), self._balancing)
            for fold in range(len(self.folds))
        ]
        mean, spread = forecast.means[:, arm], forecast.spreads[:, arm]
        return rows, Shifted(mean, spread, systems, self.folds.labels[rows])

    def effect(self, forecast: Forecast, rho: float) -> Distribution:
        correlation = self.correlation(rho)
        spread = forecast.effect_spread(correlation)
        if self.draws.method != "convolution" or self.reduced is not None:
            scores = self._cached((correlation,), self._effect_scores)
            return Shifted(forecast.effect, spread, [scores])
        ratios, bins = nearest_ratios(forecast.spreads, self._typical_ratio)
        systems = [self._cached((ratio, correlation), self._convolved) for ratio in ratios]
        return Shifted(forecast.effect, spread, systems, bins)

    def given(
        self, forecast: Forecast, y: Floats, treated: Mask, which: str, rho: float
    ) -> Distribution:
        """Condition on each person's own arm and outcome, so that only the other is in doubt."""
        people, own = np.arange(len(y)), treated.astype(int)
        standard = (y - forecast.means[people, own]) / forecast.spreads[people, own]
        rank = ndtri(np.choose(own, [scores.ecdf(standard) for scores in self._factual]))
        mean, spread = forecast.means[people, 1 - own], forecast.spreads[people, 1 - own]
        of_control, of_treated = self._counterfactual
        if which == "effect":
            mean, rank = np.where(treated, y - mean, mean - y), np.where(treated, -rank, rank)
            of_control = of_control.mirrored()
        else:
            seen = treated == (which == "treated")
            mean, spread = np.where(seen, y, mean), np.where(seen, 0, spread)
        systems = [of_treated, of_control]
        return Conditional(mean, spread, systems, own, rank=rank, correlation=self.correlation(rho))

    def bounds(self, forecast: Forecast, threshold: Floats) -> tuple[Floats, Floats]:
        """Makarov's bounds on P(effect > threshold). A grid can only make them wider."""
        control, treated = self.scores if self.reduced is None else self._pair(self.reduced)
        lower, upper = np.zeros(len(threshold)), np.ones(len(threshold))
        start = (threshold - forecast.effect) / forecast.spreads[:, 1]
        ratio = forecast.spreads[:, 0] / forecast.spreads[:, 1]
        for score in np.unique(control.invert(_MAKAROV_LEVELS)):
            short = treated.share_below(start + ratio * score, inclusive=True)
            lower = np.maximum(lower, control.share_below(score, inclusive=True) - short)
            upper = np.minimum(upper, 1 + control.share_below(score, inclusive=False) - short)
        return lower, upper

    def correlation(self, rho: float) -> float:
        """Only noise is correlated between the arms: `rho` must not cancel model error."""
        return float(np.clip(rho * self.noise_share, -_MOST_CORRELATION, _MOST_CORRELATION))

    def stand_ins(self, rows: Mask, correlation: float) -> Floats:
        y, treated = self.study.y[rows], self.study.treated[rows]
        return self.draws.stand_ins(y, treated, self.arms.take(rows), self.scores, correlation)

    @cached_property
    def scores(self) -> list[Scores]:
        """Each arm's scores, weighted to resemble the whole population."""
        return self._pair(self.arms)

    @cached_property
    def _factual(self) -> list[Scores]:
        return self._pair(self.arms, self.study.row_weights)

    @cached_property
    def _counterfactual(self) -> list[Scores]:
        """Each arm's scores, weighted by the odds to resemble the other arm."""
        return self._pair(self.arms, self._balancing - self.study.row_weights)

    @cached_property
    def _typical_ratio(self) -> float:
        return float(np.median(self.arms.spreads[:, 1] / self.arms.spreads[:, 0]))

    @property
    def _balancing(self) -> Floats:
        return self.study.balancing_weights(self.arms.propensity)

    def _pair(self, forecast: Forecast, weights: Floats | None = None) -> list[Scores]:
        weights = self._balancing if weights is None else weights
        return [self._arm_scores(forecast, arm, self.folds.scoring, weights) for arm in (0, 1)]

    def _arm_scores(self, forecast: Forecast, arm: int, among: Mask, weights: Floats) -> Scores:
        rows = among & self.study.arm(arm)
        errors = self.study.y[rows] - forecast.means[rows, arm]
        return Scores.of(errors / forecast.spreads[rows, arm], weights[rows])

    def _effect_scores(self, correlation: float) -> Scores:
        rows = self.folds.calibrating
        forecast, weights = (self.reduced or self.arms).take(rows), self.study.row_weights[rows]
        errors = self.stand_ins(rows, correlation) - forecast.effect[:, None]
        standard = errors / forecast.effect_spread(correlation)[:, None]
        scores = Scores.of(standard.ravel(), weights.repeat(standard.shape[1]))
        return scores.standing_for(effective_size(weights), min(s.people for s in self.scores))

    def _convolved(self, ratio: float, correlation: float) -> Scores:
        return convolve(self.scores[0], self.scores[1], ratio, correlation)

    def _cached(self, key: tuple[float, ...], make: Callable[..., Scores]) -> Scores:
        if (scores := self._cache.get(key)) is None:
            if len(self._cache) >= _MOST_CACHED:
                self._cache.clear()
            scores = self._cache[key] = make(*key)
        return scores
