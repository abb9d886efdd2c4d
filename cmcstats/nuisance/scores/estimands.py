"""An estimand is the population that an average is for, given as weights on the study's people."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, normalised, weighted_mean
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import CONTROL, TREATED, Study


@dataclass(frozen=True)
class Matched:
    """Some `features`, people x features, whose weighted means were made those of a target.

    `errors` is features x features: a root of the covariance of the target's own means.
    """

    features: Floats
    errors: Floats


@dataclass(frozen=True)
class Population:
    """`members` is each person's weight in it, which includes their sampling weight.

    `tilt` is their chance of being in it given their covariates, up to a common factor. One from
    outside the study was `matched`, and has a share who are `unsupported` by anyone in it.
    """

    members: Floats
    tilt: Floats
    matched: Matched | None = None
    unsupported: float = 0.0

    def take(self, rows: Mask | Ints) -> "Population":
        """The part's weights count as fixed, since it was not matched on its own."""
        return Population(self.members[rows], self.tilt[rows], None, self.unsupported)

    def mean(self, sampling: Sampling, values: Floats) -> tuple[float, Floats, Floats]:
        """Of `values` for the study's people: the mean, and the influences of both samples.

        What the matched features explain is as certain as the target's own means are.
        """
        if self.matched is None:
            return *sampling.mean(values, self.members), np.zeros(0)
        features = self.matched.features
        mean = weighted_mean(values, self.members)
        weighted = features.T * self.members
        slopes = np.linalg.lstsq(weighted @ features, weighted @ (values - mean), rcond=1e-10)[0]
        _, influence = sampling.mean(values - features @ slopes, self.members)
        return mean, influence, slopes @ self.matched.errors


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
