"""Predictive distributions of the effect on a continuous outcome."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats, Mask
from cmcstats.conformal.arms import ArmSystems
from cmcstats.conformal.convolution import convolve, nearest_ratios
from cmcstats.conformal.distributions import Conditional, Distribution, Shifted
from cmcstats.conformal.draws import Draws
from cmcstats.conformal.forecast import Forecast
from cmcstats.conformal.scores import Scores
from cmcstats.conformal.ties import NO_ATOMS, Atoms, Gathered
from cmcstats.inputs.study import Study
from cmcstats.learning.arms import recentre
from cmcstats.learning.folds import Folds
from cmcstats.learning.model_error import ModelError

_MOST_CORRELATION = 0.999
_MOST_CACHED = 256
_GAP_IN_ERRORS = 2.0
_MAKAROV_LEVELS = ndtr(np.linspace(-3.5, 3.5, 141))


@dataclass(frozen=True)
class ContinuousSystem:
    """`arms` is the held-out forecast of the people in the fit; `reduced`, from the modifiers."""

    study: Study
    folds: Folds
    arms: Forecast
    draws: Draws
    model_error: ModelError
    reduced: Forecast | None = None
    _cache: dict[tuple, Any] = field(default_factory=dict, init=False)

    @cached_property
    def by_arm(self) -> ArmSystems:
        return ArmSystems(self.study, self.folds, self.arms)

    @property
    def is_tied(self) -> bool:
        return any(len(atoms.values) for atoms in self.by_arm.atoms)

    @property
    def scores_by_arm(self) -> list[int]:
        return [scores.people for scores in self.by_arm.scores]

    @property
    def people(self) -> int:
        """The smaller arm's number of scores, which limits the effect's tails."""
        return min(self.scores_by_arm)

    def outcome(self, forecast: Forecast, arm: int) -> Distribution:
        return self.by_arm.outcome(forecast, arm)

    def judged_outcome(self, arm: int) -> tuple[Mask, Distribution]:
        return self.by_arm.judged_outcome(arm)

    def effect(self, forecast: Forecast, rho: float) -> Distribution:
        correlation = self.correlation(rho)
        atoms = self._cached(self._effect_atoms, correlation)
        return Gathered(self._smeared_effect(forecast, correlation), [atoms])

    def given(
        self, forecast: Forecast, y: Floats, treated: Mask, which: str, rho: float
    ) -> Distribution:
        """Condition on each person's own arm and outcome, so that only the other is in doubt."""
        people, own, by_arm = np.arange(len(y)), treated.astype(int), self.by_arm
        standard = (y - forecast.means[people, own]) / forecast.spreads[people, own]
        rank = ndtri(np.choose(own, [scores.ecdf(standard) for scores in by_arm.factual]))
        mean, spread = forecast.means[people, 1 - own], forecast.spreads[people, 1 - own]
        # Each arm's people read the other arm's system.
        systems, atoms, origin = by_arm.counterfactual[::-1], by_arm.atoms[::-1], np.zeros_like(y)
        if which == "effect":
            sign = np.where(treated, -1.0, 1.0)
            mean, rank, origin = sign * (mean - y), sign * rank, -sign * y
            systems[1], atoms[1] = systems[1].mirrored(), atoms[1].mirrored()
        else:
            seen = treated == (which == "treated")
            mean, spread = np.where(seen, y, mean), np.where(seen, 0, spread)
            atoms[which == "treated"] = NO_ATOMS
        smeared = Conditional(
            mean, spread, systems, own, rank=rank, correlation=self.correlation(rho)
        )
        return Gathered(smeared, atoms, own, origin)

    def bounds(
        self, forecast: Forecast, threshold: Floats, margins: Floats
    ) -> tuple[Floats, Floats]:
        """Makarov's bounds on P(effect > threshold), for expected effects within `margins`."""
        lower = self._makarov(forecast, forecast.effect - margins, threshold)[0]
        return lower, self._makarov(forecast, forecast.effect + margins, threshold)[1]

    def correlation(self, rho: float) -> float:
        """Only noise is correlated between the arms: `rho` must not cancel model error."""
        correlation = rho and rho * self.model_error.noise_share
        return float(np.clip(correlation, -_MOST_CORRELATION, _MOST_CORRELATION))

    def stand_ins(self, rows: Mask, correlation: float, *, gathered: bool = False) -> Floats:
        y, treated, by_arm = self.study.y[rows], self.study.treated[rows], self.by_arm
        atoms = by_arm.atoms if gathered else [NO_ATOMS] * 2
        return self.draws.stand_ins(
            y, treated, self.arms.take(rows), by_arm.scores, atoms, correlation
        )

    @cached_property
    def _served(self) -> ArmSystems:
        """The arms as seen from the covariates that predict the effect."""
        return self.by_arm if self.reduced is None else replace(self.by_arm, held_out=self.reduced)

    @cached_property
    def _typical_ratio(self) -> float:
        return float(np.median(self.arms.spreads[:, 1] / self.arms.spreads[:, 0]))

    def _makarov(
        self, forecast: Forecast, effect: Floats, threshold: Floats
    ) -> tuple[Floats, Floats]:
        """A grid of levels can only make the bounds wider."""
        means = recentre(forecast.means, effect, forecast.propensity, binary=False)
        moved = replace(forecast, means=means)
        if_control, if_treated = (self._served.outcome(moved, arm) for arm in (0, 1))
        lower, upper = np.zeros(len(threshold)), np.ones(len(threshold))
        inverse_size = sum(scores.newcomer for scores in self.by_arm.scores)
        for level in _MAKAROV_LEVELS:
            outcome = if_control.invert(np.full(len(threshold), level))
            at_most = below = np.full(len(threshold), level)
            if self.is_tied:
                at_most, below = if_control.ecdf(outcome), if_control.ecdf(outcome, inclusive=False)
            short = if_treated.ecdf(outcome + threshold)
            # Two samples of one distribution differ somewhere by this much.
            pooled = (level + short) / 2
            chance = _GAP_IN_ERRORS * np.sqrt(pooled * (1 - pooled) * inverse_size)
            lower = np.maximum(lower, at_most - short - chance)
            upper = np.minimum(upper, 1 + below - short + chance)
        return lower, upper

    def _smeared_effect(self, forecast: Forecast, correlation: float) -> Distribution:
        spread = forecast.effect_spread(correlation)
        if self.draws.method != "convolution" or self.reduced is not None:
            return Shifted(
                forecast.effect, spread, [self._cached(self._effect_scores, correlation)]
            )
        ratios, bins = nearest_ratios(forecast.spreads, self._typical_ratio)
        systems = [self._cached(self._convolved, ratio, correlation) for ratio in ratios]
        return Shifted(forecast.effect, spread, systems, bins)

    def _effect_scores(self, correlation: float) -> Scores:
        rows = self.folds.calibrating
        forecast, weights = self._served.held_out.take(rows), self.study.row_weights[rows]
        errors = self.stand_ins(rows, correlation) - forecast.effect[:, None]
        standard = errors / forecast.effect_spread(correlation)[:, None]
        standard -= self.by_arm.offset(standard.mean(axis=1), weights)
        size = self.by_arm.information(standard.mean(axis=1), weights, rows)
        scores = Scores.of(standard.ravel(), weights.repeat(standard.shape[1]), size)
        return scores.condensed(self.people)

    def _effect_atoms(self, correlation: float) -> Atoms:
        if not self.is_tied:
            return NO_ATOMS
        stand_ins = self.stand_ins(self.folds.calibrating, correlation, gathered=True)
        predict = partial(self._smeared_effect, correlation=correlation)
        everyone = np.arange(len(self.study))
        smeared = partial(self.by_arm.pooled, predict, self._served.held_out, everyone)
        weights = self.study.row_weights.repeat(stand_ins.shape[1])
        return Atoms.find(stand_ins.ravel(), weights, smeared)

    def _convolved(self, ratio: float, correlation: float) -> Scores:
        control, treated = self.by_arm.scores
        return convolve(control, treated, ratio, correlation)

    def _cached(self, make: Callable[..., Any], *arguments: float) -> Any:
        key = make.__name__, *arguments
        if (made := self._cache.get(key)) is None:
            if len(self._cache) >= _MOST_CACHED:
                self._cache.clear()
            made = self._cache[key] = make(*arguments)
        return made
