"""Ordered probit regression with a location and a scale (McCullagh, 1980), by Newton's method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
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
        model = self._model(values)
        terms = self.terms
        n_edges = self.n_cells - 1
        bounds = self._bounds(model)
        sharpness = model.sharpness(terms)
        slopes = normal_density(bounds) / between(*bounds) * [[-1], [1]]
        # How each of a person's two bounds moves with the parameters.
        moves = np.zeros((2, len(self.cells), len(values)))
        for side, move in enumerate(moves):
            # An outer edge is fixed, but has no slope, so any column may stand for it.
            edge = terms.sets * n_edges + (self.cells - 1 + side).clip(0, n_edges - 1)
            move[np.arange(len(edge)), edge] = sharpness
            of_location = terms.location * sharpness[:, None]
            of_scale = terms.log_scale * bounds[side, :, None]
            move[:, model.thresholds.size :] = -np.hstack([of_location, of_scale])
        scores = np.einsum("si,sip->ip", slopes, moves)
        curvature = (scores.T * self.weights) @ scores + np.diag(self._prior)
        for move, bend in zip(moves, self.weights * bounds * slopes, strict=True):
            curvature += (move.T * bend) @ move
        # The gradient of the log of each gap between thresholds, which the prior keeps open.
        gaps = np.kron(np.eye(self.n_sets), np.diff(np.eye(n_edges), axis=0))
        gaps = np.pad(gaps, ((0, 0), (0, len(self.precisions))))
        gaps /= (gaps @ values)[:, None]
        gradient = self.weights @ scores - self._prior * self._departures(values)
        gradient += _PRIOR_COUNT * gaps.sum(axis=0)
        return np.linalg.solve(curvature + _PRIOR_COUNT * gaps.T @ gaps, gradient)


def between(lower: Floats, upper: Floats) -> Floats:
    """The normal probability of a range, taken from the nearer tail, where it keeps its digits."""
    sign = np.where(lower > 0, -1, 1)
    return np.abs(ndtr(sign * upper) - ndtr(sign * lower)).clip(1e-190)
