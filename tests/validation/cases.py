"""Small models, and the people to judge them on."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from cmcstats import load
from tests.conftest import quick

TRIAL = {"trial": True, "repeats": 1}


def people(n, seed, level=0.0, slope=1.0, confounding=0.0):
    """The effect on `y` is 1 + `slope` times b."""
    rng = np.random.default_rng(seed)
    a, b, hidden = rng.standard_normal((3, n))
    w = 1 * (rng.random(n) < expit(confounding * (a + hidden)))
    effect = 1 + slope * b
    mean = level + a + confounding * hidden + w * effect
    frame = pd.DataFrame({"a": a, "b": b, "hidden": hidden, "w": w, "effect": effect})
    return frame.assign(
        site=rng.choice(["East", "North"], n),
        y=mean + rng.standard_normal(n),
        event=1 * (rng.random(n) < expit(mean - 1)),
    )


def through_file(fit):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        fit.save(path)
        return load(path)


@cache
def fitted(outcome="y"):
    return quick(people(1500, 0), f"{outcome} ~ a + b + site | w")


@cache
def saved(outcome="y"):
    return through_file(fitted(outcome))
