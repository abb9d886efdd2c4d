"""One event, fitted as binary, on a grid of cells and as an uncensored time, has one answer."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.conftest import fit_once

HEADS = ["binary", "cells", "hazard"]
PAIRS = list(combinations(HEADS, 2))
N_PEOPLE = 3000


def cohort(seed):
    """Treatment lowers the hazard where `b` is low. The event counts if it came by time 1."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-1.5, 1.5, (2, N_PEOPLE))
    w = rng.random(N_PEOPLE) < expit(0.5 * a)
    control = np.exp(0.7 * a - 0.7)
    treated = control * np.exp(0.6 * b - 0.4)
    time = rng.exponential(1 / np.where(w, treated, control))
    people = pd.DataFrame({"a": a, "b": b, "w": w, "time": time, "event": time <= 1})
    return people.assign(control=1 - np.exp(-control), treated=1 - np.exp(-treated))


@pytest.fixture(scope="module")
def fits():
    people = cohort(0)
    # Two values would be read as an event, so one person's number falls just short of 1.
    number = people["event"].astype(float)
    number[number.idxmax()] = 0.999
    return {
        "binary": fit_once("event ~ a + b | w", people, folds=5),
        "cells": fit_once("number ~ a + b | w", people.assign(number=number), folds=5),
        "hazard": fit_once(
            "Surv(time, status) ~ a + b | w", people.assign(status=1), horizon=1, folds=5
        ),
    }


def distance(first, second):
    return np.sqrt(np.mean((first - second) ** 2))


def test_each_fit_has_its_own_head(fits):
    texts = {head: " ".join(str(res.summary()).split()) for head, res in fits.items()}
    assert "(binary)" in texts["binary"]
    assert "learner, on a grid" in texts["cells"]
    assert "hazards on a grid" in texts["hazard"]


@pytest.mark.parametrize(("one", "other"), PAIRS)
def test_the_averages_agree(fits, one, other):
    first = fits[one]
    second = fits[other]
    # The data are the same, so only the folds and the models' errors differ.
    assert (np.abs(first.params - second.params) < first.bse / 4).all()
    np.testing.assert_allclose(first.bse, second.bse, rtol=0.03)
    gaps = first.means()["estimate"] - second.means()["estimate"]
    assert (gaps.abs() < first.means()["std_err"] / 4).all()


@pytest.mark.parametrize("is_new", [False, True], ids=["in the fit", "new"])
@pytest.mark.parametrize("arm", ["control", "treated"])
def test_peoples_risks_agree_and_are_the_true_ones(fits, arm, is_new):
    people = cohort(1 if is_new else 0)
    risks = {head: res.get_prediction(people, which=arm).mean() for head, res in fits.items()}
    # The sampling error of a risk near a half, from a model with ten coefficients in each arm.
    error = np.sqrt(0.25 * 10 / (N_PEOPLE / 2))
    for head in HEADS:
        assert distance(risks[head], people[arm]) < error < people[arm].std() / 4
    for one, other in PAIRS:
        assert distance(risks[one], risks[other]) < error


@pytest.mark.parametrize(("one", "other"), PAIRS)
def test_peoples_chances_of_harm_agree(fits, one, other):
    people = cohort(1)
    first = fits[one].get_prediction(people).prob_above(0.5)
    second = fits[other].get_prediction(people).prob_above(0.5)
    assert distance(first, second) < first.std() / 3
