"""Who trains each model, and who is held out from it."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Ints, Mask
from cmcstats.data.study import Study
from cmcstats.errors import CMCError

# The paper holds out a quarter to calibrate effects, then a quarter of the rest to score outcomes.
# In sixteenths, mixed so that any short run has about the right shares.
_TRAIN = 0
_SCORE = 1
_CALIBRATE = 2
_SPLIT_ROLES = np.array([0, 2, 0, 1, 0, 2, 0, 0, 1, 2, 0, 0, 1, 2, 0, 0])


@dataclass(frozen=True)
class Folds:
    """Model ``k`` trains on ``training[k]`` and predicts the rows whose label is ``k``.

    Cross-fitting scores outcomes and calibrates effects on everyone. The paper's split gives each
    job its own rows (`is_split`): model 0 alone predicts new people, and nothing outside its
    training rows may influence it, not even the choice of a penalty. Finite-sample guarantees rest
    on that. Its other model only predicts the first one's training rows.
    """

    labels: Ints
    training: tuple[Mask, ...]
    scoring: Mask
    calibrating: Mask
    is_split: bool = False

    @classmethod
    def cross_fitting(cls, labels: Ints) -> "Folds":
        everyone = np.ones(len(labels), dtype=bool)
        return cls(labels, tuple(labels != k for k in range(labels.max() + 1)), everyone, everyone)

    @classmethod
    def split(cls, roles: Ints) -> "Folds":
        train = roles == _TRAIN
        return cls(train.astype(int), (train, ~train), roles == _SCORE, roles == _CALIBRATE, True)

    def __len__(self) -> int:
        return len(self.training)

    @property
    def visible(self) -> Mask:
        """The rows that may have a part in the model for new people."""
        return self.training[0] if self.is_split else self.scoring

    def calibration_rows(self, fold: int) -> Mask:
        """The rows whose held-out errors may calibrate a fold's model."""
        return self.scoring if self.is_split else self.labels != fold


def make_folds(study: Study, folds: int | str, seed: int) -> Folds:
    """Divide a study into cross-fitting folds, or into the three parts of the split."""
    if isinstance(folds, str):
        made = Folds.split(_SPLIT_ROLES[divide(study, len(_SPLIT_ROLES), seed)])
    else:
        made = Folds.cross_fitting(divide(study, folds, seed))
    require_both_arms(study, *made.training, made.scoring)
    return made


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
