"""Refuse a horizon that the follow-up cannot support."""

from decimal import ROUND_FLOOR, Context

import numpy as np

from cmcstats.arrays import Floats, Ints
from cmcstats.censoring.kaplan_meier import ProductLimit
from cmcstats.data.study import ARMS, CENSORED, EVENT, Study, arm_title
from cmcstats.errors import CMCError, counted

# In each arm: the people still followed, and the share who would be but for events.
LEAST_FOLLOWED = 5
_LEAST_UNCENSORED = 0.05
# Where so few are left free of events, little is unknown, and the horizon may go this much further.
HARDLY_ANY = 0.05
_FURTHER = 1.5


class ShortFollowUpError(CMCError):
    """An arm was not followed as far as the horizon."""


def check_horizon(study: Study, horizon: float, arm_names: tuple[str, ...]) -> None:
    time, kinds = study.follow_up.T
    longest = [_longest(study.follow_up[rows], study.weights[rows]) for rows in study.arms]
    if horizon > min(longest):
        arm = int(np.argmin(longest))
        followed = counted(int((time[study.arms[arm]] >= horizon).sum()), "person", "people")
        shown = float(Context(6, ROUND_FLOOR).create_decimal(repr(min(longest))))
        remedy = f"The longest horizon that works is {shown:g}." if shown else "No horizon works."
        raise ShortFollowUpError(
            f"horizon={horizon:g} is too long: the {arm_title(arm_names, arm)} has "
            f"{followed} followed that far. Each arm needs {LEAST_FOLLOWED}, and a "
            f"{_LEAST_UNCENSORED:.0%} chance of staying uncensored. {remedy}"
        )
    if (first := time[kinds == EVENT].min()) > horizon:
        raise CMCError(
            f"Nobody had the event by horizon={horizon:g}: the first was at {first:g}. The time "
            "must be a length of follow-up, and not a date, in the same units as the horizon."
        )


def check_new_follow_up(follow_up: Floats, arms: Ints, horizon: float) -> None:
    """Refuse new data that stop short of the horizon, where only events would be known."""
    for arm, name in enumerate(ARMS):
        own = follow_up[arms == arm]
        is_cut_short = ((own[:, 1] == CENSORED) & (own[:, 0] < horizon)).any()
        if is_cut_short and _longest(own, np.ones(len(own))) < horizon:
            raise CMCError(
                f"Too few in newdata's {name} arm were followed to the horizon, {horizon:g}, to "
                "check the predictions. Use more people, or fit again with a shorter horizon=."
            )


def _longest(follow_up: Floats, weights: Floats) -> float:
    """The longest horizon that one arm's follow-up supports, or 0 if there is none."""
    table = ProductLimit.of(follow_up, weights)
    followed = np.bincount(table.places)[::-1].cumsum()[::-1]
    works = (followed >= LEAST_FOLLOWED) & (table.uncensored[:-1] >= _LEAST_UNCENSORED - 1e-12)
    is_spent = (table.event_free[works] <= HARDLY_ANY).any()
    return float(table.times[works].max(initial=0)) * (_FURTHER if is_spent else 1)
