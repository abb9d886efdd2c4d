"""Refuse rows that are pieces or copies of people: start-stop rows and stacked imputations."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.formula.expressions import Expression
from cmcstats.data.read.columns import is_categorical, read_operand
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.labels import label
from cmcstats.data.study import CENSORED
from cmcstats.errors import CMCError, listing

# What mice, SPSS, SAS, Stata and NHANES call the number of an imputation.
_IMPUTATION = re.compile(r"x?\.imp|x?_?imputation_|_mi_m|_mj|_mult_", re.IGNORECASE)
# These may also name a flag or a drug, so the copies must be of about one size.
_PERHAPS_IMPUTATION = re.compile(
    r"_?(imp|imputation|mi_m)([_. ]?(id|index|no|num|number))?", re.IGNORECASE
)
_START = re.compile(r"start|begin|ent(ry|er)|from|t(ime)?[_.]?[01]$", re.IGNORECASE)
_STOP = re.compile(r"stop|(?<![a-z])end|exit|t(ime)?[_.]?2$", re.IGNORECASE)
_LEAST_CONTINUED = 5
# Rows that were dropped leave some breaks.
_MOSTLY = 0.8
_NEARLY_ALL = 0.95
_FALSE_ALARM = 1e-6
_ONE_ROW = (
    "Give each person one row, with their last time and status, and the treatment and covariates "
    "that they had at the start. Those that change over time are not supported."
)


def refuse_stacked_imputations(frame: Frame, rows: Mask, named: set[str]) -> None:
    """Refuse data in which a column seems to number imputations.

    A column that the formula has `named` is spared, unless its name can mean nothing else.
    """
    for name in frame.columns:
        is_certain = bool(_IMPUTATION.fullmatch(name))
        if not is_certain and (name in named or not _PERHAPS_IMPUTATION.fullmatch(name)):
            continue
        sizes = frame[name][rows].value_counts()
        sizes = sizes[sizes > 0]
        copies = sizes[[label(number).isdigit() and label(number) != "0" for number in sizes.index]]
        are_alike = len(copies) > 2 and copies.min() >= _MOSTLY * copies.max()
        if len(sizes) > 1 and (is_certain or are_alike):
            raise CMCError(
                f"{name!r} has the values {listing(sorted(map(label, sizes.index)))}, so the data "
                "look like stacked imputations. Each person would count several times, and the "
                "intervals would be too narrow. Pass the data as they were before imputation, "
                "with their gaps (often the rows numbered 0), and missing='multiple'. If the "
                "column means something else, rename it."
            )


def refuse_start_stop_rows(
    time: Expression, follow_up: Floats, clusters: Ints | None, frame: Frame, rows: Ints
) -> None:
    """Refuse rows that are consecutive spells of one person's follow-up.

    `follow_up` and `clusters` are those of the frame's `rows`, in its order.
    """
    has_event = follow_up[:, 1] != CENSORED
    starts = [name for name in frame.columns if _START.search(name)]
    stops = [*time.columns, *(name for name in frame.columns if _STOP.search(name))]
    columns = dict(_times(frame, [*starts, *stops], rows))
    for stop in columns.keys() & stops:
        for start in (columns.keys() & {*starts, *time.columns}) - {stop}:
            continued = _continued(columns[start], columns[stop], clusters)
            # The time from one event to the next is a spell of its own.
            may_be_gap_time = start in time.columns or stop not in time.columns
            is_gap_time = may_be_gap_time and has_event[continued].all()
            if len(continued) and not is_gap_time:
                raise CMCError(
                    f"In {len(continued)} rows, {start!r} is the {stop!r} of the row before, so "
                    f"these are start-stop rows, and each would count as a person. {_ONE_ROW}"
                )
    if clusters is not None and _events_come_last(follow_up[:, 0], has_event, clusters):
        raise CMCError(
            f"Within groups=, an event is nearly always in the row with the longest {time.name!r}, "
            f"so these look like start-stop rows, and each would count as a person. {_ONE_ROW}"
        )


def _times(frame: Frame, names: list[str], rows: Ints) -> Iterator[tuple[str, Floats]]:
    """Those of the columns that hold numbers or dates, as numbers."""
    for name in names:
        try:
            column = read_operand(name, frame[name].iloc[rows])
        except CMCError:
            continue  # A column that the fit does not use need not be readable.
        if column.dtype.kind == "M":
            column = column - pd.Timestamp(0, tz=column.dt.tz)
        if column.dtype.kind == "m":
            column = column / pd.Timedelta(days=1)
        if not is_categorical(column):
            yield name, column.to_numpy()


def _continued(start: Floats, stop: Floats, clusters: Ints | None) -> Ints:
    """The rows at whose stop another starts, if that is the rule, in the file or in clusters."""
    arrangements = [(np.arange(len(stop)), start[1:] > 0)]
    if clusters is not None:
        order = np.lexsort((stop, clusters))
        arrangements.append((order, np.diff(clusters[order]) == 0))
    for order, is_later in arrangements:
        before = order[:-1][is_later]
        after = order[1:][is_later]
        # Claims files count both ends, so the next row starts a day later.
        joins = np.isin(start[after] - stop[before], [0, 1]) & (start[after] < stop[after])
        if joins.sum() >= max(_LEAST_CONTINUED, _MOSTLY * len(joins)):
            return before[joins]
    return np.empty(0, dtype=int)


def _events_come_last(times: Floats, has_event: Mask, clusters: Ints) -> bool:
    """Whether events nearly always fall in their cluster's longest row, as in start-stop data.

    Of two eyes, or of a clinic's patients, one with an event is seldom the last to leave.
    """
    by_cluster = pd.Series(times).groupby(clusters)
    sizes = by_cluster.transform("size").to_numpy()
    is_last = by_cluster.rank(method="min").to_numpy() == sizes
    events = has_event & (sizes > 1)
    n_last = is_last[events].sum()
    if n_last < _NEARLY_ALL * events.sum():
        return False
    return bool(scipy.stats.binom.sf(n_last - 1, events.sum(), 0.5) < _FALSE_ALARM)
