"""Real Stata, SPSS and SAS files give the clean frame's result, or a message with the cause."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from cmcstats import CMC, CMCError
from tests.conftest import assert_same, make_cohort, quick

FORMULA = "y ~ age + site + I(drinks > 0) + I(hba1c >= 6.1) | w"
SITES = {1: "East", 2: "North", 3: "South"}


@pytest.fixture(scope="module")
def people():
    rng, df = np.random.default_rng(1), make_cohort()
    drinks, hba1c = rng.poisson(1, 300) * 1.0, rng.choice([5.2, 5.7, 6.1, 6.4], 300)
    y = (df["y"] + 3 * (drinks > 0) + (hba1c >= 6.1)).round(2)
    return df.assign(y=y, drinks=drinks, hba1c=hba1c, k=rng.integers(4, size=300) / 10)


def through_stata(frame, path, labels=None, **reading):
    frame.to_stata(path / "f.dta", write_index=False, value_labels=labels, version=118)
    return pd.read_stata(path / "f.dta", **reading)


def through_spss(frame, path, labels=None, **reading):
    pyreadstat.write_sav(frame, str(path / "f.sav"), variable_value_labels=labels)
    return pd.read_spss(path / "f.sav", **reading)


def through_sas(frame, path):
    pyreadstat.write_xport(frame, str(path / "f.xpt"), file_format_version=5)
    return pd.read_sas(path / "f.xpt", encoding=None)


labelled_formats = pytest.mark.parametrize("through", [through_stata, through_spss])


@pytest.mark.parametrize("through", [through_stata, through_spss, through_sas])
@pytest.mark.parametrize("options", [{}, {"weights": "k"}, {"groups": "ward"}])
def test_a_round_trip_changes_nothing(people, tmp_path, through, options):
    people = people.assign(ward=people.index % 40 * 1.0, age=people["age"].mask(people.index == 3))
    read = through(people, tmp_path)
    res, clean = quick(read, FORMULA, **options), quick(people, FORMULA, **options)
    assert_same(res, clean)
    assert res.subgroups("site").frame["group"].tolist() == list(SITES.values())
    np.testing.assert_allclose(clean.predict(read[4:]), clean.predict(people[4:]))


def test_sas_zeros_are_zeros_in_every_role(people, tmp_path):
    people = people.assign(y=1.0 * (people["y"] > 9), flag=1.0 * (people.index % 2))
    read = through_sas(people, tmp_path)
    assert read["w"].min() > 0
    res, clean = quick(read, FORMULA), quick(people, FORMULA)
    assert_same(res, clean)
    pd.testing.assert_frame_equal(res.subgroups("flag").frame, clean.subgroups("flag").frame)
    read.to_csv(tmp_path / "f.csv", float_format="%.6g")
    assert_same(quick(pd.read_csv(tmp_path / "f.csv"), FORMULA), clean)


def test_statas_single_precision_is_read_as_typed(people, tmp_path):
    stored = people.astype(dict.fromkeys(["y", "hba1c", "k"], "float32"))
    read, clean = through_stata(stored, tmp_path), quick(people, FORMULA, weights="k")
    assert_same(quick(read, FORMULA, weights="k"), clean)
    widened = pyreadstat.read_dta(str(tmp_path / "f.dta"))[0]
    assert_same(quick(widened, FORMULA, weights="k"), clean)


def test_a_values_reading_does_not_depend_on_its_neighbours(people):
    res = quick(people, FORMULA)
    new = people[:2].assign(age=50.5, hba1c=np.float32([6.1, 16 / 3]))
    alone, typed = res.predict(new[:1]), res.predict(new[:1].assign(hba1c=6.1))
    assert res.predict(new)[0] == pytest.approx(alone[0]) == typed[0]
    risk = res.get_prediction(new, which="control").mean()[0]
    assert risk == pytest.approx(
        res.get_prediction(new[:1].assign(hba1c=6.4), which="control").mean()[0]
    )


@labelled_formats
def test_value_labels_are_levels(people, tmp_path, through):
    codes = people.assign(site=people["site"].map({name: code for code, name in SITES.items()}))
    read = through(codes, tmp_path, {"site": SITES, "w": {0: "No", 1: "Yes"}})
    assert_same(quick(read, FORMULA), quick(people, FORMULA))
    with pytest.raises(CMCError, match="'site' has 'East', 'North', 'South'"):
        quick(read, "y ~ I(site == 1) | w")


@labelled_formats
def test_a_number_with_one_labelled_code_is_no_category(people, tmp_path, through):
    read = through(people.astype({"age": int}), tmp_path, {"age": {999: "Unknown"}})
    with pytest.raises(CMCError, match=r"C\(age\).*astype\(float\)"):
        quick(read, FORMULA)
    assert_same(quick(read.astype({"age": float}), FORMULA), quick(people, FORMULA))


@labelled_formats
@pytest.mark.parametrize("formula", ["y ~ pain | w", "pain ~ age | w"])
def test_a_scale_labelled_at_its_ends_is_ordered_or_gets_advice(people, tmp_path, through, formula):
    people, labels = people.assign(pain=people.index % 7 + 1), {"pain": {1: "None", 7: "Worst"}}
    labelled = through(people, tmp_path, labels)
    if formula.startswith("pain") and labelled["pain"].cat.ordered:
        assert_same(quick(labelled, formula), quick(people, formula))
    else:
        with pytest.raises(CMCError, match="convert_categoricals=False"):
            quick(labelled, formula)
    read = through(people, tmp_path, labels, convert_categoricals=False)
    assert_same(quick(read, formula), quick(people, formula))


def test_sas_text_in_another_encoding_is_refused(people, tmp_path):
    through_sas(people.assign(site=np.resize(["Mxller", "Myller"], 300)), tmp_path)
    stored = (tmp_path / "f.xpt").read_bytes()
    stored = stored.replace(b"Mxller", "Müller".encode("cp1252"))
    (tmp_path / "f.xpt").write_bytes(stored.replace(b"Myller", "Möller".encode("cp1252")))
    with pytest.raises(CMCError, match=r"'site'.*encoding="):
        quick(pd.read_sas(tmp_path / "f.xpt", encoding=None), FORMULA)
    res = quick(pd.read_sas(tmp_path / "f.xpt", encoding="cp1252"), FORMULA)
    assert set(res.subgroups("site").frame["group"]) == {"Müller", "Möller"}


def test_spss_missing_codes_are_missing_or_refused(people, tmp_path):
    coded, path = people.assign(age=people["age"].mask(people.index < 2, 999)), tmp_path / "f.sav"
    pyreadstat.write_sav(coded, str(path), missing_ranges={"age": [999]})
    assert_same(quick(pd.read_spss(path), FORMULA), quick(people[2:], FORMULA))
    with pytest.raises(CMCError, match="'999' in 2 of 300 rows"):
        quick(pyreadstat.read_sav(str(path), user_missing=True)[0], FORMULA)


def test_a_cut_off_from_a_single_precision_column_splits_as_pandas_does(df):
    df["v"] = np.resize(np.float32([5.1, 6.1, 7.1]), 300)
    cut = df["v"].median()
    for term in ("I(v > cut)", f"I(v > {float(cut)})"):
        model = CMC.from_formula(f"y ~ age | {term}", df)
        np.testing.assert_array_equal(model.treatment, df["v"] > cut)


def test_a_labelled_single_precision_dose_keeps_its_levels(df, tmp_path):
    df["dose"] = np.resize(np.float32([0, 0.1, 0.3]), 300)
    read = through_stata(df, tmp_path, {"dose": {0: "Placebo"}})
    groups = quick(read, "y ~ age + C(dose) | w").subgroups("dose").frame["group"]
    assert groups.tolist() == ["Placebo", "0.1", "0.3"]


@pytest.mark.parametrize("factor", [0.5, 1000])
def test_sas_zero_is_zero_after_arithmetic(people, tmp_path, factor):
    read = through_sas(people, tmp_path)
    assert_same(quick(read, weights=factor * read["k"]), quick(people, weights="k"))
