"""Outcomes with point masses get probabilities that respect them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.conftest import binomial_margin, covered, quick

OUTCOMES = {
    "mostly zero": lambda x, w, rng: (
        (rng.random(len(x)) < expit(x / 2 - 2 + w / 3)) * rng.gamma(2, size=len(x))
    ),
    "counts": lambda x, w, rng: rng.poisson(np.exp(x / 3 - 1 + w / 3)),
    "counts that x does not predict": lambda x, w, rng: rng.poisson(0.3 + w / 5, len(x)),
    "tenths": lambda x, w, rng: rng.normal(x / 5 + w / 10, 0.3).round(1),
}


def simulate(name, n, seed):
    rng = np.random.default_rng(seed)
    x, w = rng.standard_normal(n), rng.random(n) < 0.5
    y0, y1 = (OUTCOMES[name](x, arm, rng) for arm in (0, 1))
    return pd.DataFrame({"x": x, "w": w, "y": np.where(w, y1, y0), "ite": (y1 - y0).round(9)})


@pytest.mark.parametrize("method", ["pseudo-mc", "mc", "convolution"])
@pytest.mark.parametrize("name", OUTCOMES)
def test_an_effect_of_exactly_zero_has_its_own_chance(name, method):
    res, new = quick(simulate(name, 3000, 0), "y ~ x | w", method=method), simulate(name, 10_000, 1)
    prediction = res.get_prediction(new)
    frame, shares = prediction.summary_frame(0.1), np.sign(new["ite"]).value_counts(normalize=True)
    found = frame[["p_negative", "p_zero", "p_positive"]].mean()
    np.testing.assert_allclose(found, shares.sort_index(), atol=binomial_margin(0.5, 1500))
    assert covered(prediction.interval(0.1).round(9), new["ite"]) > 0.88
    lower, upper = res.get_prediction(new[:500]).prob_bounds().mean()
    assert lower < shares[1] < upper + binomial_margin(shares[1], 1500)
    assert (res.coverage(alpha=0.05).frame["ci_upper"] > 0.95).all()


@pytest.mark.parametrize("name", ["mostly zero", "counts"])
def test_impossible_values_get_no_chance(name):
    people = simulate(name, 2000, 0)
    res = quick(people, "y ~ x | w")
    assert (res.get_prediction(which="control").summary_frame()["p_negative"] == 0).all()
    given = res.get_prediction(observed=True).summary_frame()[people["y"] == 0]
    assert (given["p_positive"][people["w"]] == 0).all()
    assert (given["p_negative"][~people["w"]] == 0).all()
    assert res.sensitivity().bounds[1] < (people["y"][people["w"]] > 0).mean() + 0.08


@pytest.mark.parametrize("observed", [False, True])
def test_a_point_mass_counts_at_its_value_despite_rounding(observed):
    people = simulate("tenths", 2000, 0)
    prediction = quick(people.assign(y=people["y"] + 36), "y ~ x | w").get_prediction(
        observed=observed
    )
    tenths = np.arange(-4, 5) / 10
    np.testing.assert_array_equal(
        prediction.ecdf(list(tenths)), prediction.ecdf(list(tenths + 1e-10))
    )
