"""The summaries of the fits."""

from collections.abc import Sequence

import numpy as np

from cmcstats.arrays import Floats, weighted_quantiles
from cmcstats.display import small_cells
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import ends, highest_level, level, number, p_equals, pvalue
from cmcstats.estimation.slopes import calibration_slope
from cmcstats.inputs.study import ARMS, TREATED
from cmcstats.learning.variation import SIGNIFICANT
from cmcstats.methods.fit import Analysis, Fit
from cmcstats.methods.intervals import IntervalFit
from cmcstats.methods.montecarlo import MonteCarloFit
from cmcstats.reports.balance import sample_sizes
from cmcstats.reports.coverage import CoverageReport
from cmcstats.reports.flow import has_masked_loss
from cmcstats.reports.sensitivity import across_rho, rho_table, typical_interval
from cmcstats.reports.settings import causal_assumptions, facts_table, propensity

_RHOS = (-0.5, 0, 0.5)
_CENTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_LONG_NAMES = {
    "Crude": "Crude difference",
    "ATE": "ATE (everyone)",
    "ATT": "ATT (the treated)",
    "ATC": "ATC (the controls)",
}


def distribution_summary(
    fit: MonteCarloFit, coverage: CoverageReport, alpha: float, first: Sequence[Table] = ()
) -> Summary:
    """The `first` tables follow the facts."""
    outcome, rho, by_rho = fit.outcome, fit.options.rho, across_rho(fit, _RHOS, alpha)
    checks = outcome.checks(coverage.frame, coverage.calibration, alpha)
    if fit.has_masked_counts:
        checks = []
    tables = _common_tables(fit, alpha)
    tables.insert(1 if outcome.leads_with_chances else len(tables), rho_table(fit, by_rho, alpha))
    tables = [tables[0], *first, *tables[1:], _checks_table(fit, checks)]
    noise = "correlated" if rho else "independent"
    claim = "approximate"
    if fit.options.is_split and fit.can_guarantee:
        claim = "guaranteed only for new people's potential outcomes"
        if propensity(fit.options).startswith("supplied"):
            claim += ", and only if the supplied propensity is the true one"
    dependence = f"{noise} noise in a person's two potential outcomes (rho = {rho:zg})"
    notes = outcome.summary_notes(causal_assumptions(fit), dependence, claim)
    if np.isinf(by_rho["width"]).any():
        fewest, arm = min(zip(fit.system.arms.n_scores, ARMS, strict=True))
        notes.append(
            f"With {small_cells.shown(fewest)} scores in the {arm} arm, the highest finite level "
            f"is {highest_level(1 - 2 / (fewest + 1))}."
        )
    return Summary("Conformal Monte Carlo results", tables, notes)


def interval_summary(fit: IntervalFit, title: str, intervals: Floats, alpha: float) -> Summary:
    typical = typical_interval(intervals[:, 0], intervals[:, 1], fit.study.weights)
    row = (
        "Median across people",
        *(number(end, fit.known_outcomes.std()) for end in typical.values()),
    )
    caption = f"Typical {level(alpha)} prediction interval for one person's effect"
    table = Table(caption, ["", "lower", "upper", "width"], [row])
    notes = [
        "A prediction interval is for one person's effect. It is not a confidence interval.",
        f"{causal_assumptions(fit)}, but nothing about how a person's two outcomes are related. "
        + fit.model.guarantee(fit),
    ]
    return Summary(title, [*_common_tables(fit, alpha), table, _checks_table(fit, [])], notes)


def _common_tables(fit: Fit, alpha: float) -> list[Table]:
    return [facts_table(fit), _averages_table(fit, alpha), _variation_table(fit, alpha)]


def _averages_table(fit: Fit, alpha: float) -> Table:
    outcome, contrasts, rows = fit.outcome, fit.averages, []
    if not fit.has_masked_counts:
        contrasts = {"Crude": fit.crude} | contrasts
    scale = contrasts["ATE"].difference.std_err * outcome.printed_errors
    for name, contrast in contrasts.items():
        estimate = contrast.difference
        values = estimate.value, estimate.std_err, *estimate.interval(alpha)
        cells = [*(number(value, scale) for value in values), pvalue(estimate.pvalue)]
        if outcome.tabulates_ratio:  # The ratios leave no room for the long names.
            rows.append([name, *cells, *(number(value, 1) for value in contrast.ratio(alpha))])
        else:
            rows.append([_LONG_NAMES[name], *cells])
    header = ["", outcome.words.estimate_header, "std err", *ends(alpha), "P>|t|"]
    if outcome.tabulates_ratio:
        header += ["risk ratio", *ends(alpha)]
    title = f"Average effects, with {level(alpha)} confidence intervals"
    return Table(title, header, rows, note=outcome.averages_note(contrasts["ATE"], alpha))


def _variation_table(fit: Fit, alpha: float) -> Table:
    study, variation, words = fit.study, fit.variation, fit.outcome.words
    centiles = weighted_quantiles(fit.effects.reported, study.weights, _CENTILES)
    spread = fit.known_outcomes.std()
    cells = [number(value, spread) for value in centiles]
    what = words.linked_effect if variation.calibrated else "effect"
    if not variation.found:
        return Table("", [], [("Variation", _no_variation(fit, what, cells))])
    note = f"Test of one {what} for everyone: {p_equals(variation.pvalue)}."
    if variation.inherits:
        note += " This spread follows from each arm's comparison with the control."
    elif variation.calibrated:
        note += " Held-out data set this spread."
    elif (
        slope := calibration_slope(fit.scores, fit.effects.learned, fit.effects.folds)
    ).std_err >= 0:
        low, high = slope.interval(alpha)
        note += f" Calibration slope {slope.value:z.2f} ({low:z.2f} to {high:z.2f}): "
        note += "1 if this spread is real, 0 if noise."
    header = ["Centile", *(f"{100 * share:.0f}th" for share in _CENTILES)]
    title = "How the expected effect varies between people"
    return Table(title, header, [(words.expected_effect, *cells)], note=note)


def _no_variation(fit: Fit, what: str, centiles: list[str]) -> str:
    variation, test = fit.variation, p_equals(fit.variation.pvalue)
    finding = f"No variation in the {what} was found ({test})"
    if not fit.study.x.shape[1]:
        return "With no covariates, everyone has the same expected effect."
    if variation.inherits or not variation.calibrated:
        return f"{finding}, so take any differences between people's expected effects as noise."
    if variation.pvalue < SIGNIFICANT:
        finding = f"The {what} may vary ({test}), but this learner found no variation that holds up"
    return f"{finding}, so {fit.outcome.constant_effect_sentence(fit.study.observed, centiles)}"


def _checks_table(fit: Fit, checks: list[tuple[str, ...]]) -> Table:
    arms, propensity = fit.study.assigned, fit.propensity[:, TREATED]
    ranges = [f"{propensity[rows].min():.2f} to {propensity[rows].max():.2f}" for rows in arms]
    if not (fit.options.trial and np.ptp(propensity) == 0):
        checks = [*checks, ("Overlap: range of propensities", *ranges)]
    return Table("", ["Checks", *ARMS], [*checks, *overlap_rows(fit)])


def overlap_rows(fit: Analysis) -> list[tuple[str, ...]]:
    n_flagged = [fit.low_overlap[rows].sum() for rows in fit.study.assigned]
    sizes = sample_sizes(fit.study, fit.scores.residual_weights())["effective_after"]
    hidden = [small_cells.HIDDEN] * len(sizes)
    effective = hidden if has_masked_loss(fit.study) else [f"{size:.0f}" for size in sizes]
    rows = [
        ("Overlap: people with few counterparts", *map(small_cells.shown, n_flagged)),
        ("Effective sample size after weighting", *effective),
    ]
    return rows[1:] if fit.options.trial and not any(n_flagged) else rows
