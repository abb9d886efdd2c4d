"""From the `estimator` option to a learner, with the estimators that we set up ourselves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmcstats.arrays import weighted_mean, weighted_quantiles, weighted_sd
from cmcstats.errors import CMCError
from cmcstats.functions import Constant, Predictor
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import Learner, Problem
from cmcstats.learners.estimators.fitted import Fitted, gives_classes
from cmcstats.learners.estimators.supplied import Supplied
from cmcstats.learners.members.additive import additive, interacting, linear, multiplicative
from cmcstats.learners.members.kernel import kernel
from cmcstats.learners.members.trees import trees
from cmcstats.learners.scaling import Scaler, round_off, snap_to_quantiles

EFFECT_BLEND = Blend((linear, interacting, kernel, trees))
OUTCOME_BLEND = Blend((*EFFECT_BLEND.members, multiplicative))
# For the R-learner. One penalised model of the effect finds a modifier that two arms' models bury.
R_BLEND = Blend((linear, additive))


class Standardised(Learner):
    """One of scikit-learn's estimators on standardised data, so that units do not matter."""

    def make(self, training: Problem, seed: int) -> Any:
        raise NotImplementedError

    def fit(self, training: Problem, seed: int) -> Predictor:
        y = training.y
        weights = training.weights
        units = (0, 1) if training.binary else (weighted_mean(y, weights), weighted_sd(y, weights))
        model = Fitted(self.make(training, seed), Scaler.standard(training.x), None, True, *units)
        x = model.features(training.x)
        if training.sampling.is_weighted and hasattr(model.estimator, "max_bins"):
            x = snap_to_quantiles(x)
        given = round_off(weights) if training.sampling.is_weighted else None
        model.estimator.fit(x, round_off((y - model.offset) / model.unit), sample_weight=given)
        return model


@dataclass(frozen=True)
class Named(Standardised):
    name: str

    def make(self, training: Problem, seed: int) -> Any:
        from sklearn.ensemble import (
            HistGradientBoostingClassifier,
            HistGradientBoostingRegressor,
            RandomForestClassifier,
            RandomForestRegressor,
        )
        from sklearn.linear_model import LogisticRegression, RidgeCV

        binary = training.binary
        if self.name == "linear":
            return LogisticRegression(max_iter=1000) if binary else RidgeCV(np.logspace(-4, 4, 17))
        if self.name == "forest":
            return (RandomForestClassifier if binary else RandomForestRegressor)(random_state=seed)
        return (HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor)(
            # scikit-learn's defaults, 31 leaves of 20, overfit or cannot split a small arm.
            max_leaf_nodes=8 if len(training.y) < 10_000 else 31,
            min_samples_leaf=int(np.clip(len(training.y) // 10, 2, 20)),
            early_stopping=False,
            random_state=seed,
        )


@dataclass(frozen=True)
class Quantile(Standardised):
    """Boosted trees for one conditional quantile."""

    level: float

    def fit_constant(self, training: Problem) -> Predictor:
        return Constant(float(weighted_quantiles(training.y, training.weights, self.level)))

    def make(self, training: Problem, seed: int) -> Any:
        from sklearn.ensemble import HistGradientBoostingRegressor

        # Few and small trees: a tail's quantile rests on a few people in each leaf.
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


def outcome_learner(estimator: Any, *, binary: bool, names: list[str]) -> Learner:
    if estimator is None:
        return EFFECT_BLEND if binary else OUTCOME_BLEND
    if isinstance(estimator, str):
        return Named(estimator)
    if gives_classes(estimator) and not binary:
        raise CMCError(
            f"estimator={type(estimator).__name__} is a classifier, but the outcome is continuous. "
            "Pass a regressor."
        )
    return Supplied.checked(estimator, names)


def effect_learner(estimator: Any, names: list[str]) -> Learner:
    """Effects are numbers even where outcomes are events, so a classifier cannot learn them."""
    if estimator is None or (not isinstance(estimator, str) and gives_classes(estimator)):
        return EFFECT_BLEND
    return outcome_learner(estimator, binary=False, names=names)


def index_blend(estimator: Any) -> Blend:
    """A user's estimator speaks through the meta-learner, so the other indices then stay simple."""
    return EFFECT_BLEND if estimator is None else R_BLEND
