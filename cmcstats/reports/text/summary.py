"""The summaries of the fits."""

from dataclasses import replace

import numpy as np

from cmcstats.arrays import weighted_quantiles
from cmcstats.data.study import ARMS, TREATED
from cmcstats.display.small_cells import (
    Count,
    Text,
    join,
    phrase,
)
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import (
    highest_level,
    joined,
    level,
    p_equals,
    pvalue,
    ratio,
    span,
    with_interval,
)
from cmcstats.estimation.slopes import calibration_slope
from cmcstats.fitting.fit import Analysis, Fit
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.outliers import has_dominant_outlier
from cmcstats.reports.analyses.balance_frame import sample_sizes
from cmcstats.reports.analyses.coverage import CoverageReport
from cmcstats.reports.analyses.sensitivity import across_rho, rho_table
from cmcstats.reports.assumptions import causal_assumptions
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.reports.text.adherence import ASSUMED, on_adherence
from cmcstats.reports.text.extrapolated import average_answer, overlaps_poorly
from cmcstats.reports.text.follow_up import outcome_rows
from cmcstats.reports.text.ratios import ratios_note
from cmcstats.reports.text.settings import facts_table, interaction_names, propensity

_RHOS = (0, 0.5)
_CENTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_LONG_NAMES = {"ATE": "ATE (everyone)", "ATT": "ATT (treated)", "ATC": "ATC (controls)"}


# What a summary leaves out, in this order, until it fits one screen. Other calls give each.
SPARE_ROWS: list[str | tuple[str, ...]] = [
    "rho = 0.5",
    ("Range of propensities", "Median follow-up"),
    ("ATT", "ATC"),
    "Centile of people",
    "Base learner",
    "Effective size",
    "Held-out",
    "By arm",
    "Variation in",
    "Method",
    "Covariates",
    "Outcome",
    "Contrast",
    ("Expected share", "Individual effects"),
    # The table of several arms' means.
    "people",
    ("Status", "Competing"),
    ("Imputed", "Left out", "Design"),
]


class FitSummary:
    def __init__(self, fit: MonteCarloFit, alpha: float) -> None:
        self.fit = fit
        self.alpha = alpha
        self.by_rho = across_rho(fit, _RHOS, alpha)

    def printout(self, coverage: CoverageReport, note: str = "") -> Summary:
        """The summary. The `note` goes under the average effects."""
        fit = self.fit
        individual = rho_table(self.fit, self.by_rho, self.alpha)
        averages = averages_table(fit, self.alpha)
        averages = replace(averages, note=" ".join(filter(None, [averages.note, note])))
        tables = [facts_table(fit), averages, variation_table(fit, self.alpha)]
        tables.append(individual)
        tables.append(checks_table(fit, held_out_checks(fit, coverage, self.alpha)))
        summary = Summary("Conformal Monte Carlo results", tables, self.notes, [self.answer])
        # The assumed correlation's own row stays.
        spare = SPARE_ROWS[fit.options.rho == _RHOS[1] :]
        fitted = summary.on_one_screen(spare)
        if any(table.title == individual.title for table in fitted.tables):
            return fitted
        # Without that table, the notes on it go too.
        notes = [f"{causal_assumptions(fit)}. sensitivity() has the individual effects."]
        tables.remove(individual)
        return Summary(summary.title, tables, notes, [self.answer]).on_one_screen(spare)

    @property
    def answer(self) -> Text:
        """The opening paragraph: what the data can show, which is the average and its variation."""
        return join(
            " ",
            [
                *average_answer(self.fit, self.alpha),
                variation_sentence(self.fit),
                on_adherence(self.fit, self.alpha),
            ],
        )

    @property
    def notes(self) -> list[Text]:
        fit = self.fit
        rho = self.fit.options.rho
        claim = "approximate"
        if fit.options.is_split and fit.can_guarantee:
            claim = "guaranteed only for new people's potential outcomes"
            if propensity(fit.options).startswith("supplied"):
                claim += ", and only if the supplied propensity is the true one"
        noise = "correlated" if rho else "independent"
        dependence = f"{noise} noise in a person's two potential outcomes (rho = {rho:zg})"
        notes = presenter_for(fit.outcome).summary_notes(causal_assumptions(fit), dependence, claim)
        notes += [f"The effect in compliers assumes {ASSUMED}."] * (fit.compliers is not None)
        if np.isinf(self.by_rho["width"]).any():
            fewest, arm = min(zip(fit.system.arms.n_scores, fit.cohort.arm_headings, strict=True))
            highest = highest_level(1 - 2 / (fewest + 1))
            rest = f" scores in the {arm} arm, the highest finite level is {highest}."
            return [join(" ", [*notes, phrase("With ", Count(fewest), rest)])]
        return [" ".join(notes)]


def averages_table(fit: Fit, alpha: float) -> Table:
    presenter = presenter_for(fit.outcome)
    units = units_of(fit)
    contrasts = {presenter.crude_name: fit.crude}
    contrasts |= {_LONG_NAMES[name]: contrast for name, contrast in fit.averages.items()}
    if overlaps_poorly(fit):
        contrasts["ATO (overlap)"] = fit.overlap_average
    if fit.whom is not None:
        contrasts = {"ATE (for them)": fit.averages["ATE"]}
    rows = []
    for name, contrast in contrasts.items():
        gap = contrast.difference
        cells = [units.effect(*gap.with_ends(alpha)), units.number(gap.std_err), pvalue(gap.pvalue)]
        rows.append([name, *cells, *[ratio(*contrast.ratio(alpha))] * presenter.tabulates_ratio])
    header = ["", presenter.words.estimate_header, "SE", "P"]
    header += ["risk ratio"] * presenter.tabulates_ratio
    title = f"Average effects, with {level(alpha)} confidence intervals"
    return Table(title, header, rows, note=ratios_note(fit, alpha))


def variation_table(fit: Fit, alpha: float) -> Table:
    """The centiles of the expected effect. It has no rows where no variation was found."""
    header = ["Centile of people", *(f"{100 * share:.0f}th" for share in _CENTILES)]
    if not fit.shows_variation:
        return Table("", header, [])
    note = ""
    if not fit.variation.calibrated:
        slope = calibration_slope(fit.scores, fit.effects.reported, fit.effects.folds)
        if cell := with_interval(slope.value, *slope.interval(alpha), 1):
            note = f"Calibration slope {cell}: 1 if this spread is real, 0 if noise."
    row = presenter_for(fit.outcome).words.expected_effect, *_centiles(fit)
    return Table("", header, [row], note=note)


def variation_sentence(fit: Fit) -> str:
    if not fit.study.x.shape[1]:
        return "With no covariates, everyone has the same expected effect."
    variation = fit.variation
    test = p_equals(variation.pvalue)
    words = presenter_for(fit.outcome).words
    what = words.linked_effect if variation.calibrated else "effect"
    if variation.found:
        return f"The {what} varies between people ({test})."
    finding = f"No variation in the {what} was found"
    if not variation.calibrated:
        return (
            f"{finding} ({test}), so take differences between people's expected effects as noise."
        )
    if named := interaction_names(fit.cohort, in_sentence=True):
        return (
            f"{finding} overall ({test}). Expected effects still follow {joined(named)}, as named "
            "in advance."
        )
    if not fit.outcome.is_additive:
        finding = f"{finding} between people ({test})"
        as_difference = p_equals(fit.constant_difference_pvalue)
        if fit.shows_variation:
            return f"{finding}, but the {words.effect} itself varies ({as_difference})."
        return f"{finding}, nor in the {words.effect} itself ({as_difference})."
    centre = "the ATE"
    if has_dominant_outlier(fit.known_outcomes):
        centre = f"{_centiles(fit)[2]}: the ATE with one extreme outcome pulled in"
    verb = "is" if variation.is_shared else "is shrunk towards"
    return f"{finding} ({test}). Everyone's expected effect {verb} {centre}."


def held_out_checks(fit: Fit, coverage: CoverageReport, alpha: float) -> list[tuple[str, ...]]:
    """Rows on the held-out predictions, with a title and a cell for each of two arms."""
    return presenter_for(fit.outcome).checks(coverage.frame, coverage.calibration, alpha)


def checks_table(fit: Analysis, checks: list[tuple[str, ...]]) -> Table:
    """The table by arm: outcomes, then the `checks` on predictions, then overlap."""
    study = fit.study
    rows = outcome_rows(fit)
    rows += checks
    propensity = fit.propensity[:, TREATED]
    if study.n_arms == len(ARMS) and np.ptp(propensity):
        ends = [(propensity[own].min(), propensity[own].max()) for own in study.assigned]
        rows.append(("Range of propensities", *(span(*each, 1) for each in ends)))
    n_flagged = [fit.lacks_counterparts[own].sum() for own in study.assigned]
    if any(n_flagged) or not fit.options.trial:
        rows.append(("People with few counterparts", *map(Count, n_flagged)))
    if fit.unfollowed.any():
        n_unfollowed = [fit.unfollowed[own].sum() for own in study.assigned]
        rows.append(("People with short follow-up", *map(Count, n_unfollowed)))
    sizes = sample_sizes(fit, fit.scores.residual_weights())["effective_after"].round()
    if sizes.tolist() != study.sizes:
        cells = [f"{size:.0f}" for size in sizes]
        rows.append(("Effective size after weighting", *cells))
    return Table("", ["By arm", *fit.cohort.arm_headings], rows)


def _centiles(fit: Fit) -> list[str]:
    centiles = weighted_quantiles(fit.effects.reported, fit.study.weights, _CENTILES)
    return list(map(units_of(fit).number, centiles))
