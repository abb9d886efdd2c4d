import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from cmcstats import CMCError
from tests.conftest import quick

NAMES = {0: "none", 10: "low", 20: "medium", 40: "high"}


@pytest.fixture(scope="module")
def arms():
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 1000))
    mg = rng.choice(list(NAMES), 1000, p=[0.4, 0.2, 0.2, 0.2])
    level = pd.Categorical(pd.Series(mg).map(NAMES), list(NAMES.values()), ordered=True)
    return pd.DataFrame({"x": x, "mg": mg, "level": level, "y": x + mg / 50 + noise})


def fit(df, treatment, **options):
    return quick(df, f"y ~ x | {treatment}", trial=True, propensity=None, **options)


def test_the_trend_is_the_regressions_slope_whichever_arm_is_the_reference(arms):
    ols = smf.ols("y ~ x + mg", arms).fit()
    rows = [
        fit(arms, "mg", control=0).trend(),
        fit(arms, "level", control="medium").trend(list(NAMES)),
        fit(arms, "level", control="low").trend({name: mg for mg, name in NAMES.items()}),
    ]
    frame = pd.concat(rows)
    np.testing.assert_allclose(frame["estimate"], ols.params["mg"], atol=ols.bse["mg"] / 4)
    np.testing.assert_allclose(frame["std_err"], ols.bse["mg"], rtol=0.1)


def test_ordered_arms_keep_their_order_with_the_reference_in_its_place(arms):
    res = fit(arms, "level", control="medium")
    text = str(res.summary())
    starts = [line.split()[0] for line in text.splitlines() if line.strip()]
    assert [each for each in starts if each in NAMES.values()][:4] == list(NAMES.values())
    assert "Trend" in text


def test_arms_with_no_order_need_their_doses(arms):
    res = fit(arms.astype({"level": str}), "level", control="none")
    for doses in None, [0, 10, 20, 40], {"none": 0}:
        with pytest.raises(CMCError, match="doses="):
            res.trend(doses)
