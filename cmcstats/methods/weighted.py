"""Weighted conformal prediction of counterfactuals and effects (Lei and Candes, 2021)."""

from dataclasses import dataclass, field

import numpy as np

from cmcstats.arrays import Floats, Mask, derive_seed
from cmcstats.conformal.scores import Scores
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Study
from cmcstats.learning.crossfit import Learner, Model, Pair, Problem, chunks, predict_in_chunks
from cmcstats.learning.estimators import effect_learner, outcome_learner
from cmcstats.learning.named import Quantile
from cmcstats.learning.nuisance import Nuisance
from cmcstats.learning.spread import CONSTANT_SPREAD, Spread, fit_spread_once
from cmcstats.methods.intervals import Procedure, excess, hold_out, widen


@dataclass(frozen=True)
class WeightedArm:
    """Split conformal prediction of one potential outcome, from scaled absolute errors."""

    arm: int
    mean: Model
    spread: Spread
    for_anyone: Scores
    for_other_arm: Scores

    def interval(self, x: Floats, propensity: Floats, alpha: float) -> Floats:
        return self._around(x, self.for_anyone.upper(1 - alpha, 1 / self._chance(propensity)))

    def counterfactual(
        self, x: Floats, propensity: Floats, alpha: float, *, finite: bool
    ) -> Floats:
        """For people of the other arm. `finite` stops at the largest score, to regress on."""
        own = None if finite else 1 / self._chance(propensity) - 1
        return self._around(x, self.for_other_arm.upper(1 - alpha, own))

    def _chance(self, propensity: Floats) -> Floats:
        return propensity if self.arm else 1 - propensity

    def _around(self, x: Floats, score: Floats) -> Floats:
        mean = self.mean.predict(x)
        margin = score * self.spread.predict(x, mean)
        return np.column_stack([mean - margin, mean + margin])


@dataclass(frozen=True)
class Naive:
    """Each arm at level 1 - alpha/2, then the widest difference."""

    arms: list[WeightedArm]

    @property
    def highest_level(self) -> float:
        return 1 - 2 / (min(arm.for_anyone.people for arm in self.arms) + 1)

    def effect(self, x: Floats) -> Floats:
        return self.arms[1].mean.predict(x) - self.arms[0].mean.predict(x)

    def interval(self, x: Floats, propensity: Floats, alpha: float) -> Floats:
        control, treated = (arm.interval(x, propensity, alpha / 2) for arm in self.arms)
        return treated - control[:, ::-1]


@dataclass(frozen=True)
class Nested(Naive):
    """Regressions on the effect intervals of the `training` people, whom `arms` did not see.

    The exact form widens them by their misses among the `calibrating` people.
    """

    study: Study
    propensity: Floats
    training: Mask
    calibrating: Mask | None
    learner: Learner
    seed: int
    _by_alpha: dict[float, tuple[Model, Scores | None]] = field(default_factory=dict)

    @property
    def highest_level(self) -> float:
        return 1.0 if self.calibrating is None else super().highest_level

    def interval(self, x: Floats, propensity: Floats, alpha: float) -> Floats:
        if alpha not in self._by_alpha:
            self._by_alpha[alpha] = self._fit(alpha)
        ends, scores = self._by_alpha[alpha]
        band = ends.predict(x)
        return np.sort(band, axis=1) if scores is None else widen(band, scores, 1 - alpha / 2)

    def _fit(self, alpha: float) -> tuple[Model, Scores | None]:
        if self.calibrating is None:
            return self._regress(alpha, [Quantile(0.4), Quantile(0.6)]), None
        ends, rows = self._regress(alpha / 2, [self.learner] * 2), self.calibrating
        low, high = self._own_intervals(rows, alpha / 2, finite=False)[rows].T
        misses = excess(predict_in_chunks(ends, self.study.x[rows]), low, high)
        return ends, Scores.of(misses, self.study.row_weights[rows])

    def _regress(self, alpha: float, learners: list[Learner]) -> Model:
        own = self._own_intervals(self.training, alpha, finite=True)
        problem = Problem.of(self.study, self.study.x, own)
        fits = [
            m.fit_rows(problem, self.training, self.seed, end) for end, m in enumerate(learners)
        ]
        return Pair(*fits)

    def _own_intervals(self, rows: Mask, alpha: float, *, finite: bool) -> Floats:
        study, own = self.study, np.zeros((len(self.study), 2))
        for arm in (0, 1):
            people = np.flatnonzero(rows & study.arm(arm))
            for part in (people[chunk] for chunk in chunks(len(people))):
                x, propensity, y = study.x[part], self.propensity[part], study.y[part, None]
                unseen = self.arms[1 - arm].counterfactual(x, propensity, alpha, finite=finite)
                own[part] = y - unseen[:, ::-1] if arm else unseen - y
        return own


def build_weighted(
    method: str, cohort: Cohort, nuisance: Nuisance, options: Options, rows: Mask, seed: int
) -> Procedure:
    study = cohort.study
    if method == "naive":
        return Naive(
            _fit_arms(cohort, nuisance.propensity, options, hold_out(study, rows, 4, seed), seed)
        )
    first, second = hold_out(study, rows, 2, derive_seed(seed, "halves"))
    # The exact form is infinite for everyone once a few counterfactual intervals are. More rows to
    # calibrate on make each person's own weight count for less.
    parts = hold_out(study, first, 2 if method == "exact" else 4, seed)
    arms = _fit_arms(cohort, nuisance.propensity, options, parts, seed)
    training, calibrating = (
        hold_out(study, second, 4, seed) if method == "exact" else (second, None)
    )
    learner = effect_learner(options.estimator, cohort.feature_names)
    return Nested(arms, study, nuisance.propensity, training, calibrating, learner, seed)


def _fit_arms(
    cohort: Cohort, propensity: Floats, options: Options, parts: tuple[Mask, Mask], seed: int
) -> list[WeightedArm]:
    study, (training, calibrating) = cohort.study, parts
    learner = outcome_learner(options.estimator, binary=False, names=cohort.feature_names)
    balancing, arms = study.balancing_weights(propensity), []
    for arm in (0, 1):
        own, arm_seed = training & study.arm(arm), derive_seed(seed, arm)
        model = learner.fit_rows(Problem.of(study, study.x, study.y), own, arm_seed)
        mean = predict_in_chunks(model, study.x)
        spread = (
            fit_spread_once(study, mean, own, arm_seed) if options.adaptive else CONSTANT_SPREAD
        )
        judged = calibrating & study.arm(arm)
        errors = np.abs(study.y - mean)[judged] / spread.predict(study.x[judged], mean[judged])
        odds = (balancing - study.row_weights)[judged]
        arms.append(
            WeightedArm(
                arm, model, spread, Scores.of(errors, balancing[judged]), Scores.of(errors, odds)
            )
        )
    return arms
