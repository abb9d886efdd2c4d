"""Rewrite formula text so that column names never become code.

Each column is replaced by an alias before formulaic parses the text, so a name may be a keyword,
hide a function, or hold any character.
"""

import ast
import math
import re
import unicodedata
from itertools import pairwise

from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Token

from cmcstats.data.formula.expressions import Expression
from cmcstats.data.formula.limits import check_length
from cmcstats.data.formula.scope import Scope
from cmcstats.data.read.frames import Frame, suggestion
from cmcstats.data.read.numbers import constant_as_typed
from cmcstats.errors import CMCError

FORM = (
    "Write the formula as 'outcome ~ covariates | treatment', such as 'y ~ age + C(site) | w', "
    "with one outcome and one treatment. Arithmetic goes inside I(), as in 'I(y - z) ~ age | w'."
)
_BACKTICKS = "A name with spaces or symbols goes in backticks."
_NO_POWER = "is no power in a formula. Write a square as I(age**2)."
_QUOTED = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")
_ALIAS = re.compile(r"_column(\d+)_")
_LARGEST_EXPONENT = 1_000
_ABOUT_GAPS = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"}


class Aliases(ast.NodeTransformer):
    """The aliases of one frame's columns. `named` collects those that the text spelt out."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.scope = Scope()
        self.names = list(frame.columns)
        self.places = {name: place for place, name in enumerate(self.names)}
        # Python normalises the names in code, so that the micro sign becomes a Greek mu.
        self.as_code = {unicodedata.normalize("NFKC", name): name for name in self.names}
        self.named: set[str] = set()
        self._bound: set[str] = set()

    def of(self, name: str) -> str:
        return f"_column{self.places[name]}_"

    def restore(self, code: str) -> str:
        return _ALIAS.sub(lambda match: self.names[int(match[1])], code)

    def rewrite(self, text: str) -> list[str]:
        """The formula's tokens, with aliases in place of columns."""
        check_length(text)
        bare = _QUOTED.sub(" ", text)
        for name in self.names:
            awkward = re.search(r"[^\w.]", name.strip()) and re.search(r"[^\W\d]", name)
            if awkward and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
                raise CMCError(f"Put the column name in backticks, like this: `{name}`.")
        aliased = _QUOTED.sub(lambda m: m[0] if m[1] is None else f" {self._use(m[1])} ", text)
        try:
            pieces = [self._rewrite_token(token) for token in tokenize(aliased)]
        except (FormulaicError, SyntaxError, RecursionError, MemoryError) as error:
            raise unreadable(text, self.restore(str(error))) from None
        self._refuse_powers(pieces)
        return pieces

    def expression(self, code: str) -> Expression:
        columns = {self.names[int(match[1])]: match[0] for match in _ALIAS.finditer(code)}
        name = self.restore(code[2:-1] if code.startswith("I(") else code)
        if not columns:
            raise CMCError(f"The term {name} uses no column of the data. {FORM}")
        self.frame.require(columns)
        return Expression(name, code, columns, self.scope)

    def _refuse_powers(self, pieces: list[str]) -> None:
        product = set(pieces[:1])
        for place, (before, piece) in enumerate(pairwise(pieces)):
            is_sum = before == ")" and (pieces[place - 2] != "(" or pieces[place - 1] == ".")
            if piece in ("^", "**") and not is_sum:
                raise CMCError(f"{piece} {_NO_POWER}")
            if before in ("*", ":") and piece in product and _ALIAS.search(piece):
                name = self.restore(piece[2:-1] if piece.startswith("I(") else piece)
                raise CMCError(f"{name}{before}{name} {_NO_POWER}")
            if piece not in ("*", ":"):
                product = {*product, piece} if before in ("*", ":") else {piece}

    def _use(self, name: str) -> str:
        if name not in self.places:
            raise CMCError(
                f"The data has no column {name!r}.{suggestion(name, self.names)} {_BACKTICKS}"
            )
        self.frame.require([name])
        self.named.add(name)
        return self.of(name)

    def _rewrite_token(self, token: Token) -> str:
        if token.kind is Token.Kind.NAME and not _ALIAS.fullmatch(token.token):
            return self._use(token.token)
        if token.kind is Token.Kind.PYTHON:
            tree = ast.parse(token.token.strip(), mode="eval")
            self._bound = _bound_names(tree)
            return f"I({ast.unparse(self.visit(tree))})"
        return "%in%" if token.token == "in" else token.token

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Attribute) and ast.unparse(node.func) in self.as_code:
            # A method, even if a column is called age.clip.
            node.func.value = self.visit(node.func.value)
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        function = node.func.id
        if function == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            return ast.Name(self._use(str(node.args[0].value)))
        if function != "Surv" and not self._is_known(function, called=True):
            raise CMCError(
                f"The formula calls {function!r}, which is no function that it can see. Import it, "
                f"or write C(site) for a category. {_BACKTICKS}"
            )
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        # R's names have dots, as in os.time.
        if (dotted := ast.unparse(node)) in self.as_code:
            return ast.Name(self._use(self.as_code[dotted]))
        if node.attr in _ABOUT_GAPS:
            raise CMCError(
                f"{node.attr}() would see no missing values, since they are handled before terms "
                "are computed. Compute that term as a column first, or use missing='impute'."
            )
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor):
            raise CMCError(f"^ {_NO_POWER}")
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow | ast.LShift) and _is_tower(node):
            raise CMCError(f"{ast.unparse(node)} is too large to compute. Write the number out.")
        if isinstance(node.op, ast.BitAnd | ast.BitOr):
            node.left = _as_logical(node.left)
            node.right = _as_logical(node.right)
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(constant_as_typed(node.value))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Invert):
            node.operand = _as_logical(node.operand)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._bound or _ALIAS.fullmatch(node.id):
            return node
        if node.id not in self.as_code and self._is_known(node.id, called=False):
            return node
        return ast.Name(self._use(self.as_code.get(node.id, node.id)))

    def _is_known(self, name: str, *, called: bool) -> bool:
        return name in self._bound or self.scope.capture(name, len(self.frame), called=called)


def _bound_names(tree: ast.AST) -> set[str]:
    """The names that the code itself defines, as in a lambda or a comprehension."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _is_tower(power: ast.BinOp) -> bool:
    """Whether this is a constant such as 9**9**9, which Python would work out for hours."""
    numbers = [getattr(node, "value", None) for node in ast.walk(power.right)]
    whole = [number for number in numbers if isinstance(number, int)]
    is_constant = not any(isinstance(node, ast.Name) for node in ast.walk(power))
    is_nested = any(isinstance(node, ast.Pow) for node in ast.walk(power.right))
    return is_constant and (is_nested or math.prod(whole) > _LARGEST_EXPONENT)


def _as_logical(node: ast.expr) -> ast.expr:
    """A column becomes ``column > 0``, since & and | fail on True and False read as floats."""
    is_column = isinstance(node, ast.Name) and _ALIAS.fullmatch(node.id)
    return ast.Compare(node, [ast.Gt()], [ast.Constant(0)]) if is_column else node


def unreadable(text: str, error: str) -> CMCError:
    reason = re.sub(r"\x1b\[[\d;]*m", "", error).split("\n")[0]
    return CMCError(f"The formula {text!r} cannot be read: {reason} {_BACKTICKS} {FORM}")
