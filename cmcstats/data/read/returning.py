"""Recognise the people of a fit when their rows come back as new data.

The models for new people have seen these people's outcomes. Groups or rules made from such
predictions would find effects that are not there, so they get their held-out predictions.
A row is one of the fit's only by its index label together with its values: strangers share values.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy

from cmcstats.arrays import Floats, Ints
from cmcstats.data.encoding.new_people import read_typed
from cmcstats.data.read.numbers import number_columns
from cmcstats.data.read.reader import NewData, Reader
from cmcstats.data.read.rows import own_labels
from cmcstats.errors import CMCError
from cmcstats.sizes import NEARLY_ALL

NEW = -1
_FALSE_ALARM = 0.01


@dataclass(frozen=True)
class Records:
    """Some people's index labels, clean covariates and, if known, outcomes and arms."""

    labels: pd.Index
    covariates: pd.DataFrame
    responses: Floats | None

    @classmethod
    def of(cls, people: NewData, reader: Reader) -> "Records":
        """With all that helps to recognise them, even what their predictions do not need."""
        frame = people.frame
        positions = people.rows.positions
        labels = frame.index[positions] if frame.is_labelled else pd.Index([None] * len(positions))
        covariates = people.covariates
        if covariates.columns.tolist() != list(reader.design.dtypes):
            # Modifiers alone seldom say who a person is.
            with suppress(CMCError):
                covariates = read_typed(frame, reader.design.dtypes).iloc[positions]
        responses = None
        if reader.has_responses(frame):
            with suppress(CMCError):
                both = reader.outcome.read(frame), reader.treatment.read(frame)
                responses = np.column_stack(both)[positions]
        return cls(labels, covariates, responses)

    def keys(self, columns: list[str], *, responses: bool) -> Ints:
        """A hash of each person's values."""
        covariates = self.covariates
        if covariates.columns.tolist() != columns:
            covariates = covariates[columns]
        names, numbers = number_columns(covariates)
        keys = _hash_rows(numbers)
        for name in sorted(set(columns) - set(names)):
            keys = _mixed(keys, pd.util.hash_array(covariates[name].cat.codes.to_numpy()))
        if responses and self.responses is not None:
            keys = _mixed(keys, _hash_rows(self.responses.T))
        return keys


@dataclass(frozen=True)
class _Lookup:
    """Sorted keys take a fraction of a hash table's memory."""

    keys: Ints
    values: np.ndarray

    @classmethod
    def of(cls, keys: Ints, values: np.ndarray) -> "_Lookup":
        """The first of equal keys counts."""
        distinct, first = np.unique(keys, return_index=True)
        return cls(distinct, values[first])

    def __call__(self, keys: Ints, otherwise: float = NEW) -> np.ndarray:
        if not len(self.keys):
            return np.full(len(keys), otherwise)
        # Searching in order keeps to the processor's cache.
        order = keys.argsort()
        places = np.empty(len(keys), dtype=int)
        places[order] = np.searchsorted(self.keys, keys[order]).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.values[places], otherwise)


@dataclass(frozen=True)
class _Directory:
    """The fit's people by their label with one set of values.

    `shares` has, by label, the share of people who have that person's values.
    """

    by_label: _Lookup
    shares: _Lookup

    @classmethod
    def of(cls, keys: Ints, labels: Ints) -> "_Directory":
        places = np.arange(len(keys), dtype=np.int32)
        codes = np.unique(keys, return_inverse=True)[1]
        return cls(
            _Lookup.of(_mixed(keys, labels), places),
            _Lookup.of(labels, (np.bincount(codes) / len(keys))[codes]),
        )


class Register:
    """The people in a fit."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._directories: dict[tuple, _Directory] = {}
        self._keys: dict[tuple, Ints] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        return Register, (replace(self._records, labels=own_labels(self._records.labels)),)

    @property
    def arms(self) -> Ints:
        assert self._records.responses is not None
        return self._records.responses[:, -1].astype(int)

    def find(self, others: Records) -> Ints:
        """Each row's place in the fit, or NEW. Outcomes and arms, where given, are tried first."""
        places = np.full(len(others.labels), NEW)
        columns = others.covariates.columns.tolist()
        if not self._shares_values(others, columns):
            return places
        labels = _hash_labels(others.labels)
        for responses in [False] if others.responses is None else [True, False]:
            left = np.flatnonzero(places == NEW)
            directory = self._directory(columns, responses)
            keys = others.keys(columns, responses=responses)[left]
            by_label = directory.by_label(_mixed(keys, labels[left]))
            # Other people are numbered from 0 too, and some share a namesake's few categories.
            count = (by_label != NEW).sum()
            chances = directory.shares(labels[left], 0.0)
            is_beyond_chance = scipy.stats.poisson.sf(count - 1, chances.sum()) < _FALSE_ALARM
            if is_beyond_chance or (responses and count == np.count_nonzero(chances)):
                places[left] = by_label
        return places

    def _shares_values(self, others: Records, columns: list[str]) -> bool:
        """Most new data have nobody's covariates, and need no directory."""
        if (name := tuple(columns)) not in self._keys:
            self._keys[name] = np.sort(self._records.keys(columns, responses=False))
        ours = self._keys[name]
        theirs = np.sort(others.keys(columns, responses=False))
        return bool((ours[ours.searchsorted(theirs).clip(max=len(ours) - 1)] == theirs).any())

    def _directory(self, columns: list[str], responses: bool) -> _Directory:
        name = (*columns, responses)
        records = self._records
        if name not in self._directories:
            keys = records.keys(columns, responses=responses)
            labels = _hash_labels(records.labels)
            self._directories[name] = _Directory.of(keys, labels)
        return self._directories[name]


def _hash_rows(columns: Floats) -> Ints:
    """A hash for each person, from (columns, people)."""
    keys = np.zeros(columns.shape[1], dtype=np.uint64)
    # Each column has a factor of its own, so that their order counts.
    factors = pd.util.hash_array(np.arange(1, len(columns) + 1)) | np.uint64(1)
    for places in np.array_split(np.arange(len(columns)), columns.size // NEARLY_ALL + 1):
        # Adding zero gives -0.0 the hash of 0.0.
        part = columns[places] + 0.0
        keys += factors[places] @ pd.util.hash_array(part.ravel()).reshape(part.shape)
    return keys


def _hash_labels(labels: pd.Index) -> Ints:
    return pd.util.hash_pandas_object(labels).to_numpy()


def _mixed(keys: Ints, more: Ints) -> Ints:
    return pd.util.hash_array(keys * np.uint64(1_000_003) + more)
