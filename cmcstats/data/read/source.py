"""The caller's frame, for columns that are named after the fit."""

from typing import Any

import numpy as np
import pandas as pd

from cmcstats.data.read.frames import Frame
from cmcstats.errors import CMCError


class Source:
    """Holds the frame, as statsmodels does, but `Rows` leaves it out of pickles.

    `used` has the fit's columns as they were, on the caller's index.
    """

    def __init__(self, data: Any = None, used: pd.DataFrame | None = None) -> None:
        self._data = data
        self._used = pd.DataFrame() if used is None else used

    def frame(self) -> Frame | None:
        """The frame as it is now, unless there is none."""
        if self._data is None:
            return None
        frame = Frame(self._data)
        before = self._used.reset_index(drop=True)
        if not all(name in frame and frame[name].equals(before[name]) for name in before):
            raise _changed()
        return frame

    def check_rows(self, *, by_label: bool) -> None:
        """Refuse values that would go to other people, after a sort or a cut in place."""
        if self._data is None:
            return
        frame = Frame(self._data)
        places = np.arange(len(self._used))
        if by_label and not frame.index.equals(self._used.index):
            if not (frame.index.is_unique and self._used.index.is_unique):
                return  # Such labels are refused as they are matched.
            places = frame.index.get_indexer(self._used.index)
        kept = (places >= 0) & (places < len(frame))
        for name in self._used.columns.intersection(frame.columns):
            before = _hashes(self._used[name])
            now = _hashes(frame[name])
            # A column whose values were edited says nothing about the rows.
            is_edited = len(now) == len(before) and now.sum() != before.sum()
            if not is_edited and (before[kept] != now[places[kept]]).any():
                raise _changed()


def _hashes(column: pd.Series) -> np.ndarray:
    return pd.util.hash_pandas_object(column, index=False).to_numpy()


def _changed() -> CMCError:
    return CMCError(
        "The data's rows or values have changed since the fit, so their columns may no longer "
        "match its people. Fit again."
    )
