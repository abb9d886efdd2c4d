"""The people on whom predictions are checked: those in the fit, or new data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.analyses.coverage import Sampling
from cmcstats.analyses.grouping import read_grouping
from cmcstats.arrays import Floats
from cmcstats.inputs.codes import refuse_codes
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.columns import is_categorical, read_identifiers, read_numbers
from cmcstats.inputs.frames import Frame
from cmcstats.inputs.reader import read_weights


@dataclass(frozen=True)
class Evidence:
    """Rows count through `frame`, or through the people in the fit where that is None."""

    cohort: Cohort
    frame: Frame | None

    @classmethod
    def of(cls, cohort: Cohort, newdata: Any) -> "Evidence":
        return cls(cohort, None if newdata is None else cohort.reader.frame(newdata))

    @property
    def has_outcomes(self) -> bool:
        return self.frame is None or self.cohort.reader.has_responses(self.frame)

    def column(self, option: Any, argument: str) -> tuple[str, pd.Series]:
        """The name and the values of an option that is a column's name, or the values."""
        name = option if isinstance(option, str) else str(getattr(option, "name", None) or argument)
        if self.frame is None:
            return name, self.cohort.column(option, argument)
        return name, self.frame.per_person(option, argument)

    def grouping(self, option: Any, argument: str) -> tuple[str, pd.Series]:
        """The same, for dividing people: numbers that are codes become categories."""
        name, values = self.column(option, argument)
        if self.cohort.is_code(name):
            return name, values.astype("category")
        numbers = read_grouping(name, values)
        is_checked = isinstance(option, str) and name in self.cohort.covariates
        if not (is_categorical(numbers) or is_checked):
            refuse_codes(name, numbers.to_numpy(), "pass the column as a category, or cut it")
        return name, values

    def truth(self, option: Any) -> Floats:
        name, raw = self.column(option, "truth")
        effects = read_numbers(name, raw).to_numpy()
        refuse_codes(name, effects, "add a tiny amount to it")
        return effects

    def sampling(self) -> Sampling:
        """New data count with their weights and clusters where they have those columns."""
        if self.frame is None:
            return Sampling(self.cohort.study.row_weights, self.cohort.study.clusters)
        named = {k: name for k, name in self.cohort.reader.columns.items() if name in self.frame}
        weights, clusters = np.ones(len(self.frame)), None
        if "weights" in named:
            weights = np.nan_to_num(read_weights(*self.column(named["weights"], "weights")))
        if "groups" in named:
            codes = read_identifiers(*self.column(named["groups"], "groups"))
            clusters = pd.factorize(codes, use_na_sentinel=False)[0]
        return Sampling(weights, clusters)
