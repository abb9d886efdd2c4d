"""What each level of a status means: the event, censoring or a competing event."""

import re
from typing import Any

import pandas as pd

from cmcstats.data.formula.expressions import Expression, gaps_in
from cmcstats.data.options import Options
from cmcstats.data.read.codes import missing_levels
from cmcstats.data.read.columns import all_levels
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.labels import MOST_NUMERIC_LEVELS, key
from cmcstats.data.read.numbers import constant_as_typed
from cmcstats.data.read.responses import describe_levels, pick_level
from cmcstats.data.study import CENSORED, COMPETING, EVENT
from cmcstats.errors import CMCError, listing

# As in CNSR, os_cens, is_censored and alive, but not in census or licensed.
_SAYS_CENSORING = re.compile(
    r"cnsr|cens(?!us|e|i)|(?<![a-z])cen(?![a-z])|alive|survived", re.IGNORECASE
)
_SAYS_CAUSE = re.compile(
    r"caus|icd|(?<![a-z])u?cod(?![a-z])|(death|dth).?(type|reason)", re.IGNORECASE
)
_CAST = re.compile(r"[\w.]+\.astype\(.*\)")
_NO_EVENT = re.compile(r"^(0|none|no event)$|censor|alive|living|surviv", re.IGNORECASE)
# Fewer people with a time and no status, in number or as a share, cannot move a risk by much.
_LEAST_BLANK = 5
_LEAST_BLANK_SHARE = 0.01
# Those marked as censored, for each person with no status.
_HARDLY_ANY = 0.2
_MANY_BLANK = 0.2


def learn_kinds(
    status: Expression, counts: dict[str, int], frame: Frame, options: Options
) -> dict[str, int]:
    """The kind of end that each level stands for, with the event's level first."""
    found = f"The status {status.name!r} has {describe_levels(counts)}."
    if len(counts) > MOST_NUMERIC_LEVELS:
        raise CMCError(f"{found} The time comes first: write Surv(time, status).")
    if absent := _absent_levels(status, counts, frame):
        found += f" Nobody in the fit has {listing(absent)}."
    is_uncoded = status.is_column or bool(status.vouched or _CAST.fullmatch(status.name))
    says_censoring = is_uncoded and bool(_SAYS_CENSORING.search(status.name))
    if says_censoring and options.event is None and options.censored is None:
        raise CMCError(
            f"{found} Its name speaks of censoring, so it could be coded either way. Say which is "
            "the event with event=, or which means no event with censored=. A CDISC file's CNSR "
            "needs event=0."
        )
    censored = _censored_levels([*counts, *absent], found, options.censored)
    event = _event_level(counts, censored, found, options)
    if options.censored is None and len(counts) + len(absent) == 2:
        censored = [level for level in (*counts, *absent) if level != event]
    if event in censored:
        raise CMCError(
            f"{found} The event cannot be the censored level: name that, or list those, with "
            "censored=."
        )
    competing = [level for level in counts if level != event and level not in censored]
    if competing and options.censored is None and not censored:
        raise CMCError(
            f"{found} Say which means no event with censored=. The others are competing events. "
            "If nobody was censored, write censored=[]."
        )
    if competing and says_censoring and key(event) == "0":
        raise CMCError(
            f"{found} {listing(competing)} would count as a competing event, but in such a column "
            "it is usually a reason for censoring. List it in censored= too or, if it is an event, "
            "rename the column."
        )
    _refuse_doubtful_events(found, competing, counts | dict.fromkeys(absent, 0))
    kinds = {event: EVENT} | dict.fromkeys(censored, CENSORED) | dict.fromkeys(competing, COMPETING)
    # New people may be censored where nobody in the fit was.
    return kinds if censored or key(event) == "0" else kinds | {"0": CENSORED}


def refuse_blank_for_survivors(status: Expression, data: pd.DataFrame, censored: Any) -> None:
    """Refuse a status whose blanks seem to mean no event, as when only the dead have a cause.

    `data` has the people who have a time.
    """
    gaps = gaps_in([status], data)
    n_blank = int(gaps.any(axis=1).sum())
    if n_blank < max(_LEAST_BLANK, _LEAST_BLANK_SHARE * len(data)):
        return
    n_marked = _most_marked(status, data, censored)
    # The zeros of a flag for one cause may be the other deaths, so many blanks are refused anyway.
    if n_marked >= _HARDLY_ANY * n_blank and n_blank < _MANY_BLANK * len(data):
        return
    name = gaps.sum().idxmax()
    other_way = "name the level that means no event with censored=, or " if status.is_column else ""
    raise CMCError(
        f"{n_blank} of {len(data)} people have no {name!r}, and {n_marked} are marked "
        "as having had no event. If a blank means no event, mark them: fill it with 0, or with "
        f"'alive' among labels. If their status is unknown, {other_way}leave them out with subset=."
    )


def refuse_blank_cause(outcome: Expression, data: pd.DataFrame) -> None:
    """Refuse blanks that seem to mean no event in an outcome such as I(cause == 1)."""
    if not outcome.is_column and any(_SAYS_CAUSE.search(name) for name in outcome.columns):
        refuse_blank_for_survivors(outcome, data, None)


def refuse_only_events(
    status: Expression, data: pd.DataFrame, has_time: pd.Series, censored: Any
) -> None:
    """Refuse data in which only those with an event have a time and a status, as in a register."""
    is_blank = gaps_in([status], data).any(axis=1) & ~has_time
    if is_blank.mean() > _MANY_BLANK and not _most_marked(status, data, censored):
        raise CMCError(
            f"{is_blank.sum()} of {len(data)} people have neither a time nor a {status.name!r}, "
            "and nobody is marked as having had no event. If they had none, give them a status of "
            "0, and the time at which they were last known to be free of it. If nothing is known "
            "of them, leave them out with subset=."
        )


def _most_marked(status: Expression, data: pd.DataFrame, censored: Any) -> int:
    """The most people that any one of the status's columns shows to have had no event.

    In cause == 1, the other causes are false too, so only the columns can show a survivor.
    """
    named = {key(level) for level in _listed(censored)} if status.is_column else set()
    return max(_count_marked(data[name], named) for name in status.columns)


def _count_marked(column: pd.Series, named: set[str]) -> int:
    """How many people the column shows to have had no event."""
    counts = column.value_counts()
    return sum(
        n for level, n in counts.items() if key(level) in named or _NO_EVENT.search(key(level))
    )


def _absent_levels(status: Expression, counts: dict[str, int], frame: Frame) -> list[str]:
    """The column's levels that nobody in the fit has. They still show how it is coded."""
    if not status.is_column:
        return []
    levels = {key(level): level for level in all_levels(status.name, frame[status.name])}
    present = {key(level) for level in counts}
    absent = [level for meaning, level in levels.items() if meaning not in present]
    codes = missing_levels(counts | dict.fromkeys(absent, 0))
    return [level for level in absent if level not in codes]


def _event_level(counts: dict[str, int], censored: list[str], found: str, options: Options) -> str:
    event = pick_level("event", options.event, counts, found)
    if event is not None:
        return event
    others = [level for level in counts if level not in censored]
    if not others:
        raise CMCError(f"{found} Nobody had the event: check the data and subset=.")
    if len(others) > 1 or (options.censored is None and key(others[0]) != "1"):
        raise CMCError(f"{found} Say which is the event with event=.")
    return others[0]


def _listed(censored: Any) -> list[Any]:
    """The levels that censored= names, or else 0."""
    if censored is None:
        return [0]
    return constant_as_typed(list(censored) if pd.api.types.is_list_like(censored) else [censored])


def _censored_levels(levels: list[str], found: str, given: Any) -> list[str]:
    named = _listed(given)
    zeros = [level for level in levels if key(level) == "0" and "0" in map(key, named)]
    choices = dict.fromkeys(levels, 0)
    picked = [pick_level("censored", each, choices, found) for each in named if key(each) != "0"]
    return zeros + [level for level in picked if level is not None]


def _refuse_doubtful_events(found: str, competing: list[str], counts: dict[str, int]) -> None:
    if "0" in map(key, competing):
        raise CMCError(
            f"{found} censored= leaves out 0, which would count as a competing event. List it too "
            "or, if it is an event, recode it."
        )
    if codes := [level for level in missing_levels(counts) if level in competing]:
        raise CMCError(
            f"{found} {listing(codes)} looks like a missing value, and would count as a competing "
            "event. Set it to NaN, list it in censored= or, if it is an event, rename it."
        )
