"""A document as a Word file, with real tables. It needs the `word` extra."""

import io
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import brentq

from cmcstats.arrays import Floats
from cmcstats.display.document import Document, Heading, Paragraph, Picture
from cmcstats.display.tables import PrintedTable
from cmcstats.display.wording import one_line
from cmcstats.errors import CMCError

_LINE_INCHES = 6.5
_TALLEST_INCHES = 7.5
_TEXT_POINTS = 10
_TABLE_POINTS = 9
_WIDE_TABLE_POINTS = 7.5
# In inches: a character for each point of its size, and a cell's margins.
_CHARACTER = 0.0076
_PADDING = 0.18
_ROWS_KEPT_TOGETHER = 25


def require_word() -> None:
    if find_spec("docx") is None:
        raise CMCError("A Word report needs the word extra: pip install python-docx")


def write_word(document: Document, path: Path) -> None:
    import docx
    from docx.shared import Inches, Pt, RGBColor

    file = docx.Document()
    file.core_properties.author = file.core_properties.comments = ""
    file.core_properties.title = document.title[:255]
    file.sections[0].left_margin = file.sections[0].right_margin = Inches(1)
    sizes = {"Normal": _TEXT_POINTS, "Title": 16, "Heading 1": 14, "Heading 2": 12, "Caption": 9}
    for name, size in sizes.items():
        font = file.styles[name].font
        # A theme's font would override the name.
        for fonts in file.styles[name].element.xpath(".//w:rFonts"):
            fonts.attrib.clear()
        font.name = "Arial"
        font.size = Pt(size)
        font.color.rgb = RGBColor(0, 0, 0)
    file.add_heading(document.title, 0)
    for block in document.blocks:
        if isinstance(block, Heading):
            file.add_heading(block.text, block.level)
        elif isinstance(block, Paragraph):
            _add_text(file, block.text, is_note=block.is_note)
        elif isinstance(block, PrintedTable):
            _add_table(file, block)
        else:
            _add_picture(file, block)
    file.save(str(path))


def _add_text(file: Any, text: str, *, is_note: bool) -> None:
    from docx.shared import Pt

    paragraph = file.add_paragraph()
    paragraph.add_run(_with_minus(one_line(text))).font.size = (
        Pt(_TABLE_POINTS) if is_note else None
    )
    paragraph.paragraph_format.space_before = Pt(4)


def _with_minus(text: str) -> str:
    """The text with true minus signs, since Word may break a line after a hyphen."""
    return re.sub(r"(?<![^\s(\[])-(?=\d)", "\u2212", text)


def _add_picture(file: Any, picture: Picture) -> None:
    from docx.shared import Inches

    shape = file.add_picture(io.BytesIO(picture.png))
    factor = min(1, Inches(_LINE_INCHES) / shape.width, Inches(_TALLEST_INCHES) / shape.height)
    shape.width = round(factor * shape.width)
    shape.height = round(factor * shape.height)
    layout = file.paragraphs[-1].paragraph_format
    layout.keep_with_next = True
    layout.alignment = 1
    file.add_paragraph(picture.caption, "Caption")


def _add_table(file: Any, table: PrintedTable) -> None:
    """Add a table with a rule above, below and under the header, as journals set them."""
    from docx.oxml import OxmlElement
    from docx.shared import Inches, Pt

    caption = file.add_paragraph(one_line(table.title), "Caption").paragraph_format
    caption.keep_with_next = True
    caption.space_before = Pt(10)
    caption.space_after = Pt(3)
    header, body = table.cells(str)
    rows = [header, *body] if header else body
    widths, points = _layout(header, body)
    grid = file.add_table(0, len(widths))
    grid.autofit = False
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = Inches(width)
    for place, texts in enumerate(rows):
        row = grid.add_row()
        is_header = bool(header) and not place
        is_last = place == len(rows) - 1
        for mark in ["w:cantSplit", *(["w:tblHeader"] if is_header else [])]:
            row._tr.get_or_add_trPr().append(OxmlElement(mark))
        for cell, text, side in zip(row.cells, texts, table.alignment, strict=True):
            run = cell.paragraphs[0].add_run(_with_minus(text))
            layout = cell.paragraphs[0].paragraph_format
            run.bold = is_header
            run.font.size = Pt(points)
            layout.alignment = 2 if side == "right" else 0
            layout.space_before = Pt(1)
            layout.space_after = Pt(1)
            layout.line_spacing = 1
            layout.keep_with_next = is_header or (
                len(rows) <= _ROWS_KEPT_TOGETHER and (bool(table.note) or not is_last)
            )
            _rule(cell, top=not place, bottom=is_header or is_last)
    if table.note:
        _add_text(file, table.note, is_note=True)


def _layout(header: list[str], body: list[list[str]]) -> tuple[Floats, float]:
    """Each column's inches, and the size of the type. Only the widest columns wrap."""
    longest = [max(map(len, column)) for column in zip(*body, strict=True)]
    words = [max(map(len, text.split()), default=0) + 1 for text in header] or longest
    for points in _TABLE_POINTS, _WIDE_TABLE_POINTS:
        needs = np.maximum(longest, words) * points * _CHARACTER + _PADDING
        if needs.sum() <= _LINE_INCHES or not header:
            break
    if needs.sum() <= _LINE_INCHES:
        return needs + (_LINE_INCHES - needs.sum()) / len(needs), points
    most = brentq(lambda limit: needs.clip(max=limit).sum() - _LINE_INCHES, 0, needs.max())
    return needs.clip(max=most), points


def _rule(cell: Any, **sides: bool) -> None:
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    borders = OxmlElement("w:tcBorders")
    for side in (side for side, is_drawn in sides.items() if is_drawn):
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    cell._tc.get_or_add_tcPr().append(borders)
