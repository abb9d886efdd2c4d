"""Conformal meta-learners (Alaa, Ahmad and van der Laan, 2023)."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cmcstats.arrays import Floats, Mask, derive_seed
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import TREATED, difference
from cmcstats.distributions.scores import Scores
from cmcstats.fitting.fit import Fit
from cmcstats.functions import Columns, Predictor
from cmcstats.learners.base_learners import Quantile, effect_learner
from cmcstats.learners.crossfit import Problem, predict_in_chunks
from cmcstats.nuisance.arms import mean_pseudo_effects
from cmcstats.nuisance.models import Nuisance
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.papers.intervals import excess, hold_out, widen


def pseudo_outcome(kind: str, scores: RobustScores) -> Floats:
    """An observable number whose mean, given the covariates, is the effect."""
    if kind == "X":
        return mean_pseudo_effects(
            scores.study, scores.means[..., None], TREATED, keep_outcome=True
        )[:, 0]
    if kind == "IPW":
        scores = replace(scores, means=np.zeros_like(scores.means))
    return difference(scores.by_arm)


@dataclass(frozen=True)
class MetaLearner:
    """A regression of the pseudo-outcome, widened by its errors on a held-out quarter."""

    kind: str
    problem: Problem
    training: Mask
    calibrating: Mask
    mean: Predictor
    score: str
    seed: int
    _by_alpha: dict[float | None, tuple[Predictor, Scores]] = field(default_factory=dict)

    @cached_property
    def highest_level(self) -> float:
        return 1 - 1 / (self.calibrating.sum() + 1)

    def effect(self, x: Floats) -> Floats:
        return self.mean.predict(x)

    def guarantee(self, fit: Fit) -> str:
        if self.kind == "X":
            return "There is no guarantee for effects: expect less than the stated coverage."
        return (
            "It covers the pseudo-outcome. That covers the true effect, at high levels, if the "
            "propensity is right (a stochastic order); expect wide intervals."
        )

    def band(self, x: Floats, alpha: float) -> Floats:
        """The interval before it is widened."""
        return self._calibrated(alpha)[0].predict(x)

    def interval(self, x: Floats, propensity: Floats, alpha: float) -> Floats:
        return widen(self.band(x, alpha), self._calibrated(alpha)[1], 1 - alpha)

    def _calibrated(self, alpha: float) -> tuple[Predictor, Scores]:
        key = alpha if self.score == "quantile" else None
        if key not in self._by_alpha:
            ends = [self.mean] * 2
            if key is not None:
                quantiles = Quantile(alpha / 2), Quantile(1 - alpha / 2)
                ends = [end.fit_rows(self.problem, self.training, self.seed) for end in quantiles]
            held_out = self.problem.part(self.problem.rows(self.calibrating), 0)
            misses = excess(predict_in_chunks(Columns(ends), held_out.x), held_out.y, held_out.y)
            self._by_alpha[key] = Columns(ends), Scores.of(misses, held_out.weights)
        return self._by_alpha[key]


def build_meta_learner(
    form: tuple, cohort: Cohort, nuisance: Nuisance, options: Options, rows: Mask, seed: int
) -> MetaLearner:
    kind, score = form
    study = cohort.study
    pseudo = pseudo_outcome(kind, nuisance.scores)
    # Weighting gives even the people who were lost a pseudo-outcome.
    problem = Problem.of(study, study.x, pseudo, ~np.isnan(pseudo))
    training, calibrating = (part & problem.eligible for part in hold_out(study, rows, 4, seed))
    learner = effect_learner(options.estimator, cohort.feature_names)
    mean = learner.fit_rows(problem, training, derive_seed(seed, "mean"))
    return MetaLearner(kind, problem, training, calibrating, mean, score, seed)
