"""What happened in each arm, and a censored outcome on both of its scales."""

from typing import cast

import numpy as np
import pandas as pd

from cmcstats.arrays import weighted_mean, weighted_sd
from cmcstats.censoring.kaplan_meier import ProductLimit
from cmcstats.data.study import CENSORED, COMPETING, EVENT, Study
from cmcstats.display.small_cells import (
    FEW,
    HIDDEN,
    Count,
    Text,
    is_small,
    join,
    parts_of_total,
    revealing,
)
from cmcstats.display.tables import Row, Table, revealing_row
from cmcstats.display.wording import ci, number, with_interval
from cmcstats.fitting.censored_fit import CensoredFit
from cmcstats.fitting.fit import Analysis
from cmcstats.outcomes.censored import Censored, Endpoint
from cmcstats.reports.disclosure import has_small_event_count, has_small_loss
from cmcstats.reports.kinds import presenter_for


def outcome_rows(fit: Analysis) -> list[Row]:
    """Rows on events and follow-up, with a cell for each arm. A measurement has none."""
    study = fit.study
    events = fit.outcome.events(study)
    if events is None:
        return []
    if study.censored_times is not None:
        return _follow_up_rows(study, cast(Censored, fit.outcome).endpoint)
    has_small_count = has_small_event_count(fit)
    cells = []
    for rows in study.arms:
        count = events[rows].sum()
        with_share = f"{count} ({count / rows.sum():.1%})"
        # The share's denominator is the number with an outcome.
        cell = revealing(with_share, when=has_small_loss(study), instead=Count(count))
        hidden = FEW if is_small(count) else HIDDEN
        cells.append(revealing(cell, when=has_small_count, instead=hidden))
    return [("Events, unweighted" if study.sampling.is_weighted else "Events", *cells)]


def _follow_up_rows(study: Study, endpoint: Endpoint) -> list[Row]:
    kinds = {"Events": EVENT, "competing": COMPETING, "censored": CENSORED}
    if not endpoint.competing:
        del kinds["competing"]
    counts = []
    medians = []
    for members in study.arms:
        follow_up = study.follow_up[members]
        parts = [endpoint.had(kind, follow_up).sum() for kind in kinds.values()]
        n_reaching_horizon = members.sum() - sum(parts)
        counts.append(join(" / ", parts_of_total([*parts, n_reaching_horizon])[:-1]))
        median = ProductLimit.of(follow_up, study.weights[members]).median_follow_up
        text = f"{median:.4g}" if median < 1e4 else f"{median:.0f}"
        medians.append(text if np.isfinite(median) else "not reached")
    return [(" / ".join(kinds), *counts), ("Median follow-up", *medians)]


def outcomes_table(fit: Analysis, means: pd.DataFrame, alpha: float) -> Table:
    """The table of each arm's outcomes. `means` has the adjusted ones, a row for each arm."""
    study = fit.study
    outcome = fit.outcome
    sizes = [str(size) for size in study.sizes]
    rows = [revealing_row("People with an outcome", *sizes, when=has_small_loss(study))]
    rows += outcome_rows(fit)
    scale = 10 * means["std_err"].min()
    ends = means[["estimate", "ci_lower", "ci_upper"]].to_numpy()
    cells = [with_interval(value, lower, upper, scale) for value, lower, upper in ends]
    if outcome.events(study) is None:
        crude = []
        for own in study.arms:
            mean = weighted_mean(study.y[own], study.weights[own])
            sd = weighted_sd(study.y[own], study.weights[own])
            crude.append(f"{number(mean, scale)} ({number(sd, scale)})")
        rows.append(("Crude mean (SD)", *crude))
    rows.append((f"Adjusted {presenter_for(outcome).words.mean} ({ci(alpha)})", *cells))
    return Table(f"The outcome in each arm: {outcome.name}", ["", *fit.cohort.arm_headings], rows)


def other_scale(fit: CensoredFit, alpha: float) -> Text:
    """The adjusted and the crude effect in words, on the scale that the summary is not about."""
    presenter = presenter_for(fit.outcome)
    answer = presenter.answer(fit.averages["ATE"], alpha)
    crude = fit.crude.difference
    if fit.outcome.has_intervals:
        value = number(crude.value, 10 * crude.std_err)
    else:
        value = f"{100 * crude.value:z.1f}"
    with_crude = f"{answer} By {presenter.crude_name} it is {value}."
    return revealing(with_crude, when=has_small_event_count(fit), instead=answer)
