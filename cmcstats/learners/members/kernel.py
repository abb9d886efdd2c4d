"""Kernel ridge regression that learns which directions matter.

The metric is refitted to the average outer product of the fit's own gradients, as in recursive
feature machines (Radhakrishnan et al.). Useless covariates fade, and interactions are found.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from cmcstats.arrays import Floats, Ints
from cmcstats.functions import Constant
from cmcstats.learners.members.sample import Candidates, Sample
from cmcstats.sizes import MEDIUM_SAMPLE

_MOST_COLUMNS = 40
# Blocks that stay in the processor's cache are twice as fast.
_CACHED_ROWS = 200
_METRIC_UPDATES = 4
# In root mean square distances from the centre. Weak signals need a wide kernel.
_BANDWIDTH = 3.0
# Landmarks (Nystrom's method) need only grow as the root of the rows.
_LANDMARKS_PER_ROOT = 2.5
_LANDMARK_LIMITS = (60, 200)
_PENALTIES = np.logspace(-4, 4, 33)
# Each candidate's penalty, as a multiple of the best.
_SMOOTHING = np.array([1, 10])


@dataclass(frozen=True)
class KernelRegression:
    """The `coefficients` nearly cancel, so nothing here may be rounded after the fit."""

    columns: Ints
    projection: Floats
    landmarks: Floats
    intercepts: Floats
    coefficients: Floats

    def predict(self, x: Floats) -> Floats:
        blocks = np.array_split(x[:, self.columns] @ self.projection, len(x) // _CACHED_ROWS + 1)
        centres = self.landmarks @ self.projection
        fits = [_matern(block, centres)[0] @ self.coefficients for block in blocks]
        return self.intercepts + np.concatenate(fits)


def kernel(sample: Sample) -> Candidates:
    sample = sample.at_most(MEDIUM_SAMPLE)
    columns = sample.strongest_columns(_MOST_COLUMNS)
    if not len(columns):  # A sample can miss the few carriers of a rare covariate.
        return Constant(np.full(len(_SMOOTHING), np.average(sample.y, weights=sample.weights)))
    x = sample.x[:, columns]
    landmarks = draw_landmarks(x, sample.seed)
    projection: Floats = np.eye(len(columns))
    for remaining in reversed(range(_METRIC_UPDATES)):
        projection /= _BANDWIDTH * np.sqrt((x @ projection).var(axis=0).sum()) + 1e-12
        points = x @ projection
        centres = landmarks @ projection
        features, decay = _matern(points, centres)
        intercepts, coefficients = _ridge(features, _matern(centres, centres)[0], sample)
        if remaining:
            weights = decay * coefficients[:, 0]
            gradients = (weights @ centres - weights.sum(axis=1)[:, None] * points) @ projection.T
            projection = _metric_root(gradients)
    return KernelRegression(columns, projection, landmarks, intercepts, coefficients)


def draw_landmarks(x: Floats, seed: int) -> Floats:
    """Made-up people, landmarks x columns, so that a fitted kernel holds nobody's row.

    They come from a Gaussian copula with the columns' correlations. Each column keeps its own
    shape, to a tenth of a standard deviation: normal draws would fall between a category's levels.
    """
    n_landmarks = int(np.clip(_LANDMARKS_PER_ROOT * np.sqrt(len(x)), *_LANDMARK_LIMITS))
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    variances, axes = np.linalg.eigh(standard.T @ standard / len(x))
    # Point each axis along its longer tail, so that the order and signs of columns do not matter.
    axes *= np.where(((standard @ axes) ** 3).sum(axis=0) < 0, -1, 1)
    normal = np.random.default_rng(seed).standard_normal((n_landmarks, len(axes)))
    ranks = (normal * np.sqrt(variances.clip(0)) @ axes.T).argsort(axis=0).argsort(axis=0)
    quantiles = np.quantile(x, (np.arange(n_landmarks) + 0.5) / n_landmarks, axis=0)
    return np.take_along_axis(quantiles.round(1), ranks, axis=0)


def _matern(points: Floats, centres: Floats) -> tuple[Floats, Floats]:
    """The Matern 3/2 kernel, and the factor that its gradient needs."""
    # One product gives the squared distances, with no further pass over them.
    left = np.column_stack([points, (points**2).sum(axis=1), np.ones(len(points))])
    squared = left @ np.vstack([-2 * centres.T, np.ones(len(centres)), (centres**2).sum(axis=1)])
    distance = np.sqrt(np.abs(squared, out=squared), out=squared)
    decay = np.negative(distance)
    np.exp(decay, out=decay)
    distance += 1
    distance *= decay
    return distance, decay


def _ridge(features: Floats, prior: Floats, sample: Sample) -> tuple[Floats, Floats]:
    """The fit with the highest evidence, and a much smoother one for dependent rows."""
    total = sample.weights.sum()
    root = np.sqrt(sample.weights)
    feature_mean = sample.weights @ features / total
    mean = sample.weights @ sample.y / total
    centred = features - feature_mean
    target = (sample.y - mean) * root
    centred *= root[:, None]
    strengths, axes = eigh(centred.T @ centred, prior + 1e-7 * np.eye(len(prior)))
    moments = axes.T @ (centred.T @ target)
    damped = strengths.clip(0) + _PENALTIES[:, None]
    misfit = (target @ target - (moments**2 / damped).sum(axis=1)).clip(1e-12)
    cost = total * np.log(misfit) + np.log(damped / _PENALTIES[:, None]).sum(axis=1)
    penalties = _PENALTIES[cost.argmin()] * _SMOOTHING
    coefficients = axes @ (moments[:, None] / (strengths.clip(0)[:, None] + penalties))
    return mean - feature_mean @ coefficients, coefficients


def _metric_root(gradients: Floats) -> Floats:
    strengths, axes = np.linalg.eigh(gradients.T @ gradients)
    return (axes * (strengths / (strengths[-1] + 1e-300)).clip(1e-12) ** 0.5) @ axes.T
