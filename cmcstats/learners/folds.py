"""Who trains each model, and who is held out from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cmcstats.arrays import Ints, Mask
from cmcstats.data.study import Study
from cmcstats.errors import CMCError


@dataclass(frozen=True)
class Folds:
    """Model ``k`` trains on ``training[k]`` and predicts the rows whose label is ``k``.

    Outcomes are scored on the `scoring` rows, and effects calibrated on the `calibrating` rows.
    Under cross-fitting, both are everyone.
    """

    labels: Ints
    training: tuple[Mask, ...]
    scoring: Mask
    calibrating: Mask

    # Whether a model may be tuned on the errors that the other folds' models make.
    pools_errors: ClassVar[bool] = True

    @classmethod
    def cross_fitting(cls, labels: Ints) -> "Folds":
        everyone = np.ones(len(labels), dtype=bool)
        return cls(labels, tuple(labels != k for k in range(labels.max() + 1)), everyone, everyone)

    def __len__(self) -> int:
        return len(self.training)

    @property
    def visible(self) -> Mask:
        """The rows that may have a part in the model for new people."""
        return self.scoring

    def calibration_rows(self, fold: int) -> Mask:
        """The rows whose held-out errors may calibrate a fold's model."""
        return self.labels != fold


# Divides a study, given the option `folds` and a seed.
MakeFolds = Callable[[Study, Any, int], Folds]


def make_folds(study: Study, n_folds: int, seed: int) -> Folds:
    """Divide a study into folds for cross-fitting."""
    folds = Folds.cross_fitting(divide(study, n_folds, seed))
    require_both_arms(study, *folds.training)
    return folds


def divide(study: Study, n_folds: int, seed: int) -> Ints:
    # Each arm's lost people come last within it, so that the arms stay apart in the order.
    kinds = 2 * study.outcome.fold_strata(study.observed).astype(int)
    last = np.array([kinds[rows[study.seen]].max(initial=0) for rows in study.arms])
    strata = last[study.arm] + 1
    strata[study.seen] = kinds
    return assign_folds(strata, study.sampling.clusters, n_folds, seed)


def require_both_arms(study: Study, *parts: Mask) -> None:
    if not all(rows[part].any() for part in parts for rows in study.arms):
        raise CMCError(
            "There are too few people or clusters to put each arm in every part of the data. "
            "Use cmc() with a small number of folds, or smaller clusters in groups=."
        )


def assign_folds(strata: Ints, clusters: Ints | None, n_folds: int, seed: int) -> Ints:
    """Put rows at random into equal folds, evenly within strata, keeping clusters whole."""
    rng = np.random.default_rng(seed)
    units = np.arange(len(strata))
    if clusters is not None:
        units = np.unique(clusters, return_inverse=True)[1]
    sizes = np.bincount(units)
    # A cluster's kind is the range of strata in it, so that each kind reaches every fold.
    lowest = np.full(len(sizes), strata.max())
    highest = np.full(len(sizes), strata.min())
    np.minimum.at(lowest, units, strata)
    np.maximum.at(highest, units, strata)
    size_class = np.floor(np.log2(sizes / sizes.min()))
    order = np.lexsort((rng.permutation(len(sizes)), size_class, lowest, highest))
    labels = np.empty(len(sizes), dtype=np.int32)
    labels[order] = np.arange(len(sizes)) % n_folds
    return labels[units]
