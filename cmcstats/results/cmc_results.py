"""The results of `cmc()`: its summary, reports and plots."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from cmcstats.data.encoding.new_people import read_typed
from cmcstats.display import figures
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.tables import Summary
from cmcstats.errors import (
    CMCError,
    check_alpha,
    check_choice,
    check_count,
    check_gamma,
    check_rho,
    read_preference,
    refuse_gamma_in_trial,
)
from cmcstats.estimation.confounding import MOST_GAMMA
from cmcstats.estimation.grouping import is_cut, read_grouping
from cmcstats.fitting.censored_fit import CensoredFit
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.heads.system import Forecast
from cmcstats.nuisance.scores.estimands import ESTIMANDS
from cmcstats.reports.analyses import plots
from cmcstats.reports.analyses.balance import BalanceReport
from cmcstats.reports.analyses.by_risk import RiskReport
from cmcstats.reports.analyses.confounding import GAMMAS
from cmcstats.reports.analyses.forest import ForestReport
from cmcstats.reports.analyses.heterogeneity import HeterogeneityReport
from cmcstats.reports.analyses.importance import ImportanceReport
from cmcstats.reports.analyses.sensitivity import SensitivityReport
from cmcstats.reports.analyses.subgroups import ENDS, SubgroupReport, covariate_groups
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.page.explanation import Explanation, Person, is_row, only_one
from cmcstats.reports.paper.contents import PairAnalyses
from cmcstats.reports.text.follow_up import other_scale
from cmcstats.reports.text.ratios import has_conditional
from cmcstats.reports.text.summary import FitSummary
from cmcstats.results.accessors import DistributionResults
from cmcstats.results.base import as_list
from cmcstats.results.checked_people import CheckedPeople
from cmcstats.results.study_results import StudyResults

_MOST_GROUPINGS = 30
_QUARTERS = 4
_MOST_PARTS = 20
_PLOTTED_ALPHAS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)


class CMCResults(DistributionResults, StudyResults[MonteCarloFit]):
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
        more = " ".join(other_scale(fit, alpha) for fit in self._other_scales)
        return FitSummary(self._fit, alpha).printout(self.coverage(alpha=alpha), more)

    def risk_ratio(self, alpha: float = 0.05) -> pd.DataFrame:
        """`ratio`, for a binary outcome."""
        outcome = self._fit.outcome
        if not presenter_for(outcome).tabulates_ratio:
            raise CMCError(
                f"A risk ratio needs a binary outcome, unlike {outcome.name!r}. Use ratio()."
            )
        return self.ratio(alpha)

    def odds_ratio(self, alpha: float = 0.05) -> pd.DataFrame:
        """For an event: the odds under treatment, over those under the control.

        Returns
        -------
        DataFrame
            `estimate`, `ci_lower`, `ci_upper` and `pvalue`. Row `marginal` compares everyone
            treated with nobody. Row `conditional` compares people at the same baseline risk, as an
            adjusted logistic regression does, and so lies further from 1.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> df = datasets.simulate("nie_wager_b", 300)
        >>> res = cmc("I(y > 2) ~ x0 | w", df, estimator="linear")
        >>> list(res.odds_ratio().index)
        ['marginal', 'conditional']
        """
        return self._relative("odds ratio", alpha)

    def hazard_ratio(self, alpha: float = 0.05) -> pd.DataFrame:
        """As `odds_ratio`, for a censored time up to the horizon. It is cause-specific.

        `proportional_pvalue` tests that the marginal ratio stays the same over time.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> df = datasets.simulate("cui_1", 400)
        >>> res = cmc("Surv(time, status) ~ x0 | w", df, horizon=1, estimator="linear")
        >>> list(res.hazard_ratio().index)
        ['marginal', 'conditional']
        """
        frame = self._relative("hazard ratio", alpha)
        fit = cast(CensoredFit, self._fit)
        return frame.assign(proportional_pvalue=[fit.proportional_pvalue, np.nan])

    def complier_effect(self, alpha: float = 0.05) -> pd.DataFrame:
        """With `received`: the effect among those who take what they are assigned.

        It assumes that assignment acts only through what is taken, and that nobody would
        always take the other arm.

        Returns
        -------
        DataFrame
            One row, with `estimate`, `ci_lower`, `ci_upper`, `pvalue` and the `share_complying`.
            Where assignment hardly changes uptake, the ends are infinite and the estimate is NaN.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> df = datasets.simulate("nie_wager_b", 300).eval("took = w * (x4 > -1)")
        >>> res = cmc("y ~ x0 | w", df, trial=True, received="took", estimator="linear")
        >>> bool(res.complier_effect()["estimate"].item() > res.params["ATE"])
        True
        """
        check_alpha(alpha)
        if (compliers := self._fit.compliers) is None:
            raise CMCError("complier_effect() needs a fit with trial=True and received=.")
        return pd.DataFrame([compliers.row(alpha)], ["compliers"])

    def balance(self, estimand: str = "ATE") -> BalanceReport:
        """Table 1 by arm, with standardised differences before and after weighting.

        Parameters
        ----------
        estimand : {"ATE", "ATT", "ATC", "ATO"}
            Whose weights to use, as in `average`.

        Returns
        -------
        Report
            `frame` has a row for each number or level. `sample_sizes` has the effective sizes,
            and the `largest_weight` as a share of its arm's. The plot is a Love plot.
        """
        check_choice("estimand", estimand, ESTIMANDS)
        return BalanceReport(self._fit, estimand)

    def subgroups(self, by: Any = "baseline_risk", alpha: float = 0.05, *, parts: int = 4) -> Any:
        """Doubly robust average effects within groups, with a test of their difference.

        Parameters
        ----------
        by : str or Series, or a list of them
            A column measured before treatment. A number with more than ten values is cut into
            parts. ``"baseline_risk"`` is each person's held-out expected outcome as a control.
        alpha : float
        parts : int
            How many equal parts, from 2 to 20.

        Returns
        -------
        Report
            `frame` has `group`, `n`, `estimate`, `ci_lower` and `ci_upper`, and each arm's count,
            events and adjusted mean or risk. An outcome that cannot be negative adds their ratio.
            The tests are `pvalue` and `ratio_pvalue`. An event adds the `odds_ratio` or the
            `hazard_ratio`, and their `relative_pvalue`. The baseline risk adds `trend_pvalue`, for
            the continuous interaction. A list adds the columns `by` and `interaction_pvalue`, and
            its forest plot has the numbers beside it.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 400), estimator="linear")
        >>> list(res.subgroups("x0").frame["n"])
        [100, 100, 100, 100]
        >>> list(res.subgroups(["x0", "x1"]).pvalue.index)
        ['x0', 'x1']
        """
        check_alpha(alpha)
        # A list as long as the data holds each person's group.
        if not isinstance(by, list | tuple) or len(by) == len(self._cohort.rows.index):
            self._check_parts([by], parts)
            return self._subgroups(by, alpha, parts)[1]
        if not 0 < len(by) <= _MOST_GROUPINGS:
            raise CMCError(
                f"by= is a list of {len(by)}. Give from 1 to {_MOST_GROUPINGS} columns, or one "
                f"value for each of the {len(self._cohort.rows.index)} rows."
            )
        self._check_parts(by, parts)
        reports = dict(self._subgroups(each, alpha, parts) for each in by)
        if len(reports) < len(by):
            raise CMCError("Two groupings in by= have the same name. Rename or drop one.")
        return ForestReport(self._fit, reports, alpha)

    def importance(self, alpha: float = 0.05) -> ImportanceReport:
        """Rank the covariates by how much of the variation in the effect needs each.

        Returns
        -------
        Report
            `frame` has `estimate`, `ci_lower` and `ci_upper` for each covariate, or each of the
            `modifiers`, as a variance of the effect. A `ci_lower` over 0 shows that it matters.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> res = cmc("y ~ x0 + x3 | w", datasets.simulate("nie_wager_b", 600), estimator="linear")
        >>> res.importance().frame.index[0]
        'x0'
        """
        check_alpha(alpha)
        return ImportanceReport(self._fit, alpha)

    def explain(self, person: Any, prefer: str | None = None) -> Explanation:
        """One page for one person, in plain words, with a picture.

        Parameters
        ----------
        person : index label, dict or one-row frame
        prefer : {"lower", "higher"}, optional
            Which outcomes are better. Without it, the page says only higher and lower.

        Returns
        -------
        Report
            `frame` has `estimate`, `lower` and `upper` for the outcome under `control` and
            `treated` (8 people in 10), the `difference` (as in `conf_int`), the chances of each
            direction (under any dependence), and `nnt`. `p_inactive` is either direction's chance
            with an inactive treatment. `is_unusual` says that they are unlike those studied.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 600), estimator="linear")
        >>> page = res.explain({"x0": 1.0, "x1": 0.0}, prefer="higher")
        >>> bool(page.frame.loc["p_better", "estimate"] > 0.5), page.is_unusual
        (True, False)
        """
        sign = None if prefer is None else read_preference(prefer)
        described = self._described(person)
        return Explanation(self._fit.model, described, sign, self._person_plot(described.forecast))

    def heterogeneity(self, alpha: float = 0.05) -> HeterogeneityReport:
        """Does the effect vary between people?

        Returns
        -------
        Report
            `pvalue` tests one difference for everyone. `ratio_pvalue` tests one odds ratio or, with
            limits or ties, one standardised effect. `frame` and `slope` have the slope of doubly
            robust scores on the held-out effects of `predict`. `fifths` has the observed effects by
            fifth of those, and `rate` their rank-weighted average effects, `AUTOC` and `Qini`.
            `projection` is the best linear projection on the covariates.
        """
        check_alpha(alpha)
        return HeterogeneityReport(self._fit, alpha)

    def sensitivity(
        self,
        rho: float | Sequence[float] = (-0.5, 0, 0.25, 0.5, 0.8, 1),
        alpha: float = 0.05,
        *,
        gamma: float | Sequence[float] | None = None,
    ) -> SensitivityReport:
        """How the results rest on the two assumptions that data cannot check.

        Parameters
        ----------
        rho : float or sequence of float
            Correlations between a person's two potential outcomes.
        alpha : float
        gamma : float or sequence of float, optional
            Strengths of a hidden confounder: the most by which it multiplies or divides the odds of
            treatment. By default from 1 to 3. A trial takes none.

        Returns
        -------
        Report
            `frame` has the typical interval and the mean probabilities at each `rho`. `bounds`
            limits the share with an effect above 0 under any dependence. Except in a trial,
            `confounding` has the ATE's `lower`, `upper`, `ci_lower` and `ci_upper` at each `gamma`,
            which `plot_confounding()` draws; `breakdown` is the gamma at which that interval
            reaches 0; `strengths` has each measured covariate's own; and `e_value` is the E-value.
        """
        check_alpha(alpha)
        if gamma is not None:
            refuse_gamma_in_trial(is_trial=self._fit.options.trial)
        rhos = as_list(rho)
        gammas = as_list(GAMMAS if gamma is None else gamma)
        for each in rhos:
            check_rho(each)
        for each in gammas or [gamma]:
            check_gamma(each, MOST_GAMMA)
        return SensitivityReport(self._fit, rhos, gammas, alpha)

    def plot_distribution(
        self, person: Any, alpha: float = 0.05, *, ax: Axes | None = None
    ) -> Figure:
        """One person's distribution of effects. `person` is an index label or a one-row frame."""
        check_alpha(alpha)
        predicted = self._person(person)
        model = self._fit.model
        effect = model.comparison.system.effect(predicted, model.rho)
        return presenter_for(self._fit.outcome).draw_person(
            figures.axes(ax), effect, predicted.means[0], alpha
        )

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
        """The average effect along a number or across levels, with its confidence band.

        Except for a binary outcome, a paler band shows the typical prediction interval.
        ``"baseline_risk"`` has the distribution of that risk beneath it.
        """
        check_alpha(alpha)
        if self._is_baseline_risk(covariate):
            if not self._fit.study.x.shape[1]:
                raise CMCError("With no covariates, everyone has the same baseline risk.")
            return plots.profile_by_risk(self._fit, alpha, ax)
        people = CheckedPeople(self._cohort, None)
        name, column = people.grouping(covariate, "covariate")
        self._check_baseline(name)
        return plots.profile(self._fit, people.printed(covariate, name, column), column, alpha, ax)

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
        """One person's forecast, given their index label or their row."""
        if is_row(person):
            predicted = self.get_prediction(person, which=which)._forecast
        else:
            held_out = self._fit.held_out_forecast(for_effect=which == "effect")
            predicted = held_out.take(self._cohort.rows.locate(person))
        return only_one(predicted)

    def _described(self, person: Any) -> Person:
        forecast = self._person(person)
        model = self._fit.model
        if is_row(person):
            covariates = read_typed(model.reader.frame(person), model.effect_design.dtypes)
        else:
            covariates = self._cohort.covariates.iloc[self._cohort.rows.locate(person)]
        return Person(forecast, covariates[list(model.effect_design.dtypes)])

    def _person_plot(self, person: Forecast) -> Callable[..., Figure] | None:
        """The function that draws a person's picture, if this kind of outcome has its own."""
        return None

    def _effects_by_arm(self, newdata: Any) -> pd.DataFrame:
        effects = self.predict(newdata)
        return pd.concat([0 * effects, effects], axis=1)

    def _relative(self, name: str, alpha: float) -> pd.DataFrame:
        check_alpha(alpha)
        fit = self._fit
        own = presenter_for(fit.outcome).words.relative
        if own != name:
            call = "ratio" if own == "ratio of means" else own.replace(" ", "_")
            raise CMCError(f"{fit.outcome.name!r} has no {name}. Use {call}().")
        conditional = fit.conditional if has_conditional(fit) else fit.relative
        rows = [[*each.exponentiated(alpha), each.pvalue] for each in (fit.relative, conditional)]
        return pd.DataFrame(rows, ["marginal", "conditional"], [*ENDS, "pvalue"])

    def _is_baseline_risk(self, by: Any) -> bool:
        return isinstance(by, str) and by == "baseline_risk" and by not in self._cohort.covariates

    def _check_parts(self, groupings: Sequence[Any], parts: int) -> None:
        check_count("parts", parts, least=2)
        if parts > _MOST_PARTS:
            raise CMCError(f"parts is at most {_MOST_PARTS}. For a curve, use plot_effect().")
        if parts == _QUARTERS or any(map(self._is_baseline_risk, groupings)):
            return
        people = CheckedPeople(self._cohort, None)
        if not any(is_cut(read_grouping(*people.grouping(by, "by"))) for by in groupings):
            raise CMCError("parts= cuts a number with over ten values, and by= has none. Omit it.")

    def _subgroups(self, by: Any, alpha: float, parts: int) -> tuple[str, SubgroupReport]:
        """The grouping's name, and its report."""
        if self._is_baseline_risk(by):
            return by, RiskReport(self._fit, alpha, parts)
        people = CheckedPeople(self._cohort, None)
        name, column = people.grouping(by, "by")
        caveat = self._check_baseline(name)
        groups = covariate_groups(self._fit, name, column, parts)
        if isinstance(groups[0][1], list):
            caveat = f"{self._cohort.label(name)} was imputed. The counts are of one imputation."
        elif self._fit.scores.is_imputed and column.hasnans:
            caveat += " People with a known value may differ: name the covariate, to impute it."
        printed = people.printed(by, name, column)
        return name, SubgroupReport(self._fit, printed, groups, alpha, caveat)

    def _check_baseline(self, name: str) -> str:
        """Refuse to divide people by the outcome or the arm. Returns any caveat."""
        formula = self._cohort.formula
        if name in self._cohort.covariates:
            return ""
        if name in (*formula.outcome.columns, *formula.treatment.columns):
            raise CMCError(f"{name!r} is the outcome or the treatment. Group by a baseline column.")
        also = "" if self._fit.options.trial else " and be no confounder"
        return f"{self._cohort.label(name)} is not a covariate: it must precede treatment{also}."

    @property
    def _other_scales(self) -> list[CensoredFit]:
        """A censored time's fit on the scale that these results are not about."""
        return []

    @property
    def _pair_analyses(self) -> list[PairAnalyses]:
        pair = PairAnalyses(
            fit=self._fit,
            other_scales=self._other_scales,
            subgroups=self.subgroups,
            sensitivity=self.sensitivity,
            coverage=self.coverage,
        )
        return [pair]
