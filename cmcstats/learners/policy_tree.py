"""A small tree that picks each person's arm, in the data's own columns (Athey and Wager, 2021).

Each split is the first of the best tree of two levels, found by trying every pair of cuts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask, subsample
from cmcstats.data.study import CONTROL, against_control
from cmcstats.sizes import LARGE_SAMPLE

MOST_DEPTH = 4
_N_BINS = 20
_MOST_COLUMNS = 30
_LEAST_SHARE = 0.02
_LEAST_PEOPLE = 20
# In standard errors. The best of many cuts gains this much by chance.
_LEAST_GAIN = 2.0


@dataclass(frozen=True)
class Split:
    """Holds for a number up to `cut`, or for one of the `levels`; never for a missing value."""

    column: str
    cut: float = np.nan
    levels: tuple[Any, ...] = ()

    def holds(self, data: pd.DataFrame) -> Mask:
        values = data[self.column]
        return (values.isin(self.levels) if self.levels else values <= self.cut).to_numpy()


@dataclass(frozen=True)
class Tree:
    """A leaf has an `arm`. Any other node has a `split`, and the trees for yes and for no."""

    arm: int = CONTROL
    split: Split | None = None
    branches: tuple["Tree", ...] = ()

    def pick(self, data: pd.DataFrame) -> Ints:
        if self.split is None:
            return np.full(len(data), self.arm)
        if_yes, if_no = self.branches
        return np.where(self.split.holds(data), if_yes.pick(data), if_no.pick(data))

    def leaves(self) -> Iterator[tuple[list[tuple[Split, bool]], int]]:
        """Yield each leaf's path, as (split, answer) pairs from the root, and its arm."""
        if self.split is None:
            yield [], self.arm
            return
        for answer, branch in zip((True, False), self.branches, strict=True):
            for path, arm in branch.leaves():
                yield [(self.split, answer), *path], arm


def fit_tree(data: pd.DataFrame, labelled: set[str], rewards: Floats, depth: int) -> Tree:
    """A tree of at most `depth` levels, grown to raise the total reward.

    `rewards` is (people, arms), and already weighted. `labelled` columns hold categories.
    """
    rows = subsample(np.arange(len(data)), LARGE_SAMPLE)
    data = data.iloc[rows]
    rewards = against_control(rewards[rows])
    least = max(_LEAST_SHARE * len(rows), _LEAST_PEOPLE)
    return _grow(data, labelled, rewards, depth, least)


def _grow(
    data: pd.DataFrame, labelled: set[str], rewards: Floats, depth: int, least: float
) -> Tree:
    leaf = Tree(int(rewards.sum(axis=0).argmax()))
    if not depth or len(data) < 2 * least:
        return leaf
    columns = [_Binned.of(data[name], name in labelled, rewards) for name in data]
    split = _best_split(columns, rewards, least, looks_ahead=depth > 1)
    if split is None:
        return leaf
    holds = split.holds(data)
    branches = [
        _grow(data[rows], labelled, rewards[rows], depth - 1, least) for rows in (holds, ~holds)
    ]
    tree = Tree(leaf.arm, split, tuple(branches))
    gains = rewards[np.arange(len(data)), tree.pick(data)] - rewards[:, leaf.arm]
    return tree if gains.sum() > _LEAST_GAIN * np.sqrt(gains @ gains) else leaf


@dataclass(frozen=True)
class _Binned:
    """Split ``k`` holds for the people whose code is at most ``k``."""

    codes: Ints
    splits: list[Split]

    @classmethod
    def of(cls, values: pd.Series, is_labelled: bool, rewards: Floats) -> "_Binned":
        name = str(values.name)
        known = values.dropna()
        if not is_labelled:
            cuts = _cuts(known.to_numpy())
            return cls(np.searchsorted(cuts, values.to_numpy()), [Split(name, cut) for cut in cuts])
        # In the order of their gains, the best division of the levels is among a few.
        gains = pd.Series(rewards.sum(axis=1), values.index).groupby(values, observed=True).mean()
        levels = list(gains.sort_values(kind="stable").index)
        ends = np.unique(np.linspace(1, len(levels), _N_BINS).round().astype(int))
        places = pd.Index(levels).get_indexer(values)
        codes = np.where(places < 0, len(ends), np.searchsorted(ends, places, "right"))
        return cls(codes, [Split(name, levels=tuple(levels[:end])) for end in ends if levels])


def _cuts(values: Floats) -> Floats:
    """Round numbers near the quantiles, or else every value."""
    distinct = np.unique(values)
    if len(distinct) <= _N_BINS:
        return distinct
    cuts = np.quantile(values, np.linspace(0, 1, _N_BINS + 1)[1:-1], method="lower")
    gaps = np.gradient(cuts).clip(np.ptp(distinct) * 1e-9)
    digits = 1 - np.floor(np.log10(2 * gaps)).astype(int)
    return np.unique(
        [round(cut, digit) for cut, digit in zip(cuts.tolist(), digits.tolist(), strict=True)]
    )


def _best_split(
    columns: list[_Binned], rewards: Floats, least: float, *, looks_ahead: bool
) -> Split | None:
    """The split with the most reward that leaves `least` people in each leaf, if there is one.

    If it `looks_ahead`, a split is valued with the best further split of each side.
    """
    # The first axis of every sum below has the number of people, and then each arm's reward.
    parts = np.column_stack([np.ones(len(rewards)), rewards]).T.copy()
    size = _N_BINS + 1

    def sums(codes: Ints, length: int) -> Floats:
        return np.array([np.bincount(codes, part, length) for part in parts])

    def value(totals: Floats) -> Floats:
        """A leaf's reward under its best arm, or -inf if it is too small."""
        return np.where(totals[0] >= least, totals[1:].max(axis=0), -np.inf)

    def divided(by_bin: Floats) -> Floats:
        """The reward of two leaves, for each cut along the last axis."""
        below = by_bin.cumsum(axis=-1)
        return value(below) + value(below[..., -1:] - below)

    singles = [sums(column.codes, size) for column in columns]
    spreads = [(each[1:] ** 2 / each[0].clip(1)).sum() for each in singles]
    places = np.sort(np.argsort(spreads, kind="stable")[-_MOST_COLUMNS:])
    best = None
    best_value = -np.inf
    for place in places:
        below = singles[place].cumsum(axis=-1)
        if_yes = value(below)
        if_no = value(below[:, -1:] - below)
        if looks_ahead:
            for other in places:
                joint = sums(columns[place].codes * size + columns[other].codes, size**2)
                below = joint.reshape(-1, size, size).cumsum(axis=1)
                if_yes = np.maximum(if_yes, divided(below).max(axis=-1))
                if_no = np.maximum(if_no, divided(below[:, -1:] - below).max(axis=-1))
        values = (if_yes + if_no)[: len(columns[place].splits)]
        if len(values) and values.max() > best_value:
            best = columns[place].splits[int(values.argmax())]
            best_value = values.max()
    return best
