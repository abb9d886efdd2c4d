"""Take out the name of any level that under five people have. A loaded model then lacks it."""

import re
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.cohort import Cohort
from cmcstats.data.encoding.encoder import Computed, Encoder, Factor, Input
from cmcstats.data.encoding.nodes import Columns, Lookup
from cmcstats.data.read.labels import label
from cmcstats.data.read.numbers import number_columns
from cmcstats.data.read.responses import Response
from cmcstats.data.read.surv import Surv
from cmcstats.model.traversal import rebuilt
from cmcstats.model.view import ModelView
from cmcstats.outcomes.censored import Censored, Endpoint
from cmcstats.outcomes.limited import Ordered
from cmcstats.rounding import FEWEST_TO_NAME


def without_rare_levels(view: ModelView, cohort: Cohort) -> ModelView:
    """The arms and the event define the study, so they keep their names."""
    inputs = cast(Encoder, view.reader.design).inputs
    categories = [each for each in inputs if each.levels is not None]
    columns = {each.name: each.places(cohort.covariates[each.name]) for each in categories}
    columns |= dict(zip(*number_columns(cohort.covariates), strict=True))
    unnaming = _Unnaming(cohort.rare_levels, columns)
    reader = rebuilt(view.reader, unnaming)
    name = unnaming.without_quoted(view.outcome.name, list(cohort.rare_levels))
    outcome = replace(view.outcome, name=name)
    if isinstance(outcome, Ordered):
        outcome = replace(outcome, levels=reader.outcome.levels)
    if isinstance(outcome, Censored) and isinstance(reader.outcome, Surv):
        outcome = replace(outcome, endpoint=Endpoint.of(reader.outcome, view.label))
    return replace(view, reader=reader, outcome=outcome)


@dataclass(frozen=True)
class _Unnaming:
    """`rare` has each column's labels, and `columns` the covariates as the trees take them."""

    rare: dict[str, set[str]]
    columns: Columns

    def __call__(self, part: Any) -> Any:
        match part:
            case Input(name, list(levels)):
                named = [None if self._is_rare(name, level) else level for level in levels]
                return replace(part, levels=named)
            case Lookup(name, values) if name in self.columns:
                places = np.arange(len(values))
                return replace(part, values=_unless_rare(values, places, self.columns[name]))
            case Factor():
                return self._factor(part)
            case Computed(name, columns):
                return replace(part, name=self.without_quoted(name, columns))
            case Response():
                return self._response(part)
        return part

    def _factor(self, factor: Factor) -> Factor:
        """A level that is computed may be rare too, as the top one of C(age // 10)."""
        coding = factor.coding
        if coding is not None:
            found = factor.trees[0]({name: self.columns[name] for name in factor.columns})
            coding = replace(coding, values=_unless_rare(coding.values, coding.values, found))
        return replace(factor, name=self.without_quoted(factor.name, factor.columns), coding=coding)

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

    def without_quoted(self, text: str, columns: list[str]) -> str:
        """A term may name a level, as in I(site == "Leeds")."""
        for name in columns:
            for level in self.rare.get(name, ()):
                text = re.sub(rf"""(["']){re.escape(level)}\1""", "...", text)
        return text


def _unless_rare(values: Floats, levels: Any, found: Floats) -> Floats:
    """NaN in place of each value whose level is `found` in too few people."""
    counts = pd.Series(found).value_counts().reindex(levels, fill_value=0).to_numpy()
    return np.where(counts < FEWEST_TO_NAME, np.nan, values)
