"""How `Surv(time, status)` is read, and what is refused."""

import re

import numpy as np
import pandas as pd
import pytest

from cmcstats import CMC, CMCError, MissingDataWarning, conformal_meta, datasets
from tests.conftest import fit_once, quick

FORMULA = "Surv(time, status) ~ x0 + x1 | w"
PEOPLE = datasets.simulate("cui_1", 400)[["time", "status", "x0", "x1", "w"]]
CAUSES = PEOPLE["status"] * (1 + (PEOPLE.index % 3 == 0))


def read(data=PEOPLE, formula=FORMULA, **options):
    """The times and kinds of end, in the order of the rows."""
    model = CMC.from_formula(formula, data, **{"horizon": 1} | options)
    return model._as_given(model._cohort.study.follow_up)


@pytest.mark.parametrize(
    ("levels", "options"),
    [
        ([False, True], {}),
        (["No", "Yes"], {}),
        (["0", "1.0"], {}),
        ([1, 2], {"event": 2}),
        ([1, 2], {"censored": 1}),
        ([1, 0], {"event": 0}),
        ([1, 0], {"censored": 1}),
        (["alive", "dead"], {"event": "dead"}),
    ],
    ids=str,
)
def test_codings_of_the_status_agree(levels, options):
    recoded = PEOPLE.assign(status=np.array(levels)[PEOPLE["status"]])
    np.testing.assert_array_equal(read(recoded, **options), PEOPLE[["time", "status"]])


@pytest.mark.parametrize(
    "outcome",
    ["Surv(time, event=status)", "Surv(`time`, status == 1)", "Surv(2 * time / 2, status)"],
)
def test_ways_to_write_it_agree(outcome):
    np.testing.assert_array_equal(read(formula=f"{outcome} ~ . | w"), read())


def test_other_levels_are_competing_events():
    words = CAUSES.map({0: "alive", 1: "cancer", 2: "other"})
    words = words.mask((words == "alive") & (PEOPLE["x0"] > 0.5), "lost")
    for status, options in (
        (CAUSES, {"event": 1}),
        (words, {"event": "cancer", "censored": ["alive", "lost"]}),
    ):
        np.testing.assert_array_equal(read(PEOPLE.assign(status=status), **options)[:, 1], CAUSES)
    uncensored = PEOPLE.assign(status=CAUSES.clip(1))
    for none in (0, []):
        assert set(read(uncensored, event=1, censored=none)[:, 1]) == {1, 2}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"horizon": None}, r"needs horizon=.* about 0\.\d+, 0\.\d+, 0\.\d+; the longest"),
        ({}, {"horizon": -1}, "horizon=-1 is not valid"),
        ({}, {"horizon": "5y"}, "is not valid"),
        ({}, {"horizon": 1e-4}, "Nobody had the event by"),
        ({}, {"scale": "hazard"}, "scale="),
        ({}, {"limits": (0, 1)}, "limits= is for numbers"),
        ({}, {"folds": "split"}, "need every outcome to be known"),
        ({"time": PEOPLE["time"] - 0.05}, {}, "negative time in 'time'"),
        ({"time": pd.date_range("2020", periods=400)}, {}, "holds dates"),
        ({"time": pd.date_range("2020", periods=400).astype(str)}, {}, "dates"),
        ({"time": pd.to_timedelta(PEOPLE["time"], "D")}, {}, "holds dates or times"),
        ({"time": PEOPLE["time"].mask(PEOPLE.index < 9, 999)}, {}, "code for a missing"),
        ({"status": PEOPLE["status"] + 1}, {}, "Say which is the event with event="),
        ({"status": PEOPLE["status"].map({0: "alive", 1: "dead"})}, {}, "with event="),
        ({"status": 0}, {}, "Nobody had the event"),
        ({"status": CAUSES}, {}, "with event="),
        ({"status": CAUSES + 1}, {"event": 2}, "with censored="),
        ({"status": CAUSES}, {"event": 0}, "cannot be the censored level"),
        ({"status": CAUSES}, {"event": 1, "censored": 5}, "censored=5 is not among"),
        ({"status": CAUSES.replace(2, 9)}, {"event": 1}, "'9' looks like a missing value"),
        ({"status": CAUSES.map({0: "No", 1: "Yes", 2: "Unknown"})}, {"event": "Yes"}, "missing"),
        ({"status": CAUSES}, {"event": 1, "censored": 2}, "leaves out 0"),
        ({"time": PEOPLE["time"].where(PEOPLE["status"] == 1)}, {}, "status = 0 have no 'time'"),
        ({"x1": PEOPLE["time"] * 12}, {}, "follows exactly from 'x1'"),
        ({"x1": 1 - PEOPLE["status"]}, {}, "follows exactly from 'x1'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_refused(columns, options, message):
    with pytest.raises(CMCError, match=message):
        read(PEOPLE.assign(**columns), **options)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Surv(x0, time, status) ~ x1 | w", "a start and a stop time"),
        ("Surv(time) ~ x1 | w", r"should be Surv\(time, status\)"),
        ("Surv(time, status, type='left') ~ x1 | w", "with nothing else"),
        ("Surv(status, time) ~ x1 | w", "The time comes first"),
        ("Surv(time, status) ~ x1 + status | w", "two parts of the formula"),
        ("time ~ x1 | w", "horizon= is for a censored time"),
    ],
)
def test_formulas_that_are_refused(formula, message):
    with pytest.raises(CMCError, match=message):
        read(formula=formula)


def test_a_competing_event_stays_one_where_nobody_in_the_fit_is_censored():
    ended = CAUSES > 0
    np.testing.assert_array_equal(
        read(PEOPLE.assign(status=CAUSES), event=1, subset=ended)[:, 1], CAUSES[ended]
    )
    words = PEOPLE.assign(status=pd.Categorical.from_codes(CAUSES, ["alive", "relapse", "death"]))
    with pytest.raises(CMCError, match=r"Nobody in the fit has 'alive'. Say which means no event"):
        read(words[ended], event="relapse")
    kinds = read(words[ended], event="relapse", censored="alive")[:, 1]
    np.testing.assert_array_equal(kinds, CAUSES[ended])


def test_interval_methods_refuse_it():
    with pytest.raises(CMCError, match=r"use cmc\(\)"):
        conformal_meta(FORMULA, PEOPLE, horizon=1)


def test_the_longest_horizon_that_is_named_works():
    people = PEOPLE.assign(time=PEOPLE["time"].clip(upper=0.3 + 0.1 * PEOPLE["x0"]))
    people["status"] *= people["time"] == PEOPLE["time"]
    with pytest.raises(CMCError, match=r"too long: the \w+ arm .* 0 people") as refusal:
        read(people)
    longest = float(re.search(r"works is ([\d.]+\d)", str(refusal.value))[1])
    assert 0.38 < longest < 0.4
    assert len(read(people, horizon=longest)) == 400
    with pytest.raises(CMCError, match="too long"):
        read(people, horizon=longest * 1.001)


def test_a_horizon_may_outlast_nearly_everyone():
    people = datasets.simulate("cui_3", 600)
    assert (people.query("w == 0")["time"] >= 15).sum() < 5
    assert len(read(people, horizon=15)) == 600


def test_missing_times_and_statuses_are_lost_and_get_no_conditioning():
    gaps = PEOPLE.assign(
        time=PEOPLE["time"].mask(PEOPLE.index == 0), status=PEOPLE["status"].mask(PEOPLE.index == 1)
    )
    res = quick(gaps, FORMULA, horizon=1, propensity=None)
    assert (res.nobs, res.predict().count()) == (len(PEOPLE) - 2, len(PEOPLE))
    with pytest.warns(MissingDataWarning, match="2 of 3 rows"):
        assert list(res.get_prediction(gaps[:3], observed=True).mean().isna()) == [1, 1, 0]


@pytest.mark.parametrize("rounded", [False, True])
def test_units_and_the_order_of_rows_change_nothing(rounded):
    days = PEOPLE.assign(time=(100 * PEOPLE["time"]).round(0 if rounded else 9))
    years = days.assign(time=days["time"] / 365.25).sample(frac=1, random_state=0)
    first, second = (
        fit_once(FORMULA, d, horizon=h, folds=2) for d, h in ((days, 90), (years, 90 / 365.25))
    )
    np.testing.assert_allclose(first.predict(), second.predict()[days.index], atol=1e-6)
    np.testing.assert_allclose(first.conf_int(), second.conf_int(), atol=1e-6)
    in_days, in_years = (res.with_scale("time").interval(alpha=0.3) for res in (first, second))
    np.testing.assert_allclose(in_days, 365.25 * in_years.loc[days.index], atol=1e-3)


@pytest.mark.parametrize("name", ["CNSR", "cens", "os_censored", "PFSCNSR", "alive"])
def test_a_status_named_for_censoring_must_be_explained(name):
    people = PEOPLE.assign(**{name: 1 - PEOPLE["status"]})
    formula = f"Surv(time, {name}) ~ x0 | w"
    with pytest.raises(CMCError, match=f"'{name}'.*event=.*censored="):
        read(people, formula)
    for options in ({"event": 0}, {"censored": 1}):
        np.testing.assert_array_equal(read(people, formula, **options), read())
    np.testing.assert_array_equal(read(people, f"Surv(time, 1 - {name}) ~ x0 | w"), read())
    as_in_actg = PEOPLE.rename(columns={"status": name})
    np.testing.assert_array_equal(read(as_in_actg, formula, event=1), read())


@pytest.mark.parametrize("name", ["census_death", "licensed"])
def test_other_names_need_nothing(name):
    people = PEOPLE.rename(columns={"status": name})
    np.testing.assert_array_equal(read(people, f"Surv(time, {name}) ~ x0 | w"), read())


def test_reasons_for_censoring_are_no_competing_events():
    people = PEOPLE.assign(CNSR=(1 - PEOPLE["status"]) * (1 + PEOPLE.index % 2))
    formula = "Surv(time, CNSR) ~ x0 | w"
    with pytest.raises(CMCError, match=r"'2' would count as a competing.*List it in censored="):
        read(people, formula, event=0, censored=1)
    np.testing.assert_array_equal(read(people, formula, event=0, censored=[1, 2]), read())


def test_sas_zero_may_be_the_event():
    people = PEOPLE.assign(status=np.where(PEOPLE["status"], 16.0**-65, 1))
    np.testing.assert_array_equal(read(people, event=0), read())


@pytest.mark.parametrize(("end", "horizon"), [(96, 96), (96, 48), (88, 88)])
def test_follow_up_may_end_at_a_number_like_a_code(end, horizon):
    weeks = np.resize([4, 8, 12, 24, 36, 48, end, end, end], 400)
    people = PEOPLE.assign(time=weeks, status=(weeks < end) & (PEOPLE["status"] == 1))
    np.testing.assert_array_equal(read(people, horizon=horizon)[:, 0], weeks)


def test_names_with_dots_work_inside_terms():
    people = PEOPLE.rename(columns={"time": "os.time", "status": "os.event", "x0": "bp.sys"})
    formula = "Surv(os.time, os.event == 1) ~ np.exp(bp.sys) + I(bp.sys.clip(0.2)) | w"
    np.testing.assert_array_equal(read(people, formula), read())


@pytest.mark.parametrize(
    "stored",
    [
        lambda dates: dates,
        lambda dates: dates.dt.date,
        lambda dates: dates.dt.tz_localize("UTC"),
        lambda dates: dates.astype("date32[pyarrow]"),
    ],
)
def test_a_time_may_be_computed_from_dates(stored):
    days = np.ceil(100 * PEOPLE["time"]).mask(PEOPLE.index == 0)
    start = pd.Series(pd.date_range("2020", periods=400))
    people = PEOPLE.assign(start=stored(start), end=stored(start + pd.to_timedelta(days, "D")))
    formula = "Surv((end - start).dt.days, status) ~ x0 | w"
    expected = read(PEOPLE.assign(time=days), horizon=90)
    np.testing.assert_array_equal(read(people, formula, horizon=90), expected)
    cohort = CMC.from_formula(formula, people, horizon=90)._cohort
    new = cohort.reader.read(people[1:], cohort.study.outcome, observed=True)
    np.testing.assert_array_equal(new.study.follow_up[:, 0], days[1:])
    with pytest.raises(CMCError, match=r"Make it a number, as in \(end - start\)\.dt\.days"):
        read(people, "Surv(end - start, status) ~ x0 | w")
    with pytest.raises(CMCError, match=r"pandas\.to_datetime"):
        read(people.assign(start=start.astype(str)), formula)
