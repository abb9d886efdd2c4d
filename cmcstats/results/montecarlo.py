"""The results of `cmc()`: its summary, reports and plots."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cmcstats.analyses.averages import TARGETS
from cmcstats.analyses.balance import balance_frame, sample_sizes
from cmcstats.analyses.confounding import e_values
from cmcstats.analyses.grouping import baseline_quarters, groups_of
from cmcstats.analyses.heterogeneity import effect_by_fifths, heterogeneity
from cmcstats.analyses.individuals import across_rho
from cmcstats.analyses.profile import effect_profile
from cmcstats.analyses.subgroups import are_cut_from, subgroup_effects
from cmcstats.conformal.continuous import ContinuousSystem
from cmcstats.conformal.distributions import interval
from cmcstats.display import small_cells, summaries
from cmcstats.display.page import Section, flow_summary, study_page
from cmcstats.display.paragraph import methods_paragraph
from cmcstats.display.plots import checks, effects, estimates
from cmcstats.display.reports.assumptions import sensitivity_report
from cmcstats.display.reports.balance import balance_report
from cmcstats.display.reports.report import Report
from cmcstats.display.reports.variation import heterogeneity_report, subgroup_report
from cmcstats.display.settings import has_few_events
from cmcstats.display.tables import Summary
from cmcstats.errors import CMCError
from cmcstats.inputs.checks import check_alpha, check_rho
from cmcstats.inputs.model import Model
from cmcstats.learning.variation import CROSS_FIT_INFLATION
from cmcstats.methods.montecarlo import MonteCarloFit
from cmcstats.results.distributions import DistributionResults
from cmcstats.results.evidence import Evidence

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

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

    def __init__(self, model: Model, learner: str, fit: MonteCarloFit) -> None:
        super().__init__(model, fit)
        self._method = f"{learner}-learner"
        if isinstance(fit.system, ContinuousSystem):
            self._method += f", {self._options.method}"
            if self._options.method != "convolution":
                n_draws = fit.system.draws.per_person(int(fit.nuisance.folds.calibrating.sum()))
                self._method += f", {n_draws} draws"
            self._method += ", constant spread" * (not self._options.adaptive)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit on one screen. `alpha` sets both the confidence and the prediction intervals."""
        check_alpha(alpha)
        overview = self._overview(self._effects, alpha)
        by_rho, coverage = self._across_rho((-0.5, 0, 0.5), alpha), self.coverage(alpha=alpha)
        if isinstance(self._system, ContinuousSystem):
            return summaries.continuous_summary(
                overview, self._method, by_rho, coverage.frame, self._system.scores_by_arm
            )
        return summaries.binary_summary(overview, self._method, by_rho, coverage.calibration)

    def risk_ratio(self, alpha: float = 0.05) -> pd.DataFrame:
        """For a binary outcome: `estimate`, `ci_lower` and `ci_upper`, with rows as `params`."""
        check_alpha(alpha)
        if not self._names.binary:
            raise CMCError(f"A risk ratio needs a binary outcome, unlike {self._names.outcome!r}.")
        ratios = [self._averages[name].ratio(alpha) for name in TARGETS]
        return pd.DataFrame(ratios, TARGETS, ["estimate", "ci_lower", "ci_upper"])

    def balance(self) -> Report:
        """Table 1 by arm, with standardised differences before and after weighting.

        Returns
        -------
        Report
            `frame` has a row for each number or level. `sample_sizes` has the effective sizes.
            The plot is a Love plot.
        """
        study, propensity = self._cohort.study, self._nuisance.propensity
        frame, sizes = balance_frame(self._cohort, propensity), sample_sizes(study, propensity)
        return balance_report(frame, sizes, self._names, weighted=study.weights is not None)

    def subgroups(self, by: Any = "baseline_risk", alpha: float = 0.05) -> Report:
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
            `frame` has `group`, `n`, `estimate`, `ci_lower` and `ci_upper`, and risk ratios for
            a binary outcome. The tests are `pvalue` and `ratio_pvalue`. The plot is a forest plot.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 400), estimator="linear")
        >>> list(res.subgroups("x0").frame["n"])
        [100, 100, 100, 100]
        """
        check_alpha(alpha)
        if isinstance(by, str) and by == "baseline_risk" and by not in self._cohort.covariates:
            return self._by_baseline(alpha)
        name, column = Evidence(self._cohort, None).grouping(by, "by")
        formula, caveat = self._cohort.formula, ""
        if name not in self._cohort.covariates:
            if name in (*formula.outcome.columns, *formula.treatment.columns):
                raise CMCError(
                    f"{name!r} is the outcome or the treatment. Group by a baseline column."
                )
            caveat = f"{name} is not a covariate: it must precede treatment and be no confounder."
        return self._subgroups(name, groups_of(name, column), alpha, caveat)

    def heterogeneity(self, alpha: float = 0.05) -> Report:
        """Does the effect vary between people?

        Returns
        -------
        Report
            `pvalue` tests one difference for everyone and, for a binary outcome, `ratio_pvalue`
            one odds ratio. `frame` and `slope` have the slope of doubly robust scores on the
            learner's held-out effects, before calibration. `fifths` has observed against predicted
            effects, and `projection` the best linear projection on the covariates.
        """
        check_alpha(alpha)
        result = heterogeneity(self._adjustment, self._effects, self.model.exog_names, alpha)
        return heterogeneity_report(result, self._variation(self._effects), self._names, alpha)

    def sensitivity(
        self, rho: float | Sequence[float] = (-0.5, 0, 0.25, 0.5, 0.8, 1), alpha: float = 0.05
    ) -> Report:
        """How the results rest on the two assumptions that data cannot check.

        Returns
        -------
        Report
            `frame` has the typical interval and the mean probabilities at each `rho`. `bounds`
            limits the share with an effect above 0 under any dependence. `e_value` is for
            unmeasured confounding of the ATE.
        """
        check_alpha(alpha)
        study = self._cohort.study
        frame = self._across_rho(list(np.atleast_1d(np.array(rho, dtype=object))), alpha)
        bounds = self._bounds.share_positive()
        e_value = e_values(study, self._averages["ATE"], alpha)
        return sensitivity_report(frame, bounds, e_value, self._names, self._options.rho, alpha)

    def report(self, path: str | PathLike[str], alpha: float = 0.05) -> None:
        """Write the whole analysis as one self-contained HTML file, which holds no person's row.

        Counts from 1 to 4 are masked.
        """
        if Path(path).suffix.lower() not in (".html", ".htm", ""):
            raise CMCError(f"The report is HTML, so {str(path)!r} should end in .html.")
        with small_cells.masking():
            page = study_page(self._names, self._sections(alpha), self.methods_text())
        Path(path).expanduser().write_text(page, "utf-8")

    def _sections(self, alpha: float) -> list[Section]:
        balance, by_risk = self.balance(), self._by_baseline(alpha)
        varies, sensitivity = self.heterogeneity(alpha), self.sensitivity(alpha=alpha)
        coverage, histogram = self.coverage(), self._plot_histogram if self._varies else None
        sections = [
            Section("Flow of participants", flow_summary(self._cohort)),
            Section("Table 1", balance, balance.plot if len(balance.frame) else None),
            Section("Crude, adjusted and individual effects", self.summary(alpha), histogram),
            Section("Effects by baseline risk", by_risk, by_risk.plot),
            Section("Heterogeneity", varies, varies.plot),
            Section("Calibration", coverage, coverage.plot),
            Section("Sensitivity", sensitivity, sensitivity.plot),
        ]
        # Observed risks times the sizes beside them would give the events.
        is_revealing = has_few_events(self._cohort.study)
        return [s for s in sections if not (is_revealing and s.summary is coverage)]

    def methods_text(self) -> str:
        """The report's methods paragraph, from the settings that the fit really used."""
        n_flagged = int(self._nuisance.low_overlap.sum())
        variation = self._variation(self._effects)
        return methods_paragraph(self._cohort, self._options, self._method, variation, n_flagged)

    def plot_distribution(
        self, person: Any, alpha: float = 0.05, *, ax: "Axes | None" = None
    ) -> "Figure":
        """One person's distribution of effects. `person` is an index label or a one-row frame."""
        check_alpha(alpha)
        if isinstance(person, dict) or hasattr(person, "columns") or isinstance(person, pd.Series):
            predicted = self.get_prediction(person)._forecast
        else:
            predicted = self._held_out.take(self._cohort.rows.locate(person))
        if len(predicted.effect) != 1:
            raise CMCError(f"person must be one complete row, but {len(predicted.effect)} match.")
        distribution = self._system.effect(predicted, self._options.rho)
        return effects.distribution(distribution, predicted.means[0], self._names, alpha, ax)

    def plot_intervals(
        self, newdata: Any = None, alpha: float = 0.05, *, ax: "Axes | None" = None
    ) -> "Figure":
        """People's prediction intervals, sorted by expected effect: 150 evenly spaced at most.

        For a binary outcome, the bars are the chances of an effect of +1 and of -1.
        """
        check_alpha(alpha)
        predicted = self.get_prediction(newdata)._forecast
        if not len(predicted.effect):
            raise CMCError("newdata has no complete row to plot.")
        rows, ranks = effects.evenly_ranked(predicted.effect)
        people = self._system.effect(predicted.take(rows), self._options.rho)
        return effects.intervals(people, ranks, len(predicted.effect), self._names, alpha, ax)

    def plot_coverage(
        self, newdata: Any = None, *, truth: Any = None, by: Any = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Observed against nominal coverage, as in `coverage`; calibration for a binary outcome."""
        return self.coverage(newdata, truth=truth, by=by, alpha=_PLOTTED_ALPHAS).plot(ax)

    def plot_effect(
        self, covariate: Any, alpha: float = 0.05, *, ax: "Axes | None" = None
    ) -> "Figure":
        """Held-out expected effects and prediction bands, along a number or across levels.

        A binary outcome has only the band of expected effects.
        """
        check_alpha(alpha)
        name, column = Evidence(self._cohort, None).grouping(covariate, "covariate")
        ends = interval(self._system.effect(self._held_out, self._options.rho), alpha)
        weights = self._cohort.study.row_weights
        frame = effect_profile(name, column, self._held_out.effect, *ends, weights)
        return effects.profile(frame, name, self._names, alpha, ax)

    def plot_overlap(self, *, ax: "Axes | None" = None) -> "Figure":
        """The propensities of each arm."""
        propensity, limits = self._nuisance.propensity, self._nuisance.support.limits
        return checks.overlap(self._cohort.study, propensity, limits, self._names, ax)

    def plot_diagnostics(self, *, ax: "Axes | None" = None) -> "Figure":
        """Held-out calibration of each arm, overlap, and predicted against observed effects.

        The remaining panel has coverage. For a binary outcome it has the expected effects or,
        where no variation was found, the effects by baseline risk.
        """
        coverage, names = self.coverage(alpha=_PLOTTED_ALPHAS), self._names
        fifths = effect_by_fifths(self._adjustment, self._effects, 0.05)
        remaining: Callable[..., Figure] = coverage.plot
        if names.binary:
            remaining = self._plot_histogram if self._varies else self._by_baseline(0.05).plot
        panels: list[Callable[..., Figure]] = [
            partial(checks.calibration, coverage.calibration, names),
            remaining,
            self.plot_overlap,
            partial(estimates.fifths, fifths, names, 0.05),
        ]
        return checks.diagnostics(panels, ax)

    @property
    def _varies(self) -> bool:
        return self._variation(self._effects).found

    def _plot_histogram(self, *, ax: "Axes | None") -> "Figure":
        weights = self._cohort.study.row_weights
        return effects.histogram(self._held_out.effect, weights, self._names, ax)

    def _across_rho(self, rhos: Sequence[float], alpha: float) -> pd.DataFrame:
        for rho in rhos:
            check_rho(rho)
        every, weights = sorted({*rhos, self._options.rho}), self._cohort.study.row_weights
        return across_rho(self._system, self._held_out, weights, every, alpha)

    def _by_baseline(self, alpha: float) -> Report:
        name = "baseline risk" if self._names.binary else "expected outcome untreated"
        baseline, folds = self._nuisance.arms.held_out[:, 0], self._nuisance.folds.labels
        return self._subgroups(name, baseline_quarters(self._cohort.study, baseline, folds), alpha)

    def _subgroups(self, name: str, groups: list[Any], alpha: float, caveat: str = "") -> Report:
        # The split's two models each learn from the people whom the other predicts.
        is_mutual = self._options.is_split and name not in self._cohort.covariates
        is_mutual = is_mutual and are_cut_from(self._held_out.effect, groups)
        inflation = CROSS_FIT_INFLATION if is_mutual else 1.0
        result = subgroup_effects(self._adjustment, groups, alpha, inflation)
        overall = self._averages["ATE"].difference
        return subgroup_report(result, overall, self._names, name, alpha, caveat)
