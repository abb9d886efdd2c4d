"""Numbers as they were typed, before a file format changed them."""

from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask

# pandas.read_sas gives 5.4e-79 for each 0 of a transport file. Rescaled or squared, it lies here.
_SAS_ZERO = (1e-170, 1e-65)
_SINGLE_DIGITS = (6, 7)
# Their fourth powers, and sums of those, must still fit in a float.
LARGEST = 1e50
SMALLEST = 1e-50
# Up to here a float holds every whole number.
MOST_EXACT = 2**53
# Decimals, and means of up to a hundred items.
_DENOMINATORS = (*range(1, 101), 1000)
# In steps. Subtracting in single precision, as Stata does, leaves errors nearly this large.
_ROUNDING_ERROR = 1e-3


def as_typed(numbers: Floats) -> Floats:
    """The numbers, with single precision's rounding errors and SAS's false zeros undone.

    Single precision stores 6.1 as 6.0999999, which would fail a test of >= 6.1. Some readers widen
    such a column, so the values themselves must show it, and not the type. Each is read alone.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.abs(numbers)
        typed = np.where((sizes > _SAS_ZERO[0]) & (sizes < _SAS_ZERO[1]), 0.0, numbers)
        rows = np.flatnonzero((typed.astype(np.float32) == typed) & (typed > np.floor(typed)))
    single = typed[rows]
    exponent = np.floor(np.log10(np.abs(single)))
    for digits in reversed(_SINGLE_DIGITS):
        # Larger powers of ten are not exact.
        scale = 10 ** (digits - 1 - exponent).clip(0, 22)
        short = np.round(single * scale) / scale
        fits = short.astype(np.float32) == single
        typed[rows[fits]] = short[fits]
    return typed


def number_columns(data: pd.DataFrame) -> tuple[list[str], Floats]:
    """The names of a clean frame's numbers, and their values, (columns, people).

    pandas is slow to hand out columns one at a time, which would be most of a prediction.
    """
    is_number = [dtype.kind == "f" for dtype in data.dtypes.tolist()]
    numbers = data if all(is_number) else data.take(np.flatnonzero(is_number), axis=1)
    return numbers.columns.tolist(), numbers.to_numpy(float).T


def columns_outside(
    data: pd.DataFrame, ranges: dict[str, tuple[float, float]]
) -> dict[str, Floats]:
    """The clean columns that have a value outside their range, if they have one of the `ranges`."""
    names, values = number_columns(data)
    least = np.fmin.reduce(values, axis=1, initial=np.inf).tolist()
    most = np.fmax.reduce(values, axis=1, initial=-np.inf).tolist()
    return {
        name: values[place]
        for place, name in enumerate(names)
        if name in ranges and (least[place] < ranges[name][0] or most[place] > ranges[name][1])
    }


def common_denominator(numbers: Floats) -> int | None:
    """The least denominator that makes all the numbers nearly whole, or None.

    In a computed column, such as a change in tenths, rounding errors may hide ties.
    """
    values = np.unique(numbers)
    for denominator in _DENOMINATORS:
        if all(_is_near_whole(part * denominator).all() for part in (values[:20], values)):
            # Numbers that are merely tiny all lie near 0.
            return denominator if len(np.unique(np.round(values * denominator))) > 2 else None
    return None


def as_fractions(numbers: Floats, denominator: int) -> Floats:
    steps = numbers * denominator
    return np.where(_is_near_whole(steps), np.round(steps) / denominator + 0.0, numbers)


def _is_near_whole(steps: Floats) -> Mask:
    return np.abs(steps - np.round(steps)) < _ROUNDING_ERROR


def constant_as_typed(value: Any) -> Any:
    """`as_typed` for a cut-off, a level or a list of them, which may have come from a column."""
    if isinstance(value, float | np.floating):
        return as_typed(np.array([value], dtype=float)).item()
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return as_typed(value.ravel().astype(float)).reshape(value.shape)
    if type(value) in (list, tuple):
        return type(value)(constant_as_typed(item) for item in value)
    return value
