"""A fitted scikit-learn estimator as a function of the covariates."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.errors import CMCError
from cmcstats.learners.scaling import Scaler, round_off


def _configured_output() -> str:
    from sklearn import get_config

    return get_config()["transform_output"]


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
    output: str = field(default_factory=_configured_output)

    def features(self, x: Floats) -> Any:
        scaled = round_off(self.scaler(x)) if self.rounded else self.scaler(x)
        return scaled if self.names is None else pd.DataFrame(scaled, columns=self.names)

    def predict(self, x: Floats) -> Floats:
        from sklearn import config_context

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


def gives_classes(estimator: Any) -> bool:
    from sklearn.base import is_classifier

    tagged = hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator)
    return tagged or hasattr(estimator, "predict_proba")
