"""A trial stays randomised only within a subset that the treatment did not choose."""

import numpy as np
import pandas as pd
import pytest

from cmcstats import CMC, CMCError


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=1200), "y": rng.normal(size=1200)}
    return pd.DataFrame(columns).assign(w=rng.integers(2, size=1200), site=np.arange(1200) // 40)


def n_used(people, subset, treatment="w", **options):
    options = {"trial": True, "subset": subset} | options
    return len(CMC.from_formula(f"y ~ x | {treatment}", people, **options).endog)


@pytest.mark.parametrize("treatment", ["w", "I(w > 0)"])
@pytest.mark.parametrize("options", [{}, {"groups": "site"}])
def test_a_per_protocol_subset_is_no_trial(people, treatment, options):
    adhered = (people["w"] == 0) | (people.index % 5 > 1)
    with pytest.raises(CMCError, match=r"subset= keeps (\d+) of \1 people.*not randomised"):
        n_used(people, adhered, treatment, **options)
    assert n_used(people, adhered, treatment, trial=False, **options) == adhered.sum()


@pytest.mark.parametrize("cut", [-2, 0, 1.5])
def test_a_subset_by_a_baseline_covariate_is_a_trial(people, cut):
    assert n_used(people, people["x"] > cut) == (people["x"] > cut).sum()


def test_randomised_clusters_may_fall_unevenly(people):
    people["w"] = people["site"] % 2
    urban = people["site"].isin([0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 1, 3, 5, 7, 9])
    assert n_used(people, urban, groups="site") == urban.sum()
    with pytest.raises(CMCError, match="not randomised"):
        n_used(people, (people["w"] == 0) | (people.index % 5 > 1), groups="site")


def test_a_subset_may_drop_a_whole_arm(people):
    people["arm"] = np.resize(["both", "drug", "placebo"], 1200)
    two = people["arm"] != "both"
    assert n_used(people, two, "arm", treated="drug") == 800
    assert n_used(people, two, "I(arm == 'drug')") == 800


def test_a_stratum_may_have_its_own_allocation(people):
    late = people["site"] >= 15
    people["chance"] = np.where(late, 0.8, 0.5)
    people["w"] = np.random.default_rng(1).random(1200) < people["chance"]
    assert n_used(people, late, propensity="chance") == 600
    with pytest.raises(CMCError, match="cut the data first"):
        n_used(people, late)
    assert n_used(people[late], None) == 600


def test_a_known_allocation_does_not_excuse_a_per_protocol_subset(people):
    with pytest.raises(CMCError, match="not randomised"):
        n_used(people, (people["w"] == 0) | (people.index % 6 > 0), propensity=0.5)
