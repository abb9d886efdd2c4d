"""A model, judged on other people."""

import pickle
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import logit
from sklearn.metrics import brier_score_loss, roc_auc_score

from cmcstats import CMCError, cmc
from cmcstats.data.sampling import Sampling
from cmcstats.estimation.performance import Predicted
from tests.conftest import binomial_margin
from tests.sharing import cases as kinds
from tests.validation.cases import TRIAL, fitted, people, saved, through_file

THERE = people(1200, 1)
FEW = people(200, 2)


@cache
def checked(outcome):
    return saved(outcome).validate(THERE, prefer="lower", propensity=0.5, repeats=1)


def holds(row, truth):
    return abs(row["estimate"] - truth) < 3 * row["std_err"]


def test_the_effect_matches_a_cmc_fit_and_a_regression():
    check = checked("y")
    own = cmc("y ~ a + b + site | w", THERE, propensity=0.5, repeats=1)
    observed = check.frame.loc["observed"]
    assert observed["estimate"] == pytest.approx(own.params["ATE"], abs=0.1 * own.bse["ATE"])
    assert observed["std_err"] == pytest.approx(own.bse["ATE"], rel=0.03)

    predicted = saved().predict(THERE)
    assert check.frame.loc["predicted", "estimate"] == pytest.approx(predicted.mean())
    plain = smf.ols("y ~ a + w * predicted", THERE.assign(predicted=predicted)).fit()
    slope = check.frame.loc["slope"]
    assert slope["estimate"] == pytest.approx(plain.params["w:predicted"], abs=0.03)
    assert slope["std_err"] == pytest.approx(plain.bse["w:predicted"], rel=0.15)
    assert check.verdict == "The predicted effects hold up in these people."


def test_each_arms_risks_match_scikit_learn_and_statsmodels():
    arms = checked("event").arms
    for code, name in enumerate(["control", "treated"]):
        own = THERE[THERE["w"] == code]
        risks = saved("event").get_prediction(own, which=name).mean()
        logistic = sm.Logit(own["event"], sm.add_constant(logit(risks))).fit(disp=0, cov_type="HC0")
        found = arms.loc[name]
        expected = [roc_auc_score(own["event"], risks), brier_score_loss(own["event"], risks)]
        np.testing.assert_allclose(found["estimate"][["c", "brier"]], expected, atol=1e-3)
        slope = logistic.params.iloc[1], logistic.bse.iloc[1]
        np.testing.assert_allclose(found.loc["slope", ["estimate", "std_err"]], slope, rtol=0.03)
        assert holds(found.loc["observed_over_expected"], own["event"].mean() / risks.mean())


def test_each_arms_measurements_match_their_definitions():
    own = THERE[THERE["w"] == 1]
    frame = saved().get_prediction(own, which="treated").summary_frame()
    errors = frame["mean"] - own["y"]
    found = checked("y").arms.loc["treated"]
    assert holds(found.loc["bias"], errors.mean())
    r_squared = 1 - np.mean(errors**2) / own["y"].var(ddof=0)
    assert found["estimate"]["r2"] == pytest.approx(r_squared, abs=1e-3)
    ends = saved().get_prediction(own, which="treated").interval()
    inside = own["y"].between(ends["lower"], ends["upper"]).mean()
    assert found["estimate"]["coverage"] == pytest.approx(inside, abs=2e-3)


def test_weighted_measures_cover_their_truth():
    rng = np.random.default_rng(0)

    def measures(n):
        risks = rng.uniform(0.05, 0.7, n)
        chance = 0.2 + risks
        weights = (rng.random(n) < chance) / chance
        each = Predicted(risks, 1.0 * (rng.random(n) < risks), weights, Sampling(n), is_risk=True)
        return each.slope(), each.concordance(), each.brier(), each.r_squared()

    truths = np.array([each.value for each in measures(200_000)])
    ends = np.array([[each.interval(0.05) for each in measures(500)] for _ in range(300)])
    cover = np.mean((ends[..., 0] < truths) & (truths < ends[..., 1]), axis=0)
    assert np.abs(cover - 0.95).max() < binomial_margin(0.95, 300)


def test_the_decision_curve_is_the_true_net_benefit():
    check = saved().validate(THERE, prefer="higher", **TRIAL)
    predicted = saved().predict(THERE)
    for threshold, row in check.decision_curve.iloc[::4].iterrows():
        truth = np.mean((predicted > threshold) * (THERE["effect"] - threshold))
        assert abs(row["rule"] - truth) <= 0.8 * (row["ci_upper"] - row["ci_lower"]) + 1e-3
        assert row["share_treated"] == pytest.approx(np.mean(predicted > threshold))
        assert row["everyone"] == pytest.approx(
            check.frame["estimate"]["observed"] - threshold, abs=0.01
        )


@pytest.mark.parametrize(
    ("slope", "words"),
    [(0.5, "real, but it overstates"), (-1, "gain most, gain least"), (0, "may be only noise")],
)
def test_a_wrong_model_is_caught(slope, words):
    check = saved().validate(people(1000, 3, slope=slope), **TRIAL)
    assert check.verdict == "The predicted effects do not hold in these people."
    assert words in " ".join(str(check).split())
    assert holds(check.frame.loc["slope"], slope)


def test_few_people_cannot_tell():
    check = saved("event").validate(people(60, 4), **TRIAL)
    assert "too few people to tell" in check.verdict
    assert check.decision_curve is None


def test_confounders_adjust_for_what_the_model_lacks():
    cohort = people(1000, 5, confounding=0.6)
    naive, adjusted = (
        saved().validate(cohort, confounders=terms, repeats=1).frame.loc["observed"]
        for terms in (None, "hidden")
    )
    assert holds(adjusted, cohort["effect"].mean())
    assert not holds(naive, cohort["effect"].mean())


def test_the_design_reaches_the_new_data():
    cohort = people(600, 6)
    cohort = cohort.assign(clinic=np.arange(600) // 10, weight=np.where(cohort["b"] > 0, 4, 1))
    cohort["y"] += 2 * cohort["w"] * np.random.default_rng(0).standard_normal(60).repeat(10)
    plain, weighted, clustered, some = (
        saved().validate(cohort, **TRIAL, **design).frame
        for design in ({}, {"weights": "weight"}, {"groups": "clinic"}, {"subset": cohort["b"] > 0})
    )
    predicted = saved().predict(cohort)
    by_weight = np.average(predicted, weights=cohort["weight"])
    assert weighted["estimate"]["predicted"] == pytest.approx(by_weight)
    assert some["estimate"]["predicted"] == pytest.approx(predicted[cohort["b"] > 0].mean())
    assert clustered["std_err"]["observed"] > 1.5 * plain["std_err"]["observed"]


def test_gaps_are_imputed_or_refused():
    cohort = people(400, 7)
    gappy = cohort.assign(a=cohort["a"].mask(cohort.index % 5 == 0))
    with pytest.raises(CMCError, match="missing"):
        saved().validate(gappy, missing="raise", **TRIAL)
    imputed = saved().validate(gappy, missing="multiple", trial=True, repeats=2)
    assert "on 400 other people" in " ".join(str(imputed).split())
    assert holds(imputed.frame.loc["slope"], 1)


def test_a_fit_and_its_file_agree_whatever_the_order_or_typing():
    typed = FEW.assign(site=FEW["site"] + " ", a=FEW["a"].map(repr))[::-1]
    first = fitted().validate(FEW, **TRIAL)
    second = pickle.loads(pickle.dumps(saved().validate(typed, **TRIAL)))
    pd.testing.assert_frame_equal(first.frame, second.frame, atol=1e-6)
    pd.testing.assert_frame_equal(first.arms, second.arms, atol=1e-6)


def test_the_fits_own_people_are_judged_as_held_out():
    check = fitted().validate()
    assert str(check).lstrip().startswith("Internal validation")
    assert check.frame["estimate"]["observed"] == pytest.approx(fitted().params["ATE"])
    with pytest.raises(CMCError, match=r"fit|own"):
        fitted().validate(people(1500, 0), **TRIAL)
    with pytest.raises(CMCError, match="for new data"):
        fitted().validate(trial=True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda df: df.drop(columns="b"), "'b'"),
        (lambda df: df.drop(columns="y"), "'y'"),
        (lambda df: df.assign(w=1), "Nobody in the new data has w = "),
        (lambda df: df.assign(site=df["site"].replace("East", "West")), "West.*Recode"),
    ],
)
def test_data_that_cannot_judge_the_model_are_refused(change, words):
    with pytest.raises(CMCError, match=words):
        saved().validate(change(FEW), **TRIAL)


def test_options_of_the_model_and_short_follow_up_are_refused():
    with pytest.raises(CMCError, match="The model sets that"):
        saved().validate(FEW, learner="S")
    short = kinds.NEW.assign(cause=kinds.NEW["cause"] * (kinds.NEW["time"] < 1))
    with pytest.raises(CMCError, match="not followed to the model's horizon"):
        kinds.frozen("censored").validate(short.assign(time=short["time"].clip(upper=1)))


@pytest.mark.filterwarnings("ignore::cmcstats.CMCWarning")
@pytest.mark.parametrize("kind", ["cost", "ordered", "competing", "arms"])
def test_every_kind_of_file_passes_on_people_like_its_own(kind):
    model = kinds.frozen(kind)
    check = model.validate(kinds.people(500, 8), prefer="lower", missing="drop", repeats=1)
    frame = check.frame.reset_index()
    observed, predicted = (frame[frame["measure"] == row] for row in ("observed", "predicted"))
    gaps = observed["estimate"].to_numpy() - predicted["estimate"].to_numpy()
    assert len(gaps) == len(model.levels) - 1
    assert np.all(np.abs(gaps) < 4.5 * observed["std_err"])
    assert check.arms.index.get_level_values("arm").nunique() == len(model.levels)


def test_a_file_knows_the_cohorts_that_made_it():
    with pytest.raises(CMCError, match="these very people"):
        saved().validate(people(1500, 0)[::-1], **TRIAL)
    local = through_file(saved().update(FEW, **TRIAL))
    with pytest.raises(CMCError, match="these very people"):
        local.validate(FEW, **TRIAL)


def test_other_units_are_named():
    with pytest.raises(CMCError, match="'a' lies beyond the range"):
        saved().validate(FEW.assign(a=FEW["a"] / 10 + 4.5), **TRIAL)
    check = saved().validate(FEW.assign(y=FEW["y"] + 10), **TRIAL)
    assert "have its units and coding" in " ".join(str(check).split())
    card = " ".join(str(saved().with_validation(check).summary()).split())
    assert "too low with w = 0" in card
    assert "intervals hold only 0% with w = 0" in card


@pytest.mark.filterwarnings("ignore::cmcstats.CMCWarning")
def test_time_free_of_the_event_is_validated_too():
    check = kinds.frozen("censored").with_scale("time").validate(kinds.people(500, 8), repeats=1)
    assert holds(check.frame.loc["observed"], check.frame["estimate"]["predicted"])


def test_case_mix_compares_the_two_cohorts():
    older = FEW.assign(a=FEW["a"] + 2)
    row = saved().validate(older, **TRIAL).case_mix.set_index("variable").loc["a"]
    assert row["new"] == pytest.approx(older["a"].mean())
    assert row["smd"] == pytest.approx(2, abs=0.3)
    assert row["n_beyond"] > 0


def test_the_report_covers_tripod(tmp_path):
    check = checked("event")
    assert len(check.plot().axes) == 3
    check.report(tmp_path / "check.docx")
    with zipfile.ZipFile(tmp_path / "check.docx") as word:
        text = word.read("word/document.xml").decode()
        assert sum("media/" in name for name in word.namelist()) == 3
    for words in check.verdict, "TRIPOD+AI", "C statistic", "Case mix", "Net benefit":
        assert words in text


def test_the_card_records_only_its_own_validation(tmp_path):
    model = through_file(saved().with_validation(checked("y")))
    assert "validated on 1,200 other people" in " ".join(str(model.summary()).split())
    model.calculator(tmp_path / "page.html", prefer="higher")
    assert "validated on 1,200 other people" in (tmp_path / "page.html").read_text()
    with pytest.raises(CMCError, match="this very model"):
        saved().with_validation(checked("event"))
