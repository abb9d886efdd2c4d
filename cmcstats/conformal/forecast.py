"""All that the models say about some people. Distributions need nothing more from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class Forecast:
    """`means` and `spreads` have a column for each arm. `low_overlap` is None where unknown."""

    means: Floats
    spreads: Floats
    effect: Floats
    propensity: Floats
    low_overlap: Mask | None

    def take(self, rows: Mask | Ints) -> "Forecast":
        parts: list[Any] = [None if v is None else v[rows] for v in vars(self).values()]
        return Forecast(*parts)

    @classmethod
    def join(cls, parts: Sequence["Forecast"]) -> "Forecast":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        joined: list[Any] = [None if c[0] is None else np.concatenate(c) for c in columns]
        return cls(*joined)

    def chance_of(self, arm: int) -> Floats:
        return self.propensity if arm else 1 - self.propensity

    def effect_spread(self, correlation: float) -> Floats:
        control, treated = self.spreads.T
        return np.sqrt((treated - control) ** 2 + 2 * (1 - correlation) * treated * control)
