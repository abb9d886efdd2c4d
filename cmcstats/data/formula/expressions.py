"""One factor of a formula, such as `age` or `np.log(dose)`, evaluated under guard."""

import ast
import builtins
import copy
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from numbers import Real
from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.stateful_transforms import stateful_eval

from cmcstats.arrays import Floats, Mask
from cmcstats.data.formula.gaps import Logic, with_stand_in
from cmcstats.data.formula.limits import MOST_BASIS, MOST_CELLS, MOST_COLUMNS
from cmcstats.data.formula.scope import Scope
from cmcstats.errors import CMCError, is_number

_BASES = {"C", "bs", "cr", "cc", "cs", "poly", "hashed"}
_SIZES = {"df", "degree", "knots", "levels", None}


@dataclass(frozen=True)
class Match:
    """A term's comparison of a `subject` with `items`. A recoding may list more than it meets."""

    subject: "Expression"
    items: list[Any]
    needs_all: bool


@dataclass(frozen=True)
class Expression:
    """A factor: `code` has the aliases in `columns`, and `name` is what the user wrote.

    `state` holds what transforms such as `center` learn from the first data that they see.
    """

    name: str
    code: str
    columns: dict[str, str]
    scope: Scope
    state: dict[str, Any] = field(default_factory=dict)

    @property
    def is_column(self) -> bool:
        return self.code in self.columns.values()

    @property
    def labelled(self) -> set[str]:
        """The columns whose text is labels here, even if it looks like numbers."""
        texts = set()
        for match in self.matches():
            if match.subject.is_column and any(isinstance(item, str) for item in match.items):
                texts.add(match.subject.name)
        return texts | self._wrapped_in("C") | self._used_as_text()

    @property
    def vouched(self) -> set[str]:
        """The columns whose every value is declared real, by I(column) or as a label."""
        return self._wrapped_in("I") | self._wrapped_in("C")

    @property
    def numbers(self) -> set[float]:
        """The numbers that the term spells out, and so knows of."""
        simple = (n for n in self._nodes if isinstance(n, ast.Constant | ast.UnaryOp | ast.Name))
        items = (item for node in simple for item in self._items(node))
        return {item for item in items if is_number(item)}

    def matches(self) -> Iterator[Match]:
        """Where a column, or something made from one, is compared with given values."""
        for node in self._nodes:
            match node:
                case ast.Call(ast.Attribute(ast.Name("np" | "numpy"), "isin"), [left, right, *_]):
                    needs_all = True
                case ast.Call(ast.Attribute(left, "eq" | "ne" | "isin" as how), given, named) | (
                    ast.Call(ast.Attribute(left, "map" | "replace" as how), given, named)
                ) if given or named:
                    right = given[0] if given else named[0].value
                    needs_all = how not in ("map", "replace")
                case ast.Compare(left, [operator], [right]):
                    needs_all = isinstance(operator, ast.Eq | ast.NotEq)
                case _:
                    continue
            for subject, other in ((left, right), (right, left)):
                if (part := self.part(subject)) and (needs_all or part.is_column):
                    yield Match(part, self._items(other), needs_all)

    def is_known(self, data: pd.DataFrame) -> Mask:
        """The rows in which the term has a value: those with no blank that could change it."""
        present = {alias: data[name].notna().to_numpy() for name, alias in self.columns.items()}
        complete = np.logical_and.reduce(list(present.values()))
        if self.is_column or complete.all():
            return complete
        value_of = partial(self._piece, self._operands(data), len(data))
        return Logic(present, value_of, len(data)).known(ast.parse(self.code)) | complete

    def learn(self, data: pd.DataFrame) -> pd.DataFrame:
        self._refuse_large_basis(len(data))
        self.state.clear()
        return self._evaluate(data, self.state)

    def evaluate(self, data: pd.DataFrame) -> pd.DataFrame:
        return self._evaluate(data, copy.deepcopy(self.state))

    @property
    def _nodes(self) -> Iterator[ast.AST]:
        return iter(()) if self.is_column else ast.walk(ast.parse(self.code))

    @property
    def _names(self) -> dict[str, str]:
        return {alias: name for name, alias in self.columns.items()}

    def _wrapped_in(self, function: str) -> set[str]:
        names = set()
        for node in self._nodes:
            match node:
                case ast.Call(ast.Name(called), [ast.Name(alias), *_]) if called == function:
                    names.add(self._names.get(alias, ""))
        return names - {""}

    def _used_as_text(self) -> set[str]:
        texts = [n.value for n in self._nodes if isinstance(n, ast.Attribute) and n.attr == "str"]
        return {self._names[code] for code in map(ast.unparse, texts) if code in self._names}

    def part(self, node: ast.AST) -> "Expression | None":
        """A piece of the term as a term of its own, if it rests on columns and on nothing local."""
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        columns = {name: alias for name, alias in self.columns.items() if alias in names}
        known = {*self._names, *self.scope.variables, *vars(builtins)}
        if not columns or not names <= known:
            return None
        name = code = ast.unparse(node)
        for column, alias in columns.items():
            name = name.replace(alias, column)
        return replace(self, name=name, code=code, columns=columns, state={})

    def with_state(self, state: dict[str, Any]) -> "Expression":
        return replace(self, state=state)

    def constant(self, node: ast.AST) -> Any:
        """The value of a piece that uses no column."""
        if any(isinstance(part, ast.Name) and part.id in self._names for part in ast.walk(node)):
            return None
        try:
            return self._run(ast.unparse(node), {}, {})
        except CMCError:
            return None  # The term as a whole will say what is wrong, if anything is.

    def _piece(self, columns: dict[str, pd.Series], n_rows: int, node: ast.AST) -> Floats:
        """The value of a piece in each row, or NaN if that is not one number."""
        if self.part(node) is not None:
            try:
                values = self._run(ast.unparse(node), columns, copy.deepcopy(self.state))
            except CMCError:
                values = pd.DataFrame()  # The term as a whole will say what is wrong.
            if values.shape == (n_rows, 1):
                return pd.to_numeric(values.iloc[:, 0].to_numpy(), errors="coerce").astype(float)
        return np.full(n_rows, np.nan)

    def _operands(self, data: pd.DataFrame) -> dict[str, pd.Series]:
        """The term's columns by alias, with no blanks."""
        aliases = self.columns.items()
        return {alias: with_stand_in(data[name].reset_index(drop=True)) for name, alias in aliases}

    def _items(self, node: ast.AST) -> list[Any]:
        """The text and numbers in a constant: itself, its items or its keys."""
        value = self.constant(node)
        is_several = pd.api.types.is_list_like(value) and isinstance(value, Sized)
        items = islice(value, MOST_COLUMNS) if is_several else [value]
        return [item for item in items if isinstance(item, str | Real)]

    def _refuse_large_basis(self, n_rows: int) -> None:
        for node in self._nodes:
            if not (isinstance(node, ast.Call) and (called := ast.unparse(node.func)) in _BASES):
                continue
            most = min(MOST_COLUMNS if called == "C" else MOST_BASIS, MOST_CELLS // max(n_rows, 1))
            for given in [*node.args[1:4], *(k.value for k in node.keywords if k.arg in _SIZES)]:
                value = self.constant(given)
                sizes: list[Any] = (
                    list(map(value.get, _SIZES)) if isinstance(value, dict) else [value]
                )
                if any((s if is_number(s) else length_hint(s)) > most for s in sizes):
                    raise CMCError(
                        f"The term {self.name} asks for more columns than the limit of {most}. The "
                        "default learner finds curves itself."
                    )

    def _run(self, code: str, columns: dict[str, pd.Series], state: dict[str, Any]) -> Any:
        try:
            with np.errstate(all="ignore"):
                result = stateful_eval(code, self.scope.variables | columns, {}, state, None)
            return tabulate_result(result) if columns else result
        except Exception as error:
            hint = " Try extrapolation='clip'." if "bounds" in str(error) else ""
            raise CMCError(f"The term {self.name} cannot be computed: {error}{hint}") from error

    def _evaluate(self, data: pd.DataFrame, state: dict[str, Any]) -> pd.DataFrame:
        """Float columns, or one categorical column. The term `is_known` in each row of `data`."""
        if self.is_column:
            return data[next(iter(self.columns))].reset_index(drop=True).to_frame(self.code)
        values = self._run(self.code, self._operands(data), state)
        if len(values) != len(data) or not values.shape[1]:
            raise CMCError(f"The term {self.name} must give one value for each row.")
        count = (values.isna() | values.isin([np.inf, -np.inf])).any(axis=1).sum()
        if count:
            raise CMCError(
                f"The term {self.name} is undefined or infinite in {count} rows whose columns "
                "are complete, as with the log of 0. Change the term, or correct those rows."
            )
        return values


def gaps_in(terms: Iterable[Expression], data: pd.DataFrame) -> pd.DataFrame:
    """For each column of `data`, the blanks that leave one of the terms with no value."""
    blanks = data.isna()
    if not blanks.any(axis=None):
        return blanks
    is_needed = {name: np.zeros(len(data), dtype=bool) for name in data}
    for term in terms:
        is_unknown = ~term.is_known(data)
        for name in term.columns:
            is_needed[name] |= is_unknown
    return blanks & pd.DataFrame(is_needed, index=data.index)


def tabulate_result(result: Any) -> pd.DataFrame:
    """A term's result as a frame of floats, or of categories."""
    metadata = getattr(result, "__formulaic_metadata__", None)
    result = getattr(result, "__wrapped__", result)
    if isinstance(result, dict):
        result = {k: v for k, v in result.items() if not str(k).startswith("__")}
    values = pd.DataFrame(result).reset_index(drop=True)
    if values.dtypes.iloc[0].kind in "mM":
        raise TypeError("it gives dates or times. Make it a number, as in (end - start).dt.days.")
    declared = metadata is not None and metadata.kind.value == "categorical"
    if declared or values.dtypes.iloc[0].kind not in "biuf":
        return values.astype("category")
    return values.astype(float)
