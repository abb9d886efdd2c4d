"""The summary of several arms, and their forest plot."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cmcstats.arrays import weighted_quantiles
from cmcstats.data.study import CONTROL, TREATED
from cmcstats.display import figures, small_cells
from cmcstats.display.figures import BLUE, INK, REFERENCE, Axes, Figure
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
from cmcstats.estimation.multiple import Comparisons
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.reports.extrapolated import cautions, overlap_answer, overlaps_poorly
from cmcstats.reports.settings import causal_assumptions, facts_table
from cmcstats.reports.summary import checks_table


def arms_summary(
    fit: JointFit,
    pairs: Sequence[MonteCarloFit],
    tests: Comparisons,
    checks: list[tuple[str, ...]],
    alpha: float,
) -> Summary:
    """`pairs` has each arm against the control."""
    tables = [facts_table(fit), _means_table(fit, pairs, alpha), effects_table(fit, tests, alpha)]
    tables += [arms_variation_table(fit, pairs), checks_table(fit, checks)]
    notes = [f"{causal_assumptions(fit)}. contrast() gives people's own effects for any two arms."]
    title = "Conformal Monte Carlo results for several arms"
    return Summary(title, tables, notes, [arms_answer(fit, pairs, tests, alpha)])


def arms_answer(
    fit: JointFit, pairs: Sequence[MonteCarloFit], tests: Comparisons, alpha: float
) -> str:
    outcome = fit.outcome
    scale = 10 * min(each.std_err for each in tests.estimates)
    factor, scale, unit = (1, scale, "") if outcome.has_intervals else (100, 10.0, " in points")
    parts = [
        f"{_cell(each.times(factor), alpha, scale)} for {name}"
        for name, each in zip(outcome.arm_names[1:], tests.estimates, strict=True)
    ]
    finding = "differs" if tests.pvalue < alpha else "does not clearly differ"
    answer = (
        f"The {outcome.words.mean} of {outcome.name} {finding} between the arms "
        f"({p_equals(tests.pvalue)}). Against {outcome.arm_names[CONTROL]}, the adjusted "
        f"difference{unit} ({ci(alpha)}) is {joined(parts)}."
    )
    where_they_overlap = [
        overlap_answer(pair, alpha, f"{joined(pair.outcome.arm_names[::-1])} overlap")
        for pair in pairs
        if overlaps_poorly(pair)
    ]
    return " ".join([*cautions(fit), answer, *where_they_overlap])


def arm_means(pairs: Sequence[MonteCarloFit], alpha: float) -> pd.DataFrame:
    rows: list[list[float]] = []
    for pair in pairs:
        everyone = pair.averages["ATE"]
        both = zip(everyone.mean_rows(alpha), everyone.means, strict=True)
        control, treated = ([*row, mean.std_err] for row, mean in both)
        rows += [treated] if rows else [control, treated]
    return pd.DataFrame(rows, columns=["estimate", "ci_lower", "ci_upper", "std_err"])


def draw_arms(fit: JointFit, tests: Comparisons, alpha: float, ax: Axes | None = None) -> Figure:
    control, *others = fit.outcome.arm_names
    ax = figures.row_axes(ax, others)
    rows = range(len(others))
    lower, upper = np.transpose([each.interval(alpha) for each in tests.estimates])
    ax.hlines(rows, lower, upper, BLUE, linewidth=3, label=f"{level(alpha)} confidence interval")
    lower, upper = np.transpose(tests.intervals(alpha))
    ax.hlines(rows, lower, upper, INK, linewidth=1, zorder=1, label="Adjusted (Dunnett)")
    ax.plot([each.value for each in tests.estimates], rows, "s", color=BLUE, markersize=8)
    ax.axvline(0, **REFERENCE)
    return figures.finish(ax, f"Average effects against {control}", fit.outcome.effect_axis, "")


def _means_table(fit: JointFit, pairs: Sequence[MonteCarloFit], alpha: float) -> Table:
    study = fit.study
    outcome = fit.outcome
    means = arm_means(pairs, alpha)
    columns = {"people": [str(rows.sum()) for rows in study.assigned]}
    if any(study.n_lost):
        columns["no outcome"] = list(map(small_cells.shown, study.n_lost))
    scale = 10 * means["std_err"].min()
    columns[f"adjusted {outcome.words.mean} ({ci(alpha)})"] = [
        with_interval(value, lower, upper, scale) for value, lower, upper, _ in means.to_numpy()
    ]
    return Table("", ["", *columns], list(zip(outcome.arm_names, *columns.values(), strict=True)))


def effects_table(fit: JointFit, tests: Comparisons, alpha: float) -> Table:
    outcome = fit.outcome
    rows = []
    scale = 10 * min(each.std_err for each in tests.estimates)
    parts = outcome.arm_names[1:], tests.estimates, tests.intervals(alpha), tests.pvalues
    for name, estimate, ends, adjusted in zip(*parts, strict=True):
        plain = _cell(estimate, alpha, scale), pvalue(estimate.pvalue)
        rows.append([name, *plain, span(*ends, scale), pvalue(adjusted)])
    header = ["", outcome.words.estimate_header, "P", "Dunnett interval", "its P"]
    title = f"Average effects against {outcome.arm_names[CONTROL]} ({ci(alpha)})"
    note = f"Dunnett's intervals all hold at once. Test of equal arms: {p_equals(tests.pvalue)}."
    return Table(title, header, rows, note=note)


def _cell(estimate: Estimate, alpha: float, scale: float) -> str:
    return with_interval(estimate.value, *estimate.interval(alpha), scale)


def arms_variation_table(fit: JointFit, pairs: Sequence[MonteCarloFit]) -> Table:
    rows = []
    scale = pairs[0].known_outcomes.std()
    for pair in pairs if fit.study.x.shape[1] else ():
        centiles = weighted_quantiles(pair.effects.reported, fit.study.weights, (0.05, 0.5, 0.95))
        test = pvalue(pair.variation.pvalue), "yes" if pair.variation.found else "no"
        rows.append([pair.outcome.arm_names[TREATED], *test, *(number(c, scale) for c in centiles)])
    title = (
        f"Variation in the {fit.outcome.words.linked_effect}, and centiles of the expected effect"
    )
    return Table(title, ["", "P", "found", "5th", "50th", "95th"], rows)
