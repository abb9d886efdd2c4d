"""A model as a flat list of parts in plain JSON, and back. A part refers only to earlier ones."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.sharing.kinds import BY_CLASS, BY_NAME

# With each part counted as often as it is used. A short file could otherwise take for ever to run.
_MOST_USES = 5_000_000
_DEEPEST = 150
_NOT_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}
_DTYPES = {"b": "bool", "i": "int64", "u": "int64", "f": "float64", "M": "M8[ns]", "m": "m8[ns]"}


class UnknownKindError(ValueError):
    """A part is of a kind that this version lacks."""


def to_parts(root: Any) -> list[dict[str, Any]]:
    """The last part is the `root`. Parts that are equal are stored once."""
    writer = _Writer()
    writer.value(root)
    return writer.parts


def from_parts(parts: list[dict[str, Any]]) -> Any:
    """The last part, with all that it refers to."""
    reader = _Reader()
    for part in parts:
        reader.add(part)
    return reader.built[-1]


class _Writer:
    def __init__(self) -> None:
        self.parts: list[dict[str, Any]] = []
        self._by_text: dict[str, int] = {}
        # Each object is kept beside its place, so that its id is not given to another.
        self._by_id: dict[int, tuple[int, Any]] = {}

    def value(self, value: Any) -> Any:
        match value:
            case _ if type(value) in BY_CLASS:
                return {"part": self._place(value)}
            case np.generic():
                return self.value(value.item())
            case float() if not math.isfinite(value):
                return {"number": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray():
                return _array(value)
            case np.dtype():
                return {"dtype": value.kind}
            case list() | pd.Index():
                return [self.value(item) for item in value]
            case tuple() | range():
                return {"tuple": self.value(list(value))}
            case frozenset():
                return {"set": self.value(sorted(value))}
            case dict():
                return {"map": [self.value(list(item)) for item in value.items()]}
        raise TypeError(f"A file cannot hold a {type(value).__name__}.")

    def _place(self, part: Any) -> int:
        if id(part) not in self._by_id:
            kind = BY_CLASS[type(part)]
            record = {"kind": kind.name}
            record |= {name: self.value(getattr(part, name)) for name in kind.fields}
            place = self._by_text.setdefault(json.dumps(record), len(self.parts))
            if place == len(self.parts):
                self.parts.append(record)
            self._by_id[id(part)] = place, part
        return self._by_id[id(part)][0]


def _array(values: np.ndarray) -> dict[str, Any]:
    items = values.ravel().tolist()
    if values.dtype.kind != "f":
        return {"shape": list(values.shape), "ints": items}
    return {"shape": list(values.shape), "floats": list(map(_shortest, items))}


def _shortest(number: float) -> float | str:
    if not math.isfinite(number):
        return str(number)
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


class _Reader:
    def __init__(self) -> None:
        self.built: list[Any] = []
        self._uses: list[int] = []
        self._depths: list[int] = []
        self._referred: list[int] = []

    def add(self, record: dict[str, Any]) -> None:
        kind = BY_NAME.get(record["kind"])
        if kind is None:
            raise UnknownKindError(record["kind"])
        if record.keys() != {"kind", *kind.fields}:
            raise ValueError(f"a {kind.name} has the wrong fields")
        self._referred = []
        arguments = {name: self._value(record[name]) for name in kind.fields}
        self._uses.append(1 + sum(self._uses[place] for place in self._referred))
        self._depths.append(1 + max((self._depths[place] for place in self._referred), default=0))
        if self._uses[-1] > _MOST_USES or self._depths[-1] > _DEEPEST:
            raise ValueError("its parts are nested too deeply")
        self.built.append(kind.build(**arguments))

    def _value(self, stored: Any) -> Any:
        match stored:
            case None | bool() | int() | float() | str():
                return stored
            case list():
                return [self._value(item) for item in stored]
            case {"part": int(place)} if 0 <= place < len(self.built):
                self._referred.append(place)
                return self.built[place]
            case {"number": str(name)}:
                return _NOT_FINITE[name]
            case {"floats": list(items), "shape": list(shape)}:
                return np.array(items, dtype=float).reshape(shape)
            case {"ints": list(items), "shape": list(shape)}:
                return np.array(items, dtype=np.int64).reshape(shape)
            case {"dtype": str(kind)}:
                return np.dtype(_DTYPES.get(kind, "object"))
            case {"tuple": list(items)}:
                return tuple(self._value(items))
            case {"set": list(items)}:
                return frozenset(self._value(items))
            case {"map": list(items)}:
                return dict(self._value(items))
        raise ValueError("a value is of no known type")
