"""The report file: the result, and then STROBE's participants, main results and other analyses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cmcstats.data.study import CONTROL, TREATED
from cmcstats.display import small_cells
from cmcstats.display.document import Document
from cmcstats.display.files import replacing
from cmcstats.display.tables import Summary
from cmcstats.display.word import require_word, write_word
from cmcstats.display.wording import joined, level
from cmcstats.errors import CMCError, check_alpha, read_preference
from cmcstats.fitting.fit import Analysis, Fit
from cmcstats.reports import plots
from cmcstats.reports.arms import arms_answer, arms_variation_table, effects_table
from cmcstats.reports.balance import BalanceReport
from cmcstats.reports.confounding import GAMMAS, HiddenConfounding
from cmcstats.reports.flow import draw_flow, flow_paragraph
from cmcstats.reports.follow_up import outcomes_table
from cmcstats.reports.importance import MOST_COVARIATES
from cmcstats.reports.methods_text import methods_paragraphs, references, versions
from cmcstats.reports.sensitivity import rho_table
from cmcstats.reports.settings import facts_table
from cmcstats.reports.summary import FitSummary, averages_table, checks_table, variation_table

if TYPE_CHECKING:
    from cmcstats.results.arms_results import ArmsResults
    from cmcstats.results.cmc_results import CMCResults


@dataclass(frozen=True)
class WriteUp:
    """The options of `report`."""

    alpha: float
    subgroups: Any
    prefer: str | None

    def write(
        self, path: str | PathLike[str], fit: Analysis, fill: Callable[[Document], None]
    ) -> None:
        """`fill` runs here, where small counts are masked."""
        check_alpha(self.alpha)
        if self.prefer is not None:
            read_preference(self.prefer)
        file = Path(path).expanduser()
        if file.suffix.lower() not in (".html", ".htm", ".docx", ""):
            raise CMCError(
                f"The report is HTML or Word, so {str(path)!r} should end in .html or .docx."
            )
        control, *treated = fit.outcome.arm_names
        document = Document(f"Effect on {fit.outcome.name} of {joined(treated)} against {control}")
        is_word = file.suffix.lower() == ".docx"
        if is_word:
            require_word()
        with replacing(file) as draft:
            with small_cells.masking():
                fill(document)
            if is_word:
                write_word(document, draft)
            else:
                draft.write_text(document.as_html(), "utf-8")

    def two_arms(self, res: "CMCResults", document: Document) -> None:
        fit = res._fit
        parts = FitSummary(res._fit, self.alpha)
        document.heading("Summary")
        document.text(
            f"{_population(fit)} {' '.join(parts.answer)}", *res._more_answers(self.alpha)
        )
        _participants(document, fit)
        if not fit.options.trial and np.ptp(fit.propensity[:, TREATED]):
            document.figure("Overlap: the propensities in each arm", partial(plots.overlap, fit))

        document.heading("Main results")
        document.table(outcomes_table(fit, res.means(self.alpha), self.alpha))
        document.table(averages_table(fit, self.alpha))
        self._over_time(document, res)
        self._individuals(document, parts)
        document.text(*parts.notes, is_note=True)

        document.heading("Other analyses")
        document.heading("Subgroups", 2)
        self._subgroups(document, res)
        if fit.study.x.shape[1]:
            document.heading("Variation between people", 2)
            document.add(heterogeneity := res.heterogeneity(self.alpha))
            document.figure("Predicted and observed effects, by fifth", heterogeneity.plot)
            self._importance(document, res)
        self._policy(document, res)
        document.heading("Sensitivity analyses", 2)
        document.add(sensitivity := res.sensitivity(alpha=self.alpha))
        if not fit.options.trial:
            document.figure(
                "The average effect under a hidden confounder", sensitivity.plot_confounding
            )
        if not res._hides_calibration:
            document.heading("Calibration", 2)
            document.add(coverage := res.coverage())
            document.figure("Held-out predictions against what was observed", coverage.plot)
        _methods(document, fit, [fit])

    def several_arms(self, res: "ArmsResults", document: Document) -> None:
        fit = res._fit
        tests = res._tests
        pairs = [res.contrast(arm) for arm in res.levels[1:]]
        document.heading("Summary")
        varying = [
            pair._fit.outcome.arm_names[TREATED] for pair in pairs if pair._fit.variation.found
        ]
        variation = f"The effect of {joined(varying)} varies between people."
        if not varying:
            variation = (
                f"No variation between people was found in any {fit.outcome.words.linked_effect}."
            )
        answer = f"{_population(fit)} {arms_answer(fit, res._pairs, tests, self.alpha)}"
        document.text(f"{answer} {variation}" if fit.study.x.shape[1] else answer)
        _participants(document, fit)
        for pair in () if fit.options.trial else pairs:
            caption = f"Overlap of {pair._fit.outcome.contrast}"
            document.figure(caption, partial(plots.overlap, pair._fit))

        document.heading("Main results")
        document.table(outcomes_table(fit, res.means(self.alpha), self.alpha))
        document.table(effects_table(fit, tests, self.alpha))
        document.figure(
            f"Average effects against {fit.outcome.arm_names[CONTROL]}",
            partial(res.plot, self.alpha),
        )
        self._over_time(document, res)

        document.heading("Other analyses")
        document.table(arms_variation_table(fit, res._pairs))
        for pair in pairs:
            own = pair._fit
            parts = FitSummary(pair._fit, self.alpha)
            document.heading(" against ".join(own.outcome.arm_names[::-1]), 2)
            document.text(" ".join(parts.answer), *pair._more_answers(self.alpha))
            document.table(averages_table(own, self.alpha))
            self._subgroups(document, pair)
            self._individuals(document, parts)
            self._importance(document, pair)
            if not fit.options.trial:
                hidden = HiddenConfounding(own, GAMMAS, self.alpha)
                document.add(Summary("", hidden.tables, [], [hidden.verdict]))
        document.text(*parts.notes, is_note=True)
        self._policy(document, res)
        if not any(pair._hides_calibration for pair in pairs):
            document.heading("Calibration", 2)
            document.table(checks_table(fit, res._checks(self.alpha)), "Checks, by arm")
        _methods(document, fit, res._pairs)

    def _over_time(self, document: Document, res: Any) -> None:
        if res._fit.study.censored_times is not None and not res._fit.has_masked_counts:
            curves = res.curves(alpha=self.alpha)
            document.figure(
                f"{curves.title}, with {level(self.alpha)} confidence bands", curves.plot
            )
            document.add(curves)

    def _individuals(self, document: Document, parts: FitSummary) -> None:
        fit = parts.fit
        document.table(variation_table(fit, self.alpha), "How the expected effect varies")
        if fit.variation.found:
            document.figure(
                "Expected effects of the middle 99% of people", partial(plots.histogram, fit)
            )
        document.table(rho_table(fit, parts.by_rho, self.alpha))

    def _subgroups(self, document: Document, res: "CMCResults") -> None:
        by = ["baseline_risk"] if self.subgroups is None else self.subgroups
        forest = res.subgroups(list(by) if isinstance(by, list | tuple) else [by], self.alpha)
        document.add(forest)
        document.figure(
            f"{forest.title}, with {level(self.alpha)} confidence intervals", forest.plot
        )

    def _importance(self, document: Document, res: "CMCResults") -> None:
        fit = res._fit
        if fit.variation.found and len(fit.marginal[0].covariates.columns) <= MOST_COVARIATES:
            document.add(importance := res.importance(self.alpha))
            document.figure("Importance of each covariate for the effect", importance.plot)

    def _policy(self, document: Document, res: Any) -> None:
        if self.prefer is not None:
            document.heading("Whom to treat", 2)
            document.add(policy := res.policy(self.prefer, alpha=self.alpha))
            document.figure("The gain against the share of people treated", policy.plot)


def _population(fit: Analysis) -> str:
    kind = "a randomised trial" if fit.options.trial else "an observational study"
    return f"We analysed {len(fit.study)} people in {kind}."


def _participants(document: Document, fit: Analysis) -> None:
    document.heading("Participants")
    document.text(flow_paragraph(fit.cohort))
    document.figure("Flow of participants", partial(draw_flow, fit.cohort))
    document.add(balance := BalanceReport(fit))
    if len(balance.frame) and len(balance.tables) > 1:
        document.figure("Balance of the arms, before and after weighting", balance.plot)


def _methods(document: Document, fit: Analysis, comparisons: Sequence[Fit]) -> None:
    document.heading("Methods")
    document.text(*methods_paragraphs(fit, comparisons))
    document.table(facts_table(fit), "Data and settings")
    document.text(f"{small_cells.NOTE} Software: {versions()}.", is_note=True)
    document.heading("References")
    document.text(
        *(f"{n}. {text}" for n, text in enumerate(references(fit), start=1)), is_note=True
    )
