"""What the package raises and warns."""

import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = str(Path(__file__).parent)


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


def warn(message: str, category: type[CMCWarning]) -> None:
    """Warn at the caller's own line, however deep in the package the cause lies."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    items = list(values)
    shown = ", ".join(repr(str(item)) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not one of the named choices."""
    valid = list(choices)
    if not (isinstance(value, str) and value in valid):
        raise CMCError(f"{name}={value!r} is not valid. Choose from {listing(valid, most=30)}.")
