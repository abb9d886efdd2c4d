"""Bounds and intervals under a hidden confounder."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from benchmarks.decisions import hidden_confounder
from cmcstats import CMCError
from tests.conftest import binomial_margin, covered, fit_once, make_cohort, quick


@pytest.fixture(scope="module")
def people():
    return hidden_confounder(5000, np.random.default_rng(0), gamma=3)


@pytest.fixture(scope="module")
def res(people):
    return fit_once("y ~ x0 | w", people, estimator="linear", adaptive=False)


def test_the_bounds_are_the_closed_form_and_reach_the_true_effect(people, res):
    report = res.sensitivity(0, gamma=[1, 1.5, 3])
    bounds, gammas = report.confounding, np.array([1, 1.5, 3])
    margins = (gammas - 1 / gammas) * norm.pdf(norm.ppf(gammas / (1 + gammas)))
    np.testing.assert_allclose(bounds["upper"] - res.params["ATE"], margins, rtol=0.05)
    np.testing.assert_allclose(res.params["ATE"] - bounds["lower"], margins, rtol=0.05)
    assert bounds["upper"][3] == pytest.approx(people["ite"].mean(), abs=0.12)
    at_breakdown = res.sensitivity(0, gamma=report.breakdown).confounding
    assert at_breakdown["ci_lower"].item() == pytest.approx(0, abs=1e-3)
    # The log odds are half of a standard normal.
    assert report.strengths["x0"] == pytest.approx(np.exp(0.5 * 1.96), rel=0.15)


def test_the_bounds_for_events_are_the_closed_form():
    w = np.arange(4000) % 2
    y = np.random.default_rng(0).random(4000) < np.where(w, 0.6, 0.1)
    res = quick(pd.DataFrame({"y": y, "w": w}), "y ~ 1 | w")
    control, treated = res.means()["estimate"]
    highest, lowest = 1 - (1 - treated) / 2, control / 2
    upper = (treated + highest) / 2 - (control + lowest) / 2
    assert res.sensitivity(0, gamma=2).confounding["upper"].item() == pytest.approx(
        upper, abs=0.002
    )


def test_widened_intervals_keep_their_level_where_plain_ones_fail(people, res):
    margin = binomial_margin(0.9, len(people))
    for which, truth in ("effect", people["ite"]), ("treated", people["y1"]):
        prediction = res.get_prediction(which=which)
        plain, widened = (prediction.interval(0.1, gamma) for gamma in (1, 3))
        assert covered(plain, truth) < 0.9 - margin < covered(widened, truth)
        # This confounder is the worst for the upper end, so that one is nearly exact.
        assert 0.035 < (truth > widened["upper"]).mean() < 0.06
    given = res.get_prediction(observed=True).interval(0.1, 3)
    assert covered(given, people["ite"]) > 0.9 - margin


def test_no_finding_needs_no_confounder_and_a_trial_has_none(df):
    null = df.assign(y=np.random.default_rng(5).standard_normal(300), w=df.index % 2)
    assert quick(null).sensitivity(0).breakdown == 1
    with pytest.raises(CMCError, match="trial=True"):
        quick(null, trial=True).sensitivity(gamma=2)
    with pytest.raises(CMCError, match="from 1 to 100"):
        quick(null).interval(gamma=0.5)


def test_a_trials_intervals_take_no_gamma():
    res = quick(make_cohort().assign(w=np.arange(300) % 2), trial=True)
    with pytest.raises(CMCError, match="not randomised"):
        res.interval(gamma=2)
