from contextlib import nullcontext
from unittest.mock import patch

import hypothesis
import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cmcstats import cmc, datasets
from cmcstats.heads.location_scale import noise
from cmcstats.nuisance import repeats

matplotlib.use("agg")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Repeats would multiply the suite's time. Tests of them ask for `default_repeats`, or a number.
_MOST_REPEATS, repeats._MOST_REPEATS = repeats._MOST_REPEATS, 1

FORMULA = "y ~ age + site | w"
SIMULATED = "y ~ x0 + x1 + x2 + x3 + x4 | w"


def make_cohort(n=300, seed=0):
    rng = np.random.default_rng(seed)
    age, site = rng.uniform(30, 80, n).round(), rng.choice(["East", "North", "South"], n)
    w = (rng.random(n) < expit((age - 55) / 25)).astype(int)
    y = age / 10 + (site == "North") + w * (1 + age / 50) + rng.standard_normal(n)
    return pd.DataFrame({"y": y, "age": age, "site": site, "w": w})


def quick(data, formula=FORMULA, learner="T", **options):
    """A fit in milliseconds, for tests that are not about the default models."""
    cheap = {"estimator": "linear", "propensity": 0.5, "adaptive": False, "n_draws": 10}
    # The search for a base learner's bias takes ten such fits, and matters only at another rho.
    with nullcontext() if "rho" in options else patch.object(noise, "_bias", return_value=0.0):
        return cmc(formula, data, learner, **cheap | options)


def numbers(res, newdata=None):
    frame = res.get_prediction(newdata).summary_frame(0.2).dropna()
    return np.r_[res.params, res.bse, frame.to_numpy(float).ravel()]


def assert_same(first, second, tolerance=1e-9):
    np.testing.assert_allclose(numbers(first), numbers(second), rtol=tolerance, atol=tolerance)


def as_given(res, values):
    """Values in the study's order, put back in that of the caller's rows."""
    return res.model._as_given(values)


def covered(intervals, truth):
    return truth.between(intervals.iloc[:, 0], intervals.iloc[:, 1]).mean()


def binomial_margin(share, n):
    """Three standard errors."""
    return 3 * np.sqrt(share * (1 - share) / n)


@pytest.fixture
def default_repeats(monkeypatch):
    monkeypatch.setattr(repeats, "_MOST_REPEATS", _MOST_REPEATS)


@pytest.fixture
def df():
    return make_cohort()


@pytest.fixture(scope="session")
def clean():
    return quick(make_cohort())


@pytest.fixture(scope="session")
def trial():
    """People to fit and people to test."""
    return [datasets.simulate("nie_wager_b", 2500, random_state=seed) for seed in (1, 2)]


@pytest.fixture(scope="session")
def default_fit(trial):
    return cmc(SIMULATED, trial[0])


@pytest.fixture(scope="session")
def binary_fit():
    people = make_cohort(600)
    return cmc(FORMULA, people.assign(y=people["y"] > 7.5))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
