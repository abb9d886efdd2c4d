"""Conformal meta-learners (Alaa, Ahmad and van der Laan, 2023)."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cmcstats.arrays import Floats, Mask, derive_seed
from cmcstats.conformal.scores import Scores
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.learning.crossfit import Model, Pair, Problem, predict_in_chunks
from cmcstats.learning.estimators import effect_learner
from cmcstats.learning.named import Quantile
from cmcstats.learning.nuisance import Nuisance
from cmcstats.methods.intervals import excess, hold_out, widen


def pseudo_outcome(
    kind: str, y: Floats, treated: Mask, means: Floats, propensity: Floats
) -> Floats:
    """An observable number whose mean, given the covariates, is the effect."""
    control_mean, treated_mean = means.T
    if kind == "X":
        return np.where(treated, y - control_mean, treated_mean - y)
    signed_weight = (treated - propensity) / (propensity * (1 - propensity))
    if kind == "IPW":
        return signed_weight * y
    own_mean = np.where(treated, treated_mean, control_mean)
    return signed_weight * (y - own_mean) + treated_mean - control_mean


@dataclass(frozen=True)
class MetaLearner:
    """A regression of the pseudo-outcome, widened by its errors on a held-out quarter."""

    problem: Problem
    training: Mask
    calibrating: Mask
    mean: Model
    score: str
    seed: int
    _by_alpha: dict[float | None, tuple[Model, Scores]] = field(default_factory=dict)

    @cached_property
    def highest_level(self) -> float:
        return 1 - 1 / (self.calibrating.sum() + 1)

    def effect(self, x: Floats) -> Floats:
        return self.mean.predict(x)

    def band(self, x: Floats, alpha: float) -> Floats:
        """The interval before it is widened."""
        return self._calibrated(alpha)[0].predict(x)

    def interval(self, x: Floats, propensity: Floats, alpha: float) -> Floats:
        return widen(self.band(x, alpha), self._calibrated(alpha)[1], 1 - alpha)

    def _calibrated(self, alpha: float) -> tuple[Model, Scores]:
        key = alpha if self.score == "quantile" else None
        if key not in self._by_alpha:
            ends = [self.mean] * 2
            if key is not None:
                quantiles = Quantile(alpha / 2), Quantile(1 - alpha / 2)
                ends = [end.fit_rows(self.problem, self.training, self.seed) for end in quantiles]
            held_out = self.problem.part(self.problem.rows(self.calibrating), 0)
            misses = excess(predict_in_chunks(Pair(*ends), held_out.x), held_out.y, held_out.y)
            self._by_alpha[key] = Pair(*ends), Scores.of(misses, held_out.weights)
        return self._by_alpha[key]


def build_meta_learner(
    kind: str,
    score: str,
    cohort: Cohort,
    nuisance: Nuisance,
    options: Options,
    rows: Mask,
    seed: int,
) -> MetaLearner:
    study = cohort.study
    pseudo = pseudo_outcome(
        kind, study.y, study.treated, nuisance.arms.held_out, nuisance.propensity
    )
    problem = Problem.of(study, study.x, pseudo)
    training, calibrating = hold_out(study, rows, 4, seed)
    learner = effect_learner(options.estimator, cohort.feature_names)
    mean = learner.fit_rows(problem, training, derive_seed(seed, "mean"))
    return MetaLearner(problem, training, calibrating, mean, score, seed)
