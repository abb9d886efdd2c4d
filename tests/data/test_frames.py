"""Frames and Series that are not plain pandas, and the caller's frame after the fit."""

import gc
import pickle
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cmcstats import CMCError
from tests.conftest import assert_same, quick


def as_polars(df):
    return pl.DataFrame({name: df[name].tolist() for name in df})


def test_only_the_used_columns_are_converted(df, clean):
    unused = {"visit": pl.struct("age", "site"), "doses": pl.concat_list("age", "y")}
    assert_same(quick(as_polars(df).with_columns(**unused)), clean)


def test_an_enum_keeps_its_order(df):
    order = ["South", "East", "North"]
    res = quick(as_polars(df).cast({"site": pl.Enum(order)}))
    assert res.subgroups("site").frame["group"].tolist() == order
    ordered = df.astype({"site": pd.CategoricalDtype(order, ordered=True)})
    assert_same(res, quick(ordered))
    assert quick(pa.table(ordered)).subgroups("site").frame["group"].tolist() == order


def test_a_sparse_column_is_an_ordinary_one(df, clean):
    sparse = {"age": pd.SparseDtype(float, 50.0), "w": pd.SparseDtype(int, 0)}
    assert_same(quick(df.astype(sparse)), clean)


@pytest.mark.parametrize("convert", [as_polars, lambda df: dd.from_pandas(df, npartitions=3)])
def test_another_librarys_series_is_as_good_as_pandas(df, clean, convert):
    df = df.assign(k=1 + df.index % 3 / 2, cut=df["age"] / 30)
    other = convert(df)
    pd.testing.assert_series_equal(
        clean.get_prediction(df).prob_above(other["cut"]),
        clean.get_prediction(df).prob_above(df["cut"]),
    )
    data = df.drop(columns="cut")
    res = quick(data, "y ~ . | w", weights=other["k"], subset=other["age"] > 35)
    assert_same(res, quick(data, weights="k", subset=df["age"] > 35))
    pd.testing.assert_frame_equal(res.subgroups(other["site"]).frame, res.subgroups("site").frame)


def test_long_identifiers_stay_exact(df):
    wards = [None, *(10**16 + i % 40 for i in range(1, 300))]
    expected = quick(df.assign(ward=[w and f"w{w}" for w in wards]), groups="ward")
    assert "40 clusters" in str(expected.summary())
    for data in (
        as_polars(df).with_columns(ward=pl.Series(wards)),
        df.assign(ward=[w and Decimal(w) for w in wards]),
        df.assign(ward=pd.array(wards, "Int64")),
    ):
        assert_same(res := quick(data, groups="ward"), expected)
        assert len(res.subgroups("ward").frame) == 40
    with pytest.raises(CMCError, match="last digits are lost"):
        quick(df.assign(ward=pd.array(10**8 + df.index % 40, "Float32")), groups="ward")
    with pytest.raises(CMCError, match="last digits are lost"):
        quick(df.assign(ward=np.array(wards, dtype=float)), groups="ward")


def test_the_fit_holds_the_frame_but_a_pickle_does_not(df):
    df = df.assign(ward=np.resize(["SECRET1", "SECRET2"], 300))
    res = quick(df.dropna())
    gc.collect()
    assert res.subgroups("ward").frame["n"].tolist() == [150, 150]
    assert b"SECRET" not in pickle.dumps(res)
    with pytest.raises(CMCError, match="Pass the values"):
        pickle.loads(pickle.dumps(res)).subgroups("ward")


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_a_frame_that_was_renumbered_in_place_is_refused(df):
    df["ward"] = df.index % 2
    res = quick(df)
    expected = res.subgroups("ward").frame
    df.sort_values("age", inplace=True)
    pd.testing.assert_frame_equal(res.subgroups(df["ward"]).frame, expected)
    df.reset_index(drop=True, inplace=True)
    for by in ("ward", df["ward"], df["ward"].to_numpy()):
        with pytest.raises(CMCError, match="changed since the fit"):
            res.subgroups(by)


def test_arrow_backed_categories_are_pandas_own(df):
    df["y"] = pd.cut(df["y"], [0, 6, 8, 20], labels=["none", "mild", "severe"])
    df["site"] = pd.Categorical(df["site"].map({"East": "1", "North": "2", "South": "7"}))
    df["w"] = pd.Categorical(df["w"].map({0: "no", 1: "yes"}))
    arrow = pa.table(df).to_pandas(types_mapper=pd.ArrowDtype)
    res, expected = quick(arrow), quick(df)
    assert_same(res, expected)
    np.testing.assert_allclose(res.predict(arrow), expected.predict(df))
    assert res.subgroups(arrow["site"]).frame.equals(expected.subgroups("site").frame)
