"""Outcomes with point masses, such as counts, ratings, or costs that are often 0.

Shifting and scaling scores smears a point mass. Snapping the smear back gives the mass its own
probability, so that an effect of exactly 0 is not split between "above" and "below".
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints
from cmcstats.conformal.distributions import Distribution
from cmcstats.conformal.scores import Scores

# A value that fewer share moves no probability by more than its error.
_LEAST_SHARE = 0.03
_LEAST_COUNT = 5
# In standard deviations: the fold models' disagreement alone smears a value about this far.
_LEAST_REACH = 0.05


@dataclass(frozen=True)
class PointMasses:
    """Everything from `lows` to `highs` counts as the point mass at `values`. The zones ascend."""

    values: Floats
    lows: Floats
    highs: Floats

    @classmethod
    def find(
        cls, sample: Floats, weights: Floats, without_ties: Callable[[], Scores]
    ) -> "PointMasses":
        """Give each heavy value of a sample its share of the distribution `without_ties`."""
        spread = sample.std() or 1.0
        rounded = ((sample - sample[0]) / spread).round(9)
        _, first, codes, counts = np.unique(rounded, True, True, True)
        shares = np.bincount(codes, weights) / weights.sum()
        heavy = (shares >= _LEAST_SHARE) & (counts >= _LEAST_COUNT)
        if not heavy.any():
            return NO_MASSES
        distinct, reach = sample[first], _LEAST_REACH * spread
        middles = (distinct[1:] + distinct[:-1]) / 2
        matched = without_ties().invert(shares.cumsum()[:-1])
        edges = np.where(heavy[1:] & heavy[:-1], middles, matched)
        values = distinct[heavy]
        lows = np.minimum(np.r_[-np.inf, edges][heavy], values - reach)
        highs = np.maximum(np.r_[edges, np.inf][heavy], values + reach)
        between = (values[1:] + values[:-1]) / 2
        return cls(
            values, lows.clip(np.r_[-np.inf, between]), highs.clip(None, np.r_[between, np.inf])
        )

    def mirrored(self) -> "PointMasses":
        return PointMasses(-self.values[::-1], -self.highs[::-1], -self.lows[::-1])

    def snap(self, values: Floats) -> Floats:
        if not len(self.values):
            return values
        zone, inside = self._zone(values)
        return np.where(inside, self.values[zone], values)

    def threshold(self, values: Floats, *, inclusive: bool) -> Floats:
        """The value that stays under a threshold exactly when its snapped form does."""
        if not len(self.values):
            return values
        zone, inside = self._zone(values)
        # 36.4 - 36.1 is not quite 0.3, but a mass there is at 0.3.
        room = np.minimum(self.values - self.lows, self.highs - self.values)
        slack, beyond = 1e-6 * np.nan_to_num(room, posinf=0)[zone], values - self.values[zone]
        passed = beyond >= -slack if inclusive else beyond > slack
        return np.where(inside, np.where(passed, self.highs[zone], self.lows[zone]), values)

    def _zone(self, values: Floats) -> tuple[Ints, np.ndarray]:
        zone = np.searchsorted(self.highs[:-1], values)
        return zone, (self.lows[zone] <= values) & (values <= self.highs[zone]) & np.isfinite(
            values
        )


NO_MASSES = PointMasses(np.empty(0), np.empty(0), np.empty(0))


@dataclass(frozen=True)
class WithTies:
    """A distribution with point masses at ``origin + masses[bin].values``."""

    without_ties: Distribution
    masses: Sequence[PointMasses]
    bins: Ints | None = None
    origin: Floats | float = 0.0

    @property
    def n_scores(self) -> float:
        return self.without_ties.n_scores

    def mean(self) -> Floats:
        return self.without_ties.mean()

    def quantile(self, level: float) -> Floats:
        return self._each(PointMasses.snap, self.without_ties.quantile(level))

    def ecdf(self, values: Floats, *, inclusive: bool = True) -> Floats:
        moved = self._each(lambda masses, at: masses.threshold(at, inclusive=inclusive), values)
        return self.without_ties.ecdf(moved, inclusive=inclusive)

    def invert(self, levels: Floats) -> Floats:
        return self._each(PointMasses.snap, self.without_ties.invert(levels).T).T

    def _each(self, move: Callable[[PointMasses, Floats], Floats], values: Floats) -> Floats:
        moved = values - self.origin
        for place, masses in enumerate(self.masses):
            rows = slice(None) if self.bins is None else self.bins == place
            moved[..., rows] = move(masses, moved[..., rows])
        return moved + self.origin
