"""One model of a printout, and its five formats."""

import csv
import html
import io
import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.display import latex, wording
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.small_cells import Text, render

_WIDTH = 78
_SCREEN_COLUMNS = 80
_SCREEN_LINES = 40
# A column of words is not wrapped to less than this.
_NARROWEST = 12
# In points: the line of the article class, and a footnote-size digit.
_LATEX_LINE = 345
_LATEX_DIGIT = 4.4
_LATEX_ROWS = 40
# Colours are inherited, so that light and dark themes both work.
TABLE_STYLE = """<style>
.cmcstats {max-width: 50em}
.cmcstats h4 {margin: 0.6em 0 0.2em}
.cmcstats table {border-collapse: collapse; table-layout: auto; width: 100%; margin: 0.8em 0;
  border-top: 2px solid #888; border-bottom: 1px solid #888; font-variant-numeric: tabular-nums}
.cmcstats caption {caption-side: top; text-align: left; font-weight: 600; color: inherit}
.cmcstats table th, .cmcstats table td {padding: 0.15em 0.6em; max-width: none}
.cmcstats thead {border-bottom: 1px solid #888}
.cmcstats p {margin: 0.3em 0; font-size: 0.9em; text-align: left}
.cmcstats p.lead {font-size: 1em}
</style>"""
ESTIMATE_COLUMNS = ["estimate", "std_err", "ci_lower", "ci_upper"]


@dataclass(frozen=True)
class RevealingRow:
    """A row that masking leaves out."""

    cells: Sequence[Text]


Row = Sequence[Text] | RevealingRow


def revealing_row(*cells: Text, when: bool) -> Row:
    """A row that masking leaves out, `when` it would reveal a small count."""
    return RevealingRow(cells) if when else cells


@dataclass(frozen=True)
class Table:
    """Cells of text and counts. The first `n_labels` columns are words, and the rest numbers.

    A table with no header is a list of facts, whose second column may wrap. Masking leaves out the
    `revealing_columns`, which are given by position.
    """

    title: str
    header: Sequence[Text]
    rows: Sequence[Row]
    n_labels: int = 1
    note: str = ""
    revealing_columns: Sequence[int] = ()

    def render(self, *, masked: bool) -> "PrintedTable":
        left_out = self.revealing_columns if masked else ()

        def strings(cells: Sequence[Text]) -> list[str]:
            kept = [cell for column, cell in enumerate(cells) if column not in left_out]
            return [render(cell, masked=masked) for cell in kept]

        rows = []
        for row in self.rows:
            if not isinstance(row, RevealingRow):
                rows.append(strings(row))
            elif not masked:
                rows.append(strings(row.cells))
        return PrintedTable(self.title, strings(self.header), rows, self.n_labels, self.note)


@dataclass(frozen=True)
class PrintedTable:
    """A `Table` whose cells have become strings, ready for any format."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_labels: int = 1
    note: str = ""

    def cells(self, escape: Callable[[str], str]) -> tuple[list[str], list[list[str]]]:
        header, *rows = (
            [escape(wording.one_line(c)) for c in r] for r in (self.header, *self.rows)
        )
        return header, rows

    @property
    def alignment(self) -> list[str]:
        if not self.header:
            return ["left", "left"]
        return ["left"] * self.n_labels + ["right"] * (len(self.header) - self.n_labels)

    def tabulate(self, style: str, escape: Callable[[str], str], *, header: bool = True) -> str:
        from tabulate import tabulate

        names, rows = self.cells(escape)
        names = (names or [""] * 2) if header else []
        return tabulate(rows, names, style, disable_numparse=True, colalign=self.alignment)

    def as_html(self) -> str:
        body = self.tabulate("unsafehtml", _indented_html, header=bool(self.header))
        # Notebooks align cells to the right unless each says otherwise.
        body = body.replace("<td>", '<td style="text-align: left;">')
        body = body.replace("<th>", '<th style="text-align: left;">')
        if title := _escape_title(self, html.escape):
            body = body.replace("<table>", f"<table><caption>{title}</caption>", 1)
        return f"{body}\n<p>{html.escape(self.note)}</p>" if self.note else body


@dataclass(frozen=True)
class Content:
    """A summary's parts, with their counts not yet rendered."""

    lead: Sequence[Text]
    tables: Sequence[Table]
    notes: Sequence[Text]


def paragraphs(texts: Sequence[Text], *, masked: bool) -> list[str]:
    """Each text as one line, leaving out those that are empty."""
    rendered = [render(text, masked=masked) for text in texts]
    return [wording.one_line(text) for text in rendered if text]


class Summary:
    """Tables, between an answer in words and notes. It prints as text and shows as HTML in Jupyter.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
    >>> res.summary().as_csv().splitlines()[0]
    'Conformal Monte Carlo results'
    """

    def __init__(
        self, title: str, tables: Sequence[Table], notes: Sequence[Text], lead: Sequence[Text] = ()
    ) -> None:
        self.title = wording.one_line(title)
        # A printout has the exact counts. A document renders the content again, with masking.
        self.content = Content(lead, tables, notes)
        self.lead = paragraphs(lead, masked=False)
        self.tables = [table.render(masked=False) for table in tables if table.rows]
        self.notes = paragraphs(notes, masked=False)

    def as_text(self) -> str:
        """Plain text, for a terminal or a fixed-width font."""
        spans = [_span(_wrapped_sizes(table)) for table in self.tables if table.header]
        width = max([_WIDTH, *spans])
        lines = [line.center(width).rstrip() for line in _wrap(self.title, width)]
        lines += ["=" * width] * bool(self.lead)
        lines += [line for paragraph in self.lead for line in _wrap(paragraph, width)]
        for table in self.tables:
            lines += ["=" * width, *_wrap(table.title, width)]
            lines += [*_text_lines(table, width), *_wrap(table.note, width)]
        lines += ["=" * width, *(line for note in self.notes for line in _wrap(note, width))]
        return "\n".join(lines)

    def on_one_screen(self, spare: Sequence[str | tuple[str, ...]]) -> "Summary":
        """Without as many of the `spare` rows as it takes to fit 40 lines of 80 characters.

        They are named by the start of their first cell, or of their table's title or header.
        """
        summary = self
        for start in spare:
            lines = summary.as_text().splitlines()
            if len(lines) <= _SCREEN_LINES and max(map(len, lines)) <= _SCREEN_COLUMNS:
                break
            tables = [_without(table, start) for table in summary.content.tables]
            summary = Summary(self.title, tables, self.content.notes, self.content.lead)
        return summary

    def as_html(self) -> str:
        """An HTML fragment, which also pastes into Word."""
        parts = [f"<h4>{html.escape(self.title)}</h4>"]
        parts += [f'<p class="lead">{html.escape(paragraph)}</p>' for paragraph in self.lead]
        parts += [table.as_html() for table in self.tables]
        parts += [f"<p>{html.escape(note)}</p>" for note in self.notes]
        opening = '<div class="cmcstats tex2jax_ignore mathjax_ignore">'
        return "\n".join([opening, TABLE_STYLE, *parts, "</div>"])

    def as_latex(self) -> str:
        """A LaTeX fragment. Latin and Greek need no package; a first line names any other need."""
        parts = [rf"\textbf{{{latex.escape(self.title)}}}"]
        parts += [rf"\parbox{{\linewidth}}{{{latex.escape(text)}}}" for text in self.lead]
        parts += [part for table in self.tables for part in _latex_parts(table)]
        notes = [rf"{{\footnotesize\noindent {latex.escape(note)}\par}}" for note in self.notes]
        tables = parts[0] + "\n\\par\\nopagebreak\\medskip\n" + "\n\\par\\medskip\n".join(parts[1:])
        opening = r"\begin{center}\footnotesize\setlength{\tabcolsep}{3pt}"
        return latex.with_needs("\n".join([opening, tables, r"\end{center}", *notes]))

    def as_markdown(self) -> str:
        """Markdown with pipe tables."""
        parts = [f"### {wording.markdown(self.title)}", *map(wording.markdown, self.lead)]
        for table in self.tables:
            if title := _escape_title(table, wording.markdown):
                parts.append(f"**{title}**")
            parts += [table.tabulate("pipe", wording.markdown), wording.markdown(table.note)]
        return "\n\n".join(filter(None, [*parts, *map(wording.markdown, self.notes)]))

    def as_csv(self) -> str:
        """Comma-separated cells, with an empty line between tables."""
        rows = [[wording.spreadsheet(text)] for text in (self.title, *self.lead)]
        for table in self.tables:
            header, body = table.cells(wording.spreadsheet)
            title = _escape_title(table, wording.spreadsheet)
            note = wording.spreadsheet(table.note)
            rows += [[], *(row for row in ([title], header, *body, [note]) if any(row))]
        rows += [[], *([wording.spreadsheet(note)] for note in self.notes)]
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(rows)
        return buffer.getvalue()

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def _indented_html(text: str) -> str:
    return re.sub("^  ", "&emsp;", html.escape(text))


def _without(table: Table, start: str | tuple[str, ...]) -> Table:
    printed = table.render(masked=False)
    if (printed.title or "".join(printed.header)).startswith(start):
        return replace(table, rows=[])
    pairs = zip(table.rows, printed.rows, strict=True)
    return replace(table, rows=[row for row, cells in pairs if not cells[0].startswith(start)])


def _escape_title(table: PrintedTable, escape: Callable[[str], str]) -> str:
    return escape(wording.one_line(table.title))


def _latex_parts(table: PrintedTable) -> Iterator[str]:
    """The table as tabulars of a page each. One cannot break across pages by itself."""
    columns = r"{lp{0.78\linewidth}}"
    depth = 1
    if table.header:
        first, *rest = _sizes(table)
        taken = min(sum(_LATEX_DIGIT * size + 6 for size in rest) + 6, 300)
        depth = math.ceil(_LATEX_DIGIT * max(first, 1) / (_LATEX_LINE - taken))
        opening = rf"p{{\dimexpr\linewidth-{taken:.0f}pt}}" if depth > 1 else "l"
        columns = "{" + opening + "".join(side[0] for side in table.alignment[1:]) + "}"
    n_rows = math.ceil(_LATEX_ROWS / depth)
    for start in range(0, len(table.rows), n_rows):
        page = replace(table, rows=table.rows[start : start + n_rows])
        body = page.tabulate("latex_raw", latex.escape, header=bool(table.header))
        body = re.sub(r"(?m)^ ", r" \\raggedright ", body) if depth > 1 else body
        title = rf"\textit{{{_escape_title(table, latex.escape)}}}\par\nopagebreak\smallskip"
        lines = [r"\begin{tabular}" + columns, *body.splitlines()[1:]]
        yield "\n".join([title, *lines] if table.title else lines)
    if table.note:
        yield latex.escape(table.note)


def _wrap(text: str, width: int, first: str = "") -> list[str]:
    wrapper = textwrap.TextWrapper(width, first, " " * len(first), break_on_hyphens=False)
    wrapper.break_long_words = False
    return wrapper.wrap(wording.one_line(text))


def _sizes(table: PrintedTable) -> list[int]:
    """Each column's width, in characters."""
    header, rows = table.cells(str)
    return [max(map(len, column)) for column in zip(header, *rows, strict=True)]


def _wrapped_sizes(table: PrintedTable) -> list[int]:
    """The same, with the headers and then the words wrapped as far as a screen needs."""
    header, rows = table.cells(str)
    sizes = np.array(_sizes(table))
    words = [max(map(len, text.split()), default=0) for text in header]
    cells = np.maximum([max(map(len, column)) for column in zip(*rows, strict=True)], words)
    is_label = np.arange(len(sizes)) < table.n_labels
    for least in cells, np.where(is_label, cells.clip(max=_NARROWEST), cells):
        while _span(sizes.tolist()) > _SCREEN_COLUMNS and (sizes > least).any():
            sizes[(sizes - least).argmax()] -= 1
    return sizes.tolist()


def _span(sizes: list[int]) -> int:
    return sum(sizes) + 2 * (len(sizes) - 1)


def _text_lines(table: PrintedTable, width: int) -> list[str]:
    header, rows = table.cells(str)
    if not header:
        margin = max(len(name) for name, _ in rows) + 3
        return [
            line for name, fact in rows for line in _wrap(fact, width, f"{name}:".ljust(margin))
        ]
    # Spread the columns over the full width, as statsmodels does.
    sizes = _wrapped_sizes(table)
    extra = min((width - _span(sizes)) // (len(sizes) - table.n_labels), 6)
    sizes[table.n_labels :] = [size + extra for size in sizes[table.n_labels :]]
    sizes[table.n_labels - 1] += width - _span(sizes)
    specs = [
        f"{'<' if a == 'left' else '>'}{n}" for a, n in zip(table.alignment, sizes, strict=True)
    ]
    lines = []
    for row in header, *rows:
        cells = [
            textwrap.wrap(text, size) if len(text) > size else [text]
            for text, size in zip(row, sizes, strict=True)
        ]
        lines += ["  ".join(map(format, line, specs)) for line in zip_longest(*cells, fillvalue="")]
    return [line.rstrip() for line in lines]


class Report(Summary):
    """The result of an analysis. It prints and exports as a `Summary` does.

    Attributes
    ----------
    frame : DataFrame
        The numbers, unrounded. The method that made the report lists any other attributes.
        A pickled report holds nobody's row.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
    >>> list(res.balance().frame["variable"])
    ['x0', 'x1']
    """

    frame: pd.DataFrame

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw the report, on `ax` if it is given, and return the figure."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """The state without `_fit`, which has everyone's row."""
        return {name: value for name, value in vars(self).items() if name != "_fit"}
