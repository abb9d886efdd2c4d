"""The summary of several arms, and their forest plot."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cmcstats.arrays import weighted_quantiles
from cmcstats.display import figures, small_cells
from cmcstats.display.figures import BLUE, INK, REFERENCE, Axes, Figure
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import ends, level, number, p_equals, pvalue
from cmcstats.estimation.multiple import Comparisons
from cmcstats.inputs.study import CONTROL, TREATED
from cmcstats.methods.montecarlo import JointFit, MonteCarloFit
from cmcstats.reports.settings import causal_assumptions, facts_table
from cmcstats.reports.summary import overlap_rows


def arms_summary(
    fit: JointFit,
    pairs: Sequence[MonteCarloFit],
    tests: Comparisons,
    alpha: float,
    first: Sequence[Table] = (),
) -> Summary:
    """`pairs` has each arm against the control. The `first` tables follow the facts."""
    tables = [facts_table(fit), *first, _means_table(fit, pairs, alpha)]
    tables += [_effects_table(fit, tests, alpha), _variation_table(fit, pairs)]
    checks = overlap_rows(fit)
    tables.append(Table("", ["Checks", *fit.cohort.reader.treatment.levels], checks))
    notes = [
        f"Dunnett: all {len(pairs)} intervals hold at once with {level(alpha)} confidence.",
        f"{causal_assumptions(fit)}. contrast() gives people's own effects for any two arms.",
    ]
    return Summary("Conformal Monte Carlo results for several arms", tables, notes)


def arm_means(pairs: Sequence[MonteCarloFit], alpha: float) -> pd.DataFrame:
    rows: list[list[float]] = []
    for pair in pairs:
        everyone = pair.averages["ATE"]
        both = zip(everyone.mean_rows(alpha, pair.outcome.possible), everyone.means, strict=True)
        control, treated = ([*row, mean.std_err] for row, mean in both)
        rows += [treated] if rows else [control, treated]
    return pd.DataFrame(rows, columns=["estimate", "ci_lower", "ci_upper", "std_err"])


def draw_arms(fit: JointFit, tests: Comparisons, alpha: float, ax: Axes | None = None) -> Figure:
    control, *others = fit.outcome.arm_names
    ax, rows = figures.row_axes(ax, others), range(len(others))
    lower, upper = np.transpose([each.interval(alpha) for each in tests.estimates])
    ax.hlines(rows, lower, upper, BLUE, linewidth=3, label=f"{level(alpha)} confidence interval")
    lower, upper = np.transpose(tests.intervals(alpha))
    ax.hlines(rows, lower, upper, INK, linewidth=1, zorder=1, label="Adjusted (Dunnett)")
    ax.plot([each.value for each in tests.estimates], rows, "s", color=BLUE, markersize=8)
    ax.axvline(0, **REFERENCE)
    return figures.finish(ax, f"Average effects against {control}", fit.outcome.effect_axis, "")


def _means_table(fit: JointFit, pairs: Sequence[MonteCarloFit], alpha: float) -> Table:
    study, outcome, means = fit.study, fit.outcome, arm_means(pairs, alpha)
    columns = {"people": [str(rows.sum()) for rows in study.assigned]}
    if any(study.n_lost):
        columns["no outcome"] = list(map(small_cells.shown, study.n_lost))
    events = outcome.events(study)
    if events is not None and study.censored_times is None and not fit.has_masked_counts:
        columns["events"] = [str(events[rows].sum()) for rows in study.arms]
    scale = means["std_err"].min() * outcome.printed_errors
    names = outcome.words.mean, *ends(alpha)
    for name, column in zip(names, ("estimate", "ci_lower", "ci_upper"), strict=True):
        columns[name] = [number(value, scale) for value in means[column]]
    rows = list(zip(outcome.arm_names, *columns.values(), strict=True))
    return Table(f"Adjusted {outcome.words.mean} if everyone had each arm", ["", *columns], rows)


def _effects_table(fit: JointFit, tests: Comparisons, alpha: float) -> Table:
    outcome, rows = fit.outcome, []
    scale = min(each.std_err for each in tests.estimates) * outcome.printed_errors
    parts = outcome.arm_names[1:], tests.estimates, tests.intervals(alpha), tests.pvalues
    for name, estimate, (lower, upper), adjusted in zip(*parts, strict=True):
        plain = [number(value, scale) for value in (estimate.value, *estimate.interval(alpha))]
        joint = f"{number(lower, scale)} to {number(upper, scale)}"
        rows.append([name, *plain, pvalue(estimate.pvalue), joint, pvalue(adjusted)])
    header = ["", outcome.words.estimate_header, *ends(alpha), "P>|t|", "Dunnett interval", "P"]
    title = f"Average effects against {outcome.arm_names[CONTROL]}, with {level(alpha)} intervals"
    return Table(
        title, header, rows, note=f"Test that all arms are alike: {p_equals(tests.pvalue)}."
    )


def _variation_table(fit: JointFit, pairs: Sequence[MonteCarloFit]) -> Table:
    rows, scale = [], pairs[0].known_outcomes.std()
    for pair in pairs if fit.study.x.shape[1] else ():
        centiles = weighted_quantiles(pair.effects.reported, fit.study.weights, (0.05, 0.5, 0.95))
        test = pvalue(pair.variation.pvalue), "yes" if pair.variation.found else "no"
        rows.append([pair.outcome.arm_names[TREATED], *test, *(number(c, scale) for c in centiles)])
    title = f"Does the {fit.outcome.words.linked_effect} vary? Centiles of the expected effect"
    return Table(title, ["", "P", "found", "5th", "50th", "95th"], rows)
