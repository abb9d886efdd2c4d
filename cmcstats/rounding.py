"""Round what would otherwise be one person's value."""

from typing import Any

import numpy as np

from cmcstats.arrays import Floats

# A value or a level that fewer people have is theirs, and not the study's.
FEWEST_TO_NAME = 5


def to_digits(values: Any, digits: int) -> Floats:
    """To so many significant `digits`."""
    sizes = np.abs(values)
    is_ordinary = np.isfinite(values) & (sizes > 0)
    return to_step(values, np.where(is_ordinary, sizes, 1) / 10 ** (digits - 1))


def to_step(values: Any, most: Floats | float, direction: np.ufunc = np.rint) -> Floats:
    """To a multiple of the largest power of ten that is at `most` so large."""
    powers = np.floor(np.log10(most))
    # Only whole powers of ten are exact, and only they give numbers that print short.
    up = 10.0 ** np.maximum(powers, 0)
    down = 10.0 ** np.maximum(-powers, 0)
    return direction(values * down / up) * up / down + 0.0


def outwards(low: float, high: float, span: float | None = None) -> tuple[float, float]:
    """A range with round ends, each moved by under a tenth of the `span`.

    An end keeps its sign, as a logarithm needs.
    """
    span = high - low if span is None else span
    return -_upwards(-low, span) + 0.0, _upwards(high, span)


def public_range(values: Floats, span: float | None = None) -> tuple[float, float]:
    """The range of the values, with any end that only a few people have moved `outwards`."""
    ends = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    low, high = (
        float(end) if np.count_nonzero(values == end) >= FEWEST_TO_NAME else rounded
        for end, rounded in zip(ends, outwards(*ends, span), strict=True)
    )
    return low, high


def round_step(most: float) -> float:
    """The largest of 1, 2 or 5 times a power of ten that is at `most` so large."""
    power = 10.0 ** np.floor(np.log10(most))
    return max(size * power for size in (1, 2, 5) if size == 1 or size * power <= most)


def _upwards(end: float, span: float) -> float:
    most = min(span / 10 if span > 0 else np.inf, abs(end) / 5)
    if not 0 < most < np.inf:
        return float(end)
    step = round_step(most)
    # An end that is round already must not move through a rounding error.
    return max(float(f"{np.ceil(end / step - 1e-9) * step:.15g}"), float(end))


def apart(values: Floats, fineness: float = 4, direction: np.ufunc = np.rint) -> Floats:
    """Sorted, distinct values, each rounded to steps of under 1 / `fineness` of its nearer gap."""
    if len(values) < 2:
        return values
    gaps = np.diff(values)
    nearer = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf])
    return to_step(values, nearer / fineness, direction)
