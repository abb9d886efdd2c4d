"""A conformal predictive system: sorted scores, read by binary search."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats, effective_size
from cmcstats.rounding import to_digits

# Levels such as 0.05 * 40 must count as whole ranks despite rounding.
_SLACK = 1e-10
# Even steps on the normal scale, which keep the tails as sharp as the middle.
_CONDENSED_EDGES = np.r_[0, ndtr(np.linspace(-5, 5, 8001)), 1]
_KNOTS = np.linspace(-4.2, 4.2, 121)


def resolves(n_scores: float, tail: float) -> bool:
    """Whether so many scores can bound a tail of this probability."""
    return tail * (n_scores + 1) >= 1 - 1e3 * _SLACK


@dataclass(frozen=True)
class Scores:
    """Weighted scores, to which a new person adds one more of unknown value.

    `cumulative` runs from 0 to 1. `total` is the weight that it stands for, and `new_share` the
    share of it that a typical new person brings. `n_scores` sets how far the tails reach.
    Smoothed values run through some `knots`, which are all that a file holds of them.
    """

    values: Floats
    cumulative: Floats
    total: float
    new_share: float
    n_scores: int
    knots: Floats | None = None

    @classmethod
    def of(
        cls, values: Floats, weights: Floats | None = None, size: float | None = None
    ) -> "Scores":
        """Sort the `values`. `size` is the number of independent people that they are worth."""
        weights = np.ones(len(values)) if weights is None else weights
        order = np.argsort(values)
        running = np.r_[0, weights[order].cumsum()]
        total = float(running[-1])
        new_share = 1 / (size or effective_size(weights))
        return cls(values[order], running / total, total, new_share, len(values))

    def condensed(self, n_scores: int) -> "Scores":
        """Monte Carlo draws, thinned to a table of quantiles and counted as `n_scores` people.

        Draws add no information beyond that of the people behind them.
        """
        condensed = replace(self, n_scores=n_scores)
        if len(self.values) <= len(_CONDENSED_EDGES):
            return condensed
        middles = (_CONDENSED_EDGES[1:] + _CONDENSED_EDGES[:-1]) / 2
        return replace(condensed, values=self.invert(middles), cumulative=_CONDENSED_EDGES)

    @classmethod
    def through(cls, knots: Floats, total: float, new_share: float, n_scores: int) -> "Scores":
        """From the quantiles at even steps on the normal scale, with straight lines between."""
        middles = ndtri((_CONDENSED_EDGES[1:] + _CONDENSED_EDGES[:-1]) / 2)
        values = np.interp(middles, _KNOTS, knots)
        return cls(values, _CONDENSED_EDGES, total, new_share, n_scores, knots)

    def smoothed(self) -> "Scores":
        """A table that holds nobody's own score, and has the same mean."""
        knots = self.invert(ndtr(_KNOTS))
        sizes = self.total, self.new_share, self.n_scores
        knots = knots + self.mean() - Scores.through(knots, *sizes).mean()
        return Scores.through(to_digits(knots, 4), *sizes)

    def mirrored(self) -> "Scores":
        return replace(
            self, values=-self.values[::-1], cumulative=1 - self.cumulative[::-1], knots=None
        )

    def mean(self) -> float:
        return float(self.values @ np.diff(self.cumulative))

    def invert(self, levels: ArrayLike) -> Floats:
        """The scores' own quantiles, with no allowance for a new person."""
        return self.values[np.searchsorted(self.cumulative[1:-1], levels)]

    def share_below(self, values: ArrayLike, *, inclusive: bool) -> Floats:
        side: Literal["left", "right"] = "right" if inclusive else "left"
        return self.cumulative[np.searchsorted(self.values, values, side)]

    def upper(self, level: ArrayLike, own: Floats | None = None) -> Floats:
        """A bound that a new score stays under with at least this probability.

        `own` puts each person's own weight at infinity, as the weighted guarantee needs. Without
        it, the typical weight is used and the bound stops at the largest score.
        """
        needed = np.asarray(level) * (1 + self._share(own)) - _SLACK
        bound = self.invert(needed)
        return bound if own is None else np.where(needed > 1, np.inf, bound)

    def lower(self, level: ArrayLike, own: Floats | None = None) -> Floats:
        """A bound that a new score falls under with at most this probability."""
        share = self._share(own)
        allowed = np.asarray(level) * (1 + share) - share + _SLACK
        bound = self.invert(allowed)
        return bound if own is None else np.where(allowed < 0, -np.inf, bound)

    def resolves(self, tail: float) -> bool:
        return resolves(self.n_scores, tail)

    def ecdf(self, values: ArrayLike, own: Floats | None = None, phi: float = 0.5) -> Floats:
        """The conformal p-value. `phi` is the part of the tied weight that counts as below."""
        share = self._share(own)
        below = self.share_below(values, inclusive=False)
        tied = self.share_below(values, inclusive=True) - below + share
        least = 1 / (self.n_scores + 1)
        return ((below + phi * tied) / (1 + share)).clip(phi * least, 1 - (1 - phi) * least)

    def _share(self, own: Floats | None) -> Floats | float:
        return self.new_share if own is None else own / self.total
