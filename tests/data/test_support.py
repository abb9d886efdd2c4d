"""What is inferred of an outcome's values, what `limits=` changes, and ordered categories."""

import numpy as np
import pandas as pd
import pytest

from cmcstats import CMCError, conformal_meta
from cmcstats.data.support import Support
from tests.conftest import FORMULA, assert_same, make_cohort, quick

RNG = np.random.default_rng(0)
LEVELS = ["poor", "fair", "good", "very good", "excellent"]


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (RNG.normal(size=500), "no limits"),
        (RNG.lognormal(size=500), "never negative"),
        (RNG.beta(2, 5, 500), "from 0 to 1"),
        (RNG.poisson(2, 500), "whole numbers, never negative"),
        (RNG.lognormal(9, 1, 500).round(), "whole numbers, never negative"),
        (RNG.integers(1, 7, 500), "whole numbers, from 1 to 6"),
        (5 * RNG.integers(21, size=500), "steps of 5, from 0 to 100"),
        (RNG.normal(0, 9, 500).round(1), "steps of 0.1, no limits"),
        (RNG.normal(size=500).clip(-0.5), "at least -0.5"),
        (RNG.normal(size=500).clip(max=1), "at most 1"),
        (RNG.normal(77, 10, 2000).clip(max=100), "from 0 to 100"),
        (-RNG.normal(size=500).clip(0), "at most 0"),
        (np.repeat([0, 1, 2], [234, 58, 8]), "whole numbers, never negative"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_inferred(y, words):
    assert str(Support.inferred(y * 1.0, None)) == words


@pytest.mark.parametrize(("denominator", "dtype"), [(10, float), (10, np.float32), (3, float)])
def test_rounding_errors_in_a_computed_outcome_hide_no_ties(df, denominator, dtype):
    steps, before = (df["y"] - 7).round(), (30 * df["age"]).round()
    after, before = ((part / denominator).astype(dtype) for part in (before + steps, before))
    computed, exact = df.assign(y=after - before), df.assign(y=steps / denominator)
    assert computed["y"].nunique() > exact["y"].nunique()
    res = quick(computed)
    assert_same(res, quick(exact))
    seen = [res.get_prediction(new, observed=True).summary_frame() for new in (computed, exact)]
    assert seen[0].equals(seen[1])


def test_tiny_outcomes_are_not_rounded(df):
    assert quick(df.assign(y=df["y"] * 1e-9)).params.iloc[0] == pytest.approx(
        quick(df, limits=(0, None)).params.iloc[0] * 1e-9, rel=1e-3
    )


def test_a_person_without_a_threshold_gets_no_chance(df):
    prediction = quick(df.assign(y=(df["y"] / 3).round())).get_prediction()
    chances = prediction.prob_above(pd.Series(1.0, df.index).mask(df.index == 3))
    assert np.isnan(chances[3])
    assert np.array_equal(chances.drop(3), prediction.prob_above(1).drop(3))


def test_given_limits_override_and_are_shown(df):
    df = df.assign(y=np.exp(df["y"] / 2))
    assert "never negative (inferred" in str(quick(df).summary())
    res = quick(df, limits=(0.1, 900))
    assert "from 0.1 to 900 (limits as given)" in str(res.summary())
    assert list(res.get_prediction(df[:1], which="treated").quantile([0, 1]).iloc[0]) == [0.1, 900]
    unlimited = quick(df, limits=(None, None))
    assert (unlimited.get_prediction(which="control").interval()["lower"] < 0).any()
    with pytest.raises(CMCError, match="cannot be negative"):
        unlimited.ratio()


def test_outcomes_outside_the_limits_are_named(df):
    spoilt = df.assign(y=df["y"].mask(df.index == 3, -2.5).mask(df.index == 4, 21))
    with pytest.raises(CMCError, match=r"2 people .*'y' outside .*-2\.5.*21"):
        quick(spoilt, limits=(0, 20))
    res = quick(df, limits=[0, 20])
    for call in (res.coverage, lambda new: res.get_prediction(new, observed=True)):
        with pytest.raises(CMCError, match=r"outside .*-2\.5"):
            call(spoilt)
    assert res.predict(spoilt).notna().all()


@pytest.mark.parametrize(
    "limits", [0, (0,), (5, 1), (1, 1), ("0", None), (np.nan, 1), "01", (0, 1, 2)]
)
def test_unusable_limits_are_refused(df, limits):
    with pytest.raises(CMCError, match=r"limits=.* is not valid"):
        quick(df, limits=limits)


def test_options_that_do_not_apply_are_refused(df):
    ordered = df.assign(y=pd.qcut(df["y"], 5, LEVELS))
    for data in (ordered, df.assign(y=df["y"] > 7)):
        with pytest.raises(CMCError, match="limits= is for numbers"):
            quick(data, limits=(0, 5))
    with pytest.raises(CMCError, match="ordered categories"):
        quick(ordered, folds="split")
    with pytest.raises(CMCError, match="binary or ordered"):
        conformal_meta(FORMULA, ordered)
    with pytest.raises(CMCError, match="Unknown option 'limits'"):
        conformal_meta(FORMULA, df, limits=(0, None))
    with pytest.raises(CMCError, match="ordered=True"):
        quick(ordered.astype({"y": str}))


@pytest.fixture(scope="module")
def scored():
    """A fit to the outcome's fifths, as the numbers 1 to 5."""
    people = make_cohort()
    return quick(people.assign(y=pd.qcut(people["y"], 5, labels=False) + 1))


@pytest.mark.parametrize(
    "levels",
    [LEVELS, [0, 1, 2, 4, 8], list("54321"), [*"0123", "4+"], ["poor", 2, 3, 4, "good"]],
    ids=str,
)
def test_ordered_categories_are_scored_in_their_order(df, scored, levels):
    ordered = df.assign(y=pd.qcut(df["y"], 5, levels))
    res = quick(ordered)
    assert_same(res, scored)
    for new in (ordered[:9], ordered[:9].astype({"y": str})):
        expected = scored.get_prediction(observed=True).mean()[:9]
        np.testing.assert_allclose(res.get_prediction(new, observed=True).mean(), expected, 1e-12)
    text = str(res.summary())
    assert f"1 = {levels[0]}, 2 = {levels[1]}" in text
    assert text.index("higher category") > text.index("Average effects")


def test_real_levels_are_not_taken_for_non_answers(df):
    for levels in (["Declined", "Stable", "Improved"], ["None", 2, "Some", "Missing most teeth"]):
        assert quick(df.assign(y=pd.qcut(df["y"], len(levels), levels))).nobs == len(df)


def test_a_level_that_nobody_has_keeps_its_place(df):
    y = pd.qcut(df["y"], 5, LEVELS).mask(lambda y: y == "good", "fair")
    assert set(quick(df.assign(y=y)).model.endog) == {1, 2, 4, 5}
    assert set(quick(df, "pd.cut(y, [0, 5, 8, 99]) ~ age | w").model.endog) == {1, 2, 3}


@pytest.mark.parametrize("word", ["Don't know", "Refused", "8. Not applicable", "Missing", 9, 99])
def test_a_non_answer_is_no_point_on_the_scale(df, scored, word):
    levels = [1, 2, 3, 4, 5] if word == 9 else LEVELS
    y = pd.qcut(df["y"], 5, levels).cat.add_categories(word)
    assert_same(quick(df.assign(y=y)), scored)
    with pytest.raises(CMCError, match="looks like a missing value"):
        quick(df.assign(y=y.mask(y.index < 6, word)))


@pytest.mark.parametrize("levels", [[0, 1, 2, 3, "Skipped"], ["Inapplicable", 1, 2, 3, 4]], ids=str)
def test_a_labelled_code_beside_numbers_is_no_point_on_the_scale(df, levels):
    with pytest.raises(CMCError, match="convert_categoricals=False"):
        quick(df.assign(y=pd.qcut(df["y"], 5, levels)))
