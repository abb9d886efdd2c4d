"""The posterior against the exact sum over every combination of sizes."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from cmcstats.effects.posterior import SIZES, Evidence, Prior, posterior

CHANCES = np.array([0.8, 0.03, 0.06, 0.06, 0.03, 0.014, 0.006])


def approximate(gram, scores, groups, inflation=1.0):
    size = len(scores)
    evidence = Evidence(gram[None], np.array([scores], float), np.full(size, inflation))
    chances = np.tile(CHANCES, (max(groups) + 1, 1))
    [mean], covariance = posterior(evidence, Prior(np.array(groups), chances, np.full(size, False)))
    return mean, covariance


def exact(gram, scores, groups):
    noise = np.linalg.inv(gram)
    estimate = noise @ scores
    weights, means, squares = [], [], []
    for picks in product(range(len(SIZES)), repeat=max(groups) + 1):
        prior = np.diag(SIZES[list(picks)][groups] ** 2)
        likelihood = stats.multivariate_normal.pdf(estimate, cov=noise + prior)
        weights.append(CHANCES[list(picks)].prod() * likelihood)
        gain = prior @ np.linalg.inv(noise + prior)
        means.append(gain @ estimate)
        squares.append(gain @ noise + np.outer(means[-1], means[-1]))
    mean, square = (np.average(each, axis=0, weights=weights) for each in (means, squares))
    return mean, square - np.outer(mean, mean)


@pytest.mark.parametrize("z", [(0, 0.5, -1), (3, -2, 2.5), (12, 0, 4)])
def test_uncorrelated_terms_are_exact(z):
    gram, scores, groups = 400 * np.eye(3), 20 * np.array(z), [0, 1, 1]
    mean, covariance = approximate(gram, scores, groups)
    true_mean, true_covariance = exact(gram, scores, groups)
    np.testing.assert_allclose(mean, true_mean, atol=0.001)
    np.testing.assert_allclose(np.diag(covariance), np.diag(true_covariance), rtol=0.02)


@pytest.mark.parametrize("correlation", [0.5, 0.95])
@pytest.mark.parametrize("slope", [0.05, 0.15, 0.8])
def test_terms_that_are_alike_predict_as_the_exact_posterior_does(correlation, slope):
    gram = 400 * (correlation + (1 - correlation) * np.eye(3))
    scores = slope * gram[0]
    gap = approximate(gram, scores, [0, 1, 2])[0] - exact(gram, scores, [0, 1, 2])[0]
    # In units of one coefficient's sampling variance.
    assert gap @ gram @ gap < 0.5


def test_inflated_variance_is_as_much_less_information():
    gram, scores = 400 * np.eye(2), np.array([70, 30])
    inflated, _ = approximate(gram, scores, [0, 1], inflation=4)
    np.testing.assert_allclose(inflated, exact(gram / 4, scores / 4, [0, 1])[0], atol=0.001)
