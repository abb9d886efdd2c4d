"""What happened in each arm, and a censored outcome on both of its scales."""

from typing import cast

import numpy as np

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
from cmcstats.display.wording import capitalised, ci, number
from cmcstats.fitting.censored_fit import CensoredFit
from cmcstats.fitting.fit import Analysis
from cmcstats.outcomes.censored import Censored, Endpoint
from cmcstats.outcomes.limited import Ordered
from cmcstats.reports.analyses.means import arm_means
from cmcstats.reports.disclosure import has_small_event_count, has_small_loss
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.reports.text.flow import with_and_without_outcome

_IN_A_YEAR = {"hours": 8766, "days": 365.25, "weeks": 365.25 / 7, "months": 12, "years": 1}
_KINDS = {"Events": EVENT, "competing": COMPETING, "censored": CENSORED}


def outcome_rows(fit: Analysis) -> list[Row]:
    """The summary's rows on events and follow-up, with a cell for each arm. A number has none."""
    study = fit.study
    if study.censored_times is None:
        return _event_rows(fit)
    endpoint = cast(Censored, fit.outcome).endpoint
    exits = _exits(study, endpoint)
    cells = [join(" / ", counts) for counts in zip(*exits.values(), strict=True)]
    return [(" / ".join(exits), *cells), _rates(fit, endpoint)[1], _medians(study, endpoint)]


def outcomes_table(fit: Analysis, alpha: float, *others: Analysis) -> Table:
    """The report's table of each arm's outcomes. `others` are the fit on any other scale."""
    study = fit.study
    counts = with_and_without_outcome(study)
    rows: list[Row] = [("Participants with an outcome", *(seen for seen, _ in counts))]
    notes = []
    if isinstance(fit.outcome, Censored):
        endpoint = fit.outcome.endpoint
        titles = {"competing": "Competing events", "censored": "Censored before then"}
        exits = _exits(study, endpoint).items()
        rows += [(titles.get(kind, f"Events {endpoint.by_horizon}"), *n) for kind, n in exits]
        rows += [_medians(study, endpoint), *_rates(fit, endpoint)]
        notes.append("Person-time runs up to the horizon, and is not adjusted.")
        notes.append("Median follow-up is by reverse Kaplan-Meier, and is not cut at the horizon.")
    else:
        rows += _event_rows(fit) or [*_category_rows(fit), _crude_means(fit)]
    for each in fit, *others:
        ends = arm_means(each.scores, alpha)[["estimate", "ci_lower", "ci_upper"]].to_numpy()
        cells = [units_of(each).mean_with_interval(*own) for own in ends]
        what = presenter_for(each.outcome).words.mean
        if isinstance(each.outcome, Censored) and each.outcome.has_intervals:
            what = f"mean {each.outcome.name}"
        title = f"Adjusted {what} ({ci(alpha)})"
        rows.append(revealing_row(title, *cells, when=has_small_event_count(fit)))
    notes.append(
        f"Adjusted figures are for {fit.whom or 'all participants'}, had they been in that arm."
    )
    if study.sampling.is_weighted:
        notes.append("Counts have no sampling weights, and all other figures do.")
    subject = presenter_for(fit.outcome).subject
    header = ["", *fit.cohort.arm_headings]
    return Table(f"The outcome in each arm: {subject}", header, rows, note=" ".join(notes))


def other_scale(fit: CensoredFit, alpha: float) -> str:
    """The adjusted and the crude effect in words, on the scale that the summary is not about."""
    presenter = presenter_for(fit.outcome)
    crude = units_of(fit).number(fit.crude.difference.value)
    return (
        f"{presenter.answer(fit.averages['ATE'], alpha)} By {presenter.crude_name} it is {crude}."
    )


def _event_rows(fit: Analysis) -> list[Row]:
    study = fit.study
    if (events := fit.outcome.events(study)) is None:
        return []
    cells: list[Text] = []
    for rows in study.arms:
        count = events[rows].sum()
        # The share's denominator is the number with an outcome.
        with_share = f"{count} ({count / rows.sum():.1%})"
        cell = revealing(with_share, when=has_small_loss(study), instead=Count(count))
        hidden = FEW if is_small(count) else HIDDEN
        cells.append(revealing(cell, when=has_small_event_count(fit), instead=hidden))
    return [("Events, unweighted" if study.sampling.is_weighted else "Events", *cells)]


def _category_rows(fit: Analysis) -> list[Row]:
    """An ordered outcome's counts. Shares stand beside them, unless there are weights."""
    study = fit.study
    if not isinstance(fit.outcome, Ordered) or has_small_loss(study):
        return []
    levels = fit.outcome.levels
    columns = []
    for rows in study.arms:
        counts = parts_of_total(np.bincount(study.y[rows].astype(int) - 1, minlength=len(levels)))
        cells = [
            f"{n.value} ({n.value / rows.sum():.1%})" * (not study.sampling.is_weighted)
            for n in counts
        ]
        columns.append(
            [
                revealing(cell or n, when=n.is_masked, instead=n)
                for cell, n in zip(cells, counts, strict=True)
            ]
        )
    return list(zip((f"  {level}" for level in levels), *columns, strict=True))


def _crude_means(fit: Analysis) -> Row:
    study = fit.study
    units = units_of(fit)
    cells = []
    for rows in study.arms:
        mean, sd = (of(study.y[rows], study.weights[rows]) for of in (weighted_mean, weighted_sd))
        cells.append(f"{units.number(mean)} ({units.number(sd)})")
    return "Unadjusted mean (SD)", *cells


def _exits(study: Study, endpoint: Endpoint) -> dict[str, list[Count]]:
    """Each arm's count of each way to leave before the horizon."""
    by_arm = []
    for rows in study.arms:
        parts = [endpoint.had(kind, study.follow_up[rows]).sum() for kind in _KINDS.values()]
        by_arm.append(parts_of_total([*parts, rows.sum() - sum(parts)]))
    exits = dict(zip(_KINDS, map(list, zip(*by_arm, strict=True)), strict=False))
    return {kind: own for kind, own in exits.items() if endpoint.competing or kind != "competing"}


def _medians(study: Study, endpoint: Endpoint) -> Row:
    cells = []
    for rows in study.arms:
        median = ProductLimit.of(study.follow_up[rows], study.weights[rows]).median_follow_up
        text = f"{median:.3g}" if median < 100 else f"{median:.0f}"
        cells.append(text if np.isfinite(median) else "not reached")
    return "Median follow-up" + f", {endpoint.unit}" * bool(endpoint.unit), *cells


def _rates(fit: Analysis, endpoint: Endpoint) -> list[Row]:
    """The person-time up to the horizon, and the events' crude rate."""
    study = fit.study
    time = study.follow_up[:, 0].clip(max=endpoint.horizon) / _IN_A_YEAR.get(endpoint.unit, 1)
    events = endpoint.had(EVENT, study.follow_up)
    unit = "person-years" if endpoint.unit else "units of person-time"
    totals = [time[rows].sum() for rows in study.arms]
    rates = [
        1000 * (study.weights[r] @ events[r]) / (study.weights[r] @ time[r]) for r in study.arms
    ]
    # A rate times the person-time is the number of events.
    reveals = any(count.is_masked for count in _exits(study, endpoint)["Events"])
    return [
        (capitalised(unit), *(number(total, min(totals)) for total in totals)),
        revealing_row(
            f"Rate per 1000 {unit}", *(number(r, max(rates)) for r in rates), when=reveals
        ),
    ]
