"""Run independent tasks side by side, one native thread each, under a progress bar."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from cmcstats.data.options import Options
from cmcstats.data.study import Study

Result = TypeVar("Result")

_SECONDS_BEFORE_BAR = 2.0
# Each thread holds a model's working memory, and more would mostly wait for Python's lock.
_MOST_THREADS = 4
# In a table with fewer rows and fewer cells, threads lose more to that lock than they gain.
_LEAST_ROWS = 4_000
_LEAST_CELLS = 50_000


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
    """Where tasks run: in `n_threads` of this process, or else in joblib's `n_jobs`.

    The `bar` counts the fitted models.
    """

    n_threads: int = 1
    n_jobs: int = 1
    bar: Any = None

    @classmethod
    def of(cls, options: Options) -> "Workers":
        """Unless told, our own models use the idle cores. A user's may not be safe in threads."""
        from cmcstats.learners.parallel import configured_jobs, free_cores

        if n_jobs := options.n_jobs or configured_jobs():
            return cls(n_jobs=n_jobs)
        if any(hasattr(model, "fit") for model in (options.estimator, options.propensity)):
            return cls()
        return cls(n_threads=min(free_cores(), _MOST_THREADS))

    @property
    def local(self) -> "Workers":
        """The threads alone, for tasks whose data would cost too much to send anywhere."""
        return Workers(self.n_threads)

    def map(
        self, function: Callable[..., Result], tasks: Iterable[tuple], *, counted: bool = False
    ) -> list[Result]:
        """``function(*task)`` for each task, in order. If `counted`, each one moves the bar."""
        from cmcstats.learners.parallel import run_all

        calls = [(function, *task) for task in tasks]
        bar = self.bar if counted else None
        if len(calls) <= 1 or self.n_threads == self.n_jobs == 1:
            with _one_thread():
                return _counted((call(*arguments) for call, *arguments in calls), bar)
        # Libraries swap the warning filters, and threads could put them back in the wrong order.
        with _one_thread(), warnings.catch_warnings():
            if self.n_jobs != 1:
                return run_all(on_one_thread, calls, self.n_jobs, bar)
            # joblib's own threads are polled, which would cost a small fit a fifth of its time.
            with ThreadPoolExecutor(self.n_threads) as pool:
                return _counted(pool.map(lambda call: on_one_thread(*call), calls), bar)

    def repeat(self, function: Callable[..., Result], tasks: list[tuple]) -> list[Result]:
        """``function(*task, workers)`` for each task, in order.

        A lone task gets these workers. Several run side by side, each with one worker.
        """
        if len(tasks) <= 1:
            return [function(*task, self) for task in tasks]
        return self.map(function, [(*task, Workers()) for task in tasks], counted=True)


def _counted(results: Iterable[Result], bar: Any) -> list[Result]:
    finished = []
    for result in results:
        finished.append(result)
        if bar is not None:
            bar.update()
    return finished


@contextmanager
def start_workers(options: Options, study: Study) -> Iterator[Workers]:
    """Open the workers for one fit to the `study`."""
    from tqdm import tqdm

    progress = options.progress
    is_shown = _is_watched() if progress == "auto" else progress
    bar = tqdm(
        leave=False,
        disable=not is_shown,
        delay=_SECONDS_BEFORE_BAR if progress == "auto" else 0,
        # Models differ too much in cost for an honest estimate of the time that is left.
        bar_format="Fitting: {n_fmt} models [{elapsed}]",
    )
    workers = Workers.of(options)
    if len(study) < _LEAST_ROWS and study.x.size < _LEAST_CELLS:
        workers = replace(workers, n_threads=1)
    with bar, _one_thread():
        yield replace(workers, bar=bar)


def _is_watched() -> bool:
    """Whether this is a notebook or a terminal, and not a log file."""
    return "ipykernel" in sys.modules or sys.stderr.isatty()
