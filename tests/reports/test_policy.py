"""Rules for whom to treat."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.decisions import FORMULA, no_variation
from benchmarks.designs import three_arms
from cmcstats import CMCError, datasets
from cmcstats.learners.policy_tree import fit_tree
from tests.conftest import make_cohort, quick


def test_a_rule_gets_nearly_the_best_gain_and_knows_its_value(trial, default_fit):
    new, policy = trial[1], default_fit.policy("higher", threshold=0.5)
    picks, net = policy.recommend(new), new["cate"] - 0.5
    pd.testing.assert_series_equal(picks == 1, default_fit.predict(new) > 0.5, check_names=False)
    assert (picks * net).mean() > 0.95 * net.clip(0).mean()
    for blanket, truth in (
        ("nobody", (picks * net).mean()),
        ("everyone", ((picks - 1) * net).mean()),
    ):
        row = policy.gain.loc[blanket]
        assert 0 < row["ci_lower"] < row["estimate"]
        assert abs(row["estimate"] - truth) < 3 * row["std_err"]
    frame = policy.frame
    np.testing.assert_allclose(frame["estimate"][:2], default_fit.means()["estimate"])
    np.testing.assert_allclose(default_fit.scores.mean(), default_fit.means()["estimate"])
    assert frame.loc["observed", ["estimate", "share_treated"]].tolist() == pytest.approx(
        trial[0][["y", "w"]].mean()
    )
    gain = (
        frame["estimate"]["rule"]
        - frame["estimate"]["nobody"]
        - 0.5 * frame["share_treated"]["rule"]
    )
    assert policy.gain.loc["nobody", "estimate"] == pytest.approx(gain)
    assert policy.curve["estimate"].iloc[[0, -1]].tolist() == pytest.approx(
        [0, default_fit.params["ATE"] - 0.5]
    )
    assert "and beats one arm for all" in policy.lead[0]


def test_lower_is_higher_for_the_negated_outcome(df):
    first = quick(df).policy("higher", threshold=2)
    second = quick(df.assign(y=-df["y"])).policy("lower", threshold=2)
    np.testing.assert_allclose(first.gain, second.gain, atol=0.02)


def test_one_effect_for_all_gives_a_blanket_rule_and_says_so():
    people = no_variation(600, np.random.default_rng(0))
    res = quick(people.assign(y=people["y"] + people["w"]), FORMULA, propensity=None)
    for depth in None, 2:
        policy = res.policy("higher", max_depth=depth)
        assert policy.frame.loc["rule"].equals(policy.frame.loc["everyone"].rename("rule"))
        assert policy.gain["estimate"].tolist() == pytest.approx([res.params["ATE"], 0])
        assert "No rule was found that beats one arm" in str(policy)


def test_a_tree_is_in_the_users_own_columns_and_levels():
    people = make_cohort(3000).assign(arm=np.where(np.arange(3000) % 2, "drug", "none"))
    helped = (people["age"] > 60) & (people["site"] != "North")
    noise = np.random.default_rng(1).standard_normal(3000)
    people["y"] = (people["arm"] == "drug") * np.where(helped, -2, 1) + noise
    policy = quick(people, "y ~ np.log(age) + site | arm", treated="drug").policy(
        "lower", max_depth=2
    )
    assert ((policy.recommend() == "drug") == helped).mean() > 0.97
    [leaf] = [row[0] for row in policy.tables[0].rows if "drug" in row[1]]
    assert re.search("age is over (59|60|61)", leaf)
    assert "site is East or South" in leaf
    new = pd.DataFrame({"age": [70, 70, None], "site": ["East", "North", "East"]}, list("abc"))
    assert policy.recommend(new).fillna("?").to_dict() == {"a": "drug", "b": "none", "c": "?"}


def test_the_search_finds_the_best_tree_of_two_levels():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.integers(3, size=(900, 3)).astype(float), columns=list("abc"))
    gains = np.where((data["a"] > 0) == (data["c"] > 1), 1, -1) + rng.standard_normal(900)
    picks = fit_tree(data, set(), np.column_stack([0 * gains, gains]), 2).pick(data)
    splits = [data[name] <= cut for name in data for cut in (0, 1)]
    best = max(
        sum(
            max(gains[side & (split == yes)].sum(), 0)
            for side, split in ((top, left), (~top, right))
            for yes in (True, False)
        )
        for top, left, right in itertools.product(splits, repeat=3)
    )
    assert gains @ picks == pytest.approx(best)


def test_several_arms_are_picked_among():
    people = three_arms(3000, np.random.default_rng(0), randomised=True)
    arms = quick(people, "y ~ a + b | arm", control=0, trial=True, propensity=None)
    for depth in None, 1:
        policy = arms.policy("higher", max_depth=depth)
        assert (policy.recommend(people) == np.where(people["a"] > -1, 2, 1)).mean() > 0.9
        truth = np.maximum(1, 2 + people["a"]).mean() + (people["a"] + people["b"]).mean()
        assert abs(policy.frame["estimate"]["rule"] - truth) < 3 * policy.frame["std_err"]["rule"]
        assert list(policy.gain_by_arm.index) == [0, 1, 2]
        assert policy.frame["estimate"]["everyone"] == pytest.approx(arms.means()["estimate"][2])
    np.testing.assert_allclose(arms.scores.mean(), arms.means()["estimate"])


@pytest.mark.parametrize("kind", ["events", "counts", "censored", "survey", "split", "modifiers"])
def test_every_analysis_runs_for_every_outcome_and_design(kind):
    people = datasets.simulate("nie_wager_b", 600).assign(unit=np.arange(600) // 15)
    people["y"], people["site"] = (
        people["y"].mask(people.index < 20),
        np.where(people["x2"] > 0, "a", "b"),
    )
    outcome, options = {
        "events": ("I(y > 1)", {}),
        "counts": ("I(y.clip(0).round())", {}),
        "censored": ("Surv(np.exp(y / 2), I(x4 < 1))", {"horizon": 2}),
        "survey": (
            "y",
            {"groups": "unit", "strata": people["unit"] // 2, "missing": "multiple", "repeats": 2},
        ),
        "split": ("y", {"folds": "split"}),
        "modifiers": ("y", {"learner": "X", "modifiers": "x0"}),
    }[kind]
    if kind == "survey":
        people["x1"] = people["x1"].mask(people.index % 5 == 1)
    res = quick(people, f"{outcome} ~ x0 + x1 + site | w", **options)
    prefer = "lower" if kind == "censored" else "higher"
    reports = [res.policy(prefer), res.policy(prefer, max_depth=1), res.importance()]
    reports += [res.subgroups(["site", "x1"]), res.explain(30, prefer), res.sensitivity(0)]
    assert all(report.plot().axes and report.as_latex() for report in reports)
    assert res.plot_effect("x1").axes
    assert reports[0].gain["estimate"]["nobody"] > 0
    assert reports[2].frame.index[0] == "x0"
    bounds = reports[-1].confounding
    assert bounds.iloc[0, 3:].tolist() == pytest.approx(res.conf_int().loc["ATE"].tolist())
    assert bounds["lower"].is_monotonic_decreasing
    assert (res.interval(alpha=0.5, gamma=2)["upper"] >= res.interval(alpha=0.5)["upper"]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prefer": "less"}, "'lower', 'higher'"),
        ({"threshold": "2%"}, "a number"),
        ({"max_depth": 9}, "at most 4"),
    ],
)
def test_refusals(clean, arguments, message):
    with pytest.raises(CMCError, match=message):
        clean.policy(**{"prefer": "higher"} | arguments)


def test_a_tree_over_several_arms_names_only_those_that_it_gives():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"x": rng.standard_normal(900), "arm": np.resize([*"abc"], 900)})
    effect = people["arm"].map({"a": 0, "b": -3, "c": 0}) + 2 * people["x"] * (people["arm"] == "c")
    people["y"] = effect + rng.standard_normal(900)
    arms = quick(people, "y ~ x | arm", control="a", propensity=None, trial=True)
    rule = arms.policy("higher", max_depth=1)
    assert set(rule.recommend()) == {"a", "c"}
    assert re.search(r"gives c to \d+% and a to \d+% of people", rule.lead[0])
