"""Run independent tasks through joblib, one native thread each, under a progress bar."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from tqdm import tqdm

Result = TypeVar("Result")

_SECONDS_BEFORE_BAR = 2.0


def _one_thread() -> AbstractContextManager:
    from cmcstats.learners.parallel import THREAD_POOLS

    return THREAD_POOLS.limit(limits=1)


def on_one_thread(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` with native libraries held to one thread.

    OpenMP stalls on busy cores, and sums split over threads depend on their number.
    """
    with _one_thread():
        return function(*arguments)


@dataclass(frozen=True)
class Workers:
    """Where tasks run, and the bar that counts the fitted models."""

    n_jobs: int | None = 1
    bar: Any = None

    def map(
        self, function: Callable[..., Result], tasks: Iterable[tuple], *, counted: bool = False
    ) -> list[Result]:
        """``function(*task)`` for each task, in order. If `counted`, each one moves the bar."""
        from cmcstats.learners.parallel import run_all

        calls = [(function, *task) for task in tasks]
        with _one_thread():
            return run_all(on_one_thread, calls, self.n_jobs, self.bar if counted else None)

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
    with bar, _one_thread():
        yield Workers(n_jobs, bar)


def _is_watched() -> bool:
    """Whether this is a notebook or a terminal, and not a log file."""
    return "ipykernel" in sys.modules or sys.stderr.isatty()
