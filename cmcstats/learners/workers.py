"""Run independent tasks through joblib, one native thread each, under a progress bar."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

Result = TypeVar("Result")

_SECONDS_BEFORE_BAR = 2.0

# Finding the native libraries takes milliseconds, which would add up over many small tasks.
_thread_pools = cache(ThreadpoolController)


def on_one_thread(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` with native libraries held to one thread.

    OpenMP stalls on busy cores, and sums split over threads depend on their number.
    """
    with _thread_pools().limit(limits=1):
        return function(*arguments)


class _Counting(Parallel):
    """scikit-learn's Parallel takes its set_config to the workers. This one also moves a bar.

    Counting a generator's results would not do, since the multiprocessing backend has none.
    """

    def __init__(self, n_jobs: int | None, bar: Any) -> None:
        super().__init__(n_jobs=n_jobs)
        self._bar = bar
        self._n_counted = 0

    def print_progress(self) -> None:
        n_new = self.n_completed_tasks - self._n_counted
        self._n_counted = self.n_completed_tasks
        if self._bar is not None:
            self._bar.update(n_new)


@dataclass(frozen=True)
class Workers:
    """Where tasks run, and the bar that counts the fitted models."""

    n_jobs: int | None = 1
    bar: Any = None

    def map(
        self, function: Callable[..., Result], tasks: Iterable[tuple], *, counted: bool = False
    ) -> list[Result]:
        """``function(*task)`` for each task, in order. If `counted`, each one moves the bar."""
        calls = [delayed(on_one_thread)(function, *task) for task in tasks]
        parallel = _Counting(self.n_jobs if len(calls) > 1 else 1, self.bar if counted else None)
        with _thread_pools().limit(limits=1):
            return parallel(calls)

    def repeat(self, function: Callable[..., Result], tasks: list[tuple]) -> list[Result]:
        """``function(*task, workers)`` for each task, in order.

        A lone task gets these workers. Several run side by side, each with one worker.
        """
        if len(tasks) <= 1:
            return [function(*task, self) for task in tasks]
        return self.map(function, [(*task, Workers()) for task in tasks], counted=True)


@contextmanager
def start_workers(n_jobs: int | None, progress: bool | str) -> Iterator[Workers]:
    """Open the workers for one fit."""
    is_shown = _is_watched() if progress == "auto" else progress
    bar = tqdm(
        leave=False,
        disable=not is_shown,
        delay=_SECONDS_BEFORE_BAR if progress == "auto" else 0,
        # Models differ too much in cost for an honest estimate of the time that is left.
        bar_format="Fitting: {n_fmt} models [{elapsed}]",
    )
    with bar, _thread_pools().limit(limits=1):
        yield Workers(n_jobs, bar)


def _is_watched() -> bool:
    """Whether this is a notebook or a terminal, and not a log file."""
    return "ipykernel" in sys.modules or sys.stderr.isatty()
