"""Users' text stays text in every format."""

import re
import unicodedata

_LATEX = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    # In braces, a row's first character cannot be read as an argument of the line break before it.
    **{symbol: "{" + symbol + "}" for symbol in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "≤": r"\ensuremath{\leq}",
    "≥": r"\ensuremath{\geq}",
    "≠": r"\ensuremath{\neq}",
    "≈": r"\ensuremath{\approx}",
    "\u2212": r"\ensuremath{-}",
}
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (\w+)")
_GREEK_CAPITALS = {"Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"}
_MARKDOWN = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])")
_NUMBER = re.compile(r"-?(\d+(\.\d+)?(e[-+]\d+)?%?)")


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def latex(text: str) -> str:
    return "".join(_LATEX.get(symbol) or _greek(symbol) for symbol in text)


def markdown(text: str) -> str:
    escaped = _MARKDOWN.sub(lambda match: "\\" + match[0], text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def spreadsheet(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" + text if is_formula else text


def plot_label(text: object) -> str:
    """matplotlib reads text between dollar signs as mathematics."""
    return one_line(str(text)).replace("$", r"\$")


def _greek(symbol: str) -> str:
    match = _GREEK.fullmatch(unicodedata.name(symbol, ""))
    if match is None:
        return symbol
    name = match[2].lower().replace("lamda", "lambda")
    if match[1] == "CAPITAL":
        return rf"\ensuremath{{\{name.title()}}}" if name.title() in _GREEK_CAPITALS else symbol
    return "o" if name == "omicron" else rf"\ensuremath{{\{name}}}"
