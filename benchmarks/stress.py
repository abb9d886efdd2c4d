"""Awkward kinds of data. The defaults were tuned on `TUNED`, and never on `UNSEEN`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.cases import ALPHA, Case


def _normal(mean, x, rng):
    return mean + rng.standard_normal(mean.shape)


@dataclass(frozen=True)
class Setup:
    """Functions of `x`, which has a row for each standard normal covariate.

    `outcome` draws from an arm's index. `sites` adds a category with that many random levels.
    """

    baseline: Callable = lambda x: x[0] + np.sin(2 * x[1]) + 0.5 * x[2] * x[3]
    effect: Callable = lambda x: 1 + 0.8 * np.tanh(x[0] + x[4])
    propensity: Callable = lambda x: expit(0.6 * x[0] - 0.4 * x[2])
    outcome: Callable = _normal
    n_covariates: int = 8
    n_train: int = 2500
    sites: int = 0


TUNED = {
    "skewed": Setup(outcome=lambda m, x, rng: m + rng.exponential(1.2, m.shape) - 1.2),
    "heavy tails": Setup(outcome=lambda m, x, rng: m + 0.7 * rng.standard_t(3, m.shape)),
    "varying noise": Setup(outcome=lambda m, x, rng: rng.normal(m, np.exp(0.5 * x[1]))),
    "rare treatment": Setup(propensity=lambda x: expit(0.5 * x[0] - 3)),
    "poor overlap": Setup(propensity=lambda x: expit(2.5 * x[0])),
    "100 useless covariates": Setup(n_covariates=105),
    "step effect": Setup(effect=lambda x: 2.0 * (x[0] > 0.5) - 1.5 * (x[1] < -0.3) * (x[2] > 0)),
    "200 rows": Setup(n_train=200),
}
UNSEEN = {
    "tied counts": Setup(
        baseline=lambda x: 1 + 0.4 * x[0] - 0.3 * np.abs(x[1]),
        effect=lambda x: 0.3 + 0.2 * x[2],
        outcome=lambda m, x, rng: rng.poisson(np.exp(m)),
    ),
    "zero-inflated costs": Setup(
        baseline=lambda x: 0.4 * x[0] + 0.3 * (x[1] > 0),
        effect=lambda x: 0.4 - 0.2 * x[3],
        outcome=lambda m, x, rng: (rng.random(m.shape) < expit(x[2] + m)) * rng.gamma(2, np.exp(m)),
    ),
    "60 categories": Setup(sites=60),
    "noise in two steps": Setup(
        baseline=lambda x: 2 * np.sin(x[0] * x[1]) + np.abs(x[2]),
        effect=lambda x: np.maximum(x[3], x[4]),
        outcome=lambda m, x, rng: rng.laplace(m, 0.4 + 0.6 * (x[5] > 0) + 0.6 * (x[0] > 1)),
    ),
    "ratings from 0 to 10": Setup(
        baseline=lambda x: 5 + 1.5 * x[0] - x[1] * (x[2] > 0),
        effect=lambda x: -1 - 0.5 * x[0],
        outcome=lambda m, x, rng: rng.normal(m, 1.8).round().clip(0, 10),
    ),
}
_ORACLE_DRAWS = 1000


def stress(name, seed, n_test=2500):
    """The test people also have `noise`, the standard deviation of their effect."""
    setup, rng = (TUNED | UNSEEN)[name], np.random.default_rng(seed)
    n = setup.n_train + n_test
    x = rng.standard_normal((setup.n_covariates, n))
    people = pd.DataFrame(x.T).add_prefix("x")
    control = setup.baseline(x)
    if setup.sites:
        site = (setup.sites * rng.random(n) ** 2).astype(int)
        people["site"] = [f"site {number}" for number in site]
        control = control + rng.standard_normal(setup.sites)[site]
    covariates = list(people)
    y0, y1 = (
        setup.outcome(np.tile(index, (_ORACLE_DRAWS + 1, 1)), x, rng)
        for index in (control, control + setup.effect(x))
    )
    w, effects = rng.random(n) < setup.propensity(x), (y1 - y0)[1:]
    truth = {
        "w": w.astype(int),
        "y": np.where(w, y1[0], y0[0]),
        "ite": y1[0] - y0[0],
        "cate": effects.mean(axis=0),
        "noise": effects.std(axis=0),
        "oracle": np.ptp(np.quantile(effects, [ALPHA / 2, 1 - ALPHA / 2], axis=0), axis=0),
    }
    people = pd.concat([people, pd.DataFrame(truth)], axis=1)
    return Case(people[: setup.n_train], people[setup.n_train :], covariates)
