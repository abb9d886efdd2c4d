"""`Surv(time, status)`: how long each person was followed, and what ended that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.errors import CMCError, counted, listing
from cmcstats.inputs.columns import is_categorical
from cmcstats.inputs.expressions import Expression
from cmcstats.inputs.frames import Frame
from cmcstats.inputs.labels import MOST_NUMERIC_LEVELS, is_non_answer, key, label, to_number
from cmcstats.inputs.options import Options
from cmcstats.inputs.responses import (
    Response,
    are_survey_codes,
    count_levels,
    describe_levels,
    learn_values,
    pick_level,
    read_sources,
)
from cmcstats.inputs.study import CENSORED, COMPETING, EVENT

# Relative to the horizon: three times 0.1 is not quite 0.3.
TIME_SLACK = 1e-9
_LEAST_WITHOUT_TIME = 5


@dataclass(frozen=True)
class Surv:
    """`levels` of the status are in the order of their `kinds`, and the event's comes first."""

    expression: Expression
    time: Response
    status: Response
    kinds: tuple[int, ...]
    horizon: float

    @property
    def name(self) -> str:
        return self.expression.name

    @property
    def levels(self) -> tuple[str, ...]:
        return self.status.levels

    def levels_of(self, kind: int) -> tuple[str, ...]:
        return tuple(level for level, k in zip(self.levels, self.kinds, strict=True) if k == kind)

    def read(self, frame: Frame) -> Floats:
        """Code new data."""
        return self.joined(self.time.read(frame), self.status.read(frame))

    def joined(self, time: Floats, scores: Floats) -> Floats:
        """A column of times and one of kinds. `scores` number the levels from 1."""
        _refuse_negative(self.time.name, time)
        is_horizon = np.abs(time - self.horizon) < TIME_SLACK * self.horizon
        kinds = np.r_[np.nan, self.kinds][np.nan_to_num(scores).astype(int)]
        return np.column_stack([np.where(is_horizon, self.horizon, time), kinds])


def read_surv_sources(parts: tuple[Expression, Expression], raw: pd.DataFrame) -> pd.DataFrame:
    try:
        time = read_sources(parts[0], raw, text_as_labels=False)
    except CMCError as error:
        remedy = "Surv needs a length of time, as from (end - start).dt.days."
        raise CMCError(f"{error} {remedy}") from None
    status = read_sources(parts[1], raw, text_as_labels=True)
    gaps = time.isna().any(axis=1).groupby(status.iloc[:, 0], observed=True).agg(["sum", "size"])
    lacking = gaps[(gaps["sum"] >= _LEAST_WITHOUT_TIME) & (gaps["sum"] > gaps["size"] / 2)]
    if len(lacking):
        raise CMCError(
            f"Most people with {status.columns[0]} = {label(lacking.index[0])} have no "
            f"{parts[0].name!r}, and dropping them would bias the risks. Someone with no event "
            "needs a time too: that at which they were last known to be free of it."
        )
    return time.join(status.drop(columns=list(time), errors="ignore"))


def learn_surv(
    whole: Expression,
    parts: tuple[Expression, Expression],
    data: pd.DataFrame,
    frame: Frame,
    options: Options,
) -> tuple[Surv, Floats]:
    times, needs_other_rows = learn_values(parts[0], data, frame)
    time = Response(parts[0], (), dict(data.dtypes), needs_other_rows)
    values, needs_other_rows = learn_values(parts[1], data, frame)
    counts = count_levels(values)
    kinds = _kinds(parts[1].name, counts, _absent_levels(parts[1], frame, counts), options)
    status = Response(parts[1], tuple(kinds), dict(data.dtypes), needs_other_rows, is_ordered=True)
    numbers = time.code(times)
    _refuse_negative(time.name, numbers)
    if options.horizon is None:
        rounded = [float(f"{t:.2g}") for t in np.quantile(numbers, [0.25, 0.5, 0.75])]
        raise CMCError(
            f"{whole.name} needs horizon=: the time, in the units of {time.name!r}, by which risks "
            "are compared. Choose it from the question, and not from the results. Three quarters, "
            f"half and a quarter of people were followed to about {', '.join(map(label, rounded))}"
            f"; the longest time is {numbers.max():g}."
        )
    surv = Surv(whole, time, status, tuple(kinds.values()), float(options.horizon))
    return surv, surv.joined(numbers, status.code(values))


def _refuse_negative(name: str, times: Floats) -> None:
    if len(negative := times[times < 0]):
        raise CMCError(
            f"{counted(len(negative))} a negative time in {name!r}, such as "
            f"{listing(map(label, np.unique(negative)[:3]))}. Time runs from 0, at the start of "
            "treatment. Correct them or set them to NaN."
        )


def _absent_levels(status: Expression, frame: Frame, counts: dict[str, int]) -> list[str]:
    """Those of the whole column that nobody in the fit has. They still show how it is coded."""
    if not status.is_column:
        return []
    raw, present = frame[next(iter(status.columns))], {key(level) for level in counts}
    values = raw.cat.categories if is_categorical(raw) else raw.dropna().unique()
    levels = dict.fromkeys(label(value) for value in values)
    return [lv for lv in levels if lv and key(lv) not in present and not is_non_answer(lv)]


def _kinds(
    name: str, counts: dict[str, int], absent: list[str], options: Options
) -> dict[str, int]:
    """What each level of the status means."""
    found = f"The status {name!r} has {describe_levels(counts)}."
    if len(counts) > MOST_NUMERIC_LEVELS:
        raise CMCError(f"{found} The time comes first: write Surv(time, status).")
    if absent:
        found += f" Nobody in the fit has {listing(absent)}."
    censored = _censored_levels([*counts, *absent], found, options.censored)
    event = pick_level("event", options.event, counts, found)
    others = [level for level in counts if level not in censored]
    if event is None:
        if not others:
            raise CMCError(f"{found} Nobody had the event: check the data and subset=.")
        if len(others) > 1 or (options.censored is None and key(others[0]) != "1"):
            raise CMCError(f"{found} Say which is the event with event=.")
        event = others[0]
    if options.censored is None and len(counts) + len(absent) == 2:
        censored = [level for level in (*counts, *absent) if level != event]
    if event in censored:
        raise CMCError(f"{found} The event cannot be the censored level: name that with censored=.")
    competing = [level for level in counts if level != event and level not in censored]
    if competing and options.censored is None and not censored:
        raise CMCError(
            f"{found} Say which means no event with censored=. The others are competing events. "
            "If nobody was censored, write censored=[]."
        )
    _refuse_doubtful_status(found, competing, list(counts))
    kinds = {event: EVENT} | dict.fromkeys(censored, CENSORED) | dict.fromkeys(competing, COMPETING)
    # New people may be censored where nobody in the fit was.
    return kinds if censored or key(event) == "0" else kinds | {"0": CENSORED}


def _censored_levels(levels: list[str], found: str, given: Any) -> list[str]:
    named = list(given) if pd.api.types.is_list_like(given) else [0 if given is None else given]
    zeros = [level for level in levels if key(level) == "0" and "0" in map(key, named)]
    choices = dict.fromkeys(levels, 0)
    picked = [pick_level("censored", each, choices, found) for each in named if key(each) != "0"]
    return zeros + [level for level in picked if level is not None]


def _refuse_doubtful_status(found: str, competing: list[str], levels: list[str]) -> None:
    if "0" in map(key, competing):
        raise CMCError(
            f"{found} censored= leaves out 0, which would count as a competing event. List it too "
            "or, if it is an event, recode it."
        )
    numbers = [to_number(level) for level in levels]
    is_code = [is_non_answer(level) for level in levels]
    if None not in numbers:
        is_code = are_survey_codes(np.array(numbers)).tolist()
    unknown = [level for level, code in zip(levels, is_code, strict=True) if code]
    if codes := [level for level in unknown if level in competing]:
        raise CMCError(
            f"{found} {listing(codes)} looks like a missing value, and would count as a competing "
            "event. Set it to NaN, list it in censored= or, if it is an event, rename it."
        )
