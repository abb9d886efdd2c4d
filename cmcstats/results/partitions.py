"""Score a Dask frame lazily, one partition at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import pandas as pd

from cmcstats.data.read.frames import is_dask
from cmcstats.errors import CMCError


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

    def __reduce__(self) -> Any:
        raise CMCError(
            "A lazy prediction needs the whole fit, with everyone's data. Compute its results, or "
            "pickle the fit itself."
        )

    def _lazily(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        given: dict[Any, Any] = dict(enumerate(arguments)) | keywords
        options = self.options
        # Dask Series come to each partition in parts.
        split = {place: given.pop(place) for place in list(given) if is_dask(given[place])}
        places = list(split)

        def answer(partition: Any, results: Any, *parts: pd.Series) -> Any:
            named = given | dict(zip(places, parts, strict=True))
            positional = [named.pop(place) for place in range(len(named)) if place in named]
            table = getattr(results.get_prediction(partition, **options), method)(
                *positional, **named
            )
            # Parquet takes only text as names, and levels are numbers.
            return table.rename(str(table.name)) if table.ndim == 1 else table.rename(columns=str)

        return map_partitions(answer, self.results, self.frame, *split.values())

    mean = partialmethod(_lazily, "mean")
    conf_int = partialmethod(_lazily, "conf_int")
    interval = partialmethod(_lazily, "interval")
    quantile = partialmethod(_lazily, "quantile")
    ecdf = partialmethod(_lazily, "ecdf")
    prob_above = partialmethod(_lazily, "prob_above")
    prob_bounds = partialmethod(_lazily, "prob_bounds")
    summary_frame = partialmethod(_lazily, "summary_frame")
