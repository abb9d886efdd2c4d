"""Draw a table's gaps, each column in turn from its posterior given the others (van Buuren)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri
from sklearn.linear_model import LogisticRegression

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.learners.scaling import Scaler, round_off
from cmcstats.sizes import FINE_SAMPLE

_ROUNDS = 5
# A number is copied from one of this many people whose predictions are nearest.
_DONORS = 5
# The square of a number is a predictor too, if there are this many people for each column.
_PEOPLE_PER_SQUARE = 20
_PENALTY_LIMITS = (1e-4, 1e8)


@dataclass
class _Column:
    """A column's `place` in the table, and those of its `terms` among the predictors.

    A category has `levels`. The ridge `penalty` is learnt as the rounds go by.
    """

    place: int
    terms: Ints
    levels: Floats | None
    penalty: float = 10.0

    def expand(self, values: Floats) -> Floats:
        """People x terms: the levels' indicators, or else powers."""
        if self.levels is None:
            return values[:, None] ** np.arange(1, len(self.terms) + 1)
        return 1.0 * (values[:, None] == self.levels)


def complete(table: Floats, gaps: Mask, rng: np.random.Generator) -> Floats:
    """The `table`, with its starting values in the `gaps` redrawn. Negative values are levels."""
    columns = _describe(table)
    terms = np.hstack([column.expand(table[:, column.place]) for column in columns])
    scaler = Scaler.standard(terms)
    features = scaler(terms)
    n_gaps = gaps.sum(axis=0)
    order = [columns[j] for j in n_gaps.argsort(kind="stable") if 0 < n_gaps[j] < len(table)]
    for column in order * (_ROUNDS if len(order) > 1 else 1):
        missing = np.flatnonzero(gaps[:, column.place])
        known = rng.permutation(np.flatnonzero(~gaps[:, column.place]))[:FINE_SAMPLE]
        values = table[known, column.place]
        own = column.terms
        given = features[known]
        wanted = features[missing]
        # What never varies where the column is known says nothing, whatever slope is drawn for it.
        is_unused = (given == given[0]).all(axis=0)
        is_unused[own] = True
        given[:, is_unused] = wanted[:, is_unused] = 0
        if not np.ptp(values):
            drawn = np.full(len(missing), values[0])
        elif column.levels is None:
            drawn = _draw_numbers(column, given, values, wanted, rng)
        else:
            drawn = _draw_levels(given, values, wanted, rng)
        table[missing, column.place] = drawn
        scaled = (column.expand(drawn) - scaler.centre[own]) / scaler.spread[own]
        features[missing[:, None], own] = scaled
    return table


def _describe(table: Floats) -> list[_Column]:
    has_room = len(table) >= _PEOPLE_PER_SQUARE * table.shape[1]
    columns = []
    n_terms = 0
    for place, values in enumerate(map(np.unique, table.T)):
        levels = values if values[0] < 0 else None
        width = 1 + (has_room and len(values) > 2) if levels is None else len(levels)
        columns.append(_Column(place, n_terms + np.arange(width), levels))
        n_terms += width
    return columns


def _draw_levels(given: Floats, levels: Floats, wanted: Floats, rng: np.random.Generator) -> Floats:
    """From a logistic regression, fitted to a Bayesian bootstrap sample."""
    model = LogisticRegression(max_iter=1000, tol=1e-3)
    model.fit(given, levels, sample_weight=rng.exponential(size=len(levels)))
    below = model.predict_proba(wanted).cumsum(axis=1)[:, :-1]
    return model.classes_[(below < rng.random((len(wanted), 1))).sum(axis=1)]


def _draw_numbers(
    column: _Column, given: Floats, values: Floats, wanted: Floats, rng: np.random.Generator
) -> Floats:
    """Predictive mean matching by Bayesian ridge regression. It gives only values that are real."""
    centre = given.mean(axis=0)
    target = (values - values.mean()) / values.std()
    gram = given.T @ given - len(given) * np.outer(centre, centre)
    moments = target @ given
    for _ in range(2):
        penalty = column.penalty
        lower = np.linalg.cholesky(gram + penalty * np.eye(len(gram)))
        whitener, _ = dtrtri(lower, lower=True)
        slopes = whitener.T @ (whitener @ moments)
        # MacKay's update, from the degrees of freedom that the slopes use.
        used = len(gram) - penalty * (whitener**2).sum()
        squares = len(target) - slopes @ moments - penalty * slopes @ slopes
        noise = max(squares, 1e-9) / max(len(target) - 1 - used, 1)
        column.penalty = np.clip(noise * used / (slopes @ slopes + 1e-12), *_PENALTY_LIMITS)
    drawn_slopes = slopes + noise**0.5 * rng.standard_normal(len(slopes)) @ whitener
    level = centre @ slopes + rng.normal(0, (noise / len(target)) ** 0.5)
    predicted = level + (wanted - centre) @ drawn_slopes
    return values[_donors(round_off(given @ slopes), predicted, rng)]


def _donors(fitted: Floats, predicted: Floats, rng: np.random.Generator) -> Ints:
    """For each of the `predicted`, the place of one of the nearest `fitted` values."""
    order = fitted.argsort(kind="stable")
    # Where few kinds of people share a prediction, all of the nearest kind are donors.
    values, starts, counts = np.unique(fitted[order], return_index=True, return_counts=True)
    nearest = np.searchsorted((values[1:] + values[:-1]) / 2, predicted)
    widths = np.minimum(counts[nearest].clip(_DONORS), len(order))
    first = (starts[nearest] - (widths - counts[nearest]) // 2).clip(0, len(order) - widths)
    # A Bayesian bootstrap, since what a kind's donors have in common is uncertain too.
    running = np.r_[0, rng.exponential(size=len(order)).cumsum()]
    drawn = rng.uniform(running[first], running[first + widths])
    return order[np.searchsorted(running[1:-1], drawn)]
