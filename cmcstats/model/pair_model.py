"""What a fitted model knows of two arms, beyond each person's forecast."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.data.study import Pair, difference
from cmcstats.effects.variation import Variation
from cmcstats.estimation.slopes import Margins
from cmcstats.functions import Predictor
from cmcstats.heads.system import System
from cmcstats.learners.crossfit import CrossFit
from cmcstats.nuisance.arms import common_rows


@dataclass(frozen=True)
class Jackknife:
    """The standard error of a person's expected effect, by deleting one fold at a time.

    `by_fold` are the meta-learner's arms, and `typical` is the variance for a usual person.
    """

    by_fold: list[Predictor]
    pair: Pair
    typical: float

    @classmethod
    def of(cls, arms: CrossFit, pair: Pair, x: Floats) -> "Jackknife":
        models = list(arms.models)
        return cls(models, pair, _variances(models, pair, x[common_rows(len(x))]).mean())

    def std_err(self, person: Floats | None) -> float:
        """For a row of every covariate, if it is known. One person's own variance is noisy."""
        own = self.typical if person is None else _variances(self.by_fold, self.pair, person).item()
        return ((self.typical + own) / 2) ** 0.5


def _variances(by_fold: list[Predictor], pair: Pair, x: Floats) -> Floats:
    effects = [difference(model.predict(x), pair) for model in by_fold]
    return (len(by_fold) - 1) * np.var(effects, axis=0)


@dataclass(frozen=True)
class PairModel:
    """The `system` makes forecasts distributions. The rest say how sure an expected effect is.

    `outcome_sd` sets the decimals with which outcomes are printed.
    """

    system: System
    margins: Margins
    variation: Variation
    jackknife: Jackknife
    outcome_sd: float
