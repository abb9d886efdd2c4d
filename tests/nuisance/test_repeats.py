"""Repeated cross-fitting, and multiple imputation."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeRegressor

from benchmarks.designs import gappy_cohort
from cmcstats import CMC, CMCError, cmc, conformal_meta, datasets
from cmcstats.estimation.estimates import Estimate, pool
from cmcstats.nuisance import repeats
from cmcstats.nuisance.imputation import impute
from tests.conftest import (
    FORMULA,
    assert_same,
    binomial_margin,
    covered,
    fit_once,
    quick,
)

GAPPY = "y ~ a + b + site | w"


def test_repeats_steady_the_average_and_each_prediction(df):
    tree = DecisionTreeRegressor(min_samples_leaf=10)
    spreads = []
    for count in 1, 9:
        fits = [quick(df, estimator=tree, repeats=count, random_state=seed) for seed in range(6)]
        own = [res.get_prediction(which="treated").mean() for res in fits]
        new = [
            res.get_prediction(df.assign(age=df["age"] + 0.5), which="treated").mean()
            for res in fits
        ]
        parts = [res.params["ATE"] for res in fits], own, new
        spreads.append([np.std(part, axis=0).mean() for part in parts])
    assert (np.divide(*spreads) > 1.7).all()
    assert "3 folds, 9 repeats" in " ".join(str(fits[0].summary()).split())
    assert fits[0].predict().mean() == pytest.approx(fits[0].params["ATE"])


def test_the_default_repeats_as_often_as_the_seed_needs(df, monkeypatch):
    def count(**options):
        return len(quick(df, repeats=None, **{"folds": 5} | options)._fit.pooled.repeats)

    assert count(estimator=DecisionTreeRegressor()) > count(propensity=None) > count() == 1
    assert count(folds="split") == count(formula="y ~ 1 | w") == 1
    monkeypatch.setattr(repeats, "_MOST_ROWS_IN_ALL", 500)
    assert count(propensity=None) == 1


@pytest.mark.scripts
def test_repeats_keep_the_subgroups_adding_up_and_ignore_n_jobs(df):
    res = quick(df, repeats=3, propensity=LogisticRegression())
    assert_same(res, quick(df, repeats=3, propensity=LogisticRegression(), n_jobs=2), 0)
    frame = res.subgroups("site").frame
    overall = np.average(frame["estimate"], weights=frame["n"])
    assert overall == pytest.approx(res.params["ATE"], abs=0.1 * res.bse["ATE"])


def test_pooling_by_hand():
    estimates = [Estimate(value, error, 99) for value, error in ((1, 1), (2, 2), (6, 2))]
    repeated, imputed = (pool(estimates, is_imputed=kind) for kind in (False, True))
    assert (repeated.value, repeated.std_err**2, repeated.df) == pytest.approx((3, 3 + 7 / 3, 99))
    assert imputed.std_err**2 == pytest.approx(3 + 7 * 4 / 3)
    share = 28 / 37
    large, observed = 2 / share**2, 100 / 102 * 99 * (1 - share)
    assert imputed.df == pytest.approx(large * observed / (large + observed))


def test_multiple_imputation_removes_what_an_indicator_leaves():
    people, new = (gappy_cohort(3000, np.random.default_rng(seed)) for seed in (0, 1))
    options = {"estimator": "linear", "propensity": LogisticRegression()}
    single = fit_once(GAPPY, people, missing="impute", **options)
    res = cmc(GAPPY, people, missing="multiple", **options)
    assert single.params["ATE"] > 2 + 4 * single.bse["ATE"]
    assert abs(res.params["ATE"] - 2) < 2.5 * res.bse["ATE"]
    assert (res.predict() - 2).abs().mean() < 0.15 < (single.predict() - 2).abs().mean()
    for data in people, new:
        gaps, ends = data["a"].isna(), res.get_prediction(data, which="treated").interval(0.1)
        inside = covered(ends[gaps], data["y1"][gaps])
        assert inside == pytest.approx(0.9, abs=binomial_margin(0.9, gaps.sum()))
    assert "imputed 10 times" in res.methods_text()


def test_a_persons_outcome_stays_out_of_their_own_prediction():
    people = gappy_cohort(1500, np.random.default_rng(2))
    res = quick(people, GAPPY, missing="multiple", repeats=3, propensity=None)
    rows = people["a"].isna() & people["site"].isna() & people["w"]
    predicted = res.get_prediction(which="treated").mean()
    left = [
        v[rows] - np.polyval(np.polyfit(people["b"][rows], v[rows], 1), people["b"][rows])
        for v in (predicted, people["y"])
    ]
    assert left[0].std() < 0.15
    assert np.corrcoef(*left)[0, 1] < 0.2


def gaps_that_follow_the_outcome(n, seed):
    rng = np.random.default_rng(seed)
    x, sex, w = rng.standard_normal(n), pd.Series(rng.choice(["f", "m"], n)), np.arange(n) % 2
    y = x + (sex == "m") + 2 * w + 2 * rng.standard_normal(n)
    return pd.DataFrame({"x": x, "sex": sex.mask(rng.random(n) < expit(y - 3.5)), "w": w, "y": y})


def test_gaps_that_follow_the_outcome_bias_no_subgroup_and_modify_nothing():
    people = gaps_that_follow_the_outcome(8000, 0)
    res = quick(people, "y ~ x + sex | w", missing="multiple", repeats=4, trial=True)
    for by in "sex", people["sex"]:
        frame = res.subgroups(by).frame
        assert list(frame["group"]) == ["f", "m"]
        assert ((frame["estimate"] - 2).abs() < 2.5 * frame["std_err"]).all()
    assert res.heterogeneity().pvalue > 0.05
    assert res.plot_effect("sex").axes


def test_imputed_values_are_real_ones_and_keep_an_effect_modifier():
    rng = np.random.default_rng(3)
    dose, w = rng.integers(1, 30, 3000).astype(float), rng.random(3000) < 0.5
    site = pd.Series(rng.choice(["a", "b", "c"], 3000))
    y = w * (dose / 10 + 2 * (site == "b")) + rng.standard_normal(3000)
    gaps = rng.random((2, 3000)) < 0.4
    people = pd.DataFrame(
        {"dose": np.where(gaps[0], np.nan, dose), "site": site.mask(gaps[1]), "w": w, "y": y}
    )
    study = impute(
        CMC.from_formula("y ~ dose + site | w", people, missing="multiple")._cohort, 0
    ).study
    assert set(study.x[:, 0]) <= set(dose)
    assert set(study.x[:, 1:3].sum(axis=1)) == {0, 1}
    treated = study.arms[1]
    slopes = np.linalg.lstsq(np.c_[study.x[treated, :3], np.ones(treated.sum())], study.y[treated])[
        0
    ]
    assert slopes[:3] == pytest.approx([0.1, 2, 0], abs=0.2, rel=0)
    assert slopes[0] == pytest.approx(0.1, abs=0.015)


def test_imputation_with_a_censored_time_and_lost_people():
    whole = datasets.simulate("cui_2", 900)
    people = whole.assign(
        x1=whole["x1"].mask(whole.index % 4 == 0), time=whole["time"].mask(whole.index % 9 == 0)
    )
    formula, options = "Surv(time, status) ~ x0 + x1 | w", {"horizon": 1.2, "propensity": None}
    res = quick(people, formula, missing="multiple", repeats=2, **options)
    assert (
        abs(res.params["ATE"] - quick(whole, formula, **options).params["ATE"])
        < 1.5 * res.bse["ATE"]
    )
    assert res.curves(1.2).frame["std_err"].iloc[-1] == pytest.approx(res.bse["ATE"])
    assert res.heterogeneity().projection["estimate"][:2].notna().all()


def test_table_1_and_the_summary_count_the_same_gaps(df):
    people = df.assign(age=df["age"].mask(df.index < 25), w=df["w"].mask(df.index < 5))
    for missing in "drop", "impute", "multiple":
        res = quick(people, missing=missing, subset=df.index < 290, repeats=2)
        assert res.balance().frame.filter(like="missing").iloc[0].sum() == 20
        assert "age (20)" in " ".join(str(res.summary()).split())
        assert "outside the subset" in " ".join(str(res.summary()).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": 0}, "at least 1"),
        ({"repeats": 2, "folds": "split"}, "one division of the data"),
        ({"repeats": 1, "missing": "multiple"}, "2 or more"),
        ({"repeats": 2, "missing": "multiple"}, r"'age' is known for 0 people in the treated arm"),
    ],
)
def test_refusals(df, options, message):
    with pytest.raises(CMCError, match=message):
        quick(df.assign(age=df["age"].mask(df["w"] == 1)), **options)


def test_the_interval_methods_pool_nothing(df):
    for options in {"repeats": 2}, {"missing": "multiple"}:
        with pytest.raises(CMCError, match="repeats"):
            conformal_meta(FORMULA, df, **options)
