"""Average effects and the reports built on them, against statsmodels and simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.dummy import DummyRegressor

from benchmarks.inference import DESIGNS, population
from benchmarks.weak_cases import weak_case
from cmcstats import CMCError, datasets
from cmcstats.data.sampling import Sampling
from cmcstats.estimation.averages import crude_effect, one_average
from cmcstats.estimation.estimates import Estimate
from cmcstats.estimation.grouping import parts_within_folds
from cmcstats.estimation.slopes import regress_scores
from cmcstats.links import IDENTITY
from cmcstats.reports.analyses.sensitivity import e_values
from tests.conftest import (
    FORMULA,
    SIMULATED,
    as_given,
    assert_same,
    binomial_margin,
    fit_once,
    make_cohort,
    quick,
)
from tests.simulated import Analysis, assert_size, study_of


def test_nhefs_matches_the_published_analysis():
    res = fit_once(
        "wt82_71 ~ sex + race + age + C(education) + smokeintensity + smokeyrs + C(exercise)"
        " + C(active) + wt71 | qsmk",
        datasets.load("nhefs"),
    )
    assert res.nobs == 1566
    assert res.params["ATE"] == pytest.approx(3.45, abs=0.25)
    assert res.bse["ATE"] == pytest.approx(0.5, abs=0.05)
    assert "2.54 " in str(res.summary())


def test_crude_contrasts_match_statsmodels(df):
    df = df.assign(village=df.index // 10, event=(df["y"] > 7) * 1)
    crude = crude_effect(quick(df)._fit.study).difference
    ols = smf.ols("y ~ w", df).fit(cov_type="HC2")
    assert (crude.value, crude.std_err) == pytest.approx((ols.params["w"], ols.bse["w"]))
    crude = crude_effect(quick(df, groups="village", weights="age")._fit.study).difference
    wls = smf.wls("y ~ w", df, weights=df["age"]).fit(
        cov_type="cluster", cov_kwds={"groups": df["village"]}
    )
    assert crude.value == pytest.approx(wls.params["w"])
    assert crude.std_err == pytest.approx(wls.bse["w"], rel=0.02)
    ratio = crude_effect(quick(df, "event ~ age | w")._fit.study).log_ratio
    poisson = smf.poisson("event ~ w", df).fit(cov_type="HC0", disp=False)
    assert (ratio.value, ratio.std_err) == pytest.approx(
        (poisson.params["w"], poisson.bse["w"]), rel=0.01
    )


@pytest.mark.parametrize(
    "options", [{"propensity": "e", "estimator": DummyRegressor()}, {"propensity": 0.3}]
)
@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
@pytest.mark.filterwarnings("ignore:propensity= does not match")
def test_one_right_model_is_enough(options):
    people = population("plain", 20_000, np.random.default_rng(0), varies=True)
    res = quick(people, "y ~ a + np.abs(b) + g | w", **options)
    truth = [people["effect"][rows].mean() for rows in (slice(None), people["w"], ~people["w"])]
    assert (np.abs(res.params - truth) < 3 * res.bse + 0.01).all()
    assert truth[1] - truth[2] > 5 * res.bse.max()


def assert_standard_normal(z):
    """The spread of errors over their standard errors is a sharper check than a count of misses."""
    assert np.mean(np.square(z)) == pytest.approx(1, abs=3 * np.sqrt(2 / len(z)))
    assert np.mean(np.abs(z) < 1.96) == pytest.approx(0.95, abs=binomial_margin(0.95, len(z)))


def in_half_widths(effect, truth):
    """The error, scaled so that 1.96 is the end of the interval, which may be Student's."""
    upper = effect.interval(0.05)[1]
    return 1.96 * (effect.value - truth) / (upper - effect.value)


@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_cover_and_tests_keep_their_size(design):
    truth = 0.15 if design == "binary" else 1
    overall = []
    in_groups = []
    pvalues = []
    for seed in range(120):
        people = population(design, 900, np.random.default_rng(seed), varies=False)
        cluster = people["cluster"].to_numpy()
        sampling = Sampling(
            900,
            given_weights=np.exp(people["b"].to_numpy() / 2) if design == "weights" else None,
            clusters=cluster if design == "clusters" else None,
        )
        x = np.column_stack([people["a"], people["g"]])
        analysis = Analysis.of(study_of(x, people["y"], people["w"], people["e"], sampling))
        averages = [analysis.average(name).difference for name in ("ATE", "ATT", "ATC")]
        effects, pvalue = analysis.subgroups(cluster % 3)
        overall.append([(effect.value - truth) / effect.std_err for effect in averages])
        in_groups += [in_half_widths(effect, truth) for effect in effects]
        pvalues.append([pvalue, analysis.variation_pvalue(IDENTITY)])
    for z in (*np.transpose(overall), in_groups):
        assert_standard_normal(z)
    assert_size(pvalues)


@pytest.mark.parametrize("treated", [(0.2, 0.8), (0.5, 0.8)], ids=["one ratio", "one difference"])
def test_ratios_and_differences_are_tested_apart(treated):
    group, w, order = np.indices((2, 2, 400)).reshape(3, -1)
    risks = np.array([(0.1, 0.4), treated])[w, group]
    people = pd.DataFrame({"group": group, "w": w, "y": order < 400 * risks, "x": order % 7})
    report = quick(people, "y ~ C(group) + x | w").subgroups("group")
    same, other = (report.ratio_pvalue, report.pvalue)[:: 1 if treated[0] == 0.2 else -1]
    assert same > 0.5
    assert other < 0.001
    poisson = smf.poisson("I(1 * y) ~ w * group", people).fit(cov_type="HC0", disp=False)
    z = stats.norm.isf([report.ratio_pvalue / 2, poisson.pvalues["w:group"] / 2])
    assert z[0] == pytest.approx(z[1], abs=0.2)


def test_one_odds_ratio_is_told_from_one_risk_difference():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=4000), rng.random(4000) < 0.5
    for varies in (0, 1):
        y = rng.random(4000) < stats.logistic.cdf(-2.5 + 1.5 * x + w * (1.2 - varies * x))
        report = quick(pd.DataFrame({"x": x, "w": w, "y": y}), "y ~ x | w").heterogeneity()
        assert (
            report.ratio_pvalue < 0.001 if varies else report.pvalue < 0.001 < report.ratio_pvalue
        )


def test_real_variation_is_found(trial, default_fit):
    report = default_fit.heterogeneity()
    assert report.pvalue < 1e-6
    assert report.slope == pytest.approx(1, abs=3 * report.frame["std_err"].item())
    assert report.fifths["estimate"].is_monotonic_increasing
    truth = smf.ols(SIMULATED.replace("y", "cate").removesuffix("| w"), trial[0]).fit().params[1:]
    assert (
        np.abs(report.projection["estimate"] - truth.to_numpy()) < 3 * report.projection["std_err"]
    ).all()
    groups = default_fit.subgroups("x0")
    truth = trial[0].groupby(pd.qcut(trial[0]["x0"], 4, labels=False))["cate"].mean()
    assert groups.pvalue < 1e-6
    assert (np.abs(groups.frame["estimate"] - truth) < 3 * groups.frame["std_err"]).all()


def test_repeating_rows_within_clusters_adds_no_information(df):
    df["village"] = df.index // 3
    once, repeated = (
        fit_once(FORMULA, data, groups="village") for data in (df, pd.concat([df] * 8))
    )
    assert repeated.bse["ATE"] == pytest.approx(once.bse["ATE"], rel=0.15)
    assert (
        pd.Series(as_given(repeated, repeated._fit.folds))
        .groupby(np.tile(df["village"], 8))
        .nunique()
        .max()
        == 1
    )
    assert_same(quick(df, groups="village"), quick(df, groups="v" + df["village"].astype(str)))


def test_weights_have_no_scale_and_zero_leaves_a_person_out(df):
    weights = np.exp(df["age"] / 20)
    assert_same(
        fit_once(FORMULA, df, weights=weights), fit_once(FORMULA, df, weights=weights * 12345.678)
    )
    assert_same(quick(df, weights=weights * (df.index >= 20)), quick(df[20:], weights=weights))


def test_weights_reach_the_averages_and_the_calibration():
    rng = np.random.default_rng(0)
    rare, w = rng.random((2, 4000)) < 0.5
    people = pd.DataFrame(
        {"w": w, "y": rng.normal(2 * rare * w, 1 + 2 * rare), "k": np.where(rare, 1, 99)}
    )
    res = quick(people, "y ~ 1 | w", weights="k")
    assert res.params["ATE"] == pytest.approx(0.02, abs=3 * res.bse["ATE"])
    assert res.interval(alpha=0.1)["upper"].mean() == pytest.approx(
        stats.norm.isf(0.05) * 2**0.5, abs=0.2
    )


def test_table_one_matches_pandas():
    df = make_cohort(2000)
    df["age"] = df["age"].mask(df.index < 40)
    report = fit_once(FORMULA, df, estimator="linear").balance()
    age, by_arm = report.frame.iloc[0], df.dropna().groupby("w")["age"]
    assert [age["control"], age["treated"]] == pytest.approx(list(by_arm.mean()))
    assert age["smd_before"] == pytest.approx(by_arm.mean().diff()[1] / by_arm.var().mean() ** 0.5)
    assert abs(age["smd_after"]) < 0.1 < age["smd_before"]
    assert age["missing_treated"] == df["w"][:40].sum()
    assert report.frame["treated"][1:].sum() == pytest.approx(1)
    holed = quick(df.assign(site=df["site"].mask(df.index % 2 == 0)), missing="impute").balance()
    assert holed.frame.set_index("level")["treated"]["(missing)"] == pytest.approx(0.5, abs=0.05)
    assert (report.sample_sizes["effective_after"] < report.sample_sizes["n"]).all()


def test_subgroups_of_a_binary_outcome_have_both_scales(binary_fit):
    report = binary_fit.subgroups("site")
    frame = report.frame
    assert list(frame["group"]) == ["East", "North", "South"]
    np.testing.assert_allclose(frame["risk_ratio"], frame["risk_treated"] / frame["risk_control"])
    assert np.average(frame["estimate"], weights=frame["n"]) == pytest.approx(
        binary_fit.params["ATE"], abs=0.01
    )
    assert 0 <= report.ratio_pvalue <= 1
    assert list(binary_fit.subgroups("baseline_risk").frame["n"]) == pytest.approx(
        [150] * 4, abs=10
    )


def test_unusable_subgroups(df):
    res = quick(df)
    with pytest.raises(CMCError, match="baseline column"):
        res.subgroups("y")
    frame = res.subgroups(df["site"].mask(df.index < 3, "Tiny").mask(df.index > 250)).frame
    assert frame.set_index("group")["estimate"].isna().to_dict() == {
        **dict.fromkeys(["East", "North", "South", "(missing)"], False),
        "Tiny": True,
    }


def test_e_values_match_the_published_example():
    # VanderWeele and Ding: a risk ratio of 3.9 with a lower limit of 1.8 gives 7.26 and 3.0.
    for sign in (1, -1):
        ratio = Estimate(sign * np.log(3.9), np.log(3.9 / 1.8) / stats.norm.isf(0.025))
        found = e_values(ratio, 0.05)
        assert list(found) == pytest.approx([7.26, 3.0], abs=0.005)
    assert e_values(Estimate(0.1, 1), 0.05)["ci_limit"] == 1


def test_sensitivity_narrows_with_rho(default_fit):
    report = default_fit.sensitivity()
    width = report.frame.set_index("rho")["width"]
    assert width[0.5] / width[0] == pytest.approx(0.5**0.5, abs=0.04)
    assert report.frame["p_positive"].between(*report.bounds).all()


@pytest.mark.filterwarnings("ignore::cmcstats.SmallSampleWarning")
def test_an_arm_with_no_events_is_not_certain():
    rows = np.arange(4000)
    people = pd.DataFrame({"w": rows % 10 == 0, "y": rows % 47 == 1, "site": rows // 800})
    people.loc[people["w"] & (people["site"] == 0), "y"] = False
    assert quick(people, "y ~ 1 | w", propensity=0.1).subgroups("site").frame["pvalue"][0] > 0.05


def test_baseline_risk_invents_no_gradient():
    gaps = []
    for seed in range(250):
        x, noise, coin = np.random.default_rng(seed).standard_normal((3, 300))
        w = coin > 0
        analysis = Analysis.of(study_of(x[:, None], noise + w, w, 0.5))
        quarters = list(enumerate(parts_within_folds(analysis.means[:, 0], analysis.folds, 4)))
        lowest = one_average(analysis.scores.take(quarters[0][1])).difference
        highest = one_average(analysis.scores.take(quarters[3][1])).difference
        gaps.append(highest.value - lowest.value)
    assert abs(np.mean(gaps)) < 3 * stats.sem(gaps)


def test_p_values_agree_with_the_confidence_intervals(df):
    res = quick(df.assign(y=df["y"] - 2.3 * df["w"]))
    for target, pvalue in res.pvalues.items():
        assert res.conf_int(pvalue).loc[target].abs().min() == pytest.approx(0, abs=1e-9)


def test_unequal_variances_get_welchs_interval():
    y = np.random.default_rng(0).normal(0, [5] * 12 + [1] * 24)
    res = fit_once("y ~ 1 | w", pd.DataFrame({"y": y, "w": np.arange(36) < 12}))
    welch = stats.ttest_ind(y[:12], y[12:], equal_var=False)
    np.testing.assert_allclose(res.conf_int().loc["ATE"], welch.confidence_interval())


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (100, -7)])
def test_a_rare_count_keeps_the_size_of_its_tests(origin, unit):
    w = np.arange(1000) < 50
    pvalues = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        count = (rng.random(1000) < 0.03) * (1 + rng.poisson(0.5, 1000))
        x = rng.random(1000)
        analysis = Analysis.of(study_of(x[:, None], origin + unit * count, w, 0.05))
        averages = [analysis.average(name).difference for name in ("ATE", "ATT", "ATC")]
        effects, between_groups = analysis.subgroups(x > 0.5)
        of_effects = [effect.pvalue for effect in averages + effects]
        pvalues.append([*of_effects, between_groups, analysis.variation_pvalue(IDENTITY)])
    assert_size(pvalues)
    assert np.nanmin(pvalues) > 1e-4


def skewed_covariate(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 2.5, 200)
    w = rng.random(200) < 0.5
    return pd.DataFrame({"x": x, "w": w, "y": rng.standard_normal(200)})


def test_the_projection_keeps_its_size_under_leverage():
    pvalues = []
    for seed in range(300):
        people = skewed_covariate(seed)
        analysis = Analysis.of(study_of(np.empty((200, 0)), people["y"], people["w"], 0.5))
        [slope] = regress_scores(analysis.scores, people["x"].to_numpy()[:, None])
        pvalues.append(slope.pvalue)
    assert_size(pvalues)


def test_the_projection_is_least_squares_with_hc3_errors():
    people = skewed_covariate(0)
    res = quick(people, "y ~ x | w", estimator=DummyRegressor(), folds=2)
    people["score"] = res.scores["treated"] - res.scores["control"]
    ols = smf.ols("score ~ x", people).fit(cov_type="HC3")
    slope = res.heterogeneity().projection.iloc[0]
    assert slope["estimate"] == pytest.approx(ols.params["x"])
    assert slope["std_err"] == pytest.approx(ols.bse["x"])


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_weighting_balances_many_mild_confounders_better_than_a_logistic_model():
    case = weak_case("many_continuous", 7)
    res = fit_once(case.formula, case.train, estimator="linear", adaptive=False)
    x, w = case.train[case.covariates], case.train["w"]
    logistic = smf.logit(f"w ~ {' + '.join(x)}", case.train).fit(disp=False).predict()
    gaps = [
        np.abs(np.average(x, 0, w / e) - np.average(x, 0, (1 - w) / (1 - e))).mean()
        for e in (res.propensity, logistic)
    ]
    assert gaps[0] < gaps[1]


def test_the_ates_error_includes_that_of_who_was_sampled():
    rng = np.random.default_rng(0)
    x, w = rng.normal(0, 5, 4000), rng.random(4000) < 0.5
    res = quick(pd.DataFrame({"x": x, "w": w, "y": w * x + rng.normal(size=4000)}), "y ~ x | w")
    # The efficient variance: the effect's own, and the noise over each arm's share.
    assert res.bse["ATE"] == pytest.approx(np.sqrt((25 + 2 + 2) / 4000), rel=0.05)


def test_groups_that_share_their_clusters_errors_are_compared_within_them():
    rng = np.random.default_rng(0)
    site, (g, w) = np.arange(4000) // 100, rng.random((2, 4000)) < 0.5
    y = w * (rng.normal(0, 2, 40)[site] + 0.4 * g) + rng.normal(size=4000)
    people = pd.DataFrame({"site": site, "g": g, "w": w, "y": y})
    report = quick(people, "y ~ g | w", groups="site").subgroups("g")
    ols = smf.ols("y ~ w * g", people).fit(
        cov_type="cluster", cov_kwds={"groups": site}, use_t=True
    )
    assert report.frame["ci_upper"][0] > report.frame["estimate"][1]
    assert np.log(report.pvalue) == pytest.approx(np.log(ols.pvalues.iloc[-1]), rel=0.1)
