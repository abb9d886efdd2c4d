import numpy as np
import pandas as pd
import pytest

from tests.conftest import fit_once

FORMULA = "y ~ x + z | a"


def make_doses(n=600, seed=0, slope=0.5):
    """`x` raises both the dose and the outcome."""
    rng = np.random.default_rng(seed)
    x, z, surprise, noise = rng.standard_normal((4, n))
    a = 0.7 * x + surprise
    return pd.DataFrame({"x": x, "z": z, "a": a, "y": x + slope * a + noise})


def quick_dose(data, formula=FORMULA, **options):
    cheap = {"estimator": "linear", "adaptive": False, "folds": 2}
    return fit_once(formula, data, dose=True, **cheap | options)


@pytest.fixture
def doses():
    return make_doses()


@pytest.fixture(scope="session")
def dose_fit():
    return fit_once(FORMULA, make_doses(1500), dose=True)
