"""One column, as people save or type it, becomes float64 or a categorical with tidy labels."""

import datetime
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints
from cmcstats.errors import CMCError, listing

_TRUTH = {"yes": "1", "true": "1", "no": "0", "false": "0"}
_MISSING_MARKS = {".", "n/a", "#n/a", "nan", "<na>", "null"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf", re.IGNORECASE)
_WITH_COMMA = re.compile(r"[-+]?[\d. ]*\d,\d[\d,.]*")
_WITH_UNIT = re.compile(r"[<>≤≥=~$€£\s]*[-+\u2212]?\d[\d.,\s]*(%|[^\W\d]{1,6}(/\w{1,3})?)?")
_DATE = re.compile(r"\d{1,4}[-/.](\d{1,2}|[a-z]{3})[-/.]\d{1,4}([ T].*)?|\d\d[a-z]{3}\d{4}", re.I)
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, pd.Period)
_PADDING = " \t\r\n\u00a0\u200b\ufeff"
_FEW_LEVELS = 10


def label(value: Any) -> str:
    """The text that stands for a value: 1, 1.0 and " 1" all give "1"."""
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real | Decimal):
        return str(float(value)).removesuffix(".0")
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip(_PADDING)


def key(value: Any) -> str:
    """Values with the same key mean the same: "Yes", True and "1.0" all give "1"."""
    text = label(value)
    if re.fullmatch(r"-?\d+\.0*", text):
        return text.split(".")[0]
    return _TRUTH.get(text.casefold(), text)


def is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def read_column(name: str, raw: pd.Series, *, text_as_labels: bool = False) -> pd.Series:
    """Read numbers or labels, whichever the values are. Anything between is an error."""
    if _holds_numbers(raw):
        return read_numbers(name, raw)
    codes, values = _distinct(name, raw)
    texts = [label(value) for value in values]
    numbers = [_to_number(value) for value in values]
    from_text = any(isinstance(value, str | bytes) for value in values)
    if None not in numbers and not (text_as_labels and from_text):
        is_code = is_categorical(raw) or any(re.fullmatch(r"0\d+", text) for text in texts)
        if not (is_code and all(float(number or 0).is_integer() for number in numbers)):
            return read_numbers(name, raw)
        if not from_text:
            return _categorical(raw, codes, numbers)
    if not text_as_labels:
        _refuse_spoilt_numbers(name, texts, numbers)
    return _categorical(raw, codes, _one_spelling(name, texts))


def read_numbers(name: str, raw: pd.Series) -> pd.Series:
    if _holds_numbers(raw):
        numbers = raw.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, values = _distinct(name, raw)
        parsed = [_to_number(value) for value in values]
        if None in parsed:
            raise _not_numbers(name, [v for v, n in zip(values, parsed, strict=True) if n is None])
        numbers = np.array([*parsed, np.nan], dtype=float)[codes]
    if count := np.isinf(numbers).sum():
        raise CMCError(f"{name!r} has {count} infinite values. Correct them or set them to NaN.")
    return pd.Series(numbers, index=raw.index)


def read_levels(name: str, raw: pd.Series, dtype: pd.CategoricalDtype) -> pd.Series:
    """Read new data against the levels of the fit."""
    codes, values = _distinct(name, raw)
    # 0 and 1 may be any two labels' codes, so only a number stands for a number.
    known = {_level_key(level): code for code, level in enumerate(dtype.categories)}
    if unseen := [label(value) for value in values if _level_key(value) not in known]:
        raise unseen_levels(name, unseen, dtype.categories)
    recoded = np.array([*(known[_level_key(value)] for value in values), -1])[codes]
    return pd.Series(pd.Categorical.from_codes(recoded, dtype=dtype), index=raw.index)


def unseen_levels(name: str, unseen: Sequence[Any], known: Any) -> CMCError:
    return CMCError(
        f"{name!r} has the level {listing(map(label, unseen))}, which the fit did not see. It saw "
        f"{listing(map(label, known))}. Recode these rows or leave them out."
    )


def read_identifiers(name: str, raw: pd.Series) -> Floats:
    """Codes in order of first appearance, so that the kind of identifier does not matter."""
    codes, values = _distinct(name, raw, times_allowed=True)
    merged = pd.factorize(np.array(_one_spelling(name, list(map(label, values))), dtype=object))[0]
    return np.r_[merged, np.nan][codes]


def _level_key(value: Any) -> tuple[str, bool]:
    return key(value), label(value).casefold() in _TRUTH


def _holds_numbers(raw: pd.Series) -> bool:
    return raw.dtype.kind in "biuf"


def _distinct(name: str, raw: pd.Series, *, times_allowed: bool = False) -> tuple[Ints, list[Any]]:
    """Each row's code among the distinct values. Missing and blank values get -1."""
    try:
        codes, found = pd.factorize(raw)
    except (TypeError, NotImplementedError):
        raise CMCError(
            f"{name!r} holds lists or other objects. Give one value in a cell."
        ) from None
    values = list(found)
    if not times_allowed and any(isinstance(value, _TIMES) for value in values):
        raise _dates(name, values)
    present = np.array([value == value and label(value) != "" for value in values], dtype=bool)
    renumbered = np.r_[np.where(present, present.cumsum() - 1, -1), -1]
    return renumbered[codes], [value for value, kept in zip(values, present, strict=True) if kept]


def _to_number(value: Any) -> float | None:
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    return float(label(value)) if _NUMBER.fullmatch(label(value)) else None


def _refuse_spoilt_numbers(name: str, texts: list[str], numbers: list[float | None]) -> None:
    words = [text for text, number in zip(texts, numbers, strict=True) if number is None]
    if not words:
        return
    if 2 * sum(bool(_DATE.fullmatch(text)) for text in words) > len(texts):
        raise _dates(name, words)
    pattern = _WITH_UNIT if len(texts) > _FEW_LEVELS else _WITH_COMMA
    numeric = len(texts) - len(words) + sum(bool(pattern.fullmatch(text)) for text in words)
    if 2 * numeric >= len(texts):
        raise _not_numbers(name, words, f" If these are categories, write C({_quoted(name)}).")
    if marks := [text for text in words if text.casefold() in _MISSING_MARKS]:
        raise CMCError(
            f"{name!r} has the label {listing(marks)}, which looks like a missing value. Set it to "
            f"NaN, or write C({_quoted(name)}) to keep it as a level."
        )


def _one_spelling(name: str, texts: list[str]) -> list[str]:
    """Merge yes/no in any case. Other labels that differ only in case may be distinct."""
    spellings = defaultdict(set)
    is_yes_no = all(key(text) in ("0", "1") for text in texts)
    meanings = [key(text) if is_yes_no else " ".join(text.casefold().split()) for text in texts]
    for meaning, text in zip(meanings, texts, strict=True):
        spellings[meaning].add(text)
    for variants in spellings.values():
        if len(variants) > 1 and not is_yes_no:
            raise CMCError(
                f"{name!r} spells one label in several ways: {listing(sorted(variants))}. "
                "Make them the same, or rename them if they differ."
            )
    return [min(spellings[meaning]) for meaning in meanings]


def _categorical(raw: pd.Series, codes: Ints, labels: list[Any]) -> pd.Series:
    """Sort the levels, so that their order in the data does not matter, unless they have one."""
    ordered = is_categorical(raw) and bool(raw.cat.ordered)
    if ordered:
        places = {key(level): place for place, level in enumerate(raw.cat.categories)}
        levels = sorted(set(labels), key=lambda level: places[key(level)])
    elif all(_to_number(level) is not None for level in labels):
        levels = sorted(set(labels), key=lambda level: (float(level), level))
    else:
        levels = sorted(set(labels), key=lambda level: (level.casefold(), level))
    code_of = {level: code for code, level in enumerate(levels)}
    recoded = np.array([*(code_of[level] for level in labels), -1])[codes]
    dtype = pd.CategoricalDtype(pd.Index(levels, dtype=object), ordered)
    return pd.Series(pd.Categorical.from_codes(recoded, dtype=dtype), index=raw.index)


def _not_numbers(name: str, values: list[Any], alternative: str = "") -> CMCError:
    return CMCError(
        f"{name!r} should hold numbers, but has values such as {listing(values, most=5)}. Correct "
        "them or set them to NaN; pandas.read_csv takes decimal= and na_values=." + alternative
    )


def _dates(name: str, values: list[Any]) -> CMCError:
    return CMCError(
        f"{name!r} holds dates or times, such as {listing(values[:2])}. Turn it into a number, "
        "such as the year, an age or the days since the study began, or leave it out."
    )


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"
