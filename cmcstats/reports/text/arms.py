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
    number,
    p_equals,
    pvalue,
    span,
    with_interval,
)
from cmcstats.estimation.estimates import Estimate
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.reports.analyses.coverage import CoverageReport
from cmcstats.reports.analyses.means import arm_means
from cmcstats.reports.assumptions import causal_assumptions
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.text.extrapolated import cautions, overlap_answer, overlaps_poorly
from cmcstats.reports.text.settings import facts_table
from cmcstats.reports.text.summary import checks_table, held_out_checks


def arms_summary(
    fit: JointFit, pairs: Sequence[MonteCarloFit], coverages: Sequence[CoverageReport], alpha: float
) -> Summary:
    """The summary. `pairs` has each arm against the control, and `coverages` each pair's check."""
    tables = [
        facts_table(fit),
        _means_table(fit, alpha),
        effects_table(fit, alpha),
        arms_variation_table(fit, pairs),
        arms_checks_table(fit, pairs, coverages, alpha),
    ]
    notes = [f"{causal_assumptions(fit)}. contrast() gives people's own effects for any two arms."]
    title = "Conformal Monte Carlo results for several arms"
    return Summary(title, tables, notes, [arms_answer(fit, pairs, alpha)])


def arms_checks_table(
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


def arms_answer(fit: JointFit, pairs: Sequence[MonteCarloFit], alpha: float) -> Text:
    where_they_overlap = [
        overlap_answer(pair, alpha, f"{joined(pair.outcome.arm_names[::-1])} overlap")
        for pair in pairs
        if overlaps_poorly(pair)
    ]
    return join(" ", [*cautions(fit), effects_answer(fit, alpha), *where_they_overlap])


def effects_answer(fit: JointFit, alpha: float) -> str:
    tests = fit.arm_tests
    outcome = fit.outcome
    scale = 10 * min(each.std_err for each in tests.estimates)
    factor = 1
    unit = ""
    if not outcome.has_intervals:
        factor = 100
        scale = 10.0
        unit = " in points"
    parts = [
        f"{_cell(each.times(factor), alpha, scale)} for {name}"
        for name, each in zip(outcome.arm_names[1:], tests.estimates, strict=True)
    ]
    finding = "differs" if tests.pvalue < alpha else "does not clearly differ"
    return (
        f"The {presenter_for(outcome).words.mean} of {outcome.name} {finding} between the arms "
        f"({p_equals(tests.pvalue)}). Against {outcome.arm_names[CONTROL]}, the adjusted "
        f"difference{unit} ({ci(alpha)}) is {joined(parts)}."
    )


def draw_arms(fit: JointFit, alpha: float, ax: Axes | None = None) -> Figure:
    tests = fit.arm_tests
    control, *others = fit.outcome.arm_names
    ax = figures.row_axes(ax, others)
    rows = range(len(others))
    lower, upper = np.transpose([each.interval(alpha) for each in tests.estimates])
    ax.hlines(rows, lower, upper, BLUE, linewidth=3, label=f"{level(alpha)} confidence interval")
    lower, upper = np.transpose(tests.intervals(alpha))
    ax.hlines(rows, lower, upper, INK, linewidth=1, zorder=1, label="Adjusted (Dunnett)")
    ax.plot([each.value for each in tests.estimates], rows, "s", color=BLUE, markersize=8)
    ax.axvline(0, **REFERENCE)
    return figures.finish(
        ax, f"Average effects against {control}", presenter_for(fit.outcome).effect_axis, ""
    )


def _means_table(fit: JointFit, alpha: float) -> Table:
    study = fit.study
    outcome = fit.outcome
    means = arm_means(fit.scores, alpha)
    columns: dict[str, Sequence[Text]] = {"people": [str(rows.sum()) for rows in study.assigned]}
    if any(study.n_lost):
        columns["no outcome"] = [Count(n) for n in study.n_lost]
    scale = 10 * means["std_err"].min()
    columns[f"adjusted {presenter_for(outcome).words.mean} ({ci(alpha)})"] = [
        with_interval(value, lower, upper, scale) for value, lower, upper, _ in means.to_numpy()
    ]
    return Table("", ["", *columns], list(zip(outcome.arm_names, *columns.values(), strict=True)))


def effects_table(fit: JointFit, alpha: float) -> Table:
    tests = fit.arm_tests
    outcome = fit.outcome
    rows = []
    scale = 10 * min(each.std_err for each in tests.estimates)
    parts = outcome.arm_names[1:], tests.estimates, tests.intervals(alpha), tests.pvalues
    for name, estimate, ends, adjusted in zip(*parts, strict=True):
        plain = _cell(estimate, alpha, scale), pvalue(estimate.pvalue)
        rows.append([name, *plain, span(*ends, scale), pvalue(adjusted)])
    header = ["", presenter_for(outcome).words.estimate_header, "P", "Dunnett interval", "its P"]
    title = f"Average effects against {outcome.arm_names[CONTROL]} ({ci(alpha)})"
    note = f"Dunnett's intervals all hold at once. Test of equal arms: {p_equals(tests.pvalue)}."
    return Table(title, header, rows, note=note)


def _cell(estimate: Estimate, alpha: float, scale: float) -> str:
    return with_interval(estimate.value, *estimate.interval(alpha), scale)


def arms_variation_table(fit: JointFit, pairs: Sequence[MonteCarloFit]) -> Table:
    rows = []
    scale = pairs[0].known_outcomes.std()
    has_covariates = fit.study.x.shape[1] > 0
    for pair in pairs if has_covariates else ():
        centiles = weighted_quantiles(pair.effects.reported, fit.study.weights, (0.05, 0.5, 0.95))
        test = pvalue(pair.variation.pvalue), "yes" if pair.variation.found else "no"
        # Where nothing was found, a range would only be the average's own uncertain size.
        cells = [number(each, scale) if pair.shows_variation else "" for each in centiles]
        rows.append([pair.outcome.arm_names[TREATED], *test, *cells])
    what = presenter_for(fit.outcome).words.linked_effect
    title = f"Variation in the {what}, and centiles of the expected effect"
    return Table(title, ["", "P", "found", "5th", "50th", "95th"], rows)


def arms_variation_sentence(fit: JointFit, pairs: Sequence[MonteCarloFit]) -> str:
    """Which arms' effects vary between people. It is empty with no covariates."""
    if not fit.study.x.shape[1]:
        return ""
    if varying := [pair.outcome.arm_names[TREATED] for pair in pairs if pair.variation.found]:
        return f"The effect of {joined(varying)} varies between people."
    what = presenter_for(fit.outcome).words.linked_effect
    return f"No variation between people was found in any {what}."
