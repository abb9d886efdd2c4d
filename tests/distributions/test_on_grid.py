"""Distributions on a grid, against enumeration, closed forms and simulation."""

import numpy as np
import pytest
from scipy import stats

from cmcstats.data.support import Support
from cmcstats.distributions.on_grid import GridEffect, OnGrid
from cmcstats.regressions.grid import Grid

RNG = np.random.default_rng(0)
SAMPLES = {
    "levels": RNG.choice([0, 0.1, 0.3, 1.7], 500),
    "whole numbers": RNG.negative_binomial(2, 0.03, 2000) * 1.0,
    "zeros and costs": RNG.lognormal(size=2000) * (RNG.random(2000) < 0.6),
}


def person(grid, shares):
    return OnGrid(grid, lambda rows: np.r_[0, np.cumsum(shares) / np.sum(shares)][None], 1)


def effect(name, correlation):
    grid = Grid.of(SAMPLES[name], Support.inferred(SAMPLES[name], None))
    shares = np.bincount(grid.cells(SAMPLES[name]))
    control, treated = person(grid, shares), person(grid, shares * np.exp(grid.scores / 2))
    return GridEffect(control, treated, correlation, treated.mean() - control.mean())


@pytest.mark.parametrize("name", SAMPLES)
def test_a_grid_gives_back_the_sample_that_made_it(name):
    y, control = SAMPLES[name], effect(name, 0).control
    at = np.quantile(y, [0.1, 0.5, 0.9, 0.99], method="lower")
    found = np.concatenate([control.ecdf(value) for value in at[:, None]])
    np.testing.assert_allclose(found, [(y <= value).mean() for value in at], atol=0.01)
    assert control.mean() == pytest.approx(y.mean(), rel=0.01)
    assert control.ecdf(np.zeros(1)) == pytest.approx((y == 0).mean(), abs=1e-6)
    assert control.ecdf(np.zeros(1), inclusive=False) == 0


@pytest.mark.parametrize("correlation", [-0.6, 0, 0.8])
def test_levels_match_the_bivariate_normal(correlation):
    found, values = effect("levels", correlation), np.array([0, 0.1, 0.3, 1.7])
    edges = [
        stats.norm.ppf(arm.cumulative(None)[0]).clip(-9, 9)
        for arm in (found.control, found.treated)
    ]
    normal = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]])
    joint = np.diff(np.diff(normal.cdf(np.stack(np.meshgrid(*edges), axis=-1)), axis=0), axis=1)
    effects = np.subtract.outer(values, values).round(9)
    for value in np.unique(effects)[:, None]:
        below, at_most = joint[effects < value].sum(), joint[effects <= value].sum()
        assert found.ecdf(value) == pytest.approx(at_most, abs=0.004 if correlation else 1e-4)
        assert found.ecdf(value, inclusive=False) == pytest.approx(below, abs=0.004)
        if at_most - below > 0.01:
            assert found.quantile((below + at_most) / 2) == pytest.approx(value)


@pytest.mark.parametrize("correlation", [-0.999, 0, 0.5, 0.999])
@pytest.mark.parametrize("name", SAMPLES)
def test_draws_agree_with_the_quadrature(name, correlation):
    found = effect(name, correlation)
    [draws] = found.sample((1, 100_000), np.random.default_rng(0))
    assert draws.mean() == pytest.approx(found.mean(), abs=4 * draws.std() / 100_000**0.5)
    for level in (0.05, 0.5, 0.95):
        value = found.quantile(level)
        assert (draws < value).mean() - 0.02 <= level <= (draws <= value).mean() + 0.02
    slack = 0.008 if abs(correlation) < 0.9 else 0.02
    assert found.ecdf(np.zeros(1)) == pytest.approx((draws <= 0).mean(), abs=slack)
