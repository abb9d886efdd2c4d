"""Time and memory, as ratios within one run. Keep the machine otherwise idle."""

import multiprocessing
import resource
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks import cases
from benchmarks.runner import fit_once, show
from cmcstats import CMCWarning, cmc, datasets

_CENSORED = [f"x{place}" for place in range(5)]
_MOST_FOR_REPORTS = 5_000_000
_REPORTS = {
    **dict.fromkeys(["summary", "balance", "subgroups", "heterogeneity", "importance"], ()),
    **dict.fromkeys(["sensitivity", "plot_diagnostics", "plot_intervals", "coverage"], ()),
    "policy": ("higher",),
    "plot_effect": ("x0",),
}


def seconds(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def censored_effects(people):
    formula = f"Surv(time, status) ~ {' + '.join(_CENSORED)} | w"
    res = fit_once(formula, people, horizon=1.5, progress=False)
    return res.get_prediction().summary_frame(cases.ALPHA)


def _cost(elapsed, x, y):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    booster = HistGradientBoostingRegressor(early_stopping=False)
    boosting = statistics.median(seconds(booster.fit, x, y) for _ in range(3))
    return {
        "seconds": f"{elapsed:.1f}",
        "boosting fits": f"{elapsed / boosting:.1f}",
        "peak GiB": f"{peak:.2f}",
    }


def large_fit(n):
    """Runs in a process of its own, so that the peak memory is this fit's."""
    warnings.simplefilter("ignore", CMCWarning)
    case = cases.synthetic("alaa_b", 0, n, n)
    start = time.perf_counter()
    res = cmc(case.formula, case.train, progress=False)
    frame = res.get_prediction(case.test).summary_frame(cases.ALPHA)
    record = _cost(
        time.perf_counter() - start, case.train[[*case.covariates, "w"]], case.train["y"]
    )
    record["cover"] = f"{case.test['ite'].between(frame['pi_lower'], frame['pi_upper']).mean():.3f}"
    if n <= _MOST_FOR_REPORTS:
        times = {name: seconds(getattr(res, name), *given) for name, given in _REPORTS.items()}
        slowest = max(times, key=times.get)
        record["slowest report or plot, seconds"] = f"{times[slowest]:.1f} ({slowest})"
    return record


def large_censored_fit(n):
    warnings.simplefilter("ignore", CMCWarning)
    people = datasets.simulate("cui_1", n)
    return _cost(seconds(censored_effects, people), people[[*_CENSORED, "w"]], people["time"])


def speed(settings):
    """Time and memory, from 10,000 to 10,000,000 rows. Needs Linux."""
    sizes = [500] if settings.quick else [10_000, 100_000, 1_000_000, 5_000_000, 10_000_000]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        rows = {f"{n:,}": pool.submit(large_fit, n) for n in sizes}
        if not settings.quick:
            rows["1,000,000, censored"] = pool.submit(large_censored_fit, 1_000_000)
        table = pd.DataFrame({name: row.result() for name, row in rows.items()}).T
    show("Fit, then summary_frame for as many people", table.rename_axis("rows"))
