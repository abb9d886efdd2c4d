"""Learn indices by cross-fitting, or read them off the meta-learner."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, derive_seed
from cmcstats.data.read.reader import Reader
from cmcstats.data.study import Study
from cmcstats.effects.indices import Index, centred_indices
from cmcstats.functions import Clip, Standard, Steps
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import HeldOutFit, Problem
from cmcstats.learners.folds import Folds
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.models import Nuisance

# Blends can predict a chance of exactly 0 or 1.
_PROBIT = Clip(0.005, 0.995), Standard("probit")


@dataclass(frozen=True)
class IndexLearner:
    """Learns indices from `x`, which is the study's covariates or its modifiers.

    Each index has a `purpose`, which gives it a seed of its own. `reader` has the columns'
    designs, where the effect step needs them.
    """

    study: Study
    x: Floats
    folds: list[Folds]
    seed: int
    workers: Workers
    reader: Reader | None = None

    @classmethod
    def of(cls, nuisance: Nuisance, reader: Reader, seed: int, workers: Workers) -> "IndexLearner":
        """On every covariate."""
        study = nuisance.study
        folds = nuisance.folds_for_people
        return cls(study, study.x, folds, derive_seed(seed, "indices"), workers, reader)

    @property
    def is_marginal(self) -> bool:
        """Whether it sees only the modifiers."""
        return self.x is not self.study.x

    @property
    def interactions(self) -> Ints:
        """The columns of `x` that the user named as modifying the effect."""
        if self.reader is None:
            return np.zeros(0, dtype=int)
        modifiers = self.reader.modifiers if self.is_marginal else None
        return (modifiers or self.reader.design).interaction_columns

    @property
    def labels(self) -> Ints:
        """The first repeat's folds, for the few coefficients that follow the indices."""
        return self.folds[0].labels

    def learn(
        self,
        blend: Blend,
        purpose: object,
        target: Floats,
        *,
        among: Mask | None = None,
        weights: Floats | None = None,
    ) -> Index:
        """From people's own outcomes. A `target` of True and False gives its chance's probit."""
        is_event = target.dtype == bool
        problem = Problem.of(self.study, self.x, target.astype(float), among, binary=is_event)
        if weights is not None:
            problem = problem.reweighted(weights)
        return self.solve(blend, purpose, problem, _PROBIT if is_event else ())

    def project(self, blend: Blend, purpose: object, forecast: Floats, steps: Steps = ()) -> Index:
        """From a `forecast` that was made with every covariate, which even lost people have."""
        problem = Problem.of(self.study, self.x, forecast, np.full(len(self.study), True))
        return self.solve(blend, ("marginal", purpose), problem, steps)

    def solve(self, blend: Blend, purpose: object, problem: Problem, steps: Steps = ()) -> Index:
        """The regression's predictions, after some `steps`."""
        fits = blend.repeat(problem, self.folds, derive_seed(self.seed, purpose), self.workers)
        repeats = [HeldOutFit.of(fit, self.x, self.workers).transformed(steps) for fit in fits]
        return centred_indices(repeats, self.x, np.ones((1, 1)))[0]

    def of_arms(self, repeats: list[HeldOutFit], steps: Steps) -> tuple[Index, list[Index]]:
        """From models with a column for each arm: their baseline, and each comparison's effect.

        Both are on the scale that the `steps` lead to.
        """
        each_arm = np.eye(self.study.n_arms)
        contrasts = np.vstack([self.study.shares, each_arm[1:] - each_arm[0]])
        scaled = [repeat.transformed(steps) for repeat in repeats]
        baseline, *effects = centred_indices(scaled, self.x, contrasts)
        return baseline, effects
