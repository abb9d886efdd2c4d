"""The call with no options, which repeats the cross-fitting, for each kind of outcome."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from cmcstats import cmc
from tests.conftest import binomial_margin, covered

N_PEOPLE = 500
HORIZON = 1.0
# Each turns a normal variable into the outcome. A time's effect is on the event by the horizon.
OUTCOMES = {
    "measurement": lambda z: 10 + 2 * z,
    "event": lambda z: 1.0 * (z > 0.5),
    "cost": lambda z: 100 * np.maximum(np.exp(z / 2) - 1, 0),
    "time": lambda z: 1.0 * (np.exp(-z / 2) <= HORIZON),
}


def cohort(kind, n, seed):
    """Confounded people, with their true outcomes `y0` and `y1`."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-2, 2, (2, n))
    w = rng.random(n) < expit(0.5 * a)
    z0, z1 = a + 0.5 * b + rng.standard_normal((2, n)) + [[0], [0.6]]
    y0 = OUTCOMES[kind](z0)
    y1 = OUTCOMES[kind](z1)
    people = pd.DataFrame({"a": a, "b": b, "w": w, "y0": y0, "y1": y1, "y": np.where(w, y1, y0)})
    if kind == "time":
        time = np.exp(-np.where(w, z1, z0) / 2)
        dropout = rng.exponential(4, n)
        people["y"] = np.minimum(time, dropout)
        people["status"] = time < dropout
    return people


@pytest.fixture(scope="module", params=OUTCOMES)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def res(kind):
    people = cohort(kind, N_PEOPLE, 0)
    if kind == "time":
        return cmc("Surv(y, status) ~ a + b | w", people, horizon=HORIZON)
    return cmc("y ~ a + b | w", people)


@pytest.fixture(scope="module")
def new(kind):
    return cohort(kind, 10_000, 1)


def test_the_cross_fitting_is_repeated(res):
    printed = " ".join(str(res.summary()).split())
    assert int(re.search(r"5 folds, (\d+) repeats", printed)[1]) > 1


def test_the_averages_are_the_true_ones(res, new):
    effects = new["y1"] - new["y0"]
    truth = [effects.mean(), effects[new["w"]].mean(), effects[~new["w"]].mean()]
    assert (np.abs(res.params - truth) < 3 * res.bse).all()
    assert res.predict().mean() == pytest.approx(res.params["ATE"])


def test_new_people_get_the_true_chance_of_a_higher_outcome(res, new):
    predicted = res.get_prediction(new[:1000]).prob_above(0).mean()
    truth = (new["y1"] > new["y0"]).mean()
    assert predicted == pytest.approx(truth, abs=binomial_margin(truth, N_PEOPLE / 2))


def test_new_peoples_outcomes_are_predicted_from_their_covariates(kind, res, new):
    some = new[:1000]
    noise = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    centres = (some["a"] + 0.5 * some["b"]).to_numpy()
    truth = OUTCOMES[kind](centres[:, None] + noise).mean(axis=1)
    errors = res.get_prediction(some, which="control").mean() - truth
    assert np.mean(errors**2) < 0.1 * truth.var()


def test_a_pickle_predicts_the_same(res, new):
    copy = pickle.loads(pickle.dumps(res))
    pd.testing.assert_frame_equal(
        copy.get_prediction(new[:20]).summary_frame(),
        res.get_prediction(new[:20]).summary_frame(),
    )


def test_the_intervals_hold_new_peoples_expected_effects(kind, res, new):
    some = new[:1000]
    noise = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    z = (some["a"] + 0.5 * some["b"]).to_numpy()[:, None] + noise
    truth = pd.Series((OUTCOMES[kind](z + 0.6) - OUTCOMES[kind](z)).mean(axis=1))
    ends = res.get_prediction(some).conf_int()
    assert covered(ends, truth) > 0.8
    assert (ends["upper"] - ends["lower"]).mean() < 12 * res.bse["ATE"]
