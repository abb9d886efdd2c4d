"""Divide people by a column: into its levels, or into equal parts of a number."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Ends, Floats, Ints
from cmcstats.data.read.columns import is_categorical, read_column
from cmcstats.data.read.numbers import MOST_EXACT
from cmcstats.errors import CMCError

MOST_GROUPS = 200
# A number with more values than this is cut into parts.
MOST_UNCUT_VALUES = 10
MISSING = "(missing)"


def read_grouping(name: str, raw: pd.Series) -> pd.Series:
    """Numbers where the values are plainly numbers, and labels otherwise."""
    if raw.dtype.kind == "b":
        return raw.astype("category")
    as_labels = read_column(name, raw, text_as_labels=True)
    if is_categorical(as_labels) and as_labels.nunique() > MOST_UNCUT_VALUES:
        numbers = read_column(name, raw)
        # Long identifiers would merge as floats.
        return as_labels if not is_categorical(numbers) and numbers.max() >= MOST_EXACT else numbers
    return as_labels


def is_cut(column: pd.Series) -> bool:
    """Whether a column from `read_grouping` is a number with too many values to be groups."""
    return not is_categorical(column) and column.nunique() > MOST_UNCUT_VALUES


def groups_of(name: str, raw: pd.Series, n_parts: int = 4) -> list[tuple[Any, Ints]]:
    """Each group's label and rows. A number with many values is cut into equal parts."""
    column = read_grouping(name, raw)
    if is_cut(column):
        column = _cut(column, n_parts)
    if column.nunique() > MOST_GROUPS:
        raise CMCError(
            f"{name!r} has {column.nunique()} levels; the limit is {MOST_GROUPS}. Merge some."
        )
    codes, labels = pd.factorize(column, sort=True)
    groups: list[tuple[Any, Ints]] = [
        (_plain(label), np.flatnonzero(codes == code)) for code, label in enumerate(labels)
    ]
    if (codes == -1).any():
        groups.append((MISSING, np.flatnonzero(codes == -1)))
    return groups


def imputed_groups(
    name: str, imputations: list[pd.Series], n_parts: int
) -> list[tuple[Any, list[Ints]]]:
    """The same groups in every imputation, with each one's own rows."""
    n_people = len(imputations[0])
    groups = []
    for label, stacked_rows in groups_of(name, pd.concat(imputations, ignore_index=True), n_parts):
        imputation, rows = np.divmod(stacked_rows, n_people)
        groups.append((label, [rows[imputation == k] for k in range(len(imputations))]))
    return groups


def equal_parts(values: Floats, n_parts: int) -> Ints:
    """Number people's parts by rank, breaking ties at random."""
    shuffled = np.random.default_rng(0).permutation(len(values))
    parts = np.empty(len(values), dtype=int)
    order = shuffled[values[shuffled].argsort(kind="stable")]
    parts[order] = np.arange(len(values)) * n_parts // len(values)
    return parts


def rank_ranges(values: Floats, weights: Floats) -> Ends:
    """The shares of people above each person's value, without and with those who tie."""
    places = np.unique(-values, return_inverse=True)[1]
    edges = np.r_[0, np.bincount(places, weights).cumsum()] / weights.sum()
    return edges[places], edges[places + 1]


def parts_within_folds(predicted: Floats, folds: Ints, n_parts: int) -> list[Ints]:
    """The rows of each part, by rank of a held-out prediction.

    Ranks across folds would mislead: a fold whose own outcomes are high is predicted by lower ones.
    """
    parts = np.empty(len(predicted), dtype=int)
    for fold in np.unique(folds):
        parts[folds == fold] = equal_parts(predicted[folds == fold], n_parts)
    return [np.flatnonzero(parts == part) for part in np.unique(parts)]


def _cut(column: pd.Series, n_parts: int) -> pd.Series:
    cuts = np.unique(column.quantile(np.arange(1, n_parts) / n_parts, interpolation="lower"))
    cuts = cuts[cuts < column.max()]
    if not len(cuts):
        cuts = np.array([column[column < column.max()].max()])
    # Use as few digits as keep the cuts apart.
    digits = 3
    while len({f"{cut:.{digits}g}" for cut in (*cuts, column.max())}) <= len(cuts):
        digits += 1
    whole = (cuts % 1 == 0).all() or np.abs(cuts).min() >= 10**digits
    shown = [f"{cut:.0f}" if whole else f"{cut:.{digits}g}" for cut in cuts]
    between = [f"over {low} to {high}" for low, high in pairwise(shown)]
    labels = [f"up to {shown[0]}", *between, f"over {shown[-1]}"]
    return pd.cut(column, np.r_[-np.inf, cuts, np.inf], labels=labels)


def _plain(label: Any) -> Any:
    return int(label) if isinstance(label, float) and label.is_integer() else label
