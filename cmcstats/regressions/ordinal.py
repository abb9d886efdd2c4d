"""Ordered probit regression with a location and a scale (McCullagh, 1980), by Newton's method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats, Ints
from cmcstats.regressions.grid import normal_density
from cmcstats.regressions.newton import minimise

# Priors: a quarter of a person more in each cell, and a standard deviation of 10 for a threshold.
_PRIOR_COUNT = 0.25
_THRESHOLD_PRECISION = 0.01
# Beyond this many standard deviations, a probability underflows.
_FARTHEST = 30


@dataclass(frozen=True)
class Terms:
    """The design matrices, (people, terms), of the location and the log scale.

    `sets` gives the row of thresholds that each person has, as when each arm has its own.
    """

    location: Floats
    log_scale: Floats
    sets: Ints


@dataclass(frozen=True)
class Ordinal:
    """P(cell <= k) is the normal probability of ``(threshold[k] - location) / scale``."""

    thresholds: Floats
    location: Floats
    log_scale: Floats

    @classmethod
    def mean(cls, models: Sequence["Ordinal"], shares: Floats) -> "Ordinal":
        """Of the coefficients. One row of thresholds stands for every row."""
        by_field = zip(*(vars(model).values() for model in models), strict=True)
        return cls(*(np.tensordot(shares, np.broadcast_arrays(*each), 1) for each in by_field))

    def cumulative(self, terms: Terms) -> Floats:
        """P(cell <= k) for every cell but the last, as (people, cells - 1)."""
        centred = self.thresholds[terms.sets] - (terms.location @ self.location)[:, None]
        return ndtr(centred * self.sharpness(terms)[:, None])

    def sharpness(self, terms: Terms) -> Floats:
        """One over each person's scale."""
        return np.exp(-(terms.log_scale @ self.log_scale).clip(-3, 3))


@dataclass(frozen=True)
class OrdinalProblem:
    """The data for one fit. The `weights` sum to the effective sample size.

    The location's and then the scale's coefficients have normal priors, with these `precisions`
    about the `expected` values.
    """

    terms: Terms
    cells: Ints
    weights: Floats
    n_sets: int
    n_cells: int
    precisions: Floats
    expected: Floats

    def fit(self, start: Ordinal | None = None) -> tuple[Ordinal, float]:
        """The model, and its deviance."""
        if start is None:
            counts = np.bincount(self.cells, self.weights, self.n_cells) + _PRIOR_COUNT
            thresholds = np.tile(ndtri(counts.cumsum()[:-1] / counts.sum()), self.n_sets)
            values = np.r_[thresholds, self.expected]
        else:
            thresholds = np.resize(start.thresholds, (self.n_sets, self.n_cells - 1))
            values = np.r_[thresholds.ravel(), start.location, start.log_scale]
        model = self._model(minimise(self._loss, self._newton_step, values))
        return model, float(-2 * self.weights @ np.log(between(*self._bounds(model))))

    def _model(self, values: Floats) -> Ordinal:
        n_thresholds = self.n_sets * (self.n_cells - 1)
        ends = [n_thresholds, n_thresholds + self._n_location]
        thresholds, location, log_scale = np.split(values, ends)
        return Ordinal(thresholds.reshape(self.n_sets, -1), location, log_scale)

    @property
    def _n_location(self) -> int:
        return self.terms.location.shape[1]

    @property
    def _prior(self) -> Floats:
        n_thresholds = self.n_sets * (self.n_cells - 1)
        return np.r_[np.full(n_thresholds, _THRESHOLD_PRECISION), self.precisions]

    def _departures(self, values: Floats) -> Floats:
        return values - np.r_[np.zeros(len(values) - len(self.expected)), self.expected]

    def _bounds(self, model: Ordinal) -> Floats:
        """The standardised lower and upper edges of each person's cell, as (2, people)."""
        edges = np.insert(model.thresholds, [0, self.n_cells - 1], [-np.inf, np.inf], axis=1)
        own = edges[self.terms.sets, [self.cells, self.cells + 1]]
        standard = (own - self.terms.location @ model.location) * model.sharpness(self.terms)
        return standard.clip(-_FARTHEST, _FARTHEST)

    def _loss(self, values: Floats) -> float:
        model = self._model(values)
        gaps = np.diff(model.thresholds)
        if (gaps <= 0).any():
            return np.inf
        log_likelihood = self.weights @ np.log(between(*self._bounds(model)))
        penalty = (
            self._prior @ self._departures(values) ** 2 / 2 - _PRIOR_COUNT * np.log(gaps).sum()
        )
        return float(penalty - log_likelihood)

    def _newton_step(self, values: Floats) -> Floats:
        gradient, curvature = self._derivatives(self._model(values))
        gradient -= self._prior * self._departures(values)
        curvature += np.diag(self._prior)
        # The gradient of the log of each gap between thresholds, which the prior keeps open.
        gaps = np.kron(np.eye(self.n_sets), np.diff(np.eye(self.n_cells - 1), axis=0))
        gaps = np.pad(gaps, ((0, 0), (0, len(self.precisions))))
        gaps /= (gaps @ values)[:, None]
        gradient += _PRIOR_COUNT * gaps.sum(axis=0)
        return np.linalg.solve(curvature + _PRIOR_COUNT * gaps.T @ gaps, gradient)

    def _derivatives(self, model: Ordinal) -> tuple[Floats, Floats]:
        """The log likelihood's gradient and curvature, by way of each person's two bounds."""
        terms = self.terms
        n_edges = self.n_cells - 1
        size = model.thresholds.size
        bounds = self._bounds(model)
        sharpness = model.sharpness(terms)
        slopes = normal_density(bounds) / between(*bounds) * [[-1], [1]]
        # The curvature along each bound, and across the two.
        along = self.weights * slopes * (slopes + bounds)
        across = self.weights * slopes[0] * slopes[1]
        # An outer edge is fixed, but has no slope, so any threshold may stand for it.
        edges = terms.sets * n_edges + (self.cells + np.array([[-1], [0]])).clip(0, n_edges - 1)
        of_location = terms.location * -sharpness[:, None]
        moves = [np.hstack([of_location, terms.log_scale * -bound[:, None]]) for bound in bounds]

        gradient = np.zeros(size + len(self.expected))
        curvature = np.zeros((len(gradient), len(gradient)))
        for side, other in (0, 1), (1, 0):
            # Each bound moves with just one threshold: thresholds x people.
            starts = np.arange(len(sharpness) + 1)
            by_threshold = csc_array((sharpness, edges[side], starts), (size, len(sharpness)))
            scores = self.weights * slopes[side]
            gradient += np.r_[by_threshold @ scores, scores @ moves[side]]
            bent = along[side, :, None] * moves[side] + across[:, None] * moves[other]
            curvature[:, size:] += np.vstack([by_threshold @ bent, moves[side].T @ bent])
            for partner, bend in (side, along[side]), (other, across):
                np.add.at(curvature, (edges[side], edges[partner]), bend * sharpness**2)
        curvature[size:, :size] = curvature[:size, size:].T
        return gradient, curvature


def between(lower: Floats, upper: Floats) -> Floats:
    """The normal probability of a range, taken from the nearer tail, where it keeps its digits."""
    sign = np.where(lower > 0, -1, 1)
    return np.abs(ndtr(sign * upper) - ndtr(sign * lower)).clip(1e-190)
