"""Numbers that stand for a missing value, in every role, and real numbers that look like them."""

import numpy as np
import pytest

from cmcstats import CMCError
from tests.conftest import FORMULA, quick


def spoilt(df, name, code, count=1):
    return df.assign(**{name: df[name].mask(df.index < count, code)})


@pytest.mark.parametrize("count", [1, 2, 60])
@pytest.mark.parametrize("code", [99, 999, 9999, 888, -9, -99, 999.9])
def test_a_code_is_refused_in_every_role(df, clean, code, count):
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
        ("bmi", quick(df, "y ~ bmi | w").predict),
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
