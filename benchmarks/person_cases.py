"""Effects that vary too much to ignore, and too little to be sure of.

The defaults were tuned on other seeds of `faint` and `by_risk`, and never on the plasmodes. Each
set-up gives covariates named x..., `w`, `y`, and each person's true means `m0` and `m1`.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from cmcstats import datasets

# How the effect varies, given the standardised covariates, the baseline and a generator.
_SHAPES = {
    "none": lambda z, baseline, slopes: np.zeros(len(z)),
    "one": lambda z, baseline, slopes: z[:, 2],
    "subgroup": lambda z, baseline, slopes: z[:, -1],
    "many": lambda z, baseline, slopes: z @ slopes,
    "risk": lambda z, baseline, slopes: baseline,
    "curve": lambda z, baseline, slopes: np.abs(z[:, 3]),
    "pair": lambda z, baseline, slopes: z[:, -2] * (z[:, 0] > 0),
}
FAINT = ["none 1.0", *(f"{shape} {size}" for shape in list(_SHAPES)[1:] for size in (0.6, 1.2))]

# The log odds if treated, from those if not, in six trials of Rekkas et al. (2022).
BY_RISK = {
    "constant": lambda risk: risk - 0.2231,
    "mild": lambda risk: 0.9473 * risk - 0.29,
    "linear": lambda risk: 0.7956 * risk - 0.46,
    "bent": lambda risk: (risk + 5) - 0.0126 * (risk + 5) ** 2 - 5.02,
    "quadratic": lambda risk: (risk + 5) - 0.0517 * (risk + 5) ** 2 - 4.42,
    "u_shaped": lambda risk: 1.5604 * risk + 0.1051 * risk**2 + 0.1735,
}

_NHEFS = ["age", "wt71", "ht", "smokeintensity", "smokeyrs", "school"]
_NHEFS += ["sex", "race", "exercise", "active", "asthma", "headache", "nerves", "otherpain"]
PLASMODES = {
    "nothing": lambda people: 0 * people["age"],
    "over 55": lambda people: people["age"] > 55,
    "body mass index": lambda people: people["wt71"] / people["ht"] ** 2,
    "pack-years": lambda people: np.log(people["smokeintensity"] * people["smokeyrs"]),
    "inactive men": lambda people: (people["exercise"] == 2) & (people["sex"] == 0),
    "three a little": lambda people: people["age"] / 12 - people["school"] / 3 + 2 * people["sex"],
}


def faint(cell, seed, *, binary, n=2000):
    """Twelve correlated confounders, half of them yes/no.

    The effect's spread is the cell's size times 0.2 of the noise, or times 0.35 in log odds.
    """
    shape, size = cell.split()
    rng = np.random.default_rng([seed, list(_SHAPES).index(shape), binary])
    own = rng.normal(size=(n, 12))
    x = 0.8**0.5 * own + 0.2**0.5 * rng.normal(size=(n, 1))
    x[:, 6:] = x[:, 6:] > 0.5
    z = _standard(x)
    baseline = z @ np.tile([0.4, 0.25, -0.2, 0.15, 0, 0.1], 2) + 0.15 * (z[:, 1] ** 2 - 1)
    variation = float(size) * _standard(_SHAPES[shape](z, baseline, rng.normal(size=12)))
    lean = z @ np.tile([0.3, 0, 0.2, -0.2], 3)
    return _people(x, rng.random(n) < expit(lean - 0.3), baseline, variation, rng, binary=binary)


def by_risk(cell, seed, n=4250):
    """A trial in which the odds ratio follows the baseline risk."""
    rng = np.random.default_rng([seed, list(BY_RISK).index(cell)])
    x = np.hstack([rng.normal(size=(n, 4)), rng.random((n, 4)) < 0.2])
    risk = 0.49 * x.sum(axis=1) - 2.08
    w = rng.integers(2, size=n)
    return _with_events(x, w, expit(risk), expit(BY_RISK[cell](risk)), rng)


def plasmode(cell, seed, *, binary):
    """NHEFS's own covariates, with a simulated treatment and outcome, and a size of 1."""
    rng = np.random.default_rng([seed, list(PLASMODES).index(cell), binary])
    people = datasets.load("nhefs")
    x = people[_NHEFS].to_numpy(float)
    z = _standard(x)
    shared, for_arm, for_outcome = rng.standard_normal((3, len(_NHEFS)))
    w = rng.random(len(x)) < expit(0.6 * _standard(z @ (shared + for_arm)) - 0.5)
    baseline = 0.7 * _standard(z @ (shared + for_outcome)) + 0.2 * np.sin(2 * z[:, 1])
    variation = _standard(PLASMODES[cell](people).to_numpy(float))
    return _people(x, w, baseline, variation, rng, binary=binary)


def _standard(values):
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)


def _people(x, w, baseline, variation, rng, *, binary):
    if binary:
        treated = baseline - 1.5 + 0.35 * variation
        return _with_events(x, w, expit(baseline - 1.2), expit(treated), rng)
    treated = baseline + 0.25 + 0.2 * variation
    y = np.where(w, treated, baseline) + rng.normal(size=len(x))
    return _frame(x, w, y, baseline, treated)


def _with_events(x, w, control, treated, rng):
    return _frame(x, w, 1 * (rng.random(len(x)) < np.where(w, treated, control)), control, treated)


def _frame(x, w, y, control, treated):
    return pd.DataFrame(x).add_prefix("x").assign(w=1 * w, y=y, m0=control, m1=treated)
