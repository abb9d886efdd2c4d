"""The seconds that each call takes after a fit, on a small and a large study."""

import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd

import cmcstats
from benchmarks.runner import show
from benchmarks.speed import seconds
from benchmarks.speed_ratios import cmc, cohort
from cmcstats import CMCWarning

_KINDS = "number", "event", "cost", "censored", "four arms", "dose"


def _calls(res, kind, others, folder):
    """In the order that they must run. The `others` are as many new people."""
    model = folder / "model.json"
    person = others.filter(regex="^x").iloc[0].to_dict()
    calls = {
        "summary": lambda: str(res.summary()),
        "report": lambda: res.report(folder / "report.html"),
    }
    if kind == "dose":
        return calls | {"predict": lambda: res.get_prediction(others, dose=1).summary_frame()}
    pair = res.contrast(1) if kind == "four arms" else res
    return calls | {
        "predict": lambda: pair.get_prediction(others).summary_frame(),
        "explain": lambda: str(pair.explain(person, prefer="lower")),
        "save": lambda: res.save(model),
        "load": lambda: cmcstats.load(model),
        "calculator": lambda: res.calculator(folder / "model.html", prefer="lower"),
        "validate": lambda: str(res.validate(others, prefer="lower")),
        "update": lambda: res.update(others),
        "with_population": lambda: str(res.with_population(others).summary()),
    }


def _times(kind, n):
    formula, people, options = cohort(kind, n, seed=11)
    _, others, _ = cohort(kind, n, seed=12)
    start = time.perf_counter()
    res = cmc(formula, people, **options)
    times = {"fit": time.perf_counter() - start}
    with tempfile.TemporaryDirectory() as folder:
        calls = _calls(res, kind, others, Path(folder))
        return times | {name: seconds(call) for name, call in calls.items()}


def speed_calls(settings):
    """Each call after a fit, for each kind of study, at 2,000 and 100,000 rows."""
    kinds = ("event", "dose") if settings.quick else _KINDS
    sizes = [600] if settings.quick else [2_000, 100_000]
    with warnings.catch_warnings(action="ignore", category=CMCWarning):
        rows = {(kind, f"{n:,}"): _times(kind, n) for n in sizes for kind in kinds}
    table = pd.DataFrame(rows).T.map("{:.1f}".format, na_action="ignore")
    show("Seconds for each call", table.rename_axis(["study", "rows"]))
