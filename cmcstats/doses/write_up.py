"""A dose's summary, its methods, and its report file."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from cmcstats.display import small_cells
from cmcstats.display.document import Document
from cmcstats.display.small_cells import Text, is_small, join, phrase, render
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import capitalised, ci, joined, level, p_equals, pvalue
from cmcstats.doses.checks import DoseBalanceReport, DoseCoverageReport
from cmcstats.doses.curve_report import CurveReport, dose_label, dose_units
from cmcstats.doses.fit import DoseFit
from cmcstats.effects.variation import SIGNIFICANT
from cmcstats.estimation.estimates import Estimate
from cmcstats.outcomes.censored import Censored
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.paper import methods
from cmcstats.reports.paper.references import References
from cmcstats.reports.text import settings
from cmcstats.reports.text.flow import draw_flow, flow_facts, flow_paragraph


class DoseWriteUp:
    def __init__(self, fit: DoseFit, alpha: float) -> None:
        self._fit = fit
        self._alpha = alpha
        self._presenter = presenter_for(fit.outcome)
        self._has_covariates = fit.cohort.study.x.shape[1] > 0
        self._cite = References()
        self._methods = [
            join(" ", pieces)
            for pieces in (
                self._on_curve(),
                methods.missing_data(fit.cohort, fit.n_imputations, self._cite),
                self._on_people(),
            )
        ]

    def summary(self) -> Summary:
        fit = self._fit
        options = fit.options
        cohort = fit.cohort
        facts: dict[str, Text] = {"Outcome": fit.outcome.name, "Dose": self._dose}
        facts["Covariates"] = settings.covariates(cohort)
        facts |= self._presenter.facts(cohort.study.observed) | flow_facts(cohort)
        repeats = f"{fit.n_imputations} imputations; " * bool(fit.n_imputations)
        facts |= {
            "Design": join("; ", ["randomised" * options.trial, *settings.design(cohort, options)]),
            "Method": f"{settings.folds(options)}; {repeats}seed {options.seed}",
            "Base learner": settings.base_learner(options.estimator),
            "Interactions": ", ".join(settings.interaction_names(cohort)),
        }
        tables = [
            Table("", [], [(name, fact) for name, fact in facts.items() if fact]),
            self._slopes_table(),
            *CurveReport(fit, None, self._alpha).content.tables,
        ]
        lead = " ".join(self._findings(past=False))
        summary = Summary("Dose-response results", tables, [f"{self._assumptions}."], [lead])
        return summary.on_one_screen(["Base learner", "Method", "Covariates", "Outcome"])

    def methods_text(self) -> str:
        paragraphs = [render(text, masked=False) for text in self._methods if text]
        return "\n\n".join([*paragraphs, "\n".join(["References", *self._cite.entries])])

    def document(self, title: str | None, coverage: Callable[[], DoseCoverageReport]) -> Document:
        fit = self._fit
        cohort = fit.cohort
        design = "randomised trial" if fit.options.trial else "observational study"
        paper = Document(title or f"Effect of {fit.name} on {fit.outcome.name}: {design}")
        findings = " ".join(self._findings(past=True))
        covariates = methods.covariate_names(cohort)
        paper.heading("Abstract")
        paper.text(
            f"Objective: To estimate how {fit.outcome.name} depends on {fit.name}.",
            f"Design: {capitalised(design)} of {len(cohort.study)} participants"
            + f", adjusted for {covariates}" * bool(covariates)
            + ".",
            f"Results: {findings}",
        )
        paper.heading("Methods")
        paper.text(*self._methods)
        paper.heading("Results")
        paper.heading("Participants", 2)
        places = "Figure 1 shows their flow, and Table 1 their baseline characteristics."
        on_dose = f"The dose was {self._dose}."
        paper.text(join(" ", [flow_paragraph(cohort), self._on_events, on_dose, places]))
        paper.figure("Flow of participants", partial(draw_flow, cohort, masked=True))
        balance = DoseBalanceReport(fit)
        paper.add(balance)
        paper.heading("The dose-response curve", 2)
        paper.text(f"Figure 2 and Tables 2 and 3 give the curve and its slope. {findings}")
        curve = CurveReport(fit, None, self._alpha)
        caption = f"{curve.title}, with its pointwise {level(self._alpha)} confidence band"
        paper.figure(caption, curve.plot)
        paper.add(curve)
        paper.table(self._slopes_table())

        supplement = Document("Supplement", prefix="S")
        supplement.text(f"The random seed was {fit.options.seed}. Software: {methods.versions()}.")
        if self._has_covariates:
            caption = "The covariates' correlations with the dose, before and after weighting"
            supplement.figure(caption, partial(balance.plot, masked=True))
        if not any(map(is_small, cohort.study.n_lost)):
            supplement.add(coverage())
        if paper.has_masked or supplement.has_masked:
            paper.text(small_cells.NOTE, is_note=True)
        paper.heading("References")
        paper.text(*self._cite.entries, is_note=True)
        paper.append(supplement)
        return paper

    @property
    def _dose(self) -> str:
        fit = self._fit
        middle = fit.scale.median
        scale = fit.scale
        return (
            f"{fit.name}, with a median of {dose_label(middle)}; the data reach from "
            f"{dose_label(scale.low)} to {dose_label(scale.high)}"
        )

    @property
    def _on_events(self) -> Text:
        study = self._fit.cohort.study.observed
        if (events := self._fit.outcome.events(study)) is None:
            return ""
        had, _ = small_cells.parts_of_total([events.sum(), len(study) - events.sum()])
        return phrase("The event occurred in ", had, ".")

    @property
    def _assumptions(self) -> str:
        fit = self._fit
        study = fit.cohort.study
        parts = ["random allocation" if fit.options.trial else "no unmeasured confounding"]
        parts += ["a smooth curve"]
        parts += ["values missing at random"] * bool(any(study.n_lost) or fit.n_imputations)
        parts += ["independent censoring"] * (study.censored_times is not None)
        return f"Assumes {joined(parts)}"

    def _findings(self, *, past: bool) -> Iterator[str]:
        fit = self._fit
        alpha = self._alpha
        was, depends = ("was", "depended") if past else ("is", "depends")
        what = f"{self._presenter.words.mean} of {fit.outcome.name}"
        low, *_, high = ends = fit.scale.typical([0.25, 0.75]).repeat(2)
        if low == high:
            low, high = ends = np.array([fit.scale.low, fit.scale.high])
        units = dose_units(fit)
        first, last = (units.mean(fit.curve.at(dose).value) for dose in (low, high))
        gap = fit.curve.between(np.array([high]), np.array([low])).with_ends(alpha)
        yield (
            f"With {fit.name} at {dose_label(low)}, the adjusted {what} {was} {first}. At "
            f"{dose_label(high)} it {was} {last}: a difference of {units.in_sentence(*gap, alpha)}."
        )
        if fit.is_extrapolated(ends).any():
            yield "That is partly extrapolated, since few people of some kinds had such doses."
        finding = f"{was} not flat" if fit.curve.pvalue < alpha else "could be flat"
        slope = self._per_step(fit.curve.slope)
        size = self._presenter.units(slope.std_err).in_sentence(*slope.with_ends(alpha), alpha)
        yield f"The curve {finding} ({p_equals(fit.curve.pvalue)})."
        yield f"Its average slope {was} {size} per {self._step_name}."
        if self._has_covariates:
            scale = "" if fit.models.link.is_linear else ", in log odds,"
            is_found = fit.variation_pvalue < SIGNIFICANT
            finding = f"{'The slope' if is_found else 'There was no sign that the slope'}{scale}"
            yield f"{finding} {depends} on the covariates ({p_equals(fit.variation_pvalue)})."

    @property
    def _step(self) -> float:
        """A round change of dose for the printed slope, which is 1 unless that is far too small."""
        spread = float(self._fit.scale.sample.std())
        return 1.0 if 0.3 <= spread < 30 else float(10 ** np.floor(np.log10(spread)))

    @property
    def _step_name(self) -> str:
        return "unit" if self._step == 1 else f"{dose_label(self._step)} units"

    def _per_step(self, slope: Estimate) -> Estimate:
        return Estimate(slope.value * self._step, slope.std_err * self._step, slope.df)

    def _slopes_table(self) -> Table:
        fit = self._fit
        units = self._presenter.units(fit.curve.slope.std_err * self._step)
        slopes = {"Unadjusted": fit.crude_slope, "Adjusted": fit.curve.slope}
        rows = [
            [
                name,
                units.effect(*self._per_step(slope).with_ends(self._alpha)),
                pvalue(slope.pvalue),
            ]
            for name, slope in list(slopes.items())[not self._has_covariates :]
        ]
        header = ["", f"Slope{', points' * units.is_risk} ({ci(self._alpha)})", "P"]
        return Table(
            f"Slope of the best straight line, per {self._step_name} of {fit.name}", header, rows
        )

    def _on_curve(self) -> Iterator[Text]:
        fit = self._fit
        cite = self._cite
        what = f"{self._presenter.words.mean} of {fit.outcome.name}"
        yield f"The primary estimate was the {what} if everyone had each value of {fit.name}"
        yield f"{cite('doses')}, and the slope of the best straight line through that curve."
        yield f"The curve was a natural spline with {len(fit.scale.knots)} knots"
        yield from (f"and a jump at {dose_label(pile)}" for pile in fit.scale.piles)
        yield "on the scale of the outcome." if fit.models.link.is_linear else "in the log odds."
        if self._has_covariates:
            yield f"We adjusted for {methods.covariate_names(fit.cohort)}."
            yield f"The outcome was modelled by {methods.outcome_model(fit.options, fit.outcome)},"
            if not fit.options.trial:
                yield "and the dose's mean and spread by a blend of regressions and boosted trees,"
            yield f"cross-fitted in {settings.folds(fit.options)} {cite('cross-fitting')}."
            yield "The errors were then regressed on the spline, the covariates and the expected"
            yield "dose, which corrects the curve where the outcome's model is off."
        if isinstance(fit.outcome, Censored):
            yield f"Censoring was allowed for by doubly robust pseudo-outcomes {cite('censoring')}."
        yield from methods.standard_errors(fit.cohort, fit.options)
        yield f"Confidence intervals are at {level(self._alpha)}. A Wald test compared the curve"
        yield "with a flat one."

    def _on_people(self) -> Iterator[str]:
        if self._has_covariates:
            yield "Each participant's slope could differ from the curve's, as far as a Bayesian"
            yield "regression on the covariates supported. Score tests looked for such differences."
        if self._fit.model.cells is not None:
            yield "Prediction intervals came from an ordered probit regression on held-out means."
        if self._fit.model.noise is not None:
            yield "Prediction intervals came from held-out errors at nearby doses, weighted to"
            yield f"resemble everyone {self._cite('conformal doses')}."
        yield f"The analysis {self._assumptions.replace('Assumes', 'assumes')}."
