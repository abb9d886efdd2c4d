"""Weighted means with standard errors from their influence functions."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from cmcstats.arrays import Floats, Ints, by_unit, effective_size


@dataclass(frozen=True)
class Estimate:
    """`freedom` is infinite where the normal distribution serves in place of Student's."""

    value: float
    error: float
    freedom: float = np.inf

    @property
    def statistic(self) -> float:
        return self.value / self.error if self.error > 0 else np.nan

    @property
    def pvalue(self) -> float:
        return float(2 * stats.t.sf(abs(self.statistic), self.freedom))

    def interval(self, alpha: float) -> tuple[float, float]:
        margin = float(stats.t.isf(alpha / 2, self.freedom)) * self.error
        return self.value - margin, self.value + margin

    def row(self, alpha: float) -> dict[str, float]:
        lower, upper = self.interval(alpha)
        ends = {"ci_lower": lower, "ci_upper": upper}
        return {"estimate": self.value, "std_err": self.error, **ends, "pvalue": self.pvalue}


UNKNOWN = Estimate(np.nan, np.nan)


def mean_and_influence(
    values: Floats, weights: Floats, clusters: Ints | None
) -> tuple[float, Floats]:
    """The root sum of squares of the units' influences is the mean's standard error."""
    shares = weights / weights.sum()
    mean = float(shares @ values)
    # A heavy unit pulls the mean towards itself, which would hide part of its own error.
    unexplained = (1 - by_unit(shares, clusters)).clip(1e-12)
    return mean, by_unit(shares * (values - mean), clusters) / np.sqrt(unexplained)


def mean_interval(
    values: Floats, weights: Floats, clusters: Ints | None, alpha: float, *, binary: bool
) -> tuple[float, float, float]:
    """A mean and its interval: for a share, Wilson's on the effective number of people."""
    mean, influence = mean_and_influence(values, weights, clusters)
    variance = float(influence @ influence)
    if not binary:
        return mean, *Estimate(mean, variance**0.5).interval(alpha)
    mean, size = min(mean, 1.0), effective_size(weights)
    if clusters is not None and variance > 1e-20 and 0 < mean < 1:
        size = min(size, mean * (1 - mean) / variance)
    lower, upper = proportion_confint(mean * size, size, alpha, method="wilson")
    return mean, min(float(lower), mean), max(float(upper), mean)
