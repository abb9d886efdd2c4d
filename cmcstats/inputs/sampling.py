"""How people came into the sample. Every standard error is made here, from influences."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask

# Each group costs a solve, so more clusters than this are left out several at a time.
_MOST_JACKKNIFE_GROUPS = 200


@dataclass(frozen=True)
class Sampling:
    """The independent units are the `clusters`, which are codes, or else the people."""

    n_people: int
    given_weights: Floats | None = None
    clusters: Ints | None = None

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
        return self.n_people if self.clusters is None else len(np.unique(self.clusters))

    def take(self, rows: Mask | Ints) -> "Sampling":
        weights = None if self.given_weights is None else self.given_weights[rows]
        clusters = None if self.clusters is None else self.clusters[rows]
        return Sampling(int(rows.sum()) if rows.dtype == bool else len(rows), weights, clusters)

    def by_unit(self, values: Floats) -> Floats:
        """Sum within the units."""
        return values if self.clusters is None else np.bincount(self.clusters, values).astype(float)

    def mean(self, values: Floats, weights: Floats) -> tuple[float, Floats]:
        """A weighted mean, and each unit's influence on it."""
        shares = weights / weights.sum()
        mean = float(shares @ values)
        # A heavy unit pulls the mean towards itself, which would hide part of its own error.
        unexplained = (1 - self.by_unit(shares)).clip(1e-12)
        return mean, self.by_unit(shares * (values - mean)) / np.sqrt(unexplained)

    def covariance(self, influences: Floats) -> Floats:
        """Of several estimates, from a row of the units' influences for each."""
        return influences @ influences.T

    def variance(self, influence: Floats) -> float:
        return float(self.covariance(influence))

    def design_effect(self, values: Floats) -> float:
        """How many clustered rows say as much about the columns' means as one independent row."""
        if self.clusters is None:
            return 1.0
        centred = values - values.mean(axis=0)
        together = sum(self.variance(self.by_unit(column)) for column in centred.T)
        return max(1.0, together / ((centred**2).sum() + 1e-300))

    def regression_errors(self, x: Floats, residuals: Floats) -> tuple[Floats, int]:
        """Standard errors from leaving out each person (HC3) or cluster, and their most df.

        The usual sandwich is too small where a few units have much of the leverage.
        """
        gram = x.T @ x
        if self.clusters is None:
            influences = x @ np.linalg.inv(gram)
            left_out = residuals / (1 - np.einsum("ij,ij->i", influences, x)).clip(1e-9)
            return np.sqrt(left_out**2 @ influences**2), len(x) - len(gram)
        groups, shifts = self.clusters % _MOST_JACKKNIFE_GROUPS, []
        ridge = 1e-9 * np.diag(np.diag(gram))
        for group in np.unique(groups):
            own, left = x[groups == group], residuals[groups == group]
            shifts.append(np.linalg.solve(gram - own.T @ own + ridge, own.T @ left))
        df = len(shifts) - 1
        return np.sqrt(df * np.square(shifts).mean(axis=0)), df
