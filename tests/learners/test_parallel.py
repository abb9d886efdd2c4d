"""Processes, Dask, the progress bar and interrupts."""

import os
import signal
import subprocess
import sys
import time
import warnings
from functools import partial

import dask.dataframe as dd
import joblib
import pandas as pd
import psutil
import pytest
import tqdm
from dask.distributed import Client, LocalCluster, get_task_stream
from sklearn.linear_model import Ridge

from cmcstats import cmc, datasets, weighted_conformal
from cmcstats.data.options import Options
from cmcstats.learners import workers
from tests.conftest import FORMULA, assert_same, fit_once, make_cohort, quick


@pytest.fixture(scope="module")
def client():
    layout = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(dashboard_address=None, **layout) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.scripts
def test_processes_and_threads_give_the_same_numbers(df):
    alone = fit_once(FORMULA, df, "X")
    assert_same(fit_once(FORMULA, df, "X", n_jobs=2), alone, tolerance=0)
    with joblib.parallel_config(backend="threading", n_jobs=2):
        assert_same(fit_once(FORMULA, df, "X"), alone, tolerance=1e-12)


@pytest.mark.scripts
def test_the_multiprocessing_backend_gives_the_same_numbers(df, clean):
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        assert_same(quick(df), clean, tolerance=0)


def test_partitioned_quantiles_go_to_parquet(df, clean, tmp_path):
    partitioned = dd.from_pandas(df, npartitions=3)
    prediction, expected = clean.get_prediction(partitioned), clean.get_prediction(df)
    prediction.quantile([0.1, 0.9]).to_parquet(tmp_path)
    read = pd.read_parquet(tmp_path)
    assert read.to_numpy().tolist() == expected.quantile([0.1, 0.9]).to_numpy().tolist()
    above = prediction.prob_above(partitioned["age"] / 30).compute()
    pd.testing.assert_series_equal(above, expected.prob_above(df["age"] / 30))


@pytest.mark.scripts
def test_a_dask_cluster_gives_the_same_numbers(df, client):
    local = fit_once(FORMULA, df, folds=2)
    many = make_cohort(45_000)
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as stream:
        remote = fit_once(FORMULA, df, folds=2)
        intervals = remote.interval(many)
    assert len(stream.data) >= 10
    assert_same(remote, local, tolerance=1e-12)
    pd.testing.assert_frame_equal(intervals, local.interval(many))


@pytest.mark.scripts
def test_repeats_imputations_arms_and_hazards_run_on_dask(client):
    people = datasets.simulate("cui_2", 600)
    people = people.assign(arm=people.index % 3, x1=people["x1"].mask(people.index % 7 == 0))
    options = {"control": 0, "horizon": 1, "missing": "multiple", "repeats": 2, "folds": 2}
    fit = partial(cmc, "Surv(time, status) ~ x0 + x1 | arm", people, estimator="linear", **options)
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as stream:
        remote = fit()
    assert len(stream.data) >= 2
    assert_same(remote.contrast(2), fit().contrast(2), tolerance=1e-10)


@pytest.mark.scripts
def test_a_partitioned_frame_is_scored_lazily(df, clean, client):
    partitioned = dd.from_pandas(df, npartitions=3)
    lazy = clean.get_prediction(partitioned, rho=0.3).summary_frame(alpha=0.1)
    assert isinstance(lazy, dd.DataFrame)
    pd.testing.assert_frame_equal(
        lazy.compute(), clean.get_prediction(df, rho=0.3).summary_frame(0.1)
    )
    for res in (clean, weighted_conformal(FORMULA, df, estimator="linear")):
        pd.testing.assert_series_equal(res.predict(partitioned).compute(), res.predict(df))
        pd.testing.assert_frame_equal(
            res.interval(partitioned, 0.3).compute(), res.interval(df, 0.3)
        )


def test_the_progress_bar_counts_the_models(df, monkeypatch, capsys):
    bars, make = [], tqdm.tqdm
    monkeypatch.setattr(tqdm, "tqdm", lambda **given: bars.append(make(**given)) or bars[-1])
    quick(df, folds=3, progress=True)
    # In each fold: each arm's model, and one for each that looks for its bias.
    assert bars[0].n == 3 * (2 + 2)
    assert "Fitting: 0 models" in capsys.readouterr().err


def test_a_fit_is_silent_in_a_log(df, capsys):
    quick(df)
    assert capsys.readouterr() == ("", "")


INTERRUPTED = """
import os, pathlib, signal, sys, time
from cmcstats import cmc, datasets
signal.signal(signal.SIGINT, signal.default_int_handler)
folder = pathlib.Path(sys.argv[1])
class Slow:
    def fit(self, x, y):
        (folder / str(os.getpid())).touch()
        time.sleep(100)
    def predict(self, x): ...
try:
    cmc("y ~ x0 | w", datasets.simulate("alaa_a", 200), estimator=Slow(), propensity=0.5, n_jobs=2)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.scripts
def test_an_interrupt_leaves_no_workers(tmp_path):
    command = [sys.executable, "-c", INTERRUPTED, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as notebook:
        while len(busy := list(tmp_path.iterdir())) < 2:
            assert notebook.poll() is None
            time.sleep(0.1)
        started = [psutil.Process(int(path.name)) for path in busy]
        notebook.send_signal(signal.SIGINT)
        assert notebook.stdout.readline() == b"interrupted\n"
        assert psutil.wait_procs(started, timeout=10)[1] == []


@pytest.mark.parametrize("outcome", ["y", "I(y.round().clip(6))", "Surv(y, y % 1 > 0.2)"])
def test_the_default_threads_give_the_numbers_of_one(df, monkeypatch, outcome):
    monkeypatch.setattr("cmcstats.learners.parallel.free_cores", lambda: 3)
    monkeypatch.setattr(workers, "_LEAST_ROWS", 0)
    formula = f"{outcome} ~ age + site | w"
    options = {"folds": 4, **({"horizon": 7} if "Surv" in outcome else {})}
    filters = list(warnings.filters)
    shared = fit_once(formula, df, **options)
    assert warnings.filters == filters
    assert_same(shared, fit_once(formula, df, n_jobs=1, **options), tolerance=0)


def test_only_our_own_models_get_threads(monkeypatch):
    monkeypatch.setattr("cmcstats.learners.parallel.free_cores", lambda: 64)
    assert workers.Workers.of(Options(estimator="forest")) == workers.Workers(n_threads=4)
    for options in Options(estimator=Ridge()), Options(n_jobs=1):
        assert workers.Workers.of(options) == workers.Workers()
    with joblib.parallel_config(backend="sequential"):
        assert workers.Workers.of(Options()) == workers.Workers()
    with joblib.parallel_config(n_jobs=3):
        assert workers.Workers.of(Options()) == workers.Workers(n_jobs=3)
