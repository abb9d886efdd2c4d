"""The user's own scikit-learn estimator as a learner."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator

from cmcstats.arrays import Floats, derive_seed
from cmcstats.data.estimator_parts import parameters_of, parts_of
from cmcstats.errors import CMCError
from cmcstats.functions import Predictor
from cmcstats.learners.crossfit import Learner, Problem
from cmcstats.learners.estimators.column_names import name_columns
from cmcstats.learners.estimators.routing import fit_weighted
from cmcstats.learners.scaling import Scaler, round_off


@dataclass(frozen=True)
class Fitted:
    """A fitted scikit-learn estimator, with the changes of units around it."""

    estimator: Any
    scaler: Scaler
    names: list[str] | None = None
    rounded: bool = False
    offset: float = 0.0
    unit: float = 1.0
    # A pipeline predicts as it was fitted, whatever set_config says by then.
    output: str = field(default_factory=lambda: get_config()["transform_output"])

    def features(self, x: Floats) -> Any:
        scaled = round_off(self.scaler(x)) if self.rounded else self.scaler(x)
        return scaled if self.names is None else pd.DataFrame(scaled, columns=self.names)

    def predict(self, x: Floats) -> Floats:
        if not len(x):
            return np.empty(0)
        with config_context(transform_output=self.output):
            predictions = self._ask(self.features(x))
        if not np.isfinite(predictions).all():
            raise CMCError(
                f"{type(self.estimator).__name__} predicted NaN or infinity. Use another estimator."
            )
        return self.offset + self.unit * predictions.astype(float)

    def _ask(self, features: Any) -> Floats:
        if not gives_classes(self.estimator):
            return np.ravel(self.estimator.predict(features))
        event = list(getattr(self.estimator, "classes_", (0, 1))).index(1)
        return np.asarray(self.estimator.predict_proba(features))[:, event]


@dataclass(frozen=True)
class Supplied(Learner):
    """The user's estimator, cloned and seeded for each fit."""

    estimator: Any
    names: list[str]

    @classmethod
    def checked(cls, estimator: Any, names: list[str]) -> "Supplied":
        kind = type(estimator).__name__
        predicting = [part for part in parts_of(estimator) if hasattr(part, "predict")]
        if any(isinstance(part, FrozenEstimator) for part in predicting):
            raise CMCError(f"{kind} is frozen, so it cannot be refitted. Pass an unfitted model.")
        if gives_classes(estimator) and not hasattr(estimator, "predict_proba"):
            raise CMCError(f"{kind} gives no probabilities. Pass a classifier with predict_proba.")
        return cls(estimator, names)

    def fit(self, training: Problem, seed: int) -> Predictor:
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


def gives_classes(estimator: Any) -> bool:
    tagged = hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator)
    return tagged or hasattr(estimator, "predict_proba")
