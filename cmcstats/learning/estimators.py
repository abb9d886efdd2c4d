"""From the `estimator` option to a learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from cmcstats.arrays import Floats, derive_seed, weighted_mean, weighted_quantiles, weighted_sd
from cmcstats.errors import CMCError
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import Constant, Learner, Model, Problem
from cmcstats.learning.members.additive import interacting, linear, multiplicative
from cmcstats.learning.members.kernel import kernel
from cmcstats.learning.members.trees import trees
from cmcstats.learning.scaling import Scaler, coarsen

EFFECT_BLEND = Blend((linear, interacting, kernel, trees))
OUTCOME_BLEND = Blend((*EFFECT_BLEND.members, multiplicative))


def outcome_learner(estimator: Any, *, binary: bool, names: list[str]) -> Learner:
    if estimator is None:
        return EFFECT_BLEND if binary else OUTCOME_BLEND
    if isinstance(estimator, str):
        return Named(estimator)
    if _gives_classes(estimator) and not binary:
        raise CMCError(
            f"estimator={type(estimator).__name__} is a classifier, but the outcome is continuous. "
            "Pass a regressor."
        )
    return Supplied.checked(estimator, names)


def effect_learner(estimator: Any, names: list[str]) -> Learner:
    """Effects are numbers even where outcomes are events, so a classifier cannot learn them."""
    if estimator is None or (not isinstance(estimator, str) and _gives_classes(estimator)):
        return EFFECT_BLEND
    return outcome_learner(estimator, binary=False, names=names)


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
        if _gives_classes(self.estimator):
            event = list(getattr(self.estimator, "classes_", (0, 1))).index(1)
            predictions = np.asarray(self.estimator.predict_proba(self.features(x)))[:, event]
        else:
            predictions = np.ravel(self.estimator.predict(self.features(x)))
        if not np.isfinite(predictions).all():
            raise CMCError(
                f"{type(self.estimator).__name__} predicted NaN or infinity. Use another estimator."
            )
        return self.offset + self.unit * predictions.astype(float)


class Standardised(Learner):
    """One of scikit-learn's estimators on standardised data, so that units do not matter."""

    def make(self, training: Problem, seed: int) -> Any:
        raise NotImplementedError

    def fit(self, training: Problem, seed: int) -> Model:
        y, weights = training.y, training.row_weights
        units = (0, 1) if training.binary else (weighted_mean(y, weights), weighted_sd(y, weights))
        model = Fitted(self.make(training, seed), Scaler.standard(training.x), None, True, *units)
        model.estimator.fit(
            model.features(training.x),
            coarsen((y - model.offset) / model.unit),
            sample_weight=None if training.weights is None else coarsen(weights),
        )
        return model


@dataclass(frozen=True)
class Named(Standardised):
    name: str

    def make(self, training: Problem, seed: int) -> Any:
        binary = training.binary
        if self.name == "linear":
            return LogisticRegression(max_iter=1000) if binary else RidgeCV(np.logspace(-4, 4, 17))
        if self.name == "forest":
            return (RandomForestClassifier if binary else RandomForestRegressor)(random_state=seed)
        return (HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor)(
            max_leaf_nodes=8 if len(training.y) < 10_000 else 31,
            min_samples_leaf=int(np.clip(len(training.y) // 10, 2, 20)),
            early_stopping=False,
            random_state=seed,
        )


@dataclass(frozen=True)
class Quantile(Standardised):
    """Boosted trees for one conditional quantile."""

    level: float

    def fit_constant(self, training: Problem) -> Model:
        return Constant(float(weighted_quantiles(training.y, training.row_weights, self.level)))

    def make(self, training: Problem, seed: int) -> Any:
        return HistGradientBoostingRegressor(
            loss="quantile",
            quantile=self.level,
            learning_rate=0.15,
            max_iter=40,
            max_leaf_nodes=5,
            min_samples_leaf=int(np.clip(len(training.y) // 10, 5, 40)),
            early_stopping=False,
            random_state=seed,
        )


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
        if _gives_classes(estimator) and not hasattr(estimator, "predict_proba"):
            raise CMCError(f"{kind} gives no probabilities. Pass a classifier with predict_proba.")
        return cls(clone(estimator, safe=False), names)

    def fit(self, training: Problem, seed: int) -> Model:
        estimator = clone(self.estimator, safe=False)
        parameters = _parameters(estimator)
        for name, value in parameters.items():
            if name.split("__")[-1] == "random_state" and value is None:
                estimator.set_params(**{name: derive_seed(seed, name)})
        by_name = any(isinstance(part, ColumnTransformer) for part in parameters.values())
        # The S-learner's treatment column comes last, and only it uses the last name.
        names = self.names[: training.x.shape[1]] if by_name else None
        model = Fitted(estimator, Scaler.gentle(training.x), names)
        y = training.y.astype(int) if _gives_classes(estimator) else training.y
        weights = {} if training.weights is None else {_weight_keyword(estimator): training.weights}
        estimator.fit(model.features(training.x), y, **weights)
        return model


def _parameters(estimator: Any) -> dict[str, Any]:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def _predicting_parts(estimator: Any) -> list[Any]:
    return [
        part for part in (estimator, *_parameters(estimator).values()) if hasattr(part, "predict")
    ]


def _gives_classes(estimator: Any) -> bool:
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
