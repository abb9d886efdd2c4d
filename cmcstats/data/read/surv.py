"""`Surv(time, status)`: how long each person was followed, and what ended that."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.encoding.encoder import Computed
from cmcstats.data.formula.expressions import Expression
from cmcstats.data.options import Options
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.labels import label
from cmcstats.data.read.responses import Response, count_levels, learn_values, read_sources
from cmcstats.data.read.status import learn_kinds, refuse_blank_for_survivors, refuse_only_events
from cmcstats.errors import CMCError, counted, listing

# Relative to the horizon: three times 0.1 is not quite 0.3.
TIME_SLACK = 1e-9
_LEAST_WITHOUT_TIME = 5
# In weeks, months or hours. Elsewhere it may be a code for a missing value.
_USUAL_LENGTH = 96


@dataclass(frozen=True)
class Surv:
    """How a censored time is coded. `kinds` has the kind of each level, with the event first."""

    expression: Expression | Computed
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

    @property
    def real_times(self) -> dict[str, frozenset]:
        """For each of the time's columns, the values at which follow-up may well end for many."""
        return dict.fromkeys(self.time.expression.columns, frozenset({self.horizon, _USUAL_LENGTH}))

    def levels_of(self, kind: int) -> tuple[str, ...]:
        return tuple(level for level, k in zip(self.levels, self.kinds, strict=True) if k == kind)

    def read(self, frame: Frame) -> Floats:
        """Code new data."""
        return self.joined(self.time.read(frame), self.status.read(frame))

    def joined(self, time: Floats, scores: Floats) -> Floats:
        """The follow-up, (people, 2): times and kinds. `scores` number the levels from 1."""
        _refuse_negative(self.time.name, time)
        is_horizon = np.abs(time - self.horizon) < TIME_SLACK * self.horizon
        kinds = np.r_[np.nan, self.kinds][np.nan_to_num(scores).astype(int)]
        return np.column_stack([np.where(is_horizon, self.horizon, time), kinds])


def read_surv_sources(
    parts: tuple[Expression, Expression], raw: pd.DataFrame, censored: object
) -> pd.DataFrame:
    """The clean columns behind the time and the status."""
    time_term, status_term = parts
    time = read_sources(time_term, raw, text_as_labels=False)
    status = read_sources(status_term, raw, text_as_labels=True)
    has_time = pd.Series(time_term.is_known(time), raw.index)
    refuse_blank_for_survivors(status_term, status[has_time], censored)
    refuse_only_events(status_term, status, has_time, censored)
    gaps = (~has_time).groupby(status.iloc[:, 0], observed=True).agg(["sum", "size"])
    lacking = gaps[(gaps["sum"] >= _LEAST_WITHOUT_TIME) & (gaps["sum"] > gaps["size"] / 2)]
    if len(lacking):
        raise CMCError(
            f"Most people with {status.columns[0]} = {label(lacking.index[0])} have no "
            f"{time_term.name!r}, and dropping them would bias the risks. Someone with no event "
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
    """The coding, and the follow-up as (people, 2): times and kinds."""
    time_term, status_term = parts
    sources = data[list(time_term.columns)]
    times, needs_other_rows = learn_values(time_term, sources, frame)
    time = Response(time_term, (), dict(sources.dtypes), needs_other_rows)

    sources = data[list(status_term.columns)]
    values, needs_other_rows = learn_values(status_term, sources, frame)
    kinds = learn_kinds(status_term, count_levels(values), frame, options)
    status = Response(
        status_term, tuple(kinds), dict(sources.dtypes), needs_other_rows, is_ordered=True
    )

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
