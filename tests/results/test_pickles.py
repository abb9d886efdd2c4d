"""A prediction stands alone: it holds nobody else's data, and fits nothing."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from cmcstats import CMCError, conformal_meta
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import Learner
from tests.conftest import FORMULA, fit_once, make_cohort, quick

FORMS = {
    "continuous": (lambda y: y, {}),
    "tied": (np.round, {"method": "convolution", "n_draws": 3}),
    "modifiers": (lambda y: y, {"learner": "X", "modifiers": "age", "folds": "split"}),
    "binary": (lambda y: y > 7, {}),
    "binary with modifiers": (lambda y: y > 7, {"learner": "X", "modifiers": "age", "folds": 2}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_pickled_prediction_works_and_has_only_its_own_people(form):
    outcome, options = FORMS[form]
    df = make_cohort(400)
    df = df.assign(y=outcome(df["y"]), age=df["age"] + np.linspace(0.1, 0.9, 400))
    df.index = pd.MultiIndex.from_arrays([[f"Patient{i}" for i in df.index], df["site"]])
    res = quick(df, rho=0.33, **options)
    for asked in ({}, {"which": "treated"}, {"observed": True}):
        prediction = res.get_prediction(df[:1], **asked)
        stored = pickle.dumps(prediction)
        secrets = [b"Patient1", b"Study", *(age.tobytes() for age in df["age"].to_numpy()[1:])]
        secrets += [y.tobytes() for y in df["y"].to_numpy(float)[1:] if y % 1]
        assert not [secret for secret in secrets if secret in stored]
        loaded = pickle.loads(pickle.dumps(pickle.loads(stored)))
        for rho in 0.33, 0.5, 0.62:
            ours, theirs = (p.with_rho(rho).prob_above(1.5) for p in (loaded, prediction))
            assert ours.item() == theirs.item()
        assert loaded.summary_frame(0.2).equals(prediction.summary_frame(0.2))
        if not asked:
            assert loaded.prob_bounds().equals(prediction.prob_bounds())


@pytest.mark.parametrize("form", ["continuous", "modifiers", "binary with modifiers"])
@pytest.mark.parametrize("rho", [0.63, 0.97])
def test_a_rho_between_the_tables_is_close_to_a_fit_at_that_rho(form, rho, df):
    outcome, options = FORMS[form]
    df = df.assign(y=outcome(df["y"]))
    between = quick(df, **options).get_prediction(rho=rho)
    if form.startswith("binary"):
        ends = [between.with_rho(rho + step).prob_above() for step in (-0.03, 0.02)]
        assert between.prob_above().between(ends[1], ends[0]).all()
        return
    own = quick(df, rho=rho, **options).interval(alpha=0.2)
    width = (own["upper"] - own["lower"]).mean()
    np.testing.assert_allclose(between.interval(0.2), own, atol=0.02 * width)


def test_nothing_is_fitted_after_the_fit(df, monkeypatch):
    res = fit_once(FORMULA, df, estimator="linear", propensity=0.5, adaptive=False, folds=2)
    meta = conformal_meta(FORMULA, df, score="absolute", estimator="linear", propensity=0.5)
    for owner, name in ((Blend, "_fit_members"), (Learner, "fit_rows")):
        monkeypatch.delattr(owner, name)
    assert res.get_prediction(df).with_rho(0.5).prob_above().between(0, 1).all()
    assert "rho = 0.5" in str(res.summary()) + str(res.sensitivity())
    assert meta.predict().notna().all()
    assert "DR-learner" in str(meta.summary())


def test_a_lazy_prediction_will_not_carry_the_study_away(clean, df):
    with pytest.raises(CMCError, match="everyone's data"):
        pickle.dumps(clean.get_prediction(dd.from_pandas(df[:3])))


@pytest.mark.parametrize("formula", ["y ~ age | w", "Surv(y, ended) ~ age | w"])
def test_a_pickled_report_prints_and_plots_and_holds_nobodys_row(formula):
    df = make_cohort(300).rename(lambda row: f"Patient{row}")
    df = df.assign(age=df["age"] + np.linspace(0.1, 0.9, 300), ended=df["site"] != "East")
    res = quick(df, formula, propensity=None, **({"horizon": 8} if "Surv" in formula else {}))
    reports = [res.explain({"age": 50}), res.explain("Patient3"), res.balance(), res.importance()]
    reports += [res.policy("higher"), res.policy("higher", threshold=0.2, max_depth=1)]
    reports += [res.subgroups(["site"]), res.sensitivity(), res.coverage(), res.heterogeneity()]
    ages = [age.tobytes() for age in df["age"].to_numpy()]
    for report in reports:
        stored = pickle.dumps(report)
        assert b"Patient1" not in stored
        # A range, a median and the quartiles are some people's values.
        assert sum(age in stored for age in ages) < 8
        loaded = pickle.loads(stored)
        assert str(loaded) == str(report)
        assert loaded.plot().axes


def test_a_pickled_tree_still_recommends(clean, df):
    tree = clean.policy("higher", threshold=2, max_depth=1)
    loaded = pickle.loads(pickle.dumps(tree))
    assert loaded.recommend(df).equals(tree.recommend(df))
    for rule, newdata in ((tree, None), (clean.policy("higher"), df)):
        with pytest.raises(CMCError, match="pickle the fit"):
            pickle.loads(pickle.dumps(rule)).recommend(newdata)


@pytest.mark.parametrize("kind", ["text", "category", "levels"])
def test_a_pickled_fit_has_no_label_from_outside_its_subset(df, kind):
    kept = df["site"] != "East"
    labels = [f"{'in' if is_kept else 'OUT'}{row}" for row, is_kept in kept.items()]
    df.index = {
        "text": pd.Index(labels),
        "category": pd.CategoricalIndex(labels),
        "levels": pd.MultiIndex.from_arrays([labels, df["w"]]),
    }[kind]
    res = quick(df, subset=kept.to_numpy())
    stored = pickle.dumps(res)
    assert b"OUT" not in stored + pickle.dumps(res.get_prediction())
    ours = pickle.loads(stored).get_prediction(which="treated").mean()
    theirs = res.get_prediction(which="treated").mean().dropna()
    assert list(ours.items()) == list(theirs.items())


def test_a_frame_in_the_wrong_place_is_not_printed(clean, df):
    df = df.assign(name="Secret")
    calls = [clean.summary, clean.average, clean.policy, clean.get_prediction(df[:1]).with_rho]
    for option in ("learner", "estimator", "treated", "limits", "random_state", "progress"):
        calls.append(lambda frame, option=option: fit_once(FORMULA, frame, **{option: frame}))
    for call in calls:
        with pytest.raises(CMCError, match="<DataFrame>") as caught:
            call(df)
        assert "Secret" not in str(caught.value)
