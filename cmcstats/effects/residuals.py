"""What a model of cells or hazards misses, as an outcome for the effect step."""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, normalised
from cmcstats.data.study import Pair, Study
from cmcstats.effects.variation import ConstantEffect
from cmcstats.links import IDENTITY
from cmcstats.nuisance.scores.doubly_robust import RobustScores


@dataclass(frozen=True)
class Residuals:
    """Each person's score for a `shift` of their outcome, on the model's own scale.

    `information` is its variance under each arm: people x arms.
    """

    shift: Floats
    information: Floats

    def working(self, study: Study, chances: Floats) -> dict[Pair, ConstantEffect]:
        """For each pair of arms, an outcome in which any effect is variation that the model lacks.

        `chances` are those of being in each arm with an outcome.
        """
        own = study.own(self.information)
        balanced = normalised(chances * self.information)
        y = np.where(study.seen, self.shift / own, np.nan)
        working = replace(study, y=y, sampling=study.sampling.reweighted(study.weights * own))
        scores = RobustScores(working, np.zeros_like(balanced), balanced)
        return {pair: ConstantEffect.of(scores, IDENTITY, pair) for pair in study.pairs}
