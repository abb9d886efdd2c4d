"""One contract for any scikit-learn estimator: cloned, seeded and weighted in every part."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    AdaBoostRegressor,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from cmcstats import CMCError
from cmcstats.data.estimator_parts import copy_estimator
from cmcstats.data.sampling import Sampling
from cmcstats.learners.crossfit import Problem
from cmcstats.learners.estimators.supplied import Supplied
from tests.conftest import FORMULA, assert_same, fit_once, make_cohort, quick


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def by_name(model, columns=("age",)):
    columns = columns if callable(columns) else list(columns)
    picker = make_column_transformer((StandardScaler(), columns), remainder="passthrough")
    return make_pipeline(picker.set_output(transform="pandas"), model)


# Older versions hand the weights on, and refuse a model that takes none.
IS_RESAMPLED = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 8)
BAGGED = KNeighborsRegressor() if IS_RESAMPLED else LinearRegression()

TREES = ExtraTreesRegressor(4, max_depth=2)
VOTERS = ExtraTreesClassifier(4, max_depth=2)
XGB = {"n_estimators": 10, "max_depth": 2, "subsample": 0.7, "n_jobs": 1}
LGBM = XGB | {"subsample_freq": 1, "learning_rate": 0.3, "verbose": -1}
SHUFFLED = KFold(2, shuffle=True)
REGRESSORS = [("ridge", scaled(Ridge())), ("trees", TREES)]
CLASSIFIERS = [("logistic", scaled(LogisticRegression())), ("trees", VOTERS)]
ESTIMATORS = {
    "pipeline": scaled(TREES),
    "stacking": StackingRegressor(REGRESSORS, cv=SHUFFLED),
    "stacking into a pipeline": StackingRegressor(REGRESSORS, scaled(Ridge()), cv=2),
    "stacked classifiers": StackingClassifier(CLASSIFIERS, cv=2),
    "voting": VotingRegressor([*REGRESSORS, ("none", "drop")]),
    "soft voting": VotingClassifier(CLASSIFIERS, voting="soft"),
    "transformed target": TransformedTargetRegressor(scaled(TREES), transformer=StandardScaler()),
    "default transformed target": TransformedTargetRegressor(),
    "models in a grid": GridSearchCV(Pipeline([("m", Ridge())]), {"m": [TREES]}, cv=SHUFFLED),
    "random search": RandomizedSearchCV(
        scaled(Ridge()), {"ridge__alpha": [1, 9, 99]}, n_iter=2, scoring="r2", cv=2
    ),
    "calibrator": CalibratedClassifierCV(scaled(VOTERS), cv=2),
    "ridge with its own search": scaled(RidgeCV()),
    "lasso with its own search": scaled(LassoCV(cv=SHUFFLED)),
    "logistic with its own search": scaled(
        LogisticRegressionCV(Cs=3, cv=2, scoring="neg_log_loss")
    ),
    "logistic with its default score": scaled(LogisticRegressionCV(Cs=[1, 9], cv=2)),
    "an array in a grid": GridSearchCV(scaled(Ridge()), {"ridge": np.array([Ridge()])}, cv=2),
    "bagging": scaled(BaggingRegressor(BAGGED, 3)),
    "AdaBoost": scaled(AdaBoostRegressor(n_estimators=1)),
    "LightGBM": LGBMRegressor(**LGBM),
    "LightGBM by name": by_name(LGBMClassifier(**LGBM)),
    "XGBoost": XGBClassifier(**XGB),
    "XGBoost by name": by_name(XGBRegressor(**XGB), ["age", "site[T.North]"]),
    "XGBoost by pattern": by_name(XGBRegressor(**XGB), make_column_selector(r"site\[")),
    "super learner": StackingRegressor([("a", by_name(Ridge())), ("b", XGBRegressor(**XGB))], cv=2),
}
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
# scikit-learn announces new defaults for LogisticRegressionCV.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")


@cache
def linear_average(*, is_event):
    formula = "I(y > 7) ~ age + site | w" if is_event else FORMULA
    return quick(make_cohort(), formula, folds=2, weights="age").params["ATE"]


@every_estimator
def test_a_fit_is_reproducible_and_leaves_the_callers_things_alone(df, estimator):
    df = df.assign(y=df["y"] > 7) if is_classifier(estimator) else df
    before, state = repr(estimator), np.random.get_state()[1:3]  # noqa: NPY002
    first, second = (quick(df, estimator=estimator, folds=2, weights="age") for _ in range(2))
    assert_same(first, second, tolerance=0)
    assert pickle.loads(pickle.dumps(first)).predict(df[:5].assign(age=50.5)).notna().all()
    assert repr(estimator) == before
    assert not [name for name in vars(estimator) if name.endswith("_") and name[0] != "_"]
    np.testing.assert_equal(np.random.get_state()[1:3], state)  # noqa: NPY002
    linear = linear_average(is_event=is_classifier(estimator))
    assert first.params["ATE"] == pytest.approx(linear, abs=4 * first.bse["ATE"])


def misleading(binary):
    """Most rows say that y falls with x. The rest have nearly all the weight, and say it rises."""
    rng = np.random.default_rng(0)
    x, is_heavy = rng.normal(size=(900, 3)), np.arange(900) % 3 == 0
    y = np.where(is_heavy, 1, -1) * x[:, 0] + rng.normal(0, 0.3, 900)
    weights = np.where(is_heavy, 3, 1e-3)
    return Problem(
        x, 1.0 * (y > 0) if binary else y, np.full(900, True), Sampling(900, weights), binary=binary
    )


@every_estimator
@pytest.mark.parametrize("routing", [False, True])
def test_weights_decide_the_fit(estimator, routing):
    problem = misleading(is_classifier(estimator))
    learner = Supplied.checked(copy_estimator(estimator), ["age", "site[T.North]", "site[T.South]"])
    with sklearn.config_context(enable_metadata_routing=routing):
        model = learner.fit(problem, 0)
    assert np.corrcoef(model.predict(problem.x), problem.x[:, 0])[0, 1] > 0.6
    # A wrapper can turn its members' sign, so look at those too.
    members = getattr(model.estimator, "calibrated_classifiers_", [])
    members = [member.estimator for member in members]
    for member in members + list(getattr(model.estimator, "named_estimators_", {}).values()):
        if member != "drop":
            predictions = member.predict(model.features(problem.x))
            assert np.corrcoef(predictions, problem.x[:, 0])[0, 1] > 0.5


@pytest.mark.parametrize("scoring", [None, "neg_mean_squared_error"])
def test_a_search_scores_with_the_weights(scoring):
    # Unweighted scores would prefer the mean to a line that most rows contradict.
    grid = {"m": [DummyRegressor(), Ridge()]}
    search = GridSearchCV(Pipeline([("m", Ridge())]), grid, scoring=scoring, cv=2)
    model = Supplied.checked(search, list("abc")).fit(misleading(False), 0)
    assert isinstance(model.estimator.best_params_["m"], Ridge)


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (scaled(KNeighborsRegressor()), "KNeighborsRegressor cannot take sample_weight"),
        (VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())]), "KNeighborsRegressor"),
        (GridSearchCV(scaled(Ridge()), {"ridge": [KNeighborsRegressor()]}), "KNeighborsRegressor"),
        (GridSearchCV(Ridge(), {}, scoring=lambda model, x, y: 0), "make_scorer"),
        (VotingRegressor([*REGRESSORS, ("a", AdaBoostRegressor())]), "metadata routing"),
        (GridSearchCV(Ridge(), {}, scoring="neg_max_error"), "max_error.*cannot take"),
        (LGBMRegressor(num_leaves=1, verbose=-1), "LGBMRegressor failed"),
        (Ridge(alpha=-1), "Ridge failed .* 'alpha'"),
        (FrozenEstimator(Ridge().fit([[0], [1]], [0, 1])), "frozen"),
    ],
)
def test_a_refusal_gives_the_true_reason(df, estimator, cause):
    with pytest.raises(CMCError, match=cause):
        quick(df, estimator=estimator, weights="age")


def test_wrappers_do_not_change_a_weighted_fit(df):
    plain = quick(df, estimator=Ridge(), weights="age")
    for wrapped in (make_pipeline(Ridge()), GridSearchCV(Ridge(), {"alpha": [1.0]})):
        assert_same(quick(df, estimator=wrapped, weights="age"), plain)
    assert not plain.predict().equals(quick(df, estimator=Ridge()).predict())


def test_a_super_learner_can_be_the_propensity(df):
    res = quick(df, propensity=clone(ESTIMATORS["stacked classifiers"]), folds=2)
    assert np.corrcoef(res.propensity, df["age"])[0, 1] > 0.5


def test_pipelines_may_pick_columns_by_name(df):
    for learner in "TSX":
        named = quick(df, FORMULA, learner, estimator=by_name(LinearRegression()))
        assert_same(named, quick(df, FORMULA, learner, estimator=LinearRegression()), 1e-7)


@pytest.mark.scripts
def test_set_config_reaches_the_workers(df):
    picker = make_column_transformer((StandardScaler(), ["age"]))
    needs_a_frame = make_pipeline(picker, FunctionTransformer(pd.DataFrame.abs), Ridge())
    with sklearn.config_context(transform_output="pandas"):
        fits = [quick(df, estimator=needs_a_frame, folds=2, n_jobs=n) for n in (1, 2)]
        new = fits[1].predict(df.assign(age=50.5))
    assert_same(*fits, tolerance=0)
    assert fits[0].predict(df.assign(age=50.5)).equals(new)


def test_an_estimators_own_folds_do_not_get_sorted_rows(df):
    class Watching(LinearRegression):
        def fit(self, x, y):
            trends.append(np.corrcoef(np.arange(len(y)), x[:, 0])[0, 1])
            return super().fit(x, y)

    trends = []
    quick(df.sort_values("age"), estimator=Watching())
    assert np.abs(trends).max() < 0.4


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_set_config_does_not_change_the_default_learner(df, output):
    with sklearn.config_context(transform_output=output, enable_metadata_routing=True):
        configured = fit_once(FORMULA, df, folds=2, weights="age")
    assert_same(configured, fit_once(FORMULA, df, folds=2, weights="age"), tolerance=0)
