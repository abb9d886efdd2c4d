"""Which rows enter a fit, the options that choose them, and new data."""

import gc
import pickle

import numpy as np
import pandas as pd
import pytest

from cmcstats import (
    CMCError,
    CMCWarning,
    MissingDataWarning,
    OverlapWarning,
    cmc,
    conformal_meta,
    weighted_conformal,
)
from tests.conftest import FORMULA, assert_same, fit_once, make_cohort, quick


def test_one_mask_covers_every_column(df):
    df = df.assign(village=df.index // 6, k=1.0 + df.index % 3, e=0.5)
    options = {"groups": "village", "weights": "k", "propensity": "e"}
    holed = df.copy()
    for row, column in enumerate(df.columns):
        holed[column] = holed[column].mask(df.index == row)
    holed = holed.mask(pd.Series(df.index == 7), axis=0)
    holed.loc[8, "site"] = " "
    res = quick(holed, **options)
    assert_same(res, quick(holed.drop(range(1, 9)), **options))
    assert res.predict().isna().tolist() == [False] + [True] * 8 + [False] * 291
    assert all(
        f"{column} (2)" in " ".join(str(res.summary()).split()) for column in ("w", "k", "e")
    )
    with pytest.raises(CMCError, match=r"9 of 300 rows.*'site' \(2\)"):
        quick(holed, missing="raise", **options)


def test_dropping_more_than_a_tenth_warns(df, recwarn):
    quick(df.assign(age=df["age"].mask(df.index < 30)))
    assert not recwarn.list
    with pytest.warns(MissingDataWarning, match=r"31 of 300.*'age'") as caught:
        quick(df.assign(age=df["age"].mask(df.index < 31)))
    assert caught[0].filename.endswith("conftest.py")


def test_imputation_keeps_people_and_learns_from_missingness():
    df = make_cohort(900)
    gone = df.index % 3 == 0
    df = df.assign(y=df["y"] + 3 * gone * df["w"], age=df["age"].mask(gone))
    df["site"], df["y"] = df["site"].mask(df.index % 7 == 0), df["y"].mask(df.index < 10)
    res = quick(df, "y ~ center(age) + site | w", missing="impute")
    assert res.nobs == 890
    assert res.model.exog_names[-2:] == ["age missing", "site missing"]
    effects = res.predict(df)
    assert effects.notna().all()
    assert effects[gone].mean() == pytest.approx(
        df[gone].groupby("w")["y"].mean().diff()[1], abs=0.25
    )
    assert effects[~gone].mean() == pytest.approx(2.1, abs=0.4)
    assert res.predict({"age": None, "site": None}).item() == pytest.approx(effects[0], abs=0.1)
    treated = df["w"][:10].sum()
    assert f"10 ({treated} treated, {10 - treated} control)" in str(res.summary())


@pytest.mark.parametrize(
    "index",
    [
        np.arange(300) % 7,
        np.arange(300)[::-1],
        [f"p{i}" for i in range(300)],
        pd.MultiIndex.from_product([range(100), list("abc")]),
    ],
)
@pytest.mark.filterwarnings("ignore::cmcstats.MissingDataWarning")
def test_the_index_is_carried_and_never_used(df, index):
    df.loc[3, "age"] = np.nan
    labelled = df.set_axis(index)
    res = quick(labelled, subset=labelled["y"] > 3)
    assert_same(res, quick(df, subset=df["y"] > 3))
    for result in (res.predict(), res.interval(labelled), res.ecdf(labelled["y"])):
        assert result.index.equals(labelled.index)


def test_series_options_are_aligned_by_label(df):
    weights, subset = 1.0 + df["age"], df["age"] > 40
    assert_same(
        quick(df, weights=weights[::-1], subset=subset[::-1]), quick(df[subset], weights=weights)
    )
    with pytest.raises(CMCError, match="cannot be matched"):
        quick(df, weights=weights[1:])


def test_a_small_arm_is_named(df):
    with pytest.raises(CMCError, match=r"treated arm \(w = 1\) has 4 people.*minimum is 10"):
        quick(df.assign(w=(df.index < 4).astype(int)))
    with pytest.raises(CMCError, match="spans 2 clusters"):
        quick(df, groups=df.index % 2)


def test_the_smallest_allowed_arm_fits(df):
    res = fit_once(FORMULA, df.assign(w=(df.index < 10).astype(int)), "auto")
    assert np.isfinite(res.interval(alpha=0.2)).all(axis=None)
    assert "highest finite level is 81.8%" in " ".join(str(res.summary()).split())


def test_people_with_no_counterparts_are_flagged():
    df = make_cohort(1000).assign(age=lambda d: d["age"] + 6)
    df.loc[df["age"] > 80, "w"] = 0
    with pytest.warns(OverlapWarning, match=r"\d+ of 1000.*'age'.*effective sample size.*subset="):
        res = fit_once(FORMULA, df)
    for flags in (res.get_prediction(data).summary_frame()["low_overlap"] for data in (None, df)):
        assert flags[df["age"] > 80].all()
        assert flags[df["age"] <= 80].mean() < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"propensity": 0}, "strictly between"),
        ({"propensity": 1.0}, "strictly between"),
        ({"propensity": True}, "strictly between"),
        ({"propensity": "w"}, "strictly between"),
        ({"propensity": "nope"}, "no column 'nope'"),
        ({"weights": -np.ones(300)}, "negative"),
        ({"weights": 2}, "one value for each"),
        ({"subset": np.arange(300) % 2}, "True or False"),
        ({"learner": "t"}, "'T', 'S', 'X', 'auto'"),
        ({"method": "MC"}, "'pseudo-mc'"),
        ({"estimator": "tree"}, "'forest'"),
        ({"estimator": int}, "instance"),
        ({"missing": "none"}, "'impute'"),
        ({"folds": 1}, "'split'"),
        ({"n_draws": 0}, "at least 1"),
        ({"rho": 1.1}, "-1 to 1"),
        ({"adaptive": "no"}, "True or False"),
        ({"random_state": 0.5}, "Generator"),
        ({"modifiers": "age"}, "learner='X'"),
        ({"learner": "X", "modifiers": "y"}, "covariates too"),
        ({"event": 1}, "two levels"),
        ({"cluster": "site"}, "Unknown option 'cluster'.*'groups'"),
    ],
)
def test_bad_options_name_the_valid_ones(df, options, message):
    with pytest.raises(CMCError, match=message):
        quick(df, **options)


def test_interval_methods_refuse_options_they_would_ignore(df):
    with pytest.raises(CMCError, match="Unknown option 'rho'"):
        conformal_meta(FORMULA, df, rho=0.5)


def test_new_data_come_in_many_shapes(df, clean):
    expected = clean.interval(df)
    pd.testing.assert_frame_equal(clean.interval(df[["site", "age"]].assign(more="x")), expected)
    pd.testing.assert_frame_equal(clean.interval(df.iloc[7]), expected.loc[[7]])
    # A dict has no index label, so it is a new person.
    stranger = df.loc[[7]].set_axis([1000])
    np.testing.assert_allclose(clean.interval(df.iloc[7].to_dict()), clean.interval(stranger))
    with pytest.raises(CMCError, match="no column 'site'"):
        clean.predict(df[["age"]])
    with pytest.raises(CMCError, match="named columns"):
        clean.predict(0.1)


@pytest.mark.parametrize("options", [{}, {"method": "convolution"}, {"estimator": None}])
def test_no_rows_give_no_rows(df, options):
    prediction = quick(df, **options).get_prediction(df[:0])
    assert prediction.summary_frame().shape == (0, 9)
    assert prediction.prob_bounds().shape == prediction.sample(2).shape == (0, 2)


@pytest.mark.filterwarnings("ignore::cmcstats.MissingDataWarning")
def test_a_missing_covariate_blanks_only_its_row(df, clean):
    with pytest.warns(MissingDataWarning, match="1 of 300 rows.*'age'"):
        frame = clean.get_prediction(df.assign(age=df["age"].mask(df.index == 0))).summary_frame()
    assert frame.iloc[0].isna().all()
    pd.testing.assert_frame_equal(frame[1:], clean.get_prediction(df[1:]).summary_frame())
    assert clean.predict({"age": None, "site": "East"}).isna().all()


def test_unseen_levels_are_named(df, clean):
    for level in ("West", 2):
        with pytest.raises(CMCError, match=f"'site' has the level '{level}'"):
            clean.predict(df.assign(site=level))
    coded = quick(df.assign(stage=df.index % 3), "y ~ C(stage) | w")
    assert coded.predict({"stage": "2"}).item() == coded.predict({"stage": 2.0}).item()
    with pytest.raises(CMCError, match=r"stage.*level '4'"):
        coded.predict({"stage": 4})


def test_a_person_gets_the_same_numbers_alone(trial, default_fit):
    batch = default_fit.get_prediction(trial[1]).summary_frame()
    pd.testing.assert_frame_equal(
        default_fit.get_prediction(trial[1][5:6]).summary_frame(), batch[5:6]
    )


def test_seeds_decide_everything_and_the_global_generator_is_untouched(df):
    before = np.random.get_state()[1:3]  # noqa: NPY002
    assert_same(cmc(FORMULA, df, repeats=2), cmc(FORMULA, df, repeats=2), tolerance=0)
    fresh = quick(df, random_state=None)
    seed = int(str(fresh.summary()).split("seed")[1].split()[0])
    assert_same(quick(df, random_state=seed), fresh)
    assert_same(*(quick(df, random_state=np.random.default_rng(1)) for _ in range(2)))
    assert not fresh.params.equals(quick(df).params)
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


@pytest.mark.parametrize("alpha", [95, 0, 1, np.nan, "0.05", None])
def test_levels_are_checked(clean, alpha):
    for call in (clean.summary, clean.conf_int, clean.interval, clean.coverage, clean.sensitivity):
        with pytest.raises(CMCError, match="alpha"):
            call(alpha=alpha)
    with pytest.raises(CMCError, match=r"q=1\.5"):
        clean.quantile([0.5, 1.5])


def test_unused_columns_are_not_kept_and_the_frame_is_not_changed(df):
    df["patient"], df["ward"] = [f"SECRET{i}" for i in df.index], df.index % 2
    original = df.copy()
    res = quick(df, groups=df["patient"])
    pd.testing.assert_frame_equal(df, original)
    assert len(res.subgroups("ward").frame) == 2
    stored = pickle.dumps(res)
    assert b"SECRET" not in stored
    restored = pickle.loads(stored)
    assert_same(restored, res, tolerance=0)
    with pytest.raises(CMCError, match=r"by=df\['ward'\]"):
        restored.subgroups("ward")
    assert restored.subgroups(df["ward"]).frame.equals(res.subgroups("ward").frame)


def test_later_changes_to_the_frame_do_not_reach_the_fit():
    df = make_cohort().assign(ward=lambda d: d.index % 2)
    res = quick(df)
    before = res.balance().frame, res.params
    df["ward"] = df["ward"].to_numpy()[::-1]
    df.loc[:, ["age", "y"]] = 0.0
    gc.collect()
    assert res.balance().frame.equals(before[0])
    assert res.params.equals(before[1])
    with pytest.raises(CMCError, match="have changed since the fit"):
        res.subgroups("ward")


def test_warnings_share_a_root():
    assert issubclass(OverlapWarning, CMCWarning)
    assert issubclass(MissingDataWarning, CMCWarning)


def test_values_beyond_the_fit_are_flagged_and_held_at_the_edge(df):
    res = quick(df.assign(y=df["y"] + df["w"] * df["age"] / 10))
    people = {"age": [79, 80, 81, 100], "site": ["East"] * 4}
    with pytest.warns(OverlapWarning, match=r"1 of 4 rows.*'age'"):
        frame = res.get_prediction(people).summary_frame()
    assert frame.pop("low_overlap").tolist() == [False, False, True, True]
    assert frame.nunique().max() == 2 == frame["mean"][:2].nunique()


def test_a_term_of_several_columns_has_its_own_edge(df):
    df = df.assign(year=2000 + df.index % 20, y=df["y"] + df["w"] * df["age"] / 10)
    res = quick(df.assign(born=df["year"] - df["age"]), "y ~ I(year - born) | w")
    people = {"year": [2010, 2023, 2019, 2019], "born": [1953, 1966, 1939, 1930]}
    frame = res.get_prediction(people).summary_frame()
    assert frame["low_overlap"].tolist() == [False, False, False, True]
    assert frame["mean"][0] == frame["mean"][1] < frame["mean"][2] == frame["mean"][3]


@pytest.mark.parametrize("term", ["site", "C(site, contr.sum)"])
@pytest.mark.parametrize("level", ["Alpha", "Zulu"])
def test_a_level_in_one_arm_is_flagged_wherever_it_sorts(df, term, level):
    lone = df.index[df["w"] == 0][:25]
    df.loc[lone, "site"] = level
    with pytest.warns(OverlapWarning, match="nobody over part of the range of.*site"):
        res = quick(df, f"y ~ age + {term} | w")
    assert list(df.index[res.get_prediction().summary_frame()["low_overlap"]]) == list(lone)
    new = res.get_prediction({"age": [50.5] * 2, "site": [level, "East"]}).summary_frame()
    assert new["low_overlap"].tolist() == [True, False]


def test_the_least_size_of_an_arm_is_its_effective_size(df):
    with pytest.raises(CMCError, match=r"count as 1\.0.*largest weights"):
        quick(df, weights=np.where(df.index == 3, 1e6, 1))


@pytest.mark.filterwarnings("ignore::cmcstats.SmallSampleWarning")
def test_few_clusters_get_fewer_folds(df):
    df = df.assign(ward=df.index % 8, w=df.index % 2)
    res = quick(df, groups="ward", folds=5)
    assert "4 folds" in str(res.summary())
    assert_same(res, quick(df, groups="ward", folds=4))
    with pytest.raises(CMCError, match="clusters' own differences"):
        quick(df.assign(ward=df.index % 4), groups="ward")


def test_propensities_in_an_array_give_new_people_no_guarantee(df):
    known = np.full(len(df), 0.5)
    res = quick(df, propensity=known, folds="split")
    assert "guaranteed" not in str(res.summary())
    assert "guaranteed" in str(quick(df.assign(e=known), propensity="e", folds="split").summary())
    with pytest.warns(CMCWarning, match="lacks the known propensity"):
        res.get_prediction(make_cohort(seed=1), which="treated")
    for method in ("naive", "exact"):
        weighted = weighted_conformal(FORMULA, df, method, estimator="linear", propensity=known)
        assert "guaranteed" not in str(weighted.summary(0.5))


def test_clusters_are_the_same_however_they_are_written(df):
    clinic = pd.Series(df.index % 16, name="clinic")
    mixed = clinic.astype(object).mask(df.index > 150, clinic.astype(float).astype(str))
    assert_same(quick(df, groups=mixed), quick(df, groups=clinic))
    with pytest.raises(CMCError, match="missing value"):
        quick(df, groups=mixed.mask(df.index == 0, "."))
    df["clinic"] = clinic
    res = quick(df, "y ~ . | w", groups=df["clinic"])
    assert "clinic" not in res.model.exog_names
    assert list(res.subgroups("clinic").frame["group"]) == list(range(16))
