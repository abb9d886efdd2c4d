"""Refuse a formula that would expand without end, before formulaic expands it."""

import math
from collections.abc import Iterator

from cmcstats.errors import CMCError

MOST_COLUMNS = 5_000
MOST_CELLS = 250_000_000
MOST_CHARACTERS = 100_000
MOST_NAMES = 2_000
MOST_ORDER = 8
MOST_DEPTH = 30
MOST_BASIS = 200
# formulaic tries every ordered choice of a power's terms.
_MOST_PRODUCTS = 100_000
_ADVICE = "The default learner finds interactions itself, and a dot stands for every column."


def check_length(text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise CMCError(f"The formula is longer than the limit of {MOST_CHARACTERS:,} characters.")


def check_expansion(pieces: list[str], n_behind_dot: int) -> None:
    """Refuse a right-hand side, given as its tokens, that would expand to too many terms."""
    n_names = sum(piece.startswith(("_column", "I(")) for piece in pieces)
    if n_names > MOST_NAMES:
        raise CMCError(f"The formula names {n_names} terms; the limit is {MOST_NAMES:,}. {_ADVICE}")
    n_terms, _ = _size_of_sum(iter(pieces), n_behind_dot, 0)
    if n_terms > MOST_COLUMNS:
        raise CMCError(f"The formula expands past the limit of {MOST_COLUMNS:,} terms. {_ADVICE}")


def _size_of_sum(pieces: Iterator[str], n_behind_dot: int, depth: int) -> tuple[int, int]:
    """At most how many terms there are up to the closing bracket, and the highest order."""
    if depth > MOST_DEPTH:
        raise CMCError(f"The formula has more than the limit of {MOST_DEPTH} nested brackets.")
    # Each product is a list of factors: the operator before it, its number of terms, and its order.
    products: list[list[tuple[str, int, int]]] = []
    operator = "+"
    for piece in pieces:
        if piece == ")":
            break
        is_operand = piece in (".", "(") or piece[:1].isalnum() or piece.startswith("_")
        if not is_operand:
            operator = piece
        elif operator in ("**", "^") and products:
            joint, n_terms, order = products[-1].pop()
            products[-1].append((joint, *_size_of_power(n_terms, order, piece)))
        else:
            if piece == "(":
                size = _size_of_sum(pieces, n_behind_dot, depth + 1)
            elif piece == ".":
                size = n_behind_dot, 1
            elif piece[0].isdigit():
                size = 0, 1
            else:
                size = 1, 1
            if not products or operator not in ("*", ":", "/", "%in%"):
                products.append([])
            products[-1].append((operator, *size))
    sizes = [(0, 0), *map(_size_of_product, products)]
    return sum(n_terms for n_terms, _ in sizes), max(order for _, order in sizes)


def _size_of_product(factors: list[tuple[str, int, int]]) -> tuple[int, int]:
    order = sum(order for _, _, order in factors)
    if order > MOST_ORDER:
        raise _too_high_an_order()
    crossed = 0
    last = 1
    for place, (operator, n_terms, _) in enumerate(factors):
        if place and operator in ("*", "/"):
            crossed = (crossed + 1) * (last + 1) - 1
            last = 1
        last *= max(n_terms, len(factors) > 1)
    return (crossed + 1) * (last + 1) - 1, order


def _size_of_power(n_terms: int, order: int, exponent: str) -> tuple[int, int]:
    if not exponent.isdecimal():
        raise CMCError("In a formula, ** takes a whole number, as in (age + sex + site)**2.")
    if len(exponent) > 2 or int(exponent) * order > MOST_ORDER:
        raise _too_high_an_order()
    power = int(exponent)
    if n_terms**power > _MOST_PRODUCTS:
        raise CMCError(
            f"{n_terms} terms to the power {power} pass the limit of {_MOST_PRODUCTS:,} products. "
            f"{_ADVICE}"
        )
    return sum(math.comb(n_terms, k + 1) for k in range(power)), order * power


def _too_high_an_order() -> CMCError:
    return CMCError(f"An interaction has more than the limit of {MOST_ORDER} factors. {_ADVICE}")
