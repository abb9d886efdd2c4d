"""The X-learner's second stage: a regression on each person's stand-in for their effect."""

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.inputs.study import Study
from cmcstats.learning.arms import Arms
from cmcstats.learning.crossfit import MANY_ROWS
from cmcstats.learning.folds import Folds
from cmcstats.learning.workers import Workers


def second_stage_folds(folds: Folds) -> Folds:
    """In the paper's split this stage trains on all rows but those that calibrate it."""
    if not folds.sealed:
        return folds
    labels = np.where(folds.scoring, 2, folds.labels)
    training = tuple(labels != k for k in range(3))
    return Folds(labels, training, folds.scoring, folds.calibrating, sealed=True)


def means_by_fold(study: Study, arms: Arms, workers: Workers) -> Floats:
    """People x arms x second-stage folds, each by arm models that did not see that fold.

    Held-out predictions would carry a fold's outcomes into the targets of the model that predicts
    it. That leak fades with the number of rows.
    """
    folds = arms.fit.folds
    if not folds.sealed and len(study) > MANY_ROWS:
        return np.repeat(arms.held_out[..., None], len(folds), axis=-1)
    means = arms.fit.by_fold(study.x, workers)
    return means[..., [0, 1, 0]] if folds.sealed else means


def mean_stand_ins(study: Study, means: Floats, *, keep_outcome: bool) -> Floats:
    """The mean of each person's draws, which is all that a squared loss takes from them."""
    control, treated = means[:, 0], means[:, 1]
    if not keep_outcome:
        return treated - control
    y = study.y[:, None]
    return np.where(study.treated[:, None], y - control, treated - y)
