"""Doubly robust (AIPW) scores. Averages, subgroups, tests and pseudo-outcomes all contrast them."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.inputs.study import Study


@dataclass(frozen=True)
class RobustScores:
    """A study with each person's held-out `means` and `propensity` for each arm."""

    study: Study
    means: Floats
    propensity: Floats

    def take(self, rows: Mask | Ints) -> "RobustScores":
        return RobustScores(self.study.take(rows), self.means[rows], self.propensity[rows])

    @property
    def residuals(self) -> Floats:
        return self.study.y - self.study.own(self.means)

    @property
    def by_arm(self) -> Floats:
        """Given the covariates, a column's mean is that of the outcome under its arm."""
        correction = self.residuals / self.study.own(self.propensity)
        return self.means + np.column_stack(self.study.arms) * correction[:, None]

    def residual_weights(self, among: int | None = None) -> Floats:
        """Weights under which each arm resembles everyone, or the people `among` one arm."""
        weights = self.study.balancing_weights(self.propensity)
        return weights if among is None else weights * self.propensity[:, among]

    def mean(self, arm: int, among: int | None = None) -> tuple[float, Floats]:
        """The mean outcome under an arm, and the units' influences on it.

        The residuals' weights are normalised, which steadies the estimate under poor overlap.
        """
        study = self.study
        members = study.weights if among is None else study.weights * study.arms[among]
        predicted = study.sampling.mean(self.means[:, arm], members)
        missed = study.sampling.mean(self.residuals, self.residual_weights(among) * study.arms[arm])
        return predicted[0] + missed[0], predicted[1] + missed[1]
