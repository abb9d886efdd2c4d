"""One column, as people save or type it, becomes float64 or a categorical with tidy labels."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints
from cmcstats.errors import CMCError, listing
from cmcstats.inputs import labels
from cmcstats.inputs.labels import key, label, to_number

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, pd.Period)
_SINGLE_DIGITS = 7


def is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def read_column(
    name: str, raw: pd.Series, *, text_as_labels: bool = False, is_response: bool = False
) -> pd.Series:
    """Read numbers or labels, whichever the values are. Anything between is an error.

    A response, which is a plain outcome or treatment, may spell yes and no in any case.
    """
    if _holds_numbers(raw):
        return read_numbers(name, raw)
    codes, values = _distinct(name, raw)
    texts, numbers = [label(value) for value in values], [to_number(value) for value in values]
    from_text = any(isinstance(value, str | bytes) for value in values)
    quoted = name if name.isidentifier() else f"`{name}`"
    alternative = "" if is_response else f" If these are categories, write C({quoted})."
    if None not in numbers and not (text_as_labels and from_text):
        if is_categorical(raw) and all(float(number or 0).is_integer() for number in numbers):
            return _categorical(raw, codes, texts if from_text else numbers)
        if not is_response and (padded := [t for t in texts if re.fullmatch(r"0\d+", t)]):
            raise CMCError(
                f"{name!r} has leading zeros, as in {listing(padded[:3])}, so it may hold codes."
                f"{alternative} If they are numbers, convert them with pandas.to_numeric."
            )
        return read_numbers(name, raw)
    if not text_as_labels:
        labels.refuse_spoilt_numbers(name, texts, alternative)
    texts = labels.merge_yes_and_no(texts) if is_response else texts
    labels.refuse_two_spellings(name, texts)
    return _categorical(raw, codes, texts)


def read_numbers(name: str, raw: pd.Series) -> pd.Series:
    if _holds_numbers(raw):
        numbers = raw.to_numpy(dtype=float, na_value=np.nan)
        if raw.dtype.kind == "f" and raw.dtype.itemsize == 4:
            numbers = _as_typed(numbers)
    else:
        codes, values = _distinct(name, raw)
        parsed = [to_number(value) for value in values]
        if None in parsed:
            raise labels.not_numbers(name, [v for v in values if to_number(v) is None])
        numbers = np.array([*parsed, np.nan], dtype=float)[codes]
    if count := np.isinf(numbers).sum():
        raise CMCError(f"{name!r} has {count} infinite values. Correct them or set them to NaN.")
    return pd.Series(numbers, index=raw.index)


def read_like(name: str, raw: pd.Series, dtype: Any) -> pd.Series:
    """Read new data as numbers, or against the levels that the column had at the fit."""
    if not isinstance(dtype, pd.CategoricalDtype):
        return read_numbers(name, raw)
    codes, values = _distinct(name, raw)
    known = {_level_key(level): code for code, level in enumerate(dtype.categories)}
    if unseen := [label(value) for value in values if _level_key(value) not in known]:
        raise labels.unseen_levels(name, unseen, dtype.categories)
    recoded = np.array([*(known[_level_key(value)] for value in values), -1])[codes]
    return pd.Series(pd.Categorical.from_codes(recoded, dtype=dtype), index=raw.index)


def read_identifiers(name: str, raw: pd.Series) -> Floats:
    """Codes in order of first appearance, so that the kind of identifier does not matter."""
    codes, values = _distinct(name, raw, times_allowed=True)
    texts = [label(value) for value in values]
    labels.refuse_missing_marks(name, texts)
    labels.refuse_two_spellings(name, texts)
    return np.r_[pd.factorize(np.array(texts, dtype=object))[0], np.nan][codes]


def _level_key(value: Any) -> tuple[str, bool]:
    # 0 and 1 may be the codes of any two labels, so they do not stand for no and yes here.
    return key(value), labels.is_yes_or_no(value)


def _holds_numbers(raw: pd.Series) -> bool:
    return raw.dtype.kind in "biuf"


def _as_typed(widened: Floats) -> Floats:
    """Single precision stores 6.1 as 6.0999999, which would fail a test of >= 6.1."""
    size = np.abs(np.where(np.isfinite(widened) & (widened != 0), widened, 1))
    scale = 10 ** (_SINGLE_DIGITS - 1 - np.floor(np.log10(size))).clip(0, 22)
    typed = np.round(widened * scale) / scale
    return typed if np.array_equal(typed.astype(np.float32), widened, equal_nan=True) else widened


def _distinct(name: str, raw: pd.Series, *, times_allowed: bool = False) -> tuple[Ints, list[Any]]:
    """Each row's code among the distinct values. Missing and blank values get -1."""
    try:
        codes, found = pd.factorize(raw)
    except (TypeError, NotImplementedError):
        raise CMCError(f"{name!r} holds lists or the like. Give one value in a cell.") from None
    values = list(found)
    if not times_allowed and any(isinstance(value, _TIMES) for value in values):
        raise labels.holds_dates(name, values)
    present = np.array([value == value and label(value) != "" for value in values], dtype=bool)
    renumbered = np.r_[np.where(present, present.cumsum() - 1, -1), -1]
    return renumbered[codes], [value for value, kept in zip(values, present, strict=True) if kept]


def _categorical(raw: pd.Series, codes: Ints, names: list[Any]) -> pd.Series:
    """Sort the levels, so that their order in the data does not matter, unless they have one."""
    ordered = is_categorical(raw) and bool(raw.cat.ordered)
    if ordered:
        places = {key(level): place for place, level in enumerate(raw.cat.categories)}
        levels = sorted(set(names), key=lambda level: places[key(level)])
    elif all(to_number(level) is not None for level in names):
        levels = sorted(set(names), key=lambda level: (float(level), level))
    else:
        levels = sorted(set(names), key=lambda level: (level.casefold(), level))
    code_of = {level: code for code, level in enumerate(levels)}
    recoded = np.array([*(code_of[level] for level in names), -1])[codes]
    dtype = pd.CategoricalDtype(pd.Index(levels, dtype=object), ordered)
    return pd.Series(pd.Categorical.from_codes(recoded, dtype=dtype), index=raw.index)
