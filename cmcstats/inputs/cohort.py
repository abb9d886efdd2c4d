"""The people in a fit: their arrays, their labels, and the account of who was left out."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from cmcstats.errors import CMCError
from cmcstats.inputs.formula import Formula
from cmcstats.inputs.reader import Reader, Rows
from cmcstats.inputs.study import Study


@dataclass(frozen=True)
class Flow:
    """Counts of rows. `missing` has a row for each column with gaps; it and `dropped` and
    `missing_outcome` count by "control", "treated" and "unknown" arm. `repeats` copy another row.
    """

    given: int
    outside_subset: int
    other_arms: int
    zero_weight: int
    repeats: int
    dropped: pd.Series
    missing_outcome: pd.Series
    missing: pd.DataFrame


@dataclass(frozen=True)
class Cohort:
    """`covariates` holds the clean columns that the formula uses, in the study's order."""

    formula: Formula
    study: Study
    rows: Rows
    covariates: pd.DataFrame
    reader: Reader
    flow: Flow

    @property
    def feature_names(self) -> list[str]:
        """The design's columns, then the treatment, which the S-learner takes as one more."""
        return [*self.reader.design.names, self.reader.treatment.name]

    def column(self, option: Any, argument: str) -> pd.Series:
        """A column by name, or values for each row, for the people in the fit."""
        treatment = self.reader.treatment
        if not isinstance(option, str):
            return self.rows.match(option, argument)
        if option in self.covariates:
            return self.covariates[option]
        if (frame := self.rows.source.frame()) is not None:
            values = frame.per_person(option, argument)
            return values.iloc[self.rows.positions].reset_index(drop=True)
        if option == treatment.name:
            return pd.Series(treatment.levels).take(self.study.arm).reset_index(drop=True)
        raise CMCError(
            f"A fit from arrays or from a pickle knows only its covariates by name, and not "
            f"{option!r}. Pass the values, as in {argument}=df[{option!r}]."
        )

    def is_code(self, name: str) -> bool:
        """Whether a column's numbers were declared to be labels."""
        return name in self.formula.labelled or name == self.reader.columns.get("groups")
