"""The options that have a value for each row: propensities, weights, clusters and strata."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, normalised
from cmcstats.data.checks.nesting import nested, refuse_crossed_clusters
from cmcstats.data.options import Options, is_per_person
from cmcstats.data.read.codes import refuse_codes
from cmcstats.data.read.columns import read_identifiers, read_numbers
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.labels import key
from cmcstats.data.read.numbers import constant_as_typed
from cmcstats.data.read.responses import Response
from cmcstats.data.sampling import Sampling, Strata
from cmcstats.data.study import ARMS, CONTROL, Study, both_arms
from cmcstats.errors import CMCError, is_number, listing

# Chances that were typed, or saved with two decimals, may miss a sum of 1 by this much.
_SUM_SLACK = 0.02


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


PER_PERSON = {
    "propensity": read_propensity,
    "weights": read_weights,
    "groups": read_identifiers,
    "strata": read_identifiers,
}


@dataclass(frozen=True)
class Extras:
    """`values` are for some of a frame's rows, and `titles` name their columns in messages.

    A propensity for each arm has its code as its name. `stratum_sizes` count the whole frame's
    units, and `given_groups` are their codes before they were told apart by stratum.
    """

    values: pd.DataFrame
    titles: dict[Any, str]
    stratum_sizes: Ints | None
    given_groups: pd.Series | None

    @classmethod
    def read(cls, frame: Frame, rows: pd.Index, options: Options, treatment: Response) -> "Extras":
        given: dict[Any, Any] = dict(enumerate(propensity_by_arm(options.propensity, treatment)))
        for name in PER_PERSON:
            option = getattr(options, name)
            if is_per_person(option) or (option is not None and name != "propensity"):
                given[name] = option
        return cls.of(frame, rows, given)

    @classmethod
    def of(cls, frame: Frame, rows: pd.Index, given: dict[Any, Any]) -> "Extras":
        """What is `given` for each option is a column's name, or the values."""
        columns = {}
        titles = {}
        sizes = None
        given_groups = None
        for name, option in given.items():
            argument = name if name in PER_PERSON else "propensity"
            titles[name] = option if isinstance(option, str) else argument
            if is_number(option) and argument == "propensity":
                columns[name] = pd.Series(float(option), rows)
                continue
            raw = frame.per_person(option, argument)
            # Units outside the subset still belong to a survey's design.
            if "strata" not in given or name not in ("groups", "strata"):
                raw = raw.loc[rows]
            columns[name] = pd.Series(PER_PERSON[argument](titles[name], raw), raw.index)
        if "strata" in columns:
            strata = columns["strata"]
            units = columns["strata"].index.to_series()
            if "groups" in columns:
                given_groups = columns["groups"]
                units = nested(given_groups, strata)
                columns["groups"] = units
            sizes = units.groupby(strata).nunique().clip(1).to_numpy()
        return cls(pd.DataFrame(columns, index=rows), titles, sizes, given_groups)

    def take(self, rows: Any) -> "Extras":
        return replace(self, values=self.values.iloc[rows])

    @property
    def gaps(self) -> pd.DataFrame:
        return self.values.isna().rename(columns=self.titles)

    def known_propensity(self, n_arms: int) -> Floats | None:
        if "propensity" in self.values:
            return both_arms(self.values["propensity"].to_numpy())
        if CONTROL not in self.values:
            return None
        return summing_to_one(self.values[list(range(n_arms))].to_numpy())

    def check_nesting(self, study: Study) -> None:
        """Refuse clusters that cross the strata. `study` has these rows, in their order."""
        if self.given_groups is not None:
            groups = self.given_groups.loc[self.values.index].to_numpy(int)
            refuse_crossed_clusters(study, groups, self.values["strata"].to_numpy(int), self.titles)

    def sampling(self) -> Sampling:
        """The weights and the clusters. `with_units` adds strata, once the study is in order."""
        weights = self.values.get("weights")
        clusters = self.values.get("groups")
        return Sampling(
            len(self.values),
            None if weights is None else _normalise(weights.to_numpy()),
            None if clusters is None else clusters.to_numpy(int),
        )

    def with_units(self, sampling: Sampling, units: Ints | None) -> Sampling:
        """The `sampling`, with its units and strata.

        `units` are the clusters or, with no groups, any rows that repeat one person.
        """
        if self.stratum_sizes is None:
            return replace(sampling, clusters=units)
        codes = self.values["strata"].to_numpy(int)
        sizes = self.stratum_sizes
        if units is None:
            sampling = replace(sampling, strata=Strata(codes, sizes))
        else:
            units = pd.factorize(units * len(sizes) + codes)[0]
            of_units = codes[np.unique(units, return_index=True)[1]]
            if "groups" not in self.values:
                n_rows = np.bincount(codes, minlength=len(sizes))
                n_units = np.bincount(of_units, minlength=len(sizes))
                sizes = sizes - n_rows + n_units
            sampling = replace(
                sampling, clusters=units, strata=Strata(of_units, sizes), n_codes=len(of_units)
            )
        if sampling.df < 1:
            raise CMCError(
                "Each stratum has one unit, so the design gives no variance. groups= must be the "
                "units that were sampled within strata=: check that they are not swapped."
            )
        return sampling


def propensity_by_arm(option: Any, treatment: Response) -> list[Any]:
    """Each arm's chance, or the name of its column, if the option gives those."""
    levels = treatment.levels[: treatment.n_coded]
    if is_number(option):
        return [1 - option, option] if len(levels) == len(ARMS) else [option] * len(levels)
    if not isinstance(option, dict):
        if is_per_person(option) and len(levels) > len(ARMS):
            raise CMCError(
                f"One column cannot give the propensities of {len(levels)} arms. Name a column or "
                "a number for each, as in propensity={level: 'column', ...}."
            )
        return []
    given = {key(constant_as_typed(level)): value for level, value in option.items()}
    if given.keys() != set(map(key, levels)):
        raise CMCError(f"propensity= must have the arms {listing(levels)}, not {listing(option)}.")
    for value in given.values():
        if not (isinstance(value, str) or (is_number(value) and 0 < value < 1)):
            raise CMCError("Each arm's propensity= must be a column's name, or lie from 0 to 1.")
    return [given[key(level)] for level in levels]


def _normalise(weights: Floats) -> Floats | None:
    """The weights scaled to a mean of 1, or None if they are all equal.

    Rounding to single precision gives the same result whatever scale they came on.
    """
    if np.ptp(weights) == 0:
        return None
    return (weights / np.sort(weights).mean()).astype(np.float32).astype(float).clip(1e-30)
