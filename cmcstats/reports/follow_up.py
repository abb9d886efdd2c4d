"""The tables that a censored outcome adds to the summary."""

from typing import cast

import numpy as np

from cmcstats.display import small_cells
from cmcstats.display.tables import Table
from cmcstats.display.wording import ends, number, percent
from cmcstats.estimation.kaplan_meier import ProductLimit
from cmcstats.inputs.study import ARMS, CENSORED, COMPETING, EVENT
from cmcstats.methods.censored import CensoredFit
from cmcstats.methods.fit import Analysis
from cmcstats.outcomes.censored import Censored
from cmcstats.reports.flow import has_masked_loss


def follow_up_table(fit: Analysis) -> Table:
    study, endpoint = fit.study, cast(Censored, fit.outcome).endpoint
    kinds = {"events": EVENT, "competing": COMPETING, "censored": CENSORED}
    if not endpoint.competing:
        del kinds["competing"]
    rows = []
    for arm, members in zip(fit.cohort.arm_labels, study.arms, strict=True):
        follow_up = study.follow_up[members]
        counts = [endpoint.had(kind, follow_up).sum() for kind in kinds.values()]
        median = ProductLimit.of(follow_up, study.weights[members]).median_follow_up
        shown = f"{median:.4g}" if median < 1e4 else f"{median:.0f}"
        cells = small_cells.shown_parts([*counts, members.sum() - sum(counts)])
        if has_masked_loss(study):
            cells[-1] = small_cells.HIDDEN
        rows.append([arm, *cells, shown if np.isfinite(median) else "not reached"])
    header = ["", *kinds, "event-free", "median follow-up"]
    return Table(f"People {endpoint.by_horizon}", header, rows)


def scales_table(fits: dict[str, CensoredFit], alpha: float) -> Table:
    """Both scales, adjusted and not."""
    endpoint, rows = fits["risk"].outcome.endpoint, []
    crude = "Aalen-Johansen" if endpoint.competing else "Kaplan-Meier"
    for scale, fit in fits.items():
        contrasts = {"adjusted": fit.averages["ATE"]}
        if not fit.has_masked_counts:
            contrasts[crude] = fit.crude
        size = 10 * contrasts["adjusted"].difference.std_err
        for name, contrast in contrasts.items():
            difference = contrast.difference
            values = (
                *(m.value for m in contrast.means),
                difference.value,
                *difference.interval(alpha),
            )
            cells = [percent(v) if scale == "risk" else number(v, size) for v in values]
            rows.append([f"{'Risk' if scale == 'risk' else 'Time free'}, {name}", *cells])
    title = f"Risk {endpoint.by_horizon}, and mean time free of the event up to then"
    return Table(title, ["", *ARMS, "difference", *ends(alpha)], rows)
