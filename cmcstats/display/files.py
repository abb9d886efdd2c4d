"""Write a file so that a failure leaves any old one whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cmcstats.errors import CMCError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write beside `path`, which takes its place when the block succeeds.

    A path that cannot be written fails at once, before the block's work.
    """
    target = path.expanduser().resolve()
    if target.is_dir():
        raise CMCError(f"{str(path)!r} is a folder. Give the name of a file in it.")
    target.parent.resolve(strict=True)
    with TemporaryDirectory(prefix=".draft", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
