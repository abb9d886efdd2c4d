"""The rows in which a term has a value although one of its columns is blank.

False and missing is false, true or missing is true, and 0 times missing is 0. A choice, such as
np.where, needs only the branch that it takes.
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask

# The parts of these nodes cannot be evaluated on their own.
_CLOSED = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Logic:
    """`present` has each column's filled cells, by alias. `value_of` computes a piece of a term."""

    present: dict[str, Mask]
    value_of: Callable[[ast.AST], Floats]
    n_rows: int

    def known(self, node: ast.AST) -> Mask:
        """The rows in which no blank could change the value of this piece."""
        match node:
            case ast.Name(alias) if alias in self.present:
                return self.present[alias]
            case ast.BinOp(left, ast.BitAnd() | ast.Mult(), right) | (
                ast.Call(ast.Attribute(ast.Name("np" | "numpy"), "logical_and"), [left, right])
            ):
                return self._either_decides(left, right, deciding=0)
            case ast.BinOp(left, ast.BitOr(), right) | (
                ast.Call(ast.Attribute(ast.Name("np" | "numpy"), "logical_or"), [left, right])
            ):
                return self._either_decides(left, right, deciding=1)
            case ast.Call(ast.Attribute(ast.Name("np" | "numpy"), "where"), [test, yes, no]) | (
                ast.Call(ast.Attribute(yes, "where"), [test, no])
                | ast.Call(ast.Attribute(no, "mask"), [test, yes])
            ):
                return self._chosen(test, yes, self.known(no))
            case ast.Call(
                ast.Attribute(ast.Name("np" | "numpy"), "select"),
                [ast.List(tests), ast.List(choices), *default],
                named,
            ):
                known = self._all_known([*default, *named])
                for test, choice in reversed(list(zip(tests, choices, strict=False))):
                    known = self._chosen(test, choice, known)
                return known
        if isinstance(node, _CLOSED):
            return self._all_known([part for part in ast.walk(node) if isinstance(part, ast.Name)])
        return self._all_known(list(ast.iter_child_nodes(node)))

    def _all_known(self, nodes: list[ast.AST]) -> Mask:
        known = np.ones(self.n_rows, dtype=bool)
        for node in nodes:
            known &= self.known(node)
        return known

    def _either_decides(self, left: ast.AST, right: ast.AST, deciding: int) -> Mask:
        """The rows in which both sides are known, or one is and has the `deciding` value."""
        has_left = self.known(left)
        has_right = self.known(right)
        known = has_left & has_right
        for side, has_side in ((left, has_left), (right, has_right)):
            if (has_side & ~known).any():
                known |= has_side & (self.value_of(side) == deciding)
        return known

    def _chosen(self, test: ast.AST, choice: ast.AST, otherwise: Mask) -> Mask:
        """The rows in which the `test` is known, and so is the branch that it takes."""
        holds = self.value_of(test)
        has_test = self.known(test) & ~np.isnan(holds)
        return has_test & np.where(holds != 0, self.known(choice), otherwise)


def with_stand_in(column: pd.Series) -> pd.Series:
    """The column with one of its own values in each blank, so that any function can take it."""
    if not column.hasnans:
        return column
    seen = column.dropna()
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = seen.array if len(seen) else column.cat.categories
        return column.fillna(values[0]) if len(values) else column
    if len(seen):
        return column.fillna(seen.max())
    return column.fillna({"M": pd.Timestamp(0), "m": pd.Timedelta(0)}.get(column.dtype.kind, 1.0))
