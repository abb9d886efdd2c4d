"""Move the residuals' weights by the least amount that evens out every covariate.

With hundreds of small confounders, the outcome model and the propensity are both shrunk hard, and
double robustness does not help. The move is a least-squares adjustment of the residuals for the
imbalance that weighting left (Bruns-Smith et al., 2023), so it is 0 where there is none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from cmcstats.arrays import Floats, effective_size, subsample
from cmcstats.inputs.study import Study
from cmcstats.learning.crossfit import chunks
from cmcstats.learning.scaling import Scaler

_ROWS_TO_SCALE = 100_000
# Least squares on nearly as many columns as people would take wild weights, so a ridge penalty
# holds its degrees of freedom to this share of the people.
_MOST_DF_SHARE = 0.5
# For each person. It only steadies columns that repeat each other.
_LEAST_PENALTY = 1e-6
# In multiples of the usual shrinkage. More is undone only for a covariate that fixes the arm.
_MOST_STRETCH = 2.0


@dataclass(frozen=True)
class _Ridge:
    """A regression on covariates that are centred within the arms, by its principal `axes`."""

    axes: Floats
    variances: Floats
    penalty: float

    @classmethod
    def of(cls, axes: Floats, variances: Floats, n_people: float) -> "_Ridge":
        def excess_df(penalty: float) -> float:
            return (variances / (variances + penalty)).sum() - _MOST_DF_SHARE * n_people

        penalty = _LEAST_PENALTY * n_people
        if excess_df(penalty) > 0:
            penalty = brentq(excess_df, penalty, variances.sum())
        return cls(axes, variances, penalty)

    def solve(self, imbalance: Floats) -> Floats:
        """The coefficients, columns x arms, of the move that removes an `imbalance`.

        The penalty would leave some of it, so the move is stretched until none is left along the
        direction in which the arms differ.
        """
        kept = self.variances / (self.variances + self.penalty)
        between_arms = imbalance - imbalance.mean(axis=1, keepdims=True)
        removed = kept @ ((self.axes.T @ between_arms) ** 2).sum(axis=1)
        most = _MOST_STRETCH * len(self.axes) / max(kept.sum(), 1)
        stretch = min((between_arms**2).sum() / removed, most) if removed > 0 else 1.0
        along_axes = self.axes.T @ imbalance / (self.variances + self.penalty)[:, None]
        return stretch * self.axes @ along_axes


@dataclass(frozen=True)
class Rebalancer:
    """For one study's covariates. It factorises them once, on first use."""

    study: Study

    def moves(self, shortfall: Floats) -> Floats:
        """What to add to each person's weight in each arm's mean: people x arms.

        `shortfall` has the same shape. It is the weights whose covariate means are wanted, less
        those in use. The moves sum to 0 within every arm, and are 0 for people with no outcome.
        """
        imbalance = sum(x.T @ shortfall[rows] for rows, x in self._standardised())
        coefficients = self._ridge.solve(np.asarray(imbalance))
        moves = np.empty_like(shortfall)
        for rows, x in self._within_arms():
            moves[rows] = x @ coefficients
        moves *= self._weights[:, None]
        return moves

    @cached_property
    def _ridge(self) -> _Ridge:
        root = np.sqrt(self._weights)[:, None]
        blocks = (root[rows] * x for rows, x in self._within_arms())
        if self.study.x.shape[1] > len(self.study):
            _, singular, axes = np.linalg.svd(np.vstack(list(blocks)), full_matrices=False)
            return _Ridge.of(axes.T, singular**2, effective_size(self._weights))
        variances, axes = np.linalg.eigh(np.asarray(sum(x.T @ x for x in blocks)))
        return _Ridge.of(axes, variances.clip(0), effective_size(self._weights))

    @property
    def _weights(self) -> Floats:
        return self.study.weights * self.study.seen

    @cached_property
    def _scaler(self) -> Scaler:
        x = self.study.x
        return Scaler.standard(x[subsample(np.arange(len(x)), _ROWS_TO_SCALE)])

    @cached_property
    def _arm_means(self) -> Floats:
        shares = np.column_stack(self.study.arms) * self._weights[:, None]
        shares /= shares.sum(axis=0)
        return np.asarray(sum(shares[rows].T @ x for rows, x in self._standardised()))

    def _standardised(self) -> Iterator[tuple[slice, Floats]]:
        """The covariates in blocks of rows, since a whole copy would set the peak of memory."""
        for rows in chunks(len(self.study)):
            yield rows, self._scaler(self.study.x[rows])

    def _within_arms(self) -> Iterator[tuple[slice, Floats]]:
        for rows, x in self._standardised():
            yield rows, x - self._arm_means[self.study.arm[rows]]
