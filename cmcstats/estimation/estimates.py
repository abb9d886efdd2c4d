"""An estimate with its standard error, and how those of several repeats become one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from cmcstats.arrays import Floats
from cmcstats.data.support import Support


@dataclass(frozen=True)
class Estimate:
    """A value with its standard error. An infinite `df` gives normal intervals, not Student's.

    `influence` is (repeats, clusters), or None without clusters. Intervals stop at the `limits`
    of what is possible.
    """

    value: float
    std_err: float
    df: float = np.inf
    influence: Floats | None = field(default=None, repr=False, compare=False)
    limits: tuple[float, float] = (-np.inf, np.inf)

    def times(self, factor: float) -> "Estimate":
        """The same estimate in other units. `factor` is positive."""
        low, high = self.limits
        limits = low * factor, high * factor
        return Estimate(self.value * factor, self.std_err * factor, self.df, limits=limits)

    def widened(self, variance: float) -> "Estimate":
        return replace(self, std_err=(self.std_err**2 + variance) ** 0.5)

    def within(self, support: Support) -> "Estimate":
        """The same estimate, with its value and intervals clipped to the limits of `support`."""
        limits = support.low, support.high
        return replace(self, value=float(np.clip(self.value, *limits)), limits=limits)

    @property
    def statistic(self) -> float:
        return self.value / self.std_err if self.std_err > 0 else np.nan

    @property
    def pvalue(self) -> float:
        return float(2 * scipy.special.stdtr(self.df, -abs(self.statistic)))

    def interval(self, alpha: float) -> tuple[float, float]:
        margin = -float(scipy.special.stdtrit(self.df, alpha / 2)) * self.std_err
        lower, upper = np.clip([self.value - margin, self.value + margin], *self.limits)
        return float(lower), float(upper)

    def with_ends(self, alpha: float) -> tuple[float, float, float]:
        return self.value, *self.interval(alpha)

    def exponentiated(self, alpha: float) -> tuple[float, float, float]:
        """The ratio of which this is the logarithm, with the ends of its interval."""
        with np.errstate(over="ignore"):
            ratio, lower, upper = np.exp(self.with_ends(alpha))
        return ratio, lower, upper

    def row(self, alpha: float) -> dict[str, float]:
        lower, upper = self.interval(alpha)
        return {
            "estimate": self.value,
            "std_err": self.std_err,
            "ci_lower": lower,
            "ci_upper": upper,
            "pvalue": self.pvalue,
        }


UNKNOWN = Estimate(np.nan, np.nan)


def pool(repeats: Sequence[Estimate], *, is_imputed: bool) -> Estimate:
    """The mean of the repeats' estimates, with the variance between them in its standard error.

    That variance is divided by their number or, for imputations, added by Rubin's rules.
    """
    if len(repeats) == 1:
        return repeats[0]
    values = np.array([each.value for each in repeats])
    std_errs = np.array([each.std_err for each in repeats])
    count = len(repeats)
    df = float(np.mean([each.df for each in repeats]))
    inflation = 1 + 1 / count if is_imputed else 1 / count
    between = values.var(ddof=1) * inflation
    variance = (std_errs**2).mean() + between
    if is_imputed and between > 0:
        # Barnard and Rubin (1999).
        missing_share = between / variance
        of_imputations = missing_share**2 / (count - 1)
        of_observed = (1 + 2 / (df + 1)) / (df * max(1 - missing_share, 1e-9))
        df = 1 / (of_imputations + of_observed)
    influences = [each.influence for each in repeats if each.influence is not None]
    influence = np.vstack(influences) if len(influences) == count else None
    return Estimate(float(values.mean()), float(variance**0.5), df, influence, repeats[0].limits)
