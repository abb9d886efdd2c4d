"""Outcomes with limits or ties get distributions that are possible, and right for each person."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit, ndtr
from sklearn.linear_model import PoissonRegressor

from benchmarks.limited import FORMULA, limited_case
from cmcstats import SmallSampleWarning
from cmcstats.reports.analyses.probabilities import probabilities_table
from tests.conftest import binomial_margin, covered, fit_once, numbers, quick
from tests.simulated import Analysis, study_of

LIMITS = {"capped": (0, 100), "cost": (0, np.inf), "zero_cost": (0, np.inf), "rating": (1, 6)}
pytestmark = pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")


@cache
def fitted(name):
    people, new = (limited_case(name, seed, n) for seed, n in ((11, 2500), (12, 1000)))
    return people, new, fit_once(FORMULA, people)


def latent_trial(n, seed, rho=0.0, outcome=lambda z: np.maximum(np.exp(z / 2) - 1, 0)):
    """A cost that is 0 for half, made from normal variables with correlation `rho`."""
    rng = np.random.default_rng(seed)
    (x0, x1), w = rng.normal(size=(2, n)), rng.random(n) < 0.5
    noise = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], n).T
    y0, y1 = outcome(x0 + 0.5 * x1 + noise + [[0], [0.5]])
    columns = {"x0": x0, "x1": x1, "w": w, "y": np.where(w, y1, y0), "y0": y0, "ite": y1 - y0}
    return pd.DataFrame(columns)


def assert_chances_match(frame, people, by, n_fitted=2500):
    """Within fifths of `by`, against the effects that happened."""
    fifths = pd.qcut(by, 5)
    for column, event in (("p_positive", people["ite"] > 0), ("p_zero", people["ite"] == 0)):
        gaps = (frame[column] - event).groupby(fifths).mean()
        assert gaps.abs().max() < binomial_margin(0.5, len(people) / 5) + 1 / n_fitted**0.5


@pytest.mark.parametrize("name", LIMITS)
def test_each_person_has_their_own_chances(name):
    people, new, res = fitted(name)
    for data in (people, new):
        frame, columns = res.get_prediction(data).summary_frame(0.1), ["p_positive", "p_zero"]
        assert (((frame[columns] - data[columns]) ** 2).mean() ** 0.5).max() < 0.05
        assert 0.875 < data["ite"].between(frame["pi_lower"], frame["pi_upper"]).mean() < 0.975
        assert (frame["pi_upper"] - frame["pi_lower"]).mean() < 1.15 * data["oracle"].mean()
        np.testing.assert_allclose(frame[[*columns, "p_negative"]].sum(axis=1), 1)


@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.filterwarnings("ignore::cmcstats.SmallSampleWarning")
def test_nothing_is_impossible(name):
    (_, new, res), (low, high) = fitted(name), LIMITS[name]
    new = new[:200].assign(x0=3 * new["x0"])
    for which in ("control", "treated", "effect"):
        for observed in (False, True):
            prediction = res.get_prediction(new, which=which, observed=observed, rho=0.5)
            values = np.c_[
                prediction.quantile([0, 1e-5, 0.03, 0.5, 0.99, 1]), prediction.sample(20)
            ]
            ends = (low - high, high - low) if which == "effect" else (low, high)
            assert ends[0] <= min(values.min(), prediction.mean().min())
            assert ends[1] >= max(values.max(), prediction.mean().max())
            assert "cost" in name or (values % 1 == 0).all()
    assert (res.get_prediction(new, which="control").ecdf(low - 1e-3) == 0).all()


@pytest.mark.parametrize("name", LIMITS)
def test_means_agree_with_each_other_and_with_the_draws(name):
    _, new, res = fitted(name)
    assert res.predict().mean() == pytest.approx(res.params["ATE"], rel=1e-8)
    arms = [res.get_prediction(which=arm).mean() for arm in ("control", "treated")]
    np.testing.assert_allclose(arms[1] - arms[0], res.predict(), atol=1e-8)
    np.testing.assert_allclose(np.mean(arms, axis=1), res.means()["estimate"])
    draws = res.get_prediction(new[:20]).sample(20_000)
    assert ((draws.mean(axis=1) - res.predict(new[:20])).abs() < 4 * draws.sem(axis=1)).all()


def test_a_bound_that_the_data_cannot_resolve_stops_at_the_limit():
    people = latent_trial(40, 0, outcome=lambda z: z.round().clip(-1, 1) + 2)
    assert (quick(people, "y ~ x0 | w").interval(alpha=0.01) == [-2, 2]).all(axis=None)
    treated = quick(latent_trial(40, 0), "y ~ x0 | w").get_prediction(which="treated")
    with pytest.warns(SmallSampleWarning, match="infinite"):
        assert (treated.interval(0.01) == [0, np.inf]).all(axis=None)


def test_far_from_its_limits_an_outcome_keeps_one_effect_and_whole_numbers():
    people = latent_trial(2000, 0, outcome=lambda z: (130 + 12 * z).round())
    res = quick(people, "y ~ x0 + x1 | w")
    frame = res.get_prediction().summary_frame(0.1)
    assert np.ptp(frame["mean"]) == 0
    assert (frame[["pi_lower", "pi_upper"]] % 1 == 0).all(axis=None)
    assert frame["p_zero"].mean() == pytest.approx(ndtr(-5.5 / 17) - ndtr(-6.5 / 17), abs=0.004)
    given = res.get_prediction(which="control", observed=True).interval()[~people["w"]]
    assert given.eq(people["y"][~people["w"]], axis=0).all(axis=None)


def test_the_split_is_the_papers_unless_limits_are_given():
    people = latent_trial(600, 0)
    plain, moved = (
        quick(people.assign(y=people["y"] - c), "y ~ x0 | w", folds="split") for c in (0, 99)
    )
    np.testing.assert_allclose(numbers(plain), numbers(moved), atol=1e-4)
    limited = quick(people, "y ~ x0 | w", folds="split", limits=(0, None))
    ends = [res.get_prediction(which="control").interval(0.2) for res in (plain, limited)]
    assert (ends[0]["lower"] < 0).any()
    assert ends[1]["lower"].min() == 0


@pytest.mark.parametrize(("unit", "origin"), [(1000, 0), (0.1, 36), (-1, 0)])
def test_results_follow_a_change_of_units(unit, origin):
    people = latent_trial(500, 0, outcome=lambda z: (2 * z).round().clip(-3, 3))
    plain, changed = (
        quick(people.assign(y=y), "y ~ x0 | w") for y in (people["y"], people["y"] * unit + origin)
    )
    chances = [res.get_prediction().summary_frame()["p_zero"] for res in (plain, changed)]
    np.testing.assert_allclose(*chances, atol=1e-6 if unit > 0 else 0.08)
    if unit > 0:
        np.testing.assert_allclose(plain.interval() * unit, changed.interval())
        np.testing.assert_allclose(plain.ecdf(3), changed.ecdf(3 * unit), atol=1e-6)


@pytest.mark.parametrize("rho", [-0.6, 0.7])
def test_the_true_rho_gives_the_true_chances(rho):
    res, new = (
        quick(latent_trial(2500, 0, rho), "y ~ x0 + x1 | w", rho=rho),
        latent_trial(5000, 1, rho),
    )
    assert_chances_match(res.get_prediction(new).summary_frame(), new, new["x0"])
    given = res.get_prediction(new, observed=True).summary_frame(0.1)
    for arm in (new["w"], ~new["w"]):
        assert_chances_match(given[arm], new[arm], new["y"][arm].rank(method="first"))
    assert (given["p_positive"][new["w"] & (new["y"] == 0)] == 0).all()
    assert (given["mean"] - new["ite"]).abs().mean() < (res.predict(new) - new["ite"]).abs().mean()


@pytest.fixture(scope="module")
def cost_fit():
    return quick(latent_trial(2500, 0), "y ~ x0 + x1 | w")


@pytest.mark.parametrize("rho", [-1, 1])
def test_the_bounds_hold_the_chances_under_any_dependence(cost_fit, rho):
    new = latent_trial(5000, 1, rho)
    fifths = pd.qcut(new["x0"], 5)
    bounds, truth = (
        cost_fit.get_prediction(new).prob_bounds().groupby(fifths).mean(),
        (new["ite"] > 0).groupby(fifths).mean(),
    )
    assert truth.between(bounds["lower"], bounds["upper"] + 0.03).all()
    # Nobody's effect is above 0 unless their treated cost is.
    assert bounds["upper"].iloc[0] < 0.35
    assert bounds["lower"].iloc[-1] > 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"learner": "S"},
        {"learner": "X"},
        {"learner": "auto"},
        {"estimator": PoissonRegressor(alpha=1e-3), "adaptive": True},
        {"learner": "X", "modifiers": "x0"},
        {"groups": np.arange(2500) // 25},
    ],
    ids=lambda options: ", ".join(options),
)
def test_every_option_keeps_the_chances_right(options):
    res, new = (
        quick(latent_trial(2500, 0), "y ~ x0 + x1 | w", folds=3, **options),
        latent_trial(5000, 1),
    )
    prediction = res.get_prediction(new[["x0"]] if "modifiers" in options else new)
    assert_chances_match(prediction.summary_frame(0.1), new, new["x0"])
    assert 0.89 < covered(prediction.interval(0.1), new["ite"]) < 0.95
    assert res.predict().mean() == pytest.approx(res.params["ATE"])


def test_weights_make_the_chances_those_of_the_population():
    people, new = latent_trial(8000, 0), latent_trial(5000, 1)
    chance = 0.1 + 0.8 * expit(4 * people["x1"])
    sample = people.assign(k=1 / chance)[np.random.default_rng(0).random(8000) < chance]
    frame = (
        quick(sample, "y ~ x0 | w", weights="k")
        .get_prediction(new, which="control")
        .summary_frame()
    )
    assert frame["p_zero"].mean() == pytest.approx((new["y0"] == 0).mean(), abs=0.04)


def test_opposite_effects_on_a_cost_are_found():
    people = limited_case("cost, opposite effects", 11, 1500)
    res = quick(people, FORMULA, propensity=None)
    assert res.heterogeneity().ratio_pvalue < 0.001
    assert (np.sign(res.predict()) == np.sign(people["cate"])).mean() > 0.9


def test_a_strong_modifier_stays_out_of_the_control_arm():
    rng = np.random.default_rng(0)
    x0, x1, noise = rng.normal(size=(3, 1500))
    w = rng.random(1500) < expit(0.4 * x0)
    y = np.maximum(3 + x0 + 3 * x1 * w + noise, 0)
    res = fit_once("y ~ x0 + x1 | w", pd.DataFrame({"x0": x0, "x1": x1, "w": w, "y": y}))
    rises = ndtr(3 * x1 / np.sqrt(2))  # Exact for those who are far above the floor.
    errors = (res.get_prediction().prob_above(0) - rises)[x0 > 0]
    assert (errors**2).mean() ** 0.5 < 0.05


def test_cells_narrow_where_covariates_predict_closely():
    rng = np.random.default_rng(0)
    (x0, noise), w = rng.normal(size=(2, 1500)), rng.random(1500) < 0.5
    y = np.minimum(70 + 15 * x0 + 2 * w + noise, 95)
    res = fit_once("y ~ x0 | w", pd.DataFrame({"x0": x0, "w": w, "y": y}))
    errors = (res.get_prediction().prob_above(0) - ndtr(2 / np.sqrt(2)))[x0 < 1]
    assert (errors**2).mean() ** 0.5 < 0.04


def test_the_report_gives_away_no_small_count_between_two_events():
    frame = pd.DataFrame({"event": ["<= 0", ">= 2"], "observed": [0.5, 0.48], "predicted": 0.5})
    frame = frame.assign(target="control", group=1, ci_lower=0, ci_upper=1, n=100)
    table = probabilities_table(frame, "fifth")
    assert table.render(masked=False).rows[0][2] == "0.50 / 0.50"
    assert table.render(masked=True).rows[0][2:4] == ["too few", "too few"]


def test_a_treatment_that_does_nothing_moves_everyone_one_way():
    res = quick(limited_case("cost, no effect", 11, 1500), FORMULA, propensity=None, folds=5)
    assert np.sign(res.predict()).nunique() == 1
    assert "No variation in the standardised effect" in str(res.summary())


def test_coverage_shows_one_shape_for_all_to_be_wrong():
    people, _, res = fitted("zero_cost")
    for fit, is_right in ((res, True), (quick(people, FORMULA, folds="split"), False)):
        report = fit.coverage(limited_case("zero_cost", 13))
        zeros = report.probabilities.query("event == '<= 0'")
        assert ((zeros["predicted"] - zeros["observed"]).abs().max() < 0.1) == is_right
        assert "predicted / observed" in str(report)
    by_hand = people.query("w == 1 and x1 > 0")
    row = res.coverage(by=people["x1"] > 0).probabilities.query("target == 'treated'").iloc[-3]
    assert (row["observed"], row["n"]) == pytest.approx(((by_hand["y"] == 0).mean(), len(by_hand)))


def test_means_and_their_ratio_match_statsmodels():
    people = latent_trial(3000, 0, outcome=lambda z: np.exp(z / 2))
    res = quick(people.assign(w=1 * people["w"]), "y ~ 1 | w")
    for (_, ours), (_, y) in zip(res.means(0.1).iterrows(), people.groupby("w")["y"], strict=True):
        theirs = [y.mean(), *sm.stats.DescrStatsW(y).tconfint_mean(0.1)]
        assert list(ours[:3]) == pytest.approx(theirs, rel=0.005)
    groups = res.subgroups(people["x0"] > 0).frame.iloc[1]
    for ours, data in (
        (res.ratio().loc["ATE"], people),
        (groups.filter(like="ratio"), people.query("x0 > 0")),
    ):
        glm = smf.glm("y ~ w", data, family=sm.families.Poisson()).fit(cov_type="HC0")
        assert list(ours) == pytest.approx(
            np.exp([glm.params.iloc[1], *glm.conf_int().iloc[1]]), rel=0.002
        )
    assert groups["mean_treated"] == pytest.approx(people.query("x0 > 0 and w")["y"].mean())


@pytest.mark.filterwarnings("ignore:One outcome")
def test_a_ratio_allows_for_large_costs_that_a_small_arm_missed():
    w = np.arange(300) < 60
    misses = []
    for seed in range(1000):
        rng = np.random.default_rng(seed)
        y = (rng.random(300) < 0.4) * rng.lognormal(6, 1.5, 300)
        analysis = Analysis.of(study_of(np.empty((300, 0)), y, w, 0.2))
        ratio, lower, upper = analysis.average().ratio(0.05)
        misses.append(not lower <= 1 <= upper)
    assert np.mean(misses) < 0.07
    res = quick(pd.DataFrame({"y": y, "w": w}), "I(y) ~ 1 | w", propensity=0.2)
    assert list(res.ratio().loc["ATE"]) == pytest.approx([ratio, lower, upper])


def test_a_binary_outcomes_means_are_its_risks(binary_fit):
    means = binary_fit.means()
    assert means["estimate"].diff().iloc[1] == pytest.approx(binary_fit.params["ATE"])
    assert binary_fit.ratio().equals(binary_fit.risk_ratio())


def test_point_masses_are_drawn_as_masses():
    for name in ("rating", "zero_cost"):
        _, new, res = fitted(name)
        zero, ax = (
            res.get_prediction(new[:1]).summary_frame()["p_zero"].item(),
            res.plot_distribution(new[:1]).axes[0],
        )
        if name == "rating":
            [bar] = (bar for bar in ax.containers[0] if bar.get_center()[0] == 0)
            assert bar.get_height() == pytest.approx(zero)
        else:
            assert f"Point mass: {zero:.2f} at 0" in ax.get_legend_handles_labels()[1]


@pytest.mark.parametrize("options", [{}, {"learner": "X", "modifiers": "x0"}], ids=str)
def test_a_pickle_gives_the_same_and_a_predictions_has_nobodys_outcome(options):
    people = latent_trial(400, 0)
    res = quick(people, "y ~ x0 + x1 | w", **options)
    np.testing.assert_array_equal(numbers(pickle.loads(pickle.dumps(res))), numbers(res))
    prediction = res.get_prediction(people[:1])
    stored = pickle.dumps(prediction)
    assert not [y for y in people["y"].to_numpy()[1:] if y and y.tobytes() in stored]
    assert pickle.loads(stored).summary_frame().equals(prediction.summary_frame())
