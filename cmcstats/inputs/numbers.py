"""Numbers as they were typed, before a file format changed them. Each is read alone."""

from typing import Any

import numpy as np

from cmcstats.arrays import Floats

# What pandas.read_sas gives for each 0 of a transport file. A CSV may have rounded it since.
_SAS_ZERO = 16.0**-65
_SINGLE_DIGITS = (6, 7)
# Their fourth powers, and sums of those, must still fit in a float.
LARGEST, SMALLEST = 1e50, 1e-50
# Up to here a float holds every whole number.
MOST_EXACT = 2**53


def as_typed(numbers: Floats) -> Floats:
    """Single precision stores 6.1 as 6.0999999, which would fail a test of >= 6.1.

    Some readers widen such a column, so the values themselves must show it, and not the type.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        typed = np.where(np.abs(numbers - _SAS_ZERO) < _SAS_ZERO / 100, 0.0, numbers)
        rows = np.flatnonzero((typed.astype(np.float32) == typed) & (typed % 1 > 0))
    single = typed[rows]
    exponent = np.floor(np.log10(np.abs(single)))
    for digits in reversed(_SINGLE_DIGITS):
        # Larger powers of ten are not exact.
        scale = 10 ** (digits - 1 - exponent).clip(0, 22)
        short = np.round(single * scale) / scale
        fits = short.astype(np.float32) == single
        typed[rows[fits]] = short[fits]
    return typed


def constant_as_typed(value: Any) -> Any:
    """The same for a cut-off or a level, which may have come from such a column."""
    if isinstance(value, float | np.floating):
        return as_typed(np.array([value], dtype=float)).item()
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return as_typed(value.ravel().astype(float)).reshape(value.shape)
    return type(value)(map(constant_as_typed, value)) if type(value) in (list, tuple) else value
