"""New data, read as the fit's own were."""

from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.encoding.new_people import AnyDesign, encode_new, read_typed
from cmcstats.data.read.codes import CodeGuard
from cmcstats.data.read.columns import read_numbers
from cmcstats.data.read.extras import Extras, read_propensity, summing_to_one
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.responses import Response
from cmcstats.data.read.rows import Rows
from cmcstats.data.read.surv import Surv
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import Family, Pair, Study, both_arms
from cmcstats.errors import CMCError, MissingDataWarning, listing, warn

Coded = TypeVar("Coded", bound=AnyDesign, covariant=True)


@dataclass(frozen=True)
class NewData:
    """The usable `rows` of a `frame`, as a `study` and as clean `covariates`.

    The study's outcomes are NaN and its arms unknown, unless they were read. Its known propensities
    are NaN for anyone who came without them. People `beyond_range` are unlike any in the fit.
    """

    frame: Frame
    rows: Rows
    study: Study
    covariates: pd.DataFrame
    beyond_range: Mask

    def take(self, rows: Mask) -> "NewData":
        return replace(
            self,
            rows=replace(self.rows, positions=self.rows.positions[rows]),
            study=self.study.take(rows),
            covariates=self.covariates[rows],
            beyond_range=self.beyond_range[rows],
        )

    def propensity(self, estimated: Floats) -> Floats:
        """People x arms: the known one, or else that which was `estimated`."""
        known = self.study.known_propensity
        return estimated if known is None else np.where(np.isnan(known), estimated, known)


@dataclass(frozen=True)
class Reader(Generic[Coded]):
    """`columns` names the columns that options such as `propensity` and `weights` named.

    `knows_propensity` says that the fit had one for each person, from a column or otherwise.
    `propensity_by_arm` has each arm's number or column, where the option gave those.
    Outcomes are read only in the `pair` of arms that is in view.
    """

    design: Coded
    modifiers: Coded | None
    outcome: Response | Surv
    treatment: Response
    impute: bool
    columns: dict[str, str]
    takes_arrays: bool
    knows_propensity: bool
    propensity_by_arm: list[Any]
    codes: CodeGuard
    pair: Pair | None = None

    @property
    def propensity_columns(self) -> list[str]:
        """The columns from which new people get their known propensities."""
        given = [self.columns.get("propensity"), *self.propensity_by_arm]
        return [name for name in given if isinstance(name, str)]

    def frame(self, newdata: Any) -> Frame:
        if isinstance(newdata, Frame):
            return newdata
        if self.takes_arrays and isinstance(newdata, np.ndarray | list):
            names = list(self.design.dtypes)
            array = np.asarray(newdata)
            if array.ndim == 1:
                array = array[:, None] if len(names) == 1 else array[None]
            if array.shape[1:] != (len(names),):
                raise CMCError(f"newdata needs {len(names)} columns, but has shape {array.shape}.")
            newdata = pd.DataFrame(array, columns=names)
        return Frame(newdata, "newdata")

    def read(
        self,
        newdata: Any,
        family: Family,
        *,
        modifiers: bool = False,
        observed: bool = False,
        clip: bool = False,
    ) -> NewData:
        """The covariates, or only any `modifiers`; with the outcome and the arm if `observed`.

        `clip` holds numbers beyond the fit's range at its edge.
        """
        frame = self.frame(newdata)
        design = self.modifiers if modifiers and self.modifiers else self.design
        data = read_typed(frame, design.dtypes)
        self.codes.check(data)
        n_arms = len(self.pair or range(self.treatment.n_coded))
        y = np.full((len(frame), 1), np.nan)
        arm = np.full(len(frame), n_arms)
        lacking = {}
        if observed:
            y, arm = self.observed(frame)
            lacking = {
                self.outcome.name: np.isnan(y).any(axis=1),
                self.treatment.name: arm == n_arms,
            }
        usable = self._usable(design, design.gaps(data), lacking)
        data = data if usable.all() else data[usable]
        x, beyond_range = encode_new(design, data, clip=clip)
        study = Study(
            x,
            y[usable, 0],
            arm[usable],
            family,
            Sampling(len(x)),
            known_propensity=None if (known := self._propensity(frame)) is None else known[usable],
            n_arms=n_arms,
            censored_times=y[usable] if y.shape[1] > 1 else None,
        )
        return NewData(frame, Rows(frame.index, np.flatnonzero(usable)), study, data, beyond_range)

    def sampling(self, frame: Frame) -> Sampling:
        """Every row's weight and cluster, where the frame has the fit's columns for them."""
        options = "weights", "groups", "strata"
        given = {k: name for k, name in self.columns.items() if k in options and name in frame}
        if "groups" not in given:
            given.pop("strata", None)
        values = Extras.of(frame, pd.RangeIndex(len(frame)), given).values
        weights = values.get("weights", pd.Series(1.0, values.index)).fillna(0).to_numpy()
        if "groups" not in values:
            return Sampling(len(frame), weights)
        clusters, _ = pd.factorize(values["groups"], use_na_sentinel=False)
        return Sampling(len(frame), weights, clusters)

    def read_columns(self, newdata: Any, names: list[str]) -> tuple[pd.Index, pd.DataFrame]:
        """The caller's index, and some clean covariates of the usable rows, by their positions."""
        frame = self.frame(newdata)
        data = read_typed(frame, {name: self.design.dtypes[name] for name in names})
        self.codes.check(data)
        return frame.index, data if self.impute else data.dropna()

    def has_responses(self, frame: Frame) -> bool:
        needed = {*self.outcome.expression.columns, *self.treatment.expression.columns}
        return needed <= set(frame.columns)

    def observed(self, frame: Frame) -> tuple[Floats, Ints]:
        """The outcomes, in one column or two, and the arms. One out of view gets the next code."""
        y = np.column_stack([self.outcome.read(frame)])
        coded = self.treatment.read(frame)
        codes = self.pair or range(self.treatment.n_coded)
        arm = np.select([coded == code for code in codes], list(range(len(codes))), len(codes))
        sources = {*self.outcome.expression.columns, *self.treatment.expression.columns}
        numeric = sorted(sources & self.codes.usual.keys())
        self.codes.check(pd.DataFrame({name: read_numbers(name, frame[name]) for name in numeric}))
        return y, arm

    def _usable(self, design: AnyDesign, gaps: pd.DataFrame, lacking: dict[str, Mask]) -> Mask:
        """Who can be predicted, given the covariates' `gaps` and what else they are `lacking`."""
        has_gaps = gaps.columns[gaps.to_numpy(bool).any(axis=0)]
        unforeseen = [name for name in has_gaps if name not in design.indicators]
        if self.impute and unforeseen:
            warn(
                f"{listing(unforeseen)} had no missing values at the fit, so its gaps get the "
                "fit's mean, and the intervals make no allowance for that.",
                MissingDataWarning,
            )
        needed = (gaps.iloc[:, :0] if self.impute else gaps).copy()
        for name, rows in lacking.items():
            needed[name] = rows
        usable = ~needed.to_numpy(dtype=bool).any(axis=1)
        if not usable.all():
            elsewhere = " or are in another arm" if lacking and self.treatment.levels[2:] else ""
            remedy = ""
            if not self.impute and len(has_gaps):
                remedy = " A fit with missing='multiple' predicts people who lack a covariate."
            warn(
                f"{(~usable).sum()} of {len(usable)} rows get no prediction, as they lack a value"
                f"{elsewhere}: see {listing(needed.columns[needed.any()])}.{remedy}",
                MissingDataWarning,
            )
        return usable

    def _propensity(self, frame: Frame) -> Floats | None:
        """People x the arms in view, if the frame has the columns for every arm's known chance."""
        names = self.propensity_columns
        if not names or not all(name in frame for name in names):
            return None
        if "propensity" in self.columns:
            chances = both_arms(read_propensity(names[0], frame[names[0]]))
        else:
            columns = [
                read_propensity(each, frame[each]) if each in names else np.full(len(frame), each)
                for each in self.propensity_by_arm
            ]
            chances = summing_to_one(np.column_stack(columns))
        return chances if self.pair is None else chances[:, self.pair]
