"""What a member is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, subsample


@dataclass(frozen=True)
class Sample:
    """Standardised covariates with a standardised or a 0/1 target.

    The weights sum to the effective number of rows, which is what the priors are weighed against.
    """

    x: Floats
    y: Floats
    weights: Floats
    binary: bool
    seed: int

    def at_most(self, n_rows: int) -> "Sample":
        if len(self.y) <= n_rows:
            return self
        rows = subsample(np.arange(len(self.y)), n_rows)
        weights = self.weights
        if self.binary:
            # Keep the rarer class, and weight the other back up to its share.
            rare = self.y == (self.y.mean() < 0.5)
            few = subsample(np.flatnonzero(rare), n_rows // 2)
            many = subsample(np.flatnonzero(~rare), n_rows - len(few))
            boost = (len(few) / rare.sum()) / (len(many) / (~rare).sum())
            rows = np.sort(np.r_[few, many])
            weights = np.where(rare, 1, boost) * weights
        return replace(self, x=self.x[rows], y=self.y[rows], weights=weights[rows])

    def strongest_columns(self, most: int, among: Mask | bool = True) -> Ints:
        """The varying columns, or those of them most related to the target, directly or squared."""
        varying = np.flatnonzero((np.ptp(self.x, axis=0) > 0) & among)
        if len(varying) <= most:
            return varying
        residual = self.weights * (self.y - np.average(self.y, weights=self.weights))
        strength = np.zeros(len(varying))
        for feature in (self.x[:, varying], np.abs(self.x[:, varying])):
            centred = feature - feature.mean(axis=0)
            strength = np.maximum(strength, np.abs(residual @ centred) / (centred.std(0) + 1e-9))
        return np.sort(varying[np.argsort(-strength.round(6), kind="stable")[:most]])


class Candidates(Protocol):
    def predict(self, x: Floats) -> Floats:
        """One column for each candidate fit."""


Member = Callable[[Sample], Candidates]
