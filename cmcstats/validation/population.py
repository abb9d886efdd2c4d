"""The summary and the report of a fit whose averages are for another population."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, effective_size, weighted_mean
from cmcstats.display import small_cells
from cmcstats.display.document import Document
from cmcstats.display.small_cells import Count, Text, is_small, join, phrase, revealing
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import joined, number
from cmcstats.fitting.montecarlo import JointFit
from cmcstats.reports.analyses.balance import variables
from cmcstats.reports.analyses.means import arm_means
from cmcstats.reports.assumptions import causal_assumptions
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.text.arms import effects_answer, effects_table
from cmcstats.reports.text.extrapolated import follow_up_caution
from cmcstats.reports.text.follow_up import outcomes_table
from cmcstats.reports.text.methods import average_methods, data_methods, versions
from cmcstats.reports.text.settings import facts_table
from cmcstats.reports.text.summary import averages_table
from cmcstats.reports.text.write_up import WriteUp

_TRANSPORT = "that the covariates hold all that makes the effect differ between the populations"


@dataclass(frozen=True)
class Whom:
    """How the population was found, for the methods; and how many people it has, if it has rows."""

    method: str
    is_outside: bool
    n_people: int | None = None
    n_unsupported: int = 0


@dataclass(frozen=True)
class PopulationWriteUp(WriteUp):
    """It has only what the weights carry over: the averages, the curves and the subgroups."""

    whom: Whom

    def summary(self) -> Summary:
        fit = self.fit
        effects = (
            effects_table(fit, self.alpha)
            if isinstance(fit, JointFit)
            else averages_table(fit, self.alpha)
        )
        means = outcomes_table(fit, arm_means(fit.scores, self.alpha), self.alpha)
        tables = [facts_table(fit), effects, means, self._population_table()]
        title = f"Average effects for {fit.whom}"
        return Summary(title, tables, [self._assumptions], [self._answer])

    def document(self) -> Document:
        outcome = self.fit.outcome
        control, *treated = outcome.arm_names
        title = f"Effect on {outcome.name} of {joined(treated)} against {control}"
        document = Document(f"{title}, for {self.fit.whom}")
        document.heading("Summary")
        document.text(self._answer, self._assumptions)
        self._participants(document)
        document.table(self._population_table())
        self._main_results(document)
        document.heading("Subgroups")
        document.text("Each effect is for that part of the population. Counts are the study's.")
        for pair in self.pairs:
            self._subgroups(document, pair)
        document.heading("Methods")
        document.text(*self.methods)
        document.table(facts_table(self.fit), "Data and settings")
        document.text(f"{small_cells.NOTE} Software: {versions()}.", is_note=True)
        return document

    @property
    def methods(self) -> list[Text]:
        averages = join(" ", [self.whom.method, *average_methods(self.fit), self._assumptions])
        return [join(" ", data_methods(self.fit)), averages]

    @property
    def _answer(self) -> Text:
        fit = self.fit
        if isinstance(fit, JointFit):
            answer = effects_answer(fit, self.alpha)
        else:
            answer = presenter_for(fit.outcome).answer(fit.averages["ATE"], self.alpha)
        size = effective_size(fit.scores.residual_weights())
        sentences: list[Text] = [
            f"These results are for {fit.whom}.",
            answer,
            f"Weighted for them, the study's {len(fit.study):,} people count as about {size:,.0f}.",
        ]
        if self.whom.n_people is not None:
            rest = " have no counterparts in the study, so their effects are extrapolated."
            lacking = phrase(Count(self.whom.n_unsupported), rest)
            had = lacking if self.whom.n_unsupported else "all have counterparts in the study."
            sentences.append(phrase(f"Of the target's {self.whom.n_people:,} people, ", had))
        elif (share := self._share_without_counterparts) >= 0.01:
            sentences.append(f"About {share:.0%} of them have few counterparts in one arm.")
        return join(" ", [*sentences, follow_up_caution(fit)])

    @property
    def _members(self) -> Floats:
        return np.mean([each.weighting().members for each in self.fit.scores.repeats], axis=0)

    @property
    def _share_without_counterparts(self) -> float:
        return weighted_mean(self.fit.lacks_counterparts, self._members)

    @property
    def _assumptions(self) -> str:
        transport = f", and {_TRANSPORT}" if self.whom.is_outside else ""
        return f"{causal_assumptions(self.fit)}{transport}."

    def _population_table(self) -> Table:
        cohort = self.fit.cohort
        rows = []
        for name, level, values in variables(cohort):
            known = ~np.isnan(values)
            weights = cohort.study.weights[known], self._members[known]
            means = [weighted_mean(values[known], each) for each in weights]
            if level:
                count = values[known].sum()
                reveals = is_small(count) or is_small(known.sum() - count)
                cells = [f"{mean:.0%}" for mean in means]
            else:
                reveals = is_small(known.sum())
                cells = [number(mean, 3 * values[known].std()) for mean in means]
            title = f"{cohort.label(name)}: {level}" if level else cohort.label(name)
            rows.append([title, *(revealing(cell, when=reveals) for cell in cells)])
        header = ["", "the study", "weighted for the population"]
        return Table("Means and shares", header, rows)
