"""What a cell's text stands for, and text that is not the category it seems to be."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.errors import CMCError, listing

_TRUTH = {"yes": "1", "true": "1", "no": "0", "false": "0"}
# A category with more levels than this, all of them numbers, is a measurement.
MOST_NUMERIC_LEVELS = 15
_VALUE_LABELS = (
    " If these are value labels on some of its numbers, read the file with "
    "convert_categoricals=False, and set any codes for missing values to NaN."
)
_PADDING = " \t\r\n\u00a0\u200b\ufeff\0"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf", re.IGNORECASE)
_FIRST_NUMBER = re.compile(r"(^-)?\d+(\.\d+)?")
_BEYOND_LIMIT = re.compile(r"[<>≤≥]=?\s*[-+]?\.?\d.*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}([ T].*)?|"
    rf"(\d\d?[-/ ]?{_MONTH}|{_MONTH} \d\d?,?)[-/ ]?\d\d+.*",
    re.IGNORECASE,
)
# The more distinct values a column has, the less it takes to see spoilt numbers in them.
_NUMBER_LIKE = [
    (30, re.compile(r"[<>≤≥=~$€£\s]*[-+\u2212]?\d.*")),
    (10, re.compile(r"[<>≤≥=~$€£\s]*[-+\u2212]?\d[\d.,\s]*(%|[^\W\d]{1,6}(/\w{1,3})?)?")),
    (0, re.compile(r"[-+]?[\d. ]*\d,\d[\d,.]*")),
]


def label(value: Any) -> str:
    """The text that stands for a value: 1, 1.0, "1.0" and " 1" all give "1"."""
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real | Decimal):
        return str(float(value)).removesuffix(".0")
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip(_PADDING)
    return text.split(".")[0] if re.fullmatch(r"-?\d+\.0*", text) else text


def decode(name: str, value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise CMCError(
            f"{name!r} holds bytes that are not UTF-8, such as {value!r}. Pass the file's "
            "encoding= when you read it, as in pandas.read_sas(path, encoding='cp1252')."
        ) from None


def key(value: Any) -> str:
    """Values with the same key mean the same: "Yes", True and 1.0 all give "1"."""
    text = label(value)
    return _TRUTH.get(text.casefold(), text)


def is_yes_or_no(value: Any) -> bool:
    return label(value).casefold() in _TRUTH


def to_number(value: Any) -> float | None:
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    return float(label(value)) if _NUMBER.fullmatch(label(value)) else None


def merge_yes_and_no(texts: list[str]) -> list[str]:
    """Give a column of yes and no, or true and false, one spelling of each."""
    if not all(key(text) in ("0", "1") for text in texts):
        return texts
    spelling = {key(text): text for text in sorted(texts, reverse=True)}
    return [spelling[key(text)] for text in texts]


def refuse_two_spellings(name: str, texts: list[str]) -> None:
    """Labels that differ only in case or padding may be one level or two."""
    spellings = defaultdict(set)
    for text in texts:
        folded = unicodedata.normalize("NFKC", key(text)).casefold()
        spellings[" ".join(folded.split()).lstrip("0").rstrip(".")].add(text)
    for variants in spellings.values():
        if len(variants - {"."}) > 1:
            raise CMCError(
                f"{name!r} spells one label in several ways: {listing(sorted(variants))}. "
                "Make them the same, or rename them if they differ."
            )


def is_in_text_order(levels: list[str]) -> bool:
    """Whether labels that each hold a number were sorted as text, as in 1, 10, 2."""
    found = [_FIRST_NUMBER.search(level) for level in levels]
    numbers = [float(match[0]) for match in found if match]
    if len(numbers) < len(levels) or sorted(numbers) in (numbers, numbers[::-1]):
        return False
    # Labels with different words before their numbers, as in A2 and B1, may have any order.
    openings = {match.string[: match.start()].strip("<>=≤≥ ") for match in found if match}
    return len(openings) == 1 and sorted(levels) in (levels, levels[::-1])


def refuse_spoilt_numbers(name: str, texts: list[str], alternative: str) -> None:
    """Refuse dates, and numbers with units, commas or words among them."""
    words = [text for text in texts if to_number(text) is None]
    if 2 * sum(bool(_DATE.fullmatch(text)) for text in words) > len(texts):
        raise holds_dates(name, words)
    pattern = next(pattern for fewest, pattern in _NUMBER_LIKE if len(texts) >= fewest)
    plain_words = [text for text in words if not pattern.fullmatch(text)]
    if words and 2 * len(plain_words) <= len(texts):
        is_measured = len(texts) > MOST_NUMERIC_LEVELS and any(map(_BEYOND_LIMIT.fullmatch, words))
        raise not_numbers(name, words, "" if is_measured else alternative)


def not_numbers(name: str, words: list[str], alternative: str = "") -> CMCError:
    bounds = [word for word in words if _BEYOND_LIMIT.fullmatch(word)]
    others = [word for word in words if not _BEYOND_LIMIT.fullmatch(word)]
    message = f"{name!r} should hold numbers, but has values such as {listing(words, most=5)}."
    if others:
        message += (
            f" Correct those like {others[0]!r}, or set them to NaN if they stand for no value; "
            "pandas.read_csv takes decimal= and na_values=."
        )
    if bounds:
        message += (
            f" A value like {bounds[0]!r} is not missing, and to drop it would bias the result. "
            "Put the limit in its place, as with "
            f"pandas.to_numeric(df[{name!r}].astype(str).str.lstrip('<>=≤≥ '))."
        )
    return CMCError(message + alternative)


def holds_dates(name: str, values: Sequence[Any]) -> CMCError:
    return CMCError(
        f"{name!r} holds dates or times, such as {listing(values[:2])}. Make a column of numbers "
        "from it, such as the year, an age or the days since the study began, or leave it out. A "
        "length of time is (end - start).dt.days, once pandas.to_datetime has read any text."
    )


class UnseenLevelError(CMCError):
    """New data have a level that a model lacks."""


def unseen_levels(name: str, unseen: Sequence[Any], known: Any) -> CMCError:
    return UnseenLevelError(
        f"{name!r} has the level {listing(map(label, unseen))}, which the fit did not see. It saw "
        f"{listing(map(label, known), most=20)}. Recode these rows or leave them out."
    )


def advice(raw: pd.Series) -> str:
    """read_stata and read_spss give a category of numbers and text where only some have labels."""
    mixed = raw.dtype == "category" and raw.cat.categories.inferred_type.startswith("mixed")
    return _VALUE_LABELS if mixed else ""
