"""A document as a Word file, with real tables. It needs the `word` extra."""

import io
import re
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from cmcstats.arrays import Floats
from cmcstats.display.document import Document, Heading, Paragraph, Picture
from cmcstats.display.tables import PrintedTable
from cmcstats.display.wording import one_line, with_minus
from cmcstats.errors import CMCError

_LINE_INCHES = 6.5
_TALLEST_INCHES = 7.5
_TEXT_POINTS = 10
_TABLE_POINTS = 9
_WIDE_TABLE_POINTS = 7.5
_TABLE_STYLES = {_TABLE_POINTS: "Table Text", _WIDE_TABLE_POINTS: "Wide Table Text"}
# A row's title wraps at this many characters, before the type is made smaller.
_LONGEST_TITLE = 22
# In inches: a character for each point of its size, and a cell's margins.
_CHARACTER = 0.0076
_PADDING = 0.18
_ROWS_KEPT_TOGETHER = 25


def require_word() -> None:
    if find_spec("docx") is None:
        raise CMCError("A Word report needs the word extra: pip install python-docx")


def write_word(document: Document, path: Path) -> None:
    import docx
    from docx.enum.style import WD_STYLE_TYPE
    from docx.shared import Inches, Pt, RGBColor

    file = docx.Document()
    properties = file.core_properties
    properties.author = properties.last_modified_by = properties.comments = ""
    properties.title = document.title[:255]
    properties.created = properties.modified = datetime.now(UTC)
    _number_pages(file)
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
    for points, name in _TABLE_STYLES.items():
        style = file.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.base_style = file.styles["Normal"]
        style.font.size = Pt(points)
    file.add_heading(document.title, 0)
    for block in document.blocks:
        if isinstance(block, Heading):
            heading = file.add_heading(block.text, block.level)
            heading.paragraph_format.page_break_before = block.starts_page
        elif isinstance(block, Paragraph):
            _add_text(file, block.text, is_note=block.is_note)
        elif isinstance(block, PrintedTable):
            _add_table(file, block)
        else:
            _add_picture(file, block)
    file.save(str(path))


def _number_pages(file: Any) -> None:
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    footer = file.sections[0].footer.paragraphs[0]
    footer.alignment = 1
    footer._p.append(OxmlElement("w:fldSimple", {qn("w:instr"): "PAGE"}))


def _add_text(file: Any, text: str, *, is_note: bool) -> None:
    from docx.shared import Pt

    paragraph = file.add_paragraph()
    paragraph.add_run(_unbroken(one_line(text))).font.size = Pt(_TABLE_POINTS) if is_note else None
    paragraph.paragraph_format.space_before = Pt(4)


def _unbroken(text: str) -> str:
    """The text with no place where Word could break a line within a figure."""
    return re.sub(
        r"% CI|\bp [=<] ", lambda match: match[0].replace(" ", "\u00a0"), with_minus(text)
    )


def _add_picture(file: Any, picture: Picture) -> None:
    from docx.shared import Inches

    shape = file.add_picture(io.BytesIO(picture.png))
    shape._inline.docPr.set("descr", picture.caption)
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
    style = file.styles[_TABLE_STYLES[points]]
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
            cell.paragraphs[0].style = style
            run = cell.paragraphs[0].add_run(_unbroken(text))
            layout = cell.paragraphs[0].paragraph_format
            run.bold = is_header or (bool(header) and not any(texts[1:]))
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
        spare = max(longest[0] - _LONGEST_TITLE, 0) * points * _CHARACTER
        if needs.sum() - spare <= _LINE_INCHES or not header:
            needs[0] -= np.clip(needs.sum() - _LINE_INCHES, 0, spare)
            break
    if needs.sum() <= _LINE_INCHES + 1e-9:
        return needs + (_LINE_INCHES - needs.sum()) / len(needs), points
    most = scipy.optimize.brentq(
        lambda limit: needs.clip(max=limit).sum() - _LINE_INCHES, 0, needs.max()
    )
    return needs.clip(max=most), points


def _rule(cell: Any, **sides: bool) -> None:
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    borders = OxmlElement("w:tcBorders")
    for side in (side for side, is_drawn in sides.items() if is_drawn):
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    cell._tc.get_or_add_tcPr().append(borders)
