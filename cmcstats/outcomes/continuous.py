"""A measurement: a mean and a spread, with conformal scores for the shape."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cmcstats.arrays import Floats, Ints, effective_size, weighted_sd
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import Study
from cmcstats.data.support import Limits, Support
from cmcstats.errors import CMCWarning, warn
from cmcstats.estimation.averages import Contrast
from cmcstats.estimation.estimates import Estimate
from cmcstats.links import IDENTITY
from cmcstats.outcomes.outcome import Outcome
from cmcstats.outliers import has_dominant_outlier, rare_value_variance

# VanderWeele and Ding's approximate log risk ratio for a difference of one standard deviation.
_LOG_RATIO_PER_SD = 0.91


@dataclass(frozen=True)
class Continuous(Outcome):
    """`limits` are those that the caller gave."""

    limits: Limits | None = None

    link = IDENTITY
    is_binary = False
    is_additive = True
    options_used: ClassVar[tuple[str, ...]] = ("method", "n_draws", "adaptive")

    @property
    def enforced(self) -> Support:
        """The papers' methods know of no limits, so they keep only to those that were given."""
        return Support(*self.limits or ())

    def check(self, study: Study) -> None:
        if has_dominant_outlier(study.y):
            outlier = study.y[np.abs(study.y - np.median(study.y)).argmax()]
            warn(
                f"One outcome, {outlier:g}, holds most of the variance, and so decides the average "
                "effects. People's expected effects pull it in, and do not average to the ATE. If "
                "it is a mistake or a code, set it to NaN.",
                CMCWarning,
            )

    def fold_strata(self, study: Study) -> Ints:
        return study.arm

    def extra_variance(self, study: Study, arm: int, weights: Floats, residuals: Floats) -> float:
        rows = study.arms[arm]
        return rare_value_variance(residuals, weights, rows) / effective_size(weights[rows])

    def mean_interval(self, sampling: Sampling, y: Floats) -> tuple[float, float, float]:
        mean, influence = sampling.mean(y, sampling.weights)
        estimate = Estimate(mean, sampling.variance(influence) ** 0.5)
        lower, upper = estimate.within(self.support).interval(0.05)
        return mean, lower, upper

    def log_risk_ratio(self, study: Study, contrast: Contrast) -> Estimate:
        return contrast.difference.times(_LOG_RATIO_PER_SD / weighted_sd(study.y, study.weights))
