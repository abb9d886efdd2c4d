"""Kernel ridge regression that learns which directions matter.

The metric is refitted to the average outer product of the fit's own gradients, as in recursive
feature machines (Radhakrishnan et al.). Useless covariates fade, and interactions are found.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh

from cmcstats.arrays import Floats, Ints, subsample
from cmcstats.functions import Constant
from cmcstats.learners.crossfit import chunks
from cmcstats.learners.members.sample import Candidates, Sample
from cmcstats.sizes import CRUDE_SAMPLE, MEDIUM_SAMPLE, SMALL_SAMPLE

_MOST_COLUMNS = 40
# Blocks that stay in the processor's cache are twice as fast.
_CACHED_ROWS = 400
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
        blocks = _distances(x[:, self.columns] @ self.projection, self.landmarks @ self.projection)
        fits = [_matern(distances) @ self.coefficients for _, distances in blocks]
        return self.intercepts + np.concatenate(fits)


def kernel(sample: Sample) -> Candidates:
    sample = sample.at_most(MEDIUM_SAMPLE)
    columns = sample.strongest_columns(_MOST_COLUMNS)
    if not len(columns):  # A sample can miss the few carriers of a rare covariate.
        return Constant(np.full(len(_SMOOTHING), np.average(sample.y, weights=sample.weights)))
    sample = replace(sample, x=sample.x[:, columns])
    landmarks = draw_landmarks(sample.x, sample.seed)
    covariance = np.atleast_2d(np.cov(sample.x.T, bias=True))
    projection: Floats = np.eye(len(columns))
    for remaining in reversed(range(_METRIC_UPDATES)):
        variance = np.trace(projection.T @ covariance @ projection)
        projection /= _BANDWIDTH * np.sqrt(variance) + 1e-12
        # The early fits only point the way, so each needs half of the next one's rows.
        part = sample.at_most(max(len(sample.y) // 2**remaining, SMALL_SAMPLE))
        points = part.x @ projection
        centres = landmarks[: _n_landmarks(len(points))] @ projection
        intercepts, coefficients = _ridge(points, centres, part)
        if remaining:
            some = points[subsample(np.arange(len(points)), CRUDE_SAMPLE)]
            projection = _metric_root(_gradients(some, centres, coefficients[:, 0]) @ projection.T)
    return KernelRegression(columns, projection, landmarks, intercepts, coefficients)


def draw_landmarks(x: Floats, seed: int) -> Floats:
    """Made-up people, landmarks x columns, so that a fitted kernel holds nobody's row.

    They come from a Gaussian copula with the columns' correlations. Each column keeps its own
    shape, to a tenth of a standard deviation: normal draws would fall between a category's levels.
    """
    n_landmarks = _n_landmarks(len(x))
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    variances, axes = np.linalg.eigh(standard.T @ standard / len(x))
    # Point each axis along its longer tail, so that the order and signs of columns do not matter.
    axes *= np.where(((standard @ axes) ** 3).sum(axis=0) < 0, -1, 1)
    normal = np.random.default_rng(seed).standard_normal((n_landmarks, len(axes)))
    ranks = (normal * np.sqrt(variances.clip(0)) @ axes.T).argsort(axis=0).argsort(axis=0)
    quantiles = np.quantile(x, (np.arange(n_landmarks) + 0.5) / n_landmarks, axis=0)
    return np.take_along_axis(quantiles.round(1), ranks, axis=0)


def _n_landmarks(n_rows: int) -> int:
    return int(np.clip(_LANDMARKS_PER_ROOT * np.sqrt(n_rows), *_LANDMARK_LIMITS))


def _distances(points: Floats, centres: Floats) -> Iterator[tuple[slice, Floats]]:
    """Each block of rows, with its distances: rows x centres."""
    # One product gives the squared distances, with no further pass over them.
    left = np.column_stack([points, (points**2).sum(axis=1), np.ones(len(points))])
    right = np.vstack([-2 * centres.T, np.ones(len(centres)), (centres**2).sum(axis=1)])
    for rows in chunks(len(points), _CACHED_ROWS):
        squared = left[rows] @ right
        yield rows, np.sqrt(np.abs(squared, out=squared), out=squared)


def _matern(distances: Floats) -> Floats:
    """The Matern 3/2 kernel, in the place of the `distances`."""
    decay = np.negative(distances)
    np.exp(decay, out=decay)
    distances += 1
    distances *= decay
    return distances


def _gradients(points: Floats, centres: Floats, coefficients: Floats) -> Floats:
    """Of the fitted function at each point: points x columns."""
    parts = []
    for rows, distances in _distances(points, centres):
        weights = np.exp(-distances) * coefficients
        parts.append(weights @ centres - weights.sum(axis=1)[:, None] * points[rows])
    return np.concatenate(parts)


def _ridge(points: Floats, centres: Floats, sample: Sample) -> tuple[Floats, Floats]:
    """The fit with the highest evidence, and a much smoother one for dependent rows."""
    total = sample.weights.sum()
    root = np.sqrt(sample.weights)
    mean = sample.weights @ sample.y / total
    target = (sample.y - mean) * root
    prior = np.vstack([_matern(distances) for _, distances in _distances(centres, centres)])
    # Sums of squares keep their digits about a point near the features' mean.
    origin = prior.mean(axis=0)
    gram = np.zeros_like(prior)
    sums = np.zeros((2, len(centres)))
    for rows, distances in _distances(points, centres):
        features = _matern(distances)
        features -= origin
        features *= root[rows, None]
        gram += features.T @ features
        sums += np.array([root[rows], target[rows]]) @ features
    feature_mean = sums[0] / total
    gram -= total * np.outer(feature_mean, feature_mean)

    strengths, axes = eigh(gram, prior + 1e-7 * np.eye(len(prior)), check_finite=False)
    moments = axes.T @ sums[1]
    damped = strengths.clip(0) + _PENALTIES[:, None]
    misfit = (target @ target - (moments**2 / damped).sum(axis=1)).clip(1e-12)
    cost = total * np.log(misfit) + np.log(damped / _PENALTIES[:, None]).sum(axis=1)
    penalties = _PENALTIES[cost.argmin()] * _SMOOTHING
    coefficients = axes @ (moments[:, None] / (strengths.clip(0)[:, None] + penalties))
    return mean - (origin + feature_mean) @ coefficients, coefficients


def _metric_root(gradients: Floats) -> Floats:
    strengths, axes = np.linalg.eigh(gradients.T @ gradients)
    return (axes * (strengths / (strengths[-1] + 1e-300)).clip(1e-12) ** 0.5) @ axes.T
