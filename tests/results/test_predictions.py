"""The accessors agree with each other, and with what is known of the dependence between arms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from cmcstats import CMCError, SmallSampleWarning, datasets
from tests.conftest import FORMULA, as_given, binomial_margin, covered, fit_once, make_cohort, quick

WHICH = ["effect", "control", "treated"]


@pytest.mark.parametrize("which", WHICH)
@pytest.mark.parametrize("observed", [False, True])
def test_quantiles_probabilities_and_draws_agree(trial, default_fit, which, observed):
    people = trial[1][:60]
    if observed and which != "effect":
        people = people[people["w"] == (which == "control")]
    prediction = default_fit.get_prediction(people, which=which, observed=observed, rho=0.4)
    quantiles, draws = prediction.quantile([0.1, 0.5, 0.8]), prediction.sample(4000)
    assert (quantiles.diff(axis=1).iloc[:, 1:] > 0).all(axis=None)
    for level, values in quantiles.items():
        np.testing.assert_allclose(prediction.ecdf(values), level, atol=0.01)
        assert draws.le(values, axis=0).mean(axis=None) == pytest.approx(level, abs=0.01)
    np.testing.assert_allclose(draws.mean(axis=1), prediction.mean(), atol=0.15)
    np.testing.assert_allclose(prediction.prob_above(1), 1 - prediction.ecdf([0, 1])[1])
    assert (prediction.ecdf([-np.inf, np.inf]) == [0, 1]).all(axis=None)


def test_short_cuts_and_shapes(df, clean):
    frame = clean.get_prediction(df).summary_frame(0.2)
    np.testing.assert_array_equal(clean.interval(df, 0.2), frame[["pi_lower", "pi_upper"]])
    np.testing.assert_array_equal(clean.quantile(0.9, df), frame["pi_upper"])
    np.testing.assert_array_equal(clean.ecdf(0, df), frame["p_negative"])
    assert clean.ecdf(df["y"][::-1], df).equals(clean.ecdf(df["y"], df))
    assert np.isnan(clean.ecdf(df["y"].mask(df.index == 0), df)[0])
    assert list(clean.quantile([0.5]).columns) == [0.5]


@pytest.mark.parametrize("rho", [-0.5, 0.5, 0.8, 1])
def test_the_true_rho_restores_coverage(default_fit, rho):
    people = datasets.simulate("nie_wager_b", 5000, rho=rho, random_state=9)
    prediction = default_fit.get_prediction(people)
    found = covered(prediction.with_rho(rho).interval(0.1), people["ite"])
    assert 0.88 <= found <= (1 if rho == 1 else 0.93)
    assumed = covered(prediction.interval(0.1), people["ite"])
    assert assumed > 0.95 if rho > 0 else assumed < 0.86


def test_rho_at_the_fit_or_at_prediction(df, clean):
    assert quick(df, rho=0.5).interval().equals(clean.get_prediction(rho=0.5).interval())


@pytest.mark.parametrize("rho", [0, 0.7])
def test_an_observed_outcome_narrows_the_interval(default_fit, rho):
    people = datasets.simulate("nie_wager_b", 2500, rho=rho, random_state=9)
    intervals = default_fit.get_prediction(people, observed=True, rho=rho).interval(0.1)
    assert covered(intervals, people["ite"]) == pytest.approx(0.9, abs=binomial_margin(0.9, 1250))
    oracle = 2 * stats.norm.isf(0.05) * np.sqrt(1 - rho**2)
    assert intervals.diff(axis=1)["upper"].mean() == pytest.approx(oracle, rel=0.1)
    own = people[people["w"] == 1]
    known = default_fit.get_prediction(own, which="treated", observed=True).summary_frame()
    np.testing.assert_array_equal(known[["mean", "pi_lower", "pi_upper"]].T, [own["y"]] * 3)
    assert (known["p_positive"] == (own["y"] > 0)).all()


def test_makarovs_bounds_match_the_normal_closed_form(trial, default_fit):
    prediction = default_fit.get_prediction(trial[1])
    half = (prediction.mean() - 0.5) / 2
    expected = np.c_[(2 * stats.norm.cdf(half) - 1).clip(0), (2 * stats.norm.cdf(half)).clip(max=1)]
    widening = (prediction.prob_bounds(0.5) - expected) * [-1, 1]
    assert widening.min(axis=None) > -0.02
    assert 0.01 < widening.mean(axis=None) < 0.07
    known = default_fit._fit.system.bounds(prediction._forecast, np.full(2500, 0.5), np.zeros(2500))
    assert np.abs(np.transpose(known) - expected).mean() < 0.03
    for rho in (-1, 0, 0.9):
        bounds = prediction.prob_bounds(0.5) + np.array([-0.03, 0.03])
        assert covered(bounds, prediction.with_rho(rho).prob_above(0.5)) == 1
    with pytest.raises(CMCError, match="which='effect'"):
        default_fit.get_prediction(which="control").prob_bounds()


def binary_people(n, seed, intercept=-0.5, rho=0.0):
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal((2, n))
    risks = expit(intercept + np.c_[x, x + 0.7 + 0.5 * z])
    y0, y1 = (stats.norm.cdf(rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], n)) < risks).T
    w = rng.random(n) < expit(0.5 * x)
    columns = {"x": x, "z": z, "w": w, "y": np.where(w, y1, y0), "ite": 1 * y1 - y0}
    return pd.DataFrame(columns | {"r0": risks[:, 0], "r1": risks[:, 1]})


@pytest.mark.parametrize(
    "options",
    [*({"learner": k} for k in ("T", "S", "X", "auto")), {"learner": "X", "modifiers": "z"}],
)
def test_binary_effects_have_the_right_chances(options):
    train, new = binary_people(3000, 0), binary_people(20_000, 1, rho=0.6)
    prediction = fit_once("y ~ x + z | w", train, rho=0.6, folds=3, **options).get_prediction(new)
    frame = prediction.summary_frame()
    np.testing.assert_allclose(
        frame["mean"], frame["risk_treated"] - frame["risk_control"], atol=1e-12
    )
    np.testing.assert_allclose(frame["mean"], frame["p_positive"] - frame["p_negative"], atol=1e-12)
    shares = [(new["ite"] == effect).mean() for effect in (-1, 0, 1)]
    np.testing.assert_allclose(
        frame[["p_negative", "p_zero", "p_positive"]].mean(), shares, atol=0.035
    )
    assert np.sqrt(((frame["mean"] - new["r1"] + new["r0"]) ** 2).mean()) < 0.08
    assert set(np.unique(prediction.quantile([0, 0.03, 0.5, 0.97, 1]))) == {-1, 0, 1}


def test_frechet_bounds_and_conditioning(binary_fit):
    prediction, people = binary_fit.get_prediction(), binary_fit.model
    r0, r1 = prediction.summary_frame()[["risk_control", "risk_treated"]].to_numpy().T
    expected = np.c_[(r1 - r0).clip(0), np.minimum(r1, 1 - r0)]
    zero, held_out = np.zeros(600), binary_fit._fit.held_out
    known = np.transpose(binary_fit._fit.system.bounds(held_out, zero, zero))
    np.testing.assert_allclose(as_given(binary_fit, known), expected, atol=1e-12)
    widening = (prediction.prob_bounds() - expected) * [-1, 1]
    assert widening.min(axis=None) >= 0
    margins = 1.97 * prediction.summary_frame()["mean_se"]
    assert widening["lower"].between(0, margins).all()
    assert widening["lower"].mean() > margins.mean() / 2
    given = binary_fit.get_prediction(observed=True).mean()
    np.testing.assert_allclose(
        given, np.where(people.treatment, people.endog - r0, r1 - people.endog)
    )


def test_a_rare_event_is_calibrated():
    train = binary_people(6000, 2, intercept=-4.9)
    assert 0.015 < train["y"].mean() < 0.025
    res = fit_once("y ~ x + z | w", train)
    lower, upper = res.risk_ratio(0.003).loc["ATE", ["ci_lower", "ci_upper"]]
    assert lower < train["r1"].mean() / train["r0"].mean() < upper
    risks = res.get_prediction(which="treated").mean()
    assert risks.mean() == pytest.approx(train["r1"].mean(), abs=binomial_margin(0.025, 3000))
    assert np.corrcoef(risks, train["r1"])[0, 1] > 0.8


def test_an_arm_with_no_events_warns_and_gives_no_ratio():
    df = make_cohort()
    with pytest.warns(SmallSampleWarning, match="control arm.*has 0 events"):
        res = fit_once(FORMULA, df.assign(y=(df["y"] > 9) & (df["w"] == 1)))
    assert res.risk_ratio().isna().all(axis=None)
    risks = res.get_prediction(which="control").mean()
    assert risks.between(0, 0.1, "neither").all()
    assert risks.mean() == pytest.approx(0.5 / ((df["w"] == 0).sum() + 1))
    assert "E-value" in str(res.sensitivity())


def test_rho_does_not_cancel_a_stiff_models_bias():
    x, noise, coin = np.random.default_rng(0).standard_normal((3, 4000))
    people = pd.DataFrame({"x": x, "w": coin > 0, "ite": 1.5 * np.abs(x)})
    people["y"] = noise + people["w"] * people["ite"]
    intervals = quick(people[:2000], "y ~ x | w", rho=1).interval(people[2000:], 0.1)
    assert covered(intervals, people["ite"][2000:]) > 0.8
