"""Cox's regression, with weights, late entry and Efron's rule for ties."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.regressions.newton import minimise

# It keeps the coefficients finite where a column parts the events from the rest.
_RIDGE = 1e-4


@dataclass(frozen=True)
class Spells:
    """Rows that are at risk from just after their `entry` up to their `exit`."""

    entry: Floats
    exit: Floats
    is_event: Mask
    weights: Floats


def cox(x: Floats, spells: Spells) -> tuple[Floats, Floats]:
    """The log hazard ratios, and each row's influence for each unit of weight: columns x rows."""
    sets = _RiskSets.of(spells)
    unit = spells.weights[sets.events].mean()
    weights = spells.weights / unit
    # Every event in a tie counts with the tie's mean weight.
    counted = sets.mean_in_tie(weights[sets.events])
    with_level = np.vstack([np.ones(len(x)), x.T])

    def loss(coefficients: Floats) -> float:
        index = x @ coefficients
        totals = sets.totals(weights * np.exp(index))
        penalty = _RIDGE * coefficients @ coefficients / 2
        return float(counted @ np.log(totals) - (weights * index)[sets.events].sum() + penalty)

    def parts(coefficients: Floats) -> tuple[Floats, Floats]:
        """The rows' score residuals, and the inverse of the information."""
        hazards = np.exp(x @ coefficients)
        totals, *sums = map(sets.totals, with_level * weights * hazards)
        means = np.array(sums) / totals
        steps = counted / totals
        expected = hazards * sets.accrued(steps)
        residuals = hazards * np.array(list(map(sets.accrued, means * steps))) - x.T * expected
        residuals[:, sets.events] += x[sets.events].T - list(map(sets.mean_in_tie, means))
        information = (x.T * weights * expected) @ x - (means * counted) @ means.T
        return residuals, np.linalg.inv(information + _RIDGE * np.eye(len(coefficients)))

    def step(coefficients: Floats) -> Floats:
        residuals, inverse = parts(coefficients)
        return (inverse @ (residuals @ weights - _RIDGE * coefficients)).clip(-3, 3)

    coefficients = minimise(loss, step, np.zeros(x.shape[1]))
    residuals, inverse = parts(coefficients)
    return coefficients, inverse @ residuals / unit


@dataclass(frozen=True)
class _RiskSets:
    """The rows of the `events`, in order of time, with each one's `tie` among the distinct times.

    By each event, a share of its tie is `gone`. A row is at risk from the time `first` to the one
    before `last`.
    """

    events: Ints
    tie: Ints
    gone: Floats
    first: Ints
    last: Ints

    @classmethod
    def of(cls, spells: Spells) -> "_RiskSets":
        events = np.flatnonzero(spells.is_event & (spells.weights > 0))
        events = events[spells.exit[events].argsort(kind="stable")]
        times, starts, tie, sizes = np.unique(
            spells.exit[events], return_index=True, return_inverse=True, return_counts=True
        )
        gone = (np.arange(len(events)) - starts[tie]) / sizes[tie]
        first, last = (np.searchsorted(times, end, "right") for end in (spells.entry, spells.exit))
        return cls(events, tie, gone, first, last)

    def totals(self, by_row: Floats) -> Floats:
        """For each event, the sum over those at risk."""
        length = self.tie[-1] + 2
        changes = np.bincount(self.last, by_row, length) - np.bincount(self.first, by_row, length)
        at_risk = changes[:0:-1].cumsum()[::-1]
        tied = np.bincount(self.tie, by_row[self.events])
        return at_risk[self.tie] - self.gone * tied[self.tie]

    def accrued(self, by_event: Floats) -> Floats:
        """For each row, the sum over the events for which it was at risk."""
        by_time = np.r_[0, np.bincount(self.tie, by_event).cumsum()]
        sums = by_time[self.last] - by_time[self.first]
        sums[self.events] -= np.bincount(self.tie, self.gone * by_event)[self.tie]
        return sums

    def mean_in_tie(self, by_event: Floats) -> Floats:
        return (np.bincount(self.tie, by_event) / np.bincount(self.tie))[self.tie]
