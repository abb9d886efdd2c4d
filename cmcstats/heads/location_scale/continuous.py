"""Predictive distributions of the effect on a continuous outcome."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Ends, Floats
from cmcstats.data.study import CONTROL, TREATED
from cmcstats.distributions.basic import Conditional, Distribution
from cmcstats.distributions.copula import error_correlation
from cmcstats.distributions.derived import Rounded
from cmcstats.heads.location_scale.arm_tables import ArmTables
from cmcstats.heads.location_scale.effect_tables import EffectTable, PseudoEffects, convolve
from cmcstats.heads.system import RHO_NODES, ByRho, Forecast, HeldOut, Observed, in_terms_of_unseen
from cmcstats.links import IDENTITY
from cmcstats.nuisance.arms import with_effects

# In standard errors: two samples of one distribution differ somewhere by this much.
_CHANCE_GAP = 2.0
_MAKAROV_LEVELS = ndtr(np.linspace(-3.5, 3.5, 141))


def chance_allowance(control: Floats | float, treated: Floats, inverse_size: float) -> Floats:
    """How far two arms' cumulative probabilities may differ by chance alone."""
    pooled = (control + treated) / 2
    return _CHANCE_GAP * np.sqrt(pooled * (1 - pooled) * inverse_size)


@dataclass(frozen=True)
class ContinuousSystem:
    """`marginal_arms` are the `arms` as seen from the covariates that predict the effect."""

    arms: ArmTables
    marginal_arms: ArmTables
    effects: ByRho[EffectTable]
    noise_share: float
    is_marginal: bool

    @classmethod
    def of(cls, draws: PseudoEffects, marginal: HeldOut, rho: float) -> "ContinuousSystem":
        """The fit's own `rho` gets a table of its own."""
        arms = marginal_arms = draws.arms.smoothed()
        if marginal is not draws.people:
            marginal_arms = arms.of(marginal, arms.support).smoothed()
        effects = ByRho([*RHO_NODES, rho], partial(draws.table, marginal))
        return cls(arms, marginal_arms, effects, draws.noise_share, marginal is not draws.people)

    def effect(self, forecast: Forecast, rho: float) -> Distribution:
        table = EffectTable.mixed(self.effects.around(rho))
        effect = table.effect(forecast, error_correlation(rho, self.noise_share))
        return Rounded(effect, self.arms.support.differences)

    def inactive(self, forecast: Forecast, rho: float) -> Distribution:
        """From the control arm's own scores, since the effect's may be skewed by the other's."""
        scores = self.arms.scores[CONTROL]
        alike = forecast.between((CONTROL, CONTROL))
        correlation = error_correlation(rho, self.noise_share)
        if self.is_marginal:  # The spreads are then the effect's, and no arm's.
            return self.effect(alike, rho)
        effect = EffectTable(convolve(scores, scores, 1.0, correlation)).effect(alike, correlation)
        return Rounded(effect, self.arms.support.differences)

    def given(self, forecast: Forecast, seen: Observed, which: str, rho: float) -> Distribution:
        y, arm = seen
        people = np.arange(len(y))
        other = 1 - arm
        tables = self.arms
        standard = (y - forecast.means[people, arm]) / forecast.spreads[people, arm]
        rank = ndtri(np.choose(arm, [scores.ecdf(standard) for scores in tables.factual]))
        mean = tables.means(forecast)[people, other]
        spread = forecast.spreads[people, other]
        # Each arm's people read the other arm's tables.
        shapes = tables.counterfactual[::-1]
        sign, shift = in_terms_of_unseen(seen, which)
        if which == "effect":
            rank = sign * rank
            shapes[TREATED] = shapes[TREATED].mirrored()
        correlation = error_correlation(rho, self.noise_share)
        centre = sign * mean + shift
        scale = np.abs(sign) * spread
        given = Conditional(centre, scale, shapes, arm, rank=rank, correlation=correlation)
        return Rounded(given, tables.support.moved(sign, shift))

    def slopes(self, forecast: Forecast) -> Floats:
        return np.ones_like(forecast.means)

    def bounds(self, forecast: Forecast, threshold: Floats, margins: Floats) -> Ends:
        lower = self._makarov(forecast, forecast.effect - margins, threshold)[0]
        return lower, self._makarov(forecast, forecast.effect + margins, threshold)[1]

    def without_people(self, *, for_effect: bool = True) -> "ContinuousSystem":
        return replace(self, effects=self.effects.without_people(for_effect=for_effect))

    def _makarov(self, forecast: Forecast, effect: Floats, threshold: Floats) -> Ends:
        """Makarov's bounds. A grid of levels can only make them wider."""
        effects = np.column_stack([np.zeros(len(effect)), effect])
        means = with_effects(forecast.means, effects, forecast.propensity, IDENTITY)
        moved = replace(forecast, means=means)
        if_control, if_treated = (self.marginal_arms.outcome(moved, a) for a in (CONTROL, TREATED))
        lower = np.zeros(len(threshold))
        upper = np.ones(len(threshold))
        inverse_size = sum(scores.new_share for scores in self.arms.scores)
        for level in _MAKAROV_LEVELS:
            outcome = if_control.invert(np.full(len(threshold), level))
            at_most = below = np.full(len(threshold), level)
            if self.arms.is_tied:
                at_most = if_control.ecdf(outcome)
                below = if_control.ecdf(outcome, inclusive=False)
            short = if_treated.ecdf(outcome + threshold)
            allowance = chance_allowance(level, short, inverse_size)
            lower = np.maximum(lower, at_most - short - allowance)
            upper = np.minimum(upper, 1 + below - short + allowance)
        return lower, upper
