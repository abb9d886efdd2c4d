"""Each arm's scores stand for the right people, and effects have the right spread."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cmcstats.heads.location_scale.binary import BinarySystem
from cmcstats.heads.system import Forecast
from tests.conftest import binomial_margin, covered, quick


@pytest.fixture(scope="module")
def confounded_noise():
    """Noisy people are mostly treated, and the fit has one spread for all."""
    rng = np.random.default_rng(0)
    x = rng.random(12_000) < 0.5
    e, (y0, y1) = np.where(x, 0.85, 0.15), rng.normal(0, np.where(x, 4, 1), (2, len(x)))
    w = rng.random(len(x)) < e
    people = pd.DataFrame({"x": x, "e": e, "w": w, "y": np.where(w, y1, y0), "y0": y0})
    return people, quick(people, "y ~ x | w", propensity="e")


def test_an_arms_interval_is_for_everyone(confounded_noise):
    people, res = confounded_noise
    share = covered(res.get_prediction(which="control").interval(0.2), people["y0"])
    assert share == pytest.approx(0.8, abs=binomial_margin(0.8, 2000))


def test_an_unseen_outcomes_interval_is_for_the_other_arm(confounded_noise):
    people, res = confounded_noise
    ends = res.get_prediction(which="control", observed=True).interval(0.2)
    share = covered(ends[people["w"]], people["y0"][people["w"]])
    assert share == pytest.approx(0.8, abs=binomial_margin(0.8, 1000))


@pytest.mark.parametrize("correlation", [-0.7, 0, 0.9])
def test_an_effects_spread_is_that_of_a_difference(correlation):
    spreads = np.array([[1.0, 3.0]])
    covariance = spreads.T * spreads * [[1, correlation], [correlation, 1]]
    spread = Forecast(spreads, spreads, np.zeros(1), spreads, None).effect_spread(correlation)
    assert spread**2 == pytest.approx([-1, 1] @ covariance @ [-1, 1])


def test_a_folds_own_errors_do_not_set_its_held_out_intervals(clean):
    people, tables = clean._fit.of_outcomes.people, clean._fit.system.arms
    own = people.folds.labels == 0
    wild = replace(people, study=replace(people.study, y=people.study.y * np.where(own, 9, 1)))
    (rows, before), (_, after) = (tables.held_out_outcome(each, 1) for each in (people, wild))
    is_same = before.quantile(0.9) == after.quantile(0.9)
    np.testing.assert_array_equal(is_same, own[rows])


def test_an_observed_event_moves_the_other_arms_risk():
    risks, rho = np.tile([0.3, 0.6], (2, 1)), 0.7
    forecast, seen = (
        Forecast(risks, risks, np.zeros(2), risks, None),
        (np.array([0.0, 1]), np.zeros(2, int)),
    )
    both = stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).cdf(stats.norm.ppf(risks[0]))
    found = BinarySystem(None).given(forecast, seen, "treated", rho).mean()
    np.testing.assert_allclose(found, [(0.6 - both) / 0.7, both / 0.3], atol=1e-4)
