"""Write a document as HTML or Word."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

from cmcstats.display.document import Document
from cmcstats.display.files import replacing
from cmcstats.display.word import require_word, write_word
from cmcstats.errors import CMCError


def write_document(path: str | PathLike[str], make: Callable[[], Document]) -> None:
    """By the path's suffix. A bad path fails before any work is done."""
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm", ".docx", ""):
        raise CMCError(
            f"The report is HTML or Word, so {str(path)!r} should end in .html or .docx."
        )
    is_word = file.suffix.lower() == ".docx"
    if is_word:
        require_word()
    with replacing(file) as draft:
        document = make()
        if is_word:
            write_word(document, draft)
        else:
            draft.write_text(document.as_html(), "utf-8")
