"""Several arms against one control: a joint test, and Dunnett's allowance for the comparisons."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats
from cmcstats.data.study import CONTROL, Pair
from cmcstats.estimation.estimates import Estimate

# Even points for the integral over the statistics. These fix a critical value to about 0.005.
_LOG_POINTS = 16
_SLACK = 5


@dataclass(frozen=True)
class Comparisons:
    """Each arm's difference from the control, and their `covariance`."""

    estimates: list[Estimate]
    covariance: Floats

    @classmethod
    def of(cls, differences: dict[Pair, Estimate]) -> "Comparisons":
        """The comparisons with the control, from the `differences` between all pairs of arms.

        The variance of two arms' own difference gives the covariance of their comparisons.
        """
        n_arms = max(map(max, differences)) + 1
        between = np.zeros((n_arms, n_arms))
        for (first, second), estimate in differences.items():
            between[first, second] = between[second, first] = estimate.std_err**2
        own = between[CONTROL, 1:]
        covariance = (own[:, None] + own - between[1:, 1:]) / 2
        return cls([differences[CONTROL, arm] for arm in range(1, n_arms)], covariance)

    @property
    def pvalue(self) -> float:
        """A Wald test that all arms have one mean, with Hotelling's correction."""
        values = np.array([each.value for each in self.estimates])
        df = np.min([each.df for each in self.estimates])
        wald = values @ np.linalg.pinv(self.covariance) @ values
        count = len(values)
        denominator_df = df - count + 1
        if denominator_df <= 0:
            return np.nan
        return float(scipy.stats.f.sf(wald * denominator_df / (df * count), count, denominator_df))

    def intervals(self, alpha: float) -> list[tuple[float, float]]:
        """Simultaneous intervals: all hold their effects with probability ``1 - alpha``."""
        count = len(self.estimates)
        own_alpha = np.clip(np.quantile(self._smallest_pvalues, alpha), alpha / count, alpha)
        return [each.interval(own_alpha) for each in self.estimates]

    @property
    def pvalues(self) -> list[float]:
        """Each comparison's p-value, adjusted for the others by Dunnett's method."""
        plain = np.array([each.pvalue for each in self.estimates])
        null = self._smallest_pvalues
        # Beyond the points' reach this is Bonferroni's, which is nearly exact so far out.
        found = (np.searchsorted(null, plain) + _SLACK) / (len(null) + _SLACK)
        return np.clip(found, plain, plain * len(plain)).tolist()

    @cached_property
    def _smallest_pvalues(self) -> Floats:
        """Sorted draws of the smallest unadjusted p-value, where no arm has an effect."""
        errors = np.sqrt(np.diag(self.covariance)).clip(1e-300)
        correlation = self.covariance / errors / errors[:, None]
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        points = scipy.stats.qmc.Sobol(len(errors), seed=0).random_base2(_LOG_POINTS)
        statistics = ndtri(points.clip(1e-12)) * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T
        return np.sort(2 * ndtr(-np.abs(statistics).max(axis=1)))
