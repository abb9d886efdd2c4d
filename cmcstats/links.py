"""The scale on which effects add up, as in a generalised linear model."""

import numpy as np
import scipy
from scipy.special import expit, logit

from cmcstats.arrays import Floats, weighted_mean
from cmcstats.functions import Affine, Clip, Standard, Steps, apply_steps

_LEAST_RISK = 1e-9
# A forced move takes a risk at most this many times nearer to 0 or to 1.
_LONGEST_MOVE = 4


class Link:
    """The identity: the outcome's own scale."""

    is_linear = True
    steps: Steps = ()
    inverse_steps: Steps = ()

    def __call__(self, means: Floats) -> Floats:
        return apply_steps(self.steps, means)

    def inverse(self, linked: Floats) -> Floats:
        return apply_steps(self.inverse_steps, linked)

    def slope(self, means: Floats) -> Floats:
        """How far the mean moves for a unit on this scale."""
        return np.ones(len(means))

    def shifted(self, amount: Floats) -> Steps:
        """The steps that move means by an `amount` on this scale."""
        return *self.steps, Affine(intercept=amount), *self.inverse_steps

    def limit_move(self, moved: Floats, means: Floats) -> Floats:
        """Keep `means` possible as they are `moved`."""
        return moved

    def shift_to(self, mean: float, linked: Floats, weights: Floats, n_people: int) -> float:
        """What to add to `linked` to give it a mean that was estimated from `n_people`."""
        return mean - weighted_mean(linked, weights)


class Logit(Link):
    """The log odds of a risk."""

    is_linear = False
    steps = (Standard("logit"),)
    inverse_steps = Standard("expit"), Clip(_LEAST_RISK, 1 - _LEAST_RISK)

    def slope(self, means: Floats) -> Floats:
        return (means * (1 - means)).clip(_LEAST_RISK)

    def limit_move(self, moved: Floats, means: Floats) -> Floats:
        return moved.clip(means / _LONGEST_MOVE, 1 - (1 - means) / _LONGEST_MOVE)

    def shift_to(self, mean: float, linked: Floats, weights: Floats, n_people: int) -> float:
        # An arm with no events gets half of one.
        least = 0.5 / (n_people + 1)
        risk = np.clip(mean, least, 1 - least)
        ends = logit(risk) - linked.max() - 1, logit(risk) - linked.min() + 1
        return scipy.optimize.brentq(
            lambda shift: weighted_mean(expit(linked + shift), weights) - risk, *ends
        )


IDENTITY = Link()
LOGIT = Logit()
