"""What the results of every method have, under statsmodels' names."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.read.frames import Frame
from cmcstats.data.study import ARMS, TREATED
from cmcstats.errors import CMCError, check_alpha, check_choice
from cmcstats.estimation.estimates import Estimate
from cmcstats.estimation.grouping import groups_of
from cmcstats.fitting.fit import Analysis, Fit
from cmcstats.nuisance.scores.estimands import ESTIMANDS
from cmcstats.reports.analyses.coverage import Check, CoverageReport
from cmcstats.reports.analyses.means import arm_means
from cmcstats.results.checked_people import CheckedPeople
from cmcstats.results.model import Model

AnyAnalysis = TypeVar("AnyAnalysis", bound=Analysis)
AnyFit = TypeVar("AnyFit", bound=Fit)

_ENDS = ["estimate", "ci_lower", "ci_upper"]


class BaseResults(ABC, Generic[AnyAnalysis]):
    """The average effects and the arms' means, for any number of arms.

    Attributes
    ----------
    model
        The data and options of the fit.
    nobs : int
        The number of people with an outcome. Those with none still count in the population. A
        contrast of two among several arms counts all the arms, since it is for them all.
    """

    def __init__(self, model: Model, fit: AnyAnalysis) -> None:
        self.model = model
        self._fit = fit
        self._cohort = fit.cohort
        self.nobs = int(fit.nuisance.study.seen.sum())

    @property
    def params(self) -> pd.Series:
        """Doubly robust average effects: in everyone (ATE), the treated (ATT), controls (ATC).

        Several arms have each arm's effect against the control, in everyone.
        """
        return pd.Series([each.value for each in self._estimates], self._effect_index)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors, which are cluster-robust with `groups`."""
        return pd.Series([each.std_err for each in self._estimates], self._effect_index)

    @property
    def pvalues(self) -> pd.Series:
        """Their two-sided p-values, each taken alone."""
        return pd.Series([each.pvalue for each in self._estimates], self._effect_index)

    @property
    def scores(self) -> pd.DataFrame:
        """Each person's doubly robust score for `control` and `treated`, or for each of several.

        A column's mean, under any sampling weights, is that arm's in `means`. A score is no
        prediction: it has the right mean for a group, but is mostly noise for one person.
        """
        return self._cohort.rows.frame(self._fit.scores.balanced, self._arm_index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The average effects' confidence intervals at level ``1 - alpha``: columns 0 and 1."""
        check_alpha(alpha)
        return pd.DataFrame([each.interval(alpha) for each in self._estimates], self._effect_index)

    def means(self, alpha: float = 0.05) -> pd.DataFrame:
        """The adjusted mean or risk if everyone got each arm, with its confidence interval.

        Returns
        -------
        DataFrame
            `estimate`, `ci_lower`, `ci_upper` and `std_err`, with rows `control` and `treated`, or
            a row for each of several arms.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
        >>> list(res.means().index)
        ['control', 'treated']
        """
        check_alpha(alpha)
        return arm_means(self._fit.scores, alpha).set_axis(self._arm_index)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.model.formula}, {self.nobs} people; see .summary()>"

    @property
    @abstractmethod
    def _pairs(self) -> Sequence[Fit]:
        """The fit of each other arm against the control."""

    @property
    @abstractmethod
    def _arm_index(self) -> pd.Index:
        """The arms' labels, with the control first."""

    @property
    @abstractmethod
    def _estimates(self) -> Sequence[Estimate]:
        """The average effects in `params`."""

    @property
    @abstractmethod
    def _effect_index(self) -> pd.Index:
        """Their labels."""


class Results(BaseResults[AnyFit]):
    """What every method has for two arms: the estimands, the ratio and the coverage report."""

    @property
    def propensity(self) -> pd.Series:
        """Each person's known or held-out chance of treatment, within the two arms compared."""
        return self._cohort.rows.series(self._fit.propensity[:, TREATED], "propensity")

    def average(self, estimand: str, alpha: float = 0.05) -> pd.Series:
        """The average effect in one population.

        Parameters
        ----------
        estimand : {"ATE", "ATT", "ATC", "ATO"}
            Everyone, the treated, the controls, or the overlap population: people weighted by how
            likely they were to be in either arm. That one holds up under poor overlap.
        alpha : float

        Returns
        -------
        Series
            `estimate`, `std_err`, `ci_lower`, `ci_upper` and `pvalue`.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
        >>> bool(res.average("ATE")["estimate"] == res.params["ATE"])
        True
        """
        check_choice("estimand", estimand, ESTIMANDS)
        check_alpha(alpha)
        contrast = self._fit.averages.get(estimand) or self._fit.overlap_average
        return pd.Series(contrast.difference.row(alpha), name=estimand)

    def ratio(self, alpha: float = 0.05) -> pd.DataFrame:
        """The treated over the control mean, for an outcome that cannot be negative.

        Returns
        -------
        DataFrame
            `estimate`, `ci_lower` and `ci_upper`, with rows as `params`. A row is NaN where an
            arm's outcomes are all 0.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> res = cmc("I(y**2) ~ x0 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
        >>> list(res.ratio().index)
        ['ATE', 'ATT', 'ATC']
        """
        check_alpha(alpha)
        outcome = self._fit.outcome
        averages = self._fit.averages
        if outcome.support.low < 0:
            raise CMCError(
                f"A ratio needs an outcome that cannot be negative, unlike {outcome.name!r} "
                f"({outcome.support}). params has the differences."
            )
        return pd.DataFrame(
            [each.ratio(alpha) for each in averages.values()], list(averages), _ENDS
        )

    def coverage(
        self,
        newdata: Any = None,
        *,
        truth: Any = None,
        by: Any = None,
        alpha: float | Sequence[float] = (0.5, 0.2, 0.1, 0.05),
    ) -> CoverageReport:
        """How often the prediction intervals hold what was observed.

        Parameters
        ----------
        newdata : DataFrame, optional
            People with their outcome and treatment, or their true effect. By default the people in
            the fit, each judged by intervals made without their own fold.
        truth : str or Series, optional
            True individual effects, which only a simulation has.
        by : str or Series, optional
            Check within each level, or within each quarter of a number.
        alpha : float or sequence of float

        Returns
        -------
        Report
            `frame` has `target`, `group` (with `by`), `nominal`, `coverage`, `ci_lower`,
            `ci_upper`, `width` and `n`. `calibration` sets observed against predicted means, and
            `probabilities` does so for the chances of a low and of a high outcome.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> df = datasets.simulate("nie_wager_b", 300)
        >>> res = cmc("y ~ x0 + x1 | w", df, estimator="linear")
        >>> list(res.coverage(truth="ite", alpha=0.1).frame["target"])
        ['control', 'treated', 'effect']
        """
        alphas = as_list(alpha)
        for each in alphas or [alpha]:
            check_alpha(each)
        people = CheckedPeople.of(self._cohort, newdata)
        checks = []
        if people.has_outcomes or truth is None:
            checks += self._outcome_checks(people.frame)
        if truth is not None:
            checks.append(self._effect_check(people.frame, people.truth(truth)))
        if by is not None:
            name, column = people.grouping(by, "by")
            by = people.printed(by, name, column), groups_of(name, column)
        return CoverageReport(
            self._fit, checks, people.sampling(), alphas, by, held_out=newdata is None
        )

    @property
    def _pairs(self) -> list[AnyFit]:
        return [self._fit]

    @property
    def _arm_index(self) -> pd.Index:
        return pd.Index(ARMS)

    @property
    def _estimates(self) -> list[Estimate]:
        return [contrast.difference for contrast in self._fit.averages.values()]

    @property
    def _effect_index(self) -> pd.Index:
        return pd.Index(list(self._fit.averages))

    @abstractmethod
    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        """Observed outcomes beside their predictions, for `frame` or else for the fit's people."""

    @abstractmethod
    def _effect_check(self, frame: Frame | None, truth: Floats) -> Check:
        """The true effects beside their predictions, for the same people."""


def as_list(values: Any) -> list[Any]:
    """One value or several as a list, with their types kept for the checks."""
    return list(np.atleast_1d(np.array(values, dtype=object)))
