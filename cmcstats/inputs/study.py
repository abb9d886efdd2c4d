"""A study as plain arrays: all that the statistics see."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask

ARMS = ("control", "treated")


@dataclass(frozen=True)
class Study:
    """One row for each person in the fit.

    `x` and `modifiers` hold NaN where a value is to be imputed. `weights` have mean 1, `clusters`
    are codes, and `propensity` is given only where it is known.
    """

    x: Floats
    y: Floats
    treated: Mask
    binary: bool = False
    weights: Floats | None = None
    clusters: Ints | None = None
    propensity: Floats | None = None
    modifiers: Floats | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Mask | Ints) -> "Study":
        parts: list[Any] = [v[rows] if np.ndim(v) else v for v in vars(self).values()]
        return Study(*parts)

    def arm(self, arm: int) -> Mask:
        """The controls for 0, and the treated for 1."""
        return self.treated == bool(arm)

    def own(self, by_arm: Floats) -> Floats:
        """From a column for each arm, each person's entry for the arm they were in."""
        return np.where(self.treated, by_arm[:, 1], by_arm[:, 0])

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def strata(self) -> Ints:
        return 2 * self.treated + (self.y.astype(int) if self.binary else 0)

    def balancing_weights(self, propensity: Floats) -> Floats:
        """Weights under which each arm resembles the whole population."""
        return self.row_weights / np.where(self.treated, propensity, 1 - propensity)
