"""Where people could not be followed to the horizon, their risk rests on the hazard models.

Those people are flagged, and the models' own uncertainty goes into the averages' variance.
"""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, subsample
from cmcstats.inputs.study import CENSORED, COMPETING, EVENT
from cmcstats.learning.censoring import Leaving
from cmcstats.learning.crossfit import CACHED_ROWS, chunks
from cmcstats.learning.hazard import Hazard
from cmcstats.learning.indices import Indexer
from cmcstats.learning.support import least_supported

_ROWS_FOR_GRADIENT = 100_000
# Where fewer of the unfollowed would still be free of events at the horizon, little is unknown.
_LEAST_UNKNOWN = 0.05


@dataclass(frozen=True)
class ShortFollowUp:
    """Flags people who have under the `least` chance of staying uncensored to the horizon."""

    censoring: Hazard
    indexer: Indexer
    least: float

    @classmethod
    def of(cls, leaving: Leaving, indexer: Indexer) -> "ShortFollowUp | None":
        """None if the follow-up reaches everyone whose outcome is in doubt."""
        uncensored = leaving.spared(CENSORED)
        least = least_supported(uncensored.mean())
        is_short = uncensored < least
        if not is_short.any():
            return None
        short = leaving.take(is_short)
        if np.mean(short.spared(EVENT) * short.spared(COMPETING)) < _LEAST_UNKNOWN:
            return None
        return cls(leaving.models[CENSORED], indexer, least)

    def __call__(self, x: Floats, propensity: Floats) -> Mask:
        """People x arms."""
        flags = np.empty(propensity.shape, dtype=bool)
        for rows in chunks(len(x), CACHED_ROWS):
            indices = self.indexer(x[rows], propensity[rows])
            for arm in range(propensity.shape[1]):
                hazards = self.censoring(indices, np.full(len(indices), arm))
                flags[rows, arm] = (1 - hazards).prod(axis=1) < self.least
        return flags


@dataclass(frozen=True)
class HazardInfluence:
    """The delta method, from the events' hazard models to means of pseudo-outcomes.

    An event in each cell adds `values` to the outcomes: cells x outcomes. `weights` are the
    sampling weights that the models were fitted with.
    """

    leaving: Leaving
    weights: Floats
    values: Floats

    @classmethod
    def of(cls, leaving: Leaving, weights: Floats, values: Floats) -> "HazardInfluence | None":
        """None unless a weight is capped: pseudo-outcomes then do not lean on those models."""
        if not (leaving.spared(CENSORED) * leaving.caps < 1).any():
            return None
        return cls(leaving, weights, values)

    def __call__(self, shares: Floats) -> Floats:
        """For the first outcome, people x arms. Each arm's mean weights people by its `shares`."""
        influence = np.zeros(shares.shape)
        rows, by_outcome = self.by_outcome(shares)
        influence[rows] = by_outcome[..., 0]
        return influence

    def by_outcome(self, shares: Floats) -> tuple[Ints, Floats]:
        """The rows that the models were fitted to, and their influence: rows x arms x outcomes."""
        leaving = self.leaving
        kinds = [kind for kind in leaving.models if kind != CENSORED]
        folds = np.zeros_like(leaving.arm)
        problems = [leaving.problem(kind, self.weights, folds) for kind in kinds]
        rows = np.unique(np.concatenate([problem.rows for problem in problems]))
        influence = np.zeros((len(rows), shares.shape[1], self.values.shape[1]))
        for kind, problem in zip(kinds, problems, strict=True):
            gradient = self._gradient(kind, shares)
            own = problem.influence(leaving.models[kind], gradient)
            influence[rows.searchsorted(problem.rows)] += own
        return rows, influence

    def _gradient(self, kind: int, shares: Floats) -> Floats:
        """Of the means, by a coefficient in one cell: cells x terms x arms x outcomes."""
        sample = subsample(np.arange(len(shares)), _ROWS_FOR_GRADIENT)
        parts = [sample[rows] for rows in chunks(len(sample), CACHED_ROWS)]
        sums = (
            replace(self, leaving=self.leaving.take(rows))._summed_gradient(kind, shares[rows])
            for rows in parts
        )
        return np.asarray(sum(sums)) * len(shares) / len(sample)

    def _summed_gradient(self, kind: int, shares: Floats) -> Floats:
        leaving = self.leaving
        events = leaving.hazards(EVENT)
        competing = leaving.hazards(COMPETING)
        carried = leaving.carried()
        terms = leaving.models[kind].design(leaving.indices[kind], leaving.arm)
        weighted = (terms[:, :, None] * shares[:, None]).reshape(len(terms), -1)
        # What each person is expected to add after a cell, were they to outlast it.
        later = np.zeros((len(terms), self.values.shape[1]))
        by_cell = []
        for cell in reversed(range(len(self.values))):
            event = events[:, [cell]]
            other = competing[:, [cell]]
            if kind == EVENT:
                change = event * (1 - event) * (self.values[cell] - (1 - other) * later)
            else:
                change = -other * (1 - other) * (1 - event) * later
            by_cell.append(weighted.T @ (carried[:, [cell]] * change))
            later = event * self.values[cell] + (1 - event) * (1 - other) * later
        return np.reshape(by_cell[::-1], (len(by_cell), terms.shape[1], shares.shape[1], -1))
