"""Stand-ins for individual effects, drawn from the two arms' predictive distributions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats, Mask
from cmcstats.conformal.forecast import Forecast
from cmcstats.conformal.scores import Scores
from cmcstats.conformal.ties import Atoms

# More stand-ins than this change no printed digit, so large studies draw fewer for each person.
MOST_STAND_INS = 2**20
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Draws:
    """How to draw. "convolution" replaces random numbers with an even lattice."""

    method: str
    n_draws: int
    seed: int

    def per_person(self, n_people: int) -> int:
        return max(1, min(self.n_draws, MOST_STAND_INS // n_people))

    def stand_ins(
        self,
        y: Floats,
        treated: Mask,
        arms: Forecast,
        scores: list[Scores],
        atoms: list[Atoms],
        correlation: float,
    ) -> Floats:
        """One row for each person: a treated outcome less a control outcome.

        Pseudo-MC keeps the outcome that was observed, and MC draws that one too.
        """
        rng = np.random.default_rng(self.seed)
        stand_ins = np.empty((len(y), self.per_person(len(y))))
        for arm, other in ((0, 1), (1, 0)):
            rows = treated == bool(arm)
            means, spreads = arms.means[rows, :, None], arms.spreads[rows, :, None]
            shape = (len(means), stand_ins.shape[1])
            if self.method == "mc":
                level = rng.permuted(self._strata(shape, rng), axis=1)
                own = atoms[arm].gather(means[:, arm] + spreads[:, arm] * scores[arm].invert(level))
            else:
                own = y[rows, None]
                level = scores[arm].ecdf((own - means[:, arm]) / spreads[:, arm])
            paired = self._strata(shape, rng)
            if correlation:
                paired = copula_level(ndtri(level), ndtri(paired), correlation)
            unseen = means[:, other] + spreads[:, other] * scores[other].invert(paired)
            unseen = atoms[other].gather(unseen)
            stand_ins[rows] = own - unseen if arm else unseen - own
        return stand_ins

    def _strata(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        """Uniform numbers, one in each equal part of (0, 1), which cuts Monte Carlo noise."""
        lattice = np.arange(1, shape[0] + 1)[:, None] * _GOLDEN % 1
        offsets = lattice if self.method == "convolution" else rng.random(shape)
        return ((np.arange(shape[1]) + offsets) / shape[1]).clip(1e-12, 1 - 1e-12)


def copula_level(rank: Floats, noise: Floats, correlation: float) -> Floats:
    """The level of a second outcome, from the first one's normal rank and fresh normal noise."""
    return ndtr(correlation * rank + np.sqrt(1 - correlation**2) * noise)
