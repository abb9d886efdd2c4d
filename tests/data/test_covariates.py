"""Covariates, as people save and name them."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from cmcstats import CMC, CMCError, cmc
from tests.conftest import FORMULA, assert_same, fit_once, make_cohort, numbers, quick

SAME_DATA = {
    "nullable": lambda df: df.convert_dtypes(),
    "arrow": lambda df: df.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda df: df.astype(object),
    "text": lambda df: df.astype(str),
    "polars": lambda df: pl.DataFrame(df.to_dict("list")),
    "polars category": lambda df: pl.DataFrame(df.to_dict("list")).cast({"site": pl.Categorical}),
    "dict": lambda df: df.to_dict("list"),
    "narrow": lambda df: df.astype({"age": "int8", "w": "float32"}),
    "float32": lambda df: df.astype({"age": "float32"}),
    "decimal": lambda df: df.assign(age=df["age"].map(Decimal)),
    "padded": lambda df: df.assign(site=df["site"].mask(df.index % 2 == 0, df["site"] + "\u00a0 ")),
    "categories": lambda df: df.astype(
        {"site": pd.CategoricalDtype(["West", "South", "North", "East"])}
    ),
}


@pytest.mark.parametrize("form", SAME_DATA)
def test_storage_does_not_matter(df, clean, form):
    data = SAME_DATA[form](df)
    assert_same(quick(data), clean)
    # A dict has no labels, so its people are new.
    expected = clean.predict(df.set_axis(df.index + 1000) if form == "dict" else df)
    np.testing.assert_allclose(clean.predict(data), expected)


def test_narrow_integers_do_not_wrap(df):
    res = quick(df.astype({"age": "int8"}), "y ~ I(age**2) | w")
    np.testing.assert_array_equal(res.model.exog[:, 0], df["age"] ** 2)


@pytest.mark.parametrize("junk", ["72,5", ".", "<5", "n/a "])
def test_junk_among_numbers_is_shown(df, junk):
    df["age"] = df["age"].astype(str).mask(df.index == 5, junk)
    with pytest.raises(CMCError, match=rf"'age'.*'{junk.strip()}"):
        quick(df)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda df: (df["age"] % 4 + 0.5).astype(str).str.replace(".", ","), "should hold numbers"),
        (lambda df: df["age"].astype(str) + " kg", "should hold numbers"),
        (lambda df: df["site"].mask(df.index == 0, "north "), "'North', 'north'"),
        (lambda df: df["site"].mask(df.index == 0, "n/a"), "missing value"),
        (lambda df: df["site"].mask(df.index == 0, "__x"), "underscores"),
        (lambda df: pd.to_datetime(df["age"], unit="D"), "dates.*year"),
        (lambda df: pd.to_datetime(df["age"], unit="D").dt.date, "dates"),
        (lambda df: pd.to_datetime(df["age"], unit="D").astype(str), "dates"),
        (lambda df: pd.to_timedelta(df["age"], unit="D"), "dates or times"),
        (lambda df: "P" + df.index.astype(str), "identifier.*groups="),
        (lambda df: df["age"].mask(df.index == 0, np.inf), "infinite"),
        (lambda df: [[1]] * len(df), "lists"),
    ],
)
def test_ambiguous_columns_are_refused_by_name(df, column, message):
    with pytest.raises(CMCError, match=f"'odd'.*{message}"):
        quick(df.assign(odd=column(df)), "y ~ age + odd | w")


def test_c_keeps_labels_that_look_like_numbers(df):
    df["parity"] = df["site"].map({"East": "0", "North": "1", "South": "2+"})
    with pytest.raises(CMCError, match=r"C\(parity\)"):
        quick(df, "y ~ age + parity | w")
    assert_same(quick(df, "y ~ age + C(parity) | w"), quick(df))


def test_a_comparison_with_text_sees_text(df):
    df["code"] = (df["site"] == "North").astype(int).astype(str)
    assert quick(df, "y ~ I(code == '1') | w").model.exog.sum() == (df["site"] == "North").sum()


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_degenerate_designs_fit(df):
    df.loc[0, "site"], df.loc[df["w"].eq(1) & (df.index < 20), "site"] = "once", "one arm"
    res = fit_once(
        "y ~ age + site + same + twin + label | w", df.assign(same=1, twin=df["age"], label="a")
    )
    assert res.params["ATE"] == pytest.approx(2.1, abs=3 * res.bse["ATE"])
    assert (
        res.heterogeneity().projection.set_index("term")["estimate"][["same", "twin"]].isna().all()
    )


def test_more_columns_than_rows_fit():
    noise = pd.DataFrame(np.random.default_rng(0).standard_normal((60, 80))).add_prefix("z")
    res = fit_once("y ~ . | w", make_cohort(60).join(noise))
    assert np.isfinite(numbers(res)).all()
    assert "too many terms" in str(res.heterogeneity())


@pytest.mark.parametrize("estimator", [None, "forest"])
@pytest.mark.parametrize(("age", "unit"), [(lambda a: a + 1e9, 1000), (lambda a: a * 1e-9, 1e-9)])
def test_results_follow_a_change_of_units(df, estimator, age, unit):
    plain = fit_once(FORMULA, df, estimator=estimator, folds=2)
    changed = fit_once(
        FORMULA, df.assign(age=age(df["age"]), y=df["y"] * unit), estimator=estimator, folds=2
    )
    np.testing.assert_allclose(changed.params / unit, plain.params, rtol=1e-3)
    np.testing.assert_allclose(changed.interval() / unit, plain.interval(), atol=0.02)


@pytest.mark.parametrize(
    "name", ["BMI (kg/m2)", "ldl-c", "âge", "class", "µg", "a|b~c", "f()", "C"]
)
def test_any_name_works_in_backticks(df, clean, name):
    for column in ("y", "age", "w"):
        formula = "y ~ I(age) + C(site) | w".replace(column, f"`{name}`")
        model = CMC.from_formula(formula, df.rename(columns={column: name}))
        for part in "endog", "exog", "treatment":
            np.testing.assert_array_equal(getattr(model, part), getattr(clean.model, part))
    res = quick(df.rename(columns={"age": name}), f"y ~ `{name}` + site | w")
    assert_same(res, clean)
    assert name in str(res.summary())
    assert name in str(res.balance())


@pytest.mark.parametrize("name", ["BMI (kg/m2)", "ldl-c", "blood pressure"])
def test_unquoted_names_suggest_backticks(df, name):
    with pytest.raises(CMCError, match="backticks"):
        quick(df.assign(**{name: 1, "ldl": 1, "c": 2}), f"y ~ {name} | w")


def test_the_dot_leaves_out_what_other_options_name(df):
    df = df.assign(e=0.5, k=2.0, village=df.index // 5)
    res = quick(df, "scale(y) ~ . | w", propensity="e", weights="k", groups="village")
    assert res.model.exog_names == ["age", "site[T.North]", "site[T.South]"]


def test_the_dot_refuses_serial_numbers_and_never_runs_names(df, clean):
    with pytest.raises(CMCError, match=r"'id'.*identifier"):
        quick(df.assign(id=df.index + 1000), "y ~ . | w")
    assert_same(quick(df.assign(id=df.index), "y ~ . - id | w"), clean)
    assert_same(quick(df.rename(columns={"age": "`1/0`", "site": 7}), "y ~ . | w"), clean)


@pytest.mark.parametrize("learner", ["T", "S", "X", "auto"])
def test_a_trial_needs_no_covariates(df, learner):
    res = fit_once("y ~ 1 | w", df, learner)
    assert res.params["ATE"] == pytest.approx(df.groupby("w")["y"].mean().diff()[1], abs=0.02)
    assert res.predict(df).nunique() == 1
    assert len(res.subgroups().frame) == 1


@pytest.mark.parametrize(
    "formula",
    [
        *("y ~ age + w | w", "y ~ age + np.log(y) | w", "y ~ age * w | w", "y ~ age", "y ~ age |"),
        *("y ~ age | w + site", "y ~ age | w | site", "y - age ~ site | w", "age | w", "y ~ | w"),
        *("y | age ~ site | w", "y ~ age | -w", "y ~ (age | w", "y ~ age | 1", "w ~ age | w", ""),
    ],
)
def test_malformed_formulas_show_the_right_form(df, formula):
    with pytest.raises(CMCError, match=r"outcome ~ covariates \| treatment"):
        quick(df, formula)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("age^2", r"I\(age\*\*2\)"),
        ("I(age - age.mean())", "other rows"),
        ("I(age > age.median())", "other rows"),
        ("pd.qcut(age, 3)", "other rows"),
        ("np.log(age - 50)", "undefined"),
        ("Age", "Did you mean 'age'"),
        (". - sight", "no column 'sight'"),
        ("C(site, levels=['East', 'North'])", "South"),
    ],
)
def test_silent_traps_are_refused(df, terms, message):
    with pytest.raises(CMCError, match=message):
        quick(df, f"y ~ {terms} | w")


def test_transforms_keep_their_state(df):
    df["age"] = df["age"].mask(df.index < 3)
    formula = "y ~ center(age) + bs(age, df=4) + poly(age, 2):site + exp10(age / 80) | w"
    res = quick(df, formula)
    assert res.nobs == 297
    assert res.model.exog[:, res.model.exog_names.index("exp10(age / 80)")].max() == 10
    new = make_cohort(seed=1)
    assert res.predict(new[9:10]).item() == pytest.approx(res.predict(new)[9])
    with pytest.raises(CMCError, match="extrapolation"):
        quick(df, formula, folds="split").predict({"age": 99, "site": "East"})


def test_notebook_functions_and_scalars_are_kept_as_they_were(df):
    knot = 50

    def hinge(values):
        return (values - knot).clip(lower=0)

    res = fit_once("y ~ hinge(age) + I(age > knot) | w", df, estimator="linear")
    before = res.predict(df)
    knot = 70
    assert res.predict(df).equals(before)
    assert pickle.loads(pickle.dumps(res)).predict(df).equals(before)


@pytest.mark.parametrize("terms", ["stale", "np.log(stale)", "I(age * stale)"])
def test_a_stale_array_is_no_column(df, terms):
    stale = np.ones(len(df))  # noqa: F841
    with pytest.raises(CMCError, match="'stale'"):
        fit_once(f"y ~ {terms} | w", df)


def test_an_oversize_design_is_refused_before_it_is_built():
    df = make_cohort(20_000).assign(a=lambda d: d.index % 3000, b=lambda d: d.index % 2999)
    with pytest.raises(CMCError, match="limit"):
        quick(df, "y ~ C(a):C(b) | w")


def test_repeated_column_names_are_refused(df):
    with pytest.raises(CMCError, match="more than one column named 'age'"):
        quick(pd.concat([df, df["age"]], axis=1))


def test_the_three_ways_in_agree(df):
    options = {"estimator": "linear", "folds": 3, "repeats": 1}
    res = cmc(FORMULA, df, **options)
    assert_same(CMC.from_formula(FORMULA, df, **options).fit(), res)
    assert_same(CMC(df["y"], df[["age", "site"]][::-1], df["w"][::-1], **options).fit(), res)
    arrays = CMC(df["y"].to_numpy(), res.model.exog, list(df["w"]), **options).fit()
    assert_same(arrays, res)
    np.testing.assert_allclose(arrays.predict(res.model.exog[:3]), res.predict(df[:3]))


@pytest.mark.parametrize(
    ("column", "term", "message"),
    [
        (["yes", "no", "Yes"], "I(odd == 'yes')", "'Yes', 'yes'"),
        (["yes", "no"], "I(odd == 'Yes')", "looks for the text 'Yes'"),
        ([250, 401], "I(odd.isin(['250']))", "the numbers '250'"),
        (["3", "03", "4"], "C(odd)", "several ways"),
        (["07", "12", "45"], "odd", "leading zeros"),
        ([f"{i} years old" for i in range(40)], "odd", "should hold numbers"),
        ([f"Mar {i}, 2020" for i in range(1, 29)], "odd", "dates"),
        ([1, np.nan], "I(odd.fillna(0))", "as a column first"),
        ([1, 2], "I(odd^2)", "no power"),
        ([1, 2], "factor(odd)", r"C\(site\)"),
    ],
)
def test_terms_that_would_miss_their_mark_are_refused(df, column, term, message):
    with pytest.raises(CMCError, match=message):
        quick(df.assign(odd=np.resize(column, 300)), f"y ~ {term} | w")


@pytest.mark.parametrize(
    ("column", "term", "expected"),
    [
        (np.array(["250", "401"]), "I(odd.isin(['250']))", 150),
        (np.array(["250", "401"]), "I(odd.str.startswith('4'))", 150),
        (np.float32([5.9, 6.1, 6.2]), "I(odd >= 6.1)", 200),
        (np.array([True, False, False]), "I(~odd & (age > 0))", 200),
        (np.array(["1", "1.0", "2"]), "C(odd)", 100),
    ],
)
def test_terms_count_as_pandas_would(df, column, term, expected):
    assert (
        quick(df.assign(odd=np.resize(column, 300)), f"y ~ {term} | w").model.exog.sum() == expected
    )


def test_a_change_may_be_adjusted_for_its_baseline_only(df):
    assert quick(df, "I(y - age) ~ age | w").nobs == 300
    with pytest.raises(CMCError, match="two parts"):
        quick(df, "I(y - age) ~ y | w")


def test_a_function_may_not_carry_the_frame_into_the_fit(df):
    def centred(values):
        return values - df["age"].mean()

    with pytest.raises(CMCError, match="'centred' holds or uses data"):
        fit_once("y ~ centred(age) | w", df)


def test_arrays_are_not_matched_to_reordered_pandas_arguments(df):
    with pytest.raises(CMCError, match="different orders"):
        CMC(df["y"].to_numpy(), df[["age"]][::-1], df["w"])
    assert len(CMC(np.ma.array(df["y"], mask=df.index < 5), None, df["w"]).endog) == 295
