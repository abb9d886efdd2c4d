"""The values that an outcome can take: its limits, and any step between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmcstats.arrays import Floats, Mask
from cmcstats.data.read.labels import label
from cmcstats.errors import CMCError, counted, echo, is_number, listing

Limits = tuple[float, float]

# A value that fewer share moves no probability by more than its error.
_COMMON_SHARE = 0.02
_COMMON_COUNT = 5
# Finer steps than this are lost in a float's last digits.
_MOST_STEPS = 1e7
# In steps: 36.4 - 36.1 is not quite 0.3.
_SLACK = 1e-6


@dataclass(frozen=True)
class Support:
    """From `low` to `high`, and at `origin` plus whole steps unless `step` is 0.

    Each person may have their own limits and origin.
    """

    low: Any = -np.inf
    high: Any = np.inf
    step: float = 0.0
    origin: Any = 0.0

    @classmethod
    def inferred(cls, y: Floats, limits: Limits | None) -> "Support":
        """The support of the outcomes `y`. Its limits are inferred too, unless they are given."""
        values, counts = np.unique(y, return_counts=True)
        step = _step(values)
        if limits is None:
            limits = _inferred_limits(values, counts)
        if not step:
            return cls(*map(float, limits))
        lattice = cls(step=step, origin=float(values[0] % step))
        low = lattice.nearest(lattice.edge(limits[0], inclusive=False) + step / 2)
        high = lattice.nearest(lattice.edge(limits[1], inclusive=True) - step / 2)
        return cls(float(low), float(high), step, lattice.origin)

    @property
    def differences(self) -> "Support":
        """The support of the difference between two outcomes, and so of an effect."""
        return Support(self.low - self.high, self.high - self.low, self.step)

    def moved(self, sign: Floats, shift: Floats) -> "Support":
        """The support of ``sign * outcome + shift``, with a sign of -1, 0 or 1."""
        low = np.select([sign > 0, sign < 0], [self.low, -self.high]) + shift
        high = np.select([sign > 0, sign < 0], [self.high, -self.low]) + shift
        return Support(low, high, self.step, sign * self.origin + shift)

    def nearest(self, values: Any) -> Floats:
        if self.step:
            stepped = self.origin + self.step * np.round((values - self.origin) / self.step)
            # Adding 0 turns -0 into 0.
            values = np.round(stepped, 9 - int(np.log10(self.step))) + 0.0
        return np.clip(values, self.low, self.high)

    def edge(self, values: Any, *, inclusive: bool) -> Floats:
        """The point half a step above the last possible value that is under, or at, each value."""
        if not self.step:
            return values
        steps = (values - self.origin) / self.step
        last = np.floor(steps + _SLACK) if inclusive else np.ceil(steps - _SLACK) - 1
        return self.origin + self.step * (last + 0.5)

    def __str__(self) -> str:
        low, high = (f"{limit + 0.0:.10g}" for limit in (self.low, self.high))
        if np.isinf(self.high):
            span = {"-inf": "no limits", "0": "never negative"}.get(low, f"at least {low}")
        else:
            span = f"at most {high}" if np.isinf(self.low) else f"from {low} to {high}"
        if not self.step:
            return span
        is_whole = self.step == 1 and not self.origin
        steps = "whole numbers" if is_whole else f"steps of {self.step:.6g}"
        return f"{steps}, {span}"


def is_common(counts: Any) -> Mask:
    """Which values so many people share that they are point masses."""
    return counts >= max(_COMMON_COUNT, _COMMON_SHARE * counts.sum())


def _inferred_limits(values: Floats, counts: Any) -> Limits:
    """An end at which people pile up is a limit. So are 0 and 1, where the values respect them."""
    # Were an end only the last of a tail, ends**2 / inside people would have lain beyond it.
    ends = counts[[0, -1]]
    inside = counts[[1, -2]]
    is_cut_off = np.minimum(ends, ends**2 / inside) >= _COMMON_COUNT
    has_floor, has_ceiling = is_cut_off & (is_common(counts)[[0, -1]] | (ends > inside))
    is_proportion = values[0] >= 0 and values[-1] <= 1
    natural_low = 0.0 if values[0] >= 0 else -np.inf
    natural_high = 1.0 if is_proportion else np.inf
    low = values[0] if has_floor else natural_low
    high = values[-1] if has_ceiling else natural_high
    return low, high


def _step(values: Floats) -> float:
    """The spacing of a lattice that holds all the sorted, distinct `values`, or else 0."""
    offsets = values - values[0]
    for step in (np.diff(values).min(), 1.0):
        if 1 <= offsets[-1] / step <= _MOST_STEPS:
            step = float(f"{offsets[-1] / round(offsets[-1] / step):.12g}")
            if np.abs(offsets / step - np.round(offsets / step)).max() < _SLACK:
                return step
    return 0.0


def read_limits(limits: Any) -> Limits | None:
    if limits is None:
        return None
    ends = list(limits) if isinstance(limits, tuple | list | np.ndarray) else []
    if len(ends) == 2 and all(end is None or is_number(end) for end in ends):
        low = -np.inf if ends[0] is None else ends[0]
        high = np.inf if ends[1] is None else ends[1]
        if low < high:
            return float(low), float(high)
    raise CMCError(
        f"limits={echo(limits)} is not valid. Give the lowest and then the highest possible "
        "outcome, with None for an open end, as in limits=(0, None)."
    )


def refuse_outside(name: str, y: Floats, limits: Limits) -> None:
    if len(outside := y[(y < limits[0]) | (y > limits[1])]):
        raise CMCError(
            f"{counted(len(outside))} an outcome {name!r} outside limits= "
            f"({Support(*limits)}): {listing(map(label, np.unique(outside)))}. Correct them, set "
            "them to NaN, or widen the limits."
        )
