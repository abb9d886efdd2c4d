"""Array types, and the weighted statistics and seeding that every stage uses."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
# Each person's lower and upper end.
Ends = tuple[Floats, Floats]


def derive_seed(seed: int, purpose: object) -> int:
    """Give each use of randomness its own stream, whatever the order of the work."""
    entropy = [seed, zlib.crc32(str(purpose).encode())]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)


def repeat_seed(seed: int, repeat: int) -> int:
    """The seed for one repeat. The first keeps `seed`, so it is the fit that `repeats=1` gives."""
    return derive_seed(seed, ("repeat", repeat)) if repeat else seed


def subsample(rows: Ints, most: int) -> Ints:
    """Keep a fixed random sample of at most `most` rows, in their order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def effective_size(weights: Floats) -> float:
    """Kish's number of equally weighted people that would be as informative."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def weighted_mean(values: ArrayLike, weights: Floats) -> float:
    return float(np.average(np.asarray(values, dtype=float), weights=weights))


def average(parts: Iterable[Floats]) -> Floats:
    """The elementwise mean. Equal parts give exactly themselves, and one part is not copied."""
    first, *others = parts
    if not others:
        return first
    return first + sum(part - first for part in others) / (len(others) + 1)


def in_any(by_arm: Mask) -> Mask:
    """Whether each row has a True."""
    return np.logical_or.reduce(by_arm.T)


def weighted_sd(values: Floats, weights: Floats) -> float:
    return weighted_mean((values - weighted_mean(values, weights)) ** 2, weights) ** 0.5


def weighted_quantiles(values: Floats, weights: Floats, levels: ArrayLike) -> Floats:
    """A sample's quantiles. Conformal ones, which allow for a new person, are in `scores`."""
    return np.quantile(values, np.asarray(levels), weights=weights, method="inverted_cdf")


def centre_within(values: Floats, groups: Ints, weights: Floats) -> Floats:
    """Each value less the weighted mean of its group."""
    totals = np.bincount(groups, weights)
    means = np.bincount(groups, weights * values) / totals.clip(1e-300)
    return values - means[groups]


def normalised(chances: Floats) -> Floats:
    """The chance of each arm, given that it is one of these."""
    return chances / chances.sum(axis=1, keepdims=True)
