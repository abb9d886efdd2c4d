"""The doses that a study has: how far they reach, and the shapes that a curve may take there."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, subsample
from cmcstats.errors import CMCError
from cmcstats.estimation.slopes import natural_spline
from cmcstats.rounding import FEWEST_TO_NAME, to_step
from cmcstats.sizes import FINE_SAMPLE

# The data's reach leaves out this share of people at each end, and at least a few.
_TAIL = 0.01
# A dose that this share have may be a pile, as the unexposed are at 0. The curve can jump there.
_PILE = 0.1
# By the least number of people: the quantiles of the knots (Harrell, 2015).
_KNOT_LEVELS = {
    0: (0.1, 0.5, 0.9),
    200: (0.05, 0.35, 0.65, 0.95),
    2000: (0.05, 0.275, 0.5, 0.725, 0.95),
}
_MOST_KNOTS = 5
# As shares of the reach: how far a tail runs before it gets its own line, and what is near a dose.
_LONG_TAIL = 0.5
_NEAR = 0.05
# Cells are tenths of the people. The outermost are cut again, where that leaves enough in each.
_CUT_LEVELS = np.array([0.02, 0.05, *np.arange(1, 10) / 10, 0.95, 0.98])
_FEWEST_IN_CELL = 20
_N_NODES = 41
_FEW_VALUES = 12


@dataclass(frozen=True)
class DoseScale:
    """The data reach from `low` to `high`. `sample` has some people's doses, in order.

    Beyond any `tails`, a few far doses get a line of their own, lest they bend the rest of the
    curve. `nodes` span every dose, closely enough to draw straight lines between them.
    """

    low: float
    high: float
    piles: Floats
    knots: Floats
    tails: tuple[float, float]
    cuts: Floats
    nodes: Floats
    sample: Floats

    @classmethod
    def of(cls, doses: Floats, name: str, n_given: int) -> "DoseScale":
        """`n_given` counts a dose once where a whole cluster got it."""
        ordered = np.sort(doses)
        low = _end_of_reach(ordered)
        high = 0.0 - _end_of_reach(-ordered[::-1])
        values = np.unique(ordered[(low <= ordered) & (ordered <= high)])
        if len(values) < 3:
            raise CMCError(
                f"Nearly everyone has one of two values of {name!r}, which gives no curve. Omit "
                "dose=, and compare them as arms."
            )
        piles = _piles(ordered) if len(values) > _MOST_KNOTS else np.zeros(0)
        others = ordered[~np.isin(ordered, piles)]
        knots = _knots(others, np.setdiff1d(values, piles), min(n_given, len(others)))
        far = _LONG_TAIL * (high - low)
        tails = (
            low if ordered[0] < low - far else -np.inf,
            high if ordered[-1] > high + far else np.inf,
        )
        beside = np.clip(
            [ordered.searchsorted(piles) - 1, ordered.searchsorted(piles, "right")],
            0,
            len(ordered) - 1,
        )
        below, above = ordered[beside]
        levels = _CUT_LEVELS[len(doses) * (0.5 - np.abs(_CUT_LEVELS - 0.5)) >= _FEWEST_IN_CELL]
        cuts = np.r_[np.quantile(doses, np.r_[levels, 0.5], method="lower"), piles, below]
        by_rank = np.quantile(others, np.linspace(0, 1, _N_NODES), method="lower")
        even = np.linspace(low, high, _N_NODES // 2)
        even = even[~((below < even[:, None]) & (even[:, None] < above)).any(axis=1)]
        nodes = np.unique(np.r_[by_rank, even, piles, below, above])
        sample = ordered[subsample(np.arange(len(doses)), FINE_SAMPLE)]
        return cls(low, high, piles, knots, tails, np.unique(cuts[cuts < high]), nodes, sample)

    def basis(self, doses: Floats) -> Floats:
        """Doses x shapes, with no constant."""
        low, high = self.tails
        columns = [natural_spline(self.knots, doses.clip(low, high))[:, 1:]]
        columns += [1.0 * (doses == pile) for pile in self.piles]
        width = self.high - self.low
        columns += [(low - doses).clip(0) / width] if np.isfinite(low) else []
        columns += [(doses - high).clip(0) / width] if np.isfinite(high) else []
        return np.column_stack(columns)

    def standardised(self, doses: Floats) -> Floats:
        """Within the reach, and with an SD of a half, as an arm's indicator has."""
        usual = self.sample.clip(self.low, self.high)
        return (doses.clip(self.low, self.high) - usual.mean()) / (2 * usual.std())

    def cells(self, doses: Floats) -> Ints:
        """A value that many share is never split, and a pile has a cell to itself."""
        return np.searchsorted(self.cuts, doses)

    def reaches(self, doses: Floats) -> Mask:
        slack = 1e-9 * (self.high - self.low)
        return (self.low - slack <= doses) & (doses <= self.high + slack)

    def is_in_gap(self, doses: Floats) -> Mask:
        """Whether hardly anyone had a dose nearby. A pile speaks only for its own dose."""
        others = self.off_piles
        near = _NEAR * (self.high - self.low)
        counts = others.searchsorted(doses + near, "right") - others.searchsorted(doses - near)
        return (counts < FEWEST_TO_NAME) & ~np.isin(doses, self.piles)

    def quantiles(self, levels: list[float]) -> Floats:
        return np.quantile(self.sample, levels, method="lower").clip(self.low, self.high)

    def typical(self, levels: list[float]) -> Floats:
        """Round doses near those quantiles. If a pile has most people, it is set aside first."""
        if 2 * len(self.off_piles) < len(self.sample):
            return np.union1d(self._near(levels, self.off_piles), self.piles)
        return np.unique(self._near(levels, self.sample))

    def _near(self, levels: list[float], sample: Floats) -> Floats:
        lower, doses, upper = (
            np.quantile(sample, np.add(levels, side).clip(0, 1), method="lower")
            for side in (-0.03, 0, 0.03)
        )
        is_shared = np.isin(doses, sample[:-4][sample[4:] == sample[:-4]]) | (lower == upper)
        rounded = to_step(doses, np.where(is_shared, 1, upper - lower))
        return np.where(is_shared, doses, rounded).clip(self.low, self.high)

    @property
    def median(self) -> float:
        """Rounded."""
        [middle] = self.quantiles([0.5])
        return float(middle if middle in self.piles else self._near([0.5], self.sample)[0])

    @property
    def off_piles(self) -> Floats:
        return self.sample[~np.isin(self.sample, self.piles)]

    @property
    def drawn(self) -> Floats:
        """The doses of a curve: the values themselves if they are few, and else even steps."""
        values = np.unique(self.sample[self.reaches(self.sample)])
        if len(values) <= _FEW_VALUES:
            return values
        return np.union1d(np.linspace(self.low, self.high, _N_NODES), self.piles)

    @property
    def stand_alone(self) -> Floats:
        """Those of the drawn doses that no line should join."""
        drawn = self.drawn
        return drawn if len(drawn) <= _FEW_VALUES else self.piles


def _end_of_reach(ordered: Floats) -> float:
    """The low end. It is rounded up, past a few people at most, unless several share it."""
    beyond = max(int(_TAIL * len(ordered)), FEWEST_TO_NAME - 1)
    end = ordered[beyond]
    if np.count_nonzero(ordered == end) >= FEWEST_TO_NAME:
        return float(end)
    return float(to_step(end, ordered[2 * beyond + 1] - end, np.ceil))


def _piles(ordered: Floats) -> Floats:
    """A common dose at either end, or one that is twice as common as any other."""
    values, counts = np.unique(ordered, return_counts=True)
    is_common = counts >= _PILE * len(ordered)
    is_pile = is_common & np.isin(values, ordered[[0, -1]])
    second, first = np.sort(counts[~is_pile])[-2:]
    if first >= 2 * second:
        is_pile |= is_common & (counts == first)
    return values[is_pile]


def _knots(doses: Floats, values: Floats, size: int) -> Floats:
    """At quantiles of the `doses`. Where those coincide, they spread over the distinct `values`."""
    if len(values) <= _MOST_KNOTS:
        return values
    levels = _KNOT_LEVELS[max(least for least in _KNOT_LEVELS if least <= size)]
    knots = np.unique(np.quantile(doses, levels, method="lower"))
    if len(knots) == len(levels):
        return knots
    return np.unique(np.quantile(values, levels, method="nearest"))
