"""New data, read as the fit's own were."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.formula.design import Design, encode_new
from cmcstats.data.read.codes import CodeGuard, refuse_codes
from cmcstats.data.read.columns import read_numbers
from cmcstats.data.read.frames import Frame, aligned, as_pandas, has_labels
from cmcstats.data.read.responses import Response
from cmcstats.data.read.returning import NEW, Records, Register, own_labels
from cmcstats.data.read.source import Source
from cmcstats.data.read.surv import Surv
from cmcstats.data.study import FIRST_PAIR, Pair, both_arms, normalised
from cmcstats.errors import CMCError, CMCWarning, MissingDataWarning, echo, listing, warn

# Chances that were typed, or saved with two decimals, may miss a sum of 1 by this much.
_SUM_SLACK = 0.02


@dataclass(frozen=True)
class Rows:
    """The caller's index, and the place in it of each row that has results."""

    index: pd.Index
    positions: Ints
    source: Source = field(default_factory=Source)
    in_subset: Mask | None = None

    def match(self, values: Any, argument: str) -> pd.Series:
        """From values for the caller's rows, those of the rows that have results."""
        self.source.check_rows(by_label=has_labels(values))
        values = as_pandas(values) if has_labels(values) else aligned(values, argument, self.index)
        if values.index.equals(self.index):
            return values.iloc[self.positions].reset_index(drop=True)
        # The Series may have only these rows.
        given = np.sort(self.positions)
        values = aligned(values, argument, self.index[given])
        return values.iloc[np.searchsorted(given, self.positions)].reset_index(drop=True)

    def __reduce__(self) -> tuple[type, tuple]:
        """A pickle has neither the frame nor the labels of the rows outside any subset."""
        # A range numbers the rows, and so names nobody.
        if self.in_subset is None or isinstance(self.index, pd.RangeIndex):
            return Rows, (own_labels(self.index), self.positions)
        places = self.in_subset.cumsum() - 1
        return Rows, (own_labels(self.index[self.in_subset]), places[self.positions])

    def locate(self, label: Any) -> Ints:
        """The places of a label's rows among those that have results."""
        matches = np.zeros(len(self.index), dtype=bool)
        if isinstance(label, Hashable) and label in self.index:
            matches[self.index.get_loc(label)] = True
        if not matches[self.positions].any():
            raise CMCError(
                f"Nobody in the fit has the index label {echo(label)}. For someone that it left "
                "out, pass their row."
            )
        return np.flatnonzero(matches[self.positions])

    def series(self, values: Floats | Mask, name: str) -> pd.Series:
        return pd.Series(self._scatter(values), index=self.index, name=name, copy=False)

    def frame(self, values: Floats, columns: Any) -> pd.DataFrame:
        return pd.DataFrame(self._scatter(values), index=self.index, columns=columns, copy=False)

    def _scatter(self, values: Floats | Mask) -> Floats:
        full = np.full((len(self.index), *values.shape[1:]), np.nan)
        full[self.positions] = values
        return full


@dataclass(frozen=True)
class NewData:
    """The complete rows of new data. `propensity` is NaN where it is not known.

    `fit_rows` has the place in the study of each person who was in the fit, and NEW for the
    others. `y` and `arm` are empty unless they were read. A censored `y` has two columns.
    """

    rows: Rows
    x: Floats
    propensity: Floats
    beyond_range: Mask
    fit_rows: Ints
    y: Floats = field(default_factory=lambda: np.empty(0))
    arm: Ints = field(default_factory=lambda: np.empty(0, dtype=int))


@dataclass(frozen=True)
class Reader:
    """`columns` names the columns that options such as `propensity` and `weights` named.

    `knows_propensity` says that the fit had one for each person, from a column or otherwise.
    `propensity_by_arm` has each arm's number or column, where the option gave those.
    Outcomes are read only in the `pair` of arms that is in view.
    """

    design: Design
    modifiers: Design | None
    outcome: Response | Surv
    treatment: Response
    impute: bool
    columns: dict[str, str]
    takes_arrays: bool
    knows_propensity: bool
    propensity_by_arm: list[Any]
    register: Register
    codes: CodeGuard
    pair: Pair | None = None

    @property
    def propensity_columns(self) -> list[str]:
        """The columns from which new people get their known propensities."""
        given = [self.columns.get("propensity"), *self.propensity_by_arm]
        return [name for name in given if isinstance(name, str)]

    def without_people(self) -> "Reader":
        """A copy that holds nobody's row, and so takes everyone as new."""
        return replace(self, register=Register.empty())

    def frame(self, newdata: Any) -> Frame:
        if isinstance(newdata, Frame):
            return newdata
        if self.takes_arrays and isinstance(newdata, np.ndarray | list):
            names = list(self.design.example)
            array = np.asarray(newdata)
            if array.ndim == 1:
                array = array[:, None] if len(names) == 1 else array[None]
            if array.shape[1:] != (len(names),):
                raise CMCError(f"newdata needs {len(names)} columns, but has shape {array.shape}.")
            newdata = pd.DataFrame(array, columns=names)
        return Frame(newdata, "newdata")

    def read(
        self, newdata: Any, *, modifiers: bool = False, observed: bool = False, clip: bool = False
    ) -> NewData:
        """The covariates, or only any `modifiers`; with the outcome and the arm if `observed`.

        `clip` holds numbers beyond the fit's range at its edge.
        """
        frame = self.frame(newdata)
        design = self.modifiers if modifiers and self.modifiers else self.design
        data = design.read(frame)
        self.codes.check(data)
        lacking = design.gaps(data)
        gaps = (lacking.iloc[:, :0] if self.impute else lacking).copy()
        if self.impute and (
            new := [n for n in data if lacking[n].any() and n not in design.indicators]
        ):
            warn(
                f"{listing(new)} had no missing values at the fit, so its gaps get the fit's mean, "
                "and the intervals make no allowance for that.",
                MissingDataWarning,
            )
        if observed:
            y = self.outcome.read(frame)
            arm = self.treatment.read(frame)
            arm = np.select([arm == code for code in self.pair or FIRST_PAIR], FIRST_PAIR, np.nan)
            sources = {*self.outcome.expression.columns, *self.treatment.expression.columns}
            numeric = sorted(sources & self.codes.usual.keys())
            self.codes.check(pd.DataFrame({n: read_numbers(n, frame[n]) for n in numeric}))
            gaps[self.outcome.name] = np.isnan(np.column_stack([y])).any(axis=1)
            gaps[self.treatment.name] = np.isnan(arm)
        present = ~gaps.to_numpy(dtype=bool).any(axis=1)
        if not present.all():
            can_impute = not self.impute and lacking.any(axis=None)
            remedy = (
                " A fit with missing='multiple' predicts people who lack a covariate."
                if can_impute
                else ""
            )
            warn(
                f"{(~present).sum()} of {len(frame)} rows get no prediction, as they lack a value"
                f"{' or are in another arm' if observed and self.treatment.levels[2:] else ''}: "
                f"see {listing(gaps.columns[gaps.any()])}.{remedy}",
                MissingDataWarning,
            )
        propensity = self._propensity(frame)[present]
        data = data[present]
        rows = Rows(frame.index, np.flatnonzero(present))
        responses = self._responses(frame)
        records = Records(
            frame.index[present] if frame.is_labelled else pd.Index([None] * len(data)),
            data if design is self.design else self._every_covariate(frame, data),
            None if responses is None else responses[present],
        )
        fit_rows = self.register.find(records)
        x, beyond_range = encode_new(design, data, clip=clip)
        people = NewData(rows, x, propensity, beyond_range, fit_rows)
        return replace(people, y=y[present], arm=arm[present].astype(int)) if observed else people

    def read_columns(self, newdata: Any, names: list[str]) -> tuple[pd.Index, pd.DataFrame]:
        """The caller's index, and some clean covariates of the usable rows, by their positions."""
        frame = self.frame(newdata)
        data = replace(self.design, example=self.design.example[names]).read(frame)
        self.codes.check(data)
        return frame.index, data if self.impute else data.dropna()

    def warn_if_propensity_unknown(self, people: NewData) -> None:
        """For the forms whose guarantee needs each new person's own propensity."""
        if self.knows_propensity and np.isnan(people.propensity[people.fit_rows == NEW]).any():
            names = self.propensity_columns
            remedy = f"Add {listing(names)}" if names else "Give propensity= as a column's name"
            warn(
                "newdata lacks the known propensity, so an estimate stands in and coverage is "
                f"approximate. {remedy} to keep the guarantee.",
                CMCWarning,
            )

    def has_responses(self, frame: Frame) -> bool:
        needed = {*self.outcome.expression.columns, *self.treatment.expression.columns}
        return needed <= set(frame.columns)

    def _every_covariate(self, frame: Frame, modifiers: pd.DataFrame) -> pd.DataFrame:
        """Modifiers alone seldom say who a person is, so use the rest where they are there."""
        try:
            return self.design.read(frame).loc[modifiers.index]
        except CMCError:
            return modifiers

    def _responses(self, frame: Frame) -> Floats | None:
        """They only help to recognise people here, so they need not be there or be readable."""
        try:
            return np.column_stack([self.outcome.read(frame), self.treatment.read(frame)])
        except CMCError:
            return None

    def _propensity(self, frame: Frame) -> Floats:
        """People x the arms in view. A row is NaN unless it has every arm's known chance."""
        n_arms = self.treatment.n_coded
        names = self.propensity_columns
        if not names or not all(name in frame for name in names):
            chances = np.full((len(frame), n_arms), np.nan)
        elif "propensity" in self.columns:
            chances = both_arms(read_propensity(names[0], frame[names[0]]))
        else:
            columns = [
                read_propensity(each, frame[each]) if each in names else np.full(len(frame), each)
                for each in self.propensity_by_arm
            ]
            chances = summing_to_one(np.column_stack(columns))
        return chances if self.pair is None else chances[:, self.pair]


def summing_to_one(chances: Floats) -> Floats:
    """Each arm's given chances, people x arms, without the rounding that a file leaves."""
    errors = np.abs(chances.sum(axis=1) - 1)
    if (errors > _SUM_SLACK).any():
        total = chances[np.nanargmax(errors)].sum()
        raise CMCError(
            f"propensity= must sum to 1 over the {chances.shape[1]} arms that are compared, and "
            f"not to {total:.3g}. Give each arm's chance, as in propensity={{level: chance, ...}}."
        )
    return chances if np.allclose(errors, 0, atol=1e-12) else normalised(chances)


def read_propensity(name: str, raw: pd.Series) -> Floats:
    values = read_numbers(name, raw).to_numpy()
    if len(outside := values[(values <= 0) | (values >= 1)]):
        raise CMCError(
            f"The propensity {name!r} must lie strictly between 0 and 1, but {len(outside)} rows "
            f"have values such as {listing(np.unique(outside)[:3])}. Correct or drop them."
        )
    return values


def read_weights(name: str, raw: pd.Series) -> Floats:
    values = read_numbers(name, raw).to_numpy()
    refuse_codes(name, values, "rescale the weights, which may be on any scale")
    if len(negative := values[values < 0]):
        raise CMCError(
            f"The weights {name!r} must not be negative, but {len(negative)} rows have values "
            f"such as {listing(np.unique(negative)[:3])}. Correct them or set them to NaN."
        )
    return values
