"""One dose study's cross-fitted indices: of each person's outcome, and of their dose."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cmcstats.arrays import Floats, average, derive_seed, repeat_seed, weighted_mean
from cmcstats.censoring.exit_hazards import learn_exit_hazards
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import Study
from cmcstats.doses.scale import DoseScale
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Index, centred_indices
from cmcstats.errors import CMCError
from cmcstats.functions import Clip, Constant, Predictor, Steps
from cmcstats.learners.base_learners import (
    OUTCOME_BLEND,
    R_BLEND,
    effect_learner,
    index_blend,
    outcome_learner,
)
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION, CrossFit, HeldOutFit, Problem
from cmcstats.learners.folds import Folds, make_folds
from cmcstats.learners.workers import Workers
from cmcstats.links import IDENTITY, LOGIT, Link
from cmcstats.nuisance.assignment import Assignment
from cmcstats.nuisance.propensity import fit_followed
from cmcstats.outcomes.binary import Binary
from cmcstats.outcomes.censored import Censored
from cmcstats.regressions.timeline import Timeline

# The outcome's model is read at these quantiles of the dose, as if they were two arms.
_LOW_AND_HIGH = [0.2, 0.8]
# Shares of the dose's variance that the covariates explain.
_NEARLY_FIXED = 0.95
_MOST_IN_TRIAL = 0.01
# In standard errors.
_LEAST_EVIDENCE = 4.0


@dataclass(frozen=True)
class AtDoses:
    """A `model` of the covariates and the dose, with a column for each of some `doses`."""

    model: Predictor
    doses: Floats

    def predict(self, x: Floats) -> Floats:
        with_each = (np.column_stack([x, np.full(len(x), dose)]) for dose in self.doses)
        return np.column_stack(list(map(self.model.predict, with_each)))


@dataclass(frozen=True)
class DoseModels:
    """The `study` has pseudo-outcomes in the place of censored times.

    On the scale of the link, `baseline` is a person's outcome at usual doses, and `learned` is how
    it changes with the standardised dose. `exposure` has their expected standardised dose, its
    spread, and their chance of each pile. `weights` allow for loss, and are 0 for the lost.
    """

    study: Study
    folds: list[Folds]
    baseline: Index
    learned: Index
    exposure: list[Index]
    weights: Floats

    @classmethod
    def fit(
        cls, cohort: Cohort, scale: DoseScale, options: Options, seeds: range, workers: Workers
    ) -> "DoseModels":
        """With a repeat of the cross-fitting for each of the `seeds`."""
        study = cohort.study
        tasks = [(cohort, scale, options, repeat_seed(options.seed, each)) for each in seeds]
        outcomes, followed, at_doses = zip(*workers.repeat(_fit_repeat, tasks), strict=True)
        folds = [each.fit.folds for each in at_doses]
        study = replace(study, y=average(outcomes))
        [width] = np.diff(scale.standardised(_low_and_high(scale)))
        contrasts = np.array([[0.5, 0.5], [-1 / width, 1 / width]])
        baseline, learned = centred_indices(list(at_doses), study.x, contrasts)
        learner = IndexLearner(study, study.x, folds, derive_seed(options.seed, seeds[0]), workers)
        exposure = _exposure(learner, scale, cohort, is_trial=options.trial)
        weights = study.weights * study.seen / average(followed)
        return cls(study, folds, baseline, learned, exposure, weights)

    @property
    def link(self) -> Link:
        return link_of(self.study)

    @property
    def held_out(self) -> Floats:
        """People x indices: the baseline, and then those of the exposure."""
        return np.column_stack([index.held_out for index in (self.baseline, *self.exposure)])


def link_of(study: Study) -> Link:
    return LOGIT if isinstance(study.outcome, Binary) else IDENTITY


def _low_and_high(scale: DoseScale) -> Floats:
    doses = scale.quantiles(_LOW_AND_HIGH)
    return doses if np.ptp(doses) else np.array([scale.low, scale.high])


def _fit_repeat(
    cohort: Cohort, scale: DoseScale, options: Options, seed: int, workers: Workers
) -> tuple[Floats, Floats, HeldOutFit]:
    """The outcomes, the chances of having one, and the outcome's model at a low and a high dose."""
    study = cohort.study
    # One far dose must not set the scale of all the others.
    given = replace(study, dose=study.doses.clip(*scale.tails)).with_dose_as_covariate
    folds = make_folds(study, int(options.folds), derive_seed(seed, "folds"))
    loss = (
        None if study.seen.all() else fit_followed(given, folds, derive_seed(seed, "loss"), workers)
    )
    names = cohort.feature_names
    if isinstance(study.outcome, Censored):
        given = replace(
            given, y=_pseudo_outcomes(given, folds, loss, options.estimator, seed, workers)
        )
        learner = effect_learner(options.estimator, names)
    else:
        learner = outcome_learner(options.estimator, binary=study.outcome.is_binary, names=names)
    problem = Problem.of(given, given.x, given.y, binary=study.outcome.is_binary)
    fit = learner.cross_fit(problem, folds, derive_seed(seed, "outcome"), workers)
    at_doses = CrossFit([AtDoses(model, _low_and_high(scale)) for model in fit.models], folds)
    linked = HeldOutFit.of(at_doses, study.x, workers).transformed(_to_link(given))
    return given.y, np.ones(len(study)) if loss is None else loss.held_out[:, 0], linked


def _to_link(study: Study) -> Steps:
    """A risk near 0 or 1 is first held back, since its log odds would be mostly noise."""
    if link_of(study).is_linear:
        return ()
    risk = np.clip(weighted_mean(study.observed.y, study.observed.weights), 1e-4, 1 - 1e-4)
    return Clip(risk / 20, 1 - (1 - risk) / 20), *LOGIT.steps


def _pseudo_outcomes(
    study: Study, folds: Folds, loss: HeldOutFit | None, estimator: Any, seed: int, workers: Workers
) -> Floats:
    """Numbers whose mean is the risk by the horizon. The `study` has the dose as a covariate."""
    assert isinstance(study.outcome, Censored)
    timeline = Timeline.of(study.observed.follow_up, study.outcome.endpoint.horizon)
    certain = CrossFit([Constant(np.ones(1))] * len(folds), folds)
    assignment = Assignment(folds, seed, HeldOutFit(certain, np.ones((len(study), 1))), loss)
    learner = IndexLearner(study, study.x, [folds], derive_seed(seed, "indices"), workers)
    exit_hazards, _ = learn_exit_hazards(timeline, assignment, learner, index_blend(estimator))
    return exit_hazards.pseudo_outcomes(study.follow_up[:, 0])[0]


def _exposure(
    learner: IndexLearner, scale: DoseScale, cohort: Cohort, *, is_trial: bool
) -> list[Index]:
    study = learner.study
    everyone = np.full(len(study), True)
    doses = scale.standardised(study.doses)
    doses = doses - weighted_mean(doses, study.weights)
    expected = learner.learn(OUTCOME_BLEND, "dose", doses, among=everyone)
    _check_explained(cohort, doses, expected.held_out, is_trial=is_trial)
    if is_trial:
        return [Index.absent(len(study))] * 2
    sizes = np.abs(doses - expected.held_out)
    indices = [expected, learner.learn(R_BLEND, "spread", sizes, among=everyone)]
    for pile in scale.piles:
        indices.append(learner.learn(R_BLEND, "pile", study.doses == pile, among=everyone))
    return indices


def _check_explained(cohort: Cohort, doses: Floats, expected: Floats, *, is_trial: bool) -> None:
    study = cohort.study
    weights = study.weights
    explained = 1 - weighted_mean((doses - expected) ** 2, weights) / weighted_mean(
        doses**2, weights
    )
    scores = weights * doses * expected
    noise = CROSS_FIT_INFLATION * study.sampling.null_variance(scores) ** 0.5
    is_real = explained > _MOST_IN_TRIAL and scores.sum() > _LEAST_EVIDENCE * noise
    if not (explained > _NEARLY_FIXED or (is_trial and is_real)):
        return
    x = np.nan_to_num(study.x - np.nanmean(study.x, axis=0))
    closest = cohort.feature_names[int(np.abs(doses @ x / x.std(axis=0).clip(1e-300)).argmax())]
    name = cohort.reader.treatment.name
    found = f"explain {explained:.0%} of the variance of {name!r}, {closest!r} most of all"
    if is_trial:
        raise CMCError(
            f"trial=True, but the covariates {found}. Leave out any that were measured after "
            "randomisation, or omit trial=True."
        )
    raise CMCError(
        f"The covariates nearly fix the dose: they {found}. So its effect cannot be told from "
        "theirs. Leave out any that is the dose in another form."
    )
