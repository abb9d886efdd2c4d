"""Fitted functions of the covariates, as data: a few operations on other functions.

The leaves are the blend's members. Nothing here holds code of its own, so a fitted function can be
inspected, stored and evaluated elsewhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from scipy.special import expit, logit, ndtri

from cmcstats.arrays import Floats, average, normalised


@dataclass(frozen=True)
class Affine:
    """The product with `slopes`, which are a number, a vector or a matrix, plus an `intercept`."""

    slopes: Floats | float = 1.0
    intercept: Floats | float = 0.0

    def __call__(self, values: Floats) -> Floats:
        return np.dot(values, self.slopes) + self.intercept


@dataclass(frozen=True)
class Clip:
    low: float = -np.inf
    high: float = np.inf

    def __call__(self, values: Floats) -> Floats:
        return values.clip(self.low, self.high)


@dataclass(frozen=True)
class Interpolate:
    """Straight lines through some points, and flat beyond them."""

    knots: Floats
    heights: Floats

    def __call__(self, values: Floats) -> Floats:
        return np.interp(values, self.knots, self.heights)


@dataclass(frozen=True)
class Standard:
    """A standard function, by name. "normalise" scales each row to a sum of 1."""

    name: Literal["logit", "expit", "probit", "normalise"]

    def __call__(self, values: Floats) -> Floats:
        functions = {"logit": logit, "expit": expit, "probit": ndtri, "normalise": normalised}
        return functions[self.name](values)


Steps = tuple[Affine | Clip | Interpolate | Standard, ...]


def apply_steps(steps: Steps, values: Floats) -> Floats:
    for step in steps:
        values = step(values)
    return values


class Predictor(Protocol):
    """A fitted function of the covariates."""

    def predict(self, x: Floats) -> Floats:
        """One value for each row of `x`, or one row of values, as for each arm."""


@dataclass(frozen=True)
class Constant:
    """The same number, or row of numbers, for everyone."""

    value: Floats | float

    def predict(self, x: Floats) -> Floats:
        return np.full((len(x), *np.shape(self.value)), self.value)


@dataclass(frozen=True)
class Mean:
    models: Sequence[Predictor]

    def predict(self, x: Floats) -> Floats:
        return average(model.predict(x) for model in self.models)


@dataclass(frozen=True)
class Repeated(Mean):
    """The mean over the repeats of a cross-fitting, any of which would do."""


@dataclass(frozen=True)
class Columns:
    """Models side by side: one for each arm, say, or for each end of an interval."""

    models: Sequence[Predictor]

    def predict(self, x: Floats) -> Floats:
        return np.column_stack([model.predict(x) for model in self.models])


@dataclass(frozen=True)
class Transformed:
    """A model's predictions, after some `steps`."""

    model: Predictor
    steps: Steps

    def predict(self, x: Floats) -> Floats:
        return apply_steps(self.steps, self.model.predict(x))


@dataclass(frozen=True)
class Layered:
    """The columns of a `first` model, and then those of some `later` ones.

    A later model sees the covariates followed by its inputs, which its matrix makes from the first
    model's columns.
    """

    first: Predictor
    later: Sequence[tuple[Predictor, Floats]]

    def predict(self, x: Floats) -> Floats:
        columns = self.first.predict(x)
        more = [model.predict(np.hstack([x, columns @ matrix])) for model, matrix in self.later]
        return np.hstack([columns, *more])
