"""Many small confounders, huge weights, and people who cannot be followed to the horizon."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.linear_model import Ridge

from benchmarks.extrapolation import late_third
from cmcstats import CMCWarning, OverlapWarning
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import Study, both_arms
from cmcstats.data.support import Support
from cmcstats.estimation.averages import one_average
from cmcstats.learners.estimators.supplied import Supplied
from cmcstats.learners.folds import Folds
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.arms import t_learner
from cmcstats.nuisance.scores.adjustment import Adjuster
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.nuisance.scores.estimands import ESTIMANDS
from cmcstats.outcomes.continuous import Continuous
from tests.conftest import binomial_margin, fit_once, make_cohort, quick


def flat(printout):
    return " ".join(str(printout).split())


def confounded(seed, n_people, n_columns, n_arms=2):
    """Each column moves the arm and the outcome a little. Every arm adds 0.5."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_people, n_columns))
    burden = x.sum(axis=1) / n_columns**0.5
    arm = rng.binomial(n_arms - 1, expit(burden))
    y = burden + 0.5 * arm + rng.standard_normal(n_people)
    outcome = Continuous("y", ("a", "b", "c")[:n_arms], Support())
    return Study(x, y, arm, outcome, Sampling(n_people), n_arms=n_arms)


def unlearned(study, *, trusts_propensity=False):
    """The scores of models that learned nothing, as when they are shrunk all the way."""
    means = np.tile([study.y[rows].mean() for rows in study.arms], (len(study), 1))
    scores = RobustScores(study, means, np.tile(study.shares, (len(study), 1)))
    return scores.stabilised(Adjuster.of(study, is_trial=trusts_propensity))


@pytest.mark.parametrize("n_arms", [2, 3])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_with_nothing_learned_the_effects_are_those_of_least_squares(n_arms, is_weighted):
    study = confounded(0, 400, 60, n_arms)
    if is_weighted:
        study = replace(study, sampling=study.sampling.reweighted(np.linspace(0.5, 1.5, 400)))
    design = np.column_stack([*study.arms, study.x])
    levels = sm.WLS(study.y, design, study.weights).fit().params
    scores = unlearned(study)
    for control, treated in study.pairs:
        for estimand in ("ATE", "ATT", "ATO"):
            two = scores.between((control, treated))
            effect = one_average(two, ESTIMANDS[estimand]).difference
            assert effect.value == pytest.approx(levels[treated] - levels[control], abs=1e-4)
    means = [mean.value for mean in scores.arm_means()]
    np.testing.assert_allclose(np.average(scores.balanced, 0, study.weights), means)


def test_a_trials_chance_imbalance_is_left_alone():
    study = confounded(0, 200, 20)
    effect = one_average(unlearned(study, trusts_propensity=True)).difference
    assert effect.value == pytest.approx(np.diff([study.y[rows].mean() for rows in study.arms])[0])


@pytest.mark.parametrize("n_columns", [30, 150, 300])
def test_intervals_cover_however_many_columns_there_are(n_columns):
    runs = 150
    studies = (confounded(seed, 150, n_columns) for seed in range(runs))
    scores = [unlearned(study) for study in studies]
    for part in (np.arange(150), np.arange(75)):
        effects = [one_average(each.take(part)).difference for each in scores]
        lower, upper = np.transpose([effect.interval(0.05) for effect in effects])
        assert np.mean((lower < 0.5) & (upper > 0.5)) > 0.95 - binomial_margin(0.95, runs)


def test_predictions_and_subgroups_share_the_corrected_centre():
    study = confounded(1, 400, 40)
    people = pd.DataFrame(study.x).add_prefix("x").assign(y=study.y, w=study.arm)
    res = fit_once("y ~ . | w", people, estimator="linear", adaptive=False, folds=2)
    assert res.predict().mean() == pytest.approx(res.params["ATE"])
    everyone = res.subgroups(np.zeros(400)).frame["estimate"].item()
    assert everyone == pytest.approx(res.params["ATE"])
    assert "adjusted by least squares" in res.methods_text()


def test_one_control_among_the_treated_cannot_decide_the_average():
    study = confounded(0, 1000, 1)
    propensity = np.full(1000, 0.5)
    person = np.flatnonzero(study.arm == 0)[0]
    propensity[person] = 0.999

    def effect(outcome):
        y = np.where(np.arange(1000) == person, outcome, study.y)
        scores = RobustScores(replace(study, y=y), np.zeros((1000, 2)), both_arms(propensity))
        return one_average(scores.stabilised(Adjuster.of(study, is_trial=True))).difference

    assert abs(effect(2.0).value - effect(0.0).value) < effect(0.0).std_err


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_one_death_in_a_group_that_was_hardly_followed_cannot_either():
    rng = np.random.default_rng(0)
    in_group = np.arange(800) < 60
    time = rng.exponential(4, 800)
    end = rng.exponential(np.where(in_group, 0.05, 1.5))
    people = pd.DataFrame({"g": in_group, "w": np.arange(800) % 2, "t": np.minimum(time, end)})
    people["dead"] = time < end
    people.loc[0, ["t", "dead"]] = 0.8, True
    res, without = (quick(d, "Surv(t, dead) ~ g | w", horizon=1) for d in (people, people[1:]))
    assert abs(res.params["ATE"] - without.params["ATE"]) < without.bse["ATE"]
    balance = res.balance()
    cap = 0.5 / 400**0.5
    assert balance.sample_sizes["largest_weight"]["control"] == pytest.approx(cap)
    assert "Largest weight, of the arm's total 2.5%" in flat(balance)


@pytest.mark.parametrize("has_competing", [False, True])
def test_capped_censoring_weights_keep_the_variance_of_kaplan_meier(has_competing):
    rng = np.random.default_rng(0)
    ends = rng.exponential([[0.45], [1.0], [3.0 if has_competing else np.inf]], (3, 400))
    time = np.ceil(10 * ends.min(axis=0))
    people = pd.DataFrame({"t": time, "status": ends.argmin(axis=0), "w": np.arange(400) % 2})
    res = quick(people, "Surv(t, status) ~ 1 | w", horizon=11, event=1)
    assert res._fit.scores.repeats[0].adjustment.model_errors is not None
    for scale in ("risk", "time"):
        fit = res.with_scale(scale)._fit
        ours, theirs = fit.averages["ATE"].difference, fit.crude.difference
        assert ours.value == pytest.approx(theirs.value, abs=0.05 * theirs.std_err)
        assert ours.std_err == pytest.approx(theirs.std_err, rel=0.04)
    shorter = quick(people, "Surv(t, status) ~ 1 | w", horizon=10, event=1)._fit.crude.difference
    assert res.curves([10]).frame["std_err"].iloc[-1] == pytest.approx(shorter.std_err, rel=0.04)


def test_late_entrants_are_flagged_and_open_the_summary():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 900))
    columns, truth = late_third(rng, a, b)
    people = pd.DataFrame({"late": columns["unreachable"], "b": b} | columns)
    with pytest.warns(OverlapWarning, match="could hardly have been followed"):
        res = quick(people, "Surv(y, status) ~ late + b | w", horizon=1, propensity=None)
    assert abs(res.params["ATE"] - truth) < 3 * res.bse["ATE"]
    for scale in ("risk", "time"):
        own = res.with_scale(scale)
        flags = own.get_prediction().summary_frame()["low_overlap"]
        assert (flags == people["late"]).all()
        assert own.summary().lead[0].startswith(f"Short follow-up: {flags.sum()} of 900 people")
    assert "followed for so long" in flat(res.explain({"late": True, "b": 0.0}))
    assert not res.explain({"late": False, "b": 0.0}).is_unusual


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_poor_overlap_opens_the_summary_and_widens_the_ate_alone():
    people = make_cohort(600)
    people["w"] = np.where(people["age"].between(45, 65), people["w"], people["age"] > 65)
    res = quick(people, propensity=None)
    lead = res.summary().lead[0]
    overlap = res.average("ATO")
    assert lead.startswith("Poor overlap: ")
    assert f"(ATO), the difference is {overlap['estimate']:.2f}" in lead
    assert res.bse["ATE"] > 1.3 * overlap["std_err"]
    assert "overlap" not in quick(make_cohort(600), propensity=None).summary().lead[0]


def test_a_later_covariate_is_noticed_in_a_censored_fit():
    rng = np.random.default_rng(0)
    time = rng.exponential(3, 400)
    end = rng.uniform(0, 8, 400)
    people = pd.DataFrame({"t": np.minimum(time, end), "dead": time < end, "w": np.arange(400) % 2})
    people["later"] = np.log(people["t"]) + 0.02 * rng.standard_normal(400)
    with pytest.warns(CMCWarning) as caught:
        quick(people, "Surv(t, dead) ~ later | w", horizon=3)
    assert "almost perfectly, 'later'" in str(caught[-1].message)


@pytest.mark.parametrize("size", [1, 700], ids=["events", "costs"])
def test_a_subgroup_with_no_events_counts_in_the_test(size):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"site": np.repeat([*"ABC"], 200), "w": np.arange(600) % 2})
    happened = rng.random(600) < (people["site"] != "C") * (0.1 + 0.3 * people["w"])
    people["y"] = happened * rng.integers(size // 2 + 1, size + 1, 600)
    groups = quick(people, "y ~ site | w").subgroups("site")
    empty = groups.frame.iloc[-1]
    assert groups.pvalue < 0.001
    # The rule of three bounds a risk with no events in 100 people at 0.03.
    assert 0.015 * size < empty["ci_upper"] < 0.04 * size


def test_a_subgroup_with_events_in_one_arm_counts_in_the_test_of_ratios():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"site": np.repeat([*"AB"], 300), "w": np.arange(600) % 2})
    people["y"] = rng.random(600) < 0.4 * ((people["site"] == "A") | (people["w"] == 0))
    assert quick(people, "y ~ site | w").subgroups("site").ratio_pvalue < 0.05


def test_confidence_limits_stop_at_what_is_possible():
    people = make_cohort(120).assign(w=np.arange(120) % 3)
    people["y"] = (people["w"] > 0) | (people.index == 0)
    with warnings.catch_warnings(action="ignore", category=CMCWarning):
        arms = quick(people, control=0, trial=True, propensity=None)
    res = arms.contrast(1)
    assert res.conf_int().max(axis=None) == arms.conf_int(adjusted=True).max(axis=None) == 1
    assert res.average("ATO")["ci_upper"] == res.subgroups("site").frame["ci_upper"].max() == 1
    rule = res.policy("higher")
    assert rule.gain["ci_upper"].max() == rule.curve["ci_upper"].max() == 1


def average_from_ridge(study, penalty):
    """The ATE from cross-fitted ridge regressions, and a propensity that learned nothing."""
    folds = Folds.cross_fitting(np.arange(len(study)) % 5)
    arms = t_learner(study, Supplied(Ridge(penalty), []), folds, 0, Workers())
    scores = RobustScores(study, arms.held_out, np.tile(study.shares, (len(study), 1)))
    adjuster = Adjuster.of(study, is_trial=False).of_models(arms, None)
    return one_average(scores.stabilised(adjuster)).difference.value


@pytest.mark.parametrize("offset", [0, 1.5], ids=["equal arms", "rare treatment"])
def test_shrunken_fold_models_leave_no_bias(offset):
    errors = []
    for seed in range(25):
        study = confounded(seed, 500, 100)
        burden = study.x.sum(axis=1) / 10
        arm = np.random.default_rng(seed).binomial(1, expit(burden - offset))
        # With no noise, the whole error is bias. Least squares would have an error of 0.11.
        study = replace(study, arm=arm, y=burden + 0.5 * arm)
        errors.append(average_from_ridge(study, 100) - 0.5)
    assert abs(np.mean(errors)) < 0.03


def test_arms_that_are_shrunk_most_where_they_are_rare_leave_no_bias():
    errors = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        practices = np.eye(100)[rng.integers(100, size=600)]
        confounding = practices @ rng.standard_normal(100)
        arm = rng.binomial(1, expit(confounding))
        study = replace(confounded(seed, 600, 1), x=practices, arm=arm, y=confounding + 0.5 * arm)
        errors.append(average_from_ridge(study, 1) - 0.5)
    assert abs(np.mean(errors)) < 0.03


def test_capping_a_known_propensity_leaves_no_bias():
    errors = []
    for seed in range(60):
        study = confounded(seed, 600, 1)
        rng = np.random.default_rng(seed)
        is_rare = study.x[:, 0] > 0
        known = both_arms(np.where(is_rare, 0.025, 0.5))
        y = 3 * is_rare + rng.standard_normal(600)
        arm = rng.binomial(1, known[:, 1])
        study = replace(study, x=study.x[:, :0], y=y, arm=arm, known_propensity=known)
        scores = RobustScores(study, np.zeros((600, 2)), known)
        errors.append(one_average(scores.stabilised(Adjuster.of(study, is_trial=True))).difference)
    values = [each.value for each in errors]
    assert abs(np.mean(values)) < 3 * np.std(values) / 60**0.5


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_people_who_were_followed_do_not_share_the_late_entrants_doubt():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 1000))
    columns = late_third(rng, a + 0.7, b)[0]
    people = pd.DataFrame({"late": columns["unreachable"], "b": b} | columns)
    formula = "Surv(y, status) ~ late + b | w"
    res = quick(people, formula, horizon=1)
    alone = quick(people, formula, horizon=1, subset=~people["late"])
    assert res.subgroups("late").frame["std_err"][0] == pytest.approx(alone.bse["ATE"], rel=0.1)
    everyone = res.subgroups(np.zeros(1000)).frame["std_err"].item()
    assert everyone == pytest.approx(res.bse["ATE"])
