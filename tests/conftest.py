import gc
from functools import partial

import hypothesis
import matplotlib
import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble  # noqa: F401  It brings OpenMP.
from scipy.special import expit
from threadpoolctl import threadpool_limits

from cmcstats import cmc, datasets

matplotlib.use("agg")
# The suite's own workers keep the cores busy.
threadpool_limits(1)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

FORMULA = "y ~ age + site | w"
SIMULATED = "y ~ x0 + x1 + x2 + x3 + x4 | w"

# The default models, cross-fitted once in few folds. test_defaults.py has the call with no options.
fit_once = partial(cmc, repeats=1, folds=3)


def make_cohort(n=300, seed=0):
    rng = np.random.default_rng(seed)
    age, site = rng.uniform(30, 80, n).round(), rng.choice(["East", "North", "South"], n)
    w = (rng.random(n) < expit((age - 55) / 25)).astype(int)
    y = age / 10 + (site == "North") + w * (1 + age / 50) + rng.standard_normal(n)
    return pd.DataFrame({"y": y, "age": age, "site": site, "w": w})


def quick(data, formula=FORMULA, learner="T", **options):
    """A cheap fit, for tests that are not about the default models."""
    cheap = {"estimator": "linear", "propensity": 0.5, "adaptive": False, "n_draws": 10}
    return fit_once(formula, data, learner, **cheap | options)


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


def pytest_collection_finish():
    # Otherwise every full garbage collection walks through all of the imported libraries.
    gc.freeze()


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
    return fit_once(SIMULATED, trial[0], folds=5)


@pytest.fixture(scope="session")
def binary_fit():
    people = make_cohort(600)
    return fit_once(FORMULA, people.assign(y=people["y"] > 7.5))


@pytest.fixture
def no_pictures(monkeypatch):
    """For tests of a report's words. Drawing its figures is most of its time."""
    monkeypatch.setattr("cmcstats.display.figures.as_png", lambda *given, **options: b"")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
