"""Keep figures that rest on a few people from giving one of them away.

No mean of fewer than five people is ever printed. The report file also masks such counts. So tables
and sentences hold a count of people as a `Count`, and `render` alone turns it into a string.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd

FEWEST = 5
FEW = f"<{FEWEST}"
HIDDEN = "*"
_SMALL = 1, FEWEST - 1
_UNKNOWN = 0, np.inf
NOTE = (
    f"Counts from 1 to {FEWEST - 1} are shown as {FEW}. A figure that would reveal one is given as "
    f"a range, shown as {HIDDEN} or left out."
)


class _Maskable:
    def __str__(self) -> NoReturn:
        # An f-string would otherwise put the count beyond the reach of masking.
        raise TypeError("Text with a count must be combined by phrase(), and shown by render().")


@dataclass(frozen=True)
class Count(_Maskable):
    """A number of people. Masking shows only that it lies within any `limits`."""

    value: float
    limits: tuple[float, float] | None = None

    @property
    def shown(self) -> tuple[float, float]:
        """The least and the most that a reader of the masked text can know it to be."""
        return self.limits or (_SMALL if is_small(self.value) else (self.value, self.value))

    @property
    def is_masked(self) -> bool:
        low, high = self.shown
        return low < high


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
        return _masked(text) if masked and text.is_masked else f"{text.value:.0f}"
    if isinstance(text, _Revealing):
        return render(text.instead if masked else text.text, masked=masked)
    if isinstance(text, _Phrase):
        return "".join(render(part, masked=masked) for part in text.parts)
    return text


def _masked(count: Count) -> str:
    low, high = count.shown
    if np.isinf(high):
        return HIDDEN
    return FEW if count.shown == _SMALL else f"{low:.0f} to {high:.0f}"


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


def total_of(counts: Iterable[Count]) -> Count:
    """Their sum. Masking shows only as much of it as a reader could add up."""
    value, low, high = sum((np.array([each.value, *each.shown]) for each in counts), np.zeros(3))
    return Count(value, (low, high))


def parts_of_total(values: Iterable[float]) -> list[Count]:
    """Counts whose total is known, so that masking must leave no small one to subtraction.

    The last that is not small is then shown as the range that the others leave. To choose it by
    its size would be a hint. If its range would reach the small counts, more are hidden.
    """
    counts = list(map(Count, values))
    small = total_of(each for each in counts if each.is_masked)
    if not small.value:
        return counts
    large = [place for place, each in enumerate(counts) if each.value >= FEWEST]
    value = counts[large[-1]].value if large else 0
    most, least = (value + small.value - end for end in small.shown)
    if least >= FEWEST:
        counts[large[-1]] = Count(value, (least, most))
        return counts
    for place in large[-2:] if len(large) > 1 else range(len(counts)):
        counts[place] = Count(counts[place].value, _UNKNOWN)
    return counts


def events_in_parts(events: Sequence[float], people: Sequence[Count]) -> list[Count]:
    """Some groups' events, all hidden if they would give away a small number without the event."""
    without = [size.value - count for size, count in zip(people, events, strict=True)]
    # Otherwise a small group's events would be shown only where all of them had one.
    if any(map(is_small, [*without, *(size.value for size in people)])):
        return [Count(count, _UNKNOWN) for count in events]
    return parts_of_total(events)


def without_small_means(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """A copy with the `columns` blank in the rows whose `n` is too small."""
    return frame.assign(**{name: frame[name].where(frame["n"] >= FEWEST) for name in columns})


def note_on_means(*frames: pd.DataFrame) -> str:
    """The note that explains such blanks, or an empty string if the frames have none."""
    is_needed = any((frame["n"] < FEWEST).any() for frame in frames)
    return f"No mean of fewer than {FEWEST} people is shown." if is_needed else ""
