"""Odds and hazard ratios, against statsmodels and closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

from cmcstats import CMCError
from cmcstats.regressions.cox import Spells, cox
from tests.conftest import fit_once, quick

ENDS = ["estimate", "ci_lower", "ci_upper"]


@cache
def cohort(confounding=0.0, n=1500):
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal((2, n))
    w = 1 * (rng.random(n) < expit(confounding * x))
    index = x - 0.7 * w - 1
    time, censoring = rng.exponential(np.exp(-index)), rng.exponential(4, n)
    people = pd.DataFrame({"x": x, "z": z, "w": w, "y": 1 * (rng.random(n) < expit(index))})
    people["cause"] = (time < censoring) * rng.choice([1, 1, 2], n)
    return people.assign(time=np.minimum(time, censoring).round(1), died=1 * (time < censoring))


def plain_cox(people, terms, status):
    status = status * (people["time"] <= 2)
    model = smf.phreg(f"time ~ {terms}", people, status=status, ties="efron").fit()
    return np.exp([model.params[-1], *model.conf_int()[-1]])


def test_cox_matches_statsmodels_with_ties_late_entry_and_weights():
    people = cohort()[:400].assign(
        entry=lambda df: (df["time"] * (df.index % 3) / 4).round(1) - 0.05
    )
    x = people[["x", "w"]].to_numpy(float)
    spells = Spells(
        *people[["entry", "time"]].to_numpy().T, people["died"].to_numpy() > 0, np.ones(400)
    )
    values, influences = cox(x, spells)
    theirs = sm.PHReg(
        people["time"] + 1, x, people["died"], people["entry"] + 1, ties="efron"
    ).fit()
    np.testing.assert_allclose(values, theirs.params, atol=1e-4)
    # An influence is how far the estimate moves with a row's weight.
    for row in np.flatnonzero(spells.is_event)[0], np.flatnonzero(~spells.is_event)[0]:
        nudged = Spells(
            spells.entry, spells.exit, spells.is_event, 1 + 0.1 * (np.arange(400) == row)
        )
        np.testing.assert_allclose(cox(x, nudged)[0] - values, 0.1 * influences[:, row], atol=2e-4)


@pytest.mark.parametrize(("status", "options"), [("died", {}), ("cause", {"event": 1})])
def test_with_no_covariates_the_hazard_ratio_is_coxs(status, options):
    people = cohort()
    res = fit_once(f"Surv(time, {status}) ~ 1 | w", people, horizon=2, trial=True, **options)
    expected = plain_cox(people, "w", people[status] == 1)
    np.testing.assert_allclose(res.hazard_ratio().loc["marginal", ENDS], expected, rtol=0.01)
    pd.testing.assert_frame_equal(res.with_scale("time").hazard_ratio(), res.hazard_ratio())


def test_under_confounding_the_hazard_ratios_are_adjusted():
    people = cohort(0.8)
    res = fit_once("Surv(time, died) ~ x + z | w", people, horizon=2, estimator="linear", folds=5)
    frame = res.hazard_ratio()
    expected = plain_cox(people, "x + w", people["died"])
    np.testing.assert_allclose(frame.loc["conditional", ENDS], expected, rtol=0.06)
    in_trial = plain_cox(cohort(n=6000), "w", cohort(n=6000)["died"])[0]
    assert frame["ci_lower"]["marginal"] < in_trial < frame["ci_upper"]["marginal"] < 0.9
    assert plain_cox(people, "w", people["died"])[0] > 0.9
    assert f"Hazard ratio {frame['estimate']['marginal']:.2f} (" in str(res.summary())


def test_a_ratio_that_changes_with_time_is_said_to():
    people = cohort()
    people = people.assign(time=np.where(people["w"], people["time"] ** 0.4, people["time"]))
    res = fit_once("Surv(time, died) ~ 1 | w", people, horizon=1.5, trial=True)
    assert res.hazard_ratio()["proportional_pvalue"]["marginal"] < 0.001
    assert "changes with time (p < 0.001)" in " ".join(str(res.summary()).split())


def test_with_no_covariates_the_odds_ratio_is_woolfs():
    people = cohort()
    table = sm.stats.Table2x2(pd.crosstab(people["w"], people["y"]))
    frame = fit_once("y ~ 1 | w", people, trial=True).odds_ratio()[ENDS]
    np.testing.assert_allclose(
        frame, [[table.oddsratio, *table.oddsratio_confint()]] * 2, rtol=0.005
    )


def test_the_conditional_odds_ratio_and_its_trend_match_logistic_regression():
    people = cohort(0.8)
    res = quick(people, "y ~ x + z | w", propensity=None)
    plain = smf.logit("y ~ x + w", people).fit(disp=0)
    expected = np.exp([plain.params["w"], *plain.conf_int().loc["w"]])
    np.testing.assert_allclose(res.odds_ratio().loc["conditional", ENDS], expected, rtol=0.06)
    risks = res.means()["estimate"]
    odds = risks / (1 - risks)
    assert res.odds_ratio()["estimate"]["marginal"] == pytest.approx(odds.iloc[1] / odds.iloc[0])
    assert res.subgroups().trend_pvalue > 0.05
    uniform = np.random.default_rng(1).random(len(people))
    flattened = people.assign(y=uniform < expit(people["x"] * (1.5 - people["w"]) - 1))
    assert quick(flattened, "y ~ x + z | w", propensity=None).subgroups().trend_pvalue < 0.001


def test_a_subgroups_hazard_ratio_is_its_own_coxs():
    people = cohort().assign(high=lambda df: df["z"] > 0)
    res = fit_once("Surv(time, died) ~ 1 | w", people, horizon=2, trial=True)
    expected = [plain_cox(own, "w", own["died"])[0] for _, own in people.groupby("high")]
    np.testing.assert_allclose(res.subgroups("high").frame["hazard_ratio"], expected, rtol=0.01)


def test_each_ratio_is_for_its_own_kind_of_outcome(clean, binary_fit):
    with pytest.raises(CMCError, match=r"Use ratio\(\)"):
        clean.odds_ratio()
    with pytest.raises(CMCError, match=r"Use odds_ratio\(\)"):
        binary_fit.hazard_ratio()
