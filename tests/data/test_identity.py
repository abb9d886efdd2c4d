"""Who a row is: whatever the order, however often it is repeated, and when it comes back."""

import pickle

import numpy as np
import pandas as pd
import pytest

from cmcstats import CMC, conformal_meta, datasets, weighted_conformal
from cmcstats.data.order import rank_rows
from tests.conftest import FORMULA, fit_once, make_cohort, quick


def few_categories(n=600, seed=0):
    people = make_cohort(n, seed)
    return people.assign(age=people["age"] // 20, y=people["y"] > 7)


def treated_means(res, newdata=None):
    return res.get_prediction(newdata, which="treated").mean()


@pytest.mark.parametrize("make", [make_cohort, few_categories])
@pytest.mark.parametrize(
    "options",
    [{}, {"folds": "split"}, {"groups": "ward", "weights": "k"}, {"missing": "impute"}],
    ids=str,
)
def test_the_order_of_the_rows_changes_nothing(make, options):
    people = make().assign(ward=lambda d: d.index // 3, k=lambda d: 1 + d.index % 2)
    people["age"] = people["age"].mask(people.index % 40 == 0)
    shuffled = people.sample(frac=1, random_state=0)
    first, second, renumbered = (
        fit_once(FORMULA, data, estimator="linear", adaptive=False, **{"folds": 2} | options)
        for data in (people, shuffled, shuffled.reset_index(drop=True))
    )
    frames = [res.get_prediction().summary_frame(0.2).sort_index() for res in (first, second)]
    pd.testing.assert_frame_equal(*frames, rtol=1e-9)
    np.testing.assert_allclose([first.params, first.bse], [renumbered.params, renumbered.bse])
    used = shuffled if "missing" in options else shuffled.dropna()
    np.testing.assert_array_equal(second.model.endog, used["y"])


@pytest.mark.parametrize("seed", range(5))
def test_rows_are_ranked_as_tuples_are(seed):
    rng = np.random.default_rng(seed)
    table = rng.geometric(0.6, (50, 90))[rng.integers(50, size=200)].astype(float)
    expected = np.unique(table, axis=0, return_inverse=True)[1].ravel()
    np.testing.assert_array_equal(rank_rows(table.T, 200), expected)
    np.testing.assert_array_equal(rank_rows(3 - 0.1 * table.T, 200), expected)


@pytest.mark.parametrize("folds", [5, "split"])
def test_the_fits_own_rows_get_their_held_out_predictions(df, folds):
    res, others = quick(df, folds=folds), make_cohort(seed=1)
    own, strangers = treated_means(res), treated_means(res, others.set_axis(others.index + 1000))
    for rows in (df, df[::-1], df[7:8], df[["age", "site"]], df.assign(w=1), df.assign(y="?")):
        np.testing.assert_array_equal(treated_means(res, rows), own[rows.index])
    mixed = treated_means(pickle.loads(pickle.dumps(res)), pd.concat([others, df]))
    np.testing.assert_allclose(mixed, np.r_[strangers, own], rtol=1e-12)


def test_arrays_are_labelled_by_their_positions(trial):
    people = trial[0][:400]
    x = people[["x0", "x1"]].to_numpy()
    res = CMC(
        people["y"].to_numpy(), x, people["w"].to_numpy(), estimator="linear", repeats=1
    ).fit()
    np.testing.assert_array_equal(res.interval(x), res.interval())


def test_strangers_with_the_values_of_someone_in_the_fit_are_new(df):
    df = df.assign(age=df["age"] + np.linspace(0, 0.9, len(df)))
    res = quick(df)
    strangers = df.set_axis(df.index + 1000)
    nudged = treated_means(res, strangers.assign(age=strangers["age"] * (1 + 1e-12)))
    np.testing.assert_allclose(treated_means(res, strangers), nudged)
    assert not np.allclose(nudged, treated_means(res))
    assert treated_means(res, df.iloc[7].to_dict()).item() == pytest.approx(nudged.iloc[7])


def test_strangers_who_share_a_label_and_a_few_categories_are_new():
    people = few_categories()
    res = quick(people)
    np.testing.assert_array_equal(treated_means(res, people), treated_means(res))
    for others in (few_categories(seed=1), few_categories(seed=1)[["age", "site"]]):
        by_kind = treated_means(res, others).round(12).groupby([others["age"], others["site"]])
        assert by_kind.nunique().max() == 1


@pytest.mark.parametrize("fit", [conformal_meta, weighted_conformal])
def test_interval_methods_know_their_own_rows(fit):
    people = make_cohort(600)
    res = fit(FORMULA, people, estimator="linear", propensity=0.5)
    np.testing.assert_array_equal(res.interval(people[::-1], 0.4), res.interval(alpha=0.4)[::-1])
    np.testing.assert_array_equal(res.predict(people), res.predict())


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("copies", [[2], [3], [1, 1, 2, 5]], ids=str)
def test_repeated_rows_count_as_one_cluster(df, copies, binary):
    if binary:
        df = df.assign(y=df["y"] > 7, age=df["age"] + np.linspace(0, 0.9, len(df)))
    repeated = df.loc[df.index.repeat(np.resize(copies, len(df)))]
    res, declared = quick(repeated), quick(repeated, groups=repeated.index.to_numpy())
    np.testing.assert_allclose([res.params, res.bse], [declared.params, declared.bse])
    assert res.bse["ATE"] > 0.9 * quick(df).bse["ATE"]
    assert f"{len(repeated) - len(df)} rows repeat" in " ".join(str(res.summary()).split())


def test_a_doubled_table_of_few_categories_keeps_its_standard_error():
    people = few_categories()
    doubled = quick(pd.concat([people, people]))
    assert doubled.bse["ATE"] == pytest.approx(quick(people).bse["ATE"], rel=0.05)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore::cmcstats.SmallSampleWarning")
def test_equal_rows_that_chance_explains_are_ordinary(seed):
    people = make_cohort(3000, seed)
    for y in (people["y"] > 7, people["y"] > 10, people["y"].round(), (people["y"] - 8).clip(0)):
        for formula in (FORMULA, "y ~ site | w", "y ~ 1 | w"):
            model = CMC.from_formula(formula, people.assign(y=y))
            assert model._cohort.study.sampling.clusters is None


@pytest.mark.parametrize("copies", [[1] + [2] * 1628, [1, 2, 3]], ids=["all but one", "uneven"])
def test_repeats_are_found_among_real_look_alikes(copies):
    people = datasets.load("nhefs")
    formula = "death ~ age + sex + C(education) + smokeintensity | qsmk"
    repeated = people.loc[people.index.repeat(np.resize(copies, len(people)))]
    fits = [quick(data, formula, propensity=0.26) for data in (people, repeated)]
    assert fits[0]._cohort.study.sampling.clusters is None
    assert fits[1].bse["ATE"] > 0.9 * fits[0].bse["ATE"]


def test_an_outcome_that_seldom_changes_is_no_repeat():
    people, rng = make_cohort(2000), np.random.default_rng(0)
    for before, kept in ((rng.integers(21, size=2000), 0.8), (rng.integers(2, size=2000), 0.985)):
        after = np.where(rng.random(2000) < kept, before, rng.permutation(before))
        model = CMC.from_formula("y ~ before + age | w", people.assign(before=before, y=after))
        assert model._cohort.study.sampling.clusters is None


def test_other_covariates_identify_people_for_a_model_of_few_modifiers(df):
    df = df.assign(age=df["age"] + np.linspace(0, 0.9, len(df)), y=df["y"] > 7)
    res = quick(df, learner="X", modifiers="site")
    np.testing.assert_array_equal(res.predict(df[::-1]), res.predict()[::-1])
