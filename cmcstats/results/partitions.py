"""Score a Dask frame lazily, one partition at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from typing import Any


def is_partitioned(newdata: Any) -> bool:
    return type(newdata).__module__.startswith("dask") and hasattr(newdata, "map_partitions")


def map_partitions(function: Callable[..., Any], results: Any, frame: Any, *arguments: Any) -> Any:
    """Apply ``function(partition, results, *arguments)``. The results travel to a worker once."""
    from dask import delayed
    from dask.dataframe.utils import make_meta

    meta = function(make_meta(frame), results, *arguments)
    return frame.map_partitions(function, delayed(results, traverse=False), *arguments, meta=meta)


@dataclass(frozen=True)
class PartitionedPrediction:
    """The methods of a `Prediction` that keep one row for each person, as lazy Dask objects."""

    results: Any
    frame: Any
    options: dict[str, Any]

    def _lazily(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        call = _Call(self.options, method, arguments, keywords)
        return map_partitions(call, self.results, self.frame)

    mean = partialmethod(_lazily, "mean")
    interval = partialmethod(_lazily, "interval")
    quantile = partialmethod(_lazily, "quantile")
    ecdf = partialmethod(_lazily, "ecdf")
    prob_above = partialmethod(_lazily, "prob_above")
    prob_bounds = partialmethod(_lazily, "prob_bounds")
    summary_frame = partialmethod(_lazily, "summary_frame")


@dataclass(frozen=True)
class _Call:
    options: dict[str, Any]
    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def __call__(self, partition: Any, results: Any) -> Any:
        prediction = results.get_prediction(partition, **self.options)
        return getattr(prediction, self.method)(*self.arguments, **self.keywords)
