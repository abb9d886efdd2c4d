"""A report as a list of blocks, with numbered tables and figures, and its HTML."""

import html
from collections.abc import Callable
from dataclasses import dataclass, replace

from cmcstats.display import figures
from cmcstats.display.figures import Figure
from cmcstats.display.small_cells import Text
from cmcstats.display.tables import TABLE_STYLE, PrintedTable, Summary, Table, paragraphs
from cmcstats.display.wording import one_line

_STYLE = """
:root {color-scheme: light dark}
body {font: 15px/1.45 system-ui, sans-serif; max-width: 50em; margin: 2em auto; padding: 0 1em}
h1 {font-size: 1.6em} h2 {margin-top: 1.8em; border-bottom: 1px solid #888}
figure {margin: 1.2em 0} figcaption {font-weight: 600}
img {display: block; max-width: 100%; width: 42em; margin: 0.4em auto; background: white}
.cmcstats {overflow-x: auto; margin: 1.2em 0} .note {font-size: 0.9em}
@media print {table, figure {break-inside: avoid} h2, h3 {break-after: avoid}}
"""


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 1
    starts_page: bool = False


@dataclass(frozen=True)
class Paragraph:
    text: str
    is_note: bool = False


@dataclass(frozen=True)
class Picture:
    caption: str
    png: bytes


class Document:
    """Every text and table is rendered as it is added, with its small counts masked.

    The `prefix` goes before each table's and figure's number.
    """

    def __init__(self, title: str, prefix: str = "") -> None:
        self.title = one_line(str(title))
        self._prefix = prefix
        self.blocks: list[Heading | Paragraph | PrintedTable | Picture] = []
        self.n_tables = 0
        self.n_figures = 0
        self.has_masked = False

    @property
    def next_table(self) -> str:
        return f"Table {self._prefix}{self.n_tables + 1}"

    @property
    def next_figure(self) -> str:
        return f"Figure {self._prefix}{self.n_figures + 1}"

    def append(self, part: "Document") -> None:
        """Add another document on a new page, under its title."""
        self.blocks += [Heading(part.title, starts_page=True), *part.blocks]

    def heading(self, text: str, level: int = 1) -> None:
        self.blocks.append(Heading(one_line(text), level))

    def text(self, *texts: Text, is_note: bool = False) -> None:
        """Add a paragraph for each text that is not empty."""
        printed = paragraphs(texts, masked=True)
        self.has_masked |= printed != paragraphs(texts, masked=False)
        self.blocks += [Paragraph(text, is_note) for text in printed]

    def table(self, table: Table, caption: str = "") -> None:
        """Add a table, unless it has no rows. The `caption` serves where it has no title."""
        printed = table.render(masked=True)
        self.has_masked |= printed != table.render(masked=False)
        if not printed.rows:
            return
        title = f"{self.next_table}. {table.title or caption}"
        self.n_tables += 1
        self.blocks.append(replace(printed, title=title))

    def figure(self, caption: str, draw: Callable[..., Figure]) -> None:
        """Add what `draw(ax)` draws. It must show groups of people, and never one person.

        A picture cannot be masked afterwards, so one that prints counts must be drawn `masked`.
        """
        caption = one_line(f"{self.next_figure}. {caption}")
        self.n_figures += 1
        self.blocks.append(Picture(caption, figures.as_png(draw, has_title=False)))

    def add(self, summary: Summary) -> None:
        content = summary.content
        self.text(*content.lead)
        for table in content.tables:
            self.table(table, summary.title)
        self.text(" ".join(paragraphs(content.notes, masked=True)), is_note=True)

    def as_html(self) -> str:
        """One page that needs no other file."""
        title = html.escape(self.title)
        parts = [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title>\n<style>{_STYLE}</style>\n{TABLE_STYLE}",
            f"</head>\n<body>\n<h1>{title}</h1>",
        ]
        return "\n".join([*parts, *map(_as_html, self.blocks), "</body>\n</html>\n"])


def _as_html(block: Heading | Paragraph | PrintedTable | Picture) -> str:
    if isinstance(block, PrintedTable):
        return f'<div class="cmcstats">{block.as_html()}</div>'
    if isinstance(block, Heading):
        return f"<h{block.level + 1}>{html.escape(block.text)}</h{block.level + 1}>"
    if isinstance(block, Paragraph):
        opening = '<p class="note">' if block.is_note else "<p>"
        return f"{opening}{html.escape(block.text)}</p>"
    caption = html.escape(block.caption)
    source = figures.as_data_url(block.png)
    return (
        f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'
    )
