"""Boosted trees as plain arrays, so that a fitted model needs no scikit-learn object."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from cmcstats.arrays import Floats, Ints
from cmcstats.learners.crossfit import CACHED_ROWS, chunks

# A tree's leaves are the bits of one unsigned number.
MOST_LEAVES = 32
_EVERY_LEAF = np.uint32(2**MOST_LEAVES - 1)


@dataclass(frozen=True)
class Trees:
    """A `baseline`, plus one of the `leaves` of each tree: trees x leaves, from left to right.

    The other arrays have an entry for each split. A value over its threshold rules out the leaves
    `on_left` of it, given as bits, and the person ends in the first leaf that remains (Lucchese et
    al., 2015). For a `binary` target the sum is on the log odds.
    """

    baseline: float
    leaves: Floats
    trees: Ints
    columns: Ints
    thresholds: Floats
    on_left: Ints
    binary: bool

    @classmethod
    def copied(cls, booster: Any, *, binary: bool) -> "Trees":
        """From scikit-learn's histogram gradient boosting, fitted to data with no gaps."""
        leaves = np.zeros((booster.n_iter_, MOST_LEAVES))
        splits = []
        for place, [tree] in enumerate(booster._predictors):
            # The nodes are stored depth first, so a left branch ends where the right one starts.
            nodes = tree.nodes
            is_leaf = nodes["is_leaf"] == 1
            leaves[place, : is_leaf.sum()] = nodes["value"][is_leaf]
            leaves_before = np.cumsum(is_leaf) - is_leaf
            forks = nodes[~is_leaf]
            on_left = 2 ** leaves_before[forks["right"]] - 2 ** leaves_before[forks["left"]]
            trees = np.full(len(forks), place)
            splits.append((trees, forks["feature_idx"], forks["num_threshold"], on_left))
        trees, columns, thresholds, on_left = map(np.concatenate, zip(*splits, strict=True))
        baseline = booster._baseline_prediction.item()
        return cls(baseline, leaves, trees, columns, thresholds, on_left, binary)

    def predict(self, x: Floats) -> Floats:
        """People x 1."""
        sums = [self._sum_of_leaves(x[rows]) for rows in chunks(len(x), CACHED_ROWS)]
        total = self.baseline + np.concatenate(sums)[:, None]
        return expit(total) if self.binary else total

    def _sum_of_leaves(self, x: Floats) -> Floats:
        remaining = np.full((len(x), len(self.leaves)), _EVERY_LEAF)
        for column, thresholds, table in self._lookups:
            remaining &= table.take(thresholds.searchsorted(x[:, column]), axis=0)
        first = np.bitwise_count(~remaining & (remaining - 1))
        return self.leaves.take(first + MOST_LEAVES * np.arange(len(self.leaves))).sum(axis=1)

    @cached_property
    def _lookups(self) -> list[tuple[int, Floats, Any]]:
        """Each column's sorted thresholds, and the leaves that remain beyond so many of them."""
        lookups = []
        for column in np.unique(self.columns):
            splits = np.flatnonzero(self.columns == column)
            splits = splits[self.thresholds[splits].argsort()]
            table = np.full((len(splits) + 1, len(self.leaves)), _EVERY_LEAF)
            table[np.arange(len(splits)) + 1, self.trees[splits]] -= self.on_left[splits].astype(
                "u4"
            )
            lookups.append((column, self.thresholds[splits], np.bitwise_and.accumulate(table)))
        return lookups
