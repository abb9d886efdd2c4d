"""The remedy in a message gives the right result when it is followed."""

import re

import numpy as np
import pandas as pd
import pytest

from cmcstats import CMC, CMCError, SmallSampleWarning
from tests.conftest import assert_same, quick


@pytest.mark.parametrize(("name", "limit"), [("age", 40), ("y", 5)])
def test_a_value_below_a_limit_is_kept_at_the_limit(df, name, limit):
    expected = quick(df.assign(**{name: df[name].clip(lower=limit)}))
    df[name] = df[name].astype(object).mask(df[name] < limit, f"<{limit}")
    with pytest.raises(CMCError, match=f"'<{limit}' is not missing") as refusal:
        quick(df)
    assert not re.search(r"NaN|C\(", str(refusal.value))
    df[name] = eval(re.search(r"as with (.*)\.$", str(refusal.value))[1], {"pandas": pd, "df": df})
    assert_same(quick(df), expected)


@pytest.mark.parametrize("missing", ["drop", "raise", "impute", "multiple"])
def test_an_empty_covariate_is_to_be_left_out(df, missing):
    df["lab value"] = np.nan
    with pytest.raises(CMCError, match="'lab value' has no values") as refusal:
        quick(df, "y ~ . | w", missing=missing, repeats=None)
    terms = re.search(r"write '(.*)'", str(refusal.value))[1]
    assert len(CMC.from_formula(f"y ~ {terms} | w", df, missing=missing).endog) == 300


@pytest.mark.parametrize("name", ["y", "k"])
def test_an_empty_outcome_or_weight_is_named(df, name):
    with pytest.raises(CMCError, match=f"'{name}' has no values.*how the file was read"):
        quick(df.assign(k=1.0).assign(**{name: np.nan}), weights="k")


def test_imputation_is_advised_only_where_it_works(df):
    with pytest.raises(CMCError, match="nearly empty") as refusal:
        quick(df.assign(age=df["age"][:4]), missing="raise")
    assert "multiple" not in str(refusal.value)


def test_few_people_without_the_event_are_called_that(df):
    people = df[:100].assign(w=np.arange(100) % 2)
    people["y"] = np.where(people["w"] == 1, people.index > 9, people.index % 4 == 0)
    with pytest.warns(SmallSampleWarning, match="has 5 of its 50 people without the event"):
        CMC.from_formula("y ~ age | w", people)
