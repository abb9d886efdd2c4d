"""joblib as scikit-learn runs it, and the native thread pools that scikit-learn brings."""

from collections.abc import Callable
from typing import Any

import joblib
import sklearn.ensemble  # noqa: F401  Its OpenMP must be loaded before the pools are looked for.
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

# Finding the native libraries takes milliseconds, which would add up over many small tasks.
THREAD_POOLS = ThreadpoolController()


def configured_jobs() -> int | None:
    """The `n_jobs` of any `joblib.parallel_config` in force. A cluster's backend has its own."""
    backend, n_jobs = joblib.parallel.get_active_backend()
    if isinstance(backend, joblib.parallel.SequentialBackend):
        return 1
    return n_jobs or (None if backend.default_n_jobs == 1 else backend.default_n_jobs)


def free_cores() -> int:
    """Those that OpenMP may use, which schedulers and joblib's own workers limit."""
    limits = [pool["num_threads"] for pool in THREAD_POOLS.select(user_api="openmp").info()]
    return min([joblib.cpu_count(), *limits])


def run_all(function: Callable[..., Any], tasks: list[tuple], n_jobs: int, bar: Any) -> list:
    """``function(*task)`` for each task, in order. Each one moves any `bar`."""
    calls = [delayed(function)(*task) for task in tasks]
    return _Counting(n_jobs, bar)(calls)


class _Counting(Parallel):
    """scikit-learn's Parallel takes its set_config to the workers. This one also moves a bar.

    Counting a generator's results would not do, since the multiprocessing backend has none.
    """

    def __init__(self, n_jobs: int, bar: Any) -> None:
        super().__init__(n_jobs=n_jobs)
        self._bar = bar
        self._n_counted = 0

    def print_progress(self) -> None:
        n_new = self.n_completed_tasks - self._n_counted
        self._n_counted = self.n_completed_tasks
        if self._bar is not None:
            self._bar.update(n_new)
