"""The Conformal Monte Carlo learners: against the paper, and against simulated truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

from benchmarks.stress import stress
from cmcstats import CMCError, SmallSampleWarning
from tests.conftest import (
    FORMULA,
    SIMULATED,
    as_given,
    assert_same,
    binomial_margin,
    covered,
    fit_once,
    make_cohort,
    quick,
)
from tests.literal import LiteralLearner

COVARIATES = ["x0", "x1", "x2", "x3", "x4"]
# Coverage varies with the people tested and with as many people who calibrate.
MARGIN = binomial_margin(0.9, 2500 / 2)


@pytest.mark.parametrize("method", ["pseudo-mc", "mc"])
@pytest.mark.parametrize("kind", "TSX")
def test_the_split_form_is_the_papers_algorithm(trial, kind, method):
    train, new = trial[0], trial[1][:50]
    options = {"estimator": LinearRegression(), "folds": "split", "method": method, "n_draws": 100}
    res = quick(train, SIMULATED, kind, **options)
    folds = res._fit.nuisance.folds[0]
    roles = folds.training[0], folds.scoring, folds.calibrating
    parts = [np.flatnonzero(as_given(res, rows)) for rows in roles]
    np.testing.assert_allclose(
        [len(part) / 2500 for part in parts], [9 / 16, 3 / 16, 1 / 4], atol=0.002
    )
    literal = LiteralLearner(kind, LinearRegression(), pseudo=method == "pseudo-mc")
    literal.fit(*(train[columns].to_numpy() for columns in (COVARIATES, "y", "w")), parts)
    x = new[COVARIATES].to_numpy()
    # The transcription's draws skip each arm's lowest score, which moves a mean by about 0.02.
    np.testing.assert_allclose(
        res.predict(new), literal.predict(x), atol=0.05 if kind == "X" else 1e-9
    )
    for alpha in (0.1, 0.5):
        np.testing.assert_allclose(res.interval(new, alpha), literal.interval(x, alpha), atol=0.1)
    for arm, which in enumerate(["control", "treated"]):
        ends = literal.systems[arm].predict(
            literal.mean(x, arm), lower_percentiles=12.5, higher_percentiles=87.5
        )
        np.testing.assert_allclose(res.get_prediction(new, which=which).interval(0.25), ends)


@pytest.mark.parametrize("learner", ["T", "S", "auto"])
def test_the_split_forms_models_never_see_held_out_outcomes(learner):
    df, new = make_cohort(400), make_cohort(100, seed=1)
    df["age"] += np.linspace(0.1, 0.2, 400)
    res = fit_once(FORMULA, df, learner, folds="split", propensity=0.5)
    held_out = ~as_given(res, res._fit.nuisance.folds[0].training[0])
    noise = np.random.default_rng(0).normal(0, 5, 400) * held_out
    other = fit_once(FORMULA, df.assign(y=df["y"] + noise), learner, folds="split", propensity=0.5)
    assert res.predict(new).equals(other.predict(new))
    widths = [
        fit.get_prediction(new, which="treated").interval(0.5).diff(axis=1)["upper"]
        for fit in (res, other)
    ]
    assert (widths[0] / widths[1]).std() < 1e-9


@pytest.mark.parametrize(
    ("learner", "method"),
    [
        *((kind, "pseudo-mc") for kind in "TSX"),
        ("X", "mc"),
        ("T", "convolution"),
        ("auto", "pseudo-mc"),
    ],
)
def test_every_variant_covers_true_effects(trial, learner, method):
    res = fit_once(SIMULATED, trial[0], learner, method=method, folds=3)
    intervals = res.interval(trial[1], 0.1)
    assert 0.88 <= covered(intervals, trial[1]["ite"]) <= 0.93
    assert intervals.diff(axis=1)["upper"].mean() < 1.08 * 2 * 1.645 * 2**0.5
    assert covered(res.interval(alpha=0.1), trial[0]["ite"]) == pytest.approx(0.9, abs=MARGIN)


def test_every_level_and_each_outcome_is_calibrated(trial, default_fit):
    for which, truth in (("effect", "ite"), ("control", "y0"), ("treated", "y1")):
        prediction = default_fit.get_prediction(trial[1], which=which)
        for level in (0.05, 0.5, 0.8, 0.95):
            found = covered(prediction.interval(1 - level), trial[1][truth])
            assert found == pytest.approx(
                level, abs=binomial_margin(level, 1 / (1 / 2500 + 1 / 1250))
            )


@pytest.mark.parametrize("setup", ["skewed", "varying noise", "rare treatment"])
def test_the_defaults_hold_on_awkward_data(setup):
    case = stress(setup, 77)
    intervals = fit_once(case.formula, case.train, folds=5).interval(case.test, 0.1)
    assert covered(intervals, case.test["ite"]) == pytest.approx(0.9, abs=1.5 * MARGIN)
    assert intervals.diff(axis=1)["upper"].mean() < 1.2 * case.test["oracle"].mean()


@pytest.mark.filterwarnings("ignore:One outcome")
def test_nobody_is_predicted_by_a_model_that_saw_them(df):
    for folds in (5, "split"):
        for learner in "TSX":
            options = {"estimator": KNeighborsRegressor(1), "folds": folds}
            df["age"] += np.linspace(0, 0.1, 300)
            changed = df.assign(y=df["y"] + 1e6 * (df.index == 7))
            before, after = (
                quick(data, FORMULA, learner, **options).predict()[7] for data in (df, changed)
            )
            # Cross-fitting centres everyone on the average, which has a 150th of the change.
            is_sealed = folds == "split" and learner != "X"
            assert after == pytest.approx(before, abs=1e3 if is_sealed else 1e5)


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_weighting_restores_coverage_under_covariate_shift():
    def simulate(n, seed):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, n)
        e, y1 = expit(-3 * x), rng.normal(0, np.exp(1.5 * x))
        w = rng.random(n) < e
        return pd.DataFrame({"x": x, "e": e, "w": w, "y1": y1, "y": np.where(w, y1, y1[::-1])})

    train, new = simulate(8000, 0), simulate(8000, 1)
    found = {}
    for propensity in ("e", None, 0.5):
        res = quick(train, "y ~ x | w", propensity=propensity)
        found[propensity] = covered(
            res.get_prediction(new, which="treated").interval(0.1), new["y1"]
        )
    assert found[0.5] < 0.8
    assert [found["e"], found[None]] == pytest.approx([0.9, 0.9], abs=binomial_margin(0.9, 600))


@pytest.mark.parametrize("options", [{}, {"folds": "split"}, {"method": "convolution"}])
def test_modifiers_need_only_their_columns(trial, options):
    res = fit_once(SIMULATED, trial[0], "X", modifiers="x0", **options)
    prediction = res.get_prediction(trial[1][["x0"]])
    assert covered(prediction.interval(0.1), trial[1]["ite"]) == pytest.approx(
        0.9, abs=1.5 * MARGIN
    )
    assert np.polyfit(trial[1]["x0"], prediction.mean(), 1)[0] == pytest.approx(1, abs=0.15)
    # Given x0, each arm is about normal with a variance of 3, so Makarov's bounds are known.
    half = stats.norm.cdf(prediction.mean() / (2 * 3**0.5))
    expected = np.c_[(2 * half - 1).clip(0), (2 * half).clip(max=1)]
    assert np.abs(prediction.prob_bounds() - expected).mean().max() < 0.15
    with pytest.raises(CMCError, match="no column 'x1'"):
        res.get_prediction(trial[1][["x0"]], which="treated")


@pytest.mark.parametrize("n_draws", [1, 1000])
def test_draws_do_not_extend_the_tails(df, n_draws):
    res = quick(df.assign(w=df.index < 30), propensity=0.1, n_draws=n_draws)
    with pytest.warns(SmallSampleWarning, match=r"treated arm has only 30 scores.*93\.5%"):
        assert np.isinf(res.interval(alpha=0.05)).all(axis=None)
    assert np.isfinite(res.interval(alpha=0.065)).all(axis=None)
    with pytest.warns(SmallSampleWarning, match="^1 person has"):
        res.interval(df[:1], alpha=0.05)


def test_convolution_has_no_monte_carlo_noise_and_agrees_with_draws(trial):
    fits = [quick(trial[0], SIMULATED, method="convolution", n_draws=n) for n in (1, 50)]
    assert_same(*fits, tolerance=0)
    drawn = quick(trial[0], SIMULATED, method="mc", n_draws=400)
    np.testing.assert_allclose(fits[0].interval(alpha=0.1), drawn.interval(alpha=0.1), atol=0.02)


@pytest.mark.parametrize("estimator", ["forest", "boosting"])
def test_named_learners_and_a_propensity_model(df, estimator):
    res = quick(df, estimator=estimator, propensity=LogisticRegression(), folds=2)
    assert res.params["ATE"] == pytest.approx(2.1, abs=3 * res.bse["ATE"])


class Counting(RegressorMixin, BaseEstimator):
    calls = 0

    def fit(self, x, y):
        self.mean_ = y.mean()
        return self

    def predict(self, x):
        Counting.calls += 1
        return np.full(len(x), self.mean_)


def test_a_prediction_never_calls_the_base_learner_again(df):
    prediction = quick(df, estimator=Counting()).get_prediction(df)
    before = Counting.calls
    prediction.with_rho(0.5).summary_frame(0.2), prediction.prob_bounds(1), prediction.sample(3)
    assert Counting.calls == before > 0
