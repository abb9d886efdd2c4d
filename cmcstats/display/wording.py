"""How numbers and the user's variables are written."""

import math
from dataclasses import dataclass

from cmcstats.inputs.reader import Reader
from cmcstats.inputs.study import ARMS


def number(value: float, scale: float = 0.5) -> str:
    """Show three significant digits of `scale`, so that a table's cells share their decimals."""
    if math.isnan(value):
        return ""
    if not (math.isfinite(scale) and scale > 0):
        scale = abs(value) if math.isfinite(value) and value else 1
    decimals = max(2 - math.floor(math.log10(scale)), 0)
    if decimals > 7 or abs(value) >= 1e10:
        return f"{value:.3e}"
    return f"{value:z.{decimals}f}"


def percent(share: float) -> str:
    return "" if math.isnan(share) else f"{100 * share:.1f}%"


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):.10g}%"


def pvalue(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p)


def p_equals(p: float) -> str:
    if math.isnan(p):
        return "not available"
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def ends(alpha: float) -> list[str]:
    """Headers for an interval's ends, as statsmodels writes them."""
    return [f"[{alpha / 2:.10g}", f"{1 - alpha / 2:.10g}]"]


def highest_level(share: float) -> str:
    return f"{max(math.floor(1000 * share + 1e-9), 0) / 10:g}%"


@dataclass(frozen=True)
class Names:
    """`arms` describes the control arm and the treated arm."""

    outcome: str
    arms: tuple[str, str]
    binary: bool

    @classmethod
    def of(cls, reader: Reader) -> "Names":
        outcome, treatment = reader.outcome, reader.treatment
        control, treated = (f"{treatment.name} = {label}" for label in treatment.levels[:2])
        name = f"{outcome.name} = {outcome.levels[1]}" if outcome.levels else outcome.name
        return cls(name, (control, treated), bool(outcome.levels))

    @property
    def contrast(self) -> str:
        return f"{self.arms[1]} (treated) against {self.arms[0]} (control)"

    @property
    def effect(self) -> str:
        return f"Risk difference for {self.outcome}" if self.binary else f"Effect on {self.outcome}"

    def target(self, target: str) -> str:
        if target not in ARMS:
            return target.capitalize()
        return f"{target.capitalize()} ({self.arms[ARMS.index(target)]})"
