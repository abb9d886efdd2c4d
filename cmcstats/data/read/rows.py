"""From the rows that have results, back to the caller's own index."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.read.frames import aligned, as_pandas, has_labels
from cmcstats.data.read.source import Source
from cmcstats.errors import CMCError, echo


@dataclass(frozen=True)
class Rows:
    """The caller's index, and the place in it of each row that has results."""

    index: pd.Index
    positions: Ints
    source: Source = field(default_factory=Source)
    in_subset: Mask | None = None

    def match(self, values: Any, argument: str) -> pd.Series:
        """The `values` of the rows that have results, picked from those for the caller's rows."""
        self.source.check_rows(by_label=has_labels(values))
        values = as_pandas(values) if has_labels(values) else aligned(values, argument, self.index)
        if values.index.equals(self.index):
            return values.iloc[self.positions].reset_index(drop=True)
        # The Series may have only these rows.
        given = np.sort(self.positions)
        values = aligned(values, argument, self.index[given])
        return values.iloc[np.searchsorted(given, self.positions)].reset_index(drop=True)

    def __reduce__(self) -> tuple[type, tuple]:
        """A pickle has neither the frame nor the labels of the rows outside any subset."""
        # A range numbers the rows, and so names nobody.
        if self.in_subset is None or isinstance(self.index, pd.RangeIndex):
            return Rows, (own_labels(self.index), self.positions)
        places = self.in_subset.cumsum() - 1
        return Rows, (own_labels(self.index[self.in_subset]), places[self.positions])

    def locate(self, label: Any) -> Ints:
        """The places of a label's rows among those that have results."""
        matches = np.zeros(len(self.index), dtype=bool)
        if isinstance(label, Hashable) and label in self.index:
            matches[self.index.get_loc(label)] = True
        if not matches[self.positions].any():
            raise CMCError(
                f"Nobody in the fit has the index label {echo(label)}. For someone that it left "
                "out, pass their row."
            )
        return np.flatnonzero(matches[self.positions])

    def series(self, values: Floats | Mask, name: str) -> pd.Series:
        return pd.Series(self._scatter(values), index=self.index, name=name, copy=False)

    def frame(self, values: Floats, columns: Any) -> pd.DataFrame:
        return pd.DataFrame(self._scatter(values), index=self.index, columns=columns, copy=False)

    def frame_of(self, columns: dict[str, Floats]) -> pd.DataFrame:
        """As `frame`, without a second copy of all the `columns` side by side."""
        full = np.full((len(columns), len(self.index)), np.nan)
        for own, values in zip(full, columns.values(), strict=True):
            own[self.positions] = values
        return pd.DataFrame(full.T, index=self.index, columns=list(columns), copy=False)

    def _scatter(self, values: Floats | Mask) -> Floats:
        full = np.full((len(self.index), *values.shape[1:]), np.nan)
        full[self.positions] = values
        return full


def own_labels(index: pd.Index) -> pd.Index:
    """The index without the unused labels that it may keep from a larger one."""
    if isinstance(index, pd.MultiIndex):
        return pd.MultiIndex.from_frame(index.to_frame().astype(object), names=index.names)
    return index.remove_unused_categories() if isinstance(index, pd.CategoricalIndex) else index
