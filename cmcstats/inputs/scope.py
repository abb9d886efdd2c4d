"""The functions and constants that a formula takes from the notebook, as they were at the fit."""

import builtins
import pickle
from collections import ChainMap
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from cmcstats.errors import CMCError, caller

# formulaic's own exp10 computes x**10.
_PROVIDED = {**TRANSFORMS, "exp10": lambda x: np.power(10.0, x)}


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
        value = variables[name]
        is_long = isinstance(value, np.ndarray | list | tuple) and np.size(value) >= n_rows
        if is_long or isinstance(value, pd.Series | pd.DataFrame):
            raise CMCError(
                f"{name!r} is a variable that holds data, but it is no column of the data, so its "
                "rows cannot be matched. Add it as a column, and name the column in the formula."
            )
        try:
            self._copies[name] = pickle.loads(cloudpickle.dumps(value))
        except (TypeError, pickle.PicklingError) as error:
            raise CMCError(
                f"The formula uses {name!r}, which cannot be stored with the fit ({error}). "
                "Compute that term as a column first."
            ) from error
        return True

    @property
    def variables(self) -> dict[str, Any]:
        return _PROVIDED | self._copies

    # Plain pickle cannot take modules, or functions defined in a notebook.
    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self._copies)

    def __setstate__(self, state: bytes) -> None:
        self._copies = pickle.loads(state)
