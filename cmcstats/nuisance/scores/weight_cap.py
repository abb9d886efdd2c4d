"""How many people one person may stand for, over treatment, loss and censoring together."""

import numpy as np

from cmcstats.arrays import Floats, effective_size
from cmcstats.data.study import Study

# In multiples of the arm's mean weight, the cap is this share of the root of the arm's size. One
# typical residual then moves the arm's mean by half a standard error at most.
_ROOT_SHARE = 0.5
# A small arm's ordinary weights must pass.
_LEAST_CAP = 4.0


def _relative_cap(weights: Floats) -> float:
    """The most that a weight may be, in multiples of the mean, among people with these `weights`.

    It grows with their number, so that the bias from capping vanishes.
    """
    return max(_ROOT_SHARE * effective_size(weights) ** 0.5, _LEAST_CAP)


def weight_caps(study: Study) -> Floats:
    """For each arm, the most that the inverse of a person's chance of a known outcome may be.

    Sampling weights are the caller's design, and are not capped.
    """
    by_arm = [study.weights[rows] for rows in study.arms]
    return np.array([_relative_cap(own) * study.weights.sum() / own.sum() for own in by_arm])


def censoring_caps(study: Study, chances: Floats) -> Floats:
    """For each person, what their weights for treatment and loss leave of the cap."""
    return study.own(chances * weight_caps(study)).clip(1)
