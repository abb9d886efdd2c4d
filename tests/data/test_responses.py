"""The treatment and the outcome, as people code them."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from cmcstats import CMC, CMCError, CMCWarning, conformal_meta, weighted_conformal
from tests.conftest import FORMULA, assert_same, fit_once, quick

CODINGS = {
    "float": lambda w: w.astype(float),
    "bool": lambda w: w.astype(bool),
    "nullable": lambda w: w.astype("Int8"),
    "nullable bool": lambda w: w.astype("boolean"),
    "object bool": lambda w: w.astype(bool).astype(object),
    "category": lambda w: w.astype("category"),
    "unused level": lambda w: w.astype(pd.CategoricalDtype([2, 1, 0])),
    "digits": lambda w: w.astype(str),
    "decimal digits": lambda w: w.astype(float).astype(str),
    "yes/no": lambda w: w.map({0: "No", 1: "YES"}),
    "true/false": lambda w: w.map({0: "false", 1: "True"}).astype("category"),
    "mixed spellings": lambda w: w.map({0: "no", 1: "Yes"}).mask(
        (w == 1) & (w.index % 2 == 0), "yes "
    ),
}


@pytest.mark.parametrize("coding", CODINGS)
def test_codings_of_the_treatment_agree(df, clean, coding):
    df["w"] = CODINGS[coding](df["w"])
    res = quick(df)
    assert_same(res, clean)
    assert res.coverage(df).frame["n"].sum() == 4 * len(df)


@pytest.mark.parametrize("coding", CODINGS)
def test_codings_of_a_binary_outcome_agree(df, coding):
    events = (df["y"] > 7).astype(int)
    assert_same(quick(df.assign(y=CODINGS[coding](events))), quick(df.assign(y=events)))


@pytest.mark.parametrize("levels", [(1, 2), ("placebo", "drug")])
def test_other_levels_need_treated(df, clean, levels):
    df["w"] = df["w"].map(dict(enumerate(levels)))
    with pytest.raises(CMCError, match=rf"'{levels[1]}'.*treated="):
        quick(df)
    assert_same(quick(df, control=levels[0]), clean)
    res = quick(df, treated=levels[1])
    assert_same(res, clean)
    assert re.search(rf"{levels[1]} \(treated\) against (w = )?{levels[0]} \(c", str(res.summary()))


def test_swapping_the_arms_negates_the_crude_effect(df):
    rows = [quick(df, treated=level).summary().tables[1].rows[0] for level in (0, 1)]
    assert float(rows[0][1].split()[0]) == -float(rows[1][1].split()[0]) != 0


def test_absent_or_lone_levels_are_reported_with_counts(df):
    with pytest.raises(CMCError, match=rf"'1' \({df['w'].sum()} rows\).*treated='drug'"):
        quick(df, treated="drug")
    with pytest.raises(CMCError, match="only the level '1'"):
        quick(df, subset=df["w"] == 1)
    with pytest.raises(CMCError, match="must differ"):
        quick(df, treated=1, control=True)


def test_three_levels_need_both_options(df):
    df.loc[:19, "w"] = 9
    for options in ({}, {"treated": 1}):
        with pytest.raises(CMCError, match=r"'9' \(20 rows\).*control="):
            quick(df, **options)
    res = quick(df, treated=1, control=0)
    assert_same(res, quick(df[20:]))
    assert "20 in other arms" in str(res.summary())


def test_spellings_of_named_arms_are_shown(df):
    df["w"] = df["w"].map({0: "placebo", 1: "drug"}).mask(df.index == 0, "Drug")
    with pytest.raises(CMCError, match="'Drug', 'drug'"):
        quick(df, treated="drug")


def test_a_missing_dose_is_no_control(df):
    df["dose"] = (10.0 * df["w"]).mask(df.index < 9)
    res = quick(df, "y ~ age + site | I(dose > 0)")
    assert_same(res, quick(df[9:]))
    assert "missing dose (9)" in str(res.summary())


def test_a_median_split_is_not_recomputed_on_new_data(df):
    res = quick(df.assign(dose=np.arange(300) % 17), "y ~ age | I(dose > dose.median())")
    with pytest.raises(CMCError, match="depends on the other rows"):
        res.coverage(df.assign(dose=1))


@pytest.mark.parametrize("levels", [("alive", "dead"), (2, 1)])
def test_other_outcome_levels_need_event(df, levels):
    events = (df["y"] > 7).astype(int)
    named = df.assign(y=events.map(dict(enumerate(levels))))
    with pytest.raises(CMCError, match="event="):
        quick(named)
    assert_same(quick(named, event=levels[1]), quick(df.assign(y=events)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: 0 * y + 3, "constant"),
        (lambda y: y.mask(y.index == 0, np.inf), "'y' has 1 infinite"),
        (lambda y: pd.cut(y, 3, labels=["low", "mid", "high"], ordered=False), "must be a number"),
        (lambda y: (y > 7).astype(int).mask(y.index < 3, 9), "code for a missing value"),
        (lambda y: y.astype(str).mask(y.index == 0, "refused"), "'refused'"),
    ],
)
def test_unusable_outcomes_are_refused(df, change, message):
    with pytest.raises(CMCError, match=message):
        quick(df.assign(y=change(df["y"])))


def test_a_classifier_gives_risks_and_refuses_numbers(df):
    with pytest.raises(CMCError, match="classifier"):
        quick(df, estimator=LogisticRegression())
    df["y"] = df["y"] > 7
    for estimator in (LogisticRegression(), LinearRegression()):
        risks = quick(df, estimator=estimator).get_prediction(which="treated").mean()
        assert risks.between(0, 1, "neither").all()
        assert risks.nunique() > 50


@pytest.mark.parametrize("method", [conformal_meta, weighted_conformal])
def test_interval_methods_refuse_a_binary_outcome(df, method):
    with pytest.raises(CMCError, match=r"binary.*cmc\(\)"):
        method(FORMULA, df.assign(y=df["y"] > 7))


@pytest.mark.parametrize("values", [[1, 2, 2, 1, 9], [0, 1, 0, 1, 7, 9], [0, 1] * 20 + [-1]])
def test_survey_codes_are_no_continuous_outcome(df, values):
    with pytest.raises(CMCError, match="code for a missing value"):
        quick(df.assign(y=np.resize(values, 300)))


def test_a_computed_outcome_checks_its_labels_in_new_data(df):
    df["status"] = np.where(df["y"] > 7, "dead", "alive")
    res = quick(df, "I(status == 'dead') ~ age | w")
    with pytest.raises(CMCError, match="'status' has the level"):
        res.coverage(df.assign(status=df["status"].str.title()))


def test_one_wild_outcome_is_named_and_moves_nobody(df):
    with pytest.warns(CMCWarning, match="One outcome, 9876"):
        spoilt = fit_once(FORMULA, df.assign(y=df["y"].mask(df.index == 0, 9876)))
    assert np.abs(spoilt.predict(df) - fit_once(FORMULA, df).predict(df)).mean() < 0.5


def test_a_propensity_for_the_wrong_arm_is_noticed(df, recwarn):
    df["e"] = 1 / (1 + np.exp((55 - df["age"]) / 8))
    df["w"] = np.random.default_rng(0).random(300) < df["e"]
    quick(df, propensity="e")
    assert not [w for w in recwarn if "does not match" in str(w.message)]
    for options in ({"propensity": "e", "treated": 0}, {"propensity": 0.1}):
        with pytest.warns(CMCWarning, match="does not match"):
            quick(df, **options)


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_a_covariate_that_nearly_gives_the_outcome_away_is_named(df):
    noise = np.random.default_rng(1).normal(0, 0.2, len(df))
    with pytest.warns(CMCWarning, match="almost perfectly, 'afterwards'"):
        quick(df.assign(afterwards=2 * df["y"] + noise), "y ~ . | w")


@pytest.mark.parametrize(
    ("outcome", "copy"),
    [
        ("y", lambda df: (2.2 * df["y"]).round()),
        ("y", lambda df: -np.log(df["y"]).mask(df.index < 9)),
        ("y", lambda df: df["y"] + df["age"]),
        ("I(y > 7)", lambda df: df["y"] * 1000),
        ("I(y > 7)", lambda df: pd.cut(df["y"], [0, 7, 8, 20], labels=["none", "mild", "bad"])),
    ],
)
def test_the_outcome_under_another_name_is_refused(df, outcome, copy):
    with pytest.raises(CMCError, match=r"follows exactly from.*'again"):
        quick(df.assign(again=copy(df)), f"{outcome} ~ age + again | w", missing="impute")


@pytest.mark.filterwarnings("ignore:The covariates predict the")
def test_strong_but_honest_covariates_pass(df):
    before = df["y"] - 2 * df["w"] + np.random.default_rng(1).normal(0, 0.02, len(df))
    assert quick(df.assign(before=before), "y ~ before | w").params["ATE"] == pytest.approx(2, 0.01)
    ever = df.assign(then=df.index < 150, now=df.index < 153)
    assert quick(ever, "now ~ age + then | w").nobs == len(df)
    # Everyone with this flag has the event, but so do others.
    flagged = df.assign(event=df["y"] > 7, terminal=df["y"] > 9)
    assert quick(flagged, "event ~ age + terminal | w").nobs == len(df)


def test_a_rare_exposure_with_a_large_risk_difference_fits_quietly():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"w": np.arange(10_000) < 143, "x": rng.standard_normal(10_000)})
    people["y"] = rng.random(10_000) < np.where(people["w"], 0.3, 0.002)
    crude = people.groupby("w")["y"].mean().diff().iloc[1]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for formula in ("y ~ 1 | w", "y ~ x | w"):
            res = quick(people, formula, propensity=0.0143)
            assert res.predict().mean() == pytest.approx(crude, abs=0.005)


def test_the_summary_lists_every_column_that_a_dot_brought_in(df):
    names = [f"measurement_{number}" for number in range(12)]
    df[names] = np.random.default_rng(1).standard_normal((len(df), 12))
    printed = str(quick(df, "y ~ . | w").summary())
    assert all(re.search(rf"{name}\b", printed) for name in names)


def test_scores_that_were_sorted_as_text_get_their_numeric_order(df):
    scores = (2 * df["y"] - 8).round().clip(0, 10).astype(int)
    text = df.assign(y=pd.Categorical(scores.astype(str), ordered=True))
    numeric = df.assign(y=pd.Categorical(scores, ordered=True))
    for outcome, same in (("y", "y"), ("I(y >= '5')", "I(y >= 5)")):
        model = CMC.from_formula(f"{outcome} ~ age | w", text)
        expected = CMC.from_formula(f"{same} ~ age | w", numeric)
        np.testing.assert_array_equal(model.endog, expected.endog)
    grades = df.assign(y=pd.Categorical("Grade " + scores.astype(str), ordered=True))
    with pytest.raises(CMCError, match=r"order of text.*'Grade 1', 'Grade 10'"):
        quick(grades)


def test_an_order_that_was_chosen_is_kept(df):
    df["y"] = pd.Categorical(df.index % 3 + 1, [2, 3, 1], ordered=True)
    np.testing.assert_array_equal(CMC.from_formula(FORMULA, df).endog, df["y"].cat.codes + 1)
