"""The models that every method starts from: the assignment and the arms' means."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, average, centre_within
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import Study
from cmcstats.functions import Predictor
from cmcstats.learners.base_learners import outcome_learner
from cmcstats.learners.crossfit import HeldOutFit, Learner, final_model
from cmcstats.learners.folds import Folds, MakeFolds, make_folds
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.arms import equalise_folds, s_learner, t_learner
from cmcstats.nuisance.assignment import Assignment, fit_assignment
from cmcstats.nuisance.auto import auto_learner
from cmcstats.nuisance.overlap import Overlap
from cmcstats.nuisance.scores.doubly_robust import RobustScores

# Over all repeats. Further ones steady the average, but hardly move any person's prediction.
_ROWS_FOR_PEOPLE = 15_000


@dataclass(frozen=True)
class Repeat:
    """One cross-fitting. `arms` are as the learner gave them."""

    study: Study
    assignment: Assignment
    arms: HeldOutFit

    @property
    def scores(self) -> RobustScores:
        own = self.assignment
        return RobustScores(self.study, self.arms.held_out, own.propensity.held_out, own.followed)

    def rotated_scores(self, workers: Workers) -> RobustScores:
        """By other folds' models. They stand in for those that another seed would give."""

        def rotated(model: HeldOutFit) -> Floats:
            return model.fit.rotated().held_out(self.study.x, workers)

        own = self.assignment
        propensity = self.study.known_propensity
        return RobustScores(
            self.study,
            rotated(self.arms),
            rotated(own.propensity) if propensity is None else propensity,
            None if own.loss is None else rotated(own.loss),
        )


@dataclass(frozen=True)
class Nuisance:
    """The repeats, and the mean of each person's held-out predictions in them."""

    repeats: list[Repeat]
    scores: RobustScores
    overlap: Overlap

    @classmethod
    def of(cls, repeats: list[Repeat], categories: dict[str, Ints]) -> "Nuisance":
        first = repeats[0]
        overlap = Overlap.of(first.study, categories, first.assignment.loss)
        return cls(repeats, _mean_scores(repeats), overlap)

    def with_repeats(self, repeats: list[Repeat]) -> "Nuisance":
        """For another outcome of the same people."""
        return Nuisance(repeats, _mean_scores(repeats), self.overlap)

    @property
    def study(self) -> Study:
        return self.scores.study

    @property
    def folds(self) -> list[Folds]:
        return [repeat.assignment.folds for repeat in self.repeats]

    @property
    def folds_for_people(self) -> list[Folds]:
        """Those of the repeats that people's own indices and spreads are learned in."""
        return self.folds[: max(_ROWS_FOR_PEOPLE // len(self.study), 1)]

    @property
    def propensity(self) -> Floats:
        return self.scores.propensity

    @property
    def chances(self) -> Floats:
        return self.scores.chances

    @property
    def propensity_model(self) -> Predictor:
        return final_model(repeat.assignment.propensity.fit for repeat in self.repeats)

    @property
    def arms(self) -> HeldOutFit:
        """The pooled means, beside the first repeat's fold models."""
        return HeldOutFit(self.repeats[0].arms.fit, self.scores.means)

    @cached_property
    def lacks_counterparts(self) -> Mask:
        """People x arms."""
        return self.overlap.lacks_counterparts(self.study.x, self.propensity)

    @cached_property
    def unfollowed(self) -> Mask:
        """People x arms: who could hardly have been followed to the horizon."""
        return self.overlap.is_unfollowed(self.study.x, self.propensity)

    @property
    def unsupported(self) -> Mask:
        """People x arms: whose outcome is extrapolated, for either reason."""
        return self.lacks_counterparts | self.unfollowed

    def for_ranking(self, by_repeat: list[Floats]) -> Floats:
        """Pool held-out columns, without the differences between each repeat's fold models.

        A fold whose own outcomes are high is predicted by lower ones, which would rank people.
        """
        if len(by_repeat) == 1:
            return by_repeat[0]
        weights = self.study.weights
        centred = [
            np.column_stack([centre_within(column, folds.labels, weights) for column in values.T])
            for values, folds in zip(by_repeat, self.folds, strict=True)
        ]
        return average(centred) + np.average(average(by_repeat), axis=0, weights=weights)


def _mean_scores(repeats: list[Repeat]) -> RobustScores:
    each = [repeat.scores for repeat in repeats]
    followed = [scores.followed for scores in each if scores.followed is not None]
    return RobustScores(
        replace(repeats[0].study, y=average(scores.study.y for scores in each)),
        average(scores.means for scores in each),
        average(scores.propensity for scores in each),
        average(followed) if followed else None,
    )


def fit_repeat(
    kind: str,
    options: Options,
    cohort: Cohort,
    seed: int,
    workers: Workers,
    divide: MakeFolds = make_folds,
) -> Repeat:
    study = cohort.study
    names = cohort.feature_names
    learner = outcome_learner(options.estimator, binary=study.outcome.is_binary, names=names)
    assignment = fit_assignment(study, names, options, seed, workers, divide)
    return Repeat(study, assignment, fit_arms(study, learner, kind, assignment, workers))


def fit_arms(
    study: Study, learner: Learner, kind: str, assignment: Assignment, workers: Workers
) -> HeldOutFit:
    folds = assignment.folds
    seed = assignment.seed
    if kind == "auto":
        chances = HeldOutFit(assignment.propensity.fit, assignment.chances)
        arms = auto_learner(study, learner, chances, seed, workers)
    else:
        arms = (s_learner if kind == "S" else t_learner)(study, learner, folds, seed, workers)
    if not study.x.shape[1]:
        return HeldOutFit.of(arms.fit.shared(), study.x, workers)
    if study.sampling.clusters is not None and folds.pools_errors:
        return equalise_folds(arms, study, workers)
    return arms
