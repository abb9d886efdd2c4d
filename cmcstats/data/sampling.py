"""How people came into the sample. Every standard error is made here, from influences."""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask

# Each group costs a solve, so more clusters than this are left out several at a time.
_MOST_JACKKNIFE_GROUPS = 200


@dataclass(frozen=True)
class Strata:
    """Each unit's stratum. `sizes` also count the design's units that have nobody in the fit."""

    of_units: Ints
    sizes: Ints

    def deviations(self, influence: Floats) -> Floats:
        """Numbers whose squares add up to the variance. A lone unit is set against all others."""
        totals = np.bincount(self.of_units, influence, len(self.sizes))
        is_lone = self.sizes == 1
        centres = np.where(is_lone, totals.sum() / self.sizes.sum(), totals / self.sizes)
        scales = np.sqrt(self.sizes / (self.sizes - 1).clip(1))
        n_empty = self.sizes - np.bincount(self.of_units, minlength=len(self.sizes))
        occupied = (influence - centres[self.of_units]) * scales[self.of_units]
        return np.r_[occupied, np.sqrt(n_empty) * centres * scales]


@dataclass(frozen=True)
class Sampling:
    """The independent units are the `clusters`, which are codes, or else the people.

    A part of a sample keeps the `n_codes` of the whole, so that its influences line up.
    """

    n_people: int
    given_weights: Floats | None = None
    clusters: Ints | None = None
    strata: Strata | None = None
    n_codes: int = 0

    @property
    def is_weighted(self) -> bool:
        return self.given_weights is not None

    @property
    def weights(self) -> Floats:
        return np.ones(self.n_people) if self.given_weights is None else self.given_weights

    @property
    def units(self) -> Ints:
        """Each person's unit."""
        return np.arange(self.n_people) if self.clusters is None else self.clusters

    @property
    def n_units(self) -> int:
        if self.clusters is None:
            return self.n_people
        return int(np.count_nonzero(np.bincount(self.clusters)))

    @property
    def stratum_sizes(self) -> Ints:
        """The number of units in each stratum that has any of these people, or in all."""
        if self.strata is None:
            return np.array([self.n_units])
        return self.strata.sizes[np.unique(self.strata.of_units[self.units])]

    @property
    def df(self) -> int:
        return int((self.stratum_sizes - 1).sum())

    def take(self, rows: Mask | Ints) -> "Sampling":
        weights = None if self.given_weights is None else self.given_weights[rows]
        n_people = int(rows.sum()) if rows.dtype == bool else len(rows)
        strata = self.strata
        if self.clusters is not None:
            n_codes = max(self.n_codes, int(self.clusters.max(initial=-1)) + 1)
            return Sampling(n_people, weights, self.clusters[rows], strata, n_codes)
        if strata is not None:
            strata = Strata(strata.of_units[rows], strata.sizes)
        return Sampling(n_people, weights, None, strata)

    def reweighted(self, weights: Floats) -> "Sampling":
        return replace(self, given_weights=weights)

    def by_unit(self, values: Floats) -> Floats:
        """Sum within the units."""
        if self.clusters is None:
            return values
        return np.bincount(self.clusters, values, self.n_codes).astype(float)

    def mean(self, values: Floats, weights: Floats) -> tuple[float, Floats]:
        """A weighted mean, and each unit's influence on it."""
        shares = weights / weights.sum()
        mean = float(shares @ values)
        influence = self.by_unit(shares * (values - mean))
        if self.strata is not None:
            return mean, influence
        # A heavy unit pulls the mean towards itself, which would hide part of its own error.
        return mean, influence / np.sqrt((1 - self.by_unit(shares)).clip(1e-12))

    def covariance(self, influences: Floats) -> Floats:
        """The covariance matrix of several estimates, from `influences`: (estimates, units)."""
        if self.strata is not None:
            influences = np.apply_along_axis(self.strata.deviations, -1, influences)
        return influences @ influences.T

    def variance(self, influence: Floats) -> float:
        return float(self.covariance(influence))

    def null_variance(self, scores: Floats) -> float:
        """The variance of the sum of people's `scores`, if their mean is 0. It needs no df."""
        totals = self.by_unit(scores)
        return float(totals @ totals)

    def design_effect(self, values: Floats) -> float:
        """How many clustered rows say as much about the columns' means as one independent row."""
        if self.clusters is None:
            return 1.0
        centred = values - values.mean(axis=0)
        together = sum(self.null_variance(column) for column in centred.T)
        return max(1.0, together / ((centred**2).sum() + 1e-300))

    def regression_covariance(self, x: Floats, residuals: Floats) -> tuple[Floats, int]:
        """The coefficients' covariance, by HC3 or a cluster jackknife, and their largest df.

        The usual sandwich is too small where a few units have much of the leverage.
        """
        gram = x.T @ x
        if self.clusters is None or self.strata is not None:
            influences = x @ np.linalg.inv(gram)
            left_out = residuals / (1 - np.einsum("ij,ij->i", influences, x)).clip(1e-9)
            by_unit = np.array([self.by_unit(left_out * column) for column in influences.T])
            return self.covariance(by_unit), min(len(x) - len(gram), self.df)
        groups = self.clusters % _MOST_JACKKNIFE_GROUPS
        shifts = []
        ridge = 1e-9 * np.diag(np.diag(gram))
        for group in np.unique(groups):
            own = x[groups == group]
            left = residuals[groups == group]
            shifts.append(np.linalg.solve(gram - own.T @ own + ridge, own.T @ left))
        df = len(shifts) - 1
        return df / len(shifts) * np.transpose(shifts) @ shifts, df
