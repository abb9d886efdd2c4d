"""Time and memory, as ratios within one run. Keep the machine otherwise idle."""

import multiprocessing
import resource
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

from benchmarks import cases
from benchmarks.runner import fit_once, show
from benchmarks.sharpness import PEERS
from cmcstats import CMCWarning, cmc, datasets

_CENSORED = [f"x{place}" for place in range(5)]
_MOST_FOR_REPORTS = 5_000_000
_REPORTS = {
    **dict.fromkeys(["summary", "balance", "subgroups", "heterogeneity", "importance"], ()),
    **dict.fromkeys(["sensitivity", "plot_diagnostics", "plot_intervals", "coverage"], ()),
    "policy": ("higher",),
    "plot_effect": ("x0",),
}


class TimedForest(RandomForestRegressor):
    seconds = 0.0

    def fit(self, x, y):
        TimedForest.seconds += seconds(super().fit, x, y)
        return self

    def predict(self, x):
        start = time.perf_counter()
        predictions = super().predict(x)
        TimedForest.seconds += time.perf_counter() - start
        return predictions


def seconds(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def intervals(case, learner="T", **options):
    return cmc(case.formula, case.train, learner, **options).interval(case.test, cases.ALPHA)


def censored_effects(people):
    formula = f"Surv(time, status) ~ {' + '.join(_CENSORED)} | w"
    res = fit_once(formula, people, horizon=1.5, progress=False)
    return res.get_prediction().summary_frame(cases.ALPHA)


def small_fits(settings):
    case = cases.synthetic("nie_wager_b", 0, *[200] * 2 * settings.quick)
    table = case.train[[*case.covariates, "w"]], case.train["y"]
    work = {
        "one default forest": lambda: RandomForestRegressor().fit(*table),
        "repeats=1": lambda: intervals(case, repeats=1),
        "default": lambda: intervals(case),
        "auto, repeats=1": lambda: intervals(case, "auto", repeats=1),
    }
    if settings.peers and not settings.quick:
        work |= {name: lambda peer=peer: peer(case, 0) for name, peer in PEERS.items()}
    times = pd.Series(
        {
            name: statistics.median(seconds(run) for _ in settings.seeds(3))
            for name, run in work.items()
        }
    )
    table = pd.DataFrame({"seconds": times, "forests": times / times.iloc[0]})
    show(
        "Fit 2,500 rows, and give intervals for 2,500 more",
        table.rename_axis("method").map("{:.2f}".format),
    )
    times = datasets.simulate("cui_1", 800 if settings.quick else 2000)
    forest = seconds(RandomForestRegressor().fit, times[[*_CENSORED, "w"]], times["time"])
    ours = statistics.median(seconds(censored_effects, times) for _ in settings.seeds(3))
    print(f"\nCui's first setting, repeats=1: {ours:.2f} seconds, {ours / forest:.2f} forests")
    total = seconds(intervals, case, repeats=1, estimator=TimedForest(5 if settings.quick else 100))
    print(f"\nWith the user's forest, time outside it: {1 - TimedForest.seconds / total:.1%}")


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
    """Time and memory, from 2,500 to 10,000,000 rows. Needs Linux and the `bench` extra."""
    sizes = [500] if settings.quick else [10_000, 100_000, 1_000_000, 5_000_000, 10_000_000]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        rows = {f"{n:,}": pool.submit(large_fit, n) for n in sizes}
        if not settings.quick:
            rows["1,000,000, censored"] = pool.submit(large_censored_fit, 1_000_000)
        table = pd.DataFrame({name: row.result() for name, row in rows.items()}).T
    show("Fit, then summary_frame for as many people", table.rename_axis("rows"))
    # Last, since a new process reports its parent's peak memory where that is higher.
    small_fits(settings)
