"""Tilt a study's weights by the least amount that gives them a target's means.

This is entropy balancing (Hainmueller, 2012), and matching-adjusted indirect comparison.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from cmcstats.arrays import Floats
from cmcstats.regressions.newton import minimise

# In standard deviations: how near the target's means must be reached.
_TOLERANCE = 1e-3
# Where no weights can reach them, this stops the search from running on for ever.
_RIDGE = 1e-6


def tilt_to_zero(features: Floats, weights: Floats) -> Floats | None:
    """Factors on the `weights` under which each of the standardised `features` has a mean of 0.

    None if there are no such factors, as for a target outside the study's range.
    """
    offset = np.log(weights)

    def loss(slopes: Floats) -> float:
        return float(logsumexp(offset + features @ slopes) + _RIDGE * slopes @ slopes / 2)

    def step(slopes: Floats) -> Floats:
        shares = softmax(offset + features @ slopes)
        means = shares @ features
        curvature = (features.T * shares) @ features - np.outer(means, means)
        return -np.linalg.solve(curvature + _RIDGE * np.eye(len(slopes)), means + _RIDGE * slopes)

    slopes = minimise(loss, step, np.zeros(features.shape[1]))
    shares = softmax(offset + features @ slopes)
    if np.abs(shares @ features).max(initial=0) > _TOLERANCE:
        return None
    return (shares * weights.sum() / weights).clip(1e-12)
