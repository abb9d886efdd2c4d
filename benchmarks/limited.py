"""Outcomes with limits or ties. The defaults were tuned on `TUNED`, and never on `UNSEEN`.

A set-up draws outcomes from five standard normal covariates, as the rows of `x`, and an arm.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.cases import ALPHA
from benchmarks.runner import fit_once, run_tasks, show

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 | w"
_ORACLE_DRAWS = 1000


def _happens(log_odds, rng):
    return rng.random(log_odds.shape) < expit(log_odds)


def _rating(latent, cuts):
    return 1.0 + np.digitize(latent, cuts)


def _overdispersed(log_mean, shape, rng):
    return rng.poisson(rng.gamma(shape, np.exp(log_mean) / shape))


def _utility(x, w, rng):
    """As the EQ-5D: many at full health, then a gap, and some below 0."""
    loss = rng.gamma(2, np.exp(0.4 * x[1] - 0.2 * w - 2.2))
    return np.where(_happens(x[0] - 0.6 + 0.6 * w, rng), 1, (0.88 - loss).clip(-0.59).round(3))


def _proportion(x, w, rng):
    mean = expit(x[0] - 0.5 * x[1] * x[2] + 0.5 * w - 1)
    return rng.beta(6 * mean + 0.1, 6 * (1 - mean) + 0.1)


TUNED = {
    "capped": lambda x, w, rng: rng.normal(88 + 12 * x[0] + 5 * w, 6).round().clip(0, 100),
    "cost": lambda x, w, rng: rng.lognormal(7 + 0.8 * x[0] + 0.3 * w),
    "zero_cost": lambda x, w, rng: (
        _happens(0.3 + 1.5 * x[0] + 0.5 * w, rng) * rng.lognormal(6 + 0.5 * x[1] + 0.2 * w, 0.8)
    ),
    "rating": lambda x, w, rng: _rating(
        rng.normal(1.2 * x[0] + 0.5 * x[1] + w * (0.8 + 0.4 * x[2])), [-2, -1, 0, 0.7, 1.5]
    ),
    "count": lambda x, w, rng: rng.poisson(np.exp(0.5 + 0.5 * x[0] - 0.3 * np.abs(x[1]) + 0.3 * w)),
    "cost, no effect": lambda x, w, rng: (
        _happens(1 + x[1], rng) * rng.gamma(1, np.exp(5 + x[0] / 2))
    ),
    "rating, nothing to find": lambda x, w, rng: _rating(rng.normal(0 * x[0]), [-1, 0, 0.5, 1.5]),
    "cost, opposite effects": lambda x, w, rng: rng.lognormal(0.5 * x[0] + 0.6 * w * x[2], 0.6),
    "pain from 0 to 10": lambda x, w, rng: (
        rng.logistic(3 + 2 * np.sin(x[0]) + x[1] - w * (1 + (x[4] > 0)), np.exp(x[3] / 4))
        .round()
        .clip(0, 10)
    ),
}
UNSEEN = {
    "overdispersed visits": lambda x, w, rng: _overdispersed(
        1.2 + 0.4 * x[0] + 0.4 * (x[3] > 0) - 0.4 * w, 1.5, rng
    ),
    "rare count": lambda x, w, rng: rng.poisson(np.exp(-2 + 0.7 * x[1] - 0.5 * w)),
    "proportion": _proportion,
    "utility": _utility,
    "days at home of 30": lambda x, w, rng: (
        _happens(2 - x[0] + 0.4 * w, rng)
        * (30 - _overdispersed(2 + x[2] / 3 - w / 5, 3, rng)).clip(0)
    ),
    "detection limit": lambda x, w, rng: np.exp(
        x[0] / 2 - w / 2 + rng.standard_t(8, w.shape) / 2
    ).clip(0.5),
}


def limited_case(name, seed, n=2500):
    """People with their true effect `ite`, its mean `cate`, its chances and its `oracle` width."""
    draw, rng = (TUNED | UNSEEN)[name], np.random.default_rng(seed)
    x = rng.standard_normal((5, n))
    w = _happens(0.5 * x[0] - 0.3 * x[1], rng)
    many = np.broadcast_to(x[:, None], (5, _ORACLE_DRAWS + 1, n))
    y0, y1 = (draw(many, np.full(many.shape[1:], arm), rng) for arm in (0, 1))
    effects = (y1 - y0).round(9)
    ends = np.quantile(effects[1:], [ALPHA / 2, 1 - ALPHA / 2], axis=0, method="inverted_cdf")
    truth = {
        "w": w.astype(int),
        "y": np.where(w, y1[0], y0[0]),
        "ite": effects[0],
        "cate": effects[1:].mean(axis=0),
        "p_positive": (effects[1:] > 0).mean(axis=0),
        "p_zero": (effects[1:] == 0).mean(axis=0),
        "cate_variance": effects[1:].var(axis=0) / _ORACLE_DRAWS,
        "oracle": ends[1] - ends[0],
        "least": min(y0.min(), y1.min()),
        "most": max(y0.max(), y1.max()),
    }
    return pd.DataFrame(x.T).add_prefix("x").assign(**truth)


def score_chances(settings, setup, seed):
    people = limited_case(setup, seed, 300 if settings.quick else 2500)
    res = fit_once(FORMULA, people)
    frame = res.get_prediction().summary_frame(ALPHA)
    errors = (frame.reindex(columns=["p_positive", "p_zero"], fill_value=0) - people).dropna(axis=1)
    arm = res.get_prediction(which="control").interval(ALPHA)
    record = (errors**2).mean() ** 0.5
    record["cover"] = people["ite"].between(frame["pi_lower"], frame["pi_upper"]).mean()
    record["width"] = (frame["pi_upper"] - frame["pi_lower"]).mean() / people["oracle"].mean()
    # The truth is itself a mean of draws, whose error is not the fit's.
    squares = (frame["mean"] - people["cate"]) ** 2 - people["cate_variance"]
    record["error"] = max(squares.mean(), 0) ** 0.5 / people["y"].std()
    ends = res.get_prediction().conf_int()
    record["mean's cover"] = people["cate"].between(ends["lower"], ends["upper"]).mean()
    record["impossible"] = (
        (arm["lower"] < people["least"]) | (arm["upper"] > people["most"])
    ).mean()
    return [record.to_dict()]


def limited(settings):
    """Each person's chances where the outcome has limits or ties."""
    setups = ["rating"] if settings.quick else [*TUNED, *UNSEEN]
    tasks = [{"setup": setup, "seed": seed} for setup in setups for seed in settings.seeds(5)]
    results = run_tasks(settings, score_chances, tasks).drop(columns="seed")
    table = results.groupby("setup", sort=False).mean().map("{:.3f}".format)
    table.insert(0, "tuned on", ["yes" if setup in TUNED else "no" for setup in setups])
    show("Outcomes with limits or ties", table.rename_axis("set-up"))
