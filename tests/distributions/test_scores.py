"""Conformal predictive systems, against crepes and closed forms."""

import numpy as np
import pytest
from crepes import ConformalPredictiveSystem
from scipy import stats

from cmcstats.distributions.basic import Shifted
from cmcstats.distributions.copula import both_events
from cmcstats.distributions.scores import Scores
from cmcstats.heads.location_scale.effect_tables import convolve


@pytest.mark.parametrize("n", [19, 39, 40, 257])
@pytest.mark.parametrize("n_bins", [1, 2])
def test_scaled_mondrian_quantiles_and_p_values_match_crepes(n, n_bins):
    rng = np.random.default_rng(n)
    residuals, sigmas = rng.gamma(2, size=(2, n * n_bins)) - [[2], [0]]
    bins, new_bins = np.arange(n * n_bins) % n_bins, np.arange(50) % n_bins
    centre, scale, y = rng.normal(size=50), rng.uniform(0.5, 2, 50), rng.normal(size=50)
    theirs = ConformalPredictiveSystem().fit(residuals, sigmas, bins)
    systems = [Scores.of((residuals / sigmas)[bins == b]) for b in range(n_bins)]
    ours = Shifted(centre, scale, systems, new_bins)
    for percent in (6.25, 12.5, 25, 37.5):
        ends = {"lower_percentiles": percent, "higher_percentiles": 100 - percent}
        expected = theirs.predict(centre, scale, new_bins, **ends)
        np.testing.assert_allclose(ours.quantile(percent / 100), expected[:, 0])
        np.testing.assert_allclose(ours.quantile(1 - percent / 100), expected[:, 1])
    # Unsmoothed, crepes counts the whole of the new person's own weight, and we count half.
    p_values = theirs.predict(centre, scale, new_bins, y=y, smoothing=False)
    np.testing.assert_allclose(ours.ecdf(y) + 0.5 / (n + 1), np.ravel(p_values))


@pytest.mark.parametrize("phi", [0, 0.3, 1])
def test_the_papers_tie_rule(phi):
    scores, first, last = Scores.of(np.array([1.0, 2, 2, 2, 5])), 2, 4
    assert scores.ecdf(2, phi=phi) == pytest.approx((first - 1 + (last - first + 2) * phi) / 6)
    assert scores.ecdf(3, phi=phi) == pytest.approx((4 + phi) / 6)


@pytest.mark.parametrize(("n", "finite"), [(38, False), (39, True)])
def test_a_95_percent_interval_needs_39_scores(n, finite):
    person = Shifted(np.zeros(1), np.ones(1), [Scores.of(np.arange(n, dtype=float))])
    ends = [person.quantile(0.025)[0], person.quantile(0.975)[0]]
    assert ends == ([0, 38] if finite else [-np.inf, np.inf])


@pytest.mark.parametrize("seed", range(10))
def test_whole_weights_act_as_repeats(seed):
    rng = np.random.default_rng(seed)
    values, counts, own = rng.normal(size=30), rng.integers(1, 5, 30), rng.integers(1, 9, 1)
    scores, level = Scores.of(values, counts.astype(float)), rng.uniform(0.5, 1)
    padded = np.r_[values.repeat(counts), np.full(own, np.inf)]
    assert scores.upper(level, own) == np.quantile(padded, level, method="inverted_cdf")
    assert scores.mirrored().lower(1 - level, own) == -scores.upper(level, own)


@pytest.mark.parametrize(("ratio", "rho"), [(1, 0), (3, 0), (0.5, 0.8), (1, -0.6)])
def test_convolved_normals_are_normal(ratio, rho):
    normal = Scores.of(stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000))
    levels = np.array([0.005, 0.05, 0.3, 0.5, 0.95])
    found = convolve(normal, normal, ratio, rho).invert(levels)
    np.testing.assert_allclose(found, stats.norm.ppf(levels), atol=0.015)


def test_convolution_matches_every_pair():
    control, treated = np.random.default_rng(0).lognormal(size=(2, 150))
    pairs = np.subtract.outer(2 * treated, control).ravel() / 5**0.5
    grid = np.quantile(pairs, np.linspace(0.02, 0.98, 25))
    found = convolve(Scores.of(control), Scores.of(treated), 2, 0).share_below(grid, inclusive=True)
    np.testing.assert_allclose(found, stats.ecdf(pairs).cdf.evaluate(grid), atol=0.004)


@pytest.mark.parametrize("rho", [-0.9, -0.3, 0, 0.5, 0.99])
def test_the_copula_matches_the_bivariate_normal(rho):
    risks = np.array([[0.5, 0.5], [0.02, 0.03], [0.5, 0.1], [0.9, 0.3], [0.7, 0.5], [0.8, 0.95]])
    joint = stats.multivariate_normal(cov=[[1, rho], [rho, 1]])
    np.testing.assert_allclose(both_events(risks, rho), joint.cdf(stats.norm.ppf(risks)), atol=2e-5)
