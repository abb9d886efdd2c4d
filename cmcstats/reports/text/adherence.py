"""Who took the treatment in a trial, and its effect in compliers, in words."""

import numpy as np

from cmcstats.data.study import CONTROL, TREATED
from cmcstats.display.small_cells import Text, is_small, join, revealing
from cmcstats.display.wording import percent
from cmcstats.fitting.fit import Fit
from cmcstats.reports.kinds import units_of

COMPLIERS = "compliers, who take what they are assigned"
ASSUMED = "that assignment acts only through what is taken, and that nobody does the opposite of it"


def on_adherence(fit: Fit, alpha: float, *, past: bool = False) -> Text:
    """Sentences on the uptake in each arm, and on compliers. Empty without `received`."""
    if (compliers := fit.compliers) is None:
        return ""
    control, treated = fit.outcome.arm_names
    shares = list(map(percent, compliers.shares))
    uptake = (
        f"The treatment was taken by {shares[TREATED]} of those assigned to {treated}, and by "
        f"{shares[CONTROL]} of those assigned to {control}."
    )
    row = compliers.row(alpha)
    if np.isinf(row["ci_upper"]):
        effect = (
            "Assignment hardly changed uptake, so the effect in compliers could be of any size."
        )
    elif compliers.uptake.value < 0:
        effect = "Those assigned to it took it less often, so check the coding of received=."
    else:
        gap = units_of(fit).in_sentence(row["estimate"], row["ci_lower"], row["ci_upper"], alpha)
        effect = f"In {COMPLIERS}, the difference {'was' if past else 'is'} {gap}."
    return join(" ", [revealing(uptake, when=_has_small_count(fit), instead=""), effect])


def _has_small_count(fit: Fit) -> bool:
    received = fit.cohort.received
    assert received is not None
    return any(
        is_small(np.sum(received[rows] == took)) for rows in fit.study.assigned for took in (0, 1)
    )
