"""The fitted model is plain data, holds nobody's row, and is all that a new person needs."""

import gc
import pickle
from functools import partial
from types import FunctionType, MethodType, ModuleType

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cmcstats import cmc
from cmcstats.data.study import Study
from cmcstats.learners.members.kernel import KernelRegression
from cmcstats.learners.members.tree_arrays import Trees
from cmcstats.reports.page.explanation import Explanation, Person
from cmcstats.results.prediction import Prediction

# A prime, so that no other array has this length by chance.
N_PEOPLE = 401
FITS = {
    "measurement": ("y ~ a + b | w", {}),
    "event with modifiers": ("event ~ a + b | w", {"learner": "X", "modifiers": "b"}),
    "cost": ("cost ~ a + b | w", {"learner": "S"}),
    "censored": ("Surv(time, ended) ~ a + b | w", {"horizon": 1}),
    "three arms": ("y ~ a + b | arm", {"control": 0, "adaptive": False}),
}


def people(n, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.standard_normal((2, n))
    w = rng.binomial(1, expit(a / 2))
    y = 2 * np.sin(2 * a) * b + 2 * (a > 0.5) + w * (1 + 2 * b) + rng.standard_normal(n) / 2
    time = rng.exponential(np.exp(-y / 4))
    censoring = rng.exponential(3, n)
    return pd.DataFrame({"a": a, "b": b, "w": w, "y": y}).assign(
        event=y > 1,
        cost=np.exp(y / 3) * (y > 0),
        time=np.minimum(time, censoring),
        ended=time < censoring,
        arm=np.where(rng.random(n) < 1 / 3, 2, w),
    )


STUDIED = people(N_PEOPLE, 0)
NEW = people(20, 1)


@pytest.fixture(scope="module", params=FITS)
def res(request):
    formula, options = FITS[request.param]
    return cmc(formula, STUDIED, repeats=1, folds=3, n_draws=10, **options)


def on_its_own(res):
    return pickle.loads(pickle.dumps(res._fit.model))


def reachable(root):
    """Every object that `root` keeps alive, short of classes, modules and functions' globals."""
    found = {}
    pending = [root]
    while pending:
        item = pending.pop()
        if id(item) not in found and not isinstance(item, type | ModuleType):
            found[id(item)] = item
            if isinstance(item, np.ndarray):
                pending.append(item.base)
            elif not isinstance(item, FunctionType):
                pending += gc.get_referents(item)
    return list(found.values())


def test_it_is_plain_data(res):
    model = on_its_own(res)
    parts = reachable([model.of_outcomes, model.of_effects, model.comparisons, model.case_mix])
    assert not [part for part in parts if isinstance(part, FunctionType | MethodType | partial)]
    assert not [part for part in parts if type(part).__module__.startswith("sklearn")]
    assert any(isinstance(part, KernelRegression | Trees) for part in parts)


def test_it_holds_nobodys_row(res):
    parts = reachable(on_its_own(res))
    assert not [part for part in parts if isinstance(part, Study)]
    assert not [part for part in parts if isinstance(part, np.ndarray) and N_PEOPLE in part.shape]
    # The same search does find them in the fit.
    assert any(isinstance(part, Study) for part in reachable(res._fit))


def test_it_gives_the_fits_own_predictions_and_page_on_its_own(res):
    res = res.contrast(2, 1) if hasattr(res, "contrast") else res
    model = on_its_own(res)
    new = model.read(NEW, for_effect=True)
    forecast = model.forecast(new, for_effect=True)
    alone = Prediction._of(model, new.rows, forecast, None, "effect", model.rho)
    pd.testing.assert_frame_equal(alone.summary_frame(), res.get_prediction(NEW).summary_frame())
    page = Explanation(model, Person(forecast.take([0]), new.covariates[:1]), None)
    assert str(page) == str(res.explain(NEW[:1]))


def test_new_data_become_the_study_that_a_fit_would_make(res):
    fit = res._fit
    new = fit.model.read(STUDIED, for_effect=False, observed=True).study
    new = new.take(fit.cohort.rows.positions)
    np.testing.assert_array_equal(new.x, fit.study.x)
    np.testing.assert_array_equal(new.recorded, fit.study.recorded)
    np.testing.assert_array_equal(new.arm, fit.study.arm)


def test_a_pickled_fit_stays_exact_between_the_stored_correlations(res):
    res = res.contrast(1) if hasattr(res, "contrast") else res
    res.predict(NEW)
    loaded = pickle.loads(pickle.dumps(res))
    frames = [each.get_prediction(NEW, rho=-0.434).summary_frame() for each in (res, loaded)]
    pd.testing.assert_frame_equal(*frames, check_exact=True)
