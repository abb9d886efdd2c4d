"""The models that every method starts from: the propensity and the two arms' means."""

from dataclasses import dataclass

from cmcstats.arrays import Floats, derive_seed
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


@dataclass(frozen=True)
class Nuisance:
    """`propensity` holds the people in the fit, and `chance` predicts it for new ones."""

    folds: Folds
    propensity: Floats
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
    return Nuisance(folds, propensity, chance.final, Support.of(study, propensity), arms)


def count_nuisance_models(options: Options, kind: str) -> int:
    for_arms = {"S": 1, "auto": 1 if options.is_split else 4}.get(kind, 2)
    return options.n_folds * (for_arms + (not is_number(options.propensity)))
