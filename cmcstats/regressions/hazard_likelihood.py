"""The likelihood of the hazard model, over blocks of people that stay in the processor's cache."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints


@dataclass(frozen=True)
class Block:
    """Some people's `terms`, who all have one row of the `levels`.

    `at_risk` and `exits` are weights, (people, cells), up to the last cell that any of them reach.
    """

    rows: Ints
    levels: int
    terms: Floats
    at_risk: Floats
    exits: Floats

    @property
    def cells(self) -> slice:
        return slice(self.at_risk.shape[1])


@dataclass(frozen=True)
class Likelihood:
    """The penalised likelihood of `values`, which are the levels and then the slopes, flattened.

    `counts` are the exits, (rows of levels, cells). `prior` has a precision for each value, about
    its `expected` one.
    """

    blocks: list[Block]
    counts: Floats
    clock: Floats
    prior: Floats
    expected: Floats

    def split(self, values: Floats) -> tuple[Floats, Floats]:
        levels, slopes = np.split(values, [self.counts.size])
        return levels.reshape(self.counts.shape), slopes.reshape(-1, len(self.clock))

    def loss(self, values: Floats) -> float:
        loss = self.penalty(values)
        for block, log_odds in self._log_odds(values):
            loss -= float(np.vdot(block.exits, log_odds))
            loss += float(np.vdot(block.at_risk, np.log(1 + np.exp(log_odds))))
        return loss

    def penalty(self, values: Floats) -> float:
        return float(self.prior @ (values - self.expected) ** 2 / 2)

    def scores(self, values: Floats) -> Floats:
        """Each person's part of the likelihood's gradient: people x values."""
        n_people = sum(len(block.rows) for block in self.blocks)
        of_levels = np.zeros((n_people, *self.counts.shape))
        of_slopes = np.zeros((n_people, *self.split(values)[1].shape))
        for block, residuals, _ in self._residuals(values):
            of_levels[block.rows, block.levels, block.cells] = residuals
            by_clock = residuals @ self.clock.T[block.cells]
            of_slopes[block.rows] = block.terms[:, :, None] * by_clock[:, None]
        return np.hstack([part.reshape(n_people, -1) for part in (of_levels, of_slopes)])

    def step(self, values: Floats) -> Floats:
        gradient, curvature = self.derivatives(values)
        return np.linalg.solve(curvature, gradient).astype(float, copy=False)

    def derivatives(self, values: Floats) -> tuple[Floats, Floats]:
        """The gradient of the penalised log likelihood, and its curvature: values x values."""
        n_terms = len(self.split(values)[1])
        of_levels = np.zeros(self.counts.shape)
        of_slopes = np.zeros((n_terms, len(self.clock)))
        by_level = np.zeros(self.counts.shape)
        level_by_term = np.zeros((*self.counts.shape, n_terms))
        # The clock's rows are 1 and a score, so their products are that score's first powers.
        powers = self.clock[1, :, None] ** np.arange(3)
        term_by_term = np.zeros((3, n_terms, n_terms))
        for block, residuals, variances in self._residuals(values):
            x = block.terms
            own = block.levels, block.cells
            of_levels[own] += residuals.sum(axis=0)
            of_slopes += x.T @ (residuals @ self.clock.T[block.cells])
            by_level[own] += variances.sum(axis=0)
            level_by_term[own] += variances.T @ x
            term_by_term += [(x.T * each) @ x for each in (variances @ powers[block.cells]).T]

        gradient = np.r_[of_levels.ravel(), of_slopes.ravel()]
        gradient -= self.prior * (values - self.expected)
        mixed = (level_by_term[..., None] * self.clock.T[:, None]).reshape(self.counts.size, -1)
        by_slope = term_by_term[[[0, 1], [1, 2]]].transpose(2, 0, 3, 1).reshape(of_slopes.size, -1)
        curvature = np.block([[np.diag(by_level.ravel()), mixed], [mixed.T, by_slope]])
        return gradient, curvature + np.diag(self.prior)

    def _log_odds(self, values: Floats) -> Iterator[tuple[Block, Floats]]:
        levels, slopes = self.split(values)
        for block in self.blocks:
            log_odds = block.terms @ slopes @ self.clock[:, block.cells]
            log_odds += levels[block.levels, block.cells]
            yield block, log_odds.clip(-40, 40, out=log_odds)

    def _residuals(self, values: Floats) -> Iterator[tuple[Block, Floats, Floats]]:
        """Each block, with its exits less those expected, and their variances."""
        for block, log_odds in self._log_odds(values):
            staying = 1 / (1 + np.exp(log_odds))
            expected = block.at_risk * (1 - staying)
            yield block, block.exits - expected, expected * staying
