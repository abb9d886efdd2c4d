"""scikit-learn's estimators that the package sets up itself."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, RidgeCV

from cmcstats.arrays import weighted_mean, weighted_quantiles, weighted_sd
from cmcstats.learning.crossfit import Constant, Learner, Model, Problem
from cmcstats.learning.scaling import Scaler, coarsen, snap_to_quantiles
from cmcstats.learning.supplied import Fitted


class Standardised(Learner):
    """One of scikit-learn's estimators on standardised data, so that units do not matter."""

    def make(self, training: Problem, seed: int) -> Any:
        raise NotImplementedError

    def fit(self, training: Problem, seed: int) -> Model:
        y, weights = training.y, training.row_weights
        units = (0, 1) if training.binary else (weighted_mean(y, weights), weighted_sd(y, weights))
        model = Fitted(self.make(training, seed), Scaler.standard(training.x), None, True, *units)
        x = model.features(training.x)
        if training.weights is not None and hasattr(model.estimator, "max_bins"):
            x = snap_to_quantiles(x)
        model.estimator.fit(
            x,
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
