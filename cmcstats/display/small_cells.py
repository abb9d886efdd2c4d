"""Keep figures that rest on a few people from giving one of them away.

No mean of fewer than five people is ever printed. The report file also masks such counts. So tables
and sentences hold a count of people as a `Count`, and `render` alone turns it into a string.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd

from cmcstats.arrays import Mask

FEWEST = 5
FEW = f"<{FEWEST}"
HIDDEN = "*"
NOTE = (
    f"Counts from 1 to {FEWEST - 1} are shown as {FEW}. A figure that would reveal one is left "
    f"out, or shown as {HIDDEN}."
)


class _Maskable:
    def __str__(self) -> NoReturn:
        # An f-string would otherwise put the count beyond the reach of masking.
        raise TypeError("Text with a count must be combined by phrase(), and shown by render().")


@dataclass(frozen=True)
class Count(_Maskable):
    """A number of people."""

    value: float


@dataclass(frozen=True)
class _Revealing(_Maskable):
    text: "Text"
    instead: "Text"


@dataclass(frozen=True)
class _Phrase(_Maskable):
    parts: tuple["Text", ...]


Text = str | Count | _Revealing | _Phrase


def render(text: Text, *, masked: bool) -> str:
    """The text as a string. If `masked`, it shows no small count and nothing that reveals one."""
    if isinstance(text, Count):
        return FEW if masked and is_small(text.value) else f"{text.value:.0f}"
    if isinstance(text, _Revealing):
        return render(text.instead if masked else text.text, masked=masked)
    if isinstance(text, _Phrase):
        return "".join(render(part, masked=masked) for part in text.parts)
    return text


def is_small(count: float) -> bool:
    return 0 < count < FEWEST


def revealing(text: Text, *, when: bool, instead: Text = HIDDEN) -> Text:
    """Text that masking replaces, `when` it would reveal a small count."""
    return _Revealing(text, instead) if when else text


def phrase(*parts: Text) -> Text:
    """The parts, end to end. Empty parts give an empty string."""
    kept = tuple(part for part in parts if part)
    return _Phrase(kept) if kept else ""


def join(separator: str, texts: Iterable[Text]) -> Text:
    """As `str.join`, but leaving out empty texts."""
    parts: list[Text] = []
    for text in filter(None, texts):
        parts += [separator, text]
    return phrase(*parts[1:])


def join_with_and(texts: Sequence[Text]) -> Text:
    """As in "a, b and c"."""
    return join(" and ", [join(", ", texts[:-1]), *texts[-1:]])


def parts_to_hide(counts: Sequence[float]) -> Mask:
    """Which counts to hide when their total is known.

    Those are the small ones and, if subtraction would give a small number, the next smallest.
    """
    sizes = np.asarray(counts, dtype=float)
    hidden = np.array([is_small(size) for size in sizes], dtype=bool)
    others = np.flatnonzero(~hidden & (sizes > 0))
    if is_small(sizes[hidden].sum()) and len(others):
        hidden[others[sizes[others].argmin()]] = True
    return hidden


def parts_of_total(counts: Sequence[float]) -> list[Text]:
    """Counts whose total is known, marked so that masking leaves no small one to subtraction."""
    return [
        revealing(Count(count), when=is_hidden and not is_small(count))
        for count, is_hidden in zip(counts, parts_to_hide(counts), strict=True)
    ]


def without_small_means(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """A copy with the `columns` blank in the rows whose `n` is too small."""
    return frame.assign(**{name: frame[name].where(frame["n"] >= FEWEST) for name in columns})


def note_on_means(*frames: pd.DataFrame) -> str:
    """The note that explains such blanks, or an empty string if the frames have none."""
    is_needed = any((frame["n"] < FEWEST).any() for frame in frames)
    return f"No mean of fewer than {FEWEST} people is shown." if is_needed else ""
