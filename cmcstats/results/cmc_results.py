"""The results of `cmc()`: its summary, reports and plots."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.conformal.system import Forecast
from cmcstats.display import figures
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.tables import Summary
from cmcstats.errors import CMCError, check_alpha, check_choice, check_rho
from cmcstats.estimation.grouping import groups_of
from cmcstats.learning.doubly_robust import ESTIMANDS
from cmcstats.reports import plots
from cmcstats.reports.balance import BalanceReport
from cmcstats.reports.heterogeneity import HeterogeneityReport
from cmcstats.reports.methods_text import methods_paragraph
from cmcstats.reports.page import Section, people_sections, write_report
from cmcstats.reports.sensitivity import SensitivityReport
from cmcstats.reports.subgroups import SubgroupReport
from cmcstats.reports.summary import distribution_summary
from cmcstats.results.accessors import DistributionResults
from cmcstats.results.base import Validation

_PLOTTED_ALPHAS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)


class CMCResults(DistributionResults):
    """A fitted Conformal Monte Carlo meta-learner, from `cmc`.

    Plots take a matplotlib Axes as `ax`, and return the Figure.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
    >>> res.nobs, list(res.params.index)
    (300, ['ATE', 'ATT', 'ATC'])
    >>> list(res.interval(alpha=0.1).columns)
    ['lower', 'upper']
    """

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit on one screen. `alpha` sets both the confidence and the prediction intervals."""
        check_alpha(alpha)
        return distribution_summary(self._fit, self.coverage(alpha=alpha), alpha)

    def risk_ratio(self, alpha: float = 0.05) -> pd.DataFrame:
        """`ratio`, for a binary outcome."""
        if not (outcome := self._fit.outcome).tabulates_ratio:
            raise CMCError(
                f"A risk ratio needs a binary outcome, unlike {outcome.name!r}. Use ratio()."
            )
        return self.ratio(alpha)

    def balance(self, estimand: str = "ATE") -> BalanceReport:
        """Table 1 by arm, with standardised differences before and after weighting.

        Parameters
        ----------
        estimand : {"ATE", "ATT", "ATC", "ATO"}
            Whose weights to use, as in `average`.

        Returns
        -------
        Report
            `frame` has a row for each number or level. `sample_sizes` has the effective sizes.
            The plot is a Love plot.
        """
        check_choice("estimand", estimand, ESTIMANDS)
        return BalanceReport(self._fit, estimand)

    def subgroups(self, by: Any = "baseline_risk", alpha: float = 0.05) -> SubgroupReport:
        """Doubly robust average effects within groups, with a test of their difference.

        Parameters
        ----------
        by : str or Series
            A column measured before treatment. A number with more than ten values is cut into
            quarters. ``"baseline_risk"`` is each person's held-out expected outcome untreated.
        alpha : float

        Returns
        -------
        Report
            `frame` has `group`, `n`, `estimate`, `ci_lower` and `ci_upper`, and each arm's
            adjusted mean or risk. An outcome that cannot be negative adds their ratio. The tests
            are `pvalue` and `ratio_pvalue`. The plot is a forest plot.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 400), estimator="linear")
        >>> list(res.subgroups("x0").frame["n"])
        [100, 100, 100, 100]
        """
        check_alpha(alpha)
        if isinstance(by, str) and by == "baseline_risk" and by not in self._cohort.covariates:
            return SubgroupReport.by_baseline(self._fit, alpha)
        name, column = Validation(self._cohort, None).grouping(by, "by")
        formula, caveat = self._cohort.formula, ""
        if name not in self._cohort.covariates:
            if name in (*formula.outcome.columns, *formula.treatment.columns):
                raise CMCError(
                    f"{name!r} is the outcome or the treatment. Group by a baseline column."
                )
            also = "" if self._fit.options.trial else " and be no confounder"
            caveat = f"{name} is not a covariate: it must precede treatment{also}."
        return SubgroupReport(self._fit, name, groups_of(name, column), alpha, caveat)

    def heterogeneity(self, alpha: float = 0.05) -> HeterogeneityReport:
        """Does the effect vary between people?

        Returns
        -------
        Report
            `pvalue` tests one difference for everyone. `ratio_pvalue` tests one odds ratio or, with
            limits or ties, one standardised effect. `frame` and `slope` have the slope of doubly
            robust scores on the learner's held-out effects, before calibration. `fifths` has
            observed against predicted effects, and `projection` the best linear projection on the
            covariates.
        """
        check_alpha(alpha)
        return HeterogeneityReport(self._fit, alpha)

    def sensitivity(
        self, rho: float | Sequence[float] = (-0.5, 0, 0.25, 0.5, 0.8, 1), alpha: float = 0.05
    ) -> SensitivityReport:
        """How the results rest on the two assumptions that data cannot check.

        Returns
        -------
        Report
            `frame` has the typical interval and the mean probabilities at each `rho`. `bounds`
            limits the share with an effect above 0 under any dependence. `e_value` is for
            unmeasured confounding of the ATE, and is NaN in a trial.
        """
        check_alpha(alpha)
        rhos = list(np.atleast_1d(np.array(rho, dtype=object)))
        for each in rhos:
            check_rho(each)
        return SensitivityReport(self._fit, rhos, alpha)

    def report(self, path: str | PathLike[str], alpha: float = 0.05) -> None:
        """Write the whole analysis as one self-contained HTML file, which holds no person's row.

        Counts from 1 to 4 are masked.
        """
        check_alpha(alpha)
        write_report(path, self._fit, partial(self._sections, alpha), self.methods_text)

    def methods_text(self) -> str:
        """The report's methods paragraph, from the settings that the fit really used."""
        return methods_paragraph(self._fit, [self._fit])

    def plot_distribution(
        self, person: Any, alpha: float = 0.05, *, ax: Axes | None = None
    ) -> Figure:
        """One person's distribution of effects. `person` is an index label or a one-row frame."""
        check_alpha(alpha)
        predicted = self._person(person)
        effect = self._fit.system.effect(predicted, self._fit.options.rho)
        return self._fit.outcome.draw_person(figures.axes(ax), effect, predicted.means[0], alpha)

    def plot_intervals(
        self, newdata: Any = None, alpha: float = 0.05, *, ax: Axes | None = None
    ) -> Figure:
        """People's prediction intervals, sorted by expected effect: 150 evenly spaced at most.

        For a binary outcome, the bars are the chances of an effect of +1 and of -1.
        """
        check_alpha(alpha)
        predicted = self.get_prediction(newdata)._forecast
        if not len(predicted):
            raise CMCError("newdata has no complete row to plot.")
        return plots.intervals(self._fit, predicted, alpha, ax)

    def plot_coverage(
        self, newdata: Any = None, *, truth: Any = None, by: Any = None, ax: Axes | None = None
    ) -> Figure:
        """Observed against nominal coverage, as in `coverage`; calibration for a binary outcome."""
        return self.coverage(newdata, truth=truth, by=by, alpha=_PLOTTED_ALPHAS).plot(ax)

    def plot_effect(self, covariate: Any, alpha: float = 0.05, *, ax: Axes | None = None) -> Figure:
        """Held-out expected effects and prediction bands, along a number or across levels.

        A binary outcome has only the band of expected effects.
        """
        check_alpha(alpha)
        name, column = Validation(self._cohort, None).grouping(covariate, "covariate")
        return plots.profile(self._fit, name, column, alpha, ax)

    def plot_overlap(self, *, ax: Axes | None = None) -> Figure:
        """The propensities of each arm."""
        return plots.overlap(self._fit, ax)

    def plot_diagnostics(self, *, ax: Axes | None = None) -> Figure:
        """Held-out calibration of each arm, overlap, and predicted against observed effects.

        The remaining panel has coverage. For a binary outcome it has the expected effects or,
        where no variation was found, the effects by baseline risk.
        """
        return plots.diagnostics(self._fit, self.coverage(alpha=_PLOTTED_ALPHAS), ax)

    def _person(self, person: Any, which: str = "effect") -> Forecast:
        if isinstance(person, dict) or hasattr(person, "columns") or isinstance(person, pd.Series):
            predicted = self.get_prediction(person, which=which)._forecast
        else:
            source = self._fit.of_effects if which == "effect" else self._fit.of_outcomes
            predicted = source.people.forecast.take(self._cohort.rows.locate(person))
        if len(predicted) != 1:
            raise CMCError(f"person must be one complete row, but {len(predicted)} match.")
        return predicted

    def _sections(self, alpha: float) -> list[Section]:
        fit = self._fit
        histogram = partial(plots.histogram, fit) if fit.variation.found else None
        effects = Section("Crude, adjusted and individual effects", self.summary(alpha), histogram)
        return [*people_sections(fit), effects, *self._further_sections(alpha)]

    def _further_sections(self, alpha: float) -> list[Section]:
        reports = {
            "Effects by baseline risk": SubgroupReport.by_baseline(self._fit, alpha),
            "Heterogeneity": self.heterogeneity(alpha),
            "Calibration": self.coverage(),
            "Sensitivity": self.sensitivity(alpha=alpha),
        }
        if self._hides_calibration:
            del reports["Calibration"]
        return [Section(heading, report, report.plot) for heading, report in reports.items()]

    @property
    def _hides_calibration(self) -> bool:
        return self._fit.has_masked_counts
