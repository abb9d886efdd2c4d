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
from cmcstats import CMCWarning

_REPORTS = ["summary", "balance", "subgroups", "heterogeneity", "sensitivity", "plot_diagnostics"]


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
    return fit_once(case.formula, case.train, learner, **options).interval(case.test, cases.ALPHA)


def small_fits(settings):
    case = cases.synthetic("nie_wager_b", 0, *[200] * 2 * settings.quick)
    table = case.train[[*case.covariates, "w"]], case.train["y"]
    work = {
        "one default forest": lambda: RandomForestRegressor().fit(*table),
        "default": lambda: intervals(case),
        "auto": lambda: intervals(case, "auto"),
    }
    if not settings.quick:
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
    total = seconds(intervals, case, estimator=TimedForest(5 if settings.quick else 100))
    print(f"\nWith the user's forest, time outside it: {1 - TimedForest.seconds / total:.1%}")


def large_fit(n):
    """Runs in a process of its own, so that the peak memory is this fit's."""
    warnings.simplefilter("ignore", CMCWarning)
    case = cases.synthetic("alaa_b", 0, n, n)
    start = time.perf_counter()
    res = fit_once(case.formula, case.train, progress=False)
    frame = res.get_prediction(case.test).summary_frame(cases.ALPHA)
    elapsed = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    table = case.train[[*case.covariates, "w"]], case.train["y"]
    boosting = seconds(HistGradientBoostingRegressor(early_stopping=False).fit, *table)
    return {
        "seconds": f"{elapsed:.1f}",
        "boosting fits": f"{elapsed / boosting:.1f}",
        "peak GiB": f"{peak:.2f}",
        "cover": f"{case.test['ite'].between(frame['pi_lower'], frame['pi_upper']).mean():.3f}",
        "slowest report or plot, seconds": f"{max(seconds(getattr(res, r)) for r in _REPORTS):.1f}",
    }


def speed(settings):
    """Time and memory, from 2,500 to 5,000,000 rows. Needs Linux and the `bench` extra."""
    small_fits(settings)
    sizes = [500] if settings.quick else [10_000, 100_000, 1_000_000, 5_000_000]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        table = pd.DataFrame(pool.map(large_fit, sizes), [f"{n:,}" for n in sizes])
    show("Fit, then summary_frame for as many people", table.rename_axis("rows"))
