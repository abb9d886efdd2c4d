"""Terms that would quietly mean something else, formulas past a limit, and any text at all."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmcstats import CMC, CMCError, CMCWarning
from tests.conftest import assert_same, make_cohort, quick


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ I(site == 1) | w", "the number '1', but 'site' has 'East', 'North', 'South'"),
        ("y ~ I(site != 'east') | w", "'east'"),
        ("y ~ age | I(site.isin(['East', 'Nort']))", "'Nort', but 'site' has"),
        ("y ~ np.isin(site, ['East', 'Nort']) | w", "'Nort'"),
        ("y ~ I((site == 'Nort') | (age > 50)) | w", "'Nort'"),
        ("y ~ I(site.str.lower().isin(['north', 'suoth'])) | w", "'suoth', but 'site.str.lower"),
        ("y ~ I(site.isin(values=dict(East=1, Nort=2).keys())) | w", "'Nort'"),
        ("y ~ I(age == 100000000000000003) | w", "too long for a float"),
        ("y ~ (age)**2 | w", r"I\(age\*\*2\)"),
        ("I(site == 'West') ~ age | w", "'West'"),
        ("y ~ I(age > 500) | w", "same for everyone.*30 to 80"),
        ("y ~ age.clip(upper=age.quantile(0.9)) | w", "other rows"),
        ("y ~ age.clip(lower=age.quantile(0.01)) | w", "other rows"),
        ("y ~ I(age > age.median()) | w", "other rows"),
        ("y ~ age*age | w", r"I\(age\*\*2\)"),
        ("y ~ age:site:age | w", r"I\(age\*\*2\)"),
    ],
)
def test_a_term_that_means_something_else_is_refused(df, formula, cause):
    with pytest.raises(CMCError, match=cause):
        quick(df, formula)


def test_a_label_may_be_absent_from_a_subset(df):
    formula, kept = "y ~ age + I(site.isin(['East', 'North'])) | w", df["site"] != "East"
    assert_same(
        quick(df, formula, subset=kept), quick(df[kept], "y ~ age + I(site == 'North') | w")
    )


@pytest.mark.parametrize("formula", ["y ~ flag | w", "flag ~ age | w", "y ~ age | flag"])
@pytest.mark.parametrize("blank", ["", None])
def test_a_flag_that_is_y_or_blank_says_so(df, formula, blank):
    with pytest.raises(CMCError, match=r"blank.*read as missing"):
        quick(df.assign(flag=np.where(df["w"], "Y", blank)), formula)


def test_numpy_can_make_a_category(df):
    made = quick(df, "y ~ C(np.where(age > 50, 'old', 'young')) | w")
    column = df.assign(group=np.where(df["age"] > 50, "old", "young"))
    assert_same(made, quick(column, "y ~ group | w"))


@pytest.mark.parametrize(
    "terms",
    [
        " * ".join(f"x{i}" for i in range(22)),
        " + ".join(f"x{i}" for i in range(3000)),
        "(.)**3",
        "(x0 + x1)**1000000",
        "bs(x0, df=100000)",
        "poly(x0, 10**6)",
        "bs(x0, None, None, 5000)",
        "bs(x0, **dict(df=100000))",
        "C(site, levels=range(10**6))",
        "(" * 500 + "x0" + ")" * 500,
        "x0" + " " * 200_000,
    ],
    ids=lambda terms: terms[:20],
)
def test_a_formula_past_a_limit_is_refused(df, terms):
    wide = pd.DataFrame(np.random.default_rng(0).random((300, 3000))).add_prefix("x")
    with pytest.raises(CMCError, match="limit"):
        quick(pd.concat([df, wide], axis=1), f"y ~ {terms} | w")


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_an_outcome_past_the_limit_is_refused(df, scale):
    with pytest.raises(CMCError, match=r"limit.*Rescale"):
        quick(df.assign(y=df["y"] * scale))


@pytest.mark.parametrize("scale", [1e48, 1e-48])
def test_an_outcome_inside_the_limit_only_changes_the_units(df, clean, scale):
    res = quick(df.assign(y=df["y"] * scale))
    np.testing.assert_allclose(res.params / scale, clean.params, rtol=1e-5)
    np.testing.assert_allclose(res.bse / scale, clean.bse, rtol=1e-5)


PEOPLE = make_cohort(60).assign(**{"a b": np.linspace(1, 2, 60)})
_ATOMS = st.sampled_from(["age", "site", "`a b`", "y", "w", ".", "0", "1", "2.5", "'East'", "[1]"])
_OPERATORS = st.sampled_from([*"+-*/:^|~,<%&", "**", "==", "%in%", " "])
_CALLS = st.sampled_from(["", "I", "C", "Q", "bs", "poly", "center", "np.log", "age.clip", "lag"])
_TERMS = st.recursive(
    _ATOMS,
    lambda inner: (
        st.builds("{}{}{}".format, inner, _OPERATORS, inner)
        | st.builds("{}({})".format, _CALLS, inner)
        | st.builds("{{{}}}".format, inner)
        | st.builds("-{}".format, inner)
    ),
    max_leaves=6,
)
_SOUP = st.lists(_ATOMS | _OPERATORS | st.sampled_from("()[]{}`'\"\\\n#")).map("".join)
_FORMULAS = st.one_of(
    st.text(),
    _SOUP,
    st.builds("y ~ {} | w".format, _TERMS | _SOUP | st.text()),
    st.builds("{} ~ age | {}".format, _TERMS, _TERMS),
    st.builds("y ~ age | {}".format, _TERMS),
)


@settings(max_examples=600)
@given(_FORMULAS)
def test_any_text_gives_a_model_or_our_own_error(formula):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CMCWarning)
        try:
            model = CMC.from_formula(formula, PEOPLE)
        except CMCError as error:
            assert "_column" not in str(error)  # noqa: PT017
            return
    assert np.isfinite(model.exog).all()
    assert model.exog.shape[1] == len(model.exog_names)
