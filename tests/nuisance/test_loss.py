"""People with no outcome stay in the population."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from benchmarks.designs import lost_cohort
from cmcstats import (
    CMCError,
    MissingDataWarning,
    OverlapWarning,
    conformal_meta,
    datasets,
    weighted_conformal,
)
from tests.conftest import FORMULA, binomial_margin, covered, fit_once, quick

LOST = "y ~ age + b | w"
pytestmark = pytest.mark.filterwarnings(
    "ignore::cmcstats.MissingDataWarning", "ignore::cmcstats.OverlapWarning"
)


@pytest.fixture(scope="module")
def people():
    return lost_cohort(4000, np.random.default_rng(0))


def test_the_average_is_for_everyone_and_so_are_the_predictions(people):
    res, lost = fit_once(LOST, people, adaptive=False), people["y"].isna()
    stayed = fit_once(LOST, people.dropna(), adaptive=False)
    assert abs(res.params["ATE"] - 2) < 2.5 * res.bse["ATE"]
    assert stayed.params["ATE"] < 2 - 3 * stayed.bse["ATE"]
    assert res.nobs == len(res.model.endog) == (~lost).sum()
    assert res.predict().mean() == pytest.approx(res.params["ATE"])
    assert (res.predict() - people["cate"])[lost].std() < 0.25  # Of 0.8.
    inside = covered(res.interval(alpha=0.1)[lost], people["ite"][lost])
    assert inside == pytest.approx(0.9, abs=binomial_margin(0.9, lost.sum()))
    pd.testing.assert_series_equal(res.predict(people), res.predict())
    assert res.get_prediction(observed=True).mean().isna().equals(lost.rename("mean"))
    assert f"results are for all {len(people)}" in str(res.summary())
    assert "with no outcome stayed in the analysis" in res.methods_text()


def test_the_weights_alone_mend_a_wrong_model_of_the_outcome_and_of_its_spread():
    rng = np.random.default_rng(1)
    age, w = rng.uniform(-2, 2, 8000), rng.random(8000) < 0.5
    y1 = 2 * (age > 1) + np.where(age > 1, 3, 1) * rng.standard_normal(8000)
    y = np.where(w, y1, rng.standard_normal(8000))
    people = pd.DataFrame({"age": age, "w": w, "y": y})
    people["y"] = people["y"].mask(rng.random(8000) < np.where(age > 1, 0.7, 0.05))
    res = quick(people, "y ~ age | w")
    assert abs(res.params["ATE"] - 0.5) < 2.5 * res.bse["ATE"]
    inside = covered(res.get_prediction(which="treated").interval(0.2), pd.Series(y1))
    assert inside == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("outcome", ["I(y > 2.5)", "I(y.clip(0).round())"])
def test_events_and_counts(people, outcome):
    whole = lost_cohort(200_000, np.random.default_rng(2))
    y1 = (
        whole["age"] * 1.8 + 0.5 * whole["b"] + 2 + np.random.default_rng(3).normal(size=len(whole))
    )
    truth = (y1 > 2.5).mean() if ">" in outcome else y1.clip(0).round().mean()
    res = quick(people, f"{outcome} ~ age + b | w", propensity=None)
    estimate, error = res.means().loc["treated", ["estimate", "std_err"]]
    assert abs(estimate - truth) < 3 * error
    assert res.get_prediction(which="treated").mean().mean() == pytest.approx(estimate, rel=1e-6)


def test_a_censored_time():
    whole = datasets.simulate("cui_1", 3000)
    is_lost = np.random.default_rng(0).random(3000) < expit(8 * whole["x0"] - 5)
    formula, options = "Surv(time, status) ~ x0 + x1 | w", {"horizon": 1.0, "propensity": None}
    res = quick(whole.assign(time=whole["time"].mask(is_lost)), formula, **options)
    complete, stayed = (quick(part, formula, **options) for part in (whole, whole[~is_lost]))
    means = [each.means().loc["control", "estimate"] for each in (res, complete, stayed)]
    assert abs(means[0] - means[1]) < abs(means[2] - means[1]) / 2
    assert res.nobs == (~is_lost).sum()
    assert res.with_scale("time").predict().notna().all()
    assert res.curves([1.0]).frame["estimate"].iloc[-1] == pytest.approx(res.params["ATE"])


@pytest.mark.filterwarnings("ignore::cmcstats.SmallSampleWarning")
@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (fit_once, {"folds": "split", "learner": "X"}),
        (fit_once, {"learner": "auto", "folds": 2}),
        (fit_once, {"learner": "X", "modifiers": "age", "folds": 2}),
        (conformal_meta, {}),
        (conformal_meta, {"learner": "X"}),
        (weighted_conformal, {"method": "exact"}),
    ],
)
def test_every_method_allows_for_the_loss(people, fit, options):
    res = fit(LOST, people[:2000], estimator="linear", **options)
    assert abs(res.params["ATE"] - 2) < 3 * res.bse["ATE"]
    assert covered(res.interval(alpha=0.2), people["ite"][:2000]) > 0.6
    assert len(res.coverage(alpha=0.2).frame)


def test_people_whose_like_are_never_followed_are_flagged(df):
    people = pd.concat([df, df.assign(age=df["age"] + 0.5, y=df["y"][::-1].to_numpy())])
    with pytest.warns(OverlapWarning, match="nobody with an outcome.*'age'"):
        res = quick(people.assign(y=people["y"].where(people["age"] < 70)))
    assert res.get_prediction().summary_frame()["low_overlap"][people["age"] > 70].all()


def test_heavy_loss_warns_and_raise_refuses_any(df):
    with pytest.warns(MissingDataWarning, match="100 of 300 people have no outcome"):
        quick(df.assign(y=df["y"].mask(df.index % 3 == 0)))
    with pytest.raises(CMCError, match=r"1 of 300 rows have missing values, in 'y' \(1\)"):
        quick(df.assign(y=df["y"].mask(df.index == 0)), missing="raise")


@pytest.mark.usefixtures("no_pictures")
def test_the_report_does_not_give_away_a_few_lost_people(df, tmp_path):
    res = quick(df.assign(y=df["y"].mask(df.index < 2)), FORMULA)
    res.report(tmp_path / "study.html")
    page = (tmp_path / "study.html").read_text("utf-8")
    cells = set(re.findall(r">\s*(\d+)\s*[<(]", page))
    kept = df[2:].groupby("w").size()
    assert "&lt;5" in page
    assert not cells & {"298", *map(str, kept[kept != df.groupby("w").size()])}
