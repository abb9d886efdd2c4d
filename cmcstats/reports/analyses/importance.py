"""What modifies the effect? Whole covariates, ranked."""

from dataclasses import replace

import pandas as pd

from cmcstats.arrays import derive_seed
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, REFERENCE, Axes, Figure
from cmcstats.display.tables import ESTIMATE_COLUMNS, Report, Table
from cmcstats.display.wording import ci, joined, level, number, p_equals, with_interval
from cmcstats.effects.variation import SIGNIFICANT
from cmcstats.errors import CMCError
from cmcstats.estimation.importance import importances
from cmcstats.fitting.fit import Fit
from cmcstats.learners.workers import start_workers
from cmcstats.reports.kinds import presenter_for

MOST_COVARIATES = 300
_MOST_SHOWN = 20


class ImportanceReport(Report):
    """`frame` has a row for each covariate, the most important first."""

    def __init__(self, fit: Fit, alpha: float) -> None:
        self._outcome = fit.outcome
        self._label = fit.cohort.label
        self._alpha = alpha
        design, x = fit.marginal
        blocks = design.columns_by_covariate
        if not 0 < len(blocks) <= MOST_COVARIATES:
            remedy = " modifiers= can name fewer." if blocks else ""
            raise CMCError(
                f"importance() ranks from 1 to {MOST_COVARIATES} covariates, but effects are "
                f"predicted from {len(blocks)}.{remedy}"
            )
        seed = derive_seed(fit.options.seed, "importance")
        unimputed = fit.nuisance.scores.between(fit.pair)
        with start_workers(replace(fit.options, progress=False), fit.study) as workers:
            found = importances(fit.scores, unimputed, x, list(blocks.values()), seed, workers)
        rows = [replace(each, value=max(each.value, 0)).row(alpha) for each in found]
        frame = pd.DataFrame(rows, pd.Index(list(blocks), name="covariate"))[ESTIMATE_COLUMNS]
        # Among many covariates, one would stand out by chance.
        self.pvalue = fit.constant_difference_pvalue
        frame["ci_lower"] = frame["ci_lower"].clip(0) * (self.pvalue < SIGNIFICANT)
        self.frame = frame.sort_values("estimate", ascending=False, kind="stable")

        names = [
            fit.cohort.label.in_sentence(name)
            for name in self.frame.index[self.frame["ci_lower"] > 0]
        ]
        effect = presenter_for(fit.outcome).words.effect
        test = p_equals(self.pvalue)
        lead = f"The {effect} varies with {joined(names)}."
        if not names and self.pvalue < SIGNIFICANT:
            lead = f"The {effect} varies ({test}), but no one covariate is shown to be needed."
        elif not names:
            lead = f"No covariate is shown to modify the {effect} (test of any variation: {test})."
        notes = [
            f"Importance is the variance of the {effect} that is lost without a covariate; its "
            "root is in the effect's units. Covariates that stand in for each other all score low. "
            "A modifier says who gains more, and need not cause that.",
            f"Shown: the first {_MOST_SHOWN} of {len(frame)}." if len(frame) > _MOST_SHOWN else "",
        ]
        title = f"What modifies the effect on {fit.outcome.name}?"
        super().__init__(title, [self._table()], notes, [lead])

    def plot(self, ax: Axes | None = None) -> Figure:
        frame = self.frame[:_MOST_SHOWN]
        ax = figures.row_axes(ax, list(map(self._label, frame.index)))
        bars = figures.error_bars(frame, "estimate")
        label = f"{level(self._alpha)} confidence interval"
        ax.errorbar(
            frame["estimate"], range(len(frame)), xerr=bars, fmt="o", color=BLUE, label=label
        )
        ax.axvline(0, **REFERENCE)
        x = f"Variance of the {presenter_for(self._outcome).words.effect} that needs it"
        return figures.finish(ax, "Importance of each covariate", x, "")

    def _table(self) -> Table:
        is_risk = not self._outcome.has_intervals
        frame = self.frame[:_MOST_SHOWN] * (100**2 if is_risk else 1)
        scale = frame["ci_upper"].max()
        rows = []
        for name, row in frame.iterrows():
            cell = with_interval(row["estimate"], row["ci_lower"], row["ci_upper"], scale)
            rows.append((self._label(name), cell, number(row["estimate"] ** 0.5, scale**0.5)))
        return Table(
            "", ["", f"importance ({ci(self._alpha)})", "its root" + ", points" * is_risk], rows
        )
