"""The three parts of the split: one trains, one scores outcomes, and one calibrates effects."""

import numpy as np

from cmcstats.arrays import Ints, Mask
from cmcstats.data.study import Study
from cmcstats.learners.folds import Folds, divide, make_folds, require_both_arms

_TRAIN, _SCORE, _CALIBRATE = range(3)
# The paper holds out a quarter to calibrate effects, then a quarter of the rest to score outcomes.
# In sixteenths, mixed so that any short run has about the right shares.
_ROLES = np.array([0, 2, 0, 1, 0, 2, 0, 0, 1, 2, 0, 0, 1, 2, 0, 0])


class Split(Folds):
    """Model 0 alone predicts new people. The other only predicts the first one's training rows.

    Nothing outside those rows may influence model 0, not even the choice of a penalty. The
    finite-sample guarantees rest on that.
    """

    pools_errors = False

    @classmethod
    def of(cls, roles: Ints) -> "Split":
        train = roles == _TRAIN
        return cls(train.astype(int), (train, ~train), roles == _SCORE, roles == _CALIBRATE)

    @property
    def visible(self) -> Mask:
        return self.training[0]

    def calibration_rows(self, fold: int) -> Mask:
        return self.scoring


def make_split_or_folds(study: Study, folds: int | str, seed: int) -> Folds:
    """The split for ``folds="split"``, and otherwise that many folds."""
    if not isinstance(folds, str):
        return make_folds(study, folds, seed)
    split = Split.of(_ROLES[divide(study, len(_ROLES), seed)])
    require_both_arms(study, *split.training, split.scoring)
    return split
