"""Array types, and the weighted statistics and seeding that every stage uses."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

_ORDINARY_KURTOSIS = 6.0


def derive_seed(seed: int, purpose: object) -> int:
    """Give each use of randomness its own stream, whatever the order of the work."""
    entropy = [seed, zlib.crc32(str(purpose).encode())]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)


def thin(rows: Ints, most: int) -> Ints:
    """Keep a fixed random sample of at most `most` rows, in their order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def effective_size(weights: Floats) -> float:
    """Kish's number of equally weighted people that would be as informative."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def weighted_mean(values: ArrayLike, weights: Floats) -> float:
    return float(np.average(np.asarray(values, dtype=float), weights=weights))


def weighted_sd(values: Floats, weights: Floats) -> float:
    return weighted_mean((values - weighted_mean(values, weights)) ** 2, weights) ** 0.5


def weighted_quantiles(values: Floats, weights: Floats, levels: ArrayLike) -> Floats:
    """Describe a sample. Conformal quantiles, which allow for a new person, are in `scores`."""
    return np.quantile(values, np.asarray(levels), weights=weights, method="inverted_cdf")


def design_effect(values: Floats, clusters: Ints | None) -> float:
    """How many clustered rows say as much about the columns' means as one independent row."""
    if clusters is None:
        return 1.0
    centred = values - values.mean(axis=0)
    together = sum((np.bincount(clusters, column) ** 2).sum() for column in centred.T)
    return max(1.0, together / ((centred**2).sum() + 1e-300))


def tame(values: Floats) -> Floats:
    """Pull in the few values that lie far beyond even the other extremes, such as a stray 9999."""
    centre, rank = np.median(values), min(3 + len(values) // 500, len(values))
    reach = 4 * np.partition(np.abs(values - centre), -rank)[-rank]
    return values.clip(centre - reach, centre + reach) if reach > 0 else values


def has_wild_value(values: Floats) -> bool:
    """Whether one value lies far beyond the others, and holds most of their variance."""
    squares = (values - np.median(values)) ** 2
    return bool(squares.max() > squares.sum() / 2 and (tame(values) != values).any())


def without_wild_value(values: Floats) -> Floats:
    return tame(values) if has_wild_value(values) else values


def unseen_variance(values: Floats, weights: Floats, arm: Mask) -> float:
    """The variance that an arm may lack only because it missed the rare values of the other arm.

    One such value adds about kurtosis * variance / size. This allows for two, up to the other
    arm's variance, and for none where the tails are ordinary.
    """
    own, other = (weighted_sd(values[rows], weights[rows]) for rows in (arm, ~arm))
    if other <= own:
        return 0.0
    standard = (values[~arm] - weighted_mean(values[~arm], weights[~arm])) / other
    excess = max(weighted_mean(standard**4, weights[~arm]) - _ORDINARY_KURTOSIS, 0)
    return min(2 * excess * other**2 / effective_size(weights[arm]), other**2 - own**2)


def by_unit(values: Floats, clusters: Ints | None) -> Floats:
    """Sum within the independent units: clusters, or else people."""
    return values if clusters is None else np.bincount(clusters, values).astype(float)


def centre_within(values: Floats, groups: Ints, weights: Floats) -> Floats:
    totals = np.bincount(groups, weights)
    return values - (np.bincount(groups, weights * values) / totals.clip(1e-300))[groups]
