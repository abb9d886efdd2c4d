"""A fit's averages, for other people."""

import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

from cmcstats import CMCError, OverlapWarning
from tests.conftest import quick
from tests.sharing import cases as kinds
from tests.validation.cases import fitted, people

REGISTRY = people(800, 1)[["a", "b", "site"]].assign(b=lambda df: 0.8 * df["b"] + 0.6)


@cache
def confounded():
    return quick(people(600, 2, confounding=0.7), "y ~ a + b + hidden | w", propensity=None)


@cache
def for_registry():
    return fitted().with_population(REGISTRY)


@pytest.mark.parametrize("name", ["ATT", "ATC", "ATO"])
def test_a_named_population_gives_the_fits_own_row(name):
    res = confounded()
    own = res.average(name)
    other = res.with_population(name)
    assert other.params["ATE"] == pytest.approx(own["estimate"])
    assert other.bse["ATE"] == pytest.approx(own["std_err"])
    assert np.diff(other.means()["estimate"]) == pytest.approx(own["estimate"])


def test_balance_for_the_treated_has_their_means():
    cohort = people(600, 2, confounding=0.7)
    text = str(confounded().with_population("ATT").summary())
    assert "the treated" in text
    [line] = [line for line in text.splitlines() if line.startswith("hidden")]
    assert float(line.split()[-1]) == pytest.approx(
        cohort.query("w == 1")["hidden"].mean(), abs=0.01
    )


def test_a_registry_gets_its_own_effect_and_subgroups():
    other = for_registry()
    assert abs(other.params["ATE"] - (1 + REGISTRY["b"].mean())) < 3 * other.bse["ATE"]
    assert other.bse["ATE"] > fitted().bse["ATE"]
    frame = other.subgroups("site").frame
    truths = 1 + REGISTRY.groupby("site")["b"].mean().to_numpy()
    assert np.all(np.abs(frame["estimate"][:2] - truths) < 3 * frame["std_err"][:2])
    pd.testing.assert_series_equal(other.predict(REGISTRY), fitted().predict(REGISTRY))
    assert pickle.loads(pickle.dumps(other)).params.equals(other.params)


def test_a_group_that_the_target_lacks_has_no_effect():
    frame = fitted().with_population(REGISTRY[REGISTRY["site"] == "East"]).subgroups("site").frame
    assert frame["estimate"].isna().tolist() == [False, True]


def test_a_small_registry_adds_its_own_doubt():
    assert fitted().with_population(REGISTRY[:25]).bse["ATE"] > 0.8 * 0.8 / 25**0.5


def test_published_means_are_matched():
    other = fitted().with_population({"b": 0.5, "a": (0.2, 0.9), "site": {"East": 0.8}})
    assert abs(other.params["ATE"] - 1.5) < 3 * other.bse["ATE"]
    lines = {
        line.split("  ")[0]: line.split()[-1] for line in str(other.summary()).splitlines() if line
    }
    assert (lines["a"], lines["b"], lines["site: North"]) == ("0.20", "0.50", "20%")


def test_people_without_counterparts_are_counted():
    far = REGISTRY.assign(b=REGISTRY["b"].mask(REGISTRY.index < 40, 6.0))
    with pytest.warns(OverlapWarning) as caught:
        other = fitted().with_population(far)
    assert re.search(r"4\d of its 800 people have no counterparts", str(caught[-1].message))
    assert "have no counterparts" in " ".join(str(other.summary()).split())


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (REGISTRY.assign(b=REGISTRY["b"] + 8), "beyond the study's reach"),
        ({"b": 62}, "nobody's 'b' is as high as 62"),
        ({"b": 2.7, "a": 2.7}, "beyond the study's reach"),
        ({"bmi": 25}, "Add it to the formula"),
        ({"site": 0.4}, "Give each one's share"),
        ({"site": {"East": 40}}, "from 0 to 1"),
        ({}, "empty"),
        (REGISTRY[:3], "has 3 complete rows"),
        ("treated", "ATT"),
    ],
)
@pytest.mark.filterwarnings("ignore::cmcstats.CMCWarning")
def test_a_target_that_cannot_be_reached_is_refused(target, words):
    with pytest.raises(CMCError, match=words):
        fitted().with_population(target)


def test_analyses_of_the_studys_own_people_are_not_passed_off():
    with pytest.raises(AttributeError, match="call it on the original results"):
        for_registry().policy  # noqa: B018


@pytest.mark.filterwarnings("ignore::cmcstats.CMCWarning")
@pytest.mark.usefixtures("no_pictures")
def test_curves_and_the_report_are_for_the_population(tmp_path):
    res = kinds.fitted("censored")
    other = res.with_population({"a": -0.5})
    last = other.curves().frame.groupby("arm", sort=False)["estimate"].last()
    risks = other.means()["estimate"]
    np.testing.assert_allclose(last[:2], risks, atol=1e-9)
    assert np.abs(risks - res.means()["estimate"]).max() > 0.02
    assert other.with_scale("time").params["ATE"] != res.with_scale("time").params["ATE"]
    other.report(tmp_path / "other.html")
    assert "entropy balancing" in (tmp_path / "other.html").read_text()
