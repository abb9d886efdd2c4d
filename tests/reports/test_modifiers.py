"""What modifies the effect: importance, RATE, bands and forest plots."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.decisions import FORMULA, IMPORTANCES, no_variation, two_modifiers
from cmcstats import CMCError
from cmcstats.estimation.grouping import rank_ranges
from cmcstats.estimation.rate import rank_weights
from cmcstats.estimation.slopes import effect_along
from tests.conftest import make_cohort, quick
from tests.simulated import Analysis, study_of


def test_importances_are_the_known_ones():
    res = quick(
        two_modifiers(5000, np.random.default_rng(0)), FORMULA, estimator=None, propensity=None
    )
    frame = res.importance().frame
    for name, truth in IMPORTANCES.items():
        assert abs(frame["estimate"][name] - truth) < 3 * frame["std_err"][name] < truth / 2
    assert list(frame.index[frame["ci_lower"] > 0]) == ["x1", "x0"]


def test_a_covariate_counts_whole_and_only_for_what_no_other_can_say():
    rng, people = np.random.default_rng(1), make_cohort(4000).assign(w=np.arange(4000) % 2)
    a, b = rng.standard_normal((2, 4000))
    people = people.assign(a=a, proxy=0.8 * a + 0.6 * b)
    people["y"] = people["w"] * (1.5 * (people["site"] == "North") + a) + rng.standard_normal(4000)
    frame = quick(people, "y ~ bs(age, df=4) + site + a + proxy | w").importance().frame
    expected = pd.Series({"site": 0.5, "a": 0.36, "age": 0, "proxy": 0})
    assert ((frame["estimate"] - expected).abs() / frame["std_err"] < 3).all()


def test_importance_finds_nothing_where_nothing_varies():
    report = quick(
        no_variation(1000, np.random.default_rng(3)), FORMULA, propensity=None
    ).importance()
    assert (report.frame["ci_lower"] == 0).all()
    assert report.frame["estimate"].max() < 0.02
    assert "No covariate is shown" in str(report)
    with pytest.raises(CMCError, match="predicted from 0"):
        quick(make_cohort(), "y ~ 1 | w").importance()


def test_the_rank_weights_give_the_areas_under_the_curves():
    effects = np.sort(np.random.default_rng(0).exponential(size=5000))[::-1]
    shares = np.arange(1, 5001) / 5000
    curve = effects.cumsum() / (5000 * shares) - effects.mean()
    weights = rank_weights(*rank_ranges(effects, np.ones(5000)))
    assert (weights["AUTOC"] * effects).mean() == pytest.approx(curve.mean(), rel=0.005)
    assert (weights["Qini"] * effects).mean() == pytest.approx((curve * shares).mean(), rel=0.005)
    assert not np.any(list(rank_weights(*rank_ranges(np.zeros(9), np.ones(9))).values()))


def test_rate_is_near_that_of_the_true_ranking(trial, default_fit):
    effects, rate = trial[0]["cate"].to_numpy(), default_fit.heterogeneity().rate
    for name, weights in rank_weights(*rank_ranges(effects, np.ones(len(effects)))).items():
        assert abs(rate["estimate"][name] - (weights * effects).mean()) < 3 * rate["std_err"][name]
        assert rate["pvalue"][name] < 1e-6


def test_the_band_along_a_covariate_covers():
    shares_inside = []
    for seed in range(300):
        people = two_modifiers(500, np.random.default_rng(seed))
        study = study_of(people[["x0", "x2"]], people["y"], people["w"], 0.5)
        places, estimates = effect_along(Analysis.of(study).pooled, [study.x[:, 0]])
        lower, upper = np.transpose([each.interval(0.1) for each in estimates[::6]])
        truth = (places**3 + 1.4 * places**2 + 25 / 27)[::6]
        shares_inside.append(np.mean((lower < truth) & (truth < upper)))
    assert np.mean(shares_inside) == pytest.approx(0.9, abs=3 * stats.sem(shares_inside))


def test_several_groupings_share_a_table_and_a_plot(binary_fit):
    people = make_cohort(600).assign(y=lambda d: d["y"] > 7.5)
    report = binary_fit.subgroups(["site", (people["age"] > 50).rename("over 50")])
    alone, rows = binary_fit.subgroups("site"), report.frame[report.frame["by"] == "site"]
    pd.testing.assert_frame_equal(rows[alone.frame.columns], alone.frame, check_dtype=False)
    assert report.pvalue["site"] == alone.pvalue == rows["interaction_pvalue"].iloc[0]
    counts = people[people["w"] == 1].groupby("site")["y"].agg(["sum", "size"])
    assert rows["events_treated"].tolist() == counts["sum"].tolist()
    texts = {text.get_text() for text in report.plot().axes[0].texts}
    assert {"over 50", "{}/{}".format(*counts.loc["East"])} <= texts
    assert len(binary_fit.subgroups(list(people["site"])).frame) == 3
    with pytest.raises(CMCError, match="same name"):
        binary_fit.subgroups(["site", "site"])
