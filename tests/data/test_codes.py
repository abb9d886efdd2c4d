"""Numbers that stand for a missing value, in every role, and real numbers that look like them."""

import re

import numpy as np
import pandas as pd
import pytest

from cmcstats import CMC, CMCError
from cmcstats.data.read.codes import missing_levels
from tests.conftest import FORMULA, make_cohort, quick


def spoilt(df, name, code, count=1):
    return df.assign(**{name: df[name].mask(df.index < count, code)})


@pytest.fixture(scope="module")
def fit_on_bmi():
    people = make_cohort()
    return quick(people.assign(bmi=people["age"] / 4 + 15), "y ~ bmi | w")


@pytest.mark.parametrize("count", [1, 2, 60])
@pytest.mark.parametrize("code", [99, 999, 9999, 888, -9, -99, 999.9])
def test_a_code_is_refused_in_every_role(df, clean, fit_on_bmi, code, count):
    df = df.assign(bmi=df["age"] / 4 + 15, k=1 + df["age"] / 40, ward=df.index % 30 + 1)
    calls = {
        "y": quick,
        "bmi": lambda data: quick(data, "y ~ np.abs(bmi) | w"),
        "ward": lambda data: quick(data, groups="ward"),
        "k": lambda data: quick(data, weights="k"),
    }
    cases = [
        *calls.items(),
        ("bmi", lambda data: quick(data, "y ~ site | I(bmi > 28)")),
        ("bmi", lambda data: clean.subgroups(data["bmi"])),
        ("bmi", fit_on_bmi.predict),
        ("y", clean.coverage),
    ]
    for name, call in cases:
        with pytest.raises(CMCError, match=f"'{name}' has the value '{code}'.*NaN"):
            call(spoilt(df, name, code, count))


def test_new_data_are_judged_by_the_fit_and_not_by_their_company(df, clean):
    for people in (df[:1], df):
        with pytest.raises(CMCError, match="'999'"):
            clean.predict(people.assign(age=999))


def test_a_real_value_can_be_vouched_for(df):
    df = spoilt(df, "age", 999, 30)
    with pytest.raises(CMCError, match=r"write I\(age\)"):
        quick(df)
    assert quick(df, "y ~ I(age) | w").predict(df).notna().all()
    assert quick(df, "I(age) ~ site | w").nobs == len(df)
    assert quick(df, "y ~ I(age == 999) | w").nobs == len(df)


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_values_are_no_codes(df, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "age": (rng.normal(65, 12, 300).round().clip(18, 95), 99),
        "cost": (rng.lognormal(6, 1, 300).round(), 999),
        "change": (rng.normal(0, 3, 300).round(), -9),
        "pressure": (rng.normal(130, 15, 300).round(), 88),
        "saturation": (rng.integers(88, 99, 300), 99),
        "scale": (rng.integers(0, 2, 300), -1),
    }
    for name, (values, real) in columns.items():
        df = spoilt(df.assign(**{name: values}), name, real)
    assert quick(df, FORMULA.replace("age", " + ".join(columns))).nobs == len(df)


@pytest.mark.parametrize("codes", [[9999, 7777, 5555], [999, 888, 666], [9999, 9999, 9995]])
def test_one_code_does_not_hide_another(df, codes):
    df.loc[:2, "y"] = codes
    with pytest.raises(CMCError, match="in 3 of 300 rows"):
        quick(df)


def test_a_long_code_is_known_after_single_precision_rounded_it(df):
    with pytest.raises(CMCError, match="looks like a code"):
        quick(spoilt(df, "y", 99_999_999).astype({"y": "float32"}))


def test_truths_thresholds_and_named_series_are_checked(df, clean):
    coded = spoilt(df, "age", 999, 3)["age"]
    for call in (
        clean.get_prediction(df).prob_above,
        clean.subgroups,
        lambda truth: clean.coverage(truth=truth),
    ):
        with pytest.raises(CMCError, match="'999' in 3 of"):
            call(coded)
    ends = clean.get_prediction(df[:2]).prob_above(pd.Series([np.inf, -np.inf]))
    assert ends.tolist() == [0, 1]


@pytest.mark.parametrize("values", [range(93, 100), range(97, 102), [25, 50, 75, 88]])
def test_the_end_of_a_scale_is_no_code(df, values):
    assert quick(df.assign(age=np.resize(values, 300))).nobs == len(df)


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_an_old_new_patient_is_no_code(df):
    res = quick(df.assign(age=45 + df["age"] / 4 + 0.1))
    assert res.predict({"age": [77, 78], "site": "East"}).notna().all()


@pytest.mark.parametrize("word", ["Unknown", "[Not Available]", "Not Reported", "not_evaluated"])
def test_a_word_for_missing_is_refused_wherever_it_would_be_an_answer(df, word):
    def labelled(*levels):
        return pd.Series(np.resize(levels, 300)).mask(df.index % 15 == 0, word)

    grades = ["mild", "moderate", "severe"]
    df = df.assign(
        status=labelled("Alive", "Dead"),
        arm=labelled("drug", "placebo"),
        grade=pd.Categorical(labelled(*grades), [*grades, word], ordered=True),
    )
    for formula, options in (
        ("Surv(age, status) ~ 1 | w", {"event": "Dead", "censored": "Alive", "horizon": 60}),
        ("Surv(age, status == 'Dead') ~ 1 | w", {"horizon": 60}),
        ("I(status == 'Dead') ~ 1 | w", {}),
        ("grade ~ 1 | w", {}),
        ("y ~ 1 | arm", {"control": "placebo"}),
        ("y ~ 1 | I(arm == 'drug')", {}),
    ):
        with pytest.raises(CMCError, match=rf"{re.escape(word)}.*missing value.*NaN"):
            CMC.from_formula(formula, df, **options)
        model = CMC.from_formula(formula, df.mask(df == word), **options)
        assert model._cohort.study.seen.sum() == 280
    assert len(CMC.from_formula("y ~ status + grade | w", df).endog) == 300


def test_a_survey_code_is_no_answer_in_a_term(df):
    df["smoker"] = np.resize([1, 2, 1, 2, 1, 2, 9], 300)
    with pytest.raises(CMCError, match=r"'smoker' has '9' in 42 rows.*I\(smoker\)"):
        quick(df, "y ~ age | I(smoker == 1)")
    for term in ("I(I(smoker) == 1)", "I(smoker.isin([1, 9]))"):
        assert len(CMC.from_formula(f"y ~ age | {term}", df).endog) == 300


@pytest.mark.parametrize(
    ("levels", "codes"),
    [
        ([0, 1, 9], ["9"]),
        ([1, 2, 3, 4, 5, 8, 9], ["8", "9"]),
        (["alive", "dead", 9], ["9"]),
        ([0, 1, 2, 4, 8], []),
        ([0, 8], []),
        (range(11), []),
        ([7, 8, 9], []),
        ([-1, 0, 1], []),
        (["Not given", "Not done", "None"], []),
    ],
)
def test_which_levels_are_codes(levels, codes):
    assert missing_levels(dict.fromkeys(map(str, levels), 10)) == codes
