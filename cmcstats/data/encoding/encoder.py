"""Clean columns become the design matrix, by trees of known operations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.encoding.nodes import Column, Columns, Node
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.labels import unseen_levels
from cmcstats.data.read.numbers import LARGEST, number_columns
from cmcstats.errors import CMCError


@dataclass(frozen=True)
class Input:
    """A column. A category has its `levels`, with None for any that is too rare to name."""

    name: str
    levels: list[Any] | None
    is_ordered: bool = False

    @cached_property
    def dtype(self) -> Any:
        if self.levels is None:
            return np.dtype(float)
        named = [level for level in self.levels if level is not None]
        return pd.CategoricalDtype(pd.Index(named, dtype=object), self.is_ordered)

    def places(self, column: pd.Series) -> Floats:
        """The places of a clean category's levels."""
        places = [place for place, level in enumerate(self.levels or []) if level is not None]
        return np.r_[places, np.nan][column.cat.codes]


@dataclass(frozen=True)
class Coding:
    """The columns of a category, whose levels are these `values` of its tree, or NaN if too rare.

    The matrix, levels x `width`, has `weights` at some `rows` and `columns`, and is 0 elsewhere.
    """

    values: Floats
    width: int
    rows: Ints
    columns: Ints
    weights: Floats

    def __call__(self, name: str, values: Floats) -> Floats:
        named = np.flatnonzero(~np.isnan(self.values))
        places = pd.Index(self.values[named]).get_indexer(values)
        is_blank = np.isnan(values)
        if len(unseen := np.unique(values[(places < 0) & ~is_blank])):
            raise unseen_levels(name, list(unseen), self.values[named])
        shape = len(self.values), self.width
        matrix = sparse.csr_array((self.weights, (self.rows, self.columns)), shape)
        coded = matrix[named[places]].toarray()
        coded[is_blank] = np.nan
        return coded


@dataclass(frozen=True)
class Factor:
    """A factor of some `columns`: a tree for each of its own, or one tree and its `coding`."""

    name: str
    columns: list[str]
    trees: list[Node]
    coding: Coding | None = None

    @property
    def width(self) -> int:
        return len(self.trees) if self.coding is None else self.coding.width

    def values(self, columns: Columns) -> Floats:
        """People x trees, with NaN where a blank leaves it with no value."""
        if len(self.trees) == 1 and isinstance(self.trees[0], Column):
            return self.trees[0](columns)[:, None]
        own = {name: columns[name] for name in self.columns}
        values = np.column_stack([tree(own) for tree in self.trees])
        is_complete = ~np.isnan(list(own.values())).any(axis=0)
        if count := (is_complete & ~np.isfinite(values).all(axis=1)).sum():
            raise CMCError(
                f"The term {self.name} is undefined or infinite in {count} rows whose columns "
                "are complete, as with the log of 0. Change the term, or correct those rows."
            )
        return values

    def __call__(self, columns: Columns) -> Floats:
        values = self.values(columns)
        return values if self.coding is None else self.coding(self.name, values[:, 0])


@dataclass(frozen=True)
class Term:
    """Every product of one column from each of the `factors`, with the first varying fastest."""

    factors: list[Factor]
    scale: float

    @property
    def names(self) -> list[str]:
        """One for each column. They name no level."""
        width = int(np.prod([factor.width for factor in self.factors]))
        return [":".join(factor.name for factor in self.factors)] * width

    def __call__(self, columns: Columns) -> Floats:
        first, *others = (factor(columns) for factor in self.factors)
        for other in others:
            first = (other[:, :, None] * first[:, None]).reshape(len(first), -1)
        return self.scale * first


@dataclass(frozen=True)
class Encoder:
    """What a `Design` does for new people. `indicators` are the columns whose gaps are marked.

    Numbers are held within their `ranges`, and some of the matrix's columns in `combined_ranges`.
    """

    inputs: list[Input]
    terms: list[Term]
    indicators: list[str]
    ranges: dict[str, tuple[float, float]]
    combined_ranges: dict[int, tuple[float, float]]

    @cached_property
    def dtypes(self) -> dict[str, Any]:
        return {each.name: each.dtype for each in self.inputs}

    @property
    def labelled(self) -> set[str]:
        """The numbers that are labels, and so must not be held in a range. They have none here."""
        return set()

    @cached_property
    def names(self) -> list[str]:
        of_terms = [name for term in self.terms for name in term.names]
        return of_terms + [f"{name} missing" for name in self.indicators]

    def encode(self, data: pd.DataFrame) -> Floats:
        """The design matrix, (people, columns), with NaN where a term rests on a missing value."""
        if not self.terms or not len(data):
            return np.empty((len(data), len(self.names)))
        columns = self._columns(data)
        x = np.hstack([term(columns) for term in self.terms])
        if (is_huge := (np.abs(x) > LARGEST).any(axis=0)).any():
            name = self.names[is_huge.argmax()]
            raise CMCError(f"The term {name!r} is too large to compute. Rescale it.")
        return np.hstack([x, self.gaps(data)[self.indicators]]) if self.indicators else x

    def gaps(self, data: pd.DataFrame) -> pd.DataFrame:
        """For each of the clean columns, the blanks that leave some term with no value."""
        blanks = data.isna()
        if not blanks.to_numpy().any():
            return blanks
        columns = self._columns(data)
        is_needed = {name: np.zeros(len(data), dtype=bool) for name in data}
        for factor in (factor for term in self.terms for factor in term.factors):
            is_unknown = np.isnan(factor.trees[0](columns))
            for name in factor.columns:
                is_needed[name] |= is_unknown
        return blanks & pd.DataFrame(is_needed, index=data.index)

    def _columns(self, data: pd.DataFrame) -> Columns:
        categories = [each for each in self.inputs if each.levels is not None]
        places = {each.name: each.places(data[each.name]) for each in categories}
        return dict(zip(*number_columns(data), strict=True)) | places


@dataclass(frozen=True)
class Computed:
    """What an `Expression` does for the outcome or the treatment of new people.

    It has no `tree` if it `is_column`, or if it is made in a way that cannot be stored.
    """

    name: str
    columns: list[str]
    is_column: bool
    labelled: frozenset[str]
    tree: Node | None

    def is_known(self, data: pd.DataFrame) -> Mask:
        is_complete = data[self.columns].notna().all(axis=1).to_numpy()
        return is_complete | self.evaluate(data).iloc[:, 0].notna().to_numpy()

    def evaluate(self, data: pd.DataFrame) -> pd.DataFrame:
        if self.is_column:
            return data[self.columns].reset_index(drop=True)
        if self.tree is None:
            raise CMCError(
                f"The file could not hold how {self.name} is computed, so it cannot read it from "
                "new data. Compute it as a column, fit again, and save that."
            )
        columns = {}
        for name in self.columns:
            column = data[name]
            codes = column.cat.codes.replace(-1, np.nan) if is_categorical(column) else column
            columns[name] = codes.to_numpy(float)
        return pd.DataFrame({self.name: self.tree(columns)})
