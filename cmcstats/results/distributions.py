"""What can be asked of any predictive distributions, with answers on the caller's index."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cmcstats import errors
from cmcstats.arrays import Floats, Mask
from cmcstats.data.formula.limits import MOST_CELLS
from cmcstats.data.read.codes import refuse_codes
from cmcstats.data.read.columns import read_numbers
from cmcstats.data.read.frames import is_series
from cmcstats.data.read.rows import Rows
from cmcstats.display.wording import highest_level
from cmcstats.distributions.basic import Distribution
from cmcstats.errors import CMCError, check_count, check_random_state, counted, echo, is_number


class Distributions(ABC):
    _rows: Rows

    def mean(self) -> pd.Series:
        """The expected value: for a binary outcome, the risk difference or the risk."""
        return self._rows.series(self._distribution.mean(), "mean")

    def quantile(self, q: float | Sequence[float]) -> pd.Series | pd.DataFrame:
        """A Series for one level, or a column for each level in a list."""
        levels = _as_list(q, _check_level)
        frame = self._rows.frame(self._quantiles(levels), levels)
        return frame if np.ndim(q) else frame.iloc[:, 0]

    def ecdf(self, value: float | Sequence[float] | pd.Series) -> pd.Series | pd.DataFrame:
        """The chance of at most `value`: a number, each of a list, or one for each person."""
        return self._at(value, "value", "ecdf", self._distribution.ecdf)

    def prob_above(self, threshold: float | Sequence[float] | pd.Series = 0) -> Any:
        """The chance of over `threshold`, which is given as in `ecdf`."""
        return self._at(
            threshold, "threshold", "prob_above", lambda at: 1 - self._distribution.ecdf(at)
        )

    def sample(
        self, n: int = 1, random_state: int | np.random.Generator | None = 0
    ) -> pd.DataFrame:
        """`n` independent draws for each person, one in each column."""
        check_count("n", n, least=1)
        check_random_state(random_state)
        if n * len(self._rows.index) > MOST_CELLS:
            raise CMCError(f"That is more than the limit of {MOST_CELLS:,} draws. Lower n.")
        shape = (len(self._rows.positions), n)
        rng = np.random.default_rng(random_state)
        return self._rows.frame(self._distribution.sample(shape, rng), range(n))

    @property
    @abstractmethod
    def _distribution(self) -> Distribution: ...

    @property
    def _scored(self) -> str:
        """Whose scores limit the tails."""
        return "the study"

    def _flags(self, flags: Mask) -> pd.arrays.BooleanArray:
        values = self._rows.series(flags, "flags").to_numpy()
        return pd.arrays.BooleanArray(values == 1, np.isnan(values))

    def _quantiles(self, levels: list[float]) -> Floats:
        values = self._distribution.quantiles(levels)
        inner = [0 < level < 1 for level in levels]
        if count := np.isinf(values[:, inner]).any(axis=1).sum():
            n_scores = self._distribution.n_scores
            cause = f"{self._scored} has only {counted(int(n_scores), 'score', 'scores')}"
            warn_of_infinite_bounds(count, 1 - 2 / (n_scores + 1), cause)
        return values

    def _per_person(self, value: Any, argument: str) -> Floats:
        if is_series(value):
            raw = self._rows.match(value, argument)
            is_infinite = raw.isin([np.inf, -np.inf])
            numbers = read_numbers(argument, raw.mask(is_infinite)).to_numpy(copy=True)
            refuse_codes(argument, numbers, "add a tiny amount to it")
            numbers[is_infinite] = raw[is_infinite]
            return numbers
        _check_number(argument, value)
        return np.full(len(self._rows.positions), float(value))

    def _at(self, value: Any, argument: str, name: str, read: Callable[[Floats], Floats]) -> Any:
        if is_series(value) or not np.ndim(value):
            at = self._per_person(value, argument)
            answers = read(np.where(np.isnan(at), 0.0, at))
            return self._rows.series(np.where(np.isnan(at), np.nan, answers), name)
        values = _as_list(value, lambda item: _check_number(argument, item))
        if len(values) * len(self._rows.index) > MOST_CELLS:
            raise CMCError(f"{argument}= is too long. For each person's own value, pass a Series.")
        columns = [read(self._per_person(item, argument)) for item in values]
        return self._rows.frame(np.column_stack(columns), values)


def warn_of_infinite_bounds(count: int, highest: float, cause: str) -> None:
    errors.warn(
        f"{counted(count)} an infinite bound, because {cause} to calibrate on. "
        f"The highest finite level of an interval is {highest_level(highest)}. Raise alpha, or use "
        "more data. Where a person's own weight is large, the level is lower still.",
        errors.SmallSampleWarning,
    )


def _as_list(value: Any, check: Callable[[Any], None]) -> list[float]:
    items = list(value) if np.ndim(value) else [value]
    if not items:
        raise CMCError("The list is empty. Give at least one number.")
    for item in items:
        check(item)
    return items


def _check_number(name: str, value: Any) -> None:
    if not is_number(value):
        raise CMCError(f"{name}={echo(value)} must be a number.")


def _check_level(q: Any) -> None:
    if not (is_number(q) and 0 <= q <= 1):
        raise CMCError(f"q={echo(q)} must lie from 0 to 1: q=0.5 gives the median.")
