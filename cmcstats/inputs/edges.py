"""New people who lie beyond the range of the fit."""

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.errors import OverlapWarning, listing, warn
from cmcstats.inputs.design import Design

# In shares of the fitted range. Ordinary new people often lie a little beyond it.
_FAR_OUT = 0.25


def encode_new(design: Design, data: pd.DataFrame, *, held: bool) -> tuple[Floats, Mask]:
    """The design matrix, with numbers `held` at the edge if asked; and who is beyond the edge."""
    codes = {name for factor in design.covariates.factors.values() for name in factor.labelled}
    inside = data.copy(deep=False)
    for name in design.ranges.keys() - codes if held else ():
        inside[name] = data[name].clip(*design.ranges[name])
    x = design.encode(inside)
    checked = [(name, data[name].to_numpy(), ends) for name, ends in design.ranges.items()]
    for place, ends in design.combined_ranges.items():
        checked.append((design.names[place], x[:, place].copy(), ends))
        if held:
            x[:, place] = x[:, place].clip(*ends)
    beyond, far_out, culprits = np.zeros(len(x), dtype=bool), np.zeros(len(x), dtype=bool), {}
    for name, values, (low, high) in checked:
        excess = np.maximum(low - values, values - high) - 1e-12 * max(abs(low), abs(high))
        beyond |= excess > 0
        if (rows := excess > _FAR_OUT * (high - low)).any():
            far_out, culprits[name] = far_out | rows, f"{name} ran from {low:g} to {high:g}"
    if culprits:
        warn(
            f"In {far_out.sum()} of {len(x)} rows, {listing(culprits)} is far outside the fit's "
            f"range ({next(iter(culprits.values()))}), so the prediction cannot be trusted. Check "
            "the units, and look for codes for missing values.",
            OverlapWarning,
        )
    return x, beyond
