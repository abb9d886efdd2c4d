"""The models that every method starts from: the propensity and the two arms' means."""

from dataclasses import dataclass

from cmcstats.arrays import Floats, Mask, derive_seed, effective_size
from cmcstats.errors import OverlapWarning, listing, warn
from cmcstats.inputs.checks import is_number
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Study
from cmcstats.learning.arms import Arms, s_learner, t_learner
from cmcstats.learning.auto import auto_learner
from cmcstats.learning.crossfit import Model
from cmcstats.learning.estimators import outcome_learner
from cmcstats.learning.folds import Folds, make_folds
from cmcstats.learning.propensity import Support, fit_propensity
from cmcstats.learning.workers import Workers

_OFTEN = 0.01


@dataclass(frozen=True)
class Nuisance:
    """`propensity` and `low_overlap` are for the people in the fit; `chance` and `support` give
    them for new people.
    """

    folds: Folds
    propensity: Floats
    low_overlap: Mask
    chance: Model
    support: Support
    arms: Arms


def fit_nuisance(
    study: Study, options: Options, kind: str, names: list[str], workers: Workers
) -> Nuisance:
    """`names` are those of the design's columns, then that of the treatment."""
    learner = outcome_learner(options.estimator, binary=study.binary, names=names)
    seed = options.seed
    folds = make_folds(study, options.folds, derive_seed(seed, "folds"))
    chance, propensity = fit_propensity(
        study, options.propensity, names, folds, derive_seed(seed, "propensity"), workers
    )
    if kind == "auto":
        arms = auto_learner(study, learner, chance, propensity, seed, workers)
    else:
        arms = (s_learner if kind == "S" else t_learner)(study, learner, folds, seed, workers)
    support = Support.of(study)
    flags = support.flags(study.x, propensity)
    if flags.any() and (flags.mean() >= _OFTEN or support.ranges):
        _warn_of_overlap(study, propensity, flags, [names[column] for column in support.ranges])
    return Nuisance(folds, propensity, flags, chance.final, support, arms)


def count_nuisance_models(options: Options, kind: str) -> int:
    for_arms = {"S": 1, "auto": 1 if options.is_split else 4}.get(kind, 2)
    return options.n_folds * (for_arms + (not is_number(options.propensity)))


def _warn_of_overlap(study: Study, propensity: Floats, flags: Mask, gaps: list[str]) -> None:
    weights = study.balancing_weights(propensity)
    control, treated = (effective_size(weights[study.arm(arm)]) for arm in (0, 1))
    where = f" One arm has nobody over part of the range of {listing(gaps)}." if gaps else ""
    warn(
        f"Poor overlap: {flags.sum()} of {len(study)} people have few counterparts in one arm, so "
        f"their effects are extrapolated.{where} The effective sample size is {treated:.0f} "
        f"treated and {control:.0f} controls. summary_frame() flags them as low_overlap. Restrict "
        "the study with subset=, or report the ATT or ATC if that group is well matched.",
        OverlapWarning,
    )
