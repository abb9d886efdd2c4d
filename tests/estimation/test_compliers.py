import numpy as np
import pandas as pd
import pytest
from statsmodels.sandbox.regression.gmm import IV2SLS

from cmcstats import CMCError
from tests.conftest import quick


def make_trial(uptake=0.7, n=1200):
    """The frail refuse the treatment, which lowers the outcome by 1."""
    rng = np.random.default_rng(0)
    x, frailty, noise = rng.standard_normal((3, n))
    w = rng.integers(2, size=n)
    took = w * (frailty < np.quantile(frailty, uptake))
    return pd.DataFrame({"x": x, "w": w, "took": took, "y": x + frailty - took + noise})


def fit(df, formula="y ~ x | w", **options):
    return quick(df, formula, **{"trial": True, "propensity": None, "received": "took"} | options)


def test_the_effect_in_compliers_is_that_of_two_stage_least_squares():
    df = make_trial().assign(one=1.0)
    two_stage = IV2SLS(df["y"], df[["one", "x", "took"]], df[["one", "x", "w"]]).fit()
    res = fit(df)
    row = res.complier_effect().iloc[0]
    assert row["estimate"] == pytest.approx(two_stage.params["took"], abs=0.02)
    np.testing.assert_allclose(
        row[["ci_lower", "ci_upper"]], two_stage.conf_int().loc["took"], atol=0.03
    )
    assert res.params["ATE"] == fit(df, received=None).params["ATE"]
    assert "In compliers" in " ".join(str(res.summary()).split())
    assert "acts only through what is taken" in res.methods_text()


def test_uptake_that_hardly_moves_gives_an_unbounded_interval_and_says_why():
    df = make_trial().assign(took=np.random.default_rng(1).integers(2, size=1200))
    res = fit(df)
    assert list(res.complier_effect().iloc[0][["ci_lower", "ci_upper"]]) == [-np.inf, np.inf]
    assert "hardly changed uptake" in " ".join(str(res.summary()).split())


def test_unknown_uptake_is_predicted_from_the_covariates():
    df = make_trial(n=3000).eval("took = took * (x < 0.5)")
    is_unknown = (df["x"] > 0) & (df.index % 10 < 7)
    full, partial = (fit(each) for each in (df, df.assign(took=df["took"].mask(is_unknown))))
    shares = [res.complier_effect()["share_complying"].item() for res in (full, partial)]
    assert shares[1] == pytest.approx(shares[0], abs=0.04)
    assert f"unknown for {is_unknown.sum()}" in " ".join(str(partial.summary()).split())


def test_what_was_taken_may_be_typed_as_yes_and_no_or_as_the_arms_names():
    df = make_trial()
    names = {0: "placebo", 1: "drug"}
    expected = fit(df).complier_effect().to_numpy()
    for took in df["took"].map({0: " No", 1: "YES"}), df["took"].map(names):
        res = fit(df.assign(w=df["w"].map(names), took=took), treated="drug")
        np.testing.assert_allclose(res.complier_effect(), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trial": False}, "trial=True"),
        ({"formula": "y ~ x + took | w"}, "after randomisation"),
        ({"received": "x", "formula": "y ~ 1 | w"}, "who took the treatment"),
        ({"received": 1 - make_trial()["took"]}, "not whether they adhered"),
        ({"received": None}, "received="),
    ],
)
def test_a_wrong_call_is_refused(options, message):
    with pytest.raises(CMCError, match=message):
        fit(make_trial(), **options).complier_effect()
