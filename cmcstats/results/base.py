"""What the model and the results of every method have, under statsmodels' names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.checks.nesting import nested
from cmcstats.data.checks.sufficiency import possible_folds
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.read.codes import refuse_codes
from cmcstats.data.read.columns import is_categorical, read_identifiers, read_numbers
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.reader import read_weights
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import ARMS, TREATED
from cmcstats.errors import CMCError, check_alpha, check_choice
from cmcstats.estimation.estimates import Estimate
from cmcstats.estimation.grouping import groups_of, read_grouping
from cmcstats.fitting.fit import Fit
from cmcstats.nuisance.scores.doubly_robust import ESTIMANDS
from cmcstats.reports.coverage import Check, CoverageReport

AnyFit = TypeVar("AnyFit", bound=Fit)

_ENDS = ["estimate", "ci_lower", "ci_upper"]


@dataclass(frozen=True)
class Validation:
    """The people whom a check is about: those in `frame` or, with none, those in the fit."""

    cohort: Cohort
    frame: Frame | None

    @classmethod
    def of(cls, cohort: Cohort, newdata: Any) -> "Validation":
        return cls(cohort, None if newdata is None else cohort.reader.frame(newdata))

    @property
    def has_outcomes(self) -> bool:
        return self.frame is None or self.cohort.reader.has_responses(self.frame)

    def column(self, option: Any, argument: str) -> tuple[str, pd.Series]:
        """The name and the values of an option that is a column's name, or the values."""
        name = option if isinstance(option, str) else str(getattr(option, "name", None) or argument)
        if self.frame is None:
            return name, self.cohort.column(option, argument)
        return name, self.frame.per_person(option, argument)

    def grouping(self, option: Any, argument: str) -> tuple[str, pd.Series]:
        """The same, for dividing people: numbers that are codes become categories."""
        name, values = self.column(option, argument)
        if self.cohort.is_code(name):
            return name, values.astype("category")
        numbers = read_grouping(name, values)
        is_checked = isinstance(option, str) and name in self.cohort.covariates
        if not (is_categorical(numbers) or is_checked):
            refuse_codes(name, numbers.to_numpy(), "pass the column as a category, or cut it")
        return name, values

    def printed(self, option: Any, name: str, values: pd.Series) -> str:
        """`df["male"] == 0` has its column's name, but must not pass for that column."""
        if isinstance(option, str) or name not in self.cohort.label.labels:
            return name
        return f"condition on {name}" if set(values.dropna().unique()) <= {0, 1} else name

    def truth(self, option: Any) -> Floats:
        name, raw = self.column(option, "truth")
        effects = read_numbers(name, raw).to_numpy()
        refuse_codes(name, effects, "add a tiny amount to it")
        return effects

    def sampling(self) -> Sampling:
        """New data count with their weights and clusters where they have those columns."""
        if self.frame is None:
            return self.cohort.study.sampling
        named = {k: name for k, name in self.cohort.reader.columns.items() if name in self.frame}
        weights = np.ones(len(self.frame))
        clusters = None
        if "weights" in named:
            weights = np.nan_to_num(read_weights(*self.column(named["weights"], "weights")))
        if "groups" in named:
            codes = read_identifiers(*self.column(named["groups"], "groups"))
            if "strata" in named:
                strata = read_identifiers(*self.column(named["strata"], "strata"))
                codes = nested(pd.Series(codes), pd.Series(strata)).to_numpy()
            clusters = pd.factorize(codes, use_na_sentinel=False)[0]
        return Sampling(len(self.frame), weights, clusters)


class Model:
    """`endog`, `exog` and `treatment` are read-only arrays of the people with an outcome."""

    def __init__(self, cohort: Cohort, options: Options) -> None:
        options = replace(options, folds=possible_folds(cohort.study, options))
        self._cohort = cohort
        self._options = options.without_data()
        reader = cohort.reader
        self.formula = cohort.formula.text
        self.endog_names = reader.outcome.name
        self.exog_names = reader.design.names
        self.treatment_name = reader.treatment.name

    @property
    def endog(self) -> np.ndarray:
        """The outcome."""
        return self._as_given(self._cohort.study.y)

    @property
    def exog(self) -> np.ndarray:
        """The design matrix, with no constant."""
        return self._as_given(self._cohort.study.x)

    @property
    def treatment(self) -> np.ndarray:
        """0 for controls, and 1 for the treated. Several arms are numbered in their order."""
        return self._as_given(self._cohort.study.arm.astype(int))

    def _as_given(self, values: np.ndarray) -> np.ndarray:
        """In the order of the caller's rows."""
        order = self._cohort.rows.positions.argsort()
        values = values[order[self._cohort.study.seen[order]]]
        values.flags.writeable = False
        return values


class Results(Generic[AnyFit]):
    """Average effects, and the coverage report.

    Attributes
    ----------
    model
        The data and options of the fit.
    nobs : int
        The number of people with an outcome. Those with none still count in the population. A
        contrast of two among several arms counts all the arms, since it is for them all.
    """

    def __init__(self, model: Model, fit: AnyFit) -> None:
        self.model = model
        self._fit = fit
        self._cohort = fit.cohort
        self.nobs = int(fit.nuisance.study.seen.sum())

    @property
    def params(self) -> pd.Series:
        """Doubly robust average effects: in everyone (ATE), the treated (ATT), controls (ATC)."""
        return pd.Series({name: estimate.value for name, estimate in self._estimates.items()})

    @property
    def bse(self) -> pd.Series:
        """Their standard errors, which are cluster-robust with `groups`."""
        return pd.Series({name: estimate.std_err for name, estimate in self._estimates.items()})

    @property
    def pvalues(self) -> pd.Series:
        """Their two-sided p-values."""
        return pd.Series({name: estimate.pvalue for name, estimate in self._estimates.items()})

    @property
    def propensity(self) -> pd.Series:
        """Each person's known or held-out chance of treatment, within the two arms compared."""
        return self._cohort.rows.series(self._fit.propensity[:, TREATED], "propensity")

    @property
    def scores(self) -> pd.DataFrame:
        """Each person's doubly robust score for `control` and `treated`.

        A column's mean, under any sampling weights, is that arm's in `means`. A score is no
        prediction: it has the right mean for a group, but is mostly noise for one person.
        """
        return self._cohort.rows.frame(self._fit.scores.balanced, list(ARMS))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The average effects' confidence intervals at level ``1 - alpha``: columns 0 and 1."""
        check_alpha(alpha)
        estimates = self._estimates
        return pd.DataFrame([each.interval(alpha) for each in estimates.values()], list(estimates))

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

    def means(self, alpha: float = 0.05) -> pd.DataFrame:
        """The adjusted mean or risk if everyone got each arm, with its confidence interval.

        Returns
        -------
        DataFrame
            `estimate`, `ci_lower`, `ci_upper` and `std_err`, with rows `control` and `treated`.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
        >>> list(res.means().index)
        ['control', 'treated']
        """
        check_alpha(alpha)
        everyone = self._fit.averages["ATE"]
        frame = pd.DataFrame(everyone.mean_rows(alpha), ARMS, _ENDS)
        return frame.assign(std_err=[mean.std_err for mean in everyone.means])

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
        alphas = list(np.atleast_1d(np.array(alpha, dtype=object)))
        for each in alphas or [alpha]:
            check_alpha(each)
        people = Validation.of(self._cohort, newdata)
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

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.model.formula}, {self.nobs} people; see .summary()>"

    @property
    def _estimates(self) -> dict[str, Estimate]:
        return {name: contrast.difference for name, contrast in self._fit.averages.items()}

    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        """Predictions of what real data show, beside it."""
        raise NotImplementedError

    def _effect_check(self, frame: Frame | None, truth: Floats) -> Check:
        raise NotImplementedError
