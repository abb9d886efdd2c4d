"""Each repeat's estimates of the effects: the arms' models and the X-learner's second stage."""

from dataclasses import dataclass
from itertools import zip_longest

from cmcstats.arrays import Floats, derive_seed
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import TREATED, against_control
from cmcstats.effects.calibration import Estimates
from cmcstats.learners.base_learners import effect_learner
from cmcstats.learners.crossfit import CrossFit, Problem
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.arms import (
    effects_model,
    mean_pseudo_effects,
    means_by_fold,
    second_stage_folds,
)
from cmcstats.nuisance.models import Nuisance, Repeat


@dataclass(frozen=True)
class MetaLearnerFit:
    """There are `second_stages` only for the X-learner. They are models of any modifiers."""

    nuisance: Nuisance
    second_stages: list[CrossFit]
    workers: Workers

    @classmethod
    def of(
        cls,
        kind: str,
        cohort: Cohort,
        options: Options,
        nuisance: Nuisance,
        workers: Workers,
        offsets: Floats | None = None,
    ) -> "MetaLearnerFit":
        """The split's scores are not centred, so its draws have `offsets`."""
        names = (cohort.reader.modifiers or cohort.reader.design).names
        tasks = [(repeat, options, names, offsets) for repeat in nuisance.repeats if kind == "X"]
        return cls(nuisance, workers.repeat(_fit_second_stage, tasks), workers)

    @property
    def on_all(self) -> list[Estimates]:
        """What uses every covariate."""
        stages = self.second_stages if self.nuisance.study.modifiers is None else []
        return [Estimates(r.arms, stage) for r, stage in zip_longest(self.nuisance.repeats, stages)]

    def learned(self, *, marginal: bool) -> Floats:
        """Held-out effects by arm, from every covariate or as `marginal` from any modifiers."""
        study = self.nuisance.study
        repeats = self.nuisance.repeats
        if not self.second_stages or not (marginal or study.modifiers is None):
            return self.nuisance.for_ranking([against_control(r.arms.held_out) for r in repeats])
        x = study.x if study.modifiers is None else study.modifiers
        return self.nuisance.for_ranking([s.held_out(x, self.workers) for s in self.second_stages])


def _fit_second_stage(
    repeat: Repeat, options: Options, names: list[str], offsets: Floats | None, workers: Workers
) -> CrossFit:
    study = repeat.study
    assignment = repeat.assignment
    means = means_by_fold(study, repeat.arms, workers)
    if offsets is not None:
        means = means + offsets[..., None]
    x = study.x if study.modifiers is None else study.modifiers
    folds = second_stage_folds(assignment.folds)
    seed = derive_seed(assignment.seed, "effect")
    learner = effect_learner(options.estimator, names)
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
    return effects_model(fits) if x.shape[1] else effects_model(fits).shared()
