"""Predictive distributions of the effect on an outcome with limits or ties."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy
from scipy.special import ndtri

from cmcstats.arrays import Ends, Floats, subsample, weighted_mean
from cmcstats.data.study import CONTROL, TREATED, Pair
from cmcstats.distributions.basic import Distribution
from cmcstats.distributions.copula import MOST_CORRELATION, conditional_level, error_correlation
from cmcstats.distributions.derived import Moved, Rounded
from cmcstats.distributions.on_grid import GridEffect, OnGrid, blocks, level_at
from cmcstats.heads.cells.tables import GridTables
from cmcstats.heads.location_scale.continuous import chance_allowance
from cmcstats.heads.location_scale.noise import noise_share
from cmcstats.heads.system import RHO_NODES, ByRho, Forecast, HeldOut, Observed, in_terms_of_unseen
from cmcstats.sizes import CRUDE_SAMPLE

# A tied outcome's rank is only known to lie in a range, so several are tried across it.
_ACROSS_TIES = (np.arange(48) + 0.5) / 48
_DRAWS_TO_MATCH = 20


@dataclass(frozen=True)
class GridSystem:
    """`marginal_arms` are the `arms` as seen from the covariates that predict the effect.

    Those left out tie a person's two outcomes together too. Each rho then has its `correlations`.
    """

    arms: GridTables
    marginal_arms: GridTables
    noise_share: float
    correlations: ByRho[float] | None = None

    def with_marginal(self, tables: GridTables, people: HeldOut, marginal: HeldOut) -> "GridSystem":
        correlations = ByRho(
            RHO_NODES, partial(_matching_correlation, self, tables, people, marginal)
        )
        return replace(self, marginal_arms=tables, correlations=correlations)

    def effect(self, forecast: Forecast, rho: float) -> Distribution:
        return _joined(self.marginal_arms, forecast, self._correlation(rho))

    def inactive(self, forecast: Forecast, rho: float) -> Distribution:
        control = self.marginal_arms.outcome(forecast, CONTROL)
        return GridEffect(control, control, self._correlation(rho), np.zeros(len(forecast)))

    def given(self, forecast: Forecast, seen: Observed, which: str, rho: float) -> Distribution:
        y, arm = seen
        tables = self.arms
        grid = self.arms.grid
        correlation = error_correlation(rho, self.noise_share)
        least = 0.5 / (min(tables.n_scores) + 1)

        def cumulative(rows: slice) -> Floats:
            both = np.array([tables.cumulative(forecast.indices[rows], a) for a in (0, 1)])
            people = np.arange(len(y[rows]))
            own = both[arm[rows], people]
            other = both[1 - arm[rows], people]
            below, at_most = (
                level_at(grid, own, grid.edge(y[rows], inclusive=inclusive)[:, None])
                for inclusive in (False, True)
            )
            across = _ACROSS_TIES if correlation and (at_most > below).any() else [0.5]
            levels = below + np.multiply.outer(across, at_most - below)
            ranks = ndtri(levels.clip(least, 1 - least))
            return conditional_level(other[None], ranks, correlation).mean(axis=0)

        unseen = OnGrid(grid, cumulative, len(y), min(tables.n_scores))
        sign, shift = in_terms_of_unseen(seen, which)
        return Rounded(Moved(unseen, sign, shift), grid.support.moved(sign, shift))

    def slopes(self, forecast: Forecast) -> Floats:
        return forecast.spreads.clip(1e-9 * np.ptp(self.arms.grid.means))

    def bounds(self, forecast: Forecast, threshold: Floats, margins: Floats) -> Ends:
        moves = margins / GridSystem.slopes(self, forecast).mean(axis=1)  # On the normal scale.
        parts = [
            self._makarov(forecast.indices[rows], threshold[rows, None], moves[rows])
            for rows in blocks(len(threshold))
        ]
        lower, upper = np.hstack(parts)
        return lower, upper

    def without_people(self, *, for_effect: bool = True) -> "GridSystem":
        if self.correlations is None:
            return self
        return replace(self, correlations=self.correlations.without_people(for_effect=for_effect))

    def _correlation(self, rho: float) -> float:
        if self.correlations is None:
            return error_correlation(rho, self.noise_share)
        return self.correlations.interpolated(rho)

    def _makarov(self, indices: Floats, threshold: Floats, moves: Floats) -> Floats:
        """Makarov's bounds. Trying only the cells' ends can only make them wider."""
        tables = self.marginal_arms
        grid = self.arms.grid
        inverse_size = sum(1 / size for size in tables.n_scores)
        outcomes = np.r_[grid.lows, grid.highs] + np.zeros_like(threshold)
        ends = []
        for side, inclusive in ((-1, True), (1, False)):
            control = tables.cumulative(indices, CONTROL, -side * moves / 2)
            treated = tables.cumulative(indices, TREATED, side * moves / 2)
            level = level_at(grid, control, grid.edge(outcomes, inclusive=inclusive))
            short = level_at(grid, treated, grid.edge(outcomes + threshold, inclusive=True))
            ends.append(level - short + side * chance_allowance(level, short, inverse_size))
        return np.array([ends[0].max(axis=1), 1 + ends[1].min(axis=1)]).clip(0, 1)


def grid_system(
    tables: GridTables,
    marginal_tables: GridTables,
    noise_shares: Floats,
    pair: Pair,
    people: HeldOut,
    marginal: HeldOut,
    *,
    kind: Callable[..., GridSystem] = GridSystem,
) -> GridSystem:
    """For two of the arms. Without modifiers, the `marginal` people are the same `people`."""
    two = tables.between(pair)
    system = kind(two, two, noise_share(noise_shares, pair))
    if marginal is people:
        return system
    return system.with_marginal(marginal_tables.between(pair), people, marginal)


def _joined(tables: GridTables, forecast: Forecast, correlation: float) -> GridEffect:
    control, treated = (tables.outcome(forecast, arm) for arm in (CONTROL, TREATED))
    return GridEffect(control, treated, correlation, forecast.effect)


def _matching_correlation(
    system: GridSystem, tables: GridTables, people: HeldOut, marginal: HeldOut, rho: float
) -> float:
    """That at which effects lie as far from the served ones as they do given all covariates."""
    rows = subsample(np.arange(len(people.study)), CRUDE_SAMPLE)
    forecast = marginal.forecast.take(rows)
    weights = people.study.weights[rows]

    def distance(effect: Distribution) -> float:
        draws = effect.sample((len(rows), _DRAWS_TO_MATCH), np.random.default_rng(0))
        return weighted_mean(np.abs(draws - forecast.effect[:, None]).mean(axis=1), weights)

    wanted = distance(system.effect(people.forecast.take(rows), rho))

    def excess(correlation: float) -> float:
        return distance(_joined(tables, forecast, correlation)) - wanted

    if excess(MOST_CORRELATION) >= 0:
        return MOST_CORRELATION
    if excess(-MOST_CORRELATION) <= 0:
        return -MOST_CORRELATION
    return scipy.optimize.brentq(excess, -MOST_CORRELATION, MOST_CORRELATION, xtol=1e-3)
