"""Coverage, width and error of the defaults, beside other packages and on awkward data."""

import numpy as np
import pandas as pd

from benchmarks import cases, peers, stress
from benchmarks.cases import ALPHA
from benchmarks.runner import fit_once, run_tasks, show, with_error

OURS = {"default": "T", "auto": "auto"}
PEERS = {
    "paper's method": peers.paper,
    "Bayesian causal forest": peers.bayesian_causal_forest,
    "causal forest": peers.causal_forest,
}
_LEVELS = np.arange(1, 20) / 20


def load(settings, setup, seed):
    if setup in ("ihdp", "acic"):
        return getattr(cases, setup)(settings.data, seed)
    if setup in cases.SYNTHETIC:
        return cases.synthetic(setup, seed, *[400] * 2 * settings.quick)
    return stress.stress(setup, seed)


def score_method(settings, method, setup, seed):
    case = load(settings, setup, seed)
    if method in PEERS:
        return [cases.score(case, *PEERS[method](case, seed))]
    prediction = fit_once(case.formula, case.train, OURS[method]).get_prediction(case.test)
    lower, upper = prediction.interval(ALPHA).to_numpy().T
    record, test = cases.score(case, prediction.mean(), lower, upper), case.test
    record["mean's cover"] = test["cate"].between(*prediction.conf_int().T.to_numpy()).mean()
    inside = (lower <= test["ite"]) & (test["ite"] <= upper)
    for column in {"x0", "noise"} & set(test):
        fifths = inside.groupby(pd.qcut(test[column].rank(method="first"), 5, labels=False)).mean()
        record |= {f"{column} {fifth}": cover for fifth, cover in fifths.items()}
    for level in _LEVELS:
        record[f"at {level}"] = (
            test["ite"].between(*prediction.interval(1 - level).to_numpy().T).mean()
        )
    return [record]


def sharpness(settings):
    """The defaults beside the peers. Needs the `bench` extra."""
    runs = dict.fromkeys(cases.SYNTHETIC[: 1 if settings.quick else None], settings.seeds(10))
    if settings.data:
        runs |= {"ihdp": settings.seeds(50)[:50], "acic": settings.seeds(5)[:5]}
    methods = [*OURS, *list(PEERS if settings.peers else ())[: 1 if settings.quick else None]]
    tasks = [{"method": m, "setup": s, "seed": i} for m in methods for s in runs for i in runs[s]]
    results = run_tasks(settings, score_method, tasks)
    means = results.groupby(["setup", "method"], sort=False).mean()
    cells = means.apply(_cell, axis=1).unstack().loc[list(runs), methods]
    own = means.xs("default", level="method")["mean's cover"]
    cells["default's conf_int"] = own.map("{:.2f}".format)
    errors = means["error"].unstack().reindex(cases.SYNTHETIC)
    cells.loc["geometric mean error"] = np.exp(np.log(errors).mean()).map("{:.3f}".format)
    show("Cover / width over the oracle's / error", cells)
    ours = results[results["method"] == "default"].groupby("setup", sort=False)
    misses = (ours.mean(numeric_only=True).filter(like="at ") - _LEVELS).abs().max(axis=1)
    errors = ours[["cover", "ratio", "error"]].sem().map("{:.3f}".format)
    show(
        "Default: Monte Carlo errors, and worst miss from 5% to 95%",
        errors.assign(miss=misses.map("{:.3f}".format)),
    )


def awkward(settings):
    """The defaults on the stress set-ups, with coverage in subgroups."""
    setups = ["200 rows"] if settings.quick else [*stress.TUNED, *stress.UNSEEN]
    tasks = [
        {"method": m, "setup": s, "seed": i}
        for m in OURS
        for s in setups
        for i in settings.seeds(10)
    ]
    results = run_tasks(settings, score_method, tasks)
    rows = {}
    for setup, both in results.groupby("setup", sort=False):
        runs, auto = (both[both["method"] == method] for method in OURS)
        rows[setup] = {
            "tuned on": "yes" if setup in stress.TUNED else "no",
            "cover": with_error(runs["cover"], 3),
            "width": f"{runs['ratio'].mean():.2f}",
            **{
                f"by fifth of {c}": _span(runs.filter(like=f"{c} ").mean()) for c in ("x0", "noise")
            },
            "auto: cover / width": f"{auto['cover'].mean():.3f} / {auto['ratio'].mean():.2f}",
        }
    show("Stress set-ups", pd.DataFrame(rows).T.rename_axis("set-up"))


def _cell(row):
    if np.isnan(row["ratio"]):
        return f"- / - / {row['error']:.2f}"
    return f"{row['cover']:.3f} / {row['ratio']:.2f} / {row['error']:.2f}"


def _span(values):
    return f"{values.min():.2f} to {values.max():.2f}"
