"""A term as a tree of known operations on numbers. A category's column holds its level's place.

NaN is a blank. False and blank is false, true or blank is true, and 0 times blank is 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats

Columns = dict[str, Floats]

# These do what NumPy's functions of the same names do.
PLAIN = (
    *("add", "subtract", "divide", "floor_divide", "remainder", "negative", "absolute", "sign"),
    *("sqrt", "cbrt", "square", "exp", "expm1", "exp2", "log", "log1p", "log2", "log10"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh"),
    *("floor", "ceil", "rint", "trunc", "minimum", "maximum"),
)
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
LOGICAL = ("logical_and", "logical_or", "logical_not")


def _unless_blank(function: Callable[..., Floats], *operands: Floats) -> Floats:
    return np.where(np.isnan(operands).any(axis=0), np.nan, function(*operands))


def _multiply(left: Floats, right: Floats) -> Floats:
    return np.where((left == 0) | (right == 0), 0.0, left * right)


def _and(left: Floats, right: Floats) -> Floats:
    return np.abs(np.sign(_multiply(left, right)))


def _not(operand: Floats) -> Floats:
    return 1 - np.abs(np.sign(operand))


_OPERATIONS: dict[str, Callable[..., Floats]] = {
    **{name: getattr(np, name) for name in PLAIN},
    **{name: partial(_unless_blank, getattr(np, name)) for name in (*COMPARISONS, "power")},
    "multiply": _multiply,
    "logical_and": _and,
    "logical_or": lambda left, right: _not(_and(_not(left), _not(right))),
    "logical_not": _not,
    "where": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no)),
}
OPERATIONS = tuple(_OPERATIONS)


@dataclass(frozen=True)
class Column:
    name: str

    def __call__(self, columns: Columns) -> Floats:
        return columns[self.name]


@dataclass(frozen=True)
class Number:
    value: float

    def __call__(self, columns: Columns) -> Floats:
        return np.full(len(next(iter(columns.values()))), self.value, dtype=float)


@dataclass(frozen=True)
class Operation:
    name: str
    operands: list["Node"]

    def __call__(self, columns: Columns) -> Floats:
        with np.errstate(all="ignore"):
            return _OPERATIONS[self.name](*(operand(columns) for operand in self.operands))


@dataclass(frozen=True)
class Lookup:
    """One of the `values` for each level of a category's `column`."""

    column: str
    values: Floats

    def __call__(self, columns: Columns) -> Floats:
        places = np.nan_to_num(columns[self.column], nan=-1).astype(int)
        return np.r_[self.values, np.nan][places]


@dataclass(frozen=True)
class Recode:
    """Where the `operand` is one of the `olds`, its own of the `news`; and `otherwise` that."""

    operand: "Node"
    olds: Floats
    news: Floats
    otherwise: "Node"

    def __call__(self, columns: Columns) -> Floats:
        values = self.operand(columns)
        places = pd.Index(self.olds).get_indexer(values)
        recoded = np.where(places < 0, self.otherwise(columns), np.r_[self.news, np.nan][places])
        return np.where(np.isnan(values), np.nan, recoded)


@dataclass(frozen=True)
class Piecewise:
    """A spline, a polynomial or a rescaling of the `operand`.

    `coefficients` is pieces x powers, for the share of the way from one of the `breaks` to the
    next. The outer pieces carry on beyond the ends.
    """

    operand: "Node"
    breaks: Floats
    coefficients: Floats

    def __call__(self, columns: Columns) -> Floats:
        values = self.operand(columns)
        pieces = np.searchsorted(self.breaks[1:-1], values, "right")
        shares = (values - self.breaks[pieces]) / np.diff(self.breaks)[pieces]
        coefficients = self.coefficients[pieces]
        return (coefficients * shares[:, None] ** np.arange(coefficients.shape[1])).sum(axis=1)


Node = Column | Number | Operation | Lookup | Recode | Piecewise
