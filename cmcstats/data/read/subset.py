"""The rows that `subset=` keeps, and whether they are still a randomised trial."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.options import Options
from cmcstats.data.read.columns import read_identifiers
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.responses import MOST_ARMS, Response
from cmcstats.data.study import Study
from cmcstats.errors import CMCError

# In standard errors. Chance gives this once in some 15,000 trials.
_BEYOND_CHANCE = 4.0
# Of the share that one arm keeps to that of another.
_NEARLY_EVEN = 0.95


def read_subset(subset: Any, frame: Frame) -> Mask:
    """Which of the frame's rows are to be used."""
    if subset is None:
        return np.ones(len(frame), dtype=bool)
    is_query = isinstance(subset, str) and subset not in frame
    mask = pd.Series() if is_query else frame.per_person(subset, "subset")
    if pd.api.types.infer_dtype(mask, skipna=True) != "boolean":
        raise CMCError("subset= must be True or False for each row, as in subset=df['age'] > 50.")
    return mask.astype("boolean").to_numpy(dtype=bool, na_value=False)


def refuse_uneven_subset(
    in_subset: Mask, frame: Frame, treatment: Response, study: Study, options: Options
) -> None:
    """Refuse a subset of a trial that keeps clearly different shares of the arms.

    What was known at randomisation takes the same share of each arm, but for chance.
    """
    if in_subset.all():
        return
    everyone = _randomised_arms(in_subset, frame, treatment)
    rows = np.flatnonzero(~np.isnan(everyone))
    if not len(rows):
        return
    arms = everyone[rows].astype(int)
    if _has_own_allocation(study, arms):
        return
    kept = in_subset[rows]
    n_randomised = np.bincount(arms)
    n_kept = np.bincount(arms[kept], minlength=len(n_randomised))
    shares = n_kept / n_randomised
    least = int(shares.argmin())
    most = int(shares.argmax())
    if shares[least] >= _NEARLY_EVEN * shares[most]:
        return
    pair = (arms == least) | (arms == most)
    units = _randomised_units(frame, rows[pair], arms[pair], options)
    is_least = arms[pair] == least
    covariance_terms = (kept[pair] - kept[pair].mean()) * (is_least - is_least.mean())
    if _is_beyond_chance(covariance_terms, units):
        accounts = [
            f"{n_kept[arm]} of {n_randomised[arm]} people with {treatment.arm_names[arm]}"
            for arm in (most, least)
        ]
        raise CMCError(
            f"subset= keeps {accounts[0]}, but only {accounts[1]}. So it seems to rest on "
            "something that came after randomisation, such as adherence, and those who are left "
            "are not randomised. Drop subset= to compare the arms as assigned, or drop trial=True "
            "and adjust for what decides who stays. If it only picks arms, or strata with an "
            "allocation of their own, cut the data first, as in data[subset]."
        )


def _has_own_allocation(study: Study, everyone: Ints) -> bool:
    """Whether known chances account for the arms' sizes in the subset, and not for `everyone`'s."""
    chances = study.known_propensity
    if chances is None:
        return False
    typical = np.tile(chances.mean(axis=0), (len(everyone), 1))
    return _match(study.arm, chances) and not _match(everyone, typical)


def _match(arms: Ints, chances: Floats) -> bool:
    """Whether the arms' sizes agree with the `chances`, (people, arms)."""
    excess = (np.eye(chances.shape[1])[arms] - chances).T
    return not any(_is_beyond_chance(part, np.arange(len(arms))) for part in excess)


def _randomised_arms(in_subset: Mask, frame: Frame, treatment: Response) -> Floats:
    """Each row's arm, in the subset or not. It is NaN in an arm that the subset drops whole."""
    sources = frame.select(treatment.expression.columns)
    is_compared = np.ones(len(frame), dtype=bool)
    for _, column in sources.items():
        codes = pd.factorize(column)[0]
        kept = np.unique(codes[in_subset])
        if len(kept) <= MOST_ARMS:
            is_compared &= np.isin(codes, kept)
    arms = np.full(len(frame), np.nan)
    # The rows that were left out need not be readable.
    with suppress(CMCError):
        arms[is_compared] = treatment.read(Frame(sources[is_compared]))
    return arms


def _randomised_units(frame: Frame, rows: Ints, arms: Ints, options: Options) -> Ints:
    """Codes for the clusters, if each is in one arm, and else for the people."""
    if options.groups is None:
        return np.arange(len(rows))
    units = np.zeros(len(rows), dtype=int)
    # Clusters may be numbered within strata.
    for argument in ("groups", "strata"):
        option = getattr(options, argument)
        if option is None:
            break
        try:
            codes = read_identifiers(argument, frame.per_person(option, argument).iloc[rows])
        except CMCError:
            break
        # Someone with no cluster stands alone.
        codes = np.where(np.isnan(codes), len(rows) + np.arange(len(rows)), codes)
        units = pd.factorize(2 * len(rows) * units + codes.astype(int))[0]
        if (pd.Series(arms).groupby(units).nunique() == 1).all():
            return units
    return np.arange(len(rows))


def _is_beyond_chance(terms: Floats, units: Ints) -> bool:
    """Whether the sum is far from 0, if each unit's part were as likely to have either sign."""
    parts = np.bincount(units, terms)
    return bool(abs(parts.sum()) > _BEYOND_CHANCE * np.sqrt(parts @ parts))
