"""Conformal meta-learners, weighted conformal prediction, the comparison and the simulations."""

import pickle

import numpy as np
import pytest
from scipy import stats

from cmcstats import (
    CMCError,
    CMCWarning,
    SmallSampleWarning,
    compare,
    conformal_meta,
    datasets,
    weighted_conformal,
)
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import Study
from cmcstats.data.support import Support
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.outcomes.continuous import Continuous
from cmcstats.papers.meta import pseudo_outcome
from tests.conftest import FORMULA, SIMULATED, binomial_margin, covered, quick

CHEAP = {"estimator": "linear", "propensity": "propensity"}
# The calibrating quarter varies as well as the people tested.
MARGIN = binomial_margin(0.9, 500)


@pytest.fixture(scope="module")
def confounded():
    return [datasets.simulate("nie_wager_a", 2500, random_state=seed) for seed in (1, 2)]


@pytest.fixture(scope="module")
def fits(confounded):
    meta = {
        kind: conformal_meta(SIMULATED, confounded[0], kind, **CHEAP) for kind in ("DR", "IPW", "X")
    }
    return meta | {
        m: weighted_conformal(SIMULATED, confounded[0], m, **CHEAP)
        for m in ("naive", "exact", "inexact")
    }


def test_the_papers_findings(confounded, fits):
    frame = compare(
        fits | {"CMC": quick(confounded[0], SIMULATED, **CHEAP)}, confounded[1], "ite"
    ).frame
    assert (frame.loc[["DR", "IPW", "naive", "exact"], "ci_lower"] > 0.9).all()
    assert (frame.loc[["X", "inexact"], "ci_upper"] < 0.9).all()
    assert frame.loc["CMC", "coverage"] == pytest.approx(0.9, abs=MARGIN)
    assert np.isfinite(frame["width"]).all()
    assert frame.query("coverage > 0.89")["width"].idxmin() == "CMC"
    assert frame["crps"].notna().tolist() == [False] * 6 + [True]


@pytest.mark.parametrize("name", ["naive", "exact"])
def test_guarantees_need_no_independence(fits, name):
    people = datasets.simulate("nie_wager_a", 2000, rho=-1, random_state=3)
    for alpha in (0.1, 0.4):
        assert covered(fits[name].interval(people, alpha), people["ite"]) >= 1 - alpha


@pytest.mark.parametrize("score", ["quantile", "absolute"])
@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_meta_learners_cover_their_pseudo_outcome(confounded, score):
    res = conformal_meta(SIMULATED, confounded[0], score=score, estimator="linear")
    for newdata in (None, confounded[1]):
        assert res.coverage(newdata, alpha=0.1).frame["coverage"].item() == pytest.approx(
            0.9, abs=MARGIN
        )


@pytest.mark.parametrize("kind", ["DR", "IPW", "X"])
def test_pseudo_outcomes_average_to_the_effect(kind):
    people = datasets.simulate("nie_wager_c", 200_000)
    control = 2 * np.logaddexp(0, people[["x0", "x1", "x2"]].sum(axis=1)) - 0.5
    y, arm, e = (people[name].to_numpy() for name in ("y", "w", "propensity"))
    study = Study(
        np.empty((len(y), 0)), y, arm, Continuous("y", ("0", "1"), Support()), Sampling(len(y))
    )
    pseudo = pseudo_outcome(kind, RobustScores(study, np.c_[control, control + 1], np.c_[1 - e, e]))
    assert pseudo.mean() == pytest.approx(1, abs=3 * stats.sem(pseudo))


def test_the_stochastic_order_separates_dr_from_x(confounded, fits):
    dr, x = (
        fits[k].stochastic_order(confounded[1], truth="ite").frame.query("level >= 0.8")
        for k in ("DR", "X")
    )
    assert dr["holds"].all()
    assert not x["holds"].any()
    assert (
        fits["DR"].stochastic_order(truth="ite").plot().axes[0].get_xlabel() == "Conformity score"
    )


@pytest.mark.parametrize("name", ["DR", "X", "naive", "exact", "inexact"])
def test_the_shared_contract(confounded, fits, name):
    res, new = fits[name], confounded[1][:20]
    assert not any(hasattr(res, method) for method in ("ecdf", "quantile", "get_prediction"))
    assert res.interval(alpha=0.2).index.equals(confounded[0].index)
    np.testing.assert_allclose(res.interval(new.iloc[3], 0.2), res.interval(new, 0.2)[3:4])
    assert res.interval(new[:0]).shape == (0, 2)
    assert pickle.loads(pickle.dumps(res)).predict(new).equals(res.predict(new))
    assert ("no guarantee" in " ".join(str(res.summary(0.2)).split())) == (name in ("X", "inexact"))
    assert "effect" in set(res.coverage(new, truth="ite", by="w", alpha=0.2).frame["target"])


@pytest.mark.parametrize("method", [conformal_meta, weighted_conformal])
def test_a_level_beyond_the_scores_is_infinite(df, method):
    res = method(
        FORMULA,
        df.assign(age=df["age"].mask(df.index < 5)),
        groups=df.index // 3,
        weights=1 + df.index % 2,
        missing="impute",
    )
    with pytest.warns(SmallSampleWarning, match="highest finite level"):
        assert np.isinf(res.interval(df, 0.001)).all(axis=None)
    assert np.isfinite(res.interval(df, 0.4)).all(axis=None)


@pytest.mark.filterwarnings("ignore::cmcstats.SmallSampleWarning")
def test_a_missing_known_propensity_is_said(confounded, fits):
    with pytest.warns(CMCWarning, match="known propensity"):
        fits["naive"].interval(confounded[1].drop(columns="propensity"))


def test_crps_matches_the_normal_closed_form(trial, default_fit):
    z = (trial[1]["ite"] - default_fit.predict(trial[1])) / 2**0.5
    expected = 2**0.5 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    found = compare({"T": default_fit}, trial[1], truth="ite").frame["crps"].item()
    assert found == pytest.approx(expected.mean(), rel=0.01)


def test_with_no_truth_it_compares_what_is_observed(confounded, fits, clean):
    report = compare({name: fits[name] for name in ("naive", "DR")}, confounded[1])
    assert "No true effects" in str(report)
    assert report.frame["coverage"].isna().tolist() == [False, True]
    assert (report.frame["effect_width"] > 0).all()
    with pytest.raises(CMCError, match="share their outcome"):
        compare({"a": clean, "b": quick(confounded[0], "x0 ~ x1 | w")})


@pytest.mark.parametrize(
    "name", ["alaa_a", "alaa_b", *(f"nie_wager_{letter}" for letter in "abcd")]
)
@pytest.mark.parametrize("rho", [-1, 0.5])
def test_simulations_have_their_stated_noise(name, rho):
    people = datasets.simulate(name, 50_000, rho=rho)
    assert (people["y"] == people["y1"].where(people["w"] == 1, people["y0"])).all()
    noise = people["ite"] - people["cate"]
    assert noise.var() == pytest.approx(2 - 2 * rho, rel=3 * (2 / 50_000) ** 0.5)
    assert abs((people["w"] - people["propensity"]).mean()) < binomial_margin(0.5, 50_000)


def test_unequal_noise_has_variance_minus_log_x0():
    people = datasets.simulate("alaa_b", 50_000, unequal_noise=True)
    scaled = (people["y1"] - people["cate"]) / np.sqrt(-np.log(people["x0"]))
    assert scaled.var() == pytest.approx(1, rel=3 * (2 / 50_000) ** 0.5)
