"""The report file: a paper of five tables and four figures at most, and then its supplement."""

from collections.abc import Callable
from functools import cached_property, partial

from cmcstats.data.study import TREATED
from cmcstats.display import small_cells
from cmcstats.display.document import Document
from cmcstats.display.figures import Figure
from cmcstats.display.small_cells import Text, join, phrase, render
from cmcstats.display.tables import Table
from cmcstats.display.wording import capitalised, joined, level, p_equals
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.reports.analyses.balance import BalanceReport
from cmcstats.reports.analyses.by_risk import RiskReport, by_risk_table, draw_by_risk
from cmcstats.reports.analyses.curves import CurvesReport
from cmcstats.reports.analyses.expected_effects import ExpectedEffects, draw_expected_effects
from cmcstats.reports.analyses.forest import ForestReport
from cmcstats.reports.analyses.policy import PolicyReport
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.reports.paper import findings
from cmcstats.reports.paper.contents import Contents
from cmcstats.reports.paper.methods import covariate_names, paper_methods, supplement_methods
from cmcstats.reports.paper.references import References
from cmcstats.reports.paper.supplement import Supplement
from cmcstats.reports.text.flow import draw_flow, flow_paragraph
from cmcstats.reports.text.follow_up import outcomes_table

_MOST_IN_TITLE = 3
_FOREST_KEY = "P-values are for interaction. Dotted lines mark the overall effect"


class WriteUp:
    """Another population adds a sentence for the methods, one for the results, and a table."""

    def __init__(
        self, contents: Contents, on_population: tuple[str, Text, Table] | None = None
    ) -> None:
        self._contents = contents
        self._fit = contents.fit
        self._on_population = on_population or ("", "", Table("", [], []))
        self._cite = References()
        self._methods = paper_methods(contents, self._cite, self._on_population[0])
        self._more_methods = supplement_methods(contents, self._cite)

    def methods_text(self) -> str:
        texts = filter(None, [*self._methods, *self._more_methods])
        paragraphs = [render(text, masked=False) for text in texts]
        return "\n\n".join([*paragraphs, "\n".join(["References", *self._cite.entries])])

    def document(self, title: str | None = None) -> Document:
        paper = Document(title or self._title)
        supplement = Supplement(self._contents, self._more_methods)
        self._abstract(paper)
        paper.heading("Methods")
        paper.text(*self._methods)
        paper.heading("Results")
        self._participants(paper, supplement)
        self._main_results(paper, supplement)
        self._by_risk(paper)
        self._subgroups(paper, supplement)
        self._expected_effects(paper)
        if paper.has_masked or supplement.document.has_masked:
            paper.text(small_cells.NOTE, is_note=True)
        paper.heading("References")
        paper.text(*self._cite.entries, is_note=True)
        supplement.add_further_analyses(self._policy)
        paper.append(supplement.document)
        return paper

    @property
    def _design(self) -> str:
        return "randomised trial" if self._fit.options.trial else "observational study"

    @property
    def _subject(self) -> str:
        control, *treated = self._fit.outcome.arm_names
        whom = f", in {self._fit.whom}" if self._fit.whom else ""
        arms = joined(treated) if len(treated) <= _MOST_IN_TITLE else f"{len(treated)} treatments"
        return f"{arms} compared with {control} on {self._fit.outcome.name}{whom}"

    @property
    def _title(self) -> str:
        return f"Effect of {self._subject}: {self._design}"

    @cached_property
    def _risk_reports(self) -> list[RiskReport]:
        contents = self._contents
        fits = contents.pair_fits if contents.has_covariates else []
        return [RiskReport(fit, contents.alpha) for fit in fits]

    @cached_property
    def _policy(self) -> PolicyReport | None:
        return None if self._contents.policy is None else self._contents.policy()

    def _abstract(self, paper: Document) -> None:
        contents = self._contents
        fit = self._fit
        whether = ", and whether it differs between people" * contents.has_covariates
        covariates = covariate_names(fit.cohort)
        adjusted = f" Estimates were doubly robust, adjusted for {covariates}." * bool(covariates)
        results = [findings.main_finding(contents, in_full=False)]
        if len(self._risk_reports) == 1:
            results += map(self._trend, self._risk_reports)
        paper.heading("Abstract")
        paper.text(
            f"Objective: To estimate the effect of {self._subject}{whether}.",
            f"Design: {capitalised(self._design)} of {len(fit.study)} participants.{adjusted}",
            phrase("Results: ", join(" ", results)),
        )

    def _participants(self, paper: Document, supplement: Supplement) -> None:
        cohort = self._fit.cohort
        balance = BalanceReport(self._fit, masked=True)
        paper.heading("Participants", 2)
        cited = f"{paper.next_figure} shows their flow"
        if len(balance.frame):
            cited += f", and {paper.next_table} their baseline characteristics"
        on_balance = supplement.add_balance(balance)
        paper.text(
            join(" ", [flow_paragraph(cohort), f"{cited}.", on_balance, self._on_population[1]])
        )
        paper.figure("Flow of participants", partial(draw_flow, cohort, masked=True))
        if len(balance.frame):
            paper.table(balance.content.tables[0], "Baseline characteristics")
        supplement.document.table(self._on_population[2])

    def _main_results(self, paper: Document, supplement: Supplement) -> None:
        contents = self._contents
        alpha = contents.alpha
        paper.heading("Main results", 2)
        places = f"Tables {paper.n_tables + 1} and {paper.n_tables + 2}"
        places += f" and {paper.next_figure}" * contents.has_curves
        sentences = [
            f"{places} give the outcomes and the effects.",
            findings.main_finding(contents, in_full=True),
        ]
        paper.text(join(" ", sentences))
        if contents.has_confounding:
            paper.text(findings.on_confounding(contents))
        paper.table(outcomes_table(self._fit, alpha, *contents.other_scales))
        paper.table(findings.effects_table(contents))
        if contents.has_curves and contents.risk_fit is not None:
            curves = CurvesReport(contents.risk_fit, None, alpha)
            caption = f"{curves.title}, with pointwise {level(alpha)} confidence bands"
            paper.figure(caption, partial(curves.plot, masked=True))
            supplement.document.heading("Risk over time", 2)
            supplement.document.add(curves)

    def _trend(self, report: RiskReport) -> str:
        """The quarters' differences, and the test between them."""
        fit = self._contents.pair_fits[self._risk_reports.index(report)]
        units = units_of(fit)
        if report.frame["estimate"].hasnans:
            return ""
        *first, last = report.frame["estimate"]
        arm = f" for {fit.outcome.arm_names[TREATED]}" * (len(self._risk_reports) > 1)
        sizes = joined([*map(units.number, first), units.amount(last)])
        return (
            f"From the lowest quarter of {report.by} to the highest, the difference{arm} was "
            f"{sizes} ({p_equals(report.pvalue)} between quarters)."
        )

    def _by_risk(self, paper: Document) -> None:
        if not (reports := self._risk_reports):
            return
        by = reports[0].by
        paper.heading(f"Effects by {by}", 2)
        first, *others = (f"{self._trend(each)} {each.on_trend}".strip() for each in reports)
        places = f"{paper.next_table} and {paper.next_figure}"
        paper.text(f"{places} divide participants by {by}. {first}", *others)
        subject = f"on {self._fit.outcome.name}, by quarter of {by}"
        paper.table(by_risk_table(reports), f"Effect {subject}")
        bars = f"Bars are {level(self._contents.alpha)} confidence intervals"
        paper.figure(f"Effect {subject}. {bars}", partial(draw_by_risk, reports, masked=True))

    def _subgroups(self, paper: Document, supplement: Supplement) -> None:
        """For two arms, the paper has the forest plot if there is room, and else its table."""
        contents = self._contents
        if not contents.groupings:
            return
        paper.heading("Subgroups", 2)
        supplement.document.heading("Subgroups", 2)
        for pair in contents.pairs:
            forest = pair.subgroups(list(contents.groupings), contents.alpha)
            is_one = len(contents.pairs) == 1
            for_figure = paper if is_one and not contents.has_curves else supplement.document
            for_table = paper if is_one and contents.has_curves else supplement.document
            place = paper.next_table if for_table is paper else for_figure.next_figure
            paper.text(self._on_subgroups(pair.fit, forest, place))
            caption = f"{forest.title}: {presenter_for(pair.fit.outcome).contrast}"
            draw: Callable[..., Figure] = partial(forest.plot, masked=True, sign=contents.sign)
            for_figure.figure(f"{caption}. {_FOREST_KEY}", draw)
            for_table.add(forest)

    def _on_subgroups(self, fit: MonteCarloFit, forest: ForestReport, place: str) -> str:
        words = presenter_for(fit.outcome).words
        scales = {words.effect.replace("effect", "difference"): forest.pvalue}
        if fit.outcome.has_ratio:
            scales[words.relative] = forest.relative_pvalue
        sentences = [f"{place} gives the effect of {fit.outcome.arm_names[TREATED]} by subgroup."]
        for name, tests in scales.items():
            if tests.isna().all():
                continue
            found = [
                f"{by} ({p_equals(p)})"
                for by, p in zip(forest.names, tests, strict=True)
                if p < self._contents.alpha
            ]
            finding = (
                f"differed by {joined(found)}" if found else "did not clearly differ between groups"
            )
            sentences.append(f"The {name} {finding}.")
        return " ".join(sentences)

    def _expected_effects(self, paper: Document) -> None:
        contents = self._contents
        if contents.has_variation:
            each_arm = [ExpectedEffects.of(fit, contents.alpha) for fit in contents.pair_fits]
            paper.heading("Expected effects for individuals", 2)
            opening = f"{paper.next_figure} shows the mean effect for people like each participant."
            why_wide = (
                "Its interval allows for variation between people, so is wider than the average's."
            )
            paper.text(" ".join([opening, why_wide, *(each.sentence for each in each_arm)]))
            caption = (
                f"Participants' expected effects on {self._fit.outcome.name}, in order, with their "
                f"{level(contents.alpha)} intervals. Each point is the mean of a small group"
            )
            paper.figure(caption, partial(draw_expected_effects, each_arm))
        if self._policy is not None:
            paper.heading("A treatment rule", 2)
            paper.text(self._policy.finding)
