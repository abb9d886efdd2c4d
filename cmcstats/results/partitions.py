"""Score a Dask frame lazily, one partition at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import pandas as pd

from cmcstats.inputs.frames import is_dask


def map_partitions(function: Callable[..., Any], results: Any, frame: Any, *arguments: Any) -> Any:
    """Apply ``function(partition, results, *arguments)``. The results travel to a worker once."""
    from dask import delayed
    from dask.dataframe.utils import make_meta

    empty = [make_meta(part) if is_dask(part) else part for part in (frame, *arguments)]
    meta = function(empty[0], results, *empty[1:])
    return frame.map_partitions(function, delayed(results, traverse=False), *arguments, meta=meta)


@dataclass(frozen=True)
class PartitionedPrediction:
    """The methods of a `Prediction` that keep one row for each person, as lazy Dask objects."""

    results: Any
    frame: Any
    options: dict[str, Any]

    def _lazily(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        given = dict(enumerate(arguments)) | keywords
        split = {place: value for place, value in given.items() if is_dask(value)}
        whole = {place: value for place, value in given.items() if place not in split}
        call = _Call(self.options, method, whole, list(split))
        return map_partitions(call, self.results, self.frame, *split.values())

    mean = partialmethod(_lazily, "mean")
    interval = partialmethod(_lazily, "interval")
    quantile = partialmethod(_lazily, "quantile")
    ecdf = partialmethod(_lazily, "ecdf")
    prob_above = partialmethod(_lazily, "prob_above")
    prob_bounds = partialmethod(_lazily, "prob_bounds")
    summary_frame = partialmethod(_lazily, "summary_frame")


@dataclass(frozen=True)
class _Call:
    """Arguments go by position or keyword. Those in `split` are Dask Series, and come in parts."""

    options: dict[str, Any]
    method: str
    whole: dict[Any, Any]
    split: list[Any]

    def __call__(self, partition: Any, results: Any, *parts: pd.Series) -> Any:
        given = self.whole | dict(zip(self.split, parts, strict=True))
        arguments = [given.pop(place) for place in range(len(given)) if place in given]
        prediction = results.get_prediction(partition, **self.options)
        answer = getattr(prediction, self.method)(*arguments, **given)
        # Parquet takes only text as names, and levels are numbers.
        if isinstance(answer, pd.Series):
            return answer.rename(str(answer.name))
        return answer.rename(columns=str)
