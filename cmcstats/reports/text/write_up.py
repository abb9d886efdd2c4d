"""The report file: the result, and then STROBE's participants, main results and other analyses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from cmcstats.data.study import CONTROL, TREATED
from cmcstats.display import small_cells
from cmcstats.display.document import Document
from cmcstats.display.reports import write_document
from cmcstats.display.small_cells import (
    join,
)
from cmcstats.display.tables import Summary
from cmcstats.display.wording import joined, level
from cmcstats.fitting.censored_fit import CensoredFit, JointCensoredFit
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.reports.analyses import plots
from cmcstats.reports.analyses.balance import BalanceReport
from cmcstats.reports.analyses.confounding import GAMMAS, HiddenConfounding
from cmcstats.reports.analyses.coverage import CoverageReport
from cmcstats.reports.analyses.curves import CurvesReport
from cmcstats.reports.analyses.forest import ForestReport
from cmcstats.reports.analyses.heterogeneity import HeterogeneityReport
from cmcstats.reports.analyses.importance import MOST_COVARIATES, ImportanceReport
from cmcstats.reports.analyses.means import arm_means
from cmcstats.reports.analyses.policy import PolicyReport
from cmcstats.reports.analyses.sensitivity import SensitivityReport, rho_table
from cmcstats.reports.disclosure import has_small_event_count, has_small_exit_count
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.text.arms import (
    arms_answer,
    arms_checks_table,
    arms_variation_sentence,
    arms_variation_table,
    draw_arms,
    effects_table,
)
from cmcstats.reports.text.flow import draw_flow, flow_paragraph
from cmcstats.reports.text.follow_up import other_scale, outcomes_table
from cmcstats.reports.text.methods import methods_paragraphs, references, versions
from cmcstats.reports.text.settings import facts_table
from cmcstats.reports.text.summary import FitSummary, averages_table, variation_table


@dataclass(frozen=True)
class PairAnalyses:
    """One arm against the control. The callables are the results' methods of the same names."""

    fit: MonteCarloFit
    other_scales: Sequence[CensoredFit]
    subgroups: Callable[[list[Any], float], ForestReport]
    sensitivity: Callable[..., SensitivityReport]
    coverage: Callable[..., CoverageReport]


@dataclass(frozen=True)
class WriteUp:
    """The report of a `fit`. Two arms have one of the `pairs`, whose fit is that same one.

    Only a censored time has a `risk_fit`. `policy` makes the section on whom to treat, if wanted.
    """

    fit: MonteCarloFit | JointFit
    pairs: Sequence[PairAnalyses]
    risk_fit: CensoredFit | JointCensoredFit | None
    groupings: list[Any]
    policy: Callable[[], PolicyReport] | None
    alpha: float

    def write(self, path: str | PathLike[str]) -> None:
        write_document(path, self.document)

    def document(self) -> Document:
        outcome = self.fit.outcome
        control, *treated = outcome.arm_names
        document = Document(f"Effect on {outcome.name} of {joined(treated)} against {control}")
        summaries = [FitSummary(pair.fit, self.alpha) for pair in self.pairs]
        self._summary(document, summaries[0])
        self._participants(document)
        self._main_results(document)
        if isinstance(self.fit, JointFit):
            self._each_arm(document, self.fit, summaries)
        else:
            self._two_arms(document, self.pairs[0], summaries[0])
        self._calibration(document)
        self._methods(document)
        return document

    @property
    def _pair_fits(self) -> list[MonteCarloFit]:
        return [pair.fit for pair in self.pairs]

    # The sections, in their order.

    def _summary(self, document: Document, first: FitSummary) -> None:
        fit = self.fit
        kind = "a randomised trial" if fit.options.trial else "an observational study"
        population = f"We analysed {len(fit.study)} people in {kind}."
        document.heading("Summary")
        if isinstance(fit, JointFit):
            answer = arms_answer(fit, self._pair_fits, self.alpha)
            variation = arms_variation_sentence(fit, self._pair_fits)
            document.text(join(" ", [population, answer, variation]))
        else:
            document.text(join(" ", [population, first.answer]))
            self._other_scales(document, self.pairs[0])

    def _participants(self, document: Document) -> None:
        fit = self.fit
        document.heading("Participants")
        document.text(flow_paragraph(fit.cohort))
        document.figure("Flow of participants", partial(draw_flow, fit.cohort, masked=True))
        balance = BalanceReport(fit, masked=True)
        document.add(balance)
        if len(balance.frame) and len(balance.tables) > 1:
            document.figure("Balance of the arms, before and after weighting", balance.plot)
        if fit.options.trial:
            return
        if isinstance(fit, JointFit):
            for pair in self._pair_fits:
                caption = f"Overlap of {presenter_for(pair.outcome).contrast}"
                document.figure(caption, partial(plots.overlap, pair))
        elif np.ptp(fit.propensity[:, TREATED]):
            document.figure("Overlap: the propensities in each arm", partial(plots.overlap, fit))

    def _main_results(self, document: Document) -> None:
        fit = self.fit
        document.heading("Main results")
        document.table(outcomes_table(fit, arm_means(fit.scores, self.alpha), self.alpha))
        if isinstance(fit, JointFit):
            document.table(effects_table(fit, self.alpha))
            caption = f"Average effects against {fit.outcome.arm_names[CONTROL]}"
            document.figure(caption, partial(draw_arms, fit, self.alpha))
        else:
            document.table(averages_table(fit, self.alpha))
        if self.risk_fit is not None and not has_small_event_count(fit):
            curves = CurvesReport(self.risk_fit, None, self.alpha)
            caption = f"{curves.title}, with {level(self.alpha)} confidence bands"
            document.figure(caption, partial(curves.plot, masked=True))
            document.add(curves)

    def _two_arms(self, document: Document, pair: PairAnalyses, summary: FitSummary) -> None:
        """The rest of the main results, and then a section for each other analysis."""
        fit = pair.fit
        self._individuals(document, summary)
        document.text(*summary.notes, is_note=True)

        document.heading("Other analyses")
        document.heading("Subgroups", 2)
        self._subgroups(document, pair)
        if fit.study.x.shape[1]:
            document.heading("Variation between people", 2)
            heterogeneity = HeterogeneityReport(fit, self.alpha)
            document.add(heterogeneity)
            document.figure("Predicted and observed effects, by fifth", heterogeneity.plot)
            self._importance(document, fit)
        self._policy(document)

        document.heading("Sensitivity analyses", 2)
        sensitivity = pair.sensitivity(alpha=self.alpha)
        document.add(sensitivity)
        if not fit.options.trial:
            caption = "The average effect under a hidden confounder"
            document.figure(caption, sensitivity.plot_confounding)

    def _each_arm(self, document: Document, fit: JointFit, summaries: list[FitSummary]) -> None:
        """The other analyses of several arms, with a section for each against the control."""
        document.heading("Other analyses")
        document.table(arms_variation_table(fit, self._pair_fits))
        for pair, summary in zip(self.pairs, summaries, strict=True):
            control, treated = pair.fit.outcome.arm_names
            document.heading(f"{treated} against {control}", 2)
            document.text(summary.answer)
            self._other_scales(document, pair)
            document.table(averages_table(pair.fit, self.alpha))
            self._subgroups(document, pair)
            self._individuals(document, summary)
            self._importance(document, pair.fit)
            if not fit.options.trial:
                hidden = HiddenConfounding(pair.fit, GAMMAS, self.alpha)
                document.add(Summary("", hidden.tables, [], [hidden.verdict]))
        document.text(*summaries[-1].notes, is_note=True)
        self._policy(document)

    def _calibration(self, document: Document) -> None:
        """Left out where observed shares, or numbers of known outcomes, reveal a small count."""
        if any(has_small_event_count(fit) or has_small_exit_count(fit) for fit in self._pair_fits):
            return
        document.heading("Calibration", 2)
        if isinstance(self.fit, JointFit):
            coverages = [pair.coverage(alpha=self.alpha) for pair in self.pairs]
            checks = arms_checks_table(self.fit, self._pair_fits, coverages, self.alpha)
            document.table(checks, "Checks, by arm")
        else:
            coverage = self.pairs[0].coverage()
            document.add(coverage)
            document.figure("Held-out predictions against what was observed", coverage.plot)

    def _methods(self, document: Document) -> None:
        document.heading("Methods")
        document.text(*methods_paragraphs(self.fit, self._pair_fits))
        document.table(facts_table(self.fit), "Data and settings")
        document.text(f"{small_cells.NOTE} Software: {versions()}.", is_note=True)
        document.heading("References")
        for place, reference in enumerate(references(self.fit), start=1):
            document.text(f"{place}. {reference}", is_note=True)

    # The parts that two arms and several arrange differently.

    def _other_scales(self, document: Document, pair: PairAnalyses) -> None:
        for fit in pair.other_scales:
            document.text(other_scale(fit, self.alpha))

    def _individuals(self, document: Document, summary: FitSummary) -> None:
        fit = summary.fit
        document.table(variation_table(fit, self.alpha), "How the expected effect varies")
        if fit.shows_variation:
            caption = "Expected effects of the middle 99% of people"
            document.figure(caption, partial(plots.histogram, fit))
        document.table(rho_table(fit, summary.by_rho, self.alpha))

    def _subgroups(self, document: Document, pair: PairAnalyses) -> None:
        forest = pair.subgroups(self.groupings, self.alpha)
        document.add(forest)
        caption = f"{forest.title}, with {level(self.alpha)} confidence intervals"
        document.figure(caption, partial(forest.plot, masked=True))

    def _importance(self, document: Document, fit: MonteCarloFit) -> None:
        design, _ = fit.marginal
        if fit.variation.found and len(design.covariates.columns) <= MOST_COVARIATES:
            importance = ImportanceReport(fit, self.alpha)
            document.add(importance)
            document.figure("Importance of each covariate for the effect", importance.plot)

    def _policy(self, document: Document) -> None:
        if self.policy is not None:
            document.heading("Whom to treat", 2)
            policy = self.policy()
            document.add(policy)
            document.figure("The gain against the share of people treated", policy.plot)
