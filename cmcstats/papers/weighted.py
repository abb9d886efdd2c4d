"""Weighted conformal prediction of counterfactuals and effects (Lei and Candes, 2021)."""

from dataclasses import dataclass, field, replace

import numpy as np

from cmcstats.arrays import Floats, Mask, derive_seed
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import CONTROL, TREATED, Study
from cmcstats.distributions.scores import Scores
from cmcstats.fitting.fit import Fit
from cmcstats.functions import Columns, Predictor
from cmcstats.heads.location_scale.noise import CONSTANT_SPREAD, Spread, fit_spread_once
from cmcstats.learners.base_learners import Quantile, effect_learner, outcome_learner
from cmcstats.learners.crossfit import Learner, Problem, chunks, predict_in_chunks
from cmcstats.nuisance.models import Nuisance
from cmcstats.papers.intervals import IntervalModel, excess, hold_out, widen


@dataclass(frozen=True)
class WeightedArm:
    """Split conformal prediction of one potential outcome, from scaled absolute errors.

    `followed` is the share of the arm that has an outcome.
    """

    arm: int
    mean: Predictor
    spread: Spread
    for_anyone: Scores
    for_other_arm: Scores
    followed: float

    def interval(self, x: Floats, propensity: Floats, alpha: float) -> Floats:
        own = 1 / propensity[:, self.arm] / self.followed
        return self._around(x, self.for_anyone.upper(1 - alpha, own))

    def counterfactual(
        self, x: Floats, propensity: Floats, alpha: float, *, finite: bool
    ) -> Floats:
        """For people of the other arm. `finite` stops at the largest score, to regress on."""
        own = None if finite else (1 / propensity[:, self.arm] - 1) / self.followed
        return self._around(x, self.for_other_arm.upper(1 - alpha, own))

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
        return 1 - 2 / (min(arm.for_anyone.n_scores for arm in self.arms) + 1)

    def effect(self, x: Floats) -> Floats:
        return self.arms[TREATED].mean.predict(x) - self.arms[CONTROL].mean.predict(x)

    def interval(self, x: Floats, propensity: Floats, alpha: float) -> Floats:
        control, treated = (arm.interval(x, propensity, alpha / 2) for arm in self.arms)
        return treated - control[:, ::-1]

    def guarantee(self, fit: Fit) -> str:
        reader = fit.cohort.reader
        if not fit.study.seen.all():
            return "Coverage is approximate, as some people were lost to follow-up."
        if reader.knows_propensity and not reader.propensity_columns:
            return "Coverage is approximate, as new people cannot be given their propensity."
        return (
            "Coverage of at least the stated level is guaranteed with a known propensity and "
            "independent people; otherwise it is approximate."
        )


@dataclass(frozen=True)
class Nested:
    """Regressions on the effect intervals of the `training` people, whom `naive` did not see.

    The exact form widens them by their misses among the `calibrating` people.
    """

    naive: Naive
    study: Study
    propensity: Floats
    training: Mask
    calibrating: Mask | None
    learner: Learner
    seed: int
    _by_alpha: dict[float, tuple[Predictor, Scores | None]] = field(default_factory=dict)

    @property
    def highest_level(self) -> float:
        return 1.0 if self.calibrating is None else self.naive.highest_level

    @property
    def arms(self) -> list[WeightedArm]:
        return self.naive.arms

    def effect(self, x: Floats) -> Floats:
        return self.naive.effect(x)

    def guarantee(self, fit: Fit) -> str:
        if self.calibrating is None:
            return "There is no guarantee: expect less than the stated coverage."
        return self.naive.guarantee(fit)

    def interval(self, x: Floats, propensity: Floats, alpha: float) -> Floats:
        if alpha not in self._by_alpha:
            self._by_alpha[alpha] = self._fit(alpha)
        ends, scores = self._by_alpha[alpha]
        band = ends.predict(x)
        return np.sort(band, axis=1) if scores is None else widen(band, scores, 1 - alpha / 2)

    def _fit(self, alpha: float) -> tuple[Predictor, Scores | None]:
        if self.calibrating is None:
            # The paper's choice of quantiles.
            return self._regress(alpha, [Quantile(0.4), Quantile(0.6)]), None
        ends = self._regress(alpha / 2, [self.learner] * 2)
        rows = self.calibrating
        low, high = self._own_intervals(rows, alpha / 2, finite=False)[rows].T
        misses = excess(predict_in_chunks(ends, self.study.x[rows]), low, high)
        return ends, Scores.of(misses, self.study.weights[rows])

    def _regress(self, alpha: float, learners: list[Learner]) -> Predictor:
        own = self._own_intervals(self.training, alpha, finite=True)
        problem = Problem.of(self.study, self.study.x, own)
        fits = [
            m.fit_rows(problem, self.training, self.seed, end) for end, m in enumerate(learners)
        ]
        return Columns(fits)

    def _own_intervals(self, rows: Mask, alpha: float, *, finite: bool) -> Floats:
        study = self.study
        own = np.zeros((len(self.study), 2))
        for arm in range(study.n_arms):
            people = np.flatnonzero(rows & study.arms[arm])
            for part in (people[chunk] for chunk in chunks(len(people))):
                x = study.x[part]
                propensity = self.propensity[part]
                y = study.y[part, None]
                unseen = self.arms[1 - arm].counterfactual(x, propensity, alpha, finite=finite)
                own[part] = y - unseen[:, ::-1] if arm == TREATED else unseen - y
        return own


def build_weighted(
    method: str, cohort: Cohort, nuisance: Nuisance, options: Options, rows: Mask, seed: int
) -> IntervalModel:
    study = cohort.study
    if method == "naive":
        return Naive(_fit_arms(cohort, nuisance, options, hold_out(study, rows, 4, seed), seed))
    first, second = hold_out(study, rows, 2, derive_seed(seed, "halves"))
    # The exact form is infinite for everyone once a few counterfactual intervals are. More rows to
    # calibrate on make each person's own weight count for less.
    parts = hold_out(study, first, 2 if method == "exact" else 4, seed)
    arms = _fit_arms(cohort, nuisance, options, parts, seed)
    training = second
    calibrating = None
    if method == "exact":
        training, calibrating = (part & study.seen for part in hold_out(study, second, 4, seed))
    # Those who were followed up stand for everyone.
    if (followed := nuisance.scores.followed) is not None:
        study = replace(
            study, sampling=study.sampling.reweighted(study.weights / study.own(followed))
        )
    learner = effect_learner(options.estimator, cohort.feature_names)
    return Nested(Naive(arms), study, nuisance.propensity, training, calibrating, learner, seed)


def _fit_arms(
    cohort: Cohort, nuisance: Nuisance, options: Options, parts: tuple[Mask, Mask], seed: int
) -> list[WeightedArm]:
    study = cohort.study
    training, calibrating = parts
    learner = outcome_learner(options.estimator, binary=False, names=cohort.feature_names)
    balancing = study.balancing_weights(nuisance.chances)
    arms = []
    for arm in range(study.n_arms):
        own = training & study.arms[arm]
        arm_seed = derive_seed(seed, arm)
        model = learner.fit_rows(Problem.of(study, study.x, study.y), own, arm_seed)
        mean = predict_in_chunks(model, study.x)
        spread = (
            fit_spread_once(study, mean, own, arm_seed) if options.adaptive else CONSTANT_SPREAD
        )
        scored = calibrating & study.arms[arm]
        errors = np.abs(study.y - mean)[scored] / spread.predict(study.x[scored], mean[scored])
        for_other_arm = balancing * nuisance.propensity[:, 1 - arm]
        tables = [Scores.of(errors, weights[scored]) for weights in (balancing, for_other_arm)]
        followed = study.seen[study.assigned[arm]].mean()
        arms.append(WeightedArm(arm, model, spread, tables[0], tables[1], followed))
    return arms
