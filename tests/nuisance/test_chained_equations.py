"""Imputations vary as much as a posterior does, and little more."""

import numpy as np
import pytest

from cmcstats.nuisance.chained_equations import complete

N_KNOWN = 120
N_MISSING = 180
N_DRAWS = 200
IS_MISSING = np.arange(N_KNOWN + N_MISSING) >= N_KNOWN


def imputed_means(values, *predictors):
    table = np.column_stack([values, *predictors])
    gaps = np.zeros(table.shape, dtype=bool)
    gaps[:, 0] = IS_MISSING
    rng = np.random.default_rng(1)
    return [complete(table.copy(), gaps, rng)[IS_MISSING, 0].mean() for _ in range(N_DRAWS)]


def assert_posterior_spread(means, variance):
    """That of a new sample's mean, given an old one. Matching on a useless predictor adds some."""
    expected = np.sqrt(variance * (1 / N_KNOWN + 1 / N_MISSING))
    assert 1 - 3 / np.sqrt(2 * N_DRAWS) < np.std(means) / expected < 1.4


def test_a_share_is_uncertain_where_the_predictors_are_categories():
    flag, other = np.random.default_rng(0).integers(2, size=(2, len(IS_MISSING))).astype(float)
    assert_posterior_spread(imputed_means(flag, other), 0.25)


def test_a_predictor_that_only_marks_the_gaps_moves_nothing():
    values, other = np.random.default_rng(0).random((2, len(IS_MISSING)))
    means = imputed_means(values, other.round(), 1.0 * IS_MISSING)
    assert_posterior_spread(means, values[~IS_MISSING].var())
    assert np.mean(means) == pytest.approx(values[~IS_MISSING].mean(), abs=0.02)
