"""The people on whom predictions are checked, and their columns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.cohort import Cohort
from cmcstats.data.read.codes import refuse_codes
from cmcstats.data.read.columns import is_categorical, read_numbers
from cmcstats.data.read.frames import Frame
from cmcstats.data.sampling import Sampling
from cmcstats.estimation.grouping import read_grouping


@dataclass(frozen=True)
class CheckedPeople:
    """The people whom a check is about: those in `frame` or, with none, those in the fit."""

    cohort: Cohort
    frame: Frame | None

    @classmethod
    def of(cls, cohort: Cohort, newdata: Any) -> "CheckedPeople":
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
        """The name and the values of a column that divides people. Codes become categories."""
        name, values = self.column(option, argument)
        if self.cohort.is_code(name):
            return name, values.astype("category")
        numbers = read_grouping(name, values)
        is_checked = isinstance(option, str) and name in self.cohort.covariates
        if not (is_categorical(numbers) or is_checked):
            refuse_codes(name, numbers.to_numpy(), "pass the column as a category, or cut it")
        return name, values

    def printed(self, option: Any, name: str, values: pd.Series) -> str:
        """The name to print for a grouping.

        `df["male"] == 0` has its column's name, but must not pass for that column.
        """
        if isinstance(option, str) or name not in self.cohort.label.labels:
            return name
        return f"condition on {name}" if set(values.dropna().unique()) <= {0, 1} else name

    def truth(self, option: Any) -> Floats:
        """Each person's true effect."""
        name, raw = self.column(option, "truth")
        effects = read_numbers(name, raw).to_numpy()
        refuse_codes(name, effects, "add a tiny amount to it")
        return effects

    def sampling(self) -> Sampling:
        """The people's weights and clusters. New data have them if they have those columns."""
        if self.frame is None:
            return self.cohort.study.sampling
        return self.cohort.reader.sampling(self.frame)
