"""Weighted least squares and logistic regression, with each row's influence."""

import numpy as np
from scipy.special import expit

from cmcstats.arrays import Floats, effective_size
from cmcstats.regressions.newton import minimise

# It keeps a logistic regression finite where a column parts the events from the rest.
_RIDGE = 1e-4


def regress(design: Floats, y: Floats, weights: Floats, *, is_risk: bool) -> tuple[Floats, Floats]:
    """The coefficients, and each row's influence on them: columns x rows.

    Influences allow for leverage, as HC3 does.
    """
    weights = weights / weights.sum() * effective_size(weights)
    ridge = _RIDGE * is_risk

    def parts(coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """The rows' weighted residuals and precisions, and the inverse of the information."""
        fitted = expit(design @ coefficients) if is_risk else design @ coefficients
        precisions = weights * fitted * (1 - fitted) if is_risk else weights
        information = (design.T * precisions) @ design + ridge * np.eye(design.shape[1])
        return weights * (y - fitted), precisions, np.asarray(np.linalg.pinv(information))

    def step(coefficients: Floats) -> Floats:
        residuals, _, inverse = parts(coefficients)
        return inverse @ (residuals @ design - ridge * coefficients)

    def deviance(coefficients: Floats) -> float:
        index = design @ coefficients
        penalty = ridge * coefficients @ coefficients / 2
        return float(weights @ (np.logaddexp(0, index) - y * index) + penalty)

    start = np.zeros(design.shape[1])
    coefficients = minimise(deviance, step, start) if is_risk else step(start)
    residuals, precisions, inverse = parts(coefficients)
    directions = design @ inverse
    leverage = precisions * np.einsum("ij,ij->i", directions, design)
    return coefficients, directions.T * residuals / (1 - leverage).clip(1e-9)
