"""Where people could not be followed to the horizon, their risk rests on the hazard models.

Those people are flagged, and the models' own uncertainty goes into the averages' variance.
"""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, subsample
from cmcstats.censoring.exit_hazards import ExitHazards
from cmcstats.data.study import CENSORED, COMPETING, EVENT
from cmcstats.effects.indices import Indexer
from cmcstats.learners.crossfit import CACHED_ROWS, chunks
from cmcstats.nuisance.overlap import least_supported
from cmcstats.regressions.hazard import Hazard
from cmcstats.sizes import LARGEST_SAMPLE

# Where fewer of the unfollowed would still be free of events at the horizon, little is unknown.
_LEAST_UNKNOWN = 0.05


@dataclass(frozen=True)
class ShortFollowUp:
    """Flags people who have under the `least` chance of staying uncensored to the horizon."""

    censoring: Hazard
    indexer: Indexer
    least: float

    @classmethod
    def of(cls, exit_hazards: ExitHazards, indexer: Indexer) -> "ShortFollowUp | None":
        """None if the follow-up reaches everyone whose outcome is in doubt."""
        uncensored = exit_hazards.spared(CENSORED)
        least = least_supported(uncensored.mean())
        is_short = uncensored < least
        if not is_short.any():
            return None
        short = exit_hazards.take(is_short)
        if np.mean(short.spared(EVENT) * short.spared(COMPETING)) < _LEAST_UNKNOWN:
            return None
        return cls(exit_hazards.models[CENSORED], indexer, least)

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

    exit_hazards: ExitHazards
    weights: Floats
    values: Floats

    @classmethod
    def of(
        cls, exit_hazards: ExitHazards, weights: Floats, values: Floats
    ) -> "HazardInfluence | None":
        """None unless a weight is capped: pseudo-outcomes then do not lean on those models."""
        if not (exit_hazards.spared(CENSORED) * exit_hazards.caps < 1).any():
            return None
        return cls(exit_hazards, weights, values)

    def __call__(self, shares: Floats) -> Floats:
        """For the first outcome, people x arms. Each arm's mean weights people by its `shares`."""
        influence = np.zeros(shares.shape)
        rows, by_outcome = self.by_outcome(shares)
        influence[rows] = by_outcome[..., 0]
        return influence

    def by_outcome(self, shares: Floats) -> tuple[Ints, Floats]:
        """The rows that the models were fitted to, and their influence: rows x arms x outcomes."""
        exit_hazards = self.exit_hazards
        kinds = [kind for kind in exit_hazards.models if kind != CENSORED]
        folds = np.zeros_like(exit_hazards.arm)
        problems = [exit_hazards.problem(kind, self.weights, folds) for kind in kinds]
        rows = np.unique(np.concatenate([problem.rows for problem in problems]))
        influence = np.zeros((len(rows), shares.shape[1], self.values.shape[1]))
        for kind, problem in zip(kinds, problems, strict=True):
            gradient = self._gradient(kind, shares)
            own = problem.influence(exit_hazards.models[kind], gradient)
            influence[rows.searchsorted(problem.rows)] += own
        return rows, influence

    def _gradient(self, kind: int, shares: Floats) -> Floats:
        """Of the means, by a coefficient in one cell: cells x terms x arms x outcomes."""
        sample = subsample(np.arange(len(shares)), LARGEST_SAMPLE)
        parts = [sample[rows] for rows in chunks(len(sample), CACHED_ROWS)]
        sums = (
            replace(self, exit_hazards=self.exit_hazards.take(rows))._summed_gradient(
                kind, shares[rows]
            )
            for rows in parts
        )
        return np.asarray(sum(sums)) * len(shares) / len(sample)

    def _summed_gradient(self, kind: int, shares: Floats) -> Floats:
        exit_hazards = self.exit_hazards
        events = exit_hazards.hazards(EVENT)
        competing = exit_hazards.hazards(COMPETING)
        carried = exit_hazards.carried()
        terms = exit_hazards.models[kind].design(exit_hazards.indices[kind], exit_hazards.arm)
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
