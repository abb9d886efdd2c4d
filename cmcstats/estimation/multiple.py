"""Several arms against one control: a joint test, and Dunnett's allowance for the comparisons."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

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
        """The variance of two arms' own difference gives the covariance of their comparisons."""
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
        values, df = np.array([(each.value, each.df) for each in self.estimates]).T
        wald = values @ np.linalg.pinv(self.covariance) @ values
        count = len(values)
        if (spare := df.min() - count + 1) <= 0:
            return np.nan
        return float(stats.f.sf(wald * spare / (df.min() * count), count, spare))

    def intervals(self, alpha: float) -> list[tuple[float, float]]:
        """They all hold their effects at once, with probability ``1 - alpha``."""
        count = len(self.estimates)
        own_alpha = np.clip(np.quantile(self._smallest_pvalues, alpha), alpha / count, alpha)
        return [each.interval(own_alpha) for each in self.estimates]

    @property
    def pvalues(self) -> list[float]:
        plain = np.array([each.pvalue for each in self.estimates])
        null = self._smallest_pvalues
        # Beyond the points' reach this is Bonferroni's, which is nearly exact so far out.
        found = (np.searchsorted(null, plain) + _SLACK) / (len(null) + _SLACK)
        return np.clip(found, plain, plain * len(plain)).tolist()

    @cached_property
    def _smallest_pvalues(self) -> Floats:
        """Their distribution where no arm has an effect."""
        errors = np.sqrt(np.diag(self.covariance)).clip(1e-300)
        strengths, axes = np.linalg.eigh(self.covariance / errors / errors[:, None])
        points = qmc.Sobol(len(errors), seed=0).random_base2(_LOG_POINTS)
        statistics = ndtri(points.clip(1e-12)) * np.sqrt(strengths.clip(0)) @ axes.T
        return np.sort(2 * ndtr(-np.abs(statistics).max(axis=1)))
