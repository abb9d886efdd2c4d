"""Move the residuals' weights by the least amount that evens out every covariate.

With hundreds of small confounders, the outcome model and the propensity are both shrunk hard, and
double robustness does not help. The move is a least-squares adjustment of the residuals for the
imbalance that weighting left (Bruns-Smith et al., 2023), so it is 0 where there is none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import scipy

from cmcstats.arrays import Floats, Ints, centre_within, effective_size, subsample
from cmcstats.data.study import Study
from cmcstats.learners.crossfit import HeldOutFit, chunks
from cmcstats.learners.scaling import Scaler
from cmcstats.learners.workers import Workers
from cmcstats.sizes import LARGEST_SAMPLE

# For each person. With fewer, the outcome models' linear parts are hardly shrunk.
_FEW_COLUMNS = 0.02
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
            penalty = scipy.optimize.brentq(excess_df, penalty, variances.sum())
        return cls(axes, variances, penalty)

    @property
    def exactness(self) -> float:
        """1 for least squares, falling to 0 where the penalty takes half of its freedom."""
        kept = self.variances / (self.variances + self.penalty)
        rank = np.count_nonzero(self.variances > 1e-9 * self.variances.max())
        return max(2 * kept.sum() / max(rank, 1) - 1, 0.0)

    def slopes(self, moments: Floats) -> Floats:
        """Of each target whose products with the covariates are a column of `moments`."""
        return self.axes @ (self.axes.T @ moments / (self.variances + self.penalty)[:, None])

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
        return stretch * self.slopes(imbalance)


@dataclass(frozen=True)
class Baseline:
    """What the outcome models of a study with many columns need from the balance.

    Each arm's model is shrunk by its own amount, most where that arm has few people. So the arms
    are also balanced on all the `held_out` means, people x arms. And the balance cancels one linear
    model, but not a different one in each fold: `fold_noise` is the linear part of those
    differences, which would make it overshoot.
    """

    held_out: Floats
    fold_noise: Floats


@dataclass(frozen=True)
class Rebalancer:
    """Balances the columns `x` of a study's people. It factorises them once, on first use."""

    study: Study
    x: Floats

    def moves(self, wanted: Floats, shares: Floats, baseline: Baseline | None) -> Floats:
        """What to add to each person's `shares` in each arm's mean. All are people x arms.

        The `wanted` weights give the means to reach. The moves sum to 0 within every arm, and are 0
        for people with no outcome.
        """
        shortfall = wanted - shares
        imbalance = sum(x.T @ shortfall[rows] for rows, x in self._standardised())
        moves = self._fitted(self._ridge.solve(np.asarray(imbalance)))
        moves *= self._weights[:, None]
        if baseline is not None:
            arms = self.study.arm[shares.argmax(axis=0)]
            moves += self._moves_along(baseline.held_out, arms, shortfall, moves)
        return moves

    def baseline(self, arms: HeldOutFit) -> Baseline | None:
        """From the `arms`' models. None where the columns are too few for it to matter."""
        study = self.study
        if study.x.shape[1] < _FEW_COLUMNS * len(study):
            return None
        by_fold = study.shares @ arms.fit.by_fold(study.x, Workers())
        own_fold = np.arange(len(study)), arms.fit.folds.labels
        linear = self._fitted(self._slopes(by_fold - by_fold.mean(axis=1, keepdims=True)))
        return Baseline(arms.held_out, self._ridge.exactness * linear[own_fold])

    def _moves_along(self, indices: Floats, arms: Ints, shortfall: Floats, moves: Floats) -> Floats:
        """Further moves that give each of the `arms` the wanted means of some `indices` too."""
        study = self.study
        weights = self._weights
        indices = indices - np.average(indices, axis=0, weights=study.weights)
        contrasts = (np.eye(study.n_arms) - study.shares)[:, 1:]
        terms = list(product(contrasts.T, indices.T))
        columns = (contrast[study.arm] * index for contrast, index in terms)
        products = np.column_stack([centre_within(each, study.arm, weights) for each in columns])
        wanted = np.array([contrast[arms] * (index @ shortfall) for contrast, index in terms])
        imbalance = wanted - products.T @ moves
        # Only the part that the covariates do not explain leaves their balance as it is.
        directions = weights[:, None] * (products - self._fitted(self._slopes(products)))
        return directions @ np.linalg.lstsq(products.T @ directions, imbalance, rcond=1e-9)[0]

    def _slopes(self, targets: Floats) -> Floats:
        """Of each column of `targets` on the covariates, within the arms."""
        weighted = self._weights[:, None] * targets
        moments = sum(x.T @ weighted[rows] for rows, x in self._within_arms())
        return self._ridge.slopes(np.asarray(moments))

    def _fitted(self, slopes: Floats) -> Floats:
        return np.vstack([x @ slopes for _, x in self._within_arms()])

    @cached_property
    def _ridge(self) -> _Ridge:
        root = np.sqrt(self._weights)[:, None]
        blocks = (root[rows] * x for rows, x in self._within_arms())
        if self.x.shape[1] > len(self.study):
            _, singular, axes = np.linalg.svd(np.vstack(list(blocks)), full_matrices=False)
            return _Ridge.of(axes.T, singular**2, effective_size(self._weights))
        variances, axes = np.linalg.eigh(np.asarray(sum(x.T @ x for x in blocks)))
        return _Ridge.of(axes, variances.clip(0), effective_size(self._weights))

    @property
    def _weights(self) -> Floats:
        return self.study.weights * self.study.seen

    @cached_property
    def _scaler(self) -> Scaler:
        return Scaler.standard(self.x[subsample(np.arange(len(self.x)), LARGEST_SAMPLE)])

    @cached_property
    def _arm_means(self) -> Floats:
        shares = np.column_stack(self.study.arms) * self._weights[:, None]
        shares /= shares.sum(axis=0)
        return np.asarray(sum(shares[rows].T @ x for rows, x in self._standardised()))

    def _standardised(self) -> Iterator[tuple[slice, Floats]]:
        """The covariates in blocks of rows, since a whole copy would set the peak of memory."""
        for rows in chunks(len(self.study)):
            yield rows, self._scaler(self.x[rows])

    def _within_arms(self) -> Iterator[tuple[slice, Floats]]:
        for rows, x in self._standardised():
            yield rows, x - self._arm_means[self.study.arm[rows]]
