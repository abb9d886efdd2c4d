"""The people in a fit: their arrays, their labels, and the account of who was left out."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.errors import CMCError
from cmcstats.inputs.formula import Formula
from cmcstats.inputs.frames import aligned, as_frame, per_person
from cmcstats.inputs.reader import Reader, Rows
from cmcstats.inputs.study import Study


@dataclass(frozen=True)
class Flow:
    """Counts of rows. `missing` has a row for each column with gaps; it and `dropped` and
    `missing_outcome` count by "control", "treated" and "unknown" arm. `repeats` copy another row.
    """

    given: int
    outside_subset: int
    other_arms: int
    zero_weight: int
    repeats: int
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
        """The frame, unless it is gone."""
        data = self._find() if self._find else None
        if data is None:
            return None
        frame = as_frame(data)
        if not set(self._used) <= set(frame.columns) or self._fingerprint(frame) != self._print:
            raise CMCError(
                "The data's rows or values have changed since the fit, so their columns may no "
                "longer match its people. Fit again, or pass a Series with the original index."
            )
        return frame

    def _fingerprint(self, frame: pd.DataFrame) -> int:
        columns = frame[self._used].reset_index(drop=True)
        return int(pd.util.hash_pandas_object(columns, categorize=False).sum())

    def __reduce__(self) -> tuple[type, tuple]:
        return Source, ()


@dataclass(frozen=True)
class Cohort:
    """`covariates` holds the clean columns that the formula uses, in the study's order."""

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
        index, used, treatment = self.rows.index, self.rows.positions, self.reader.treatment
        if isinstance(option, pd.Series) and not option.index.equals(index):
            return self._in_study_order(aligned(option, argument, index[np.sort(used)]))
        if not isinstance(option, str):
            values = aligned(option, argument, index)
        elif option in self.covariates:
            return self.covariates[option]
        elif (frame := self.source.frame()) is not None:
            values = per_person(option, argument, frame)
        elif option == treatment.name:
            return pd.Series(treatment.levels).take(1 * self.study.treated).reset_index(drop=True)
        else:
            raise CMCError(
                f"The fit keeps only its covariates by name, and the frame that had {option!r} is "
                f"gone. Pass the values, as in {argument}=df[{option!r}]."
            )
        return values.iloc[used].reset_index(drop=True)

    def _in_study_order(self, values: pd.Series) -> pd.Series:
        return values.iloc[self.rows.positions.argsort().argsort()].reset_index(drop=True)

    def is_code(self, name: str) -> bool:
        """Whether a column's numbers were declared to be labels."""
        return name in self.formula.labelled or name == self.reader.columns.get("groups")
