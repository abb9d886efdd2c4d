"""The people in a fit: their arrays, their labels, and the account of who was left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.formula.design import Design
from cmcstats.data.formula.parsing import Formula
from cmcstats.data.naming import Names
from cmcstats.data.read.reader import NewData, Reader
from cmcstats.data.read.returning import NEW, Records, Register
from cmcstats.data.read.rows import Rows
from cmcstats.data.study import ARMS, Pair, Study
from cmcstats.display.wording import as_heading
from cmcstats.errors import CMCError, CMCWarning, listing, warn

UNKNOWN_ARM = "unknown"


@dataclass(frozen=True)
class Flow:
    """Counts of rows. `repeats` copy another row.

    `dropped` and `missing` have a row for each column with gaps, and count by arm code and
    UNKNOWN_ARM. In `dropped`, each person counts under only one column. A covariate's gaps are
    counted among the rows that nothing else leaves out. `subset` is its name, if it has one.
    """

    subset: str
    outside_subset: int
    other_arms: int
    zero_weight: int
    repeats: int
    dropped: pd.DataFrame
    missing: pd.DataFrame


@dataclass(frozen=True)
class Cohort:
    """`covariates` holds the clean columns that the formula uses, in the study's order.

    `label` gives a column's printed name. `rare_levels` has the labels that under five people have,
    in any column that the formula reads as labels.
    """

    formula: Formula
    study: Study
    rows: Rows
    covariates: pd.DataFrame
    reader: Reader[Design]
    register: Register
    flow: Flow
    label: Names
    rare_levels: dict[str, set[str]]
    # The codes of several arms from the lowest to the highest, if they are numbers or are ordered.
    arm_order: list[int] | None
    has_ordered_arms: bool
    # 1 for those who took the treatment, whatever their arm, and NaN where that is unknown.
    received: Floats | None = None

    def between(self, pair: Pair) -> "Cohort":
        """The same people, with only two arms' outcomes in view."""
        study = self.study.between(pair)
        return replace(self, study=study, reader=replace(self.reader, pair=pair))

    @property
    def codes(self) -> Sequence[int]:
        """Those that the arms in view have in the whole study."""
        return self.reader.pair or range(self.study.n_arms)

    @property
    def arm_labels(self) -> Sequence[str]:
        """In frames, for the arms in view: their roles if there are two, and else their levels."""
        return ARMS if self.study.n_arms == len(ARMS) else self.reader.treatment.arm_names

    @property
    def arm_headings(self) -> Sequence[str]:
        """In print: their roles if there are two with no names of their own."""
        treatment = self.reader.treatment
        names = self.label.arms(treatment.name, treatment.levels, treatment.n_coded)
        is_unnamed = names == treatment.arm_names and self.study.n_arms == len(ARMS)
        if is_unnamed:
            return ARMS
        is_label = treatment.name in self.label.labels and names != tuple(
            treatment.levels[: len(names)]
        )
        return [as_heading(names[code]) if is_label else names[code] for code in self.codes]

    @property
    def feature_names(self) -> list[str]:
        """The design's columns, then the treatment's, which the S-learner takes too."""
        treatment = self.reader.treatment
        more = [treatment.name] if treatment.n_coded <= len(ARMS) else treatment.arm_names[1:]
        return [*self.reader.design.names, *more]

    @property
    def gaps(self) -> pd.DataFrame:
        """The blanks among the covariates that leave some term with no value."""
        return self.reader.design.gaps(self.covariates)

    @property
    def complete_columns(self) -> Mask:
        """The design's columns that rest on no covariate with a gap."""
        design = self.reader.design
        is_complete = np.full(self.study.x.shape[1], True)
        for name in design.indicators:
            is_complete[design.columns_by_covariate[name]] = False
        return is_complete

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
            return pd.Series(treatment.levels).take(self.register.arms).reset_index(drop=True)
        raise CMCError(
            f"A fit from arrays or from a pickle knows only its covariates by name, and not "
            f"{option!r}. Pass the values, as in {argument}=df[{option!r}]."
        )

    def places(self, people: NewData) -> Ints:
        """Each person's place in the study if they were in the fit, and otherwise NEW."""
        return self.register.find(Records.of(people, self.reader))

    def warn_if_propensity_unknown(self, people: NewData) -> None:
        """For the forms whose guarantee needs each new person's own propensity."""
        known = people.study.known_propensity
        lacks = np.True_ if known is None else np.isnan(known).any(axis=1)
        if self.reader.knows_propensity and (lacks & (self.places(people) == NEW)).any():
            names = self.reader.propensity_columns
            remedy = f"Add {listing(names)}" if names else "Give propensity= as a column's name"
            warn(
                "newdata lacks the known propensity, so an estimate stands in and coverage is "
                f"approximate. {remedy} to keep the guarantee.",
                CMCWarning,
            )

    def is_code(self, name: str) -> bool:
        """Whether a column's numbers were declared to be labels."""
        return name in self.formula.labelled or name in map(
            self.reader.columns.get, ("groups", "strata")
        )
