"""People's own curves and distributions, and what is printed."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import Ridge

from cmcstats import CMCError, OverlapWarning
from tests.conftest import binomial_margin, covered, fit_once
from tests.doses.conftest import FORMULA, make_doses, quick_dose


@pytest.fixture(scope="module")
def new():
    return make_doses(2000, seed=9).rename(lambda row: row + 10**6)


def test_intervals_cover_outcomes_at_a_dose_that_people_did_not_have(dose_fit, new):
    at_one = new["y"] + 0.5 * (1 - new["a"])
    share = covered(dose_fit.get_prediction(new, dose=1).interval(0.1), at_one)
    assert share == pytest.approx(0.9, abs=binomial_margin(0.9, 500))


def test_intervals_follow_noise_that_grows_with_the_dose():
    df = make_doses(1500, slope=0)
    df["y"] = df["x"] + (df["y"] - df["x"]) * np.exp(df["a"] / 2)
    res = fit_once(FORMULA, df, dose=True)
    low, high = (res.get_prediction({"x": 0, "z": 0}, dose=a).interval(0.2) for a in (-1, 1))
    assert np.ptp(high.to_numpy()) / np.ptp(low.to_numpy()) == pytest.approx(np.e, rel=0.25)


def test_a_cost_gets_its_own_chance_of_zero_at_each_dose(new):
    df = make_doses(2000)
    pays = np.random.default_rng(0).random(2000) < expit(2 * df["a"])
    res = quick_dose(df.assign(y=pays * np.exp(5 + (df["y"] - df["a"] / 2) / 2)))
    for dose in -1, 1:
        prediction = res.get_prediction(new, dose=dose)
        assert prediction.ecdf(0).mean() == pytest.approx(expit(-2 * dose), abs=0.04)
        assert (prediction.interval()["upper"] > 0).all()


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_slopes_that_differ_are_found_and_average_to_the_curves(new):
    df = make_doses(1500)
    df["y"] += 0.4 * df["z"] * df["a"]
    res = fit_once(FORMULA, df, dose=True)
    errors = res.predict(new, dose=0.5, against=-0.5) - (0.5 + 0.4 * new["z"])
    assert errors.std() < 0.12
    gap = np.ptp(res.curve([-0.5, 0.5]).frame["estimate"])
    assert res.predict(dose=0.5, against=-0.5).mean() == pytest.approx(gap, rel=0.01)


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_a_shared_slope_is_not_made_to_differ(dose_fit, new):
    assert dose_fit.predict(new, dose=0.5, against=-0.5).std() < 0.06


def test_a_dose_that_nobody_like_that_person_had_is_flagged(dose_fit):
    people = pd.DataFrame({"x": [-2.5, 1.0], "z": 0})
    frame = dose_fit.get_prediction(people, dose=2).summary_frame()
    assert list(frame["low_overlap"]) == [True, False]
    with pytest.warns(OverlapWarning, match="extrapolated"):
        dose_fit.predict(people[:1], dose=2, against=0)
    labels = dose_fit.plot_curve(people.iloc[0]).axes[0].get_legend_handles_labels()[1]
    assert any("Extrapolated" in label for label in labels)


def test_each_person_may_have_their_own_dose(dose_fit, new):
    people = new.head(3)
    doses = pd.Series([99, 0.5, -0.5], people.index[::-1])
    with pytest.warns(OverlapWarning, match="1 of 3 rows get no prediction"):
        means = dose_fit.get_prediction(people, dose=doses).mean()
    assert np.isnan(means.iloc[2])
    assert means.iloc[0] == pytest.approx(dose_fit.get_prediction(people, dose=-0.5).mean().iloc[0])


def test_balance_has_each_covariates_correlation_before_and_after(dose_fit):
    frame = dose_fit.balance().frame.set_index("variable")
    assert frame.loc["x", "correlation_before"] == pytest.approx(0.7 / 1.49**0.5, abs=0.05)
    assert frame["correlation_after"].abs().max() < 0.05


def test_coverage_is_checked_on_the_fits_own_people_and_on_new_ones(dose_fit, new):
    for report in dose_fit.coverage(alpha=0.1), dose_fit.coverage(new, alpha=0.1):
        assert report.frame["coverage"][0] == pytest.approx(0.9, abs=0.03)
    assert dose_fit.coverage(new.assign(y=new["y"] + 3), alpha=0.1).frame["coverage"][0] < 0.2


def test_the_summary_and_the_report_give_the_slope_and_keep_labels_as_text(doses, tmp_path):
    res = quick_dose(doses, estimator=Ridge(), labels={"a": "<b>Dose</b> $x$"})
    lines = str(res.summary()).splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 80
    res.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"{res.params['slope']:.2f}"[:3] in page
    assert "<b>Dose" not in page
    assert "natural spline" in res.methods_text()


def test_a_pickle_predicts_the_same(dose_fit, new):
    first, second = (
        res.get_prediction(new.head(), dose=0).summary_frame()
        for res in (dose_fit, pickle.loads(pickle.dumps(dose_fit)))
    )
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize("name", ["save", "validate", "policy"])
def test_what_needs_arms_says_why(dose_fit, name):
    with pytest.raises(CMCError, match="takes no dose"):
        getattr(dose_fit, name)()
