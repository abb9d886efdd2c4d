"""A private copy of the user's scikit-learn estimator, and the parts that it is made of."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def copy_estimator(option: Any) -> Any:
    """A clone of an estimator, with its default parts filled in. Other options stay as they are."""
    if not hasattr(option, "fit") or isinstance(option, type):
        return option
    from sklearn.base import clone
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.ensemble import StackingClassifier, StackingRegressor
    from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV

    # scikit-learn makes these only as it fits, which is too late to look at them or set them up.
    default_parts = (
        (StackingRegressor, "final_estimator", RidgeCV),
        (StackingClassifier, "final_estimator", LogisticRegression),
        (TransformedTargetRegressor, "regressor", LinearRegression),
    )
    estimator = clone(option, safe=False)
    for part in parts_of(estimator):
        for kind, name, default in default_parts:
            if isinstance(part, kind) and getattr(part, name) is None:
                part.set_params(**{name: default()})
    return estimator


def parts_of(estimator: Any) -> Iterator[Any]:
    """The estimator, and all estimators and splitters in it, even those in a search's grid."""
    yield estimator
    for member in members_of(estimator):
        yield from parts_of(member)


def members_of(estimator: Any) -> list[Any]:
    """The estimators and splitters among its own parameters, without those nested in them."""
    return list(_parts_among(parameters_of(estimator)))


def parameters_of(part: Any) -> dict[str, Any]:
    return part.get_params(deep=False) if hasattr(part, "get_params") else {}


def _parts_among(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | np.ndarray):
        for item in value:
            yield from _parts_among(item)
    elif (hasattr(value, "fit") or hasattr(value, "get_n_splits")) and not isinstance(value, type):
        yield value
