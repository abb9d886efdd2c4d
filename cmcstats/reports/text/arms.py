"""The summary of several arms, and their forest plot."""

from collections.abc import Sequence

import numpy as np

from cmcstats.arrays import weighted_quantiles
from cmcstats.data.study import CONTROL, TREATED
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, REFERENCE, Axes, Figure
from cmcstats.display.small_cells import (
    Count,
    Text,
    join,
)
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import (
    ci,
    joined,
    level,
    p_equals,
    pvalue,
    ratio,
)
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.reports.analyses.coverage import CoverageReport
from cmcstats.reports.analyses.means import arm_means
from cmcstats.reports.analyses.trend import in_order, on_trend
from cmcstats.reports.assumptions import causal_assumptions
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.reports.text.extrapolated import cautions, overlap_answer, overlaps_poorly
from cmcstats.reports.text.ratios import not_proportional
from cmcstats.reports.text.settings import facts_table
from cmcstats.reports.text.summary import SPARE_ROWS, checks_table, held_out_checks

_MOST_IN_WORDS = 3


def arms_summary(
    fit: JointFit, pairs: Sequence[MonteCarloFit], coverages: Sequence[CoverageReport], alpha: float
) -> Summary:
    """The summary. `pairs` has each arm against the control, and `coverages` each pair's check."""
    tables = [
        facts_table(fit),
        _means_table(fit, pairs, alpha),
        effects_table(fit, alpha),
        _variation_table(fit, pairs),
        _checks_table(fit, pairs, coverages, alpha),
    ]
    notes = [f"{causal_assumptions(fit)}. contrast() gives people's own effects for any two arms."]
    title = "Conformal Monte Carlo results for several arms"
    summary = Summary(title, tables, notes, [_answer(fit, pairs, alpha)])
    return summary.on_one_screen(SPARE_ROWS)


def _checks_table(
    fit: JointFit, pairs: Sequence[MonteCarloFit], coverages: Sequence[CoverageReport], alpha: float
) -> Table:
    """The table of checks, with a column for each arm."""
    by_pair = [
        held_out_checks(pair, coverage, alpha)
        for pair, coverage in zip(pairs, coverages, strict=True)
    ]
    checks = []
    for rows in zip(*by_pair, strict=True):
        title, control, _ = rows[0]
        checks.append((title, control, *(treated for _, _, treated in rows)))
    return checks_table(fit, checks)


def _answer(fit: JointFit, pairs: Sequence[MonteCarloFit], alpha: float) -> Text:
    where_they_overlap = [
        overlap_answer(pair, alpha, f"{joined(pair.outcome.arm_names[::-1])} overlap")
        for pair in pairs
        if overlaps_poorly(pair)
    ]
    return join(" ", [*cautions(fit), effects_answer(fit, alpha), *where_they_overlap])


def effects_answer(fit: JointFit, alpha: float) -> str:
    tests = fit.arm_tests
    outcome = fit.outcome
    units = units_of(fit)
    finding = "differs" if tests.pvalue < alpha else "does not clearly differ"
    what = f"{presenter_for(outcome).words.mean} of {outcome.name}"
    answer = f"The {what} {finding} between the arms ({p_equals(tests.pvalue)})."
    if len(tests.estimates) > _MOST_IN_WORDS:
        return answer
    parts = [
        f"{units.effect(*each.with_ends(alpha))} for {name}"
        for name, each in zip(outcome.arm_names[1:], tests.estimates, strict=True)
    ]
    return (
        f"{answer} Against {outcome.arm_names[CONTROL]}, the adjusted "
        f"difference{' in points' * units.is_risk} ({ci(alpha)}) is {joined(parts)}."
    )


def draw_arms(fit: JointFit, alpha: float, ax: Axes | None = None) -> Figure:
    tests = fit.arm_tests
    names = fit.outcome.arm_names
    control = names[CONTROL]
    order = in_order(fit)
    ax = figures.row_axes(ax, [names[arm] + " (reference)" * (arm == CONTROL) for arm in order])
    of_control, *rows = np.argsort(order)
    lower, upper = np.transpose([each.interval(alpha) for each in tests.estimates])
    ax.hlines(rows, lower, upper, BLUE, linewidth=3, label=f"{level(alpha)} confidence interval")
    lower, upper = np.transpose(tests.intervals(alpha))
    ax.hlines(rows, lower, upper, INK, linewidth=1, zorder=1, label="Adjusted (Dunnett)")
    ax.plot([each.value for each in tests.estimates], rows, "s", color=BLUE, markersize=8)
    ax.plot(0, of_control, "s", color=INK, markerfacecolor="white", markersize=8)
    ax.axvline(0, **REFERENCE)
    presenter_for(fit.outcome).scale(ax.xaxis)
    return figures.finish(
        ax, f"Average effects against {control}", presenter_for(fit.outcome).effect_axis, ""
    )


def _means_table(fit: JointFit, pairs: Sequence[MonteCarloFit], alpha: float) -> Table:
    study = fit.study
    words = presenter_for(fit.outcome).words
    ends = arm_means(fit.scores, alpha)[["estimate", "ci_lower", "ci_upper"]].to_numpy()
    columns: dict[str, Sequence[Text]] = {"people": [str(rows.sum()) for rows in study.assigned]}
    if any(study.n_lost):
        columns["no outcome"] = [Count(n) for n in study.n_lost]
    means = [units_of(fit).mean_with_interval(*own) for own in ends]
    columns[f"adjusted {words.mean} ({ci(alpha)})"] = means
    if fit.outcome.has_ratio:
        columns[words.relative] = ["", *(ratio(*p.relative.exponentiated(alpha)) for p in pairs)]
    rows = list(zip(fit.outcome.arm_names, *columns.values(), strict=True))
    return Table(
        "", ["", *columns], [rows[arm] for arm in in_order(fit)], note=not_proportional(pairs)
    )


def effects_table(fit: JointFit, alpha: float) -> Table:
    tests = fit.arm_tests
    outcome = fit.outcome
    units = units_of(fit)
    rows = []
    parts = outcome.arm_names[1:], tests.estimates, tests.intervals(alpha), tests.pvalues
    for name, estimate, ends, adjusted in zip(*parts, strict=True):
        plain = units.effect(*estimate.with_ends(alpha)), pvalue(estimate.pvalue)
        rows.append([name, *plain, units.span(*ends), pvalue(adjusted)])
    if fit.cohort.arm_order is not None:
        by_code = [[outcome.arm_names[CONTROL], "reference", "", "", ""], *rows]
        rows = [by_code[arm] for arm in in_order(fit)]
    header = ["", presenter_for(outcome).words.estimate_header, "P", "Dunnett interval", "its P"]
    title = f"Average effects against {outcome.arm_names[CONTROL]} ({ci(alpha)})"
    note = f"Dunnett's intervals all hold at once. Test of equal arms: {p_equals(tests.pvalue)}."
    return Table(title, header, rows, note=f"{note} {on_trend(fit, alpha)}".strip())


def _variation_table(fit: JointFit, pairs: Sequence[MonteCarloFit]) -> Table:
    rows = []
    has_covariates = fit.study.x.shape[1] > 0
    for pair in pairs if has_covariates else ():
        centiles = weighted_quantiles(pair.effects.reported, fit.study.weights, (0.05, 0.5, 0.95))
        test = pvalue(pair.variation.pvalue), "yes" if pair.variation.found else "no"
        # Where nothing was found, a range would only be the average's own uncertain size.
        cells = [units_of(fit).number(each) if pair.shows_variation else "" for each in centiles]
        rows.append([pair.outcome.arm_names[TREATED], *test, *cells])
    what = presenter_for(fit.outcome).words.linked_effect
    title = f"Variation in the {what}, and centiles of the expected effect"
    return Table(title, ["", "P", "found", "5th", "50th", "95th"], rows)
