"""The results of `cmc()` for three arms or more."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.data.read.frames import is_dask
from cmcstats.data.read.labels import key
from cmcstats.data.read.numbers import constant_as_typed
from cmcstats.data.read.rows import Rows
from cmcstats.data.study import ARMS, CONTROL, TREATED, Pair
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.tables import Summary
from cmcstats.distributions.best_arm import chances_of_highest
from cmcstats.distributions.on_grid import blocks
from cmcstats.errors import CMCError, check_alpha, echo, listing, read_preference
from cmcstats.estimation.estimates import Estimate
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.heads.system import Forecast
from cmcstats.reports.analyses.balance import BalanceReport
from cmcstats.reports.text.arms import arms_summary, draw_arms
from cmcstats.reports.text.write_up import PairAnalyses
from cmcstats.results.cmc_results import CMCResults
from cmcstats.results.model import Model
from cmcstats.results.partitions import map_partitions
from cmcstats.results.study_results import StudyResults


class ArmsResults(StudyResults[JointFit]):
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
        codes = {key(level): code for code, level in enumerate(self.levels)}
        wanted = [self.levels[CONTROL] if control is None else control, treated]
        for name, level in zip(ARMS, wanted, strict=True):
            if key(constant_as_typed(level)) not in codes:
                raise CMCError(
                    f"{name}={echo(level)} is not among the arms {listing(self.levels, 10)}."
                )
        first, second = (codes[key(constant_as_typed(level))] for level in wanted)
        if first == second:
            raise CMCError(f"treated= and control= must differ, but both are {echo(treated)}.")
        if (first, second) not in self._contrasts:
            self._contrasts[first, second] = self._between((first, second))
        return self._contrasts[first, second]

    def predict(self, newdata: Any = None) -> pd.DataFrame:
        """Each person's expected effect of each arm against the control, whose column is 0."""
        if is_dask(newdata):
            return map_partitions(_predict_by_text, self, newdata)
        rows, forecast = self._forecast(newdata, for_effect=True)
        return rows.frame(forecast.effects, self._arm_index)

    def prob_best(self, newdata: Any = None, *, prefer: str) -> pd.DataFrame:
        """Each person's chance that each arm gives their best outcome.

        Parameters
        ----------
        newdata : DataFrame, dict or Series, optional
            With every covariate. By default the rows given to the fit.
        prefer : {"lower", "higher"}
            Which outcomes are better.

        Returns
        -------
        DataFrame
            A column for each arm. Arms that tie share the chance, so each row sums to 1. Any two
            of a person's outcomes are taken to have the correlation `rho`.
        """
        sign = read_preference(prefer)
        if is_dask(newdata):
            return map_partitions(_prob_best_by_text, self, newdata, prefer)
        rho = self._fit.options.rho
        systems = [each.system for each in self._fit.model.comparisons.values()]
        least = -1 / len(systems)
        if rho < least:
            raise CMCError(
                f"{len(self.levels)} outcomes cannot all have the correlation rho={rho:g}. The "
                f"least is {least:.3g}."
            )
        correlation = rho * float(np.mean([system.noise_share for system in systems]))
        rows, forecast = self._forecast(newdata, for_effect=False)
        chances = []
        for block in blocks(len(forecast)):
            parts = [forecast.take(block).between(pair) for pair in self._fit.study.comparisons]
            outcomes = [systems[0].arms.outcome(parts[0], CONTROL)]
            for system, part in zip(systems, parts, strict=True):
                outcomes.append(system.arms.outcome(part, TREATED))
            chances.append(chances_of_highest(outcomes, correlation, sign))
        return rows.frame(np.concatenate(chances), self._arm_index)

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

    def _forecast(self, newdata: Any, *, for_effect: bool) -> tuple[Rows, Forecast]:
        fit = self._fit
        if newdata is None:
            return self._cohort.rows, fit.held_out_forecast(for_effect=for_effect)
        people = fit.model.read(newdata, for_effect=for_effect)
        return people.rows, fit.forecast(people, for_effect=for_effect)


# Parquet takes only text as the names of columns, and levels may be numbers.
def _predict_by_text(part: pd.DataFrame, arms: ArmsResults) -> pd.DataFrame:
    return arms.predict(part).rename(columns=str)


def _prob_best_by_text(part: pd.DataFrame, arms: ArmsResults, prefer: str) -> pd.DataFrame:
    return arms.prob_best(part, prefer=prefer).rename(columns=str)
