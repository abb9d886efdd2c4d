"""Check predicted chances of a low or high outcome. Unlike coverage, ties cannot flatter this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask, weighted_mean
from cmcstats.data.sampling import Sampling
from cmcstats.data.support import is_common
from cmcstats.display.small_cells import (
    FEWEST,
    Count,
    Text,
    is_small,
    revealing,
)
from cmcstats.display.tables import Row, Table
from cmcstats.distributions.basic import Distribution
from cmcstats.estimation.averages import share_interval

COLUMNS = ["target", "group", "event", "predicted", "observed", "ci_lower", "ci_upper", "n"]
_NOTE = "* Outside the observed share's 95% interval, as 1 in 20 will be by chance."


@dataclass(frozen=True)
class Event:
    """An outcome of at most `value` or, if `is_upper`, of at least it."""

    value: float
    is_upper: bool = False

    def __str__(self) -> str:
        return f"{'>=' if self.is_upper else '<='} {self.value:.10g}"

    def happened(self, y: Floats) -> Mask:
        return y >= self.value if self.is_upper else y <= self.value

    def chance(self, distribution: Distribution, n_people: int) -> Floats:
        below = distribution.ecdf(np.full(n_people, self.value), inclusive=not self.is_upper)
        return 1 - below if self.is_upper else below


def events_to_check(y: Floats) -> list[Event]:
    """Up to three events: a low outcome, one in the lower half, and a high one.

    Low and high are a floor and a ceiling that many share, or else the outer quarters.
    """
    values, counts = np.unique(y, return_counts=True)
    is_shared = is_common(counts)
    # A rounded quantile is nobody's own outcome.
    digits = 2 - int(np.floor(np.log10(y.std() or 1)))
    low, middle, high = (
        at if is_shared[np.searchsorted(values, at)] else round(at, digits)
        for at in np.quantile(y, [0.25, 0.5, 0.75], method="lower").tolist()
    )
    low = values[0] if is_shared[0] else low
    high = values[-1] if is_shared[-1] else high
    events = [Event(float(low)), Event(middle), Event(float(high), is_upper=True)]
    return [event for event in dict.fromkeys(events) if not event.happened(y).all()]


def check_events(
    events: Sequence[Event],
    distribution: Distribution,
    y: Floats,
    parts: Sequence[tuple[object, Mask, Sampling]],
) -> Iterator[tuple]:
    """For each part of the people and each event, the `COLUMNS` after the first."""
    chances = [event.chance(distribution, len(y)) for event in events]
    for label, rows, sampling in parts:
        for event, chance in zip(events, chances, strict=True):
            observed = share_interval(sampling, event.happened(y[rows]).astype(float))
            predicted = weighted_mean(chance[rows], sampling.weights)
            yield label, str(event), predicted, *observed, sampling.n_people


def probabilities_table(frame: pd.DataFrame, by: str) -> Table:
    rows: list[Row] = []
    for (target, group), part in frame.groupby(["target", "group"], sort=False):
        under = np.where(part["event"].str.startswith(">"), 1 - part["observed"], part["observed"])
        cuts = part["n"].iloc[0] * np.r_[under, 0, 1]
        # The people between two events can be counted by subtraction.
        between = np.abs(np.subtract.outer(cuts[:-2], cuts)).round(6)
        cells = list(map(_cell, (row for _, row in part.iterrows()), between))
        rows.append([str(target), str(group), *cells, Count(part["n"].iloc[0])])
    header = ["arm", by, *frame["event"].unique(), "n"]
    return Table("Chance of an outcome in each range: predicted / observed", header, rows, 2, _NOTE)


def _cell(row: pd.Series, counts: Floats) -> Text:
    if row["n"] < FEWEST:
        return "too few"
    is_inside = row["ci_lower"] - 1e-9 <= row["predicted"] <= row["ci_upper"] + 1e-9
    cell = f"{'' if is_inside else '* '}{row['predicted']:.2f} / {row['observed']:.2f}"
    return revealing(cell, when=any(map(is_small, counts)), instead="too few")
