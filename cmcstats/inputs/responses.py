"""The treatment and the outcome: which level counts as 1, at the fit and in new data."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress, count, repeat
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.errors import CMCError, listing
from cmcstats.inputs.codes import in_formula
from cmcstats.inputs.columns import is_categorical, read_column, read_like, read_numbers
from cmcstats.inputs.expressions import Expression
from cmcstats.inputs.frames import Frame
from cmcstats.inputs.labels import (
    MOST_NUMERIC_LEVELS,
    advice,
    are_stray,
    is_non_answer,
    key,
    label,
    to_number,
    unseen_levels,
)
from cmcstats.inputs.numbers import SMALLEST, as_fractions, common_denominator, constant_as_typed
from cmcstats.inputs.options import Options
from cmcstats.inputs.possible import Limits, refuse_outside
from cmcstats.inputs.terms import check_matches, check_varies, depends_on_other_rows

MOST_ARMS = 10
_MISSING_CODES = {sign * code for code in (7, 8, 9, 77, 88, 97, 98, 99, 999) for sign in (1, -1)}


@dataclass(frozen=True)
class Response:
    """The first `n_coded` of the `levels` are coded from 0, and any others are left out.

    Numbers have none. Ordered levels are all scored, from 1. `limits` are as the caller gave.
    """

    expression: Expression
    levels: tuple[str, ...]
    dtypes: dict[str, Any]
    needs_other_rows: bool
    is_ordered: bool = False
    limits: Limits | None = None
    denominator: int | None = None
    n_coded: int = 2

    @property
    def name(self) -> str:
        return self.expression.name

    @property
    def arm_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name} = {level}" for level in self.levels[: self.n_coded])

    @property
    def typed_levels(self) -> list[Any]:
        """The coded levels, as numbers where the data hold numbers."""
        levels, dtype = list(self.levels[: self.n_coded]), next(iter(self.dtypes.values()))
        is_text = getattr(getattr(dtype, "categories", None), "dtype", dtype).kind not in "iuf"
        numbers = [to_number(level) for level in levels]
        if None in numbers or (self.expression.is_column and is_text):
            return levels
        return [int(n) if n is not None and n.is_integer() else n for n in numbers]

    def code(self, values: pd.Series) -> Floats:
        """Numbers, or codes from 0. NaN marks a missing value or a level that is left out."""
        if not self.levels:
            numbers = read_numbers(self.name, values).to_numpy()
            if self.denominator is not None:
                numbers = as_fractions(numbers, self.denominator)
            if self.limits is not None:
                refuse_outside(self.name, numbers, self.limits)
            return numbers
        codes, found = pd.factorize(values)
        scores = count(1) if self.is_ordered else chain(range(self.n_coded), repeat(np.nan))
        known = dict(zip(map(key, self.levels), scores, strict=False))
        if unseen := [value for value in found if key(value) not in known]:
            raise unseen_levels(self.name, unseen, self.levels)
        return np.array([*(known[key(value)] for value in found), np.nan], dtype=float)[codes]

    def read(self, frame: Frame) -> Floats:
        """Code new data."""
        if self.needs_other_rows:
            raise CMCError(
                f"The term {self.name} depends on the other rows, so it would mean something else "
                "in new data. Compute it as a column, and fit again."
            )
        raw = frame.select(self.expression.columns)
        if self.expression.is_column:
            sources = read_sources(self.expression, raw, text_as_labels=bool(self.levels))
        else:
            sources = pd.DataFrame({n: read_like(n, raw[n], t) for n, t in self.dtypes.items()})
        complete = sources.notna().all(axis=1).to_numpy()
        coded = np.full(len(frame), np.nan)
        if complete.any():
            coded[complete] = self.code(self.expression.evaluate(sources[complete]).iloc[:, 0])
        return coded


def read_sources(
    expression: Expression, frame: pd.DataFrame, *, text_as_labels: bool
) -> pd.DataFrame:
    """The columns behind a response. `text_as_labels` applies where it is a plain column."""
    plain = expression.is_column
    labelled = set(expression.columns) if plain and text_as_labels else expression.labelled
    read = partial(read_column, is_response=plain)
    columns = {n: read(n, frame[n], text_as_labels=n in labelled) for n in expression.columns}
    return pd.DataFrame(columns)


def learn_treatment(
    expression: Expression, data: pd.DataFrame, frame: Frame, treated: Any, control: Any
) -> tuple[Response, Floats]:
    values, needs_other_rows = learn_values(expression, data, frame)
    counts = count_levels(values)
    found = f"The treatment {expression.name!r} has {describe_levels(counts)}."
    if len(counts) < 2:
        raise CMCError(
            f"{found} Two levels are needed: check the data, subset= and missing values."
        )
    one, zero = (
        pick_level("treated", treated, counts, found),
        pick_level("control", control, counts, found),
    )
    if len(counts) > 2 and (one is None or zero is None):
        levels = _every_arm(expression.name, counts, found, zero)
        dtypes = dict(data.dtypes)
        response = Response(expression, levels, dtypes, needs_other_rows, n_coded=len(levels))
        return response, response.code(values)
    if one is None and zero is None:
        one = _self_evident(counts)
        if one is None:
            raise CMCError(f"{found} Say which is the treatment with treated=.")
    if one == zero:
        raise CMCError(f"{found} treated= and control= must differ.")
    rest = [level for level in counts if level not in (zero, one)]
    zero, one = (rest.pop() if level is None else level for level in (zero, one))
    response = Response(expression, (zero, one, *rest), dict(data.dtypes), needs_other_rows)
    return response, response.code(values)


def _every_arm(name: str, counts: dict[str, int], found: str, control: str | None) -> tuple:
    """The levels of a treatment that has more than two, with the control first."""
    numbers, pick_two = [to_number(level) for level in counts], "two with treated= and control="
    if len(counts) > MOST_ARMS:
        remedy = "Merge some" if None in numbers else "Cut it into a few, as with pandas.cut"
        raise CMCError(f"{found} The limit is {MOST_ARMS} arms. {remedy}, or pick {pick_two}.")
    if control is None:
        raise CMCError(
            f"{found} Give control= alone to compare every arm with that one. Or pick "
            f"{pick_two}; the rest are left out."
        )
    is_code = [is_non_answer(level) for level in counts]
    if None not in numbers:
        values = np.array(numbers, dtype=float)
        is_code = (are_survey_codes(values) & ((values < 0) | (values > MOST_ARMS))).tolist()
    if codes := [level for level in compress(counts, is_code) if level != control]:
        raise CMCError(
            f"{found} {listing(codes)} looks like a missing value, and would count as an arm. Set "
            f"it to NaN in {name!r} or, if it is real, rename it."
        )
    return control, *(level for level in counts if level != control)


def learn_outcome(
    expression: Expression, data: pd.DataFrame, frame: Frame, options: Options
) -> tuple[Response, Floats]:
    values, needs_other_rows = learn_values(expression, data, frame)
    levels: tuple[str, ...] = ()
    event, is_ordered = options.event, False
    if values.nunique() <= 2 or event is not None:
        levels = _outcome_levels(expression.name, count_levels(values), event)
    elif levels := _ordered_levels(expression, values, frame):
        is_ordered = True
    elif is_categorical(values) and not all(key(v).lstrip("-").isdigit() for v in values.unique()):
        raise CMCError(
            f"The outcome {expression.name!r} has {describe_levels(count_levels(values))}. It must "
            f"be a number or have two levels, as in I({expression.name} == 'level'). If the levels "
            "have an order, give it with pandas.Categorical(..., categories=[...], ordered=True)."
            + advice(frame[next(iter(expression.columns))])
        )
    response = Response(expression, levels, dict(data.dtypes), needs_other_rows, is_ordered)
    if not levels:
        denominator = common_denominator(response.code(values))
        response = replace(response, limits=options.limits, denominator=denominator)
    y = response.code(values)
    if np.ptp(y) < SMALLEST:
        raise CMCError(
            f"The outcome {expression.name!r} spans {np.ptp(y):g}; the limit is {SMALLEST:g}. "
            "Rescale it."
        )
    if not (expression.vouched or is_ordered) and (codes := _missing_codes(y)):
        raise CMCError(
            f"The outcome {expression.name!r} has {describe_levels(count_levels(values))}. "
            f"{listing(map(label, codes))} looks like a code for a missing value: set it to NaN. "
            f"If it is real, {in_formula(next(iter(expression.columns)))}."
        )
    return response, y


def _ordered_levels(expression: Expression, values: pd.Series, frame: Frame) -> tuple[str, ...]:
    """All the levels of an ordered category, with those that nobody in the fit has."""
    if not (is_categorical(values) and values.cat.ordered):
        return ()
    raw = frame[next(iter(expression.columns))] if expression.is_column else values
    levels = [label(level) for level in raw.cat.categories]
    if len(levels) > MOST_NUMERIC_LEVELS and all(to_number(level) is not None for level in levels):
        return ()
    used = {key(level) for level in values.unique()}
    if None in (numbers := [to_number(level) for level in levels]):
        is_code = np.array([is_non_answer(level) for level in levels]) | are_stray(levels)
    else:
        is_code = are_survey_codes(np.array(numbers, dtype=float))
    if codes := [level for level in compress(levels, is_code) if key(level) in used]:
        raise CMCError(
            f"The outcome {expression.name!r} has the ordered level {listing(codes)}, which looks "
            "like a missing value and has no place on the scale. Set it to NaN or, if it is real, "
            "rename it."
        )
    return tuple(level for level, code in zip(levels, is_code, strict=True) if not code)


def are_survey_codes(levels: Floats) -> Mask:
    """As 8 and 9 are, apart from a scale of 1, 2, 3, 4, 5."""
    scale = np.sort(levels[~np.isin(levels, list(_MISSING_CODES))])
    runs = np.split(np.sort(levels), np.flatnonzero(np.diff(np.sort(levels)) != 1) + 1)
    longest = max(runs, key=len)
    return ~np.isin(levels, longest) & np.isin(scale, longest).all()


def _missing_codes(y: Floats) -> list[float]:
    """Survey codes beside an outcome that is otherwise 0/1 or 1/2."""
    if len(values := pd.unique(y)) > len(_MISSING_CODES) + 3:
        return []
    found = set(values.tolist())
    codes = found & (_MISSING_CODES | ({-1} if (y == -1).mean() < 0.05 else set()))
    return sorted(codes) if found - codes in ({0, 1}, {1, 2}) else []


def _outcome_levels(name: str, counts: dict[str, int], event: Any) -> tuple[str, str]:
    found = f"The outcome {name!r} has {describe_levels(counts)}."
    if len(counts) == 1:
        raise CMCError(f"{found} A constant outcome shows no effect: check the data and subset=.")
    if len(counts) > 2:
        raise CMCError(f"{found} event= needs two levels: recode it, or write I({name} == level).")
    one = _self_evident(counts) if event is None else pick_level("event", event, counts, found)
    if one is None:
        raise CMCError(f"{found} Say which is the event with event=.")
    return next(level for level in counts if level != one), one


def learn_values(
    expression: Expression, data: pd.DataFrame, frame: Frame
) -> tuple[pd.Series, bool]:
    check_matches(expression, data, frame)
    values = expression.learn(data)
    if values.shape[1] != 1:
        raise CMCError(f"The outcome and the treatment need one column, unlike {expression.name}.")
    check_varies(expression, data, values, frame)
    return values.iloc[:, 0], depends_on_other_rows(expression, data, values)


def count_levels(values: pd.Series) -> dict[str, int]:
    counts = values.value_counts().sort_index()
    return {label(level): int(n) for level, n in counts.items() if n}


def describe_levels(counts: dict[str, int]) -> str:
    shown = ", ".join(f"{level!r} ({n} rows)" for level, n in list(counts.items())[:8])
    if len(counts) == 1:
        return f"only the level {shown}"
    return f"{len(counts)} levels: {shown}{', ...' if len(counts) > 8 else ''}"


def pick_level(option: str, wanted: Any, counts: dict[str, int], found: str) -> str | None:
    if wanted is None:
        return None
    for level in counts:
        if key(level) == key(constant_as_typed(wanted)):
            return level
    raise CMCError(f"{found} {option}={wanted!r} is not among them.")


def _self_evident(counts: dict[str, int]) -> str | None:
    """The level that means 1, in 0/1, yes/no or true/false."""
    keys = {key(level): level for level in counts}
    return keys["1"] if set(keys) == {"0", "1"} else None
