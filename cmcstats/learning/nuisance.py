"""The models that every method starts from: the propensity and the two arms' means."""

from dataclasses import dataclass

from cmcstats.arrays import Floats, Mask, derive_seed, effective_size
from cmcstats.errors import OverlapWarning, listing, warn
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Study
from cmcstats.learning.arms import Arms, equalise_folds, s_learner, t_learner
from cmcstats.learning.auto import auto_learner
from cmcstats.learning.base_learners import outcome_learner
from cmcstats.learning.crossfit import CrossFit, Learner
from cmcstats.learning.folds import Folds, make_folds
from cmcstats.learning.propensity import fit_propensity
from cmcstats.learning.support import Support
from cmcstats.learning.workers import Workers

# A few people in the tails are ordinary, and need no warning.
_SHARE_TO_WARN_OF = 0.01


@dataclass(frozen=True)
class Assignment:
    """`propensity` and `low_overlap` are for the people in the fit; `propensity_model` and
    `support` give them for new people.
    """

    folds: Folds
    propensity: Floats
    low_overlap: Mask
    propensity_model: CrossFit
    support: Support


@dataclass(frozen=True)
class Nuisance(Assignment):
    arms: Arms


def fit_nuisance(cohort: Cohort, options: Options, kind: str, workers: Workers) -> Nuisance:
    study, names = cohort.study, cohort.feature_names
    learner = outcome_learner(options.estimator, binary=study.outcome.is_binary, names=names)
    assignment = fit_assignment(cohort, options, workers)
    arms = fit_arms(study, learner, kind, assignment, options.seed, workers)
    return Nuisance(**vars(assignment), arms=arms)


def fit_assignment(cohort: Cohort, options: Options, workers: Workers) -> Assignment:
    study, names, seed = cohort.study, cohort.feature_names, options.seed
    folds = make_folds(study, options.folds, derive_seed(seed, "folds"))
    models, propensity = fit_propensity(
        study, options.propensity, names, folds, derive_seed(seed, "propensity"), workers
    )
    support = Support.of(study, cohort.reader.design.categories)
    flags, gaps = support.flags(study.x, propensity), support.gaps(names)
    if flags.any() and (flags.mean() >= _SHARE_TO_WARN_OF or gaps):
        _warn_of_overlap(study, propensity, flags, gaps)
    return Assignment(folds, propensity, flags, models, support)


def fit_arms(
    study: Study, learner: Learner, kind: str, assignment: Assignment, seed: int, workers: Workers
) -> Arms:
    folds = assignment.folds
    if kind == "auto":
        propensity = Arms(assignment.propensity_model, assignment.propensity)
        arms = auto_learner(study, learner, propensity, seed, workers)
    else:
        arms = (s_learner if kind == "S" else t_learner)(study, learner, folds, seed, workers)
    if not study.x.shape[1]:
        return Arms(shared := arms.fit.shared(), shared.held_out(study.x, workers))
    if study.sampling.clusters is not None and not folds.is_split:
        return equalise_folds(arms, study, workers)
    return arms


def _warn_of_overlap(study: Study, propensity: Floats, flags: Mask, gaps: list[str]) -> None:
    weights = study.balancing_weights(propensity)
    control, treated = (effective_size(weights[rows]) for rows in study.arms)
    where = f" One arm has nobody over part of the range of {listing(gaps)}." if gaps else ""
    warn(
        f"Poor overlap: {flags.sum()} of {len(study)} people have few counterparts in one arm, so "
        f"their effects are extrapolated.{where} The effective sample size is {treated:.0f} "
        f"treated and {control:.0f} controls. summary_frame() flags them as low_overlap. Restrict "
        "the study with subset=, or report the ATT or ATC if that group is well matched.",
        OverlapWarning,
    )
