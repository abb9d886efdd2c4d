"""Any frame gives pandas columns, by text names. Only those asked for are converted."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import get_dask_dataframe

from cmcstats.arrays import Floats
from cmcstats.errors import CMCError, listing


class Frame:
    """A pandas frame, any other that narwhals knows, a dict of columns, or one person.

    `argument` is what to call it in messages. Columns come on a plain index; `index` is the
    caller's.
    """

    def __init__(self, data: Any, argument: str = "data") -> None:
        self.argument = argument
        self.is_labelled = not isinstance(data, Mapping)
        self._table = _as_table(data, argument)
        self.columns = [str(label) for label in self._table.columns]
        is_pandas = isinstance(self._table, pd.DataFrame)
        self.index: pd.Index = self._table.index if is_pandas else pd.RangeIndex(len(self._table))
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.columns):
            self._places.setdefault(name, []).append(place)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> pd.Series:
        self.require([name])
        if isinstance(self._table, pd.DataFrame):
            return _plain(self._table.iloc[:, self._places[name][0]]).reset_index(drop=True)
        return _from_narwhals(self._table[name])

    def select(self, names: Iterable[str]) -> pd.DataFrame:
        names = list(names)
        self.require(names)
        return pd.DataFrame({name: self[name] for name in names}, index=range(len(self)))

    def plain_numbers(self, names: list[str]) -> tuple[list[str], Floats]:
        """Those of the columns that pandas holds as NumPy's numbers; and a copy, (them, people)."""
        self.require(names)
        if not isinstance(self._table, pd.DataFrame):
            return [], np.empty((0, len(self)))
        is_plain = [isinstance(t, np.dtype) and t.kind in "biuf" for t in self._table.dtypes]
        plain = [name for name in names if is_plain[self._places[name][0]]]
        table = self._table.take([self._places[name][0] for name in plain], axis=1)
        return plain, np.array(table.to_numpy(float).T, order="C")

    def require(self, names: Iterable[str]) -> None:
        names = list(names)
        if absent := [name for name in names if name not in self]:
            hint = suggestion(absent[0], self.columns)
            raise CMCError(f"{self.argument} has no column {listing(absent)}.{hint}")
        if twice := [name for name in names if len(self._places[name]) > 1]:
            raise CMCError(
                f"{self.argument} has more than one column named {listing(twice)}. Rename them."
            )

    def per_person(self, option: Any, argument: str) -> pd.Series:
        """A column by name, or values for each row, in the frame's order."""
        if not isinstance(option, str):
            return aligned(option, argument, self.index).reset_index(drop=True)
        if option not in self:
            hint = suggestion(option, self.columns)
            raise CMCError(f"For {argument}=, the data has no column {option!r}.{hint}")
        return self[option]


def _as_table(data: Any, argument: str) -> Any:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        label = 0 if data.name is None else data.name
        return pd.DataFrame([data.tolist()], columns=data.index, index=[label])
    if isinstance(data, Mapping) and all(map(np.isscalar, data.values())):
        return pd.DataFrame([list(data.values())], columns=list(data))
    if isinstance(data, Mapping):
        columns = {name: as_pandas(value) for name, value in data.items()}
        lengths = {len(value) for value in columns.values() if np.ndim(value)}
        if len(lengths) > 1:
            raise CMCError(f"The columns of {argument} differ in length.")
        return pd.DataFrame(columns, index=None if lengths else [0])
    try:
        table = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise CMCError(f"{argument} has columns with the same name. Rename them.") from None
    if isinstance(table, nw.DataFrame):
        return table
    remedy = ""
    if isinstance(table, nw.LazyFrame):
        remedy = f" Call .{'compute' if table.implementation.is_dask() else 'collect'}() first."
    raise CMCError(
        f"{argument} must be a data frame with named columns, not {type(data).__name__}.{remedy}"
    )


def _from_narwhals(column: nw.Series) -> pd.Series:
    """The column as a pandas Series.

    `to_pandas` would need pyarrow, and would round long integers beside a null.
    """
    values: Any
    is_plain_integer = column.dtype.is_integer() and column.dtype not in (nw.Int128, nw.UInt128)
    if isinstance(column.dtype, nw.Enum):
        values = pd.Categorical(column.to_list(), column.dtype.categories, ordered=True)
    elif column.implementation.is_pyarrow() and column.dtype == nw.Categorical:
        values = column.to_native().to_pandas()
    elif column.dtype == nw.Categorical:
        values = pd.Categorical(column.to_list())
    elif column.dtype.is_float() or (is_plain_integer and not column.null_count()):
        values = column.to_numpy()
    else:
        values = pd.Series(column.to_list(), dtype=object)
    return pd.Series(values, name=column.name)


def _plain(column: pd.Series) -> pd.Series:
    """A sparse column as a dense one, and Arrow's categories as pandas' own."""
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.type is pd.CategoricalDtype.type:
        categories = column.array.__arrow_array__().to_pandas()
        return categories.set_axis(column.index).rename(column.name)
    return column


def is_dask(values: Any) -> bool:
    dask = get_dask_dataframe()
    return dask is not None and isinstance(values, dask.DataFrame | dask.Series)


def is_series(values: Any) -> bool:
    return is_dask(values) or isinstance(_as_narwhals(values), nw.Series)


def as_pandas(values: Any) -> Any:
    """Another library's Series becomes pandas'. Anything else stays as it is."""
    if is_dask(values):
        return as_pandas(values.compute())
    if isinstance(values, pd.Series):
        return _plain(values)
    column = _as_narwhals(values)
    return _from_narwhals(column) if isinstance(column, nw.Series) else values


def _as_narwhals(values: Any) -> Any:
    return nw.from_native(values, series_only=True, pass_through=True)


def has_labels(values: Any) -> bool:
    return isinstance(values, pd.Series) or is_dask(values)


def suggestion(name: str, columns: Iterable[str]) -> str:
    folded = {column.casefold(): column for column in columns}
    close = [folded[match] for match in get_close_matches(name.casefold(), folded, n=2)]
    if close:
        return f" Did you mean {' or '.join(map(repr, close))}?"
    hint = " If it came from a file, check sep=." if len(folded) == 1 else ""
    return f" Its columns are {listing(folded.values())}.{hint}"


def aligned(values: Any, argument: str, index: pd.Index) -> pd.Series:
    """Match a pandas or Dask Series to the rows by label, and anything else by position."""
    if has_labels(values):
        return in_order(as_pandas(values), argument, index)
    values = as_pandas(values)
    if np.shape(values) != (len(index),):
        raise CMCError(
            f"{argument} needs one value for each of the {len(index)} rows, as a Series or a 1-D "
            f"array, or else one column's name. Its shape is {np.shape(values)}."
        )
    return _plain(pd.Series(values)).set_axis(index)


def in_order(values: Any, argument: str, index: pd.Index) -> Any:
    if values.index.equals(index):
        return values
    if not (values.index.is_unique and index.is_unique and index.isin(values.index).all()):
        raise CMCError(
            f"{argument} cannot be matched to the data by its index: labels differ or repeat. "
            "Make it a column of the data, or pass an array in the order of the rows."
        )
    return values.reindex(index)
