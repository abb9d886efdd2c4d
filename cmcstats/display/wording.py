"""How numbers are written, and how users' text stays text. LaTeX has a module of its own."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

_MARKDOWN = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])")
_NUMBER = re.compile(r"-?(\d+(\.\d+)?(e[-+]\d+)?%?)")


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
    if p > 0.999:
        return ">0.999"
    return "<0.001" if p < 0.001 else number(p)


def p_equals(p: float) -> str:
    if math.isnan(p):
        return "not available"
    if p > 0.999:
        return "p > 0.999"
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def ci(alpha: float) -> str:
    return f"{level(alpha)} CI"


def span(lower: float, upper: float, scale: float = 0.5) -> str:
    return "" if math.isnan(lower) else f"{number(lower, scale)} to {number(upper, scale)}"


def percent_span(lower: float, upper: float) -> str:
    return "" if math.isnan(lower) else f"{100 * lower:z.1f} to {100 * upper:z.1f}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def as_heading(text: str) -> str:
    """Capitalised, unless its first word has a capital of its own, as tPA has."""
    return capitalised(text) if text.partition(" ")[0].islower() else text


def with_interval(value: float, lower: float, upper: float, scale: float) -> str:
    """As journals print it: "0.12 (0.05 to 0.19)". Empty for NaN."""
    return "" if math.isnan(value) else f"{number(value, scale)} ({span(lower, upper, scale)})"


@dataclass(frozen=True)
class Units:
    """How means and their differences are written. Risks are percentages, and differ by points."""

    scale: float
    is_risk: bool

    @classmethod
    def of(cls, std_err: float, *, is_risk: bool) -> "Units":
        """With the decimals that suit an effect's standard error."""
        return cls(min(10_000 * std_err, 10) or 10 if is_risk else 10 * std_err, is_risk)

    def number(self, value: float) -> str:
        return number(100 * value if self.is_risk else value, self.scale)

    def span(self, lower: float, upper: float) -> str:
        return "" if math.isnan(lower) else f"{self.number(lower)} to {self.number(upper)}"

    def effect(self, value: float, lower: float, upper: float) -> str:
        return "" if math.isnan(value) else f"{self.number(value)} ({self.span(lower, upper)})"

    def mean(self, value: float) -> str:
        return "" if math.isnan(value) else self.number(value) + "%" * self.is_risk

    def mean_with_interval(self, value: float, lower: float, upper: float) -> str:
        return "" if math.isnan(value) else f"{self.mean(value)} ({self.span(lower, upper)})"

    def amount(self, value: float) -> str:
        """A difference within a sentence, as "-1.2 points"."""
        return self.number(value) + " points" * self.is_risk

    def in_sentence(self, value: float, lower: float, upper: float, alpha: float) -> str:
        return f"{self.amount(value)} ({ci(alpha)} {self.span(lower, upper)})"


def ratio(value: float, lower: float, upper: float) -> str:
    """A ratio with its interval, as "0.81 (0.73 to 0.90)"."""
    return with_interval(value, lower, upper, 0.5 if value < 0.05 else 1)


def ratio_in_sentence(value: float, lower: float, upper: float, alpha: float) -> str:
    return ratio(value, lower, upper).replace("(", f"({ci(alpha)} ")


def rounded_people(people: float) -> str:
    """To whole people, and to two significant digits."""
    return "over 10,000" if people > 10_000 else f"{max(float(f'{people:.2g}'), 1):,.0f}"


def joined(parts: Sequence[str], word: str = "and") -> str:
    return f"{', '.join(parts[:-1])} {word} {parts[-1]}" if len(parts) > 1 else "".join(parts)


def highest_level(share: float) -> str:
    return f"{max(math.floor(1000 * share + 1e-9), 0) / 10:g}%"


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]+", " ", text)


def with_minus(text: str) -> str:
    """With true minus signs in the place of hyphens."""
    return re.sub(r"(?<![^\s(\[])-(?=\d)", "\u2212", text)


def markdown(text: str) -> str:
    escaped = _MARKDOWN.sub(lambda match: "\\" + match[0], text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def spreadsheet(text: str) -> str:
    """The text, after an apostrophe if a spreadsheet would run it as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" + text if is_formula else text


def plot_label(text: object) -> str:
    """The text, escaped: matplotlib reads $a$ as mathematics, and its legends skip _a."""
    return re.sub("^_", "\u200b_", one_line(str(text)).replace("$", r"\$"))
