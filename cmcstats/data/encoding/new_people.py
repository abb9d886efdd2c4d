"""New people's columns, read and encoded as the fit's were."""

from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.data.encoding.encoder import Encoder
from cmcstats.data.formula.design import Design, refuse_oversize
from cmcstats.data.read.columns import read_like, read_number_table
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.numbers import columns_outside
from cmcstats.errors import OverlapWarning, listing, warn

# A model has the first, unless a term has a step that no tree can hold.
AnyDesign = Encoder | Design

# In shares of the fitted range. Ordinary new people often lie a little beyond it.
FAR_OUT = 0.25
# Encoding makes several copies of its rows.
_BLOCK_ROWS = 100_000


def read_typed(frame: Frame, dtypes: dict[str, Any]) -> pd.DataFrame:
    """Some columns of new data, with the types that they had at the fit."""
    frame.require(dtypes)
    plain, table = frame.plain_numbers([name for name in dtypes if dtypes[name].kind == "f"])
    numbers = read_number_table(plain, table)
    if len(plain) == len(dtypes):
        return numbers
    is_read = set(plain)
    others = {n: read_like(n, frame[n], dtype) for n, dtype in dtypes.items() if n not in is_read}
    return pd.concat([numbers, pd.DataFrame(others, copy=False)], axis=1)[list(dtypes)]


def encode_new(design: AnyDesign, data: pd.DataFrame, *, clip: bool) -> tuple[Floats, Mask]:
    """The design matrix, with numbers held at the edge if `clip`; and who is beyond the edge."""
    refuse_oversize(len(data), len(design.names))
    x = np.empty((len(data), len(design.names)))
    outside = columns_outside(data, design.ranges)
    clipped = outside.keys() - design.labelled if clip else set()
    for start in range(0, len(data), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        inside = data.iloc[rows].copy()
        for name in clipped:
            inside[name] = outside[name][rows].clip(*design.ranges[name])
        x[rows] = design.encode(inside)
    checked = [(name, values, design.ranges[name]) for name, values in outside.items()]
    for place, ends in design.combined_ranges.items():
        checked.append((design.names[place], x[:, place].copy(), ends))
        if clip:
            x[:, place] = x[:, place].clip(*ends)
    beyond = np.zeros(len(x), dtype=bool)
    far_out = np.zeros(len(x), dtype=bool)
    culprits = {}
    for name, values, (low, high) in checked:
        excess = np.maximum(low - values, values - high) - 1e-12 * max(abs(low), abs(high))
        beyond |= excess > 0
        is_far = excess > FAR_OUT * (high - low)
        if is_far.any():
            far_out |= is_far
            culprits[name] = f"{name} ran from {low:g} to {high:g}"
    if culprits:
        warn(
            f"In {far_out.sum()} of {len(x)} rows, {listing(culprits)} is far outside the fit's "
            f"range ({next(iter(culprits.values()))}), so the prediction cannot be trusted. Check "
            "the units, and look for codes for missing values.",
            OverlapWarning,
        )
    return x, beyond
