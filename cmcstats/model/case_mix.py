"""Who was studied, in enough detail to tell when a new person is unlike them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask, subsample
from cmcstats.learners.scaling import Scaler
from cmcstats.sizes import ROUGH_SAMPLE

# It keeps a rare level from counting as an impossible one.
_RIDGE = 0.01
# The farthest person in the study must not pass their own distance by rounding.
_SLACK = 1.001


@dataclass(frozen=True)
class CaseMix:
    """The `ranges` of the numeric covariates, and the cloud that people form in the design.

    `farthest` is the largest squared Mahalanobis distance in that cloud, under its `precision`.
    """

    ranges: dict[str, tuple[float, float]]
    scaler: Scaler
    precision: Floats
    farthest: float

    @classmethod
    def of(cls, covariates: pd.DataFrame, x: Floats) -> "CaseMix":
        """From the study's clean `covariates`, and the columns `x` that they give."""
        numbers = covariates.select_dtypes(float)
        ranges = {str(name): (column.min(), column.max()) for name, column in numbers.items()}
        sample = x[subsample(np.arange(len(x)), ROUGH_SAMPLE)]
        scaler = Scaler.standard(sample)
        scaled = scaler(sample)
        covariance = scaled.T @ scaled / len(scaled) + _RIDGE * np.eye(x.shape[1])
        precision = np.linalg.inv(covariance).astype(float)
        return cls(ranges, scaler, precision, _squared_distances(scaled, precision).max())

    def beyond(self, person: pd.Series) -> list[str]:
        """The covariates in which a person lies outside the study's range."""
        ranges = self.ranges.items()
        return [name for name, (low, high) in ranges if person[name] < low or person[name] > high]

    def is_outlying(self, x: Floats) -> Mask:
        """Whose mix of values lies farther from the centre than anyone's in the study."""
        return _squared_distances(self.scaler(x), self.precision) > _SLACK * self.farthest


def _squared_distances(scaled: Floats, precision: Floats) -> Floats:
    return ((scaled @ precision) * scaled).sum(axis=1)
