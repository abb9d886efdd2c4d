"""Strata, units within them, and domains."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.designs import survey
from cmcstats import CMC, CMCError
from cmcstats.data.sampling import Sampling, Strata
from tests.conftest import assert_same, quick
from tests.simulated import Analysis, assert_size, study_of

DESIGN = {"weights": "weight", "groups": "unit", "strata": "stratum"}


def by_the_book(people, rows, unit="unit"):
    """The weighted difference, with the variance of sampling units with replacement."""
    z, difference = pd.Series(0.0, people.index), 0
    for sign, arm in (1, people["w"]), (-1, ~people["w"]):
        part = people[rows & arm]
        mean = np.average(part["y"], weights=part["weight"])
        z[part.index] = sign * part["weight"] * (part["y"] - mean) / part["weight"].sum()
        difference += sign * mean
    totals = z.groupby([people["stratum"], people[unit]]).sum().groupby("stratum")
    variances = totals.apply(lambda t: len(t) * t.var() if len(t) > 1 else t.iloc[0] ** 2)
    return difference, variances.sum() ** 0.5


@pytest.fixture
def people():
    return survey(np.random.default_rng(0))[0]


@pytest.mark.parametrize("case", ["whole", "domain", "emptied", "lost", "lone", "no units"])
def test_the_standard_error_and_its_degrees_of_freedom(people, case):
    rows, df, design = pd.Series(True, people.index), 15, dict(DESIGN)
    a_unit = (people["stratum"] == 3) & (people["unit"] == 1)
    if case == "lone":
        people, rows, df = people[~a_unit], rows[~a_unit], 14
    if case in ("domain", "emptied", "no units"):
        rows = design["subset"] = ~a_unit if case == "emptied" else people["older"]
    if case == "lost":
        people, rows = people.assign(y=people["y"].mask(a_unit)), ~a_unit
    if case == "no units":
        people, design["groups"] = people.assign(unit=people.index), None
    res = quick(people, "y ~ 1 | w", **design)
    difference, error = by_the_book(people, rows)
    assert (res.params["ATE"], res.bse["ATE"]) == pytest.approx((difference, error), rel=1e-5)
    if case != "no units":
        assert res.conf_int()[1]["ATE"] == pytest.approx(
            difference + stats.t.isf(0.025, df) * error
        )
        assert f"({df} degrees of freedom)" in res.methods_text()
    assert ("grand mean" in res.methods_text()) == (case == "lone")


def test_units_may_be_numbered_within_strata_or_throughout(people):
    renumbered = people.assign(unit=10 * people["stratum"] + people["unit"]).sample(
        frac=1, random_state=0
    )
    first, second = (quick(each, "y ~ a | w", **DESIGN) for each in (people, renumbered))
    np.testing.assert_allclose(first.bse, second.bse)
    assert_same(
        first, quick(people, "y ~ a | w", **DESIGN | {"strata": people["stratum"].astype(str)})
    )


def test_a_subgroup_is_a_domain(people):
    row = quick(people, "y ~ 1 | w", **DESIGN).subgroups("older").frame.iloc[1]
    expected = by_the_book(people, people["older"])
    assert (row["estimate"], row["std_err"]) == pytest.approx(expected, rel=1e-5)


def test_the_errors_are_those_of_repeated_surveys():
    runs = 1000
    strata = Strata(of_units=np.arange(30) // 2, sizes=np.full(15, 2))
    effects = []
    pvalues = []
    for seed in range(runs):
        people = survey(np.random.default_rng(seed), per_unit=10)[0]
        sampling = Sampling(300, people["weight"].to_numpy(), np.arange(300) // 10, strata, 30)
        study = study_of(np.empty((300, 0)), people["y"], people["w"], 0.5, sampling)
        analysis = Analysis.of(study)
        effects.append(analysis.average().difference)
        pvalues.append(analysis.subgroups(people["older"].to_numpy())[1])
    spread = np.std([effect.value for effect in effects])
    errors = np.array([effect.std_err for effect in effects])
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(spread, rel=3 / np.sqrt(2 * runs))
    assert_size(pvalues)
    assert quick(people, "y ~ 1 | w", **DESIGN).bse["ATE"] == pytest.approx(errors[-1])
    units = 10 * people["stratum"] + people["unit"]
    unstratified = quick(people, "y ~ 1 | w", weights="weight", groups=units)
    assert unstratified.bse["ATE"] > 1.1 * errors.mean()


def test_swapped_units_and_strata_are_refused(people):
    with pytest.raises(CMCError, match="Each stratum has one unit"):
        quick(people, "y ~ a | w", groups="stratum", strata=10 * people["stratum"] + people["unit"])


def clinics(seed, *, is_randomised):
    """Thirty clinics, each with people in four age bands."""
    rng = np.random.default_rng(seed)
    clinic = np.arange(30).repeat(40)
    y = rng.standard_normal(30)[clinic] + rng.standard_normal(1200)
    w = clinic % 2 if is_randomised else rng.integers(2, size=1200)
    return pd.DataFrame({"clinic": clinic, "band": rng.integers(4, size=1200), "w": w, "y": y})


@pytest.mark.parametrize("is_randomised", [False, True])
def test_clinics_that_cross_strata_are_refused(is_randomised):
    people = clinics(0, is_randomised=is_randomised)
    with pytest.raises(CMCError, match=r"'clinic' occur in several strata of 'band'"):
        CMC.from_formula("y ~ 1 | w", people, groups="clinic", strata="band")


@pytest.mark.parametrize("n_strata", [2, 3, 15])
def test_units_that_are_numbered_within_strata_are_not(n_strata):
    for seed in range(10):
        people = clinics(seed, is_randomised=n_strata == 15)
        people["stratum"], people["unit"] = np.divmod(people["clinic"], 30 // n_strata)
        model = CMC.from_formula("y ~ 1 | w", people, groups="unit", strata="stratum")
        assert model._cohort.study.sampling.df == 30 - n_strata
