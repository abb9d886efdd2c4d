"""What happened in each arm, and a censored outcome on both of its scales."""

from typing import cast

import numpy as np
import pandas as pd

from cmcstats.arrays import weighted_mean, weighted_sd
from cmcstats.censoring.kaplan_meier import ProductLimit
from cmcstats.data.study import CENSORED, COMPETING, EVENT, Study
from cmcstats.display.small_cells import FEW, HIDDEN, is_masked, shown_parts
from cmcstats.display.tables import Table
from cmcstats.display.wording import ci, number, with_interval
from cmcstats.fitting.censored_fit import CensoredFit
from cmcstats.fitting.fit import Analysis
from cmcstats.outcomes.censored import Censored, Endpoint
from cmcstats.reports.flow import has_masked_loss


def outcome_rows(fit: Analysis) -> list[tuple[str, ...]]:
    """Events and follow-up, with a cell for each arm. A measurement has no such rows."""
    study = fit.study
    events = fit.outcome.events(fit.study)
    if events is None:
        return []
    if study.censored_times is not None:
        return _follow_up_rows(study, cast(Censored, fit.outcome).endpoint)
    counts = [(events[rows].sum(), rows.sum()) for rows in study.arms]
    cells = [str(n) if has_masked_loss(study) else f"{n} ({n / size:.1%})" for n, size in counts]
    if fit.has_masked_counts:
        cells = [FEW if is_masked(n) else HIDDEN for n, _ in counts]
    return [("Events, unweighted" if study.sampling.is_weighted else "Events", *cells)]


def _follow_up_rows(study: Study, endpoint: Endpoint) -> list[tuple[str, ...]]:
    kinds = {"Events": EVENT, "competing": COMPETING, "censored": CENSORED}
    if not endpoint.competing:
        del kinds["competing"]
    counts = []
    medians = []
    for members in study.arms:
        follow_up = study.follow_up[members]
        parts = [endpoint.had(kind, follow_up).sum() for kind in kinds.values()]
        counts.append(" / ".join(shown_parts([*parts, members.sum() - sum(parts)])[:-1]))
        median = ProductLimit.of(follow_up, study.weights[members]).median_follow_up
        text = f"{median:.4g}" if median < 1e4 else f"{median:.0f}"
        medians.append(text if np.isfinite(median) else "not reached")
    return [(" / ".join(kinds), *counts), ("Median follow-up", *medians)]


def outcomes_table(fit: Analysis, means: pd.DataFrame, alpha: float) -> Table:
    """`means` are the adjusted ones, with a row for each arm."""
    study = fit.study
    outcome = fit.outcome
    rows = [] if has_masked_loss(study) else [("People with an outcome", *map(str, study.sizes))]
    rows += outcome_rows(fit)
    scale = 10 * means["std_err"].min()
    ends = means[["estimate", "ci_lower", "ci_upper"]].to_numpy()
    cells = [with_interval(value, lower, upper, scale) for value, lower, upper in ends]
    if outcome.events(study) is None:
        parts = [(study.y[own], study.weights[own]) for own in study.arms]
        crude = [
            f"{number(weighted_mean(*p), scale)} ({number(weighted_sd(*p), scale)})" for p in parts
        ]
        rows.append(("Crude mean (SD)", *crude))
    rows.append((f"Adjusted {outcome.words.mean} ({ci(alpha)})", *cells))
    return Table(f"The outcome in each arm: {outcome.name}", ["", *fit.cohort.arm_headings], rows)


def other_scale(fit: CensoredFit, alpha: float) -> str:
    """The answer on the scale that the summary is not about, unadjusted too."""
    answer = fit.outcome.answer(fit.averages["ATE"], alpha)
    if fit.has_masked_counts:
        return answer
    crude = fit.crude.difference
    value = (
        number(crude.value, 10 * crude.std_err)
        if fit.outcome.has_intervals
        else f"{100 * crude.value:z.1f}"
    )
    return f"{answer} By {fit.outcome.crude_name} it is {value}."
