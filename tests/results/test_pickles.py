"""A prediction stands alone: it holds nobody else's data, and fits nothing."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from cmcstats import CMCError, cmc, conformal_meta
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import Learner
from tests.conftest import FORMULA, make_cohort, quick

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
    df.index = pd.MultiIndex.from_arrays([[f"ID{i}" for i in df.index], df["site"]])
    res = quick(df, rho=0.33, **options)
    for asked in ({}, {"which": "treated"}, {"observed": True}):
        prediction = res.get_prediction(df[:1], **asked)
        stored = pickle.dumps(prediction)
        secrets = [b"ID1", b"Study", *(age.tobytes() for age in df["age"].to_numpy()[1:])]
        secrets += [y.tobytes() for y in df["y"].to_numpy(float)[1:] if y % 1]
        assert not [secret for secret in secrets if secret in stored]
        loaded = pickle.loads(pickle.dumps(pickle.loads(stored)))
        for rho, tolerance in ((0.33, 0), (0.5, 0), (0.62, 0.02)):
            ours, theirs = (p.with_rho(rho).prob_above(1.5) for p in (loaded, prediction))
            assert ours.item() == pytest.approx(theirs.item(), abs=tolerance)
        assert loaded.summary_frame(0.2).equals(prediction.summary_frame(0.2))
        if not asked:
            assert loaded.prob_bounds().equals(prediction.prob_bounds())


def test_nothing_is_fitted_after_the_fit(df, monkeypatch):
    res = cmc(FORMULA, df, estimator="linear", propensity=0.5, adaptive=False, folds=2)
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
