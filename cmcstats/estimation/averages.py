"""Estimates, and average effects by normalised augmented inverse probability weighting."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from cmcstats.arrays import Floats, effective_size
from cmcstats.inputs.possible import Possible
from cmcstats.inputs.sampling import Sampling
from cmcstats.inputs.study import CONTROL, TREATED, Study
from cmcstats.learning.doubly_robust import RobustScores

# Each estimand, and the arm among whose people it is an average.
ESTIMANDS = {"ATE": None, "ATT": TREATED, "ATC": CONTROL}


@dataclass(frozen=True)
class Estimate:
    """`df` is infinite where the normal distribution serves in place of Student's.

    `influence` is that of each cluster, where there are any.
    """

    value: float
    std_err: float
    df: float = np.inf
    influence: Floats | None = field(default=None, repr=False, compare=False)

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.std_err * factor, self.df)

    @property
    def statistic(self) -> float:
        return self.value / self.std_err if self.std_err > 0 else np.nan

    @property
    def pvalue(self) -> float:
        return float(2 * stats.t.sf(abs(self.statistic), self.df))

    def interval(self, alpha: float) -> tuple[float, float]:
        margin = float(stats.t.isf(alpha / 2, self.df)) * self.std_err
        return self.value - margin, self.value + margin

    def row(self, alpha: float) -> dict[str, float]:
        lower, upper = self.interval(alpha)
        ends = {"ci_lower": lower, "ci_upper": upper}
        return {"estimate": self.value, "std_err": self.std_err, **ends, "pvalue": self.pvalue}


UNKNOWN = Estimate(np.nan, np.nan)


def share_interval(sampling: Sampling, events: Floats) -> tuple[float, float, float]:
    """A share with its 95% interval: Wilson's, on the effective number of people."""
    share, influence = sampling.mean(events, sampling.weights)
    share, size = min(share, 1.0), effective_size(sampling.weights)
    variance = sampling.variance(influence)
    if sampling.clusters is not None and variance > 1e-20 and 0 < share < 1:
        size = min(size, share * (1 - share) / variance)
    lower, upper = proportion_confint(share * size, size, method="wilson")
    return share, min(float(lower), share), max(float(upper), share)


@dataclass(frozen=True)
class Contrast:
    """The mean outcome under each arm, compared."""

    means: list[Estimate]
    difference: Estimate
    log_ratio: Estimate

    def mean_rows(self, alpha: float, possible: Possible) -> list[list[float]]:
        """Each arm's mean with the ends of its interval, which stop at the outcome's limits."""
        rows = [[mean.value, *mean.interval(alpha)] for mean in self.means]
        return np.clip(rows, possible.low, possible.high).tolist()

    def ratio(self, alpha: float) -> tuple[float, float, float]:
        with np.errstate(over="ignore"):
            estimate, lower, upper = np.exp([self.log_ratio.value, *self.log_ratio.interval(alpha)])
        return estimate, lower, upper


def average_effect(scores: RobustScores, among: int | None = None) -> Contrast:
    means = [scores.mean(arm, among) for arm in (CONTROL, TREATED)]
    return _contrast(scores.study, means, scores.residual_weights(among), scores.residuals)


def crude_effect(study: Study) -> Contrast:
    means = [study.sampling.mean(study.y, study.weights * rows) for rows in study.arms]
    return _contrast(study, means, study.weights, study.y)


def _contrast(
    study: Study, means: list[tuple[float, Floats]], weights: Floats, residuals: Floats
) -> Contrast:
    """`means` has each arm's with its influences. `weights` are those on the `residuals`."""
    (control, on_control), (treated, on_treated) = means
    extra = [study.outcome.extra_variance(study, a, weights, residuals) for a in (CONTROL, TREATED)]
    sizes = [effective_size(study.sampling.by_unit(weights * rows)) for rows in study.arms]
    arm_df = (np.array(sizes) - 1).clip(1)
    df = _satterthwaite(study, weights, residuals, np.array(extra), arm_df)

    def estimate(value: float, influence: Floats, added: float = 0.0) -> Estimate:
        std_err = (study.sampling.variance(influence) + added) ** 0.5
        # Only shared clusters make two groups' estimates covary.
        return Estimate(value, std_err, df, None if study.sampling.clusters is None else influence)

    difference, log_ratio = (
        estimate(treated - control, on_treated - on_control, sum(extra)),
        UNKNOWN,
    )
    possible = study.outcome.possible
    has_ratio = possible.low >= 0 and all(study.y[rows].any() for rows in study.arms)
    if has_ratio and min(control, treated) > 0:
        # The logarithm of a count of events is cautious enough already.
        added = (
            0.0
            if not study.outcome.link.is_linear
            else float(extra @ np.array([control, treated]) ** -2)
        )
        influence = on_treated / treated - on_control / control
        log_ratio = estimate(np.log(treated / control), influence, added)
    by_arm = [
        Estimate(
            float(np.clip(mean, possible.low, possible.high)),
            (study.sampling.variance(influence) + added) ** 0.5,
            own_df,
        )
        for (mean, influence), added, own_df in zip(means, extra, arm_df, strict=True)
    ]
    return Contrast(by_arm, difference, log_ratio)


def _satterthwaite(
    study: Study, weights: Floats, residuals: Floats, extra: Floats, arm_df: Floats
) -> float:
    """Degrees of freedom: the arm with the larger variance counts for more."""
    sampling, by_arm = study.sampling, [weights * rows for rows in study.arms]
    variances = extra + [sampling.variance(sampling.mean(residuals, own)[1]) for own in by_arm]
    shares = variances / variances.sum() if variances.any() else np.full(len(extra), 1 / len(extra))
    df = float(1 / (shares**2 / arm_df).sum())
    return min(df, sampling.n_units - 1)
