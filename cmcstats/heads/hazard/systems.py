"""The effect on a censored time, on either scale, and what a person's own follow-up adds."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy.special import entr, ndtr, ndtri

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.study import ARMS, CENSORED, EVENT, TREATED
from cmcstats.data.support import Support
from cmcstats.distributions.basic import Distribution
from cmcstats.distributions.copula import (
    both_events,
    conditional_level,
    copula_level,
    error_correlation,
)
from cmcstats.distributions.derived import Interleaved, Moved, Rounded
from cmcstats.distributions.on_grid import GridEffect, OnGrid, blocks
from cmcstats.heads.cells.system import GridSystem
from cmcstats.heads.cells.tables import with_ends
from cmcstats.heads.hazard.risk_curves import RiskCurves
from cmcstats.heads.location_scale.binary import BinarySystem, event, signed
from cmcstats.heads.system import Forecast, HeldOut, Observed

_TINY = 1e-12


@dataclass(frozen=True)
class Ranks:
    """Where in their own arm's distribution some people's outcomes may lie.

    That is evenly from `start` to `end` with the chance `event`, and otherwise beyond their `risk`.
    """

    start: Floats
    end: Floats
    risk: Floats
    event: Floats

    @classmethod
    def of(cls, curves: RiskCurves, indices: Floats, seen: Observed) -> "Ranks":
        follow_up, arm = seen
        parts = np.empty((4, len(indices)))
        for each in range(len(ARMS)):
            members = np.flatnonzero(arm == each)
            for rows in (members[block] for block in blocks(len(members))):
                parts[:, rows] = _ranks(curves, indices[rows], each, *follow_up[rows].T)
        return cls(*parts)

    def take(self, rows: slice) -> "Ranks":
        return Ranks(*(part[rows] for part in vars(self).values()))

    def below(self, levels: Floats) -> Floats:
        """The chance of a rank under each of a row of levels."""
        start, end, risk, event = (part[:, None] for part in vars(self).values())
        early = ((levels - start) / (end - start).clip(_TINY)).clip(0, 1)
        return event * early + (1 - event) * ((levels - risk) / (1 - risk)).clip(0, 1)

    def invert(self, chances: Floats) -> Floats:
        start, end, risk, event = (part[:, None] for part in vars(self).values())
        early = start + (end - start) * chances / event.clip(_TINY)
        late = risk + (1 - risk) * (chances - event) / (1 - event).clip(_TINY)
        return np.where(chances < event, early, late).clip(_TINY, 1 - _TINY)

    def with_other(self, levels: Floats, correlation: float) -> tuple[Floats, Floats]:
        """The chances that the other arm's rank is under a level, with the event and without."""
        start, end, risk = (
            both_events(np.column_stack([own, levels]).clip(_TINY, 1 - _TINY), correlation)
            for own in (self.start, self.end, self.risk)
        )
        early = (end - start) / (self.end - self.start).clip(_TINY)
        middle = ndtri(((self.start + self.end) / 2).clip(_TINY, 1 - _TINY))
        narrow = conditional_level(levels, middle, np.clip(correlation, -0.999, 0.999))
        early = np.where(self.end - self.start > 1e-7, early, narrow)
        late = (levels - risk) / (1 - self.risk)
        return self.event * early.clip(0, 1), (1 - self.event) * late.clip(0, 1)


def _ranks(curves: RiskCurves, indices: Floats, arm: int, time: Floats, kind: Floats) -> Floats:
    timeline = curves.timeline
    risks = curves.risks(indices, arm)
    risk = risks[:, -1]
    edges = with_ends(risks)
    cells = np.searchsorted(timeline.cuts, time).clip(max=len(timeline) - 1)
    before, after = edges[np.arange(len(time)), [cells, cells + 1]]
    lows = timeline.lows[cells]
    cuts = timeline.cuts[cells]
    run = np.where(time >= cuts, 1, (time - lows).clip(0) / (cuts - lows).clip(1e-300))
    so_far = before + run * (after - before)
    is_event = (kind == EVENT) & (time <= timeline.horizon)
    is_open = kind == CENSORED
    # Being free of any event makes the event of interest likelier than being free of it alone.
    never = ((1 - risk) * (1 - curves.competing_share(indices, arm, time))).clip(_TINY)
    later = (risk - so_far).clip(0)
    chance = np.select([is_event, is_open], [1, later / (later + never)])
    start, end = np.where(is_event, [before, after], [so_far, risk])
    return np.array([start, end, risk, chance])


@dataclass(frozen=True)
class RiskSystem(BinarySystem):
    curves: RiskCurves

    @classmethod
    def with_marginal(cls, people: HeldOut, marginal: HeldOut, curves: RiskCurves) -> "RiskSystem":
        return cls(BinarySystem.of(people, marginal).correlations, curves)

    def slopes(self, forecast: Forecast) -> Floats:
        """For a unit of log hazard."""
        return entr(1 - forecast.means)

    def given(self, forecast: Forecast, seen: Observed, which: str, rho: float) -> Distribution:
        ranks = Ranks.of(self.curves, forecast.indices, seen)
        arm = seen[1]
        both, other_alone = ranks.with_other(forecast.means[np.arange(len(arm)), 1 - arm], rho)
        if which != "effect":
            return event(np.where(arm == ARMS.index(which), ranks.event, both + other_alone))
        alone = [ranks.event - both, other_alone]
        return signed(*np.where(arm == TREATED, alone[::-1], alone))


@dataclass(frozen=True)
class TimeSystem(GridSystem):
    curves: RiskCurves = field(kw_only=True)

    def slopes(self, forecast: Forecast) -> Floats:
        """The time lost for a unit of log hazard."""
        tables = self.marginal_arms
        steps = np.diff(tables.grid.means)
        slopes = np.empty_like(forecast.means)
        for rows, arm in product(blocks(len(forecast)), range(len(ARMS))):
            free = 1 - tables.cumulative(forecast.indices[rows], arm)[:, 1:-1]
            slopes[rows, arm] = entr(free) @ steps
        return slopes.clip(_TINY * self.curves.timeline.horizon)

    def given(self, forecast: Forecast, seen: Observed, which: str, rho: float) -> Distribution:
        follow_up, arm = seen
        horizon = self.curves.timeline.horizon
        time, kind = follow_up.T
        is_open = (kind == CENSORED) & (time < horizon)
        free = np.where(kind == EVENT, time.clip(max=horizon), horizon)[~is_open]
        known = super().given(forecast.take(~is_open), (free, arm[~is_open]), which, rho)
        groups: list[Mask] = [is_open & (arm == each) for each in range(len(ARMS))]
        censored = [
            self._after(forecast.take(rows), follow_up[rows], each, which, rho)
            for each, rows in enumerate(groups)
        ]
        return Interleaved([known, *censored], [~is_open, *groups])

    def _after(
        self, forecast: Forecast, follow_up: Floats, arm: int, which: str, rho: float
    ) -> Distribution:
        """For people of one arm who were censored."""
        time = follow_up[:, 0]
        grid = self.arms.grid
        n = len(follow_up)
        arms: Ints = np.full(n, arm)
        ranks = Ranks.of(self.curves, forecast.indices, (follow_up, arms))
        correlation = error_correlation(rho, self.noise_share)
        own, other = (self.arms.outcome(forecast, each) for each in (arm, 1 - arm))

        def other_given(rows: slice) -> Floats:
            part = ranks.take(rows)
            edges = other.cumulative(rows)
            inner = [sum(part.with_other(level, correlation)) for level in edges.T[1:-1]]
            return with_ends(np.maximum.accumulate(np.column_stack(inner), axis=1).clip(max=1))

        lasted = Rounded(_Reweighted(own, ranks), Support(time, grid.support.high))
        unseen = OnGrid(grid, other_given, n, other.n_scores)
        if which != "effect":
            return lasted if which == ARMS[arm] else unseen
        gain = _EffectAfter(own, other, correlation, unseen.mean() - lasted.mean(), ranks)
        support = Support(-grid.support.high, grid.support.high - time)
        return Moved(Rounded(gain, support), np.full(n, 1.0 - 2 * arm), np.zeros(n))


@dataclass(frozen=True)
class _Reweighted(Distribution):
    """A person's own outcome, within their `ranks`."""

    own: OnGrid
    ranks: Ranks

    @property
    def n_scores(self) -> float:
        return self.own.n_scores

    def mean(self) -> Floats:
        means = []
        for rows in blocks(self.own.n_people):
            cumulative = self.own.cumulative(rows)
            ranks = self.ranks.take(rows)
            grid = self.own.grid
            # What is left of the cell in which they were censored lies towards its end.
            gone = (ranks.start[:, None] - cumulative[:, :-1]) / np.diff(cumulative).clip(_TINY)
            middles = grid.means + gone.clip(0, 1) * (grid.highs - grid.lows) / 2
            means.append((np.diff(ranks.below(cumulative)) * middles).sum(axis=1))
        return np.concatenate(means)

    def quantile(self, level: float) -> Floats:
        return self.invert(np.full(self.own.n_people, level))

    def ecdf(self, values: Floats, *, inclusive: bool = True) -> Floats:
        return self.ranks.below(self.own.ecdf(values, inclusive=inclusive)[:, None])[:, 0]

    def invert(self, levels: Floats) -> Floats:
        columns = levels if levels.ndim > 1 else levels[:, None]
        return self.own.invert(self.ranks.invert(columns)).reshape(levels.shape)


@dataclass(frozen=True)
class _EffectAfter(GridEffect):
    """The other arm's outcome less a person's own, which takes the control's place."""

    ranks: Ranks

    def sample(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        first, second = np.moveaxis(rng.standard_normal((*shape, 2)), -1, 0)
        own = self.ranks.invert(ndtr(first))
        other = self.treated.invert(copula_level(ndtri(own), second, self.correlation))
        return other - self.control.invert(own)

    def _steps(self, rows: slice, edges: Floats, nodes: Floats) -> tuple[Floats, Floats]:
        ranks = self.ranks.take(rows)
        steps = np.sort(np.column_stack([edges, ranks.invert(nodes), ranks.start, ranks.risk]))
        return steps, np.diff(ranks.below(steps))
