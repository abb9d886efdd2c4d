"""The curve, its slope and shifts, against regressions and known truths."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

from cmcstats import CMCError, OverlapWarning, datasets
from tests.conftest import fit_once
from tests.doses.conftest import FORMULA, make_doses, quick_dose


def assert_near(frame, truth):
    assert (abs(frame["estimate"] - truth) < 3.2 * frame["std_err"]).all()


def assert_slope(res, truth):
    assert abs(res.params["slope"] - truth) < 3 * res.bse["slope"]


def test_a_straight_curve_gives_the_regressions_slope_and_standard_error(dose_fit):
    ols = smf.ols("y ~ x + z + a", make_doses(1500)).fit()
    assert dose_fit.params["slope"] == pytest.approx(ols.params["a"], abs=ols.bse["a"] / 2)
    assert dose_fit.bse["slope"] == pytest.approx(ols.bse["a"], rel=0.15)
    curve = dose_fit.curve()
    assert_near(curve.frame, 0.5 * curve.frame["dose"])
    assert curve.pvalue < 1e-6
    shift = dose_fit.shift(0.5)
    assert_near(shift, 0.25 * shift["share_moved"])


def test_with_no_covariates_the_slope_is_that_of_least_squares(doses):
    ols = smf.ols("y ~ a", doses).fit(cov_type="HC2")
    res = quick_dose(doses, "y ~ 1 | a")
    assert res.params["slope"] == pytest.approx(ols.params["a"], rel=0.01)
    assert res.bse["slope"] == pytest.approx(ols.bse["a"], rel=0.05)


def test_confounding_that_bends_is_not_taken_for_a_curve():
    df = make_doses(1500, seed=1, slope=0)
    df[["a", "y"]] += np.abs(df[["z"]].to_numpy())
    assert smf.ols("y ~ x + z + a", df).fit().pvalues["a"] < 1e-6
    res = fit_once(FORMULA, df, dose=True)
    assert_slope(res, 0)
    assert res.curve().pvalue > 0.01


@pytest.mark.parametrize(
    ("dose", "effect", "at"),
    [
        (lambda df: np.exp(df["a"] / 2) * (df["z"] > 0), lambda a: 1.0 * (a > 0), [0, 0.5, 2]),
        (lambda df: 5 * (df["a"] + 4).round(), lambda a: np.tanh(a / 5 - 4), [10, 20, 30]),
        (lambda df: np.exp(df["a"]), np.log1p, [0.3, 1, 4]),
        (lambda df: df["a"] * (df["z"] > 0), lambda a: 1.0 * (a == 0), [-0.3, 0, 0.3]),
        (lambda df: df["a"].clip(1, 4).round(), lambda a: 3.0 * (a == 2), [1, 2, 3]),
    ],
    ids=["a pile at 0", "heaps", "a long tail", "a pile in the middle", "a few values"],
)
def test_real_doses_shapes(dose, effect, at):
    df = make_doses(1500, seed=2, slope=0)
    df["a"] = dose(df)
    df["y"] += effect(df["a"])
    assert_near(quick_dose(df, "y ~ x | a").curve(at).frame, effect(np.array(at)))


def test_the_reach_of_a_long_tail_keeps_its_small_doses(doses):
    doses["a"] = np.exp(1.5 * doses["a"])
    reach = quick_dose(doses).curve().frame["dose"]
    assert doses["a"].between(reach.min(), reach.max()).mean() > 0.95


def test_an_events_curve_is_the_standardised_risk():
    df = make_doses(3000, seed=3)
    df["y"] = np.random.default_rng(0).random(3000) < expit(df["x"] + 0.5 * df["a"] - 1)
    res = quick_dose(df)
    assert_near(res.curve([-1, 1]).frame, [expit(df["x"] + a / 2 - 1).mean() for a in (-1, 1)])
    assert res.get_prediction(dose=1).mean().between(0, 1).all()
    assert "points" in str(res.summary())


def test_a_censored_times_curve_is_the_risk_by_the_horizon():
    df = make_doses(2000, seed=4)
    rng = np.random.default_rng(0)
    time = rng.exponential(np.exp(1 - df["x"] / 2 - 0.4 * df["a"]))
    censoring = rng.exponential(3 * np.exp(-df["x"] / 2))
    df = df.assign(time=np.minimum(time, censoring), died=time < censoring)
    res = quick_dose(df, "Surv(time, died) ~ x + z | a", horizon=2)
    truth = [-np.expm1(-2 * np.exp(df["x"] / 2 + 0.4 * a - 1)).mean() for a in (-1, 1)]
    assert_near(res.curve([-1, 1]).frame, truth)
    calibration = res.coverage().calibration
    assert calibration["predicted"][0] == pytest.approx(calibration["observed"][0], abs=0.02)


def test_weights_carry_the_curve_to_their_population():
    df = make_doses(2000, seed=5)
    df["weight"] = np.where(df["z"] > 0, 4, 1)
    df["y"] += (df["z"] > 0) * (df["a"] + 1)
    res = quick_dose(df, weights="weight")
    assert_slope(res, 0.5 + 0.8)
    assert_near(res.curve(0).frame, 0.8)


def test_groups_that_share_a_dose_get_the_cluster_robust_standard_error(doses):
    rng = np.random.default_rng(0)
    town = np.arange(len(doses)) // 10
    dose, luck = rng.standard_normal((2, 60))[:, town]
    df = doses.assign(town=town, a=dose, y=doses["x"] + luck, region=town % 3)
    ols = smf.ols("y ~ x + z + a", df).fit(cov_type="cluster", cov_kwds={"groups": town})
    res = quick_dose(df, groups="town", strata="region")
    assert res.bse["slope"] == pytest.approx(ols.bse["a"], rel=0.3)


def test_lost_outcomes_and_imputed_confounders_leave_no_bias():
    df = make_doses(1500, seed=6)
    rng = np.random.default_rng(0)
    df.loc[rng.random(1500) < expit(df["a"] - 1.5), "y"] = np.nan
    df.loc[rng.random(1500) < 0.3, "x"] = np.nan
    res = quick_dose(df, missing="multiple", repeats=3)
    assert_slope(res, 0.5)
    assert "3 imputations" in str(res.summary())


def test_the_doses_units_and_the_rows_order_change_nothing(doses):
    res = quick_dose(doses)
    other = quick_dose(doses.assign(a=1e4 * doses["a"] + 1e6).sample(frac=1, random_state=0))
    assert 1e4 * other.params["slope"] == pytest.approx(res.params["slope"], rel=0.01)
    assert 1e4 * other.bse["slope"] == pytest.approx(res.bse["slope"], rel=0.01)


def test_nhefs_agrees_with_what_if_and_flags_cuts_that_light_smokers_cannot_make():
    df = datasets.load("nhefs")
    terms = "sex + race + age + C(education) + smokeintensity + smokeyrs + C(exercise) + wt71"
    res = fit_once(
        f"wt82_71 ~ {terms} | smkintensity82_71", df, dose=True, subset=df["smokeintensity"] <= 25
    )
    # Hernan and Robins, 12.4: a gain of 2.0 kg (1.4 to 2.6), and a slope of -0.109 (SE 0.032).
    assert res.params["slope"] == pytest.approx(-0.109, abs=0.02)
    curve = res.curve([-20, 0]).frame
    assert abs(curve["estimate"][1] - 2.0) < 2 * curve["std_err"][1]
    assert list(curve["low_overlap"]) == [True, False]
    flags = res.get_prediction(dose=-20).summary_frame()["low_overlap"].dropna()
    assert flags[df["smokeintensity"] < 10].all()
    assert flags[df["smokeintensity"] >= 20].mean() < 0.1


def test_doses_beyond_the_datas_reach_are_refused(dose_fit):
    for call in dose_fit.curve, dose_fit.shift, lambda a: dose_fit.get_prediction(dose=a):
        with pytest.raises(CMCError, match="The data reach from"):
            call(50)
    with pytest.warns(OverlapWarning, match="can be moved so far"):
        dose_fit.shift(4)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda df: df.assign(a=df["x"] + df["a"] / 20), {}, "nearly fix the dose.*'x'"),
        (lambda df: df, {"trial": True}, "trial=True, but the covariates explain"),
        (lambda df: df.assign(a=1 * (df["a"] > 0)), {}, "arms"),
        (lambda df: df.head(40), {}, "needs 50 people"),
        (lambda df: df.assign(a=df.index // 30, g=df.index // 30), {"groups": "g"}, "20 points"),
        (lambda df: df, {"treated": 1}, "treated"),
    ],
)
def test_what_gives_no_curve_is_refused(doses, change, options, message):
    with pytest.raises(CMCError, match=message):
        quick_dose(change(doses), **options)


def test_a_treatment_with_many_values_suggests_a_dose(doses):
    with pytest.raises(CMCError, match="dose=True"):
        fit_once(FORMULA, doses)
