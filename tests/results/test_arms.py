"""Several arms in one fit."""

import pickle
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import ndtr

from benchmarks.designs import three_arms
from cmcstats import CMCError, conformal_meta
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import Learner
from tests.conftest import binomial_margin, covered, fit_once, quick

FORMULA = "y ~ a + b | arm"


def fit(people, formula=FORMULA, **options):
    return quick(people, formula, **{"control": 0, "trial": True, "propensity": None} | options)


@pytest.fixture(scope="module")
def people():
    return three_arms(2400, np.random.default_rng(0))


@pytest.fixture(scope="module")
def arms(people):
    return fit_once(FORMULA, people, control=0, adaptive=False)


@pytest.fixture(scope="module")
def trial():
    return three_arms(1500, np.random.default_rng(1), randomised=True)


def test_every_comparison_is_right_for_everyone(people, arms):
    assert (abs(arms.params - [1, 2]) < 3 * arms.bse).all()
    np.testing.assert_allclose(arms.adjusted_pvalues, 2 * arms.pvalues)
    effects = arms.predict()
    assert (effects[1] - 1).abs().max() < 0.2
    assert (effects[2] - 2 - people["a"]).std() < 0.2
    np.testing.assert_allclose(effects.mean()[1:], arms.params)
    for treated, control in (2, 0), (2, 1), (0, 1):
        pair, truth = arms.contrast(treated, control), people[f"y{treated}"] - people[f"y{control}"]
        np.testing.assert_allclose(pair.predict(), effects[treated] - effects[control], atol=1e-12)
        assert pair.params["ATE"] == pytest.approx(pair.predict().mean())
        inside = covered(pair.interval(alpha=0.1), truth)
        assert inside == pytest.approx(0.9, abs=binomial_margin(0.9, len(people)))
        among_treated = truth[people["arm"] == treated].mean()
        assert abs(pair.params["ATT"] - among_treated) < 3 * pair.bse["ATT"]
    assert arms.balance().frame["smd_after"].max() < 0.1 < arms.balance().frame["smd_before"].min()


def test_a_contrast_trains_nothing_and_survives_a_pickle(people, arms):
    new, loaded = people[:5].assign(a=0.123), pickle.loads(pickle.dumps(arms))
    with (
        patch.object(Learner, "fit_rows", side_effect=AssertionError),
        patch.object(Blend, "_fit_fold", side_effect=AssertionError),
    ):
        pair = loaded.contrast(1, 2)
        pair.summary()
    np.testing.assert_allclose(pair.predict(new), arms.predict(new)[1] - arms.predict(new)[2])
    known = pair.get_prediction(observed=True).mean().notna()
    assert known.equals((people["arm"] > 0).rename("mean"))


def test_the_chance_of_being_best_is_the_true_one(people, arms):
    chances = arms.prob_best(people[:300], prefer="higher")
    means = np.column_stack([np.zeros(300), np.ones(300), 2 + people["a"][:300]])
    z = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    gaps = means[:, 2, None, None] - means[:, :2, None]
    assert np.abs(chances[2] - ndtr(gaps + z).prod(axis=1).mean(axis=1)).mean() < 0.03
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert arms.prob_best(people[:300], prefer="lower")[0].mean() > 0.6


def test_tied_arms_share_the_chance(trial):
    arms = fit(trial, "I(y > 1) ~ 1 | arm")
    p, q, r = arms.means()["estimate"]
    alone = p * ((1 - q) * (1 - r) + (q * (1 - r) + r * (1 - q)) / 2 + q * r / 3)
    expected = alone + (1 - p) * (1 - q) * (1 - r) / 3
    assert arms.prob_best(prefer="higher")[0].iloc[0] == pytest.approx(expected, abs=0.005)


def test_the_joint_test_and_the_adjustment_match_statsmodels_and_scipy():
    people = three_arms(1500, np.random.default_rng(2), randomised=True, effects=[0, 0.1, 0.25])
    arms = fit(people, "y ~ 1 | arm")
    assert arms.pvalue == pytest.approx(
        smf.ols("y ~ C(arm)", people).fit(cov_type="HC2").f_pvalue, rel=0.1
    )
    control, *others = (part["y"] for _, part in people.groupby("arm"))
    pooled = stats.dunnett(*others, control=control, random_state=0)
    critical = (pooled.confidence_interval().high / pooled.statistic) / (
        arms.params / pooled.statistic
    )
    theirs = (critical - 1) * pooled.statistic
    ours = (arms.conf_int(adjusted=True)[1] - arms.params) / arms.bse
    np.testing.assert_allclose(ours, theirs, atol=0.02)
    assert (arms.adjusted_pvalues > arms.pvalues).all()
    assert (arms.adjusted_pvalues <= 2 * arms.pvalues).all()


@pytest.mark.parametrize(
    "options",
    [{"learner": "S", "estimator": None}, {"learner": "auto"}, {"learner": "X", "modifiers": "a"}],
    ids=lambda options: options["learner"],
)
def test_every_learner(trial, options):
    effects = fit(trial, **options).predict(trial.assign(b=trial["b"] + 1e-6))
    assert (effects[2] - 2 - trial["a"]).std() < 0.25
    assert effects[1].std() < 0.15


@pytest.mark.parametrize("options", [{}, {"learner": "X", "modifiers": "a"}], ids=["T", "X"])
@pytest.mark.parametrize("outcome", ["I({} > 1)", "I({}.clip(0).round())"])
def test_events_and_counts(trial, outcome, options):
    arms = fit(trial, outcome.format("y") + " ~ a + b | arm", **options)
    values = trial[["y0", "y1", "y2"]]
    values = 1.0 * (values > 1) if ">" in outcome else values.clip(0).round()
    means = arms.means()
    assert (abs(means["estimate"] - values.mean().to_numpy()) < 3 * means["std_err"]).all()
    chances = arms.contrast(2, 1).get_prediction().summary_frame()["p_positive"]
    for rows in trial["a"] > 0, trial["a"] < 0:
        assert chances[rows].mean() == pytest.approx(
            (values["y2"] > values["y1"])[rows].mean(), abs=0.08
        )
    controls = [arms.contrast(arm).get_prediction(which="control").mean() for arm in (1, 2)]
    pd.testing.assert_series_equal(*controls)


@pytest.mark.parametrize("options", [{}, {"learner": "X", "modifiers": "a"}], ids=["T", "X"])
def test_a_censored_time(trial, options):
    times, exit_hazards = np.exp(trial[["y", "y0", "y1", "y2"]] / 2), 6 * np.linspace(0, 1, 1500)
    people = trial.assign(
        time=np.minimum(times["y"], exit_hazards), status=times["y"] <= exit_hazards
    )
    arms = fit(people, "Surv(time, status) ~ a + b | arm", horizon=2, **options)
    for scale, values in ("risk", times <= 2), ("time", times.clip(upper=2.0)):
        means = arms.with_scale(scale).means()
        assert (abs(means["estimate"] - values.mean()[1:].to_numpy()) < 3 * means["std_err"]).all()
    pair, gains = arms.with_scale("time").contrast(2, 1), values["y2"] - values["y1"]
    assert np.corrcoef(pair.predict(), gains)[0, 1] > 0.15
    assert 0.87 < covered(pair.interval(alpha=0.1), gains) < 0.97
    at_horizon = arms.curves(2).frame["estimate"]
    np.testing.assert_allclose(at_horizon, [*arms.means()["estimate"], *arms.params])
    np.testing.assert_allclose(
        pair.curves(1).frame["estimate"][:2], arms.curves(1).frame["estimate"][1:3]
    )
    assert pair.coverage(people[people["arm"] > 0], alpha=0.2).frame["coverage"].min() > 0.75


def test_named_arms_reach_the_report_as_text(trial, tmp_path):
    people = trial.assign(arm=trial["arm"].map({0: "none", 1: "<b>low", 2: "high"}))
    arms = fit(people, control="none", propensity={"none": 0.33, "<b>low": 0.33, "high": 0.33})
    assert list(arms.params.index) == ["<b>low", "high"]
    arms.report(tmp_path / "study.html")
    page = (tmp_path / "study.html").read_text("utf-8")
    assert "&lt;b&gt;low" in page
    assert "<b>low" not in page
    assert "Dunnett" in page
    with pytest.raises(AttributeError, match=r"contrast\(treated\).subgroups"):
        arms.subgroups("a")
    with pytest.raises(CMCError, match="'medium' is not among the arms"):
        arms.contrast("medium")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda p: p["arm"].mask(p.index < 6, 3), {}, "arm arm = 3 has 6 people"),
        (lambda p: p["a"].round(1).abs(), {}, "Pass dose=True, cut it"),
        (lambda p: p["arm"].mask(p.index < 50, 99), {}, "'99' looks like a missing value"),
        (lambda p: p["arm"], {"control": None, "treated": 1}, "Give control= alone"),
        (lambda p: p["arm"], {"folds": "split"}, "compare two arms"),
        (lambda p: p["arm"], {"propensity": 0.5}, "must sum to 1 over the 3 arms"),
        (lambda p: p["arm"], {"propensity": "a"}, "One column cannot give"),
        (lambda p: p["arm"], {"propensity": {0: 0.5, 1: 0.5}}, "must have the arms"),
    ],
)
def test_refusals(trial, change, options, message):
    with pytest.raises(CMCError, match=message):
        fit(trial.assign(arm=change(trial)), **options)


def test_the_interval_methods_refuse_several_arms(trial):
    with pytest.raises(CMCError, match="compare two arms"):
        conformal_meta(FORMULA, trial, control=0)
