"""An estimand is the population that an average is for, given as weights on the study's people."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cmcstats.arrays import Floats, normalised
from cmcstats.data.study import CONTROL, TREATED, Study


@dataclass(frozen=True)
class Population:
    """`members` is each person's weight in it, which includes their sampling weight.

    `tilt` is their chance of being in it given their covariates, up to a common factor.
    """

    members: Floats
    tilt: Floats


# From a study and its propensities, which differ between the repeats of a cross-fitting.
Estimand = Callable[[Study, Floats], Population]


def everyone(study: Study, propensity: Floats) -> Population:
    return Population(study.weights, np.ones(len(study)))


def _in_arm(arm: int, study: Study, propensity: Floats) -> Population:
    return Population(study.weights * study.assigned[arm], propensity[:, arm])


def _overlap(study: Study, propensity: Floats) -> Population:
    """People count for more, the likelier they were to be in either of two arms."""
    # The square of treatment less propensity, which an error in the latter hardly moves.
    other = 1 - study.own(normalised(propensity))
    members = study.weights * np.any(study.assigned, axis=0) * other**2
    return Population(members, propensity.prod(axis=1) / propensity.sum(axis=1))


ESTIMANDS: dict[str, Estimand] = {
    "ATE": everyone,
    "ATT": partial(_in_arm, TREATED),
    "ATC": partial(_in_arm, CONTROL),
    "ATO": _overlap,
}
