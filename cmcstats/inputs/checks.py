"""Checks on single numbers."""

from numbers import Integral, Real
from typing import Any

from cmcstats.errors import CMCError


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(value == value)


def check_number(name: str, value: Any) -> None:
    if not is_number(value):
        raise CMCError(f"{name}={value!r} must be a number.")


def check_count(name: str, value: Any, least: int) -> None:
    if not (is_number(value) and isinstance(value, Integral) and int(value) >= least):
        raise CMCError(f"{name}={value!r} must be a whole number, at least {least}.")


def check_alpha(alpha: Any) -> None:
    if not (is_number(alpha) and 0 < alpha < 1):
        raise CMCError(
            f"alpha={alpha!r} must lie between 0 and 1. It is the share left outside the "
            "interval: alpha=0.05 gives a 95% interval."
        )


def check_level(q: Any) -> None:
    if not (is_number(q) and 0 <= q <= 1):
        raise CMCError(f"q={q!r} must lie from 0 to 1: q=0.5 gives the median.")


def check_rho(rho: Any) -> None:
    if not (is_number(rho) and -1 <= rho <= 1):
        raise CMCError(f"rho={rho!r} must be a correlation, from -1 to 1.")
