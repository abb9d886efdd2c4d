"""The time of everyday work, in units that carry over between machines. Keep this one idle."""

import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor

import cmcstats
from benchmarks import cases
from benchmarks.peers import has_grf, run_grf
from benchmarks.person_cases import faint
from benchmarks.runner import show
from benchmarks.sharpness import PEERS
from benchmarks.speed import seconds
from cmcstats import CMCWarning

cmc = partial(cmcstats.cmc, progress=False)
_COVARIATES = [f"x{place}" for place in range(12)]
_GRF = "causal_forest(d[grep('^x', names(d))], d$y, d$w"


def median_seconds(settings, work):
    return statistics.median(seconds(work) for _ in settings.seeds(3))


def forest_seconds(settings, people, covariates):
    table = people[[*covariates, "w"]], people["y"]
    return median_seconds(settings, lambda: RandomForestRegressor().fit(*table))


def cohort(kind, n, seed=7):
    """A formula, people with 12 covariates and faint variation, and the options for their fit."""
    people = faint("one 1.2", seed, binary=kind == "event", n=n)
    rng = np.random.default_rng(seed)
    outcome = "y"
    options = {}
    if kind == "cost":
        people["y"] = np.exp(people["y"] / 1.5 + 6) * (rng.random(n) < 0.7)
    elif kind == "censored":
        time = rng.exponential(np.exp(-people["m1"].where(people["w"] == 1, people["m0"]) / 2))
        dropout = rng.exponential(2, n)
        people = people.assign(y=np.minimum(time, dropout), status=time < dropout)
        outcome = "Surv(y, status)"
        options = {"horizon": 1}
    elif kind == "four arms":
        people["w"] = people["w"] * rng.integers(1, 4, n)
        options = {"control": 0}
    elif kind == "dose":
        people["w"] = people["w"] + rng.standard_normal(n)
        options = {"dose": True}
    return f"{outcome} ~ {' + '.join(_COVARIATES)} | w", people, options


def _small(settings):
    case = cases.synthetic("nie_wager_b", 0, *[200] * 2 * settings.quick)
    forest = forest_seconds(settings, case.train, case.covariates)
    res = cmc(case.formula, case.train)
    people = case.test[case.covariates][:100].to_dict("records")
    work = {
        "2,500 rows, and intervals for 2,500": (
            lambda: cmc(case.formula, case.train).interval(case.test, cases.ALPHA)
        ),
        "A hundred people, one call each": (
            lambda: [res.get_prediction(person).summary_frame() for person in people]
        ),
        "One person with 2,000 columns": _wide_prediction(20 if settings.quick else 2000),
    }
    if settings.peers and not settings.quick:
        work |= {f"2,500 rows: {name}": partial(peer, case, 0) for name, peer in PEERS.items()}
        if has_grf():
            table = case.train[[*case.covariates, "w", "y"]]
            work["2,500 rows: grf"] = partial(run_grf, _GRF, table, 0, threads=2)
    for name, run in work.items():
        yield name, median_seconds(settings, run), forest, "forests"


def _wide_prediction(n_columns):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1001, n_columns))
    x[:, n_columns // 10 :] = x[:, n_columns // 10 :] > 1.3
    people = pd.DataFrame(x[1:]).add_prefix("x")
    person = dict(zip(people, x[0].tolist(), strict=True))
    w = rng.integers(2, size=1000)
    res = cmc(
        "y ~ . | w", people.assign(w=w, y=x[1:, 0] + w + rng.standard_normal(1000)), repeats=1
    )
    res.predict(person)
    return lambda: res.get_prediction(person).summary_frame()


def _summarise(formula, people, options):
    return str(cmc(formula, people, **options).summary())


def _middling(settings):
    for kind in "number", "event", "cost", "censored", "four arms", "dose":
        formula, people, options = cohort(kind, 400 if settings.quick else 20_000)
        table = people[[*_COVARIATES, "w", "y"]]
        forest = seconds(RandomForestRegressor().fit, table.drop(columns="y"), table["y"])
        ours = median_seconds(settings, partial(_summarise, formula, people, options))
        yield f"20,000 rows, with the summary: {kind}", ours, forest, "forests"
        if kind == "number" and settings.peers and not settings.quick and has_grf():
            yield "20,000 rows: grf", seconds(run_grf, _GRF, table, 0, threads=2), forest, "forests"


def _loading(settings):
    formula, people, _ = cohort("number", 2000)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        cmc(formula, people).save(path)
        person = dict.fromkeys(_COVARIATES, 0)
        answer = f"import cmcstats; cmcstats.load({str(path)!r}).get_prediction({person})"
        times = [
            median_seconds(settings, partial(subprocess.check_call, [sys.executable, "-c", code]))
            for code in (f"{answer}.summary_frame()", "import pandas")
        ]
    yield "A new process loads a model and answers", *times, "imports of pandas"


def _imputation(settings):
    n, n_columns, repeats = (200, 6, 2) if settings.quick else (2000, 50, 10)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, n_columns)) + rng.standard_normal((n, 1)) / 2
    x[:, n_columns // 2 :] = x[:, n_columns // 2 :] > 0
    w = rng.random(n) < expit(x[:, 0])
    y = x[:, :5].sum(axis=1) + w + rng.standard_normal(n)
    whole = pd.DataFrame(x).add_prefix("x")
    times = [
        seconds(cmc, "y ~ . | w", people.assign(w=w, y=y), missing="multiple", repeats=repeats)
        for people in (whole.mask(rng.random(x.shape) < 0.1), whole)
    ]
    yield "Imputing 50 columns ten times", *times, "fits with no gaps"


def speed_ratios(settings):
    """Everyday calls, beside a random forest's fit and beside peers."""
    rows = {}
    with warnings.catch_warnings(action="ignore", category=CMCWarning):
        for part in _small, _middling, _loading, _imputation:
            for name, elapsed, unit, units in part(settings):
                rows[name] = {"seconds": f"{elapsed:.2f}", "ratio": f"{elapsed / unit:.2f} {units}"}
    show("Everyday work", pd.DataFrame(rows).T.rename_axis("work"))
