"""Who took the treatment, in a trial where not everyone did as they were assigned."""

from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.cohort import Cohort
from cmcstats.data.read.columns import read_column
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.labels import key
from cmcstats.data.read.responses import count_levels, describe_levels
from cmcstats.data.study import ARMS, TREATED
from cmcstats.errors import CMCError, listing

_LEAST_KNOWN = 10
# In standard errors.
_CLEARLY = 3


def read_received(option: Any, frame: Frame, cohort: Cohort) -> Floats:
    """1, 0 or NaN for each person. The column has the arms' own levels, or else no and yes."""
    study = cohort.study
    name = cohort.reader.columns.get("received", "received")
    if study.n_arms > len(ARMS):
        raise CMCError("received= is for two arms. Pick them with treated= and control=.")
    if name in cohort.covariates:
        raise CMCError(f"{name!r} comes after randomisation, so it is no covariate. Leave it out.")
    raw = frame.per_person(option, "received").iloc[cohort.rows.positions]
    codes, found = pd.factorize(read_column(name, raw, text_as_labels=True, is_response=True))
    arms = cohort.reader.treatment.levels[: len(ARMS)]
    keys = list(map(key, found))
    coding = next(
        (own for own in (list(map(key, arms)), ["0", "1"]) if set(keys) <= set(own)), None
    )
    if coding is None:
        raise CMCError(
            f"received= says who took the treatment, but {name!r} has "
            f"{describe_levels(count_levels(pd.Series(found[codes[codes >= 0]])))}. Use "
            f"{listing(arms)}, or no and yes, or 0 and 1, with NaN where it is unknown."
        )
    taken = np.array([*map(coding.index, keys), np.nan])[codes]
    if min(np.count_nonzero(~np.isnan(taken[rows])) for rows in study.assigned) < _LEAST_KNOWN:
        raise CMCError(
            f"{name!r} is known for under {_LEAST_KNOWN} people in one arm. If nobody there could "
            "take the treatment, fill in that they did not."
        )
    _check_direction([taken[rows] for rows in study.assigned], name, cohort)
    return taken


def _check_direction(by_arm: list[Floats], name: str, cohort: Cohort) -> None:
    """A column that was read the wrong way round would reverse the effect."""
    known = [own[~np.isnan(own)] for own in by_arm]
    control, treated = (own.mean() for own in known)
    std_err = sum(own.var() / len(own) for own in known) ** 0.5
    if control - treated > _CLEARLY * std_err:
        arm = cohort.reader.treatment.levels[TREATED]
        raise CMCError(
            f"By {name!r}, {treated:.0%} of those assigned to {arm} took it, and {control:.0%} of "
            "the controls. received= says which arm each person had, and not whether they adhered. "
            "Give it the same values as the treatment."
        )
