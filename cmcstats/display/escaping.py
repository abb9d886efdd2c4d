"""Users' text stays text in every format. LaTeX has a module of its own."""

import re

_MARKDOWN = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])")
_NUMBER = re.compile(r"-?(\d+(\.\d+)?(e[-+]\d+)?%?)")


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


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
