"""Weigh the forms that the arms' difference may take, so that no test is a cliff."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from scipy.special import softmax

from cmcstats.arrays import Floats

Model = TypeVar("Model")


@dataclass(frozen=True)
class Choice(Generic[Model]):
    """The `likeliest` model, whose form the folds refit, and the mean of all, which predicts."""

    likeliest: Model
    averaged: Model


def shares_by_cost(costs: Sequence[float]) -> Floats:
    """From each form's deviance plus its test's critical value. At that value, two forms tie."""
    return softmax(-np.array(costs) / 2)
