"""The user's own scikit-learn estimator as a learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from cmcstats.arrays import Floats, derive_seed
from cmcstats.errors import CMCError
from cmcstats.learning.crossfit import Learner, Model, Problem
from cmcstats.learning.scaling import Scaler, coarsen


@dataclass(frozen=True)
class Fitted:
    """A fitted scikit-learn estimator, with the changes of units around it."""

    estimator: Any
    scaler: Scaler
    names: list[str] | None = None
    rounded: bool = False
    offset: float = 0.0
    unit: float = 1.0

    def features(self, x: Floats) -> Any:
        scaled = coarsen(self.scaler(x)) if self.rounded else self.scaler(x)
        return scaled if self.names is None else pd.DataFrame(scaled, columns=self.names)

    def predict(self, x: Floats) -> Floats:
        if not len(x):
            return np.empty(0)
        if gives_classes(self.estimator):
            event = list(getattr(self.estimator, "classes_", (0, 1))).index(1)
            predictions = np.asarray(self.estimator.predict_proba(self.features(x)))[:, event]
        else:
            predictions = np.ravel(self.estimator.predict(self.features(x)))
        if not np.isfinite(predictions).all():
            raise CMCError(
                f"{type(self.estimator).__name__} predicted NaN or infinity. Use another estimator."
            )
        return self.offset + self.unit * predictions.astype(float)


@dataclass(frozen=True)
class Supplied(Learner):
    """The user's estimator, cloned and seeded for each fit."""

    estimator: Any
    names: list[str]

    @classmethod
    def checked(cls, estimator: Any, names: list[str]) -> "Supplied":
        kind = type(estimator).__name__
        if any(isinstance(part, FrozenEstimator) for part in _predicting_parts(estimator)):
            raise CMCError(f"{kind} is frozen, so it cannot be refitted. Pass an unfitted model.")
        if gives_classes(estimator) and not hasattr(estimator, "predict_proba"):
            raise CMCError(f"{kind} gives no probabilities. Pass a classifier with predict_proba.")
        return cls(clone(estimator, safe=False), names)

    def fit(self, training: Problem, seed: int) -> Model:
        estimator, training = clone(self.estimator, safe=False), _shuffled(training, seed)
        parameters = _parameters(estimator)
        for name, value in parameters.items():
            if name.split("__")[-1] == "random_state" and value is None:
                estimator.set_params(**{name: derive_seed(seed, name)})
        by_name = any(isinstance(part, ColumnTransformer) for part in parameters.values())
        # The S-learner's treatment column comes last, and only it uses the last name.
        names = self.names[: training.x.shape[1]] if by_name else None
        model = Fitted(estimator, Scaler.gentle(training.x), names)
        y = training.y.astype(int) if gives_classes(estimator) else training.y
        weights = {} if training.weights is None else {_weight_keyword(estimator): training.weights}
        estimator.fit(model.features(training.x), y, **weights)
        return model


def _shuffled(training: Problem, seed: int) -> Problem:
    """A study is sorted by its covariates, and scikit-learn's own folds are runs of rows."""
    units = np.arange(len(training.y)) if training.clusters is None else training.clusters
    places = np.random.default_rng(seed).permutation(units.max() + 1)
    return training.part(np.argsort(places[units], kind="stable"), 0)


def _parameters(estimator: Any) -> dict[str, Any]:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def _predicting_parts(estimator: Any) -> list[Any]:
    return [
        part for part in (estimator, *_parameters(estimator).values()) if hasattr(part, "predict")
    ]


def gives_classes(estimator: Any) -> bool:
    tagged = hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator)
    return tagged or hasattr(estimator, "predict_proba")


def _weight_keyword(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if hasattr(estimator, "estimator"):  # A search hands its keywords to the model inside.
        return _weight_keyword(estimator.estimator)
    raise CMCError(
        f"{type(estimator).__name__} cannot take sample_weight, so it would ignore weights=. "
        "Use the default estimator, or one that takes weights."
    )
