"""The treatment and the outcome: which level counts as 1, at the fit and in new data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.encoding.encoder import Computed
from cmcstats.data.formula.expressions import Expression
from cmcstats.data.formula.terms import (
    check_matches,
    check_varies,
    depends_on_other_rows,
    refuse_hidden_codes,
)
from cmcstats.data.options import Options
from cmcstats.data.read.codes import (
    in_formula,
    is_missing_word,
    missing_levels,
    missing_values,
    stray_numbers,
)
from cmcstats.data.read.columns import (
    all_levels,
    is_categorical,
    read_column,
    read_like,
    read_numbers,
    read_operand,
)
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.labels import (
    MOST_NUMERIC_LEVELS,
    advice,
    is_in_text_order,
    key,
    label,
    to_number,
    unseen_levels,
)
from cmcstats.data.read.numbers import SMALLEST, as_fractions, common_denominator, constant_as_typed
from cmcstats.data.study import ARMS, CONTROL, Pair
from cmcstats.data.support import Limits, refuse_outside
from cmcstats.errors import CMCError, echo, listing

MOST_ARMS = 10


@dataclass(frozen=True)
class Response:
    """How an outcome or a treatment is coded.

    The first `n_coded` of the `levels` are coded from 0, and any others are left out.

    Numbers have none. Ordered levels are all scored, from 1. `limits` are as the caller gave.
    """

    expression: Expression | Computed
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
        levels = list(self.levels[: self.n_coded])
        dtype = next(iter(self.dtypes.values()))
        if isinstance(dtype, pd.CategoricalDtype):
            dtype = dtype.categories.dtype
        is_text = dtype.kind not in "iuf"
        numbers = [to_number(level) for level in levels]
        if None in numbers or (self.expression.is_column and is_text):
            return levels
        return [int(n) if n is not None and n.is_integer() else n for n in numbers]

    def pair_of(self, treated: Any, control: Any) -> Pair:
        """The codes of two of a treatment's levels. By default the `control` is the first."""
        levels = self.typed_levels
        codes = {key(level): code for code, level in enumerate(levels)}
        wanted = [levels[CONTROL] if control is None else control, treated]
        for name, level in zip(ARMS, wanted, strict=True):
            if key(constant_as_typed(level)) not in codes:
                raise CMCError(f"{name}={echo(level)} is not among the arms {listing(levels, 10)}.")
        first, second = (codes[key(constant_as_typed(level))] for level in wanted)
        if first == second:
            raise CMCError(f"treated= and control= must differ, but both are {echo(treated)}.")
        return first, second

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
        known: dict[str, float] = {}
        for place, level in enumerate(self.levels):
            if self.is_ordered:
                known[key(level)] = place + 1
            else:
                known[key(level)] = place if place < self.n_coded else np.nan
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
        known = self.expression.is_known(sources)
        coded = np.full(len(frame), np.nan)
        if known.any():
            coded[known] = self.code(self.expression.evaluate(sources[known]).iloc[:, 0])
        return coded


def read_sources(
    expression: Expression | Computed, frame: pd.DataFrame, *, text_as_labels: bool
) -> pd.DataFrame:
    """The columns behind a response. `text_as_labels` applies where it is a plain column."""
    if expression.is_column:
        [name] = expression.columns
        column = read_column(name, frame[name], text_as_labels=text_as_labels, is_response=True)
        return column.to_frame(name)
    labelled = expression.labelled
    columns = {
        n: read_operand(n, frame[n], text_as_labels=n in labelled) for n in expression.columns
    }
    return pd.DataFrame(columns)


def learn_treatment(
    expression: Expression, data: pd.DataFrame, frame: Frame, treated: Any, control: Any
) -> tuple[Response, Floats]:
    """The treatment's coding, and each row's arm, which is NaN for a level that is left out."""
    values, needs_other_rows = learn_values(expression, data, frame)
    counts = count_levels(values)
    found = f"The treatment {expression.name!r} has {describe_levels(counts)}."
    if len(counts) < 2:
        raise CMCError(
            f"{found} Two levels are needed: check the data, subset= and missing values."
        )
    one = pick_level("treated", treated, counts, found)
    zero = pick_level("control", control, counts, found)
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
    if zero is None:
        zero = rest.pop()
    if one is None:
        one = rest.pop()
    response = Response(expression, (zero, one, *rest), dict(data.dtypes), needs_other_rows)
    return response, response.code(values)


def learn_dose(expression: Expression, data: pd.DataFrame, frame: Frame) -> Response:
    """The coding of a treatment that is a number. It has no levels, and so one arm."""
    values, needs_other_rows = learn_values(expression, data, frame)
    if is_categorical(values) and any(to_number(label(v)) is None for v in values.unique()):
        raise CMCError(
            f"dose=True needs a number, but {expression.name!r} has "
            f"{describe_levels(count_levels(values))}."
            + advice(frame[next(iter(expression.columns))])
        )
    return Response(expression, (), dict(data.dtypes), needs_other_rows, n_coded=1)


def _every_arm(name: str, counts: dict[str, int], found: str, control: str | None) -> tuple:
    """The levels of a treatment that has more than two, with the control first."""
    numbers = [to_number(level) for level in counts]
    pick_two = "two with treated= and control="
    if len(counts) > MOST_ARMS:
        remedy = "Merge some" if None in numbers else "Pass dose=True, cut it with pandas.cut"
        raise CMCError(f"{found} The limit is {MOST_ARMS} arms. {remedy}, or pick {pick_two}.")
    if control is None:
        raise CMCError(
            f"{found} Give control= alone to compare every arm with that one. Or pick "
            f"{pick_two}; the rest are left out."
        )
    if codes := [level for level in missing_levels(counts) if level != control]:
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
    event = options.event
    is_ordered = False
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
    if not (expression.vouched or is_ordered) and (codes := missing_values(pd.Series(y))):
        raise CMCError(
            f"The outcome {expression.name!r} has {describe_levels(count_levels(values))}. "
            f"{listing(codes)} looks like a code for a missing value: set it to NaN. "
            f"If it is real, {in_formula(next(iter(expression.columns)))}."
        )
    return response, y


def _ordered_levels(expression: Expression, values: pd.Series, frame: Frame) -> tuple[str, ...]:
    """All the levels of an ordered category, with those that nobody in the fit has."""
    if not (is_categorical(values) and values.cat.ordered):
        return ()
    name = expression.name
    levels = all_levels(name, frame[name] if expression.is_column else values)
    scale = [level for level in levels if not is_missing_word(level)]
    are_numbers = all(to_number(level) is not None for level in scale)
    used = {key(level): n for level, n in count_levels(values).items()}
    counts = {level: used.get(key(level), 0) for level in levels}
    if are_numbers and len(scale) > MOST_NUMERIC_LEVELS:
        return ()
    if is_in_text_order(scale):
        raise CMCError(
            f"The outcome {name!r} has its levels in the order of text, and not of their numbers: "
            f"{listing(scale)}. Give the order with pandas.Categorical(..., categories=[...], "
            "ordered=True) or, if this one is right, rename them."
        )
    if are_numbers:
        codes = missing_levels(counts)
    else:
        codes = [*filter(is_missing_word, levels), *stray_numbers(scale)]
    if held := [level for level in codes if counts[level]]:
        raise CMCError(
            f"The outcome {name!r} has the ordered level {listing(held)}, which looks like a "
            "missing value and has no place on the scale. Set it to NaN or, if it is real, rename "
            "it."
        )
    return tuple(level for level in levels if level not in codes)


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
    """The values, and whether they depend on the other rows. `data` has only the term's columns."""
    check_matches(expression, data, frame)
    refuse_hidden_codes(expression, data)
    values = expression.learn(data)
    if values.shape[1] != 1:
        raise CMCError(f"The outcome and the treatment need one column, unlike {expression.name}.")
    check_varies(expression, data, values, frame)
    needs_other_rows = depends_on_other_rows(expression, data, values)
    # The values that stand in for blanks would count in a mean, or in what center() learns.
    if (needs_other_rows or expression.state) and data.isna().any(axis=None):
        raise CMCError(
            f"The term {expression.name} depends on the other rows, and some of those have blanks. "
            "Compute it as a column first."
        )
    return values.iloc[:, 0], needs_other_rows


def count_levels(values: pd.Series) -> dict[str, int]:
    counts = values.value_counts().sort_index()
    return {label(level): int(n) for level, n in counts.items() if n}


def describe_levels(counts: dict[str, int]) -> str:
    shown = ", ".join(f"{level!r} ({n} rows)" for level, n in list(counts.items())[:8])
    if len(counts) == 1:
        return f"only the level {shown}"
    return f"{len(counts)} levels: {shown}{', ...' if len(counts) > 8 else ''}"


def pick_level(option: str, wanted: Any, counts: dict[str, int], found: str) -> str | None:
    """The level that an `option` names, if it was given. `found` opens the error message."""
    if wanted is None:
        return None
    for level in counts:
        if key(level) == key(constant_as_typed(wanted)):
            return level
    raise CMCError(f"{found} {option}={echo(wanted)} is not among them.")


def _self_evident(counts: dict[str, int]) -> str | None:
    """The level that means 1, in 0/1, yes/no or true/false."""
    keys = {key(level): level for level in counts}
    return keys["1"] if set(keys) == {"0", "1"} else None
