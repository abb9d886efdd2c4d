"""Take out the name of any level that under five people have. A loaded model then lacks it."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.data.encoding.encoder import Computed, Factor, Input
from cmcstats.data.encoding.nodes import Column
from cmcstats.data.read.labels import label
from cmcstats.data.read.responses import Response
from cmcstats.data.read.surv import Surv
from cmcstats.model.traversal import rebuilt
from cmcstats.model.view import ModelView
from cmcstats.outcomes.censored import Censored, Endpoint
from cmcstats.outcomes.limited import Ordered


def without_rare_levels(view: ModelView, rare: dict[str, set[str]]) -> ModelView:
    """`rare` has each column's labels. The arms and the event define the study, so they stay."""
    reader = rebuilt(view.reader, _Unnaming(rare))
    outcome = view.outcome
    if isinstance(outcome, Ordered):
        outcome = replace(outcome, levels=reader.outcome.levels)
    if isinstance(outcome, Censored) and isinstance(reader.outcome, Surv):
        outcome = replace(outcome, endpoint=Endpoint.of(reader.outcome, view.label))
    return replace(view, reader=reader, outcome=outcome)


@dataclass(frozen=True)
class _Unnaming:
    rare: dict[str, set[str]]

    def __call__(self, part: Any) -> Any:
        match part:
            case Input(name, list(levels)):
                named = [None if self._is_rare(name, level) else level for level in levels]
                return replace(part, levels=named)
            case Factor(_, _, [Column(name)], coding) if coding is not None:
                is_rare = [self._is_rare(name, value) for value in coding.values]
                values = np.where(is_rare, np.nan, coding.values)
                part = replace(part, coding=replace(coding, values=values))
            case Response():
                return self._response(part)
        if isinstance(part, Factor | Computed):
            return replace(part, name=self._without_quoted(part.name, part.columns))
        return part

    def _is_rare(self, name: str, level: Any) -> bool:
        return label(level) in self.rare.get(name, ())

    def _response(self, response: Response) -> Response:
        """Its levels keep their places, under a number."""
        n_kept = 0 if response.is_ordered else response.n_coded
        kept = response.levels[:n_kept]

        def unnamed(name: str, levels: Any) -> list[Any]:
            is_hidden = [self._is_rare(name, each) and label(each) not in kept for each in levels]
            numbered = [f"rare level {place + 1}" for place in range(len(levels))]
            return np.where(is_hidden, numbered, np.array(levels, dtype=object)).tolist()

        dtypes = dict(response.dtypes)
        for name, dtype in response.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype):
                dtypes[name] = pd.CategoricalDtype(unnamed(name, dtype.categories), dtype.ordered)
        levels = tuple(unnamed(response.name, response.levels))
        return replace(response, levels=levels, dtypes=dtypes)

    def _without_quoted(self, text: str, columns: list[str]) -> str:
        """A term may name a level, as in I(site == "Leeds")."""
        for name in columns:
            for level in self.rare.get(name, ()):
                text = re.sub(rf"""(["']){re.escape(level)}\1""", "...", text)
        return text
