"""Cut the time up to the horizon into cells, and place each person's follow-up among them."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.read.surv import TIME_SLACK
from cmcstats.data.study import CENSORED, COMPETING, EVENT
from cmcstats.data.support import Support
from cmcstats.regressions.grid import Grid, piles
from cmcstats.rounding import FEWEST_TO_NAME, apart

# The kind of exit of someone who had none before the horizon, and of someone with no record.
REACHED = -1
LOST = -2
_N_QUANTILES = 24
# Cuts at even times keep the cells short where events are sparse.
_EVEN_SHARES = np.linspace(0, 1, 9)[1:-1]
_MOST_TIMES = 32
# With few times that only one person has, events come only at those times, as at visits.
_MOST_UNIQUE_SHARE = 0.1


@dataclass(frozen=True)
class Exits:
    """The cell in which each person left, and why.

    Within a cell the event of interest comes first, then a competing one, and then censoring.
    """

    cells: Ints
    kinds: Ints

    def take(self, rows: Mask | Ints | slice) -> "Exits":
        return Exits(self.cells[rows], self.kinds[rows])

    @property
    def is_known(self) -> Mask:
        return (self.kinds != CENSORED) & (self.kinds != LOST)

    def last_at_risk(self, kind: int) -> Ints:
        """The last cell in which each person could have had this `kind` of exit."""
        earlier = {EVENT: [], COMPETING: [EVENT], CENSORED: [EVENT, COMPETING]}[kind]
        return self.cells - np.isin(self.kinds, earlier)


@dataclass(frozen=True)
class Timeline:
    """Cells of time. Each array is (cells,), and a cell's events lie from its low to its cut.

    `centres` are the mean times of the events in each cell, and `middles` those of the events and
    the competing events together. The first cell is time 0 alone, and the last ends at the horizon.
    """

    lows: Floats
    cuts: Floats
    centres: Floats
    middles: Floats

    @classmethod
    def of(cls, follow_up: Floats, horizon: float) -> "Timeline":
        time, kinds = follow_up[follow_up[:, 0] <= horizon].T
        events = time[kinds == EVENT]
        ends = time[kinds != CENSORED]
        kept, masses = _cuts(events, horizon, _N_QUANTILES)
        more, other_masses = _cuts(time[kinds == COMPETING], horizon, _N_QUANTILES // 2)
        # Censoring just before a pile must not be moved past other events, so that is a cut too.
        values = np.unique(ends)
        before = values[(np.searchsorted(values, np.r_[masses, other_masses]) - 1).clip(0)]
        cuts = np.unique(np.r_[0, kept, more, before, horizon])
        lows = np.where(np.isin(cuts, masses), cuts, np.r_[0, cuts[:-1]])
        return cls(lows, cuts, _mean_times(events, lows, cuts), _mean_times(ends, lows, cuts))

    def rounded(self, follow_up: Floats) -> "Timeline":
        """For people's curves: the same cells, but a span ends at no time that few people have."""
        times, counts = np.unique(follow_up[:, 0], return_counts=True)
        is_kept = np.isin(self.cuts, [0, self.horizon, *times[counts >= FEWEST_TO_NAME]])
        # As shares of the horizon, so that the unit of time does not matter.
        later = self.horizon * apart(self.cuts / self.horizon, direction=np.ceil)
        cuts = np.where(is_kept | (self.lows == self.cuts), self.cuts, later)
        lows = np.where(self.lows == self.cuts, cuts, np.r_[0, cuts[:-1]])
        return Timeline(lows, cuts, (lows + cuts) / 2, (lows + cuts) / 2)

    def __len__(self) -> int:
        return len(self.cuts)

    @property
    def horizon(self) -> float:
        return float(self.cuts[-1])

    @property
    def event_values(self) -> Floats:
        """Cells x 2: what an event in each cell adds to the risk, and to the time free of it."""
        return np.column_stack([np.ones(len(self)), self.centres - self.horizon])

    @property
    def grid(self) -> Grid:
        """The cells as a grid of the event-free time, with a point mass at the horizon."""
        before = self.lows < self.horizon
        lows = np.r_[self.lows[before], self.horizon]
        highs = np.r_[self.cuts[before], self.horizon]
        return Grid(Support(0.0, self.horizon), lows, highs)

    def exits(self, follow_up: Floats) -> Exits:
        """Each person's cell and kind of exit, from `follow_up`: (people, 2) times and kinds.

        Someone censored counts as at risk in a cell if they outlasted its average event.
        """
        time = follow_up[:, 0]
        last = len(self) - 1
        is_lost = np.isnan(time)
        kinds = np.nan_to_num(follow_up[:, 1]).astype(int)
        outlasted = np.searchsorted(self.middles, time + TIME_SLACK * self.horizon) - 1
        cells = np.where(kinds == CENSORED, outlasted, np.searchsorted(self.cuts, time))
        has_reached = cells >= np.where(kinds == CENSORED, last, last + 1)
        kinds = np.select([is_lost, has_reached], [LOST, REACHED], kinds)
        return Exits(np.where(is_lost, -1, cells.clip(max=last)), kinds)


def _cuts(times: Floats, horizon: float, n_quantiles: int) -> tuple[Floats, Floats]:
    """Where to cut for one kind of event, and the times at which it piles up."""
    values, counts = np.unique(times, return_counts=True)
    if not len(values):
        return values, values
    is_mass = piles(counts)
    kept = values
    if len(values) > _MOST_TIMES:
        even = values[(np.searchsorted(values, horizon * (_EVEN_SHARES + TIME_SLACK)) - 1).clip(0)]
        levels = np.linspace(0, 1, n_quantiles + 1)[1:-1]
        kept = np.r_[np.quantile(times, levels, method="lower"), even, values[is_mass]]
    elif (counts == 1).sum() <= _MOST_UNIQUE_SHARE * len(times):
        is_mass[:] = True
    # The last event's cell reaches on, to where a later one might have come.
    return kept[(kept < values[-1]) | is_mass[-1]], values[is_mass]


def _mean_times(times: Floats, lows: Floats, cuts: Floats) -> Floats:
    cells = np.searchsorted(cuts, times)
    sizes = np.bincount(cells, minlength=len(cuts))
    sums = np.bincount(cells, times, minlength=len(cuts))
    return np.where(sizes > 0, sums / sizes.clip(1), cuts).clip(lows, cuts)
