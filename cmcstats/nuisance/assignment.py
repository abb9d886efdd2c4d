"""How people came to be seen in an arm: the folds, the propensity and the loss to follow-up."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmcstats.arrays import Floats, derive_seed
from cmcstats.data.options import Options
from cmcstats.data.study import Study
from cmcstats.learners.crossfit import HeldOutFit
from cmcstats.learners.folds import Folds, MakeFolds, make_folds
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.propensity import fit_followed, fit_propensity


@dataclass(frozen=True)
class Assignment:
    """One repeat of the cross-fitting. There is a model of `loss` only if anyone was lost."""

    folds: Folds
    seed: int
    propensity: HeldOutFit
    loss: HeldOutFit | None

    @property
    def followed(self) -> Floats | None:
        return None if self.loss is None else self.loss.held_out

    @property
    def chances(self) -> Floats:
        """The held-out probability of being in each arm and having an outcome: (people, arms)."""
        propensity = self.propensity.held_out
        return propensity if self.loss is None else propensity * self.loss.held_out


def fit_assignment(
    study: Study,
    names: list[str],
    options: Options,
    seed: int,
    workers: Workers,
    divide: MakeFolds = make_folds,
) -> Assignment:
    folds = divide(study, options.folds, derive_seed(seed, "folds"))
    given = given_propensity(study, options)
    own_seed = derive_seed(seed, "propensity")
    propensity = fit_propensity(study, given, names, folds, own_seed, workers)
    loss = None
    if not study.seen.all():
        loss = fit_followed(study, folds, derive_seed(seed, "loss"), workers)
    return Assignment(folds, seed, propensity, loss)


def given_propensity(study: Study, options: Options) -> Any:
    """The user's classifier, the propensities, (arms,), if everyone shares them, or else None."""
    if hasattr(options.propensity, "fit"):
        return options.propensity
    known = study.known_propensity
    if known is not None:
        return None if np.ptp(known, axis=0).any() else known[0]
    return study.shares if options.trial else None
