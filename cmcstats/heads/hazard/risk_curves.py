"""Each person's risk over time: hazards, recalibrated on held-out people, and centred."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats, Ints, Mask, subsample, weighted_mean
from cmcstats.censoring.exit_hazards import incidences
from cmcstats.data.study import EVENT, Pair, against_control
from cmcstats.heads.cells.tables import Recalibrated, with_ends
from cmcstats.heads.system import Forecast
from cmcstats.learners.crossfit import CACHED_ROWS, chunks
from cmcstats.nuisance.scores.doubly_robust import Centres
from cmcstats.regressions.hazard import Hazard
from cmcstats.regressions.timeline import Exits, Timeline
from cmcstats.sizes import FINE_SAMPLE

_LEAST_RISK = 1e-9
# The log of the largest power that may move an arm's events earlier or later.
_MOST_BEND = 2.0


@dataclass(frozen=True)
class Incidence:
    """The hazards of the event and of any competing one. People have a row of indices for each."""

    hazards: list[Hazard]

    def both(self, indices: Floats, arm: Ints) -> tuple[Floats, Floats]:
        events, *others = (
            model(indices[:, place], arm) for place, model in enumerate(self.hazards)
        )
        return incidences(events, others[0] if others else np.zeros_like(events))

    def cumulative(self, indices: Floats, arm: Ints) -> Floats:
        return self.both(indices, arm)[0].clip(max=1)

    def levels(self, indices: Floats, arm: Ints, exits: Exits) -> Floats:
        """The risk before and after each known outcome. With no event, that is the rest."""
        edges = with_ends(self.cumulative(indices, arm))
        cells = np.where(exits.kinds == EVENT, exits.cells, edges.shape[1] - 2)
        return edges[np.arange(len(edges)), [cells, cells + 1]].T


@dataclass(frozen=True)
class RiskCurves:
    """For each arm, a `shift` sets the risk by the horizon and a `power` how early it is run.

    `codes` are the arms' own in the hazards.
    """

    timeline: Timeline
    incidence: Incidence
    recalibrated: Recalibrated
    codes: Sequence[int]
    shifts: tuple[float, ...] = ()
    powers: tuple[float, ...] = ()

    def between(self, pair: Pair) -> "RiskCurves":
        shifts, powers = (tuple(part[arm] for arm in pair) for part in (self.shifts, self.powers))
        return replace(self, codes=pair, shifts=shifts, powers=powers)

    def risks(self, indices: Floats, arm: int) -> Floats:
        """By the end of each cell."""
        last, shares = self._parts(indices, arm)
        return _risk(last + self.shifts[arm])[:, None] * shares ** self.powers[arm]

    def forecast(self, indices: Floats, propensity: Floats, unsupported: Mask | None) -> Forecast:
        """Of the event by the horizon."""
        parts = [self._by_horizon(indices[rows]) for rows in chunks(len(indices), CACHED_ROWS)]
        risks = _risk(np.vstack(parts) + self.shifts)
        spreads = np.ones_like(risks)
        return Forecast(risks, spreads, against_control(risks), propensity, unsupported, indices)

    def probits(self, indices: Floats, arm: int) -> Floats:
        """At the inner edges of the timeline's grid."""
        return ndtri(self.risks(indices, arm)[:, self._before_horizon].clip(1e-300))

    def competing_share(self, indices: Floats, arm: int, times: Floats) -> Floats:
        """Of people with no event by the horizon, those who had a competing one by each time."""
        events, competing = self.incidence.both(indices, np.full(len(indices), self.codes[arm]))
        cells = np.searchsorted(self.timeline.middles, times, "right") - 1
        return competing[np.arange(len(times)), cells] / (1 - events[:, -1]).clip(_LEAST_RISK)

    def centred(self, indices: Floats, risk: Centres, time: Centres) -> "RiskCurves":
        """Give these people each arm's risk, and its time free of the event."""
        means = np.column_stack([risk.means, time.means])
        solved = [
            self._centre(indices, risk.weights, arm, means[arm], least=0.5 / (size + 1))
            for arm, size in enumerate(risk.sizes)
        ]
        shifts, powers = zip(*solved, strict=True)
        return replace(self, shifts=shifts, powers=powers)

    @property
    def _before_horizon(self) -> slice:
        return slice(int((self.timeline.lows < self.timeline.horizon).sum()))

    def _by_horizon(self, indices: Floats) -> Floats:
        """Each arm's probit of the risk, before its shift."""
        model = self.recalibrated.model
        arms = (np.full(len(indices), code) for code in self.codes)
        risks = np.column_stack([model.cumulative(indices, arm)[:, -1] for arm in arms])
        return self.recalibrated.corrected(risks)

    def _parts(self, indices: Floats, arm: int) -> tuple[Floats, Floats]:
        """The probit of the risk by the horizon, and the share of it run by each cell's end."""
        probits = self.recalibrated.probits(indices, self.codes[arm])
        shares = ndtr(probits) / ndtr(probits[:, -1:])
        return probits[:, -1], np.where(shares > _LEAST_RISK, shares, 0)

    def _centre(
        self, indices: Floats, weights: Floats, arm: int, means: Floats, least: float
    ) -> tuple[float, float]:
        """An arm with no events gets `least`, which is half of one."""
        risk, time = means
        timeline = self.timeline
        rows = subsample(np.arange(len(weights)), FINE_SAMPLE)
        steps = np.diff(np.r_[(timeline.lows + timeline.cuts) / 2, timeline.horizon])
        parts = (self._parts(indices[each], arm) for each in chunks(len(indices), CACHED_ROWS))
        last, areas = np.hstack([(last, shares @ steps) for last, shares in parts])
        wanted = np.clip(risk, least, 1 - least)
        shift = scipy.optimize.brentq(
            lambda s: weighted_mean(_risk(last + s), weights) - wanted, -20, 20
        )
        risks = _risk(last + shift)
        shares = self._parts(indices[rows], arm)[1]
        # The sample that sets the power loses more or less time than everyone, by chance.
        chance = weighted_mean((risks * areas)[rows], weights[rows])
        lost = timeline.horizon - time + chance - weighted_mean(risks * areas, weights)

        def excess(bend: float) -> float:
            each = risks[rows] * (shares ** np.exp(bend) @ steps)
            return weighted_mean(each, weights[rows]) - lost

        ends = excess(-_MOST_BEND), excess(_MOST_BEND)
        if risk < least or ends[0] - ends[1] < 1e-12 * timeline.horizon:
            return shift, 1.0
        if ends[0] * ends[1] > 0:
            return shift, np.exp(np.sign(ends[0]) * _MOST_BEND)
        return shift, np.exp(scipy.optimize.brentq(excess, -_MOST_BEND, _MOST_BEND))


def _risk(probits: Floats) -> Floats:
    return ndtr(probits).clip(_LEAST_RISK, 1 - _LEAST_RISK)
