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
# With this share at the lowest dose, as the unexposed are at 0, the curve may jump there.
_PILE = 0.1
# By the least number of people: the quantiles of the knots (Harrell, 2015).
_KNOT_LEVELS = {
    0: (0.1, 0.5, 0.9),
    200: (0.05, 0.35, 0.65, 0.95),
    2000: (0.05, 0.275, 0.5, 0.725, 0.95),
}
# As shares of the reach: how far a tail runs before it gets its own line, and what is near a dose.
_LONG_TAIL = 0.5
_NEAR = 0.05
_N_CELLS = 10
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
    pile: float | None
    knots: Floats
    tails: tuple[float, float]
    cuts: Floats
    nodes: Floats
    sample: Floats

    @classmethod
    def of(cls, doses: Floats, name: str) -> "DoseScale":
        ordered = np.sort(doses)
        beyond = max(int(_TAIL * len(doses)), FEWEST_TO_NAME - 1)
        low, high = ordered[[beyond, -beyond - 1]]
        if len(np.unique(doses[(low <= doses) & (doses <= high)])) < 3:
            raise CMCError(
                f"Nearly everyone has one of two values of {name!r}, which gives no curve. Omit "
                "dose=, and compare them as arms."
            )
        others = ordered[ordered > ordered[0]]
        has_pile = len(others) <= (1 - _PILE) * len(doses) and len(np.unique(others)) > 3
        spread = others if has_pile else ordered
        levels = _KNOT_LEVELS[max(least for least in _KNOT_LEVELS if least <= len(spread))]
        knots = np.unique(np.quantile(spread, levels, method="lower"))
        if len(knots) < 2:
            knots = np.array([low, high])
        far = _LONG_TAIL * (high - low)
        tails = (
            low if ordered[0] < low - far else -np.inf,
            high if ordered[-1] > high + far else np.inf,
        )
        cuts = np.unique(np.quantile(doses, np.arange(1, _N_CELLS) / _N_CELLS, method="lower"))
        cuts = np.unique(np.r_[cuts[cuts < high], ordered[: int(has_pile)]])
        by_rank = np.quantile(spread, np.linspace(0, 1, _N_NODES), method="lower")
        nodes = np.unique(np.r_[ordered[0], by_rank, np.linspace(low, high, _N_NODES // 2)])
        if has_pile:
            nodes = nodes[(nodes == ordered[0]) | (nodes >= others[0])]
        low, high = (
            _inwards(end, way, doses, high - low) for end, way in ((low, np.ceil), (high, np.floor))
        )
        sample = ordered[subsample(np.arange(len(doses)), FINE_SAMPLE)]
        return cls(low, high, ordered[0] if has_pile else None, knots, tails, cuts, nodes, sample)

    def basis(self, doses: Floats) -> Floats:
        """Doses x shapes, with no constant."""
        low, high = self.tails
        columns = [natural_spline(self.knots, doses.clip(low, high))[:, 1:]]
        if self.pile is not None:
            columns.append(1.0 * (doses == self.pile))
        width = self.high - self.low
        columns += [(low - doses).clip(0) / width] if np.isfinite(low) else []
        columns += [(doses - high).clip(0) / width] if np.isfinite(high) else []
        return np.column_stack(columns)

    def standardised(self, doses: Floats) -> Floats:
        """Within the reach, and with an SD of a half, as an arm's indicator has."""
        usual = self.sample.clip(self.low, self.high)
        return (doses.clip(self.low, self.high) - usual.mean()) / (2 * usual.std())

    def cells(self, doses: Floats) -> Ints:
        """About tenths of the people. A value that many share is never split."""
        return np.searchsorted(self.cuts, doses)

    def reaches(self, doses: Floats) -> Mask:
        slack = 1e-9 * (self.high - self.low)
        return (self.low - slack <= doses) & (doses <= self.high + slack)

    def is_in_gap(self, doses: Floats) -> Mask:
        """Whether hardly anyone had a dose nearby. A pile speaks only for its own dose."""
        others = self.sample if self.pile is None else self.sample[self.sample > self.pile]
        near = _NEAR * (self.high - self.low)
        counts = np.searchsorted(others, doses + near, "right") - np.searchsorted(
            others, doses - near
        )
        return (counts < FEWEST_TO_NAME) & (doses != self.pile)

    def quantiles(self, levels: list[float]) -> Floats:
        return np.quantile(self.sample, levels, method="lower").clip(self.low, self.high)

    @property
    def drawn(self) -> Floats:
        """The doses of a curve: the values themselves if they are few, and else even steps."""
        values = np.unique(self.sample[self.reaches(self.sample)])
        return values if len(values) <= _FEW_VALUES else np.linspace(self.low, self.high, _N_NODES)


def _inwards(end: float, direction: np.ufunc, doses: Floats, width: float) -> float:
    """An end of the reach, which is rounded unless several people share it."""
    is_shared = np.count_nonzero(doses == end) >= FEWEST_TO_NAME
    return float(end if is_shared else to_step(end, width / 30, direction))
