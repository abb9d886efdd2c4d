"""Who was studied, in enough detail to tell when a new person is unlike them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask, subsample
from cmcstats.learners.scaling import Scaler, rest_on_few
from cmcstats.rounding import public_range, to_digits, to_step
from cmcstats.sizes import MANY_COLUMNS, ROUGH_SAMPLE

# It keeps a rare level from counting as an impossible one.
_RIDGE = 0.01
# The farthest person in the study must not pass their own distance by rounding.
_SLACK = 1.01


@dataclass(frozen=True)
class CaseMix:
    """The `ranges` of the numeric covariates, and the cloud that people form in some `columns`.

    The `flags` hold only 0 and 1. `farthest` is the largest squared Mahalanobis distance in
    that cloud, under its `precision`.
    """

    ranges: dict[str, tuple[float, float]]
    flags: list[str]
    columns: Ints
    scaler: Scaler
    precision: Floats
    farthest: float

    @classmethod
    def of(cls, covariates: pd.DataFrame, x: Floats) -> "CaseMix":
        """From the study's clean `covariates`, and the columns `x` that they give."""
        numbers = covariates.select_dtypes(float)
        ranges = {str(name): public_range(column.to_numpy()) for name, column in numbers.items()}
        ends = [name for name in ranges if ranges[name] == (0, 1)]
        flags = [name for name in ends if numbers[name].nunique() == 2]
        sample = x[subsample(np.arange(len(x)), ROUGH_SAMPLE)]
        # Of very many columns, those with the most values can show an odd mix best.
        n_values = pd.DataFrame(sample).nunique().to_numpy()
        columns = np.sort(np.argsort(-n_values, kind="stable")[:MANY_COLUMNS])
        columns = columns[~rest_on_few(sample[:, columns])]
        sample = sample[:, columns]
        scaler = Scaler.standard(sample)
        scaled = scaler(sample)
        covariance = scaled.T @ scaled / len(scaled) + _RIDGE * np.eye(len(columns))
        precision = to_digits(np.linalg.inv(covariance).astype(float), 6)
        largest = _squared_distances(scaled, precision).max()
        farthest = float(to_step(largest, largest / 10 or 1, np.ceil))
        return cls(ranges, flags, columns, scaler, precision, farthest)

    def beyond(self, person: pd.Series) -> list[str]:
        """The covariates in which a person lies outside the study's range."""
        ranges = self.ranges.items()
        return [name for name, (low, high) in ranges if person[name] < low or person[name] > high]

    def is_outlying(self, x: Floats) -> Mask:
        """Whose mix of values lies farther from the centre than anyone's in the study."""
        scaled = self.scaler(x[:, self.columns])
        return _squared_distances(scaled, self.precision) > _SLACK * self.farthest


def _squared_distances(scaled: Floats, precision: Floats) -> Floats:
    return ((scaled @ precision) * scaled).sum(axis=1)
