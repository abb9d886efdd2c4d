"""The people in a fit: their arrays, their labels, and the account of who was left out."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cmcstats.errors import CMCError
from cmcstats.inputs.formula import Formula
from cmcstats.inputs.frames import aligned, as_frame, per_person
from cmcstats.inputs.reader import Reader, Rows
from cmcstats.inputs.study import Study


@dataclass(frozen=True)
class Flow:
    """Counts of rows. `missing` has a row for each column with gaps; it and `dropped` and
    `missing_outcome` count by "control", "treated" and "unknown" arm.
    """

    given: int
    outside_subset: int
    other_arms: int
    zero_weight: int
    dropped: pd.Series
    missing_outcome: pd.Series
    missing: pd.DataFrame


class Source:
    """Finds the caller's frame again while it lives, without keeping or pickling it."""

    def __init__(self, data: Any = None, used: list[str] | None = None) -> None:
        self._used = used or []
        self._find: Callable[[], Any] | None = None
        if hasattr(data, "columns"):
            self._find, self._print = weakref.ref(data), self._fingerprint(as_frame(data))

    def frame(self) -> pd.DataFrame | None:
        """The frame, unless it is gone or its rows have changed."""
        data = self._find() if self._find else None
        frame = None if data is None else as_frame(data)
        if frame is None or not set(self._used) <= set(frame.columns):
            return None
        return frame if self._fingerprint(frame) == self._print else None

    def _fingerprint(self, frame: pd.DataFrame) -> int:
        columns = frame[self._used].reset_index(drop=True)
        return int(pd.util.hash_pandas_object(columns, categorize=False).sum())

    def __reduce__(self) -> tuple[type, tuple]:
        return Source, ()


@dataclass(frozen=True)
class Cohort:
    """`covariates` holds the clean columns that the formula uses, for the people in the fit."""

    formula: Formula
    study: Study
    rows: Rows
    covariates: pd.DataFrame
    reader: Reader
    flow: Flow
    source: Source

    @property
    def feature_names(self) -> list[str]:
        return [*self.reader.design.names, self.reader.treatment.name]

    def column(self, option: Any, argument: str) -> pd.Series:
        """A column by name, or values for each row, for the people in the fit."""
        if not isinstance(option, str):
            values = aligned(option, argument, self.rows.index)
        elif option in self.covariates:
            return self.covariates[option]
        elif (frame := self.source.frame()) is not None:
            values = per_person(option, argument, frame)
        else:
            raise CMCError(
                f"The fit keeps only the columns that it uses, and {option!r} is not among them. "
                f"Pass the values, as in {argument}=df[{option!r}]."
            )
        return values[self.rows.present].reset_index(drop=True)
