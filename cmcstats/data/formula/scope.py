"""The functions and constants that a formula takes from the notebook, as they were at the fit."""

import builtins
import io
import pickle
from collections import ChainMap
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from cmcstats.data.read.numbers import constant_as_typed
from cmcstats.errors import CMCError, caller

_FEW_VALUES = 20


def _as_column(values: Any) -> Any:
    """formulaic cannot look for gaps in an array of text, such as np.where gives."""
    return pd.Series(values) if isinstance(values, np.ndarray) and values.ndim == 1 else values


_PROVIDED = {
    **TRANSFORMS,
    "I": _as_column,
    "C": lambda values, *more, **named: TRANSFORMS["C"](_as_column(values), *more, **named),
    # formulaic's own computes x**10.
    "exp10": lambda x: np.power(10.0, x),
}


class Scope:
    """Copies of the variables that a formula uses, and nothing else from the notebook."""

    def __init__(self) -> None:
        self._copies: dict[str, Any] = {}

    def capture(self, name: str, n_rows: int, *, called: bool) -> bool:
        """Copy the caller's variable. Returns whether the name means anything."""
        frame = caller()[0]
        variables = ChainMap(dict(frame.f_locals), frame.f_globals)
        if name not in variables or (called and not callable(variables[name])):
            return name in _PROVIDED or hasattr(builtins, name)
        try:
            self._copies[name] = constant_as_typed(_Copier(name, n_rows).copy(variables[name]))
        except (TypeError, pickle.PicklingError) as error:
            raise CMCError(
                f"The formula uses {name!r}, which cannot be stored with the fit ({error}). "
                "Compute that term as a column first."
            ) from error
        return True

    def has_own(self, name: str) -> bool:
        """Whether the notebook gave this name a meaning."""
        return name in self._copies

    @property
    def variables(self) -> dict[str, Any]:
        return _PROVIDED | self._copies

    # Plain pickle cannot take modules, or functions defined in a notebook.
    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self._copies)

    def __setstate__(self, state: bytes) -> None:
        self._copies = pickle.loads(state)


class _Copier(cloudpickle.Pickler):
    """Refuses anything as long as the data, even behind a function, such as a stale array."""

    def __init__(self, name: str, n_rows: int) -> None:
        self._name = name
        self._n_rows = max(n_rows, _FEW_VALUES)
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)

    def copy(self, value: Any) -> Any:
        self.dump(value)
        return pickle.loads(self._buffer.getvalue())

    def persistent_id(self, value: Any) -> None:
        is_data = isinstance(value, pd.Series | pd.DataFrame | np.ndarray | list)
        if is_data and getattr(value, "shape", None) != () and len(value) >= self._n_rows:
            raise CMCError(
                f"{self._name!r} holds or uses data from outside the frame, whose rows cannot be "
                "matched. Compute the term as a column, and name that column in the formula."
            )
