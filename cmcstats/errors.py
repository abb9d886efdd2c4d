"""What the package raises and warns, and the checks of single arguments."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from types import FrameType
from typing import Any

import numpy as np

_PACKAGE = os.path.dirname(__file__) + os.sep
_MOST_ECHOED = 4


class CMCError(ValueError):
    """Data or options that cannot give a right answer. The message names the remedy.

    Examples
    --------
    >>> from cmcstats import datasets
    >>> datasets.load("framingham")
    Traceback (most recent call last):
    cmcstats.errors.CMCError: name='framingham' is not valid. Choose from 'nhefs', 'thornton_hiv'.
    """


class CMCWarning(UserWarning):
    """The root of the package's warnings.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", CMCWarning)  # stop at any of them
    """


class MissingDataWarning(CMCWarning):
    """Missing values cost many rows, or left a prediction empty."""


class OverlapWarning(CMCWarning):
    """Some people have almost no counterparts in one of the arms."""


class SmallSampleWarning(CMCWarning):
    """There are too few people, events or clusters for what was asked."""


def caller() -> tuple[FrameType, int]:
    """The frame that called the package, and how far up the stack it is."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    # Other libraries' frames may lie between ours, so look for the outermost of ours.
    ours = [i for i, frame in enumerate(frames) if frame.f_code.co_filename.startswith(_PACKAGE)]
    place = min(ours[-1] + 1, len(frames) - 1)
    return frames[place], place + 1


def warn(message: str, category: type[CMCWarning]) -> None:
    """Warn at the caller's own line, however deep in the package the cause lies."""
    warnings.warn(message, category, stacklevel=caller()[1])


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    items = list(values)
    shown = ", ".join(repr(str(item)) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def echo(value: object) -> str:
    """An argument for a message. Data in the wrong place get only their type, and never a row."""
    if isinstance(value, list | tuple) and len(value) <= _MOST_ECHOED:
        items = ", ".join(map(echo, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    is_plain = isinstance(value, str) or hasattr(type(value), "fit")
    is_data = hasattr(value, "__len__") or hasattr(value, "columns")
    return f"<{type(value).__name__}>" if is_data and not is_plain else repr(value)


def quoted(name: str) -> str:
    """A column's name as a formula needs it."""
    return name if name.isidentifier() else f"`{name}`"


def counted(count: int, one: str = "person has", many: str = "people have") -> str:
    return f"{count} {one if count == 1 else many}"


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not one of the named choices."""
    valid = list(choices)
    if not (isinstance(value, str) and value in valid):
        raise CMCError(f"{name}={echo(value)} is not valid. Choose from {listing(valid, most=30)}.")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(value == value)


def check_count(name: str, value: Any, least: int) -> None:
    if not (is_number(value) and isinstance(value, Integral) and int(value) >= least):
        raise CMCError(f"{name}={echo(value)} must be a whole number, at least {least}.")


def check_alpha(alpha: Any) -> None:
    if not (is_number(alpha) and 0 < alpha < 1):
        raise CMCError(
            f"alpha={echo(alpha)} must lie between 0 and 1. It is the share left outside the "
            "interval: alpha=0.05 gives a 95% interval."
        )


def check_gamma(gamma: Any, most: float) -> None:
    if not (is_number(gamma) and 1 <= gamma <= most):
        raise CMCError(
            f"gamma={echo(gamma)} must lie from 1 to {most:g}. It is the most by which a hidden "
            "factor multiplies or divides the odds of treatment, and 1 means that there is none."
        )


def refuse_gamma_in_trial(*, is_trial: bool) -> None:
    if is_trial:
        raise CMCError("gamma= is for arms that were not randomised, unlike those of trial=True.")


def read_preference(prefer: Any) -> int:
    """1 if higher outcomes are better, and -1 if lower ones are."""
    check_choice("prefer", prefer, ("lower", "higher"))
    return 1 if prefer == "higher" else -1


def check_random_state(random_state: Any) -> None:
    is_seed = is_number(random_state) and isinstance(random_state, Integral)
    is_source = random_state is None or isinstance(random_state, np.random.Generator)
    if not (is_source or (is_seed and random_state >= 0)):
        raise CMCError(
            f"random_state={echo(random_state)} is not valid. Give an integer from 0, a NumPy "
            "Generator or None."
        )


def check_rho(rho: Any) -> None:
    if not (is_number(rho) and -1 <= rho <= 1):
        raise CMCError(f"rho={echo(rho)} must be a correlation, from -1 to 1.")
