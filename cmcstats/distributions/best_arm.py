"""Each person's chance that an arm gives their best outcome."""

from collections.abc import Sequence

import numpy as np
import scipy
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats
from cmcstats.distributions.basic import Distribution

# Everyone shares these even points, which give a chance to about 0.005.
_LOG_POINTS = 10


def chances_of_highest(outcomes: Sequence[Distribution], correlation: float, sign: int) -> Floats:
    """The probability that each arm has the highest `sign` * outcome, as (people, arms).

    A Gaussian copula joins the arms' outcomes. Arms that tie share the probability.
    """
    n_arms = len(outcomes)
    n_people = len(outcomes[0].mean())
    noise = ndtri(scipy.stats.qmc.Sobol(n_arms, seed=0).random_base2(_LOG_POINTS).clip(1e-12))
    shared = noise.mean(axis=1, keepdims=True)
    ranks = np.sqrt(1 - correlation) * (noise - shared)
    ranks += np.sqrt(max(1 + (n_arms - 1) * correlation, 0)) * shared
    draws = sign * np.array(
        [
            outcome.invert(np.tile(levels, (n_people, 1)))
            for outcome, levels in zip(outcomes, ndtr(ranks.T), strict=True)
        ]
    )
    is_best = draws == draws.max(axis=0)
    return (is_best / is_best.sum(axis=0)).mean(axis=-1).T
