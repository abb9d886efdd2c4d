"""One person's page."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cmcstats import OverlapWarning, datasets
from tests.conftest import quick

PERSON = {"age": 55, "site": "East"}


def words(page):
    return " ".join(str(page).split())


def test_an_event_is_told_in_hundreds_and_drawn_so(binary_fit):
    page, row = (
        binary_fit.explain(PERSON, "lower"),
        binary_fit.get_prediction(PERSON).summary_frame().iloc[0],
    )
    counts = [round(100 * row[f"risk_{arm}"]) for arm in ("control", "treated")]
    assert all(f"{count} in 100" in words(page) for count in counts)
    drawn = [
        (dots.get_facecolors()[:, 0] != dots.get_facecolors()[-1, 0]).sum()
        for dots in page.plot().axes[0].collections
    ]
    assert drawn == counts
    assert page.frame["estimate"][["nnt", "p_worse"]].tolist() == pytest.approx(
        [1 / row["mean"], row["p_positive"]]
    )
    assert page.frame.loc["p_better", "lower"] == 0
    assert "number needed to harm" in words(page)
    assert "number needed to treat" in words(binary_fit.explain(PERSON, "higher"))
    assert "better" not in words(binary_fit.explain(PERSON))
    ends = 1 / binary_fit.get_prediction(PERSON).conf_int().iloc[0]
    np.testing.assert_allclose(page.frame.loc["nnt"][1:], sorted(ends))
    risk = row["risk_control"]
    assert page.frame["estimate"]["p_inactive"] == pytest.approx(risk * (1 - risk))
    assert page.lead[:2] == [
        "A lower risk of y counts as better.",
        "Values entered. age: 55; site: East.",
    ]
    assert not [line for line in page.lead if "worse" in line]
    assert "<img" in page._repr_html_()
    assert not page.is_unusual


def test_a_measurement_gives_the_predictions_own_numbers(clean):
    page, prediction = clean.explain(7, "higher"), clean.get_prediction()
    assert page.frame["estimate"]["difference"] == pytest.approx(prediction.mean()[7])
    assert page.frame["estimate"]["p_better"] == pytest.approx(prediction.prob_above(0)[7])
    np.testing.assert_allclose(page.frame.loc["p_better"][1:], prediction.prob_bounds().loc[7])
    assert page.frame["estimate"]["p_inactive"] == pytest.approx(0.5, abs=0.01)
    ends = clean.get_prediction(which="treated").interval(0.2).loc[7]
    assert page.frame.loc["treated", ["lower", "upper"]].tolist() == pytest.approx(ends.tolist())


@pytest.mark.parametrize(("level", "log_odds_ratio"), [(-4, -0.5), (-3, -2.5), (0, 0), (3, 0.6)])
def test_every_page_has_one_denominator_and_figures_that_subtract(level, log_odds_ratio):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"x": rng.standard_normal(6000), "w": rng.integers(2, size=6000)})
    risks = expit(level + 1.5 * people["x"] + log_odds_ratio * people["w"])
    res = quick(people.assign(y=rng.random(6000) < risks), "y ~ x | w")
    for x in np.linspace(-2.5, 2.5, 11):
        page = res.explain({"x": x}, "lower")
        text = words(page).replace(",", "").replace("under 1", "0")
        text = text.split("For the analyst")[0]
        [total] = map(int, set(re.findall(r"\d (?:more |fewer )?in (10+)\b", text)))
        text = text.replace(f"over {total - 1} ", f"{total} ")
        control, treated = map(int, re.findall(rf"(\d+) in {total} with", text)[:2])
        text = text.replace("about the same", "0 more")
        told = re.findall(r"(\d+) (more|fewer)", text)[:3]
        change, low, high = (int(n) * (1 if side == "more" else -1) for n, side in told)
        assert change == treated - control
        assert -control <= low <= change <= high <= total - control
        assert not page.frame["lower"]["nnt"] * page.frame["estimate"].iloc[:2].max() < 1 - 1e-9


def test_amounts_are_told_in_their_own_words_and_within_their_limits(df):
    grade = pd.cut(df["y"], [0, 6, 8, 99], labels=["mild", "moderate", "severe"])
    text = words(quick(df.assign(y=grade)).explain(PERSON))
    assert 'At least eight in ten of them lie from "mild" to "moderate"' in text
    cost = np.random.default_rng(0).lognormal(7, 1, len(df)) * (1 - df["w"])
    text = words(quick(df.assign(y=cost)).explain(PERSON))
    [(control, furthest)] = re.findall(r"y is (\d+) with.*anything from (\d+) lower", text)
    assert int(furthest) <= int(control)
    assert "and at 0 with the second" in text


def test_the_page_says_when_the_whole_study_is_clear_though_one_person_is_not():
    rng = np.random.default_rng(1)
    people = pd.DataFrame({"x": rng.standard_normal(2000), "w": rng.integers(2, size=2000)})
    res = quick(people.assign(y=0.2 * people["w"] + rng.standard_normal(2000)), "y ~ x | w")
    text = words(res.explain({"x": 3.0}))
    assert "the average is clearly higher with w = 1. For people just like this one the" in text


def test_no_clear_difference_gives_no_number_needed_to_treat(df):
    null = df.assign(y=np.random.default_rng(5).standard_normal(300), w=df.index % 2)
    page = quick(null.assign(y=null["y"] > 0)).explain(PERSON)
    assert page.frame.loc["nnt"].isna().all()
    assert "no clear difference" in words(page)
    assert "number needed" not in words(page)


def test_someone_unlike_those_studied_is_told_first(df, clean):
    with pytest.warns(OverlapWarning):
        page = clean.explain(PERSON | {"age": 15})
    assert "unlike those studied" in page.lead[0]
    assert "value of age" in page.lead[0]
    years = df["age"] - 18 + np.random.default_rng(0).integers(3, size=300)
    res = quick(df.assign(years=years), "y ~ age + years | w")
    assert "such a mix" in res.explain({"age": 35, "years": 50}).lead[0]
    assert not res.explain({"age": 35, "years": 18}).is_unusual


def test_a_censored_time_gets_the_two_curves():
    people = datasets.simulate("cui_2", 600)
    res = quick(people, "Surv(time, status) ~ x0 + x1 | w", horizon=1, propensity=None)
    page = res.explain(people.head(1), "lower")
    ends = pd.Series([line.get_ydata()[-1] for line in page.plot().axes[0].lines])
    np.testing.assert_allclose(ends / 100, page.frame["estimate"][:2])
    on_time = res.with_scale("time")
    assert "average" in words(on_time.explain(0))
    for report in on_time.explain(0, "lower"), on_time.policy("lower"):
        assert "Less time free of status counts as better" in " ".join(report.lead[:2])


def test_the_page_names_the_arm_that_it_speaks_of(df):
    page = quick(df, treated=0, control=1, labels={"w": "Surgery"}).explain(PERSON, "higher")
    assert "lower with no surgery" in words(page)
    assert "with treatment" not in words(page)


def test_with_modifiers_the_page_says_who_counts_as_alike(df, clean):
    page = quick(df, learner="X", modifiers="age").explain(PERSON)
    assert "alike in age alone" in words(page)
    assert "alike in" not in words(clean.explain(PERSON))


def test_competing_events_are_named_wherever_people_decide():
    people = datasets.simulate("cui_2", 600)
    people["status"] *= 1 + (people.index % 3 == 0)
    options = {"event": 1, "horizon": 1, "labels": {"status": "Death", "time": "Follow-up (years)"}}
    res = quick(people, "Surv(time, status) ~ x0 | w", **options)
    assert "risk of death by 1 years" in words(res.summary())
    for fit in (res, res.with_scale("time")):
        for report in (fit.explain(0, "lower"), fit.policy("lower"), fit.subgroups(["x0"])):
            assert "A competing event (" in words(report)
    assert re.search(r"\d years (longer|shorter)", words(res.with_scale("time").explain(0)))


def test_no_number_needed_to_treat_contradicts_the_average():
    rng, w = np.random.default_rng(0), np.arange(3000) % 2
    # Most people's cost falls, but a tenth's soars.
    y = rng.normal(100, 3, 3000) + w * np.where(rng.random(3000) < 0.1, 300, -10)
    res = quick(pd.DataFrame({"y": y, "w": w}), "y ~ 1 | w")
    page = res.explain(0, "lower")
    assert page.frame["lower"]["difference"] > 0
    assert page.frame["estimate"]["p_better"] > 0.7
    assert np.isnan(page.frame["estimate"]["nnt"])
    assert "as many or more end up lower" in words(page)
