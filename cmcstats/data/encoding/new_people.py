"""New people's columns, read and encoded as the fit's were."""

from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.data.encoding.encoder import Encoder
from cmcstats.data.formula.design import Design, refuse_oversize
from cmcstats.data.read.columns import read_like
from cmcstats.data.read.frames import Frame
from cmcstats.errors import OverlapWarning, listing, warn

# A model has the first, unless a term has a step that no tree can hold.
AnyDesign = Encoder | Design

# In shares of the fitted range. Ordinary new people often lie a little beyond it.
FAR_OUT = 0.25
# Encoding makes several copies of its rows.
_BLOCK_ROWS = 100_000


def read_typed(frame: Frame, dtypes: dict[str, Any]) -> pd.DataFrame:
    """Some columns of new data, with the types that they had at the fit."""
    raw = frame.select(dtypes)
    columns = {name: read_like(name, raw[name], dtype) for name, dtype in dtypes.items()}
    return pd.DataFrame(columns, index=range(len(frame)), copy=False)


def encode_new(design: AnyDesign, data: pd.DataFrame, *, clip: bool) -> tuple[Floats, Mask]:
    """The design matrix, with numbers held at the edge if `clip`; and who is beyond the edge."""
    refuse_oversize(len(data), len(design.names))
    x = np.empty((len(data), len(design.names)))
    for start in range(0, len(data), _BLOCK_ROWS):
        inside = data.iloc[start : start + _BLOCK_ROWS].copy()
        if clip:
            for name in design.ranges.keys() - design.labelled:
                inside[name] = inside[name].clip(*design.ranges[name])
        x[start : start + _BLOCK_ROWS] = design.encode(inside)
    checked = [(name, data[name].to_numpy(), ends) for name, ends in design.ranges.items()]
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
