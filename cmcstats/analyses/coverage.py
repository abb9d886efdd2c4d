"""Check intervals and predicted means against what was observed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.analyses.estimates import mean_interval
from cmcstats.analyses.grouping import equal_parts
from cmcstats.arrays import Floats, Ints, weighted_mean


@dataclass(frozen=True)
class Check:
    """Known `values` of a target, for the people at `rows`, with what was predicted for them."""

    target: str
    rows: Ints
    values: Floats
    interval: Callable[[float], tuple[Floats, Floats]]
    mean: Floats | None = None
    # Turns one uniform number for each person into a draw, where there is a whole distribution.
    invert: Callable[[Floats], Floats] | None = None


@dataclass(frozen=True)
class Sampling:
    """The weights and clusters of the rows that checks point to."""

    weights: Floats
    clusters: Ints | None

    def mean(self, values: Floats, rows: Ints, *, binary: bool) -> tuple[float, float, float]:
        clusters = None if self.clusters is None else self.clusters[rows]
        return mean_interval(
            values.astype(float), self.weights[rows], clusters, 0.05, binary=binary
        )

    def usable(self, check: Check) -> np.ndarray:
        return (self.weights[check.rows] > 0) & ~np.isnan(check.values)


def coverage_frame(
    checks: Sequence[Check],
    alphas: Sequence[float],
    sampling: Sampling,
    groups: list[tuple[Any, Ints]] | None = None,
) -> pd.DataFrame:
    membership = np.zeros(len(sampling.weights), dtype=int)
    for place, (_, rows) in enumerate(groups or ()):
        membership[rows] = place
    records = []
    for check in checks:
        usable, places = sampling.usable(check), membership[check.rows]
        for alpha in alphas:
            lower, upper = check.interval(alpha)
            inside = (lower <= check.values) & (check.values <= upper)
            for place in np.unique(places[usable]):
                part = usable & (places == place)
                rows = check.rows[part]
                share, low, high = sampling.mean(inside[part], rows, binary=True)
                width = weighted_mean((upper - lower)[part], sampling.weights[rows])
                group = groups[place][0] if groups else None
                records.append((check.target, group, 1 - alpha, share, low, high, width, len(rows)))
    columns = ["target", "group", "nominal", "coverage", "ci_lower", "ci_upper", "width", "n"]
    frame = pd.DataFrame(records, columns=columns).round({"nominal": 12})
    return frame if groups else frame.drop(columns="group")


def calibration_frame(
    checks: Sequence[Check],
    sampling: Sampling,
    groups: list[tuple[Any, Ints]] | None = None,
    *,
    binary: bool,
    n_parts: int = 5,
) -> pd.DataFrame:
    """Observed against predicted means: in the groups, or else in parts of the prediction."""
    records = []
    for check in checks:
        if check.mean is None or not (usable := sampling.usable(check)).any():
            continue
        rows, values, mean = check.rows[usable], check.values[usable], check.mean[usable]
        if groups:
            parts = [(label, np.isin(rows, members)) for label, members in groups]
        else:
            ranks = equal_parts(mean, n_parts)
            parts = [(rank + 1, ranks == rank) for rank in range(n_parts)]
        for label, part in parts:
            if part.any():
                predicted = weighted_mean(mean[part], sampling.weights[rows[part]])
                observed = sampling.mean(values[part], rows[part], binary=binary)
                records.append((check.target, label, predicted, *observed, part.sum()))
    columns = ["target", "group", "predicted", "observed", "ci_lower", "ci_upper", "n"]
    return pd.DataFrame(records, columns=columns)
