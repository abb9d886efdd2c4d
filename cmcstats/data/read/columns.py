"""One column, as people save or type it, becomes float64 or a categorical with tidy labels."""

import datetime
import re
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints
from cmcstats.data.read import labels
from cmcstats.data.read.codes import refuse_codes, refuse_missing_marks, stray_numbers
from cmcstats.data.read.labels import key, label, to_number
from cmcstats.data.read.numbers import LARGEST, MOST_EXACT, as_typed
from cmcstats.errors import CMCError, listing, quoted
from cmcstats.sizes import NEARLY_ALL

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, pd.Period)


def is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def read_column(
    name: str, raw: pd.Series, *, text_as_labels: bool = False, is_response: bool = False
) -> pd.Series:
    """Read numbers or labels, whichever the values are. Anything between is an error.

    A response, which is a plain outcome or treatment, may spell yes and no in any case.
    """
    if _holds_numbers(raw) and not (text_as_labels and _has_long_integers(raw)):
        return read_numbers(name, raw)
    codes, values = _distinct(name, raw)
    texts = [label(value) for value in values]
    numbers = [to_number(value) for value in values]
    from_text = any(isinstance(value, str) for value in values)
    alternative = "" if is_response else f" If these are categories, write C({quoted(name)})."
    if None not in numbers and not (text_as_labels and from_text):
        if is_categorical(raw) and all(float(number or 0).is_integer() for number in numbers):
            return _categorical(raw, codes, texts if from_text else numbers)
        padded = [text for text in texts if re.fullmatch(r"0\d+", text)]
        if padded and not is_response:
            raise CMCError(
                f"{name!r} has leading zeros, as in {listing(padded[:3])}, so it may hold codes."
                f"{alternative} If they are numbers, convert them with pandas.to_numeric."
            )
        return read_numbers(name, raw)
    if not (text_as_labels or (is_response and _is_scale(name, raw))):
        labels.refuse_spoilt_numbers(name, texts, labels.advice(raw) + alternative)
        refuse_missing_marks(name, texts, labels.advice(raw) + alternative)
    texts = labels.merge_yes_and_no(texts) if is_response else texts
    labels.refuse_two_spellings(name, texts)
    return _categorical(raw, codes, texts)


def read_operand(name: str, raw: pd.Series, *, text_as_labels: bool = False) -> pd.Series:
    """A column that an outcome or a treatment is computed from, which may also hold dates."""
    held = pd.api.types.infer_dtype(raw, skipna=True)
    if raw.dtype.kind == "m" or held == "timedelta":
        return _read_times(name, raw, "m")
    if raw.dtype.kind == "M" or held in ("date", "datetime"):
        return _read_times(name, raw, "M")
    return read_column(name, raw, text_as_labels=text_as_labels)


def all_levels(name: str, raw: pd.Series) -> list[str]:
    """The tidy labels of a whole column, with any categories that nobody has, in their order."""
    values = pd.Series(raw.cat.categories) if is_categorical(raw) else raw
    levels = list(dict.fromkeys(map(label, _distinct(name, values, times_allowed=True)[1])))
    numbers = [level for level in levels if to_number(level) is not None]
    if not labels.is_in_text_order(numbers):
        return levels
    rising = iter(sorted(numbers, key=float, reverse=numbers[0] > numbers[-1]))
    return [level if to_number(level) is None else next(rising) for level in levels]


def read_numbers(name: str, raw: pd.Series) -> pd.Series:
    if _holds_numbers(raw):
        numbers = raw.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, values = _distinct(name, raw)
        parsed = [to_number(value) for value in values]
        if None in parsed:
            words = [label(value) for value in values if to_number(value) is None]
            raise labels.not_numbers(name, words, labels.advice(raw))
        numbers = np.array([*parsed, np.nan], dtype=float)[codes]
    _refuse_huge(name, numbers)
    return pd.Series(as_typed(numbers), index=raw.index)


def read_number_table(names: list[str], table: Floats) -> pd.DataFrame:
    """Many columns of numbers at once. It reuses the `table`, which is (columns, people)."""
    largest = np.maximum(np.fmax.reduce(table, 1, initial=0), -np.fmin.reduce(table, 1, initial=0))
    for place in np.flatnonzero(largest > LARGEST):
        _refuse_huge(names[place], table[place])
    for part in np.array_split(table.reshape(-1), table.size // NEARLY_ALL + 1):
        part[:] = as_typed(part)
    return pd.DataFrame(table.T, columns=names, copy=False)


def _refuse_huge(name: str, numbers: Floats) -> None:
    if count := np.isinf(numbers).sum():
        raise CMCError(f"{name!r} has {count} infinite values. Correct them or set them to NaN.")
    if len(huge := numbers[np.abs(numbers) > LARGEST]):
        raise CMCError(
            f"{name!r} has values such as {huge[0]:g}; the limit is {LARGEST:g}. Rescale it or, if "
            "they stand for missing values, set them to NaN."
        )


def read_like(name: str, raw: pd.Series, dtype: Any) -> pd.Series:
    """Read new data as numbers, or against the levels that the column had at the fit."""
    if dtype.kind in "mM":
        return _read_times(name, raw, dtype.kind)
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
    stored = raw.cat.categories.dtype if is_categorical(raw) else raw.dtype
    most = 2**24 if stored.kind == "f" and stored.itemsize == 4 else MOST_EXACT
    if any(isinstance(value, float) and abs(value) >= most for value in values):
        raise CMCError(
            f"{name!r} has identifiers too long for a float, so their last digits are lost. Read "
            "the column as text, as with dtype=str."
        )
    if all(isinstance(value, Real) for value in values):
        numbers = np.array([*values, np.nan], dtype=float)[codes]
        refuse_codes(name, numbers, "pass the column as text, with astype(str)")
    texts = [label(value) for value in values]
    refuse_missing_marks(name, texts)
    labels.refuse_two_spellings(name, texts)
    return np.r_[pd.factorize(np.array(texts, dtype=object))[0], np.nan][codes]


def _read_times(name: str, raw: pd.Series, kind: str) -> pd.Series:
    """Dates, if the kind is NumPy's "M", or lengths of time."""
    codes, values = _distinct(name, raw, times_allowed=True)
    if not all(isinstance(value, _TIMES) for value in values):
        raise CMCError(
            f"{name!r} should hold dates or lengths of time, but has values such as "
            f"{listing(values[:2])}. Convert it with pandas.to_datetime or pandas.to_timedelta."
        )
    try:
        convert = pd.to_datetime if kind == "M" else pd.to_timedelta
        times = convert([*values, None])
    except (ValueError, TypeError) as error:
        raise CMCError(f"The times in {name!r} cannot be read: {error}") from None
    return pd.Series(times[codes], index=raw.index)


def _level_key(value: Any) -> tuple[str, bool]:
    # 0 and 1 may be the codes of any two labels, so they do not stand for no and yes here.
    return key(value), labels.is_yes_or_no(value)


def _is_scale(name: str, raw: pd.Series) -> bool:
    """Whether these are ordered numbers, with words at both ends or numbered words such as 3+.

    Words at one end alone may stand for a code, as in 0, 1, 2 and "Skipped".
    """
    if not (is_categorical(raw) and raw.cat.ordered):
        return False
    levels = all_levels(name, raw)
    worded = [place for place, level in enumerate(levels) if to_number(level) is None]
    is_numbered = all(re.match(rf"({p}|{p + 1})\b", levels[p]) for p in worded)
    return (is_numbered or {0, len(levels) - 1} <= set(worded)) and not stray_numbers(levels)


def _holds_numbers(raw: pd.Series) -> bool:
    return raw.dtype.kind in "biuf"


def _has_long_integers(raw: pd.Series) -> bool:
    return raw.dtype.kind in "iu" and bool((raw.abs() >= MOST_EXACT).any())


def _is_long(number: Any) -> bool:
    return bool(number == number and abs(number) >= MOST_EXACT)


def _as_written(name: str, values: list[Any]) -> list[Any]:
    """Undo what file formats do to values. Integers too long for a float become text."""
    floats = [place for place, v in enumerate(values) if isinstance(v, float | np.floating)]
    typed = as_typed(np.array([values[place] for place in floats], dtype=float))
    for place, number in zip(floats, typed.tolist(), strict=True):
        values[place] = number
    for place, value in enumerate(values):
        if isinstance(value, bytes):
            values[place] = labels.decode(name, value)
        elif isinstance(value, Integral | Decimal) and _is_long(value):
            values[place] = label(f"{Decimal(str(value)):f}")
    return values


def _distinct(name: str, raw: pd.Series, *, times_allowed: bool = False) -> tuple[Ints, list[Any]]:
    """Each row's code, and the distinct values. Missing and blank values get the code -1."""
    try:
        codes, found = pd.factorize(raw)
    except (TypeError, NotImplementedError):
        raise CMCError(f"{name!r} holds lists or the like. Give one value in a cell.") from None
    values = _as_written(name, list(found))
    if not times_allowed and any(isinstance(value, _TIMES) for value in values):
        raise labels.holds_dates(name, values)
    present = np.array([value == value and label(value) != "" for value in values], dtype=bool)
    renumbered = np.r_[np.where(present, present.cumsum() - 1, -1), -1]
    return renumbered[codes], [value for value, kept in zip(values, present, strict=True) if kept]


def _categorical(raw: pd.Series, codes: Ints, names: list[Any]) -> pd.Series:
    """Sort the levels, so that their order in the data does not matter, unless they have one."""
    ordered = is_categorical(raw) and bool(raw.cat.ordered)
    if ordered:
        given = all_levels(str(raw.name), raw)
        places = {key(level): place for place, level in enumerate(given)}
        levels = sorted(set(names), key=lambda level: places[key(level)])
    elif all(to_number(level) is not None for level in names):
        levels = sorted(set(names), key=lambda level: (float(level), level))
    else:
        levels = sorted(set(names), key=lambda level: (level.casefold(), level))
    code_of = {level: code for code, level in enumerate(levels)}
    recoded = np.array([*(code_of[level] for level in names), -1])[codes]
    dtype = pd.CategoricalDtype(pd.Index(levels, dtype=object), ordered)
    return pd.Series(pd.Categorical.from_codes(recoded, dtype=dtype), index=raw.index)
