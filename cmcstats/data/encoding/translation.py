"""Translate one factor's code into trees of known operations."""

import ast
import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from cmcstats.arrays import Floats
from cmcstats.data.encoding import nodes
from cmcstats.data.encoding.nodes import Column, Lookup, Node, Number, Operation, Piecewise, Recode
from cmcstats.data.formula.expressions import Expression, tabulate_result
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.labels import label
from cmcstats.errors import CMCError, is_number
from cmcstats.rounding import apart

_SYMBOLS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.USub: "negative",
    ast.Invert: "logical_not",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
# The names of pandas' methods, where they differ from NumPy's functions.
_METHODS = {
    **dict(zip(("eq", "ne", "lt", "le", "gt", "ge"), nodes.COMPARISONS, strict=True)),
    **{"abs": "absolute", "pow": "power", "sub": "subtract", "mul": "multiply", "div": "divide"},
}
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in (*nodes.OPERATIONS, "clip", "round", "isin", "select")},
    **{name: TRANSFORMS[name] for name in ("bs", "cr", "cc", "poly", "scale", "center")},
    **{"abs": abs, "pow": pow, "cut": pd.cut, "digitize": np.digitize},
}
_SHAPES = ("bs", "cr", "cc", "poly", "scale", "center", "standardize")
_DEEPEST = 100
_OWN = ("I", "C", "exp10", "standardize")


class UnknownStepError(CMCError):
    """A term has a step that no tree can hold."""


@dataclass(frozen=True)
class Translator:
    """For one `expression`, given some of the fit's `data`, with the types of its columns.

    `texts` collects the number that stands for each label that the expression can give.
    """

    expression: Expression
    data: pd.DataFrame
    texts: dict[str, float] = field(default_factory=dict)

    def trees(self) -> list[Node]:
        """One for each of the expression's columns."""
        code = ast.parse(self.expression.code, mode="eval").body
        for call in (node for node in ast.walk(code) if isinstance(node, ast.Call)):
            if self._columns_in(call) and not self._columns_in(call.func):
                self._function(call)
        try:
            trees = self._translate(code)
        except UnknownStepError:
            raise
        except Exception as error:  # A piece may not run apart from the whole, in any of many ways.
            raise self._unknown(code) from error
        if max(map(_depth, trees)) > _DEEPEST:
            raise UnknownStepError(f"the term {self.expression.name} has too many steps")
        return trees

    def _translate(self, code: ast.expr) -> list[Node]:
        columns = self._columns_in(code)
        if not columns:
            return [self._number(self.expression.constant(code), code)]
        if len(columns) == 1 and is_categorical(self.data[columns[0]]):
            return self._by_level(code, columns[0])
        match code:
            case ast.Name():
                return [Column(columns[0])]
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._translate(operand)
            case ast.UnaryOp(symbol, operand) if type(symbol) in _SYMBOLS:
                return [Operation(_SYMBOLS[type(symbol)], [self._one(operand)])]
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _SYMBOLS
            ):
                return [_binary(_SYMBOLS[type(op)], self._one(left), self._one(right))]
            case ast.Call(ast.Attribute(subject, method), given) if self._columns_in(subject):
                return [self._method(method, [subject, *given], code)]
            case ast.Call(_, [first, *_]):
                name = self._function(code)
                if name in ("I", "C"):
                    return self._translate(first)
                if name in _SHAPES:
                    return self._shape(code)
                return [self._call(name, code.args, code)]
        raise self._unknown(code)

    def _one(self, code: ast.expr) -> Node:
        first, *others = self._translate(code)
        if others:
            raise self._unknown(code)
        return first

    def _columns_in(self, code: ast.AST) -> list[str]:
        names = {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}
        return [name for name, alias in self.expression.columns.items() if alias in names]

    def _function(self, call: ast.Call) -> str:
        """The known function that is called, under whatever name the notebook gave it."""
        typed = ast.unparse(call.func)
        if typed in _OWN and not self.expression.scope.has_own(typed):
            return typed
        function = self.expression.constant(call.func)
        for name, known in _FUNCTIONS.items():
            if function is known:
                return name
        if function is round or function is np.around:
            return "round"
        raise self._unknown(call.func)

    def _number(self, value: Any, code: ast.AST) -> Number:
        if isinstance(value, str):
            return Number(self._text(value))
        if not (is_number(value) or isinstance(value, bool | np.bool_)):
            raise self._unknown(code)
        return Number(float(value))

    def _text(self, level: Any) -> float:
        return self.texts.setdefault(label(level), float(len(self.texts)))

    def _by_level(self, code: ast.expr, column: str) -> list[Node]:
        """Whatever is made of one category alone is a table of its levels."""
        dtype = self.data[column].dtype
        part = self.expression.part(code)
        if part is None:
            raise self._unknown(code)
        table = part.evaluate(pd.DataFrame({column: pd.Categorical(dtype.categories, dtype=dtype)}))
        if is_categorical(table.iloc[:, 0]):
            return [Lookup(column, np.array([self._text(each) for each in table.iloc[:, 0]]))]
        return [Lookup(column, values) for values in table.to_numpy(float).T]

    def _method(self, name: str, operands: list[ast.expr], code: ast.Call) -> Node:
        subject = self._one(operands[0])
        match name, operands[1:]:
            case "astype", [kind] if not code.keywords:
                is_whole = np.dtype(self.expression.constant(kind) or object).kind in "iu"
                return Operation("trunc", [subject]) if is_whole else subject
            case "between", [low, high] if not code.keywords:
                above = Operation("greater_equal", [subject, self._one(low)])
                below = Operation("less_equal", [subject, self._one(high)])
                return Operation("logical_and", [above, below])
            case "where", [test, other]:
                return Operation("where", [self._one(test), subject, self._one(other)])
            case "mask", [test, other]:
                return Operation("where", [self._one(test), self._one(other), subject])
            case "map" | "replace", [given] if isinstance(
                table := self.expression.constant(given), dict
            ):
                otherwise = subject if name == "replace" else Number(np.nan)
                return self._recoded(subject, table, otherwise, given)
            case "map" | "apply" | "transform" | "pipe", [function, *_]:
                raise self._unknown(function)
        return self._call(name, operands, code)

    def _call(self, name: str, operands: list[ast.expr], code: ast.Call) -> Node:
        name = _METHODS.get(name, name)
        named = {keyword.arg: keyword.value for keyword in code.keywords}
        match name, [*operands, *named.values()]:
            case "clip", _:
                return self._clipped(operands, named)
            case "cut", [subject, *_]:
                return self._cut(self._one(subject), code)
            case "exp10", [power]:
                return Operation("power", [Number(10.0), self._one(power)])
            case "round", [subject, *given]:
                scale = Number(10.0 ** sum(map(self.expression.constant, given)))
                whole = Operation("rint", [Operation("multiply", [self._one(subject), scale])])
                return Operation("divide", [whole, scale])
            case "isin", [subject, items]:
                table = dict.fromkeys(self.expression.constant(items), 1)
                return self._recoded(self._one(subject), table, Number(0.0), items)
            case "digitize", [subject, bins]:
                tree: Node = Number(0.0)
                for end in self.expression.constant(bins):
                    passed = Operation("greater_equal", [self._one(subject), Number(float(end))])
                    tree = Operation("add", [tree, passed])
                return tree
            case "select", [ast.List(tests), ast.List(choices), *default]:
                tree = self._one(default[0]) if default else Number(0.0)
                for test, choice in reversed(list(zip(tests, choices, strict=True))):
                    tree = Operation("where", [self._one(test), self._one(choice), tree])
                return tree
        if name in nodes.OPERATIONS and not named:
            return Operation(name, list(map(self._one, operands)))
        raise self._unknown(code.func)

    def _clipped(self, operands: list[ast.expr], named: dict[Any, ast.expr]) -> Node:
        ends = dict(zip(("maximum", "minimum"), operands[1:], strict=False))
        for keyword, end in named.items():
            ends["maximum" if keyword in ("lower", "a_min", "min") else "minimum"] = end
        tree = self._one(operands[0])
        for operation, end in ends.items():
            if not (isinstance(end, ast.Constant) and end.value is None):
                tree = Operation(operation, [tree, self._one(end)])
        return tree

    def _recoded(self, subject: Node, table: dict, otherwise: Node, code: ast.AST) -> Node:
        olds = [self._number(old, code).value for old in table]
        news = [self._number(new, code).value for new in table.values()]
        return Recode(subject, np.array(olds), np.array(news), otherwise)

    def _cut(self, subject: Node, code: ast.Call) -> Node:
        given, named = self._constants(code)
        bins = given[0] if given else named["bins"]
        if np.ndim(bins) != 1:
            raise self._unknown(code.func)
        ends = np.array(bins, dtype=float)
        middles = (np.nan_to_num(ends[:-1]) / 2 + np.nan_to_num(ends[1:]) / 2).tolist()
        cut = pd.Series(pd.cut(np.r_[middles, ends], *given, **named))
        if is_categorical(cut):
            cut = pd.Series(np.r_[list(map(self._text, cut.cat.categories)), np.nan][cut.cat.codes])
        levels, at_ends = np.split(cut.to_numpy(float), [len(middles)])
        tree: Node = Number(np.nan)
        for end, at_end, above in zip(ends, at_ends, [*levels, np.nan], strict=True):
            for comparison, level in ("equal", at_end), ("greater", above):
                test = Operation(comparison, [subject, Number(end)])
                tree = Operation("where", [test, Number(float(level)), tree])
        return tree

    def _shape(self, code: ast.Call) -> list[Node]:
        """A spline, polynomial or rescaling, by its values at a few points in each piece."""
        operand = self._one(code.args[0])
        part = self.expression.part(code.args[0])
        if part is None:
            raise self._unknown(code)
        state = self.expression.state.get(ast.unparse(code), {})
        seen = part.with_state(self.expression.state).evaluate(self.data).to_numpy(float)
        knots = np.asarray(state.get("knots", []), dtype=float)
        breaks = np.unique(np.r_[knots, seen.min(), seen.max()])
        function = self.expression.constant(code.func)
        given, named = self._constants(code)

        def at(points: Floats) -> Floats:
            result = function(points.ravel(), *given, **named, _state=copy.deepcopy(state))
            return tabulate_result(result).to_numpy(float).reshape(*points.shape, -1)

        n_points = max((knots == knots[:1]).sum(), 4) if len(knots) else at(breaks).shape[1] + 1
        inside = (1 + np.cos(np.pi * (np.arange(n_points) + 0.5) / n_points)) / 2
        points = breaks[:-1, None] + np.diff(breaks)[:, None] * inside
        # A knot may be someone's value. The pieces join so smoothly that they may change nearby.
        is_rough = function is TRANSFORMS["bs"] and (knots == knots[0]).sum() < 3
        rounded = apart(breaks, fineness=1e4 if is_rough else 30)
        shares = (points - rounded[:-1, None]) / np.diff(rounded)[:, None]
        powers = shares[..., None] ** np.arange(n_points)
        coefficients = np.linalg.solve(powers, at(points)).astype(float)
        return [Piecewise(operand, rounded, each) for each in np.moveaxis(coefficients, -1, 0)]

    def _constants(self, call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        """The values of a call's arguments after the first."""
        constant = self.expression.constant
        named = {str(keyword.arg): constant(keyword.value) for keyword in call.keywords}
        return list(map(constant, call.args[1:])), named

    def _unknown(self, code: ast.AST) -> UnknownStepError:
        text = ast.unparse(code)
        for name, alias in self.expression.columns.items():
            text = text.replace(alias, name)
        return UnknownStepError(f"the term {self.expression.name} uses {text}")


def _depth(tree: Node) -> int:
    """Counted level by level, since a tree may be too deep for recursion."""
    depth = 0
    level = [tree]
    while level and depth <= _DEEPEST:
        depth += 1
        below = (getattr(node, "operands", None) or vars(node).values() for node in level)
        level = [part for parts in below for part in parts if isinstance(part, Node)]
    return depth


def _binary(name: str, left: Node, right: Node) -> Operation:
    """pandas takes the sum of two columns of true and false as their "or"."""
    logical = (*nodes.COMPARISONS, *nodes.LOGICAL)
    are_logical = all(
        isinstance(side, Operation) and side.name in logical for side in (left, right)
    )
    return Operation("logical_or" if name == "add" and are_logical else name, [left, right])
