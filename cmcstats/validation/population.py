"""What is said of a fit whose averages are for another population."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, effective_size, weighted_mean
from cmcstats.display.small_cells import Count, Text, is_small, join, phrase, revealing
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import number
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.reports.analyses.balance_frame import variables
from cmcstats.reports.assumptions import causal_assumptions
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.text.arms import effects_answer, effects_table
from cmcstats.reports.text.extrapolated import follow_up_caution
from cmcstats.reports.text.settings import facts_table
from cmcstats.reports.text.summary import SPARE_ROWS, averages_table

_TRANSPORT = "that the covariates hold all that makes the effect differ between the populations"
_MEANS = "Means and shares, in the study and in the population"


@dataclass(frozen=True)
class Whom:
    """How the population was found, for the methods. The counts are those of a `Target`."""

    method: str
    is_outside: bool
    n_people: int | None = None
    n_unsupported: int = 0
    n_left_out: int = 0

    def summary(self, fit: MonteCarloFit | JointFit, alpha: float) -> Summary:
        if isinstance(fit, JointFit):
            answer = effects_answer(fit, alpha)
            effects = effects_table(fit, alpha)
        else:
            answer = presenter_for(fit.outcome).answer(fit.averages["ATE"], alpha)
            effects = averages_table(fit, alpha)
        lead = join(" ", [f"These results are for {fit.whom}.", answer, self._reach(fit)])
        note = causal_assumptions(fit) + f", and {_TRANSPORT}" * self.is_outside + "."
        tables = [facts_table(fit), effects, self._table(fit)]
        summary = Summary(f"Average effects for {fit.whom}", tables, [note], [lead])
        return summary.on_one_screen([*SPARE_ROWS, _MEANS])

    def for_report(self, fit: MonteCarloFit | JointFit) -> tuple[str, Text, Table]:
        """A sentence for the methods, some for the results, and a table for the supplement."""
        method = self.method + f" This assumes {_TRANSPORT}." * self.is_outside
        return method, self._reach(fit), self._table(fit)

    def _reach(self, fit: MonteCarloFit | JointFit) -> Text:
        """How far the study can speak for the population."""
        size = effective_size(fit.scores.residual_weights())
        sentences: list[Text] = [
            f"Weighted for {fit.whom}, the study's {len(fit.study)} people count as {size:.0f}."
        ]
        if self.n_people is not None:
            rest = " have no counterparts in the study, so their effects are extrapolated."
            lacking = phrase(Count(self.n_unsupported), rest)
            had = lacking if self.n_unsupported else "all have counterparts in the study."
            sentences.append(phrase(f"Of the target's {self.n_people} people, ", had))
        elif (share := weighted_mean(fit.lacks_counterparts, _members(fit))) >= 0.01:
            sentences.append(f"About {share:.0%} of them have few counterparts in one arm.")
        if self.n_left_out:
            why = " more were left out, for lack of a covariate or a weight."
            sentences.append(phrase(Count(self.n_left_out), why))
        return join(" ", [*sentences, follow_up_caution(fit)])

    def _table(self, fit: MonteCarloFit | JointFit) -> Table:
        cohort = fit.cohort
        members = _members(fit)
        rows = []
        for name, level, values in variables(cohort):
            known = ~np.isnan(values)
            weights = cohort.study.weights[known], members[known]
            means = [weighted_mean(values[known], each) for each in weights]
            counts = [known.sum()]
            cells = [number(mean, 3 * values[known].std()) for mean in means]
            if level:
                sizes = known.sum(), self.n_people or 0
                counts = [
                    round(n * p) for n, m in zip(sizes, means, strict=True) for p in (m, 1 - m)
                ]
                cells = [f"{mean:.0%}" for mean in means]
            title = f"{cohort.label(name)}: {level}" if level else cohort.label(name)
            reveals = any(map(is_small, counts))
            rows.append([title, *(revealing(cell, when=reveals) for cell in cells)])
        return Table(_MEANS, ["", "the study", "weighted for the population"], rows)


def _members(fit: MonteCarloFit | JointFit) -> Floats:
    return np.mean([each.weighting().members for each in fit.scores.repeats], axis=0)
