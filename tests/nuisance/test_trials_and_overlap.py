"""Randomised arms, and the overlap population."""

import re

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from benchmarks.designs import overlap_effect, poor_overlap
from cmcstats import CMC, CMCError, CMCWarning, OverlapWarning, datasets, weighted_conformal
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.trial import check_randomised
from tests.conftest import FORMULA, fit_once, make_cohort, quick


def trial(people, **options):
    return quick(people, **{"trial": True, "propensity": None} | options)


@pytest.mark.usefixtures("no_pictures")
def test_nothing_in_a_trial_speaks_of_confounding(df, tmp_path):
    res = trial(df.assign(w=df.index % 3 == 0, other=df.index % 2))
    np.testing.assert_allclose(res.propensity, 1 / 3)
    res.report(tmp_path / "study.html")
    page = re.sub(r"base64,[^\"]*", "", (tmp_path / "study.html").read_text("utf-8"))
    assert not re.search("confound|E-value", page + str(res.subgroups("other")), re.IGNORECASE)
    assert res.sensitivity().e_value.isna().all()


def test_arms_that_covariates_predict_are_no_trial():
    people = make_cohort(1500)
    for w in people["w"], (people["age"] - 55).abs() > 12:
        with pytest.raises(
            CMCError, match="far too well for a trial.*'age'" if w.name == "w" else "far too well"
        ):
            trial(people.assign(w=w))
    with pytest.raises(CMCError, match="far too well"):
        trial(people, propensity=LogisticRegression())
    allocation = expit((people["age"] - 55) / 25)
    assert "known, from" in trial(people, propensity=allocation).methods_text()
    assert "supplied, from" in quick(people, propensity=allocation).methods_text()


def check_trial(people, **options):
    """The check that opens a trial's fit. It raises if the covariates predict the arm."""
    model = CMC.from_formula(FORMULA, people, trial=True, **options)
    check_randomised(model._cohort, model._options, Workers())


def test_real_trials_pass_with_their_clusters():
    for seed in range(20):
        rng, people = np.random.default_rng(seed), make_cohort(480, seed)
        village = people["age"].rank(method="first").astype(int) // 25
        check_trial(people.assign(w=rng.permutation(np.arange(20) % 2)[village]), groups=village)
        check_trial(people[:60].assign(w=rng.permutation(np.arange(60) % 2)))
    with pytest.raises(CMCError, match="far too well for a trial"):
        check_trial(people.assign(w=village >= 10))


def test_the_overlap_population_holds_up_where_the_ate_does_not():
    people = poor_overlap(4000, np.random.default_rng(0))[0]
    with pytest.warns(OverlapWarning, match=r"with_population\('ATO'\)"):
        res = fit_once("y ~ a + b | w", people, estimator="linear", adaptive=False)
    overlap = res.average("ATO")
    assert abs(overlap["estimate"] - overlap_effect()) < 2.5 * overlap["std_err"]
    assert overlap["std_err"] < 0.7 * res.bse["ATE"]
    [scores] = res._fit.scores.repeats
    treatment_residual = scores.study.arm - scores.propensity[:, 1]
    left = scores.study.y - (scores.means * scores.propensity).sum(axis=1)
    assert overlap["estimate"] == pytest.approx(
        treatment_residual @ left / (treatment_residual @ treatment_residual), abs=0.005
    )
    balance, weights = res.balance("ATO"), (people["w"] - res.propensity).abs()
    means = [
        np.average(people["a"][rows], weights=weights[rows]) for rows in (people["w"], ~people["w"])
    ]
    row = balance.frame.iloc[0]
    spread = np.hypot(row["control_sd"], row["treated_sd"]) / 2**0.5
    assert row["smd_after"] == pytest.approx((means[0] - means[1]) / spread)
    assert abs(row["smd_after"]) < 0.1


def test_balance_for_the_treated_leaves_them_as_they_are(df):
    res = quick(df, propensity=None)
    sizes, odds = res.balance("ATT").sample_sizes, res.propensity / (1 - res.propensity)
    assert sizes.loc["treated", "effective_after"] == pytest.approx(df["w"].sum())
    controls = odds[df["w"] == 0]
    assert sizes.loc["control", "effective_after"] == pytest.approx(
        controls.sum() ** 2 / (controls**2).sum()
    )
    with pytest.raises(CMCError, match="'ATO'"):
        res.average("ate")


def test_new_people_get_their_propensities_from_a_dict_of_columns():
    old, new = (datasets.simulate("nie_wager_a", 500, random_state=seed) for seed in (0, 1))
    old, new = (people.assign(other=1 - people["propensity"]) for people in (old, new))
    by_column, by_level = (
        weighted_conformal("y ~ x0 | w", old, estimator="linear", adaptive=False, propensity=given)
        for given in ("propensity", {0: "other", 1: "propensity"})
    )
    np.testing.assert_allclose(by_level.interval(new, 0.8), by_column.interval(new, 0.8))
    with pytest.warns(CMCWarning, match="Add 'other', 'propensity'"):
        by_level.interval(new.drop(columns="other"), 0.8)
    with pytest.raises(CMCError, match="must sum to 1"):
        by_level.interval(new.assign(other=0.99), 0.8)
