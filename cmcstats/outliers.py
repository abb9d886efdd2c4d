"""Rare and extreme values."""

import numpy as np

from cmcstats.arrays import Floats, Mask, effective_size, weighted_mean, weighted_sd

# The Laplace distribution's. Heavier tails than that are taken for rare values.
_ORDINARY_KURTOSIS = 6.0
# Outliers are judged by the third most extreme value, and by one further in for each 500 rows.
_EXTREME_RANK = 3
_ROWS_PER_RANK = 500
# In multiples of that value's distance from the median. Skewed outcomes seldom go so far.
_OUTLIER_REACH = 4


def winsorize(values: Floats) -> Floats:
    """Pull in the few values that lie far beyond even the other extremes, as after a typo."""
    centre = np.median(values)
    rank = min(_EXTREME_RANK + len(values) // _ROWS_PER_RANK, len(values))
    reach = _OUTLIER_REACH * np.partition(np.abs(values - centre), -rank)[-rank]
    return values.clip(centre - reach, centre + reach) if reach > 0 else values


def has_dominant_outlier(values: Floats) -> bool:
    """Whether one value lies far beyond the others, and holds most of their variance."""
    squares = (values - np.median(values)) ** 2
    return bool(squares.max() > squares.sum() / 2 and (winsorize(values) != values).any())


def without_outlier(values: Floats) -> Floats:
    """The values, winsorized only if one outlier dominates them. NaN stays as it is."""
    seen = ~np.isnan(values)
    if not has_dominant_outlier(values[seen]):
        return values
    pulled_in = winsorize(values[seen])
    return values.clip(pulled_in.min(), pulled_in.max())


def rare_value_variance(values: Floats, weights: Floats, arm: Mask) -> float:
    """The variance that an arm may lack only because it missed the rare values of the other arm.

    One such value adds about kurtosis * variance / size. This allows for two, up to the other
    arm's variance, and for none where the tails are ordinary.
    """
    own_sd = weighted_sd(values[arm], weights[arm])
    other_sd = weighted_sd(values[~arm], weights[~arm])
    if other_sd <= own_sd:
        return 0.0
    standardised = (values[~arm] - weighted_mean(values[~arm], weights[~arm])) / other_sd
    kurtosis = weighted_mean(standardised**4, weights[~arm])
    excess = max(kurtosis - _ORDINARY_KURTOSIS, 0)
    return min(2 * excess * other_sd**2 / effective_size(weights[arm]), other_sd**2 - own_sd**2)
