"""What stands for a missing value: a word for one, or a customary number apart from the rest.

`missing_levels` finds them among a few levels, and `refuse_codes` among measurements.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.data.formula.expressions import Expression
from cmcstats.data.read.labels import MOST_NUMERIC_LEVELS, label, to_number
from cmcstats.data.read.numbers import columns_outside
from cmcstats.errors import CMCError, listing, quoted

# What programs write for an empty cell. Unlike "Unknown", none is a covariate's level.
_MARKS = {".", "n/a", "#n/a", "nan", "<na>", "null", "'--"}
_NON_ANSWER = re.compile(
    r"\?+|\W*(-?\d+\W*)?"
    r"(do(n.?t| not) know|dk|refus(ed|al)|(refused|declined?|prefer not) to \w+|missing( data)?|na|"
    r"unk(nown)?|un(available|reported|recorded|specified)|no (answer|response|data|information)|"
    r"(data )?not ?(applicable|answered|asked|stated|known|recorded|ascertained|available|reported|"
    r"evaluated|evaluable|assessed|collected|specified|documented))"
    r"(\W*|\s*(/|,|\(|or ).*)",
    re.IGNORECASE,
)
_HIGH = [
    *(77, 88, 96, 97, 98, 99),
    *(int(digit * length) for digit in "123456789" for length in range(3, 10)),
    *(10**length - short for length in range(3, 10) for short in range(2, 10)),
    *(round(10**length - step, 2) for length in range(2, 7) for step in (0.1, 0.01)),
]
# Single precision rounds the longest: 99999999 is stored as 1e8.
_HIGH += [float(np.float32(code)) for code in _HIGH if code > 2**24]
_CODES = np.unique([*_HIGH, *np.negative(_HIGH), *range(-9, 0)])
# A single digit is a code only beside a short scale.
_LEVEL_CODES = frozenset([*_CODES.tolist(), 7, 8, 9])
_RARE = 0.05
_NONE: frozenset[float] = frozenset()
_LEAST_OTHERS = 10
# This many people at one lone value are no tail of a distribution.
_SPIKE = 5
# A -1 beside 0 and 1 may be the end of a scale, and so may a 96 beside 95.
_LEAST_GAP = 3


def is_missing_word(text: str) -> bool:
    """Whether the text means no answer, as "n/a", "Don't know" and "[Not Available]" do."""
    return text.casefold() in _MARKS or bool(_NON_ANSWER.fullmatch(text.replace("_", " ")))


def missing_levels(counts: Mapping[str, int]) -> list[str]:
    """The levels that stand for a missing value, such as "Unknown", or a 9 beside 1 to 5."""
    numbers = {level: n for level in counts if (n := to_number(level)) is not None}
    words = [level for level in counts if level not in numbers and not is_missing_word(level)]
    values = set(numbers.values())
    scale = _scale(values, has_words=bool(words))
    n_negative = sum(counts[level] for level, number in numbers.items() if number < 0)
    if scale == {-1, 0, 1} and n_negative < _RARE * sum(counts.values()):
        scale = {0, 1}
    codes = values - scale if len(scale) + len(words) >= 2 else set()
    return [level for level in counts if numbers.get(level) in codes or is_missing_word(level)]


def missing_values(column: pd.Series) -> list[str]:
    """The labels of a column's values that stand for a missing one.

    The column may hold amounts, so a number such as 8 is a code only beside yes and no.
    """
    found = column.value_counts().sort_index()
    if column.dtype != "category" and len(found) > MOST_NUMERIC_LEVELS:
        return []
    counts = {label(value): n for value, n in found.items() if n}
    codes = missing_levels(counts)
    is_yes_or_no = counts.keys() - codes in ({"0", "1"}, {"1", "2"})
    return codes if is_yes_or_no else [code for code in codes if is_missing_word(code)]


def stray_numbers(levels: Sequence[str]) -> list[str]:
    """The bare numbers among ordered labels that are not in their own place on the scale."""
    places = enumerate(levels)
    return [level for place, level in places if to_number(level) not in (None, place, place + 1)]


def refuse_missing_marks(name: str, texts: list[str], alternative: str = "") -> None:
    if marks := [text for text in texts if text.casefold() in _MARKS]:
        raise CMCError(
            f"{name!r} has the label {listing(marks)}, which looks like a missing value. Set it to "
            f"NaN.{alternative}"
        )


def _scale(values: set[float], *, has_words: bool) -> set[float]:
    """The longest run of consecutive values that holds every value that cannot be a code.

    With no such run, it is all the values.
    """
    real = values - _LEVEL_CODES
    if has_words and not real:
        return set()
    ordered = np.sort(list(values))
    runs = [set(run) for run in np.split(ordered, np.flatnonzero(np.diff(ordered) != 1) + 1)]
    return max((run for run in runs if real <= run), key=len, default=values)


@dataclass(frozen=True)
class ValueRange:
    """A column's real values: their ends and lowest tenth, and their typical spacing."""

    low: float
    tenth: float
    high: float
    step: float
    is_whole: bool

    @classmethod
    def of(cls, values: Floats) -> "ValueRange":
        """Describe the `values`, which must be sorted."""
        steps = np.diff(values)
        is_whole = (values == np.floor(values)).mean() > 0.5
        place, part = divmod(0.1 * (len(values) - 1), 1)
        tenth = values[int(place)] + part * steps[int(place)]
        return cls(values[0], float(tenth), values[-1], np.median(steps[steps > 0]), bool(is_whole))

    def are_far(self, codes: Floats, share: float = 1.0) -> Mask:
        """Which `codes` lie beyond the real values by over a `share` of their range and two steps.

        A negative code need not lie so far out, where no real value is negative.
        """
        gap = np.maximum(codes - self.high, self.low - codes)
        is_far = gap > max(share * (self.high - self.low), 2 * self.step)
        is_impossible = (codes < 0) & (self.low >= 0) & (gap > self.tenth - self.low)
        return (gap >= _LEAST_GAP) & (is_far | is_impossible)


def refuse_codes(
    name: str, values: Floats, remedy: str, real: frozenset = _NONE
) -> ValueRange | None:
    """Check a column, and describe it for new data. `real` values are known to be no codes."""
    values = np.sort(values[~np.isnan(values)])
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf))
    distinct = values[starts]
    counts = np.diff(starts, append=len(values))
    codes = np.setdiff1d(_CODES, list(real))
    is_code = np.zeros(len(distinct), dtype=bool)
    places = distinct.searchsorted(codes)
    is_code[places[places < distinct.searchsorted(codes, "right")]] = True
    plain = np.flatnonzero(~is_code)
    if len(plain) < 2 or counts[plain].sum() < _LEAST_OTHERS:
        return None
    # Work outwards, since an age of 99 is real beside one of 98, and 999 is then judged by both.
    first = plain[0]
    last = plain[-1]
    for step, ends in ((1, range(last + 1, len(distinct))), (-1, range(first - 1, -1, -1))):
        for place in ends:
            usual = ValueRange.of(values[(values >= distinct[first]) & (values <= distinct[last])])
            # A spike, or a whole number among decimals, need not lie so far out.
            if counts[place] >= _SPIKE:
                share = 0.2
            elif usual.is_whole:
                share = 1.0
            else:
                share = 0.5
            if usual.are_far(distinct[[place]], share).item():
                raise _looks_like_a_code(name, list(distinct[place::step]), values, usual, remedy)
            first = min(first, place)
            last = max(last, place)
    return ValueRange.of(values)


@dataclass(frozen=True)
class CodeGuard:
    """The `usual` values of a formula's numeric columns, and those its terms know as `real`."""

    usual: dict[str, ValueRange]
    real: dict[str, frozenset]

    @classmethod
    def learn(
        cls, terms: list[Expression], columns: dict[str, pd.Series], known: dict[str, frozenset]
    ) -> "CodeGuard":
        """Refuse codes in the fit's own data. Some columns have values that are `known` as real."""
        vouched = {name for term in terms for name in term.vouched}
        real = {name: known.get(name, _NONE) for name in columns}
        for term in terms:
            real |= {name: real[name] | term.numbers for name in term.columns if name in real}
        usual = {}
        for name, column in columns.items():
            if name in vouched:
                continue
            value_range = refuse_codes(name, column.to_numpy(), in_formula(name), real[name])
            if value_range is not None:
                usual[name] = value_range
        return cls(usual, real)

    def check(self, data: pd.DataFrame) -> None:
        """Judge new data by the fit's values, so that a person's company does not matter."""
        ranges = {name: (usual.low, usual.high) for name, usual in self.usual.items()}
        for name, values in columns_outside(data, ranges).items():
            usual = self.usual[name]
            beyond = values[(values < usual.low) | (values > usual.high)]
            codes = np.setdiff1d(np.intersect1d(beyond, _CODES), list(self.real[name]))
            if len(found := codes[usual.are_far(codes)]):
                raise _looks_like_a_code(name, list(found), values, usual, in_formula(name))


def in_formula(name: str) -> str:
    return f"write I({quoted(name)}) in the formula"


def _looks_like_a_code(
    name: str, codes: list[float], values: Floats, usual: ValueRange, remedy: str
) -> CMCError:
    return CMCError(
        f"{name!r} has the value {listing(map(label, codes))} in {np.isin(values, codes).sum()} of "
        f"{len(values)} rows, far outside its other values ({usual.low:g} to {usual.high:g}). "
        f"That looks like a code for a missing value: set it to NaN. If it is real, {remedy}."
    )
