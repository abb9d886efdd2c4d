"""Who took the treatment in a trial, and its effect in compliers, in words."""

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.data.study import CONTROL, TREATED
from cmcstats.display.small_cells import Count, Text, is_small, join, phrase, revealing
from cmcstats.display.wording import percent
from cmcstats.fitting.fit import Fit
from cmcstats.reports.kinds import units_of

COMPLIERS = "compliers, who take what they are assigned"
ASSUMED = (
    "that assignment acts only through what is taken (the exclusion restriction), and that nobody "
    "would always take the other arm (monotonicity)"
)


def on_adherence(fit: Fit, alpha: float, *, past: bool = False) -> Text:
    """Sentences on the uptake in each arm, and on compliers. Empty without `received`."""
    if (compliers := fit.compliers) is None:
        return ""
    control, treated = fit.outcome.arm_names
    received = fit.cohort.received
    assert received is not None
    shares = [
        _share(share, received[rows])
        for share, rows in zip(compliers.shares, fit.study.assigned, strict=True)
    ]
    uptake = phrase(
        *("The treatment was taken by ", shares[TREATED], f" of those assigned to {treated}, "),
        *("and by ", shares[CONTROL], f" of those assigned to {control}."),
    )
    n_unknown = int(np.isnan(received).sum())
    unknown = phrase("Uptake was unknown for ", Count(n_unknown), ".") if n_unknown else ""
    row = compliers.row(alpha)
    if np.isinf(row["ci_upper"]):
        effect = (
            "Assignment hardly changed uptake, so the effect in compliers could be of any size."
        )
    elif compliers.uptake.value < 0:
        effect = "Those assigned to it took it less often, so no effect in compliers is given."
    else:
        gap = units_of(fit).in_sentence(row["estimate"], row["ci_lower"], row["ci_upper"], alpha)
        effect = f"In {COMPLIERS}, the difference {'was' if past else 'is'} {gap}."
    return join(" ", [uptake, unknown, effect])


def _share(share: float, received: Floats) -> Text:
    is_revealing = any(is_small(np.sum(received == took)) for took in (0, 1))
    return revealing(percent(share), when=is_revealing, instead="few" if share < 0.5 else "most")
