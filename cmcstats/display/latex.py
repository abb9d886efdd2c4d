"""Any text as LaTeX, and the packages that it then needs."""

import re
import unicodedata
from functools import cache

from pylatexenc.latexencode import unicode_to_latex

_OWN = {
    # In braces, a row's first character cannot be read as an argument of the line break before it.
    **{symbol: "{" + symbol + "}" for symbol in "[]*"},
    # The library gives other glyphs for these, or commands that LaTeX does not have.
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"{\textquotedbl}",
    "ħ": r"{\ooalign{h\cr\raise.1ex\hbox{\={}}}}",
    "Ħ": r"{\ooalign{H\cr\hidewidth\raise.5ex\hbox{--}\hidewidth}}",
    "ŧ": r"{\ooalign{t\cr\hidewidth-\hidewidth}}",
    "Ŧ": r"{\ooalign{T\cr\hidewidth-\hidewidth}}",
    "ə": r"{\ensuremath{\partial}}",
    "ẞ": "SS",
    "\u2011": "-",
    "\u2044": "/",
}
_SPELT_OUT = re.compile("[ϒϓϔŉŀĿ⅐-⅟Ⅰ-ⅿ]")
# For other symbols, the library writes commands from packages that it does not name.
_CONVERTIBLE = re.compile(
    "(?![ƕƞϰ϶\u2035])[\x00-\u20ff℃℉\u2113№™℞←↑→↓↔⇐⇒⇔∂∆∈∑\u2212\u2215∙√∝∞∩\u223c≈≠≡≤≥≪≫⋅]"
)
# Combining marks, with the LaTeX accent for each.
_ACCENTS = {
    "\N{COMBINING GRAVE ACCENT}": "`",
    "\N{COMBINING ACUTE ACCENT}": "'",
    "\N{COMBINING CIRCUMFLEX ACCENT}": "^",
    "\N{COMBINING TILDE}": "~",
    "\N{COMBINING MACRON}": "=",
    "\N{COMBINING BREVE}": "u",
    "\N{COMBINING DOT ABOVE}": ".",
    "\N{COMBINING DIAERESIS}": '"',
    "\N{COMBINING RING ABOVE}": "r",
    "\N{COMBINING DOUBLE ACUTE ACCENT}": "H",
    "\N{COMBINING CARON}": "v",
    "\N{COMBINING GREEK PERISPOMENI}": "~",
}
_BELOW = {
    "\N{COMBINING DOT BELOW}": "d",
    "\N{COMBINING COMMA BELOW}": "textcommabelow",
    "\N{COMBINING CEDILLA}": "c",
    "\N{COMBINING OGONEK}": "k",
    "\N{COMBINING MACRON BELOW}": "b",
}
_HORN = "\N{COMBINING HORN}"
_HOOK = "\N{COMBINING HOOK ABOVE}"
_NEEDS_T1 = re.compile(
    r"\\(k|dh|DH|dj|DJ|ng|NG|th|TH|guil\w+|quote(singl|dbl)base|textquotedbl)(?![a-zA-Z])"
)
_PACKAGES = {
    r"\usepackage[T2A,OT1]{fontenc}": re.compile(r"\\fontencoding\{T2A\}"),
    r"XeLaTeX or LuaLaTeX, with \usepackage{fontspec} and a font for its script": re.compile(
        r"[^\x00-\x7f]"
    ),
}


def escape(text: str) -> str:
    text = _SPELT_OUT.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return "".join(map(_symbol, unicodedata.normalize("NFC", text)))


def with_needs(source: str) -> str:
    """Say in opening comments what the document needs beyond LaTeX itself."""
    needs = [f"% Needs {need}" for need, pattern in _PACKAGES.items() if pattern.search(source)]
    return "\n".join([*needs, source])


@cache
def _symbol(symbol: str) -> str:
    """One character as LaTeX, or unchanged if that needs a Unicode engine."""
    letter, *marks = list(unicodedata.normalize("NFD", symbol))
    if unicodedata.name(letter, "").startswith("CYRILLIC"):
        converted = _convert(symbol)
        return converted if converted == symbol else _in_encoding("T2A", converted)
    is_drawn = len(marks) > 1 or letter == "i" or not letter.isascii() or _convert(symbol) == symbol
    drawn = _with_marks(letter, marks) if marks and is_drawn else None
    converted = drawn or _OWN.get(symbol) or _convert(symbol)
    return _in_encoding("T1", converted) if _NEEDS_T1.search(converted) else converted


def _convert(symbol: str) -> str:
    if not _CONVERTIBLE.match(symbol):
        return symbol
    return unicode_to_latex(
        symbol, replacement_latex_protection="braces-all", unknown_char_warning=False
    )


def _with_marks(letter: str, marks: list[str]) -> str | None:
    """LaTeX's own fonts have no Vietnamese or accented Greek, so set the marks on the letter."""
    if not set(marks) <= {*_ACCENTS, *_BELOW, _HORN, _HOOK} or not letter.isalpha():
        return None
    above = [mark for mark in marks if mark not in _BELOW and mark != _HORN]
    drawn = r"{\i}" if letter == "i" and above else _convert(letter)
    for mark in _BELOW.keys() & marks:
        drawn = rf"\{_BELOW[mark]}{{{drawn}}}"
    layers = [drawn]
    # In ex: a capital is this much taller than a small letter, and a mark this tall.
    capital = 0.55 if letter.isupper() else 0.0
    mark_height = 0.45
    for level, mark in enumerate(above):
        glyph = r"\raise1ex\hbox{\tiny'}" if mark == _HOOK else rf"\{_ACCENTS[mark]}{{}}"
        height = capital + level * mark_height
        layers.append(rf"\hidewidth\raise{height:.2f}ex\hbox{{{glyph}}}\hidewidth")
    horn = ""
    if _HORN in marks:
        horn = rf"\kern-.1em\raise{capital - 0.3:.2f}ex\hbox{{'}}\kern-.1em"
    return r"{\ooalign{" + r"\cr ".join(layers) + "}" + horn + "}"


def _in_encoding(encoding: str, converted: str) -> str:
    return rf"{{\fontencoding{{{encoding}}}\selectfont{converted}}}"
