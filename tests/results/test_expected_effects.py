"""The interval for each person's expected effect, and the modifiers that a protocol names."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

from cmcstats import CMCError, conformal_meta
from tests.conftest import FORMULA, covered, make_cohort, quick


def weakly_varying(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.standard_normal((n, 6))).add_prefix("x")
    people = people.assign(w=rng.integers(2, size=n), site=rng.choice([1, 2, 3], n))
    effect = 0.5 + 0.08 * people["x1"] + 0.15 * (people["site"] == 2)
    return people.assign(y=people["x0"] + effect * people["w"] + rng.standard_normal(n))


def test_the_frame_the_interval_and_the_page_agree_whatever_rho(clean):
    prediction = clean.get_prediction()
    frame = prediction.summary_frame(0.1)
    ends = prediction.conf_int(0.1)
    np.testing.assert_array_equal(ends, frame[["mean_ci_lower", "mean_ci_upper"]])
    np.testing.assert_allclose(ends["upper"] - frame["mean"], 1.65 * frame["mean_se"], rtol=0.002)
    assert ends.equals(prediction.with_rho(0.8).conf_int(0.1))
    told = clean.explain(7).frame.loc["difference"]
    np.testing.assert_allclose(told, [frame["mean"][7], *prediction.conf_int().loc[7]])
    assert (frame["mean_se"] > clean.bse["ATE"]).all()


@pytest.mark.parametrize("asked", [{"which": "treated"}, {"observed": True}])
def test_only_an_expected_effect_has_one(clean, asked):
    prediction = clean.get_prediction(**asked)
    assert "mean_se" not in prediction.summary_frame()
    with pytest.raises(CMCError, match="is for which='effect'"):
        prediction.conf_int()


@pytest.mark.parametrize("outcome", ["y", "I(y > 7)"])
def test_with_no_covariates_it_is_the_averages(df, outcome):
    res = quick(df, f"{outcome} ~ 1 | w")
    ends = res.get_prediction().conf_int().to_numpy()
    np.testing.assert_allclose(ends - res.conf_int().loc["ATE"].to_numpy(), 0, atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"learner": "X", "modifiers": "age"}, {"folds": "split"}])
def test_it_holds_new_peoples_true_effects(options):
    new = make_cohort(200, seed=9)
    fits = [quick(make_cohort(400, seed), **options) for seed in range(4)]
    covers = [covered(res.get_prediction(new).conf_int(), 1 + new["age"] / 50) for res in fits]
    assert np.mean(covers) > 0.85


def test_new_people_are_about_as_sure_as_the_fits_own(trial, default_fit):
    own, new = (default_fit.get_prediction(people) for people in trial)
    assert covered(new.conf_int(), trial[1]["cate"]) > 0.9
    errors = [each.summary_frame()["mean_se"].mean() for each in (own, new)]
    assert errors[0] == pytest.approx(errors[1], rel=0.05)
    assert errors[0] < 0.2


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_it_widens_where_one_arm_is_rare():
    people = weakly_varying()
    people["w"] = np.random.default_rng(1).random(1500) < expit(2.5 * people["x2"])
    res = quick(people, "y ~ x0 + x2 | w", propensity=None)
    errors = res.get_prediction({"x0": 0.0, "x2": [0, 1.5]}).summary_frame()["mean_se"]
    assert errors[1] > 1.8 * errors[0]


def test_the_splits_widens_far_from_the_centre():
    res = quick(weakly_varying(), "y ~ x0 + x1 | w", folds="split")
    errors = res.get_prediction({"x0": [0, 2.5], "x1": [0, 2.5]}).summary_frame()["mean_se"]
    assert errors[1] > 1.5 * errors[0]


def test_two_active_arms_share_both_of_their_doubts():
    people = weakly_varying().assign(arm=np.arange(1500) % 3)
    people["y"] += (people["arm"] == 2) * people["x2"]
    arms = quick(people, "y ~ x0 + x2 | arm", control=0, propensity=None, trial=True)
    between = arms.contrast(2, 1)
    assert covered(between.get_prediction().conf_int(), people["x2"]) > 0.9
    printed = " ".join(f"{between.summary()} {between.subgroups()}".split())
    assert "The effect varies between people" in printed
    assert "expected outcome with arm = 1" in printed


@pytest.mark.parametrize("log_odds_ratio", [-0.7, -3.5])
def test_a_rare_events_range_is_possible_unless_nearly_all_are_surely_prevented(log_odds_ratio):
    rng = np.random.default_rng(0)
    is_vaccine = log_odds_ratio < -3
    n = 20_000 if is_vaccine else 3000
    people = pd.DataFrame({"x": rng.standard_normal(n), "w": rng.integers(2, size=n)})
    risks = [expit(people["x"] - 3.5 + arm * log_odds_ratio) for arm in (0, 1)]
    people["y"] = rng.random(n) < np.where(people["w"], risks[1], risks[0])
    frame = quick(people, "y ~ x | w").get_prediction().summary_frame()
    assert covered(frame[["mean_ci_lower", "mean_ci_upper"]], risks[1] - risks[0]) > 0.85
    assert is_vaccine or (frame["mean_ci_lower"] >= -frame["risk_control"]).all()


def test_named_interactions_are_hardly_shrunk():
    people = weakly_varying()
    formula = "y ~ x0 + x1 + x2 + x3 + x4 + x5 + C(site) | w"
    ols = smf.ols("y ~ x0 + w * (x1 + C(site))", people).fit()
    new = people[:300] + np.r_[np.full(6, 0.01), 0, 0, 0]
    wanted = ols.predict(new.assign(w=1)) - ols.predict(new.assign(w=0))
    res = quick(people, formula, interactions="x1 + site")
    assert np.polyfit(wanted, res.predict(new), 1)[0] == pytest.approx(1, abs=0.12)
    assert quick(people, formula).predict(new).std() < 0.7 * wanted.std()
    assert "Interactions: x1, site" in " ".join(str(res.summary()).split())
    assert "named in advance" in res.methods_text()


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("I(y > 0.5)", {}),
        ("I(np.maximum(y, 0))", {"learner": "X", "modifiers": "x1 + x2"}),
        ("Surv(np.exp(y), site > 1)", {"horizon": 2}),
    ],
)
def test_a_named_term_that_the_formula_lacks_joins_it_for_any_outcome(outcome, options):
    people = weakly_varying(600)
    res = quick(people, f"{outcome} ~ x0 + x1 + x2 | w", interactions="I(x2 > 0)", **options)
    steps = np.diff(res.predict({"x0": 0.0, "x1": 0.0, "x2": [-0.003, -0.001, 0.001]}))
    assert abs(steps[1]) > 10 * abs(steps[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interactions": "y"}, "interactions= uses 'y'. Add it to the covariates"),
        ({"interactions": "age:w"}, "should name covariates alone"),
        ({"interactions": ""}, "should name covariates alone"),
        ({"interactions": ["age"]}, "right-hand side"),
        ({"interactions": "age", "folds": "split"}, "shrinks nothing"),
        ({"interactions": "site", "learner": "X", "modifiers": "age"}, "to the modifiers too"),
    ],
)
def test_interactions_that_cannot_be_used_are_refused(df, options, message):
    with pytest.raises(CMCError, match=message):
        quick(df, **options)
    with pytest.raises(CMCError, match="Unknown option 'interactions'"):
        conformal_meta(FORMULA, df, interactions="age")
