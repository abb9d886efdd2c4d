"""A fit of each kind, which between them use every kind of part that a file can hold."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.neighbors import KNeighborsRegressor

from cmcstats import cmc, load

FROZEN = Path(__file__).parent / "frozen"
FITS = {
    "measurement": ("y ~ a + bs(b, df=4) + site | w", {"labels": {"a": "Age (decades)"}}),
    "event": ("event ~ a + b + I(stage.isin([1, 3])) | w", {"learner": "auto"}),
    "cost": ("cost ~ a * site + b | w", {"learner": "S"}),
    "ordered": ("grade ~ a + b | arm", {"control": "none", "learner": "X", "modifiers": "b"}),
    "censored": ("Surv(time, cause > 0) ~ a + b | w", {"horizon": 1.5, "learner": "X"}),
    "competing": ("Surv(time, cause) ~ a + b | arm", {"horizon": 1, "event": 1, "control": "none"}),
    "arms": (
        "y ~ a + gappy + C(stage) | arm",
        {"control": "none", "trial": True, "missing": "impute", "method": "convolution"},
    ),
    "stand-in": ("y ~ a + b | w", {"estimator": KNeighborsRegressor(15), "adaptive": False}),
}


def people(n, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.standard_normal((2, n))
    w = rng.binomial(1, expit(a / 2))
    y = 2 * np.sin(2 * a) * b + 2 * (a > 0.5) + w * (1 + 2 * b) + rng.standard_normal(n) / 2
    time = rng.exponential(2 * np.exp(-y / 4))
    censoring = rng.exponential(3 * np.exp(-1.5 * a))
    return pd.DataFrame({"a": a, "b": b, "w": w, "y": y}).assign(
        site=rng.choice(["East", "North", "South"], n),
        stage=rng.integers(1, 5, n),
        gappy=np.where(rng.random(n) < 0.08, np.nan, b),
        event=y > 1,
        cost=1000 * np.exp(y / 3) * (y > 0),
        grade=pd.cut(y, [-np.inf, 0, 2, np.inf], labels=["mild", "moderate", "severe"]),
        time=np.minimum(time, censoring),
        cause=(time < censoring) * rng.choice([1, 1, 2], n),
        arm=rng.choice(["none", "low", "high"], n),
    )


STUDIED = people(401, 0)
NEW = people(200, 1).rename(lambda row: f"new {row}")


@cache
def fitted(kind):
    formula, options = FITS[kind]
    res = cmc(formula, STUDIED, repeats=1, folds=2, n_draws=10, **options)
    return res.contrast("high") if kind == "ordered" else res


@cache
def frozen(kind):
    return load(FROZEN / f"{kind}.format-1.json")


def views(model):
    """A fit or a model, as each that has two arms and one scale."""
    pairs = [model]
    if len(getattr(model, "levels", ())) > 2:
        pairs = [model.contrast("high"), model.contrast("low", "high")]
    if getattr(model, "scale", None):
        return [pair.with_scale(scale) for pair in pairs for scale in ("risk", "time")]
    return pairs


def answers(model, new):
    """All that it says of some people, as one row of numbers."""
    frames = [model.predict(new)]
    if len(getattr(model, "levels", ())) > 2:
        frames.append(model.prob_best(new, prefer="lower"))
    for view in views(model):
        for asked in {"rho": 0.37}, {"which": "treated"}, {"observed": True}:
            frames.append(view.get_prediction(new, **asked).summary_frame(0.2))
        frames.append(view.explain(new[:1], "lower").frame)
    return np.concatenate([frame.to_numpy(float).ravel() for frame in frames])
