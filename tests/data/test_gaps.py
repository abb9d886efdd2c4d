"""Blanks that cannot change a term, and blanks that stand for survivors."""

import numpy as np
import pandas as pd
import pytest

from cmcstats import CMC, CMCError
from tests.conftest import assert_same, make_cohort, quick
from tests.data.test_surv import CAUSES, PEOPLE, read

REGISTER = PEOPLE.assign(cause=CAUSES.replace(0, np.nan))


def smokers(seed=0):
    """`cigarettes` is blank for those who do not smoke, and `daily` has 0 for them."""
    df = make_cohort(seed=seed)
    rng = np.random.default_rng(seed)
    df["smoker"] = rng.integers(2, size=300)
    df["daily"] = df["smoker"] * rng.integers(1, 40, 300)
    return df.assign(cigarettes=df["daily"].replace(0, np.nan))


@pytest.mark.parametrize(
    "term",
    [
        "I((smoker == 1) & (cigarettes > 10))",
        "I(~((cigarettes <= 10) | (smoker == 0)))",
        "np.logical_and(cigarettes > 10, smoker)",
        "I(np.where(smoker == 1, cigarettes, 0) > 10)",
        "I(np.select([smoker == 0, cigarettes > 10], [0, 1], default=0))",
        "I(cigarettes.where(smoker == 1, 0) > 10)",
        "I(cigarettes.mask(smoker == 0, 0) > 10)",
        "I(smoker * cigarettes > 10)",
    ],
)
@pytest.mark.parametrize("role", ["{} ~ age | w", "y ~ age | {}", "y ~ {} | w"])
def test_a_blank_that_cannot_matter_is_not_missing(term, role):
    df = smokers()
    model = CMC.from_formula(role.format(term), df, missing="raise")
    clean = CMC.from_formula(role.format("I(daily > 10)"), df)
    for part in ("endog", "exog", "treatment"):
        np.testing.assert_array_equal(getattr(model, part), getattr(clean, part))


def test_a_blank_that_could_matter_is_missing():
    df = pd.DataFrame({"a": np.repeat([0, 1, np.nan], 3), "b": np.tile([0, 1, np.nan], 3)})
    df = make_cohort(297).join(pd.concat([df] * 33, ignore_index=True))
    flags = df[["a", "b"]].astype("boolean")
    for term, values in (("a & b", flags["a"] & flags["b"]), ("a | b", flags["a"] | flags["b"])):
        model = CMC.from_formula(f"y ~ I({term}) | w", df, missing="impute")
        np.testing.assert_array_equal(model.exog[:, 0], values.to_numpy(float, na_value=np.nan))


def test_new_outcomes_and_arms_are_read_alike():
    df, new = smokers(), smokers(1)
    for role in ("{} ~ age | w", "y ~ age | {}"):
        res = quick(df, role.format("I((smoker == 1) & (cigarettes > 10))"))
        clean = quick(df, role.format("I(daily > 10)"))
        assert_same(res, clean)
        for people in (new, new[new["smoker"] == 0]):
            means = (fit.get_prediction(people, observed=True).mean() for fit in (res, clean))
            pd.testing.assert_series_equal(*means)


@pytest.mark.parametrize("heavy", ["cigarettes > cigarettes.mean()", "center(cigarettes) > 0"])
def test_a_term_that_rests_on_other_rows_takes_no_blanks(heavy):
    with pytest.raises(CMCError, match=r"other rows.*as a column first"):
        quick(smokers(), f"y ~ age | I((smoker == 1) & ({heavy}))")


def test_survivors_with_no_cause_are_censored():
    formula = "Surv(time, (status == 1) & (cause == 1)) ~ x0 | w"
    expected = np.column_stack([PEOPLE["time"], CAUSES == 1])
    np.testing.assert_array_equal(read(REGISTER, formula), expected)
    cohort = CMC.from_formula(formula, REGISTER, horizon=1)._cohort
    new = cohort.reader.read(REGISTER, cohort.study.outcome, observed=True)
    np.testing.assert_array_equal(new.study.follow_up, expected)


def test_a_time_may_come_from_either_of_two_columns():
    died = PEOPLE["status"] == 1
    people = PEOPLE.assign(death=PEOPLE["time"].where(died), last=PEOPLE["time"].mask(died))
    formula = "Surv(np.where(status == 1, death, last), status) ~ x0 | w"
    np.testing.assert_array_equal(read(people, formula), read())


@pytest.mark.parametrize(
    ("status", "options", "mark"),
    [
        ("cause == 1", {}, 0),
        ("cause", {"event": 1}, 0),
        ("cause", {"event": 1, "censored": []}, 0),
        ("disease == 'cancer'", {}, "alive"),
    ],
)
def test_a_status_that_is_blank_for_survivors_is_refused(status, options, mark):
    people = REGISTER.assign(disease=CAUSES.map({1: "cancer", 2: "other"}))
    formula, name = f"Surv(time, {status}) ~ x0 | w", status.split()[0]
    with pytest.raises(CMCError, match=f"people have no '{name}'.*fill it with 0"):
        read(people, formula, **options)
    kinds = read(people.fillna({name: mark}), formula, event=1)[:, 1]
    np.testing.assert_array_equal(kinds, CAUSES if options else CAUSES == 1)


@pytest.mark.parametrize(
    ("status", "levels", "options"),
    [
        ("status", [0, 1], {}),
        ("status == 1", [0, 1], {}),
        ("status == 'Dead'", ["Alive", "Dead"], {}),
        ("status", [1, 2], {"censored": 1}),
    ],
)
def test_some_unknown_statuses_are_merely_lost(status, levels, options):
    unknown = PEOPLE.index < 30
    people = PEOPLE.assign(status=PEOPLE["status"].map(dict(enumerate(levels))).mask(unknown))
    follow_up = read(people, f"Surv(time, {status}) ~ x0 | w", **options)
    np.testing.assert_array_equal(follow_up[~np.isnan(follow_up[:, 1])], read()[~unknown])


@pytest.mark.parametrize("missing", ["drop", "impute", "multiple"])
def test_new_covariates_are_read_alike(missing):
    options = {"missing": missing, "repeats": 2 if missing == "multiple" else 1}
    res = quick(smokers(), "y ~ age + np.where(smoker == 1, cigarettes, 0) | w", **options)
    clean = quick(smokers(), "y ~ age + daily | w", **options)
    assert_same(res, clean)
    for people in (smokers(1), {"age": 50, "smoker": 0, "cigarettes": None, "daily": 0}):
        np.testing.assert_allclose(res.predict(people), clean.predict(people))


def test_survivors_with_a_blank_cause_and_no_time_are_not_lost():
    df = make_cohort()
    df["cause"] = pd.Series(np.arange(300) // 2 % 4).replace(0, np.nan)
    with pytest.raises(CMCError, match="76 of 300 people have no 'cause'"):
        CMC.from_formula("I(cause == 1) ~ age | w", df)
    df["days"] = df["y"].where(df["cause"].notna())
    with pytest.raises(CMCError, match="neither a time nor"):
        CMC.from_formula("Surv(days, cause == 1) ~ age | w", df, horizon=7)
    marked = CMC.from_formula("I(cause == 1) ~ age | w", df.fillna({"cause": 0}))
    assert marked.endog.mean() == (df["cause"] == 1).mean()


def test_a_flag_for_one_cause_that_only_the_dead_have_is_refused():
    df = make_cohort()
    df["cardiac"] = pd.Series(np.arange(300) // 2 % 2).where(df["site"] == "East")
    with pytest.raises(CMCError, match="have no 'cardiac'"):
        CMC.from_formula("Surv(y, cardiac) ~ age | w", df, horizon=7)
