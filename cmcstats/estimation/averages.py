"""Average effects, by normalised augmented inverse probability weighting."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from cmcstats.arrays import Floats, Mask, effective_size
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import CONTROL, FIRST_PAIR, TREATED, Study
from cmcstats.estimation.estimates import UNKNOWN, Estimate, pool
from cmcstats.nuisance.scores.doubly_robust import ArmMean, PooledScores, RobustScores
from cmcstats.nuisance.scores.estimands import Estimand, everyone


def share_interval(sampling: Sampling, events: Floats) -> tuple[float, float, float]:
    """A share with its 95% interval: Wilson's, on the effective number of people."""
    share, influence = sampling.mean(events, sampling.weights)
    share = min(share, 1.0)
    size = effective_size(sampling.weights)
    variance = sampling.variance(influence)
    if sampling.clusters is not None and variance > 1e-20 and 0 < share < 1:
        size = min(size, share * (1 - share) / variance)
    from statsmodels.stats.proportion import proportion_confint

    lower, upper = proportion_confint(share * size, size, method="wilson")
    return share, min(float(lower), share), max(float(upper), share)


@dataclass(frozen=True)
class Contrast:
    """The mean outcome under each arm, compared."""

    means: list[Estimate]
    difference: Estimate
    log_ratio: Estimate
    log_odds_ratio: Estimate = UNKNOWN

    def mean_rows(self, alpha: float) -> list[list[float]]:
        """Each arm's mean, with the ends of its interval."""
        return [[mean.value, *mean.interval(alpha)] for mean in self.means]

    def ratio(self, alpha: float) -> tuple[float, float, float]:
        """The treated mean over the control mean, with the ends of its interval."""
        return self.log_ratio.exponentiated(alpha)


def average_effect(scores: PooledScores, estimand: Estimand = everyone) -> Contrast:
    by_repeat = [one_average(each, estimand) for each in scores.repeats]
    return pool_contrasts(by_repeat, is_imputed=scores.is_imputed)


def one_average(scores: RobustScores, estimand: Estimand = everyone) -> Contrast:
    means = scores.arm_means(estimand)
    return _contrast(scores.study, means, scores.residual_weights(estimand), scores.residuals)


def pool_contrasts(repeats: Sequence[Contrast], *, is_imputed: bool) -> Contrast:
    if len(repeats) == 1:
        return repeats[0]
    control = pool([each.means[CONTROL] for each in repeats], is_imputed=is_imputed)
    treated = pool([each.means[TREATED] for each in repeats], is_imputed=is_imputed)
    difference = pool([each.difference for each in repeats], is_imputed=is_imputed)
    log_ratio = pool([each.log_ratio for each in repeats], is_imputed=is_imputed)
    if not np.isnan(log_ratio.value):
        log_ratio = replace(log_ratio, value=np.log(treated.value / control.value))
    log_odds_ratio = pool([each.log_odds_ratio for each in repeats], is_imputed=is_imputed)
    if not np.isnan(log_odds_ratio.value):
        log_odds_ratio = replace(log_odds_ratio, value=logit(treated.value) - logit(control.value))
    return Contrast([control, treated], difference, log_ratio, log_odds_ratio)


def pooled_mean(
    scores: PooledScores, by_repeat: Iterable[Floats], among: Mask | bool = True
) -> Estimate:
    """The population's mean of a number that each repeat gives for every person."""
    sampling = scores.study.sampling
    estimates = [mean_of(sampling, values, among) for values in by_repeat]
    return pool(estimates, is_imputed=scores.is_imputed)


def mean_of(sampling: Sampling, values: Floats, among: Mask | bool = True) -> Estimate:
    weights = sampling.weights * among
    df = max(min(sampling.df, effective_size(sampling.by_unit(weights)) - 1), 1)
    mean, influence = sampling.mean(values, weights)
    return Estimate(mean, sampling.variance(influence) ** 0.5, df)


def crude_effect(study: Study) -> Contrast:
    """The contrast of the arms' observed means, with no adjustment for covariates."""
    y = np.nan_to_num(study.y)
    weights = study.weights * study.seen
    means = [ArmMean(*study.sampling.mean(y, weights * rows)) for rows in study.arms]
    return _contrast(study, means, weights, y)


def _contrast(study: Study, means: list[ArmMean], weights: Floats, residuals: Floats) -> Contrast:
    """The two arms' `means`, their difference and their log ratio, with standard errors.

    `residuals` are people's errors about their arm's model, and `weights` are those that the means
    give them. Both are (people,).
    """
    sampling = study.sampling
    support = study.outcome.support
    control, treated = means
    for_rare_values = np.array(
        [study.outcome.extra_variance(study, arm, weights, residuals) for arm in FIRST_PAIR]
    )
    for_extrapolation = np.array([mean.extrapolation for mean in means])
    extra = for_rare_values + for_extrapolation
    sizes = [effective_size(sampling.by_unit(weights * rows)) for rows in study.arms]
    arm_df = (np.array(sizes) - 1).clip(1)
    df = _satterthwaite(study, weights, residuals, extra, arm_df)

    def estimate(value: float, slopes: Floats, added: Floats, df: float) -> Estimate:
        """A function of the two means, whose gradient is `slopes`, by the delta method."""
        influence = slopes[0] * control.influence + slopes[1] * treated.influence
        outside = slopes[0] * control.from_outside + slopes[1] * treated.from_outside
        variance = sampling.variance(influence) + outside @ outside + added @ slopes**2
        # Only shared clusters make two groups' estimates covary.
        by_cluster = None if sampling.clusters is None else influence[None]
        return Estimate(value, float(variance**0.5), df, by_cluster)

    signs = np.array([-1.0, 1.0])
    values = np.array([control.value, treated.value])
    difference = estimate(treated.value - control.value, signs, extra, df)
    log_ratio = UNKNOWN
    has_ratio = support.low >= 0 and all(study.y[rows].any() for rows in study.arms)
    if has_ratio and values.min() > 0:
        # The logarithm of a count of events is cautious enough about rare values already.
        added = extra if study.outcome.link.is_linear else for_extrapolation
        log_ratio = estimate(np.log(treated.value / control.value), signs / values, added, df)
    log_odds_ratio = UNKNOWN
    is_risk = not study.outcome.link.is_linear
    has_odds = is_risk and all(np.ptp(study.y[rows]) for rows in study.arms)
    if has_odds and values.min() > 0 and values.max() < 1:
        slopes = signs / (values * (1 - values))
        log_odds_ratio = estimate(signs @ logit(values), slopes, for_extrapolation, df)
    by_arm = [
        estimate(value, slopes, extra, min(own_df, max(sampling.df, 1)))
        for value, slopes, own_df in zip(values, np.eye(len(means)), arm_df, strict=True)
    ]
    by_arm = [mean.within(support) for mean in by_arm]
    return Contrast(by_arm, difference.within(support.differences), log_ratio, log_odds_ratio)


def _satterthwaite(
    study: Study, weights: Floats, residuals: Floats, extra: Floats, arm_df: Floats
) -> float:
    """Degrees of freedom: the arm with the larger variance counts for more."""
    sampling = study.sampling
    variances = extra.astype(float)
    for arm, rows in enumerate(study.arms):
        _, influence = sampling.mean(residuals, weights * rows)
        variances[arm] += sampling.variance(influence)
    total = variances.sum()
    shares = variances / total if variances.any() else np.full(len(extra), 1 / len(extra))
    df = float(1 / (shares**2 / arm_df).sum())
    return min(df, max(sampling.df, 1))
