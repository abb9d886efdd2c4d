"""The names under which the user's estimator gets its columns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from sklearn.compose import ColumnTransformer

from cmcstats.data.estimator_parts import parts_of

_BOOSTERS = ("xgboost", "lightgbm")
# They refuse these characters in a name, so each gets its full-width twin.
_TO_SAFE = {code: code + 0xFEE0 for code in map(ord, '[]<{}",:')}
_FROM_SAFE = {safe: code for code, safe in _TO_SAFE.items()}


def name_columns(estimator: Any, names: list[str]) -> list[str] | None:
    """None where no part picks columns by name. It may rename what the estimator's parts pick."""
    parts = list(parts_of(estimator))
    pickers = [part for part in parts if isinstance(part, ColumnTransformer)]
    if not pickers:
        return None
    if not any(type(part).__module__.startswith(_BOOSTERS) for part in parts):
        return names
    for picker in pickers:
        picker.transformers = [(*step, _safe(columns)) for *step, columns in picker.transformers]
    return _safe(names)


def _safe(columns: Any) -> Any:
    if isinstance(columns, str):
        return columns.translate(_TO_SAFE)
    if callable(columns):
        return _SafeSelector(columns)
    return list(map(_safe, columns)) if pd.api.types.is_list_like(columns) else columns


@dataclass(frozen=True)
class _SafeSelector:
    select: Any

    def __call__(self, frame: pd.DataFrame) -> Any:
        return _safe(self.select(frame.rename(columns=lambda name: name.translate(_FROM_SAFE))))
