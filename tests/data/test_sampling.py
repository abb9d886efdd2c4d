"""Variances from influences, against statsmodels and against refitting."""

import numpy as np
import pytest
import statsmodels.api as sm

from cmcstats.data.sampling import Sampling

RNG = np.random.default_rng(0)
X, CLUSTERS = sm.add_constant(RNG.lognormal(size=(120, 2))), np.arange(120) // 10
Y = RNG.normal(size=120) + RNG.normal(size=12)[CLUSTERS]


def test_a_plain_means_error_is_the_textbooks():
    mean, influence = Sampling(120).mean(Y, np.ones(120))
    assert (mean, Sampling(120).variance(influence)) == pytest.approx(
        (Y.mean(), Y.var(ddof=1) / 120)
    )


def test_equal_clusters_count_as_their_means():
    sampling = Sampling(120, clusters=CLUSTERS)
    variance = sampling.variance(sampling.mean(Y, sampling.weights)[1])
    assert variance == pytest.approx(Y.reshape(12, 10).mean(axis=1).var(ddof=1) / 12)
    assert sampling.design_effect(1.0 * CLUSTERS[:, None]) == pytest.approx(10)


def test_the_cluster_jackknife_matches_refitting_without_each_cluster():
    fit = sm.OLS(Y, X).fit()
    refits = [sm.OLS(Y[rows], X[rows]).fit().params for rows in np.arange(12)[:, None] != CLUSTERS]
    expected = np.sqrt(11 / 12 * ((refits - fit.params) ** 2).sum(axis=0))
    covariance, df = Sampling(120, clusters=CLUSTERS).regression_covariance(X, fit.resid)
    np.testing.assert_allclose([*np.diag(covariance) ** 0.5, df], [*expected, 11], rtol=1e-6)
