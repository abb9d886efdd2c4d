"""The meta-learner's estimates: each repeat's arm models, and the X-learner's second stage."""

from dataclasses import dataclass

from cmcstats.arrays import Floats, derive_seed
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import TREATED, against_control
from cmcstats.learners.base_learners import effect_learner
from cmcstats.learners.crossfit import CrossFit, HeldOutFit, Problem
from cmcstats.learners.folds import Folds
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.arms import (
    WithEffects,
    effects_model,
    mean_pseudo_effects,
    means_by_fold,
    with_effects,
)
from cmcstats.nuisance.models import Nuisance, Repeat


@dataclass(frozen=True)
class MetaLearnerFit:
    """Only the X-learner has `second_stages`: each repeat's effects, with a column for every arm.

    They are models of the modifiers, if there are any.
    """

    nuisance: Nuisance
    second_stages: list[HeldOutFit]

    @classmethod
    def of(
        cls, kind: str, cohort: Cohort, options: Options, nuisance: Nuisance, workers: Workers
    ) -> "MetaLearnerFit":
        tasks = [(repeat, cohort, options) for repeat in nuisance.repeats if kind == "X"]
        return cls(nuisance, workers.repeat(_cross_fit_second_stage, tasks))

    @property
    def means(self) -> list[HeldOutFit]:
        """Each repeat's mean outcome under each arm, from every covariate."""
        repeats = self.nuisance.repeats
        if self.second_stages and self.nuisance.study.modifiers is None:
            return list(map(_with_second_stage, repeats, self.second_stages))
        return [repeat.arms for repeat in repeats]

    def learned(self, *, marginal: bool) -> Floats:
        """Held-out effects, people x arms, from every covariate or from any modifiers alone."""
        nuisance = self.nuisance
        if self.second_stages and (marginal or nuisance.study.modifiers is None):
            return nuisance.for_ranking([stage.held_out for stage in self.second_stages])
        return nuisance.for_ranking([against_control(r.arms.held_out) for r in nuisance.repeats])


def _with_second_stage(repeat: Repeat, stage: HeldOutFit) -> HeldOutFit:
    link = repeat.study.outcome.link
    parts = repeat.arms, stage, repeat.assignment.propensity
    by_fold = zip(*(part.fit.models for part in parts), strict=True)
    models = [WithEffects(means, effects, chances, link) for means, effects, chances in by_fold]
    means, effects, chances = (part.held_out for part in parts)
    return HeldOutFit(
        CrossFit(models, stage.fit.folds), with_effects(means, effects, chances, link)
    )


def _cross_fit_second_stage(
    repeat: Repeat, cohort: Cohort, options: Options, workers: Workers
) -> HeldOutFit:
    means = means_by_fold(repeat.study, repeat.arms, workers)
    return fit_second_stage(repeat, means, repeat.assignment.folds, cohort, options, workers)


def fit_second_stage(
    repeat: Repeat, means: Floats, folds: Folds, cohort: Cohort, options: Options, workers: Workers
) -> HeldOutFit:
    """Regress the pseudo-effects that some `means` give. They are people x arms x folds."""
    study = repeat.study
    assignment = repeat.assignment
    x = study.x if study.modifiers is None else study.modifiers
    seed = derive_seed(assignment.seed, "effect")
    design = cohort.reader.modifiers or cohort.reader.design
    learner = effect_learner(options.estimator, design.names)
    fits = []
    for pair in study.comparisons:
        targets = mean_pseudo_effects(
            study, means, pair[TREATED], keep_outcome=options.method != "mc"
        )
        problem = Problem.of(study, x, targets, study.between(pair).seen)
        if study.modifiers is not None and (study.n_arms > len(pair) or not study.seen.all()):
            # These people must stand for everyone in the covariates that are left out.
            problem = problem.reweighted(study.weights / assignment.chances[:, pair].sum(axis=1))
        fits.append(learner.cross_fit(problem, folds, seed, workers))
    fit = effects_model(fits)
    return HeldOutFit.of(fit if x.shape[1] else fit.shared(), x, workers)
