"""The user's own scikit-learn estimator as a learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmcstats.arrays import derive_seed
from cmcstats.data.estimator_parts import parameters_of, parts_of
from cmcstats.errors import CMCError
from cmcstats.functions import Predictor
from cmcstats.learners.crossfit import Learner, Problem
from cmcstats.learners.estimators.fitted import Fitted, gives_classes
from cmcstats.learners.scaling import Scaler


@dataclass(frozen=True)
class Supplied(Learner):
    """The user's estimator, cloned and seeded for each fit."""

    estimator: Any
    names: list[str]

    @classmethod
    def checked(cls, estimator: Any, names: list[str]) -> "Supplied":
        from sklearn.frozen import FrozenEstimator

        kind = type(estimator).__name__
        predicting = [part for part in parts_of(estimator) if hasattr(part, "predict")]
        if any(isinstance(part, FrozenEstimator) for part in predicting):
            raise CMCError(f"{kind} is frozen, so it cannot be refitted. Pass an unfitted model.")
        if gives_classes(estimator) and not hasattr(estimator, "predict_proba"):
            raise CMCError(f"{kind} gives no probabilities. Pass a classifier with predict_proba.")
        return cls(estimator, names)

    def fit(self, training: Problem, seed: int) -> Predictor:
        from sklearn.base import clone

        from cmcstats.learners.estimators.column_names import name_columns
        from cmcstats.learners.estimators.routing import fit_weighted

        estimator = clone(self.estimator, safe=False)
        training = _shuffled(training, seed)
        _seed_parts(estimator, seed)
        # The S-learner's treatment column comes last, and only it uses the last name.
        names = name_columns(estimator, self.names[: training.x.shape[1]])
        model = Fitted(estimator, Scaler.where_needed(training.x), names)
        x = model.features(training.x)
        y = training.y.astype(int) if gives_classes(estimator) else training.y
        try:
            if training.sampling.is_weighted:
                fit_weighted(estimator, x, y, training.weights)
            else:
                estimator.fit(x, y)
        except CMCError:
            raise
        except Exception as error:  # Each library has its own kinds.
            kind = type(estimator).__name__
            raise CMCError(f"{kind} failed on a fold of {len(y)} people: {error}") from error
        return model


def _seed_parts(estimator: Any, seed: int) -> None:
    for place, part in enumerate(parts_of(estimator)):
        own = derive_seed(seed, f"part {place}")
        if parameters_of(part).get("random_state", own) is None:
            part.set_params(random_state=own)
        elif hasattr(part, "get_n_splits") and getattr(part, "random_state", own) is None:
            part.random_state = own


def _shuffled(training: Problem, seed: int) -> Problem:
    """A study is sorted by its covariates, and scikit-learn's own folds are runs of rows."""
    units = training.sampling.units
    places = np.random.default_rng(seed).permutation(units.max() + 1)
    return training.part(np.argsort(places[units], kind="stable"), 0)
