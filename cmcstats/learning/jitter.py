"""How much the fold models disagree, which shows how much of their error is not noise."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, thin, weighted_mean
from cmcstats.inputs.study import Study
from cmcstats.learning.nuisance import Nuisance
from cmcstats.learning.workers import Workers

_MOST_ROWS = 600
# Where models extrapolate they disagree wildly, and their mean is no better for it.
_MOST_GAIN = 0.25


@dataclass(frozen=True)
class Jitter:
    """`noise_share` is what a delete-a-fold jackknife leaves of the errors' variance.

    `gains` are, for each arm, the size of the errors of the fold models' mean, which new people
    get, over that of the single models' errors, which made the scores.
    """

    noise_share: float
    gains: Floats


def measure_jitter(study: Study, nuisance: Nuisance, spreads: Floats, workers: Workers) -> Jitter:
    fit, weights = nuisance.arms.fit, study.balancing_weights(nuisance.propensity)
    shares, gains = np.zeros(2), np.ones(2)
    for arm in (0, 1):
        # A model that saw a person leans towards them, so judge it on the other arm's people.
        rows = thin(np.flatnonzero(~study.arm(arm)), _MOST_ROWS)
        variances = fit.by_fold(study.x[rows], workers)[:, arm].var(axis=1)
        relative = variances / spreads[rows, arm] ** 2
        shares[arm] = max(1 - len(fit.models) * weighted_mean(relative, weights[rows]), 0)
        if fit.averages:
            # The mean's squared error is the single models' less their variance about it.
            gains[arm] = np.sqrt(1 - weighted_mean(relative.clip(max=_MOST_GAIN), weights[rows]))
    return Jitter(float(np.sqrt(shares.prod())), gains)
