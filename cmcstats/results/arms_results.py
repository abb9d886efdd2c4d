"""The results of `cmc()` for three arms or more."""

from collections.abc import Sequence
from functools import cached_property, partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.data.options import SCALES
from cmcstats.data.read.frames import is_dask
from cmcstats.data.read.labels import key
from cmcstats.data.read.numbers import constant_as_typed
from cmcstats.data.read.reader import Rows
from cmcstats.data.study import ARMS, CONTROL, TREATED, Pair
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.tables import Summary
from cmcstats.distributions.best_arm import chances_of_highest
from cmcstats.distributions.on_grid import blocks
from cmcstats.errors import CMCError, check_alpha, check_choice, echo, listing, read_preference
from cmcstats.estimation.averages import average_effect
from cmcstats.estimation.multiple import Comparisons
from cmcstats.fitting.censored_fit import JointCensoredFit
from cmcstats.fitting.forecasters import ForecastModels, forecast_people
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.heads.system import Forecast
from cmcstats.reports.arms import arm_means, arms_summary, draw_arms
from cmcstats.reports.balance import BalanceReport
from cmcstats.reports.curves import CurvesReport, read_times
from cmcstats.reports.methods_text import methods_paragraph
from cmcstats.reports.policy import PolicyReport, read_goal
from cmcstats.reports.summary import held_out_checks
from cmcstats.results.base import Model
from cmcstats.results.censored_results import CensoredResults
from cmcstats.results.cmc_results import CMCResults
from cmcstats.results.partitions import map_partitions
from cmcstats.results.write_up import WriteUp


class ArmsResults:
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
        self.model = model
        self._fit = fit
        self._cohort = fit.cohort
        self.nobs = int(fit.study.seen.sum())
        self.levels = fit.cohort.reader.treatment.typed_levels
        self._contrasts: dict[Pair, CMCResults] = {}

    @property
    def params(self) -> pd.Series:
        """Each arm's average effect against the control."""
        return self._by_comparison([each.value for each in self._tests.estimates])

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._by_comparison([each.std_err for each in self._tests.estimates])

    @property
    def pvalues(self) -> pd.Series:
        """Their two-sided p-values, each taken alone."""
        return self._by_comparison([each.pvalue for each in self._tests.estimates])

    @property
    def adjusted_pvalues(self) -> pd.Series:
        """The same, allowing for the several comparisons by Dunnett's method."""
        return self._by_comparison(self._tests.pvalues)

    @property
    def pvalue(self) -> float:
        """Of the test that all arms have the same mean outcome."""
        return self._tests.pvalue

    @property
    def propensity(self) -> pd.DataFrame:
        """Each person's known or held-out chance of each arm."""
        return self._cohort.rows.frame(self._fit.propensity, self._index)

    @property
    def scores(self) -> pd.DataFrame:
        """Each person's doubly robust score for each arm, as in `CMCResults.scores`."""
        return self._cohort.rows.frame(self._fit.scores.balanced, self._index)

    def conf_int(self, alpha: float = 0.05, *, adjusted: bool = False) -> pd.DataFrame:
        """Confidence intervals, in columns 0 and 1. `adjusted` ones all hold at once."""
        check_alpha(alpha)
        plain = [each.interval(alpha) for each in self._tests.estimates]
        return pd.DataFrame(self._tests.intervals(alpha) if adjusted else plain, self._index[1:])

    def means(self, alpha: float = 0.05) -> pd.DataFrame:
        """The adjusted mean or risk if everyone got each arm, as in `CMCResults.means`."""
        check_alpha(alpha)
        return arm_means(self._pairs, alpha).set_axis(self._index)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Each arm's mean and effect, with the joint test and the adjusted intervals."""
        check_alpha(alpha)
        return arms_summary(self._fit, self._pairs, self._tests, self._checks(alpha), alpha)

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
            return map_partitions(
                lambda part, arms: arms.predict(part).rename(columns=str), self, newdata
            )
        rows, forecast = self._forecast(newdata, self._fit.of_effects, modifiers=True)
        return rows.frame(forecast.effects, self._index)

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
            return map_partitions(_named_by_text, self, newdata, prefer)
        rho = self._fit.options.rho
        systems = [pair.system for pair in self._pairs]
        if rho < (least := -1 / len(systems)):
            raise CMCError(
                f"{len(self.levels)} outcomes cannot all have the correlation rho={rho:g}. The "
                f"least is {least:.3g}."
            )
        correlation = rho * float(np.mean([system.noise_share for system in systems]))
        rows, forecast = self._forecast(newdata, self._fit.of_outcomes, modifiers=False)
        chances = []
        for block in blocks(len(forecast)):
            parts = [forecast.take(block).between(pair) for pair in self._fit.study.comparisons]
            outcomes = [systems[0].arms.outcome(parts[0], CONTROL)]
            outcomes += [
                s.arms.outcome(part, TREATED) for s, part in zip(systems, parts, strict=True)
            ]
            chances.append(chances_of_highest(outcomes, correlation, sign))
        return rows.frame(np.concatenate(chances), self._index)

    def policy(
        self,
        prefer: str,
        *,
        threshold: float = 0,
        max_depth: int | None = None,
        alpha: float = 0.05,
    ) -> PolicyReport:
        """Which arm to give whom, as in `CMCResults.policy`.

        Every arm but the control costs the `threshold`. `everyone` gets the best single arm, and
        `gain_by_arm` has the rule's gain over each.
        """
        check_alpha(alpha)
        goal = read_goal(prefer, threshold, max_depth)
        return PolicyReport(self._fit, goal, max_depth, alpha, self.predict)

    def balance(self) -> BalanceReport:
        """Table 1 with a column for each arm, and the largest standardised differences."""
        return BalanceReport(self._fit)

    def plot(self, alpha: float = 0.05, *, ax: Axes | None = None) -> Figure:
        """A forest plot of the average effects, with plain and adjusted intervals."""
        check_alpha(alpha)
        return draw_arms(self._fit, self._tests, alpha, ax)

    def methods_text(self) -> str:
        """The report's methods paragraph, from the settings that the fit really used."""
        return methods_paragraph(self._fit, self._pairs)

    def report(
        self,
        path: str | PathLike[str],
        alpha: float = 0.05,
        *,
        subgroups: Any = None,
        prefer: str | None = None,
    ) -> None:
        """Write the whole analysis to a file, as `CMCResults.report` does."""
        write_up = WriteUp(alpha, subgroups, prefer)
        write_up.write(path, self._fit, partial(write_up.several_arms, self))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.model.formula}, {self.nobs} people; see .summary()>"

    def __getattr__(self, name: str) -> Any:
        hint = ""
        if not name.startswith("_") and hasattr(CMCResults, name):
            hint = f" It is for two arms: use .contrast(treated).{name}."
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{hint}")

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.levels, name=self._cohort.reader.treatment.name)

    @property
    def _pairs(self) -> list[MonteCarloFit]:
        return [self.contrast(level)._fit for level in self.levels[1:]]

    @cached_property
    def _tests(self) -> Comparisons:
        scores = self._fit.pooled
        pairs = self._fit.study.pairs
        return Comparisons.of({p: average_effect(scores.between(p)).difference for p in pairs})

    def _by_comparison(self, values: list[float]) -> pd.Series:
        return pd.Series(values, self._index[1:])

    def _between(self, pair: Pair) -> CMCResults:
        return CMCResults(self.model, self._fit.between(pair))

    def _forecast(
        self, newdata: Any, source: ForecastModels, *, modifiers: bool
    ) -> tuple[Rows, Forecast]:
        if newdata is None:
            return self._cohort.rows, source.people.forecast
        people = self._cohort.reader.read(newdata, modifiers=modifiers, clip=True)
        return people.rows, forecast_people(people, source, self._fit.options.n_jobs)

    def _checks(self, alpha: float) -> list[tuple[str, ...]]:
        """Rows on the held-out predictions, with a cell for each arm."""
        pairs = [self.contrast(level) for level in self.levels[1:]]
        by_pair = [held_out_checks(pair._fit, pair.coverage(alpha=alpha), alpha) for pair in pairs]
        if not all(by_pair):
            return []
        return [(*rows[0][:2], *(row[-1] for row in rows)) for rows in zip(*by_pair, strict=True)]


class CensoredArmsResults(ArmsResults):
    """Several arms for ``Surv(time, status)``. Its contrasts are `CensoredResults`.

    Attributes
    ----------
    scale : {"risk", "time"}

    Examples
    --------
    >>> import numpy as np
    >>> from cmcstats import cmc, datasets
    >>> df = datasets.simulate("cui_1", 600).assign(arm=np.arange(600) % 3)
    >>> arms = cmc("Surv(time, status) ~ 1 | arm", df, control=0, trial=True, horizon=1)
    >>> arms.with_scale("time").contrast(2).scale
    'time'
    """

    def __init__(self, model: Model, fits: dict[str, JointCensoredFit], scale: str) -> None:
        super().__init__(model, fits[scale])
        self._fits = fits
        self.scale = scale

    def with_scale(self, scale: str) -> "CensoredArmsResults":
        """The same fit, about the ``"risk"`` by the horizon or the ``"time"`` free of the event."""
        check_choice("scale", scale, SCALES)
        return CensoredArmsResults(self.model, self._fits, scale)

    def curves(
        self, times: float | Sequence[float] | None = None, alpha: float = 0.05
    ) -> CurvesReport:
        """Every arm's adjusted risk over time, as in `CensoredResults.curves`."""
        check_alpha(alpha)
        fit = self._fits["risk"]
        return CurvesReport(fit, read_times(times, fit.curves.timeline.horizon), alpha)

    def _between(self, pair: Pair) -> CMCResults:
        fits = {scale: fit.between(pair) for scale, fit in self._fits.items()}
        return CensoredResults(self.model, fits, self.scale)


def _named_by_text(part: pd.DataFrame, arms: ArmsResults, prefer: str) -> pd.DataFrame:
    return arms.prob_best(part, prefer=prefer).rename(columns=str)
