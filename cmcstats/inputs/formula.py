"""Parse `outcome ~ covariates | treatment`, and refuse what formulaic would misread in silence.

Column names never become formula code. Each is replaced by an alias before formulaic parses the
text, so a name may be a keyword, hide a function, or hold any character.
"""

import ast
import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise

import formulaic
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Term, Token

from cmcstats.errors import CMCError, listing
from cmcstats.inputs.expressions import Expression
from cmcstats.inputs.frames import require_columns, suggestion
from cmcstats.inputs.scope import Scope

_FORM = (
    "Write the formula as 'outcome ~ covariates | treatment', such as 'y ~ age + C(site) | w', "
    "with one outcome and one treatment. Arithmetic goes inside I(), as in 'I(y - z) ~ age | w'."
)
_QUOTED = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")
_ALIAS = re.compile(r"_column(\d+)_")


@dataclass(frozen=True)
class Covariates:
    """The terms of a right-hand side, and their factors by code."""

    terms: list[Term]
    factors: dict[str, Expression]

    @property
    def columns(self) -> dict[str, str]:
        return {k: v for factor in self.factors.values() for k, v in factor.columns.items()}


@dataclass(frozen=True)
class Formula:
    """`labelled` columns are used as categories by the formula. `implied` ones came from a dot."""

    text: str
    outcome: Expression
    covariates: Covariates
    treatment: Expression
    modifiers: Covariates | None
    labelled: frozenset[str]
    implied: frozenset[str]


def parse_formula(
    text: str, frame: pd.DataFrame, modifiers: str | None, reserved: list[str]
) -> Formula:
    """`reserved` columns are named by other options, so a dot leaves them out."""
    if not isinstance(text, str):
        raise CMCError(f"The formula must be text, not {type(text).__name__}. {_FORM}")
    parser = _Parser(frame)
    pieces = parser.rewrite(text)
    operators = "".join(piece for piece in pieces if set(piece) <= set("~|+-"))
    shaped = len(pieces) >= 5 and pieces[1].startswith("~") and pieces[-2] == "|"
    if not shaped or operators.count("~") != 1 or operators.count("|") != 1:
        raise CMCError(f"The formula {text!r} has the wrong form. {_FORM}")
    outcome, treatment = parser.expression(pieces[0]), parser.expression(pieces[-1])
    excluded = {*outcome.columns, *treatment.columns, *reserved}
    others = [name for name in frame.columns if name not in excluded]
    covariates = parser.covariates([pieces[1][1:], *pieces[2:-2]], others)
    return parser.assemble(text, outcome, covariates, treatment, modifiers)


def formula_from_columns(frame: pd.DataFrame, modifiers: str | None) -> Formula:
    """The outcome is the first column, the treatment the last, and covariates lie between."""
    parser = _Parser(frame)
    first, *between, last = (parser.alias(name) for name in frame.columns)
    covariates = parser.covariates([" + ".join(["1", *between])], [])
    names = list(frame.columns)
    text = f"{names[0]} ~ {' + '.join(names[1:-1]) or 1} | {names[-1]}"
    return parser.assemble(
        text, parser.expression(first), covariates, parser.expression(last), modifiers
    )


class _Parser(ast.NodeTransformer):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.names = list(frame.columns)
        self.places = {name: place for place, name in enumerate(self.names)}
        # Python normalises the names in code, so that the micro sign becomes a Greek mu.
        self.as_code = {unicodedata.normalize("NFKC", name): name for name in self.names}
        self.scope = Scope()
        self.named: set[str] = set()
        self.labelled: set[str] = set()
        self.bound: set[str] = set()

    def alias(self, name: str) -> str:
        require_columns(self.frame, [name])
        self.named.add(name)
        return f"_column{self.places[name]}_"

    def rewrite(self, text: str) -> list[str]:
        """The formula's tokens, with aliases in place of columns."""
        bare = _QUOTED.sub(" ", text)
        for name in self.names:
            awkward = re.search(r"[^\w.]", name.strip()) and re.search(r"[^\W\d]", name)
            if awkward and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
                raise CMCError(f"Put the column name in backticks, like this: `{name}`.")
        aliased = _QUOTED.sub(lambda m: m[0] if m[1] is None else f" {self.alias(m[1])} ", text)
        try:
            pieces = [self._rewrite_token(token) for token in tokenize(aliased)]
        except (FormulaicError, SyntaxError) as error:
            raise _unreadable(text, error) from None
        for before, piece in pairwise(pieces):
            if piece in ("^", "**") and before != ")":
                raise CMCError(f"In {text!r}, {piece} is no power. Write a square as I(age**2).")
        return pieces

    def _rewrite_token(self, token: Token) -> str:
        if token.kind is Token.Kind.NAME and not _ALIAS.fullmatch(token.token):
            if token.token not in self.places:
                raise self._unknown(token.token)
            return self.alias(token.token)
        if token.kind is Token.Kind.PYTHON:
            tree = ast.parse(token.token.strip(), mode="eval")
            self.bound = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)} | {
                node.id
                for node in ast.walk(tree)
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            }
            return f"I({ast.unparse(self.visit(tree))})"
        return "%in%" if token.token == "in" else token.token

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        function = node.func.id
        if function == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            return ast.Name(self.alias(str(node.args[0].value)))
        self._capture(function, called=True)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        if function == "C" and node.args:
            self._mark_labelled(node.args[0])
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        if any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in sides):
            for side in sides:
                self._mark_labelled(side)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.bound or _ALIAS.fullmatch(node.id):
            return node
        if node.id in self.as_code:
            return ast.Name(self.alias(self.as_code[node.id]))
        self._capture(node.id, called=False)
        return node

    def _capture(self, name: str, *, called: bool) -> None:
        if name not in self.bound and not self.scope.capture(name, len(self.frame), called=called):
            raise self._unknown(name)

    def _mark_labelled(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name) and (match := _ALIAS.fullmatch(node.id)):
            self.labelled.add(self.names[int(match[1])])

    def _unknown(self, name: str) -> CMCError:
        return CMCError(
            f"The data has no column {name!r}.{suggestion(name, self.names)} "
            "A name with spaces or symbols goes in backticks."
        )

    def expression(self, code: str) -> Expression:
        columns = {self.names[int(match[1])]: match[0] for match in _ALIAS.finditer(code)}
        written = code[2:-1] if code.startswith("I(") else code
        name = _ALIAS.sub(lambda match: self.names[int(match[1])], written)
        if not columns:
            raise CMCError(f"The term {name} uses no column of the data. {_FORM}")
        require_columns(self.frame, columns)
        return Expression(name, code, columns, self.scope)

    def covariates(self, pieces: list[str], behind_dot: list[str]) -> Covariates:
        available = [f"_column{self.places[name]}_" for name in behind_dot]
        text = " ".join(pieces)
        try:
            parsed = formulaic.Formula.from_spec(
                text, context={"__formulaic_variables_available__": available}
            )
        except FormulaicError as error:
            raise _unreadable(_ALIAS.sub(lambda m: self.names[int(m[1])], text), error) from None
        if not isinstance(parsed, formulaic.SimpleFormula):
            raise CMCError("modifiers= takes a right-hand side alone, such as 'age + sex'.")
        terms = [term for term in parsed if term.degree > 0]
        codes = [f.expr for term in terms for f in term.factors if f.eval_method.value != "literal"]
        return Covariates(terms, {code: self.expression(code) for code in codes})

    def assemble(
        self,
        text: str,
        outcome: Expression,
        covariates: Covariates,
        treatment: Expression,
        modifiers: str | None,
    ) -> Formula:
        used = covariates.columns
        # A change from baseline may be adjusted for the baseline.
        shared = [*outcome.columns] if set(outcome.columns) <= set(used) else []
        shared += [name for name in treatment.columns if name in used or name in outcome.columns]
        if shared:
            raise CMCError(
                f"{listing(shared)} is in two parts of the formula. The outcome and the treatment "
                f"are no covariates, and the effect may vary without an interaction. {_FORM}"
            )
        chosen = None if modifiers is None else self.covariates(self.rewrite(modifiers), list(used))
        if extra := [name for name in (chosen.columns if chosen else ()) if name not in used]:
            raise CMCError(f"modifiers= uses {listing(extra)}. Add it to the covariates too.")
        implied = frozenset(used) - self.named
        return Formula(
            text, outcome, covariates, treatment, chosen, frozenset(self.labelled), implied
        )


def _unreadable(text: str, error: Exception) -> CMCError:
    reason = re.sub(r"\x1b\[[\d;]*m", "", str(error)).split("\n")[0]
    return CMCError(
        f"The formula {text!r} cannot be read: {reason} A name with spaces or symbols goes in "
        f"backticks. {_FORM}"
    )
