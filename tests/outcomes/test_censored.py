"""Censored times, against statsmodels, closed forms and simulations whose truth is known."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import ndtr
from sklearn.linear_model import LogisticRegression, Ridge
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

from benchmarks.censored import FORMULA, LEVELS, SETUPS, censored_case
from cmcstats import CMCError, OverlapWarning, compare, datasets
from cmcstats.data.study import CENSORED, EVENT
from tests.conftest import binomial_margin, covered, fit_once, quick

SHORT = "Surv(time, status) ~ x0 + x1 | w"
SCALES = ("risk", "time")


def trial(n, seed=0, rho=0.0, *, competing=False, step=0.0):
    """Log-normal times that x0 shortens and treatment lengthens, with dropout that x0 hastens."""
    rng = np.random.default_rng(seed)
    (x0, x1), w = rng.normal(size=(2, n)), rng.random(n) < 0.5
    noise = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], n).T
    t0, t1 = np.exp(noise - 0.7 * x0 + [[0], [0.5]])
    other = rng.exponential(2 * np.exp(-0.5 * x1)) if competing else np.full(n, np.inf)
    ends = np.array([rng.exponential(2.5 * np.exp(-0.5 * x0)), np.where(w, t1, t0), other])
    time = np.floor(ends.min(axis=0) / step) * step if step else ends.min(axis=0)
    y0, y1 = (np.where(t < other, t.clip(max=1.5), 1.5) for t in (t0, t1))
    columns = {"x0": x0, "x1": x1, "w": w, "time": time, "status": ends.argmin(axis=0)}
    truth = {"y0": y0, "y1": y1, "ite": y1 - y0, "events": 1.0 * (y1 < 1.5) - (y0 < 1.5)}
    return pd.DataFrame(columns | truth)


def fit(people, formula=SHORT, learner="T", **options):
    return quick(
        people, formula, learner, **{"horizon": 1.5, "event": 1, "adaptive": True} | options
    )


@cache
def fitted(*, competing=False, rho=0.0, n=4000):
    people = trial(n, 0, rho, competing=competing)
    return people, fit(people, rho=rho)


@pytest.mark.parametrize("step", [0, 0.25])
def test_without_covariates_it_is_kaplan_meier(step):
    people = trial(1500, step=step)
    res = fit(people, "Surv(time, status) ~ 1 | w")
    assert step == 0 or (people["time"] == 0).sum() > 100
    curves = res.curves([0.4, 1, 1.5]).frame.set_index(["arm", "time"])
    for arm, (name, own) in enumerate(zip(("control", "treated"), (0, 1), strict=True)):
        km = SurvfuncRight(*people.loc[people["w"] == own, ["time", "status"]].to_numpy().T)
        for time in (0.4, 1, 1.5):
            last = np.searchsorted(km.surv_times, time, "right") - 1
            row, error = curves.loc[name, time], km.surv_prob_se[last]
            assert row["estimate"] == pytest.approx(1 - km.surv_prob[last], abs=error / 8)
            assert row["std_err"] == pytest.approx(error, rel=0.03)
            assert row["at_risk"] == ((people["w"] == own) & (people["time"] >= time)).sum()
        area = np.r_[1, km.surv_prob[: last + 1]] @ np.diff(
            np.r_[0, km.surv_times[: last + 1], 1.5]
        )
        mean = res.with_scale("time").means().loc[name]
        assert mean["estimate"] == pytest.approx(area, abs=mean["std_err"] / 8)
        crude = [res.with_scale(scale)._fit.crude.means[arm] for scale in SCALES]
        assert [each.value for each in crude] == pytest.approx([1 - km.surv_prob[last], area])
        assert crude[0].std_err == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize("step", [0, 0.25])
@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
def test_competing_events_give_cumulative_incidence(step):
    people = trial(1500, competing=True, step=step)
    res = fit(people, "Surv(time, status) ~ 1 | w")
    for arm in (0, 1):
        own = CumIncidenceRight(*people.loc[people["w"] == arm, ["time", "status"]].to_numpy().T)
        last = np.searchsorted(own.times, 1.5, "right") - 1
        risk, error = own.cinc[0][last], own.cinc_se[0][last]
        assert res.means()["estimate"].iloc[arm] == pytest.approx(risk, abs=error / 8)
        assert res.means()["std_err"].iloc[arm] == pytest.approx(error, rel=0.05)
        assert res._fit.crude.means[arm].value == pytest.approx(risk)
    text = " ".join(str(res.with_scale("time").summary()).split())
    assert "Aalen-Johansen" in text
    assert "with the sign reversed" in text


def test_pseudo_outcomes_need_only_one_right_model():
    people = trial(10_000, 3)
    exit_hazards = (res := fit(people))._fit.exit_hazards
    study, truth = res._fit.study, people["y1"].where(people["w"], people["y0"])

    def errors(*kinds):
        flat = {
            k: replace(m, slopes=0 * m.slopes) for k, m in exit_hazards.models.items() if k in kinds
        }
        risk, time = replace(exit_hazards, models=exit_hazards.models | flat).pseudo_outcomes(
            study.follow_up[:, 0]
        )
        gaps = [res.model._as_given(risk) - (truth < 1.5), res.model._as_given(time) - truth]
        return np.abs([gap.mean() / gap.sem() for gap in gaps])

    assert errors(EVENT).max() < 3
    assert errors(CENSORED).max() < 3
    assert errors(EVENT, CENSORED).min() > 5


def test_informative_dropout_biases_kaplan_meier_and_not_the_adjusted_risks():
    setting = replace(LEVELS["informative dropout"], propensity=lambda x: np.full(x.shape[1], 0.5))
    people = setting.simulate(12_000, 0.0, np.random.default_rng(0))
    res = fit(people, "Surv(time, status) ~ x0 + x1 + x2 | w", horizon=1)
    true = (people["y0"] < 1).mean()
    assert abs(res.means().loc["control", "estimate"] - true) < 3 * res.means()["std_err"].iloc[0]
    assert true - res._fit.crude.means[0].value > 4 * res.means()["std_err"].iloc[0]
    assert abs(res.params["ATE"] - people["risk"].mean()) < 3 * res.bse["ATE"]


@pytest.mark.parametrize(("name", "most"), [("cui_2", 0.11), ("cui_4", 0.18)])
def test_expected_effects_and_intervals_on_cuis_settings(name, most):
    people, new = censored_case(name, 50), censored_case(name, 51)
    res = fit_once(FORMULA, people, horizon=SETUPS[name].horizon, scale="time")
    for data in (people, new):
        frame = res.get_prediction(data).summary_frame(0.1)
        assert ((frame["mean"] - data["cate"]) ** 2).mean() ** 0.5 < most < data["cate"].std()
        assert 0.87 < covered(frame[["pi_lower", "pi_upper"]], data["ite"]) < 0.97
        assert frame["p_zero"].mean() == pytest.approx((data["ite"] == 0).mean(), abs=0.04)


@pytest.mark.parametrize("name", ["cui_1", "cui_2", "cui_3", "cui_4"])
def test_the_simulated_truths_are_the_means_of_the_draws(name):
    people = datasets.simulate(name, 20_000, rho=0.5)
    gap = people["ite"] - people["cate"]
    assert abs(gap.mean()) < 3 * gap.sem()
    assert abs(stats.pearsonr(gap, people["cate"]).statistic) < 0.025


@pytest.mark.parametrize("competing", [False, True])
def test_the_scales_the_curves_and_the_averages_agree(competing):
    people, res = fitted(competing=competing)
    for scale, truth in zip(SCALES, ("events", "ite"), strict=True):
        own = res.with_scale(scale)
        assert own.predict().mean() == pytest.approx(own.params["ATE"])
        assert abs(own.params["ATE"] - people[truth].mean()) < 3 * own.bse["ATE"]
    time = res.with_scale("time").get_prediction(people[:50], which="treated")
    risk = res.get_prediction(people[:50], which="treated").mean()
    np.testing.assert_allclose(time.ecdf(1.5 - 1e-6), risk, atol=1e-4)
    curves = res.curves().frame
    last = curves.query("time == 1.5").set_index("arm")
    np.testing.assert_allclose(
        last.loc["difference", ["ci_lower", "ci_upper"]], res.conf_int().iloc[0]
    )
    for _, arm in curves.query("arm != 'difference'").groupby("arm"):
        assert arm["estimate"].is_monotonic_increasing
    control = curves.query("arm == 'control'")
    true = [(people["y0"] < time).mean() for time in control["time"]]
    assert (np.abs(control["estimate"] - true) < 3.5 * control["std_err"]).all()


def test_a_persons_curve_is_the_true_one():
    people, res = fitted()
    curve = res.with_scale("time").get_prediction(people, which="control")
    for time in (0.3, 0.8, 1.4):
        errors = curve.ecdf(time) - ndtr(np.log(time) + 0.7 * people["x0"])
        assert (errors**2).mean() ** 0.5 < 0.035
    lines = res.plot_curves(people[:1]).axes[0].lines
    ends = res.get_prediction(people[:1]).summary_frame().iloc[0]
    assert [line.get_ydata()[-1] for line in lines] == pytest.approx(
        [100 * ends["risk_control"], 100 * ends["risk_treated"]]
    )


@pytest.mark.parametrize(("competing", "rho"), [(False, 0.0), (False, 0.7), (True, 0.0)])
def test_what_a_persons_own_follow_up_tells(competing, rho):
    new, res = trial(4000, 1, rho, competing=competing), fitted(competing=competing, rho=rho)[1]
    is_open = (new["status"] == 0) & (new["time"] < 1.5)
    for scale, truth in zip(SCALES, (new["events"], new["ite"]), strict=True):
        own = res.with_scale(scale)
        frame = own.get_prediction(new, observed=True).summary_frame(0.1)
        for rows in (is_open & new["w"], is_open & ~new["w"], ~is_open):
            for column, event in (("p_positive", truth > 0), ("p_negative", truth < 0)):
                gap = (frame[column] - event)[rows].mean()
                # A competing event that both arms share ties them closer than rho = 0 says.
                assert abs(gap) < binomial_margin(0.3, rows.sum()) + 4000**-0.5 + 0.03 * competing
            assert covered(frame.loc[rows, ["pi_lower", "pi_upper"]], truth[rows]) > 0.86
        unimputed = ((own.predict(new) - truth)[is_open] ** 2).mean()
        assert ((frame["mean"] - truth)[is_open] ** 2).mean() < unimputed
    censored = new[is_open & new["w"]]
    lasted = own.get_prediction(censored, which="treated", observed=True)
    assert (lasted.quantile(0.001) >= censored["time"] - 1e-9).all()
    gaps = lasted.mean() - censored["y1"]
    assert abs(gaps.mean()) < 3 * gaps.sem() + 0.01
    gaps = res.get_prediction(censored, which="treated", observed=True).mean() - (
        censored["y1"] < 1.5
    )
    assert abs(gaps.mean()) < 3 * gaps.sem() + 0.01


@pytest.mark.parametrize("which", ["effect", "control", "treated"])
@pytest.mark.parametrize("observed", [False, True])
def test_draws_are_possible_and_agree_with_the_figures(which, observed):
    people, res = fitted(competing=True)
    for scale, most in zip(SCALES, (1, 1.5), strict=True):
        options = {"which": which, "observed": observed, "rho": 0.5}
        prediction = res.with_scale(scale).get_prediction(people[:40], **options)
        draws = prediction.sample(4000)
        assert -most * (which == "effect") <= draws.min(axis=None) <= draws.max(axis=None) <= most
        np.testing.assert_allclose(draws.mean(axis=1), prediction.mean(), atol=0.045)
        for value in (0, 0.7):
            np.testing.assert_allclose(
                (draws <= value).mean(axis=1), prediction.ecdf(value), atol=0.035
            )
        assert len(res.with_scale(scale).get_prediction(people[:0], **options).summary_frame()) == 0


@pytest.mark.parametrize("rho", [-1, 1])
def test_the_bounds_hold_the_chances_under_any_dependence(rho):
    new, res = trial(4000, 2, rho), fitted()[1]
    for scale, truth in zip(SCALES, (new["events"], new["ite"]), strict=True):
        lower, upper = res.with_scale(scale).get_prediction(new).prob_bounds().mean()
        assert lower <= (truth > 0).mean() <= upper < lower + 0.7


def test_checks_allow_for_censoring_also_where_it_is_new():
    people, res = fitted()
    new = trial(6000, 5)
    whole = new.assign(time=new["y1"].where(new["w"], new["y0"]))
    whole["status"] = 1 * (whole["time"] < 1.5)
    for data in (None, new, whole):
        means = res.coverage(data).calibration
        assert (means["predicted"] - means["observed"]).abs().mean() < 0.045
        shares = res.with_scale("time").coverage(data, alpha=0.5).probabilities
        assert (shares["predicted"] - shares["observed"]).abs().mean() < 0.045
    known = people.query("not w and (status == 1 or time >= 1.5)")
    [weighted] = res.coverage(by=people["x1"] > -9).calibration.query("target == 'control'")[
        "observed"
    ]
    assert weighted == pytest.approx((people["y0"] < 1.5).mean(), abs=0.025)
    assert (known["time"] < 1.5).mean() > weighted + 0.03
    assert res.with_scale("time").coverage(truth="ite", alpha=0.1).frame["n"].iloc[-1] == 4000


@pytest.mark.parametrize(
    "options",
    [
        {"learner": "S"},
        {"learner": "auto"},
        {"learner": "X", "modifiers": "x1"},
        {"estimator": Ridge(), "weights": "weight", "groups": "clinic"},
        {"estimator": LogisticRegression(), "learner": "X"},
        {"missing": "impute", "adaptive": False, "propensity": None},
    ],
    ids=lambda options: " ".join(options),
)
def test_every_option_and_report_works(options, tmp_path):
    people = trial(1500, 4, competing="weights" in options)
    people = people.assign(weight=1 + people.index % 3, clinic=people.index // 30)
    if "missing" in options:
        people["x1"] = people["x1"].mask(people.index % 9 == 0)
    res = fit(people, folds=3, **options)
    for scale, truth in zip(SCALES, ("events", "ite"), strict=True):
        own = res.with_scale(scale)
        assert abs(own.params["ATE"] - people[truth].mean()) < 3 * own.bse["ATE"]
        weights = people["weight"] if "weights" in options else None
        assert np.average(own.predict(), weights=weights) == pytest.approx(own.params["ATE"])
        assert own.subgroups("x0").frame["estimate"].notna().all()
    assert 0.87 < covered(own.interval(alpha=0.1), people["ite"]) < 0.97
    new = trial(20, 6)[["x1"] if "modifiers" in options else ["x0", "x1"]]
    prediction = own.get_prediction(new)
    stored = pickle.dumps(prediction)
    expected = prediction.summary_frame()
    assert pickle.loads(stored).summary_frame().equals(expected)
    assert pickle.loads(pickle.dumps(own)).get_prediction(new).summary_frame().equals(expected)
    assert own.plot_curves(3).axes[0].lines[0].get_ydata()[-1] == pytest.approx(
        100 * res.get_prediction(which="control").mean()[3]
    )


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("scale", SCALES)
def test_the_report_and_the_plots(scale, tmp_path):
    people, res = fitted(competing=True, n=600)
    res = res.with_scale(scale)
    res.report(tmp_path / "study.html")
    page = (tmp_path / "study.html").read_text("utf-8")
    for words in (
        "over time",
        "Aalen-Johansen",
        "Median follow-up",
        "Censoring was allowed",
        "E-value",
    ):
        assert words in page
    assert len(res.plot_diagnostics().axes) == 4
    ax = res.plot_distribution(0).axes[0]
    assert ax.patches or ax.lines
    assert compare({"a": res}).frame["coverage"].between(0.9, 1).all()
    texts = [text.get_text() for text in res.curves().plot().axes[0].texts]
    assert str((people["w"] & (people["time"] >= 1.5)).sum()) == texts[-1]
    with pytest.raises(CMCError, match="from 0 to the horizon"):
        res.curves([1, 2])


def test_one_hazard_ratio_is_found_to_be_one():
    res = fit(censored_case("one hazard ratio", 0, 500), horizon=1, propensity=None)
    assert "No variation in the hazard ratio" in " ".join(str(res.summary()).split())


def test_hazards_that_cross_for_some_people_are_found():
    people = censored_case("crossing, for some", 50)
    res = fit(people, "Surv(time, status) ~ x0 + x1 + x4 | w", horizon=2, propensity=None)
    assert res.heterogeneity().ratio_pvalue < 0.001
    assert ((res.predict() - people["risk"]) ** 2).mean() ** 0.5 < 0.65 * people["risk"].std()


def test_late_entrants_are_warned_of_and_get_no_subgroup():
    people = trial(1500).assign(year=lambda df: df.index % 3)
    is_cut = (people["year"] == 2) & (people["time"] > 0.5)
    people.loc[is_cut, ["time", "status"]] = 0.5, 0
    with pytest.warns(OverlapWarning, match="followed to the horizon"):
        res = fit(people, "Surv(time, status) ~ x0 + year | w")
    assert list(res.subgroups("year").frame["estimate"].isna()) == [False, False, True]
    assert abs(res.params["ATE"] - people["events"].mean()) < 4 * res.bse["ATE"]


@pytest.mark.filterwarnings("ignore::cmcstats.SmallSampleWarning")
@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_an_arm_with_no_events():
    people = trial(400).assign(status=lambda df: df["status"] * ~df["w"])
    res = fit(people)
    assert res.means().loc["treated", "estimate"] == 0 < res.means().loc["treated", "ci_upper"]
    assert res.get_prediction(which="treated").mean().max() < 0.05
    assert res.with_scale("time").bse.gt(0).all()
    assert "time free" in str(res.with_scale("time").summary())


@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
@pytest.mark.parametrize("event", [1, 2])
def test_events_found_at_visits_beside_exact_dates_of_death(event):
    rng, n = np.random.default_rng(0), 10_000
    w = rng.random(n) < 0.5
    found, died = 5 * np.ceil(rng.exponential(2.5, n)), rng.exponential(7, n)
    ends = np.array([rng.exponential(np.where(w, 7, 70)), found, died])
    people = pd.DataFrame({"time": ends.min(axis=0), "status": ends.argmin(axis=0), "w": w})
    means = (
        fit(people, "Surv(time, status) ~ 1 | w", horizon=10, event=event).means().loc["treated"]
    )
    own = CumIncidenceRight(*people.loc[w, ["time", "status"]].to_numpy().T)
    risk = own.cinc[event - 1][np.searchsorted(own.times, 10, "right") - 1]
    assert means["estimate"] == pytest.approx(risk, abs=means["std_err"] / 4)


def test_checks_need_follow_up_to_the_horizon():
    new, res = trial(3000, 5), fitted()[1]
    short = new.assign(time=new["time"].clip(upper=0.7), status=new["status"] * (new["time"] < 0.7))
    with pytest.raises(CMCError, match="followed to the horizon"):
        res.coverage(short)
    is_late = new["x1"] > 1
    report = res.coverage(new.mask(is_late, short), by=is_late)
    assert report.calibration["group"].nunique() == report.frame["group"].nunique() == 1


@pytest.mark.filterwarnings("ignore::cmcstats.SmallSampleWarning")
@pytest.mark.parametrize("at_horizon", [False, True])
def test_outcomes_that_hardly_vary(at_horizon):
    people = trial(400).assign(time=lambda df: 1 + 0.4 * ndtr(df["x1"] + df["y0"]))
    if at_horizon:
        people["time"] = people["time"].where(people.index % 9 == 0, 1.5)
        people["status"] *= people["time"] == 1.5
    else:
        people["status"] = people.index % 9 > 0
    res = fit(people)
    for scale in SCALES:
        assert "time free" in str(res.with_scale(scale).summary())
    assert (res.with_scale("time").predict().abs().max() < 1e-6) == at_horizon
    assert (res.means()["estimate"].min() > 0.97) != at_horizon


@pytest.mark.usefixtures("no_pictures")
def test_the_report_gives_away_no_small_count_of_censored_people(tmp_path):
    people = trial(400).assign(time=lambda df: df["y1"].where(df["w"], df["y0"]))
    people["status"] = (people["time"] < 1.5) & (people.index > 5)
    res = fit(people)
    res.report(tmp_path / "study.html")
    page = (tmp_path / "study.html").read_text("utf-8")
    assert "&lt;5" in page
    assert "<h2>Calibration" not in page
    assert res.curves().plot().axes[0].texts
    assert not res.curves().plot(masked=True).axes[0].texts
