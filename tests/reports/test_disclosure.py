"""Try to recover the report's masked counts."""

import re
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmcstats.display.small_cells import (
    Count,
    events_in_parts,
    is_small,
    parts_of_total,
    render,
    total_of,
)
from tests.conftest import make_cohort, quick
from tests.reports.test_paper import written

COUNTS = st.lists(st.integers(0, 6) | st.integers(0, 40), min_size=2, max_size=4)


def shown(counts):
    return [render(count, masked=True) for count in counts]


def neighbours(values):
    """Other counts with the same total, each within four of these."""
    for moves in product(range(-4, 5), repeat=len(values) - 1):
        other = np.add(values, [*moves, -sum(moves)])
        if other.min() >= 0:
            yield other.tolist()


@given(COUNTS)
def test_a_known_total_gives_no_small_part_away(values):
    printed = shown(parts_of_total(values))
    alike = [other for other in neighbours(values) if shown(parts_of_total(other)) == printed]
    for place in np.flatnonzero(list(map(is_small, values))):
        assert len({other[place] for other in alike}) > 1


@given(COUNTS)
def test_a_total_holds_its_parts_and_says_no_more(values):
    total = total_of(map(Count, values))
    low, high = total.shown
    assert low <= sum(values) <= high
    other = [5 - value if is_small(value) else value for value in values]
    assert shown([total]) == shown([total_of(map(Count, other))])


@given(st.lists(st.integers(5, 30), min_size=2, max_size=3))
def test_events_give_away_no_few_without_them(events):
    people = [Count(30)] * len(events)
    printed = shown(events_in_parts(events, people))
    possible = [other for other in neighbours(events) if max(other) <= 30]
    alike = [other for other in possible if shown(events_in_parts(other, people)) == printed]
    for place, count in enumerate(events):
        if is_small(count) or is_small(30 - count):
            assert len({other[place] for other in alike}) > 1


def planted(what, count, seed):
    """One cohort, in which only how many people have `what` differs."""
    people = make_cohort(300, seed).assign(w=np.arange(300) % 2)
    people["y"] = 1.0 * (people["y"] > 7)
    people["site"] = np.resize(["East", "East", "East", "East", "North", "North"], 300)
    # Treated people from the level that is masked beside theirs, or with no event; and controls.
    like = "site == 'North'" if what in ("a rare level", "gaps") else "site == 'East' and y == 0"
    few = people.query(f"w == 1 and {like}").index[:count]
    many = people.query("w == 0").index[:31]
    column, value = {
        "a rare level": ("site", "Island"),
        "gaps": ("site", None),
        "exclusions": ("age", np.nan),
        "loss": ("y", np.nan),
        "events": ("y", 1.0),
    }[what]
    if what == "events":
        people.loc[people["w"] == 1, "y"] = 0.0
    elif what != "exclusions":
        people.loc[many, column] = value
    if what == "exclusions":
        extra = people.loc[[*few, *many]].assign(age=np.nan).set_axis(range(-31 - count, 0))
        return people.reindex([*people.index, *extra.index]).fillna(extra)
    people.loc[few, column] = value
    return people


@pytest.mark.filterwarnings("ignore::cmcstats.CMCWarning")
@pytest.mark.parametrize("what", ["a rare level", "gaps", "exclusions", "loss", "events"])
def test_no_printed_count_or_share_tells_one_person_from_four(what, tmp_path, monkeypatch):
    monkeypatch.setattr("cmcstats.display.figures.as_png", lambda *given, **options: b"")
    missing = "impute" if what == "gaps" else "drop"
    found = []
    for count in 1, 4:
        res = quick(planted(what, count, len(what)), missing=missing, trial=True, propensity=None)
        paper, supplement = written(res, tmp_path, subgroups=["site"], prefer="lower")
        assert "<5" in paper
        # Whole numbers and the shares that follow them, in the parts that count people.
        counting = paper.split(" Results ")[1].split(" Main results ")[0]
        counting += paper.split("The outcome in each arm")[1].split("Adjusted")[0]
        counting += supplement.split("by subgroup")[1].split("Each p-value")[0]
        found.append(re.findall(r"(?<![\d.])\d+(?: \([\d.]+%\))?(?![\d.]*\.\d)", counting))
        if what == "events":
            assert not re.search(r"(risk of y was|As observed \S+) [\d.]+%", paper + supplement)
    assert found[0] == found[1]
