"""Whatever holds the data becomes a pandas frame with text column names."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.errors import CMCError, listing


def as_frame(data: Any, argument: str = "data") -> pd.DataFrame:
    """Take a pandas or polars frame, a dict of columns, or one person as a dict or a row."""
    library = type(data).__module__.split(".")[0]
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=False)
    elif isinstance(data, pd.Series):
        frame = pd.DataFrame([data.tolist()], columns=data.index, index=[_row_label(data)])
    elif isinstance(data, Mapping):
        one_person = all(np.ndim(value) == 0 for value in data.values())
        if len({len(value) for value in data.values() if np.ndim(value)}) > 1:
            raise CMCError(f"The columns of {argument} differ in length.")
        frame = pd.DataFrame(dict(data), index=[0] if one_person else None)
    elif library == "polars" and hasattr(data, "get_columns"):
        frame = pd.DataFrame({column.name: _from_polars(column) for column in data.get_columns()})
    else:
        remedy = {"polars": " Call .collect() first.", "dask": " Call .compute() first."}
        raise CMCError(
            f"{argument} must be a data frame with named columns, not {type(data).__name__}."
            + remedy.get(library, "")
        )
    frame.columns = pd.Index([str(label) for label in frame.columns], dtype=object)
    return frame


def _row_label(row: pd.Series) -> Any:
    return 0 if row.name is None else row.name


def _from_polars(column: Any) -> Any:
    if type(column.dtype).__name__ in ("Categorical", "Enum"):
        return pd.Categorical(column.to_list())
    return column.to_numpy()


def require_columns(frame: pd.DataFrame, names: Iterable[str], argument: str = "data") -> None:
    names = list(names)
    if absent := [name for name in names if name not in frame.columns]:
        raise CMCError(
            f"{argument} has no column {listing(absent)}.{suggestion(absent[0], frame.columns)}"
        )
    repeated = set(frame.columns[frame.columns.duplicated()])
    if twice := [name for name in names if name in repeated]:
        raise CMCError(f"{argument} has more than one column named {listing(twice)}. Rename them.")


def suggestion(name: str, columns: Iterable[str]) -> str:
    folded = {column.casefold(): column for column in columns}
    close = [folded[match] for match in get_close_matches(name.casefold(), folded, n=2)]
    if close:
        return f" Did you mean {' or '.join(map(repr, close))}?"
    hint = " If it came from a file, check sep=." if len(folded) == 1 else ""
    return f" Its columns are {listing(folded.values())}.{hint}"


def per_person(option: Any, argument: str, frame: pd.DataFrame) -> pd.Series:
    """A column by name, or values for each row, in the frame's order and on a plain index."""
    if isinstance(option, str):
        require_columns(frame, [option], f"For {argument}=, the data")
        return frame[option].reset_index(drop=True)
    return aligned(option, argument, frame.index).reset_index(drop=True)


def aligned(values: Any, argument: str, index: pd.Index) -> pd.Series:
    """Match a Series to the rows by label, and anything else by position."""
    if isinstance(values, pd.Series):
        return in_order(values, argument, index)
    array = np.asanyarray(values)
    if array.shape != (len(index),):
        raise CMCError(
            f"{argument} needs one value for each of the {len(index)} rows, as a Series or a 1-D "
            f"array, or else one column's name. Its shape is {array.shape}."
        )
    return pd.Series(array, index=index)


def in_order(values: Any, argument: str, index: pd.Index) -> Any:
    if values.index.equals(index):
        return values
    if not (values.index.is_unique and index.is_unique and index.isin(values.index).all()):
        raise CMCError(
            f"{argument} cannot be matched to the data by its index: labels differ or repeat. "
            "Make it a column of the data, or pass an array in the order of the rows."
        )
    return values.reindex(index)
