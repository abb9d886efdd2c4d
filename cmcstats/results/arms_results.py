"""The results of `cmc()` for three arms or more."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from cmcstats.data.read.rows import Rows
from cmcstats.data.study import Pair
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.tables import Summary
from cmcstats.errors import check_alpha
from cmcstats.estimation.estimates import Estimate
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.heads.system import Forecast
from cmcstats.model.view import ModelView
from cmcstats.reports.analyses.balance import BalanceReport
from cmcstats.reports.analyses.trend import per_what, trend
from cmcstats.reports.paper.contents import PairAnalyses
from cmcstats.reports.text.arms import arms_summary, draw_arms
from cmcstats.results.calls import ArmCalls
from cmcstats.results.cmc_results import CMCResults
from cmcstats.results.model import Model
from cmcstats.results.study_results import StudyResults


class ArmsResults(ArmCalls, StudyResults[JointFit]):
    """One fit of several arms, from `cmc` with `control` alone. Every figure is for everyone.

    Attributes
    ----------
    model
        The data and options of the fit.
    nobs : int
        The number of people with an outcome.
    levels : list
        The arms, with the control first.

    Examples
    --------
    >>> import numpy as np
    >>> from cmcstats import cmc, datasets
    >>> df = datasets.simulate("nie_wager_b", 450).assign(arm=np.arange(450) % 3)
    >>> arms = cmc("y ~ x0 + x1 | arm", df, control=0, trial=True, estimator="linear")
    >>> list(arms.params.index), list(arms.means().index)
    ([1, 2], [0, 1, 2])
    >>> list(arms.contrast(2, 1).params.index)
    ['ATE', 'ATT', 'ATC']
    >>> arms.prob_best(df.head(2), prefer="higher").sum(axis=1).round(6).tolist()
    [1.0, 1.0]
    """

    def __init__(self, model: Model, fit: JointFit) -> None:
        super().__init__(model, fit)
        self.levels = fit.cohort.reader.treatment.typed_levels
        self._contrasts: dict[Pair, CMCResults] = {}

    @property
    def adjusted_pvalues(self) -> pd.Series:
        """Each arm's p-value, allowing for the several comparisons by Dunnett's method."""
        return pd.Series(self._fit.arm_tests.pvalues, self._effect_index)

    @property
    def pvalue(self) -> float:
        """The p-value of the test that all arms have the same mean outcome."""
        return self._fit.arm_tests.pvalue

    @property
    def propensity(self) -> pd.DataFrame:
        """Each person's known or held-out chance of each arm."""
        return self._cohort.rows.frame(self._fit.propensity, self._arm_index)

    def conf_int(self, alpha: float = 0.05, *, adjusted: bool = False) -> pd.DataFrame:
        """Confidence intervals, in columns 0 and 1. `adjusted` ones all hold at once."""
        if not adjusted:
            return super().conf_int(alpha)
        check_alpha(alpha)
        return pd.DataFrame(self._fit.arm_tests.intervals(alpha), self._effect_index)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Each arm's mean and effect, with the joint test and the adjusted intervals."""
        check_alpha(alpha)
        coverages = [results.coverage(alpha=alpha) for results in self._against_control]
        return arms_summary(self._fit, self._pairs, coverages, alpha)

    def contrast(self, treated: Any, control: Any = None) -> CMCResults:
        """The ordinary results for two arms, for everyone in the study. Nothing is refitted.

        `control` is by default the fit's. The ATT and the ATC are among those two arms' people.
        """
        pair = self._cohort.reader.treatment.pair_of(treated, control)
        if pair not in self._contrasts:
            self._contrasts[pair] = self._between(pair)
        return self._contrasts[pair]

    def trend(self, doses: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """The slope of the adjusted means across ordered arms.

        Parameters
        ----------
        doses : dict or list, optional
            Each arm's dose: by its level, or in the order of ordered labels. By default the
            levels themselves if they are numbers, and 0, 1, 2... for an ordered category.
        alpha : float

        Returns
        -------
        DataFrame
            One row, with `estimate`, `std_err`, `ci_lower`, `ci_upper` and `pvalue`.
        """
        check_alpha(alpha)
        return pd.DataFrame([trend(self._fit, doses).row(alpha)], [per_what(self._fit, doses)])

    def balance(self) -> BalanceReport:
        """Table 1 with a column for each arm, and the largest standardised differences."""
        return BalanceReport(self._fit)

    def plot(self, alpha: float = 0.05, *, ax: Axes | None = None) -> Figure:
        """A forest plot of the average effects, with plain and adjusted intervals."""
        check_alpha(alpha)
        return draw_arms(self._fit, alpha, ax)

    def __getattr__(self, name: str) -> Any:
        hint = ""
        if not name.startswith("_") and hasattr(CMCResults, name):
            hint = f" It is for two arms: use .contrast(treated).{name}."
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{hint}")

    @property
    def _arm_index(self) -> pd.Index:
        return pd.Index(self.levels, name=self._cohort.reader.treatment.name)

    @property
    def _estimates(self) -> Sequence[Estimate]:
        return self._fit.arm_tests.estimates

    @property
    def _effect_index(self) -> pd.Index:
        return self._arm_index[1:]

    @property
    def _against_control(self) -> list[CMCResults]:
        return [self.contrast(level) for level in self.levels[1:]]

    @property
    def _pairs(self) -> list[MonteCarloFit]:
        return [results._fit for results in self._against_control]

    @property
    def _pair_analyses(self) -> list[PairAnalyses]:
        return [pair for results in self._against_control for pair in results._pair_analyses]

    def _effects_by_arm(self, newdata: Any) -> pd.DataFrame:
        return self.predict(newdata)

    def _between(self, pair: Pair) -> CMCResults:
        return CMCResults(self.model, self._fit.between(pair))

    @property
    def _view(self) -> ModelView:
        return self._fit.model

    def _forecast(self, newdata: Any, *, for_effect: bool) -> tuple[Rows, Forecast]:
        fit = self._fit
        if newdata is None:
            return self._cohort.rows, fit.held_out_forecast(for_effect=for_effect)
        people = fit.model.read(newdata, for_effect=for_effect)
        return people.rows, fit.forecast(people, for_effect=for_effect)
