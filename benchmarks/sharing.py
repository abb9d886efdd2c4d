"""What a model's file costs, and how near a stand-in comes to a user's estimator."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.runner import run_tasks, show
from cmcstats import CMCError, cmc, datasets, load


def _cohort(kind, n, n_columns, seed):
    """Curved, stepped and interacting covariates, so that the blend keeps all of its members."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, n_columns))
    w = rng.random(n) < 1 / (1 + np.exp(-x[:, 0] / 2))
    mean = np.sin(2 * x[:, 0]) * x[:, 1] + (x[:, 2] > 0.5) + x[:, 3:].sum(axis=1) / n_columns**0.5
    y = mean + w * (0.5 + x[:, 1] / 2) + rng.standard_normal(n) * np.exp(x[:, 2] / 4)
    people = pd.DataFrame(x).add_prefix("x").assign(w=w)
    if kind == "censored":
        event, censoring = np.exp(y / 2), rng.exponential(4, n)
        people = people.assign(time=np.minimum(event, censoring), status=event < censoring)
        return "Surv(time, status) ~ . | w", people, {"horizon": 2}
    outcomes = {"number": y, "event": y > 1, "cost": np.exp(y / 2) * (y > 0)}
    return "y ~ . | w", people.assign(y=outcomes[kind]), {}


def measure_file(settings, kind, n, n_columns):
    formula, people, options = _cohort(kind, n, n_columns, 0)
    res = cmc(formula, people, **options)
    new = _cohort(kind, 200, n_columns, 1)[1]
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        res.save(path)
        model = load(path)
        size = path.stat().st_size / 1e6
    gap = (model.get_prediction(new).conf_int() - res.get_prediction(new).conf_int()).abs()
    return [{"MB": size, "gap": gap.max(axis=None)}]


def measure_stand_in(settings, setup, estimator):
    n = 200 if settings.quick else 2500
    people, new = (datasets.simulate(setup, n, random_state=seed) for seed in (0, 1))
    formula = f"y ~ {' + '.join(people.filter(regex='^x'))} | w"
    res = cmc(formula, people, estimator=estimator, repeats=1)
    with TemporaryDirectory() as folder:
        try:
            res.save(Path(folder, "model.json"))
        except CMCError:
            return [{"stated gap": np.nan}]
        model = load(Path(folder, "model.json"))
    frame = res.get_prediction(new).summary_frame()
    copied = model.predict(new)
    ends = model.get_prediction(new).conf_int()
    return [
        {
            "stated gap": model._saved.card.gap.effect,
            "gap for new people": _size(copied - frame["mean"]) / _size(frame["mean_se"]),
            "estimator's error": _size(frame["mean"] - new["cate"]),
            "stand-in's error": _size(copied - new["cate"]),
            "its cover": new["cate"].between(ends["lower"], ends["upper"]).mean(),
        }
    ]


def _size(values):
    return np.mean(values**2) ** 0.5


def sharing(settings):
    """A model's file: its size, and any stand-in's gap."""
    sizes = [(kind, 2000, 10) for kind in ("number", "event", "cost", "censored")]
    sizes += [("number", 9000, 40), ("censored", 9000, 40), ("number", 200_000, 40)]
    sizes = [("number", 200, 4)] if settings.quick else sizes
    tasks = [dict(zip(("kind", "n", "n_columns"), each, strict=True)) for each in sizes]
    files = run_tasks(settings, measure_file, tasks).set_index(["kind", "n", "n_columns"])
    show("Files", files.map("{:.2f}".format).assign(gap=files["gap"].map("{:.1g}".format)))
    tasks = [
        {"setup": setup, "estimator": estimator}
        for setup in ("nie_wager_b", "alaa_a", "alaa_b", "nie_wager_d")
        for estimator in ("boosting", "forest")
    ]
    gaps = run_tasks(settings, measure_stand_in, tasks[: 1 if settings.quick else None])
    gaps = gaps.set_index(["setup", "estimator"])
    show("Stand-ins", gaps.map("{:.2f}".format, na_action="ignore").fillna("refused"))
