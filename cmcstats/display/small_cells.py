"""Keep figures that rest on a few people from giving one of them away.

No mean of fewer than five people is ever printed. The report file also masks such counts.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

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
_is_masking = ContextVar("is_masking", default=False)


@contextmanager
def masking() -> Iterator[None]:
    token = _is_masking.set(True)
    try:
        yield
    finally:
        _is_masking.reset(token)


def is_masked(count: float) -> bool:
    return _is_masking.get() and 0 < count < FEWEST


def shown(count: float) -> str:
    return FEW if is_masked(count) else f"{count:.0f}"


def hidden_parts(counts: Sequence[float]) -> Mask:
    """Of counts whose total is known: the masked ones, and another where sums would tell them."""
    sizes = np.asarray(counts, dtype=float)
    hidden = np.array([is_masked(size) for size in sizes], dtype=bool)
    others = np.flatnonzero(~hidden & (sizes > 0))
    if 0 < sizes[hidden].sum() < FEWEST and len(others):
        hidden[others[sizes[others].argmin()]] = True
    return hidden


def shown_parts(counts: Sequence[float]) -> list[str]:
    pairs = zip(counts, hidden_parts(counts), strict=True)
    return [HIDDEN if hidden and not is_masked(n) else shown(n) for n, hidden in pairs]


def without_small_means(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Blank the columns in the rows whose `n` is too small."""
    return frame.assign(**{name: frame[name].where(frame["n"] >= FEWEST) for name in columns})


def note_on_means(*frames: pd.DataFrame) -> str:
    is_needed = any((frame["n"] < FEWEST).any() for frame in frames)
    return f"No mean of fewer than {FEWEST} people is shown." if is_needed else ""
