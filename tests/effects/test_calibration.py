"""Expected effects are centred on the average, and vary only as far as held-out data show."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.dummy import DummyRegressor
from sklearn.neighbors import KNeighborsRegressor

from benchmarks.weak_cases import weak_case
from cmcstats import CMCWarning, conformal_meta
from tests.conftest import FORMULA, fit_once, make_cohort, quick
from tests.simulated import Analysis, assert_size, study_of

LEARNERS = ["T", "S", "X", "auto"]


def error(res, people):
    return np.sqrt(np.mean((res.predict() - people["cate"]) ** 2))


def coin_toss(seed, n=300, *, binary=False):
    """A treatment that does nothing, with covariates that predict the outcome."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.standard_normal((n, 3)), columns=[*"abc"])
    y = people["a"] + rng.logistic(size=n)
    return people.assign(w=rng.random(n) < 0.5, y=y > 0 if binary else y)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_a_constant_effect_among_many_confounders_is_one_number(learner):
    case = weak_case("many_continuous", 0)
    res = fit_once(case.formula, case.train, learner, folds=3, adaptive=False)
    new = weak_case("many_continuous", 1).train
    assert pd.concat([res.predict(), res.predict(new)]).nunique() == 1
    assert res.predict()[0] == pytest.approx(res.params["ATE"])
    assert error(res, case.train) < 3 * res.bse["ATE"]
    printed = " ".join(str(res.summary()).split())
    assert "No variation in the effect was found" in printed
    assert "Centile" not in printed
    assert "no slope, ranking or fifth" in " ".join(str(res.heterogeneity()).split())


@pytest.mark.usefixtures("no_pictures")
def test_an_event_keeps_about_one_odds_ratio_and_possible_risks(tmp_path):
    rng = np.random.default_rng(1)
    x, w = rng.standard_normal(2000), rng.random(2000) < 0.5
    people = pd.DataFrame({"x": x, "w": w, "y": rng.random(2000) < expit(2 * x - 1 - w)})
    res = fit_once("y ~ x | w", people)
    for newdata in (None, {"x": np.linspace(-3, 3, 9)}):
        risks = res.get_prediction(newdata).summary_frame()[["risk_control", "risk_treated"]]
        log_odds_ratios = np.diff(logit(risks))
        assert np.std(log_odds_ratios) < 0.15
        assert log_odds_ratios.mean() == pytest.approx(-1, abs=0.35)
    report = res.heterogeneity()
    assert report.pvalue < 0.05 < report.ratio_pvalue
    assert "No variation in the odds ratio" in str(res.summary())
    res.report(tmp_path / "study.html")
    assert (tmp_path / "study.html").read_text("utf-8").count("<img") == 6


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_a_real_modifier_among_many_confounders_is_kept():
    case = weak_case("modified_binary", 11)
    res = fit_once(case.formula, case.train, folds=3)
    assert error(res, case.train) < 0.6 * case.train["cate"].std()
    assert "odds ratio varies between people" in " ".join(str(res.summary()).split())


def test_very_strong_variation_is_not_shrunk():
    people = coin_toss(0, 600)
    people = people.assign(cate=30 * people["b"], y=people["y"] + 30 * people["b"] * people["w"])
    assert error(quick(people, "y ~ a + b | w"), people) < 0.5


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    "options",
    [*({"learner": kind} for kind in LEARNERS), {"weights": "age", "groups": np.arange(900) // 9}],
)
def test_arms_draws_and_averages_agree_with_the_expected_effect(options, binary):
    people = make_cohort(900)
    people["y"] += people["w"] * (people["age"] - 60) / 10
    res = quick(people.assign(y=people["y"] > 7) if binary else people, **options)
    weights = people["age"] if "weights" in options else None
    assert np.average(res.predict(), weights=weights) == pytest.approx(res.params["ATE"])
    # A linear S-learner has no term that could let the effect vary.
    assert res.predict().std() > res.bse["ATE"] or options == {"learner": "S"}
    for newdata in (None, make_cohort(50, seed=1)):
        control, treated = (
            res.get_prediction(newdata, which=arm).mean() for arm in ("control", "treated")
        )
        np.testing.assert_allclose(treated - control, res.predict(newdata), atol=1e-12)


@pytest.mark.parametrize("method", ["pseudo-mc", "mc", "convolution"])
def test_the_mean_is_that_of_the_draws_even_with_a_poor_learner(df, method):
    res = fit_once(FORMULA, df, estimator=DummyRegressor(strategy="median"), method=method)
    for options in ({}, {"which": "control"}, {"observed": True}):
        prediction = res.get_prediction(**options)
        draws = prediction.sample(1000).to_numpy()
        margin = 4 * draws.std() / draws.size**0.5
        assert draws.mean() == pytest.approx(prediction.mean().mean(), abs=margin)


@pytest.mark.parametrize("binary", [False, True])
def test_modifiers_are_calibrated_too(binary):
    people = coin_toss(3, 1000, binary=binary)
    res = quick(people, "y ~ a + b + c | w", "X", modifiers="b + c")
    assert res.predict().mean() == pytest.approx(res.params["ATE"])
    assert res.predict().std() < 0.1 * res.bse["ATE"]


@pytest.mark.parametrize("binary", [False, True])
def test_variation_is_seldom_found_where_there_is_none(binary):
    pvalues = []
    for seed in range(300):
        people = coin_toss(seed, binary=binary)
        study = study_of(people[["a", "b", "c"]], people["y"], people["w"], 0.5)
        pvalues.append(Analysis.of(study).variation_pvalue(study.outcome.link))
    assert_size(pvalues)


@pytest.mark.parametrize("folds", [5, "split"])
def test_groups_made_from_the_fits_own_predictions_invent_nothing(folds):
    people = coin_toss(0, 1000)
    # Had this learner seen a person, their prediction would be half their own outcome.
    res = quick(people, "y ~ a + b + c | w", estimator=KNeighborsRegressor(2), folds=folds)
    for which in ("effect", "treated"):
        predicted = res.get_prediction(people, which=which).mean()
        groups = res.subgroups(predicted > 0).frame
        assert (groups["estimate"].abs() < 3 * groups["std_err"]).all()


@pytest.mark.parametrize("outcome", ["y", "I(y > 7)"])
@pytest.mark.parametrize("folds", [5, "split"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_no_covariates_give_one_effect(df, learner, folds, outcome):
    res = fit_once(f"{outcome} ~ 1 | w", df, learner, folds=folds)
    assert np.ptp(res.predict()) < 1e-12
    crude = np.where(df["w"], 1 / df["w"].sum(), -1 / (1 - df["w"]).sum())
    assert res.params["ATE"] == pytest.approx(res.model.endog @ crude)
    assert "everyone has the same expected effect" in " ".join(str(res.summary()).split())
    assert res.heterogeneity().pvalue == 1


def test_the_summary_owns_up_to_a_wild_outcome():
    people = coin_toss(0)
    with pytest.warns(CMCWarning, match="do not average to the ATE"):
        res = quick(people.assign(y=people["y"].mask(people.index == 0, 5e4)), "y ~ a | w")
    assert "pulled in" in " ".join(str(res.summary()).split())
    assert "pulled in" in res.methods_text()


def test_methods_that_are_not_calibrated_call_their_noise_noise():
    people = coin_toss(0, 400)
    meta = conformal_meta("y ~ a + b | w", people, estimator="linear", propensity=0.5)
    for res in (meta, quick(people, "y ~ a + b | w", folds="split")):
        assert res.predict().nunique() == 400
        assert "as noise" in " ".join(str(res.summary()).split())
    assert conformal_meta("y ~ 1 | w", people).predict().nunique() == 1


@pytest.mark.parametrize("binary", [False, True])
def test_bounds_reach_zero_for_a_treatment_that_does_nothing(binary):
    res = quick(coin_toss(0, binary=binary), "y ~ a + b + c | w")
    assert res.sensitivity(0).bounds[0] <= 0.002


def test_strong_variation_in_log_odds_is_not_flattened():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.standard_normal((20_000, 2)), columns=["a", "b"])
    people["w"] = rng.integers(2, size=20_000)
    log_odds = people["a"] - 1.5 + people["w"] * (1.5 * people["b"] - 0.5)
    res = quick(people.assign(y=rng.random(20_000) < expit(log_odds)), "y ~ a + b | w")
    risks = res.get_prediction().summary_frame()[["risk_control", "risk_treated"]]
    # The slope's standard error is about 0.045.
    assert np.polyfit(people["b"], np.diff(logit(risks))[:, 0], 1)[0] == pytest.approx(
        1.5, abs=0.12
    )


def test_the_checks_judge_what_is_served_and_look_along_baseline_risk():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.standard_normal((12_000, 12))).add_prefix("x")
    log_odds = 0.45 * people.sum(axis=1) - 3.3
    people["w"] = rng.integers(2, size=12_000)
    people["y"] = rng.random(12_000) < expit(log_odds - 0.3 * people["w"])
    res = quick(people, "y ~ . | w")
    report = res.heterogeneity()
    assert max(report.pvalue, res.subgroups("baseline_risk").pvalue) < 0.05
    fifths = res.predict().groupby(pd.qcut(res.predict(), 5)).mean()
    np.testing.assert_allclose(report.fifths["predicted"], fifths, rtol=0.03)
    assert report.frame["ci_lower"].item() < 1 < report.frame["ci_upper"].item()
    assert "allow for that" in " ".join(str(res.subgroups(res.predict())).split())
    assert "allow for that" not in " ".join(str(res.subgroups(people["x0"] + 1)).split())


def test_a_null_result_shows_no_range_of_benefits():
    res = quick(coin_toss(0, binary=True), "y ~ a + b + c | w")
    lead = res.summary().lead[0]
    assert "No variation in the odds ratio" in lead
    assert lead.count(" to ") == 1
    assert "only with" not in lead
    assert "Centile" not in str(res.summary())
