"""The results of `cmc()` for a dose."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask, weighted_mean
from cmcstats.data.read.columns import read_numbers
from cmcstats.data.read.frames import Frame, is_dask, is_series
from cmcstats.data.read.rows import Rows
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.reports import write_document
from cmcstats.display.tables import Summary
from cmcstats.distributions.basic import Distribution
from cmcstats.doses.checks import DoseBalanceReport, DoseCoverageReport, held_out_check, new_check
from cmcstats.doses.curve_report import CurveReport, dose_label, draw_person
from cmcstats.doses.fit import DoseFit
from cmcstats.doses.people import People
from cmcstats.doses.write_up import DoseWriteUp
from cmcstats.errors import CMCError, OverlapWarning, check_alpha, echo, is_number, warn
from cmcstats.estimation.grouping import groups_of
from cmcstats.fitting.cautions import are_many
from cmcstats.reports.page.explanation import is_row
from cmcstats.results.base import as_list
from cmcstats.results.checked_people import CheckedPeople
from cmcstats.results.distributions import Distributions
from cmcstats.results.model import Model

_MOST_DOSES = 2_000
_FOR_ARMS = {
    **dict.fromkeys(("save", "calculator"), "The file's format holds only models of arms."),
    **dict.fromkeys(("validate", "update", "with_population"), "It rests on the scores of arms."),
    "policy": "The best dose would rest on each person's curve where it is least known.",
}


@dataclass(frozen=True, repr=False, eq=False)
class DosePrediction(Distributions):
    """Each person's distribution of their outcome at a dose, from `DoseResults.get_prediction`.

    Every result has the caller's index, with NaN for rows that could not be predicted.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> df = datasets.load("nhefs")
    >>> res = cmc("wt82_71 ~ age | smokeintensity", df, dose=True, estimator="linear")
    >>> list(res.get_prediction({"age": 40}, dose=10).summary_frame().columns)
    ['mean', 'pi_lower', 'pi_upper', 'low_overlap']
    """

    _rows: Rows
    _outcomes: Distribution
    _is_unlikely: Mask

    def interval(self, alpha: float = 0.05) -> pd.DataFrame:
        """The equal-tailed prediction interval at level ``1 - alpha``: `lower` and `upper`."""
        check_alpha(alpha)
        return self._rows.frame(self._quantiles([alpha / 2, 1 - alpha / 2]), ["lower", "upper"])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """`mean`, `pi_lower`, `pi_upper`, and `low_overlap` where few such people had the dose."""
        frame = self.interval(alpha).add_prefix("pi_")
        frame.insert(0, "mean", self.mean().to_numpy())
        return frame.assign(low_overlap=self._flags(self._is_unlikely))

    def __repr__(self) -> str:
        return f"<DosePrediction for {len(self._rows.index)} rows; see .summary_frame()>"

    @property
    def _distribution(self) -> Distribution:
        return self._outcomes


class DoseResults:
    """A fit of a treatment that is a number, from `cmc` with ``dose=True``.

    Attributes
    ----------
    model
        The data and options of the fit.
    nobs : int
        The number of people with an outcome.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> df = datasets.load("nhefs")
    >>> res = cmc("wt82_71 ~ age + wt71 | smkintensity82_71", df, dose=True, estimator="linear")
    >>> bool(res.params["slope"] < 0), list(res.curve([-10, 0]).frame["dose"])
    (True, [-10.0, 0.0])
    """

    def __init__(self, model: Model, fit: DoseFit) -> None:
        self.model = model
        self.nobs = int(fit.cohort.study.seen.sum())
        self._fit = fit

    @property
    def params(self) -> pd.Series:
        """The `slope` of the best straight line through the curve, per unit of dose."""
        return pd.Series({"slope": self._fit.curve.slope.value})

    @property
    def bse(self) -> pd.Series:
        """Its standard error."""
        return pd.Series({"slope": self._fit.curve.slope.std_err})

    @property
    def pvalues(self) -> pd.Series:
        """Its two-sided p-value."""
        return pd.Series({"slope": self._fit.curve.slope.pvalue})

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Its confidence interval, in columns 0 and 1."""
        check_alpha(alpha)
        return pd.DataFrame([self._fit.curve.slope.interval(alpha)], ["slope"])

    def summary(self, alpha: float = 0.05) -> Summary:
        """The curve and its slope, on one screen."""
        check_alpha(alpha)
        return DoseWriteUp(self._fit, alpha).summary()

    def curve(
        self, doses: float | Sequence[float] | None = None, alpha: float = 0.05
    ) -> CurveReport:
        """The mean or the risk if everyone got each dose. By default, over the data's reach.

        Returns
        -------
        Report
            `frame` has `dose`, `estimate`, `std_err`, `ci_lower`, `ci_upper`, and `low_overlap`
            where the curve is extrapolated for many people. `pvalue` tests a flat curve.
        """
        check_alpha(alpha)
        if doses is None:
            return CurveReport(self._fit, None, alpha)
        wanted = as_list(doses)
        if not (0 < len(wanted) <= _MOST_DOSES and all(map(is_number, wanted))):
            raise CMCError(f"doses= must hold from 1 to {_MOST_DOSES} numbers.")
        self._check_reach(np.array(wanted, float), "doses")
        return CurveReport(self._fit, wanted, alpha)

    def shift(self, delta: float, alpha: float = 0.05) -> pd.DataFrame:
        """The average effect of moving everyone's dose by `delta`.

        Anyone whom that would take beyond the data's reach keeps their dose.

        Returns
        -------
        DataFrame
            One row, with `estimate`, `std_err`, `ci_lower`, `ci_upper`, `pvalue` and the
            `share_moved`.
        """
        check_alpha(alpha)
        if not (is_number(delta) and np.isfinite(delta) and delta):
            raise CMCError(
                f"delta={echo(delta)} must be a number other than 0, in the dose's units."
            )
        fit = self._fit
        study = fit.cohort.study
        is_moved = fit.scale.reaches(study.doses) & fit.scale.reaches(study.doses + delta)
        if not is_moved.any():
            raise CMCError(f"delta={delta:g} takes everyone's dose too far. {self._reach}")
        doses = study.doses + delta * is_moved
        share = weighted_mean(is_moved, study.weights)
        is_unlikely = fit.model.is_unlikely(fit.people, doses) & is_moved
        if share < 0.5:
            warn(f"Only {share:.0%} of people can be moved so far. {self._reach}", OverlapWarning)
        if is_unlikely.mean() > 0.25:
            self._warn_if_unlikely(is_unlikely)
        row = fit.curve.between(doses, study.doses).row(alpha) | {"share_moved": share}
        return pd.DataFrame([row], pd.Index([delta], name="delta"))

    def get_prediction(self, newdata: Any = None, *, dose: Any) -> DosePrediction:
        """The distribution of each person's outcome at a `dose`: a number, or a Series of them."""
        rows, people, [doses] = self._people(newdata, dose=dose)
        model = self._fit.model
        outcomes = model.distribution(people, doses, model.spreads(people, doses))
        return DosePrediction(rows, outcomes, model.is_unlikely(people, doses))

    def predict(self, newdata: Any = None, *, dose: Any, against: Any) -> pd.Series:
        """Each person's expected effect of one `dose`, `against` another: numbers or Series."""
        rows, people, both = self._people(newdata, dose=dose, against=against)
        model = self._fit.model
        self._warn_if_unlikely(np.any([model.is_unlikely(people, each) for each in both], axis=0))
        first, second = (model.expected(people, each) for each in both)
        return rows.series(first - second, "mean")

    def plot_curve(self, person: Any, alpha: float = 0.05, *, ax: Axes | None = None) -> Figure:
        """One person's curve, with its band. `person` is an index label, a dict or a row."""
        check_alpha(alpha)
        fit = self._fit
        if is_row(person):
            _, people, _ = self._people(person)
        else:
            people = fit.people.take(fit.cohort.rows.locate(person))
        if len(people.x) != 1:
            raise CMCError(
                f"plot_curve() is for one person with every value, and got {len(people.x)}."
            )
        return draw_person(fit, people, alpha, ax)

    def balance(self) -> DoseBalanceReport:
        """Table 1, with each covariate's correlation with the dose before and after weighting."""
        return DoseBalanceReport(self._fit)

    def coverage(
        self,
        newdata: Any = None,
        *,
        by: Any = None,
        alpha: float | Sequence[float] = (0.5, 0.2, 0.1, 0.05),
    ) -> DoseCoverageReport:
        """How the predictions fare at people's own doses, as in `CMCResults.coverage`.

        The groups are by default quarters of the dose.
        """
        alphas = as_list(alpha)
        for each in alphas or [alpha]:
            check_alpha(each)
        fit = self._fit
        reader = fit.cohort.reader
        checked = CheckedPeople.of(fit.cohort, newdata)
        name = reader.treatment.name
        if checked.frame is None:
            check = held_out_check(fit)
            column = pd.Series(fit.cohort.study.doses)
        else:
            column = pd.Series(reader.treatment.read(checked.frame))
            check = self._new_check(checked.frame, column.to_numpy())
        if by is not None:
            name, column = checked.grouping(by, "by")
        groups = fit.cohort.label(name), groups_of(name, column)
        return DoseCoverageReport(fit, check, checked.sampling(), alphas, groups)

    def methods_text(self) -> str:
        """The report's methods, with their references."""
        return DoseWriteUp(self._fit, 0.05).methods_text()

    def report(
        self, path: str | PathLike[str], alpha: float = 0.05, *, title: str | None = None
    ) -> None:
        """Write a paper and its supplement as HTML or Word, as in `CMCResults.report`."""
        check_alpha(alpha)
        coverage = partial(self.coverage, alpha=alpha)
        write_document(path, partial(DoseWriteUp(self._fit, alpha).document, title, coverage))

    def __getattr__(self, name: str) -> Any:
        if name in _FOR_ARMS:
            return partial(_refuse, name)
        raise AttributeError(f"DoseResults has no attribute {name!r}.")

    def __repr__(self) -> str:
        return f"<DoseResults: {self.model.formula}, {self.nobs} people; see .summary()>"

    @property
    def _reach(self) -> str:
        scale = self._fit.scale
        return f"The data reach from {dose_label(scale.low)} to {dose_label(scale.high)}."

    def _check_reach(self, doses: Floats, argument: str) -> None:
        if len(beyond := doses[~self._fit.scale.reaches(doses)]):
            raise CMCError(f"{argument}= has {beyond[0]:g}, which hardly anyone had. {self._reach}")

    def _people(self, newdata: Any, **given: Any) -> tuple[Rows, People, list[Floats]]:
        """Those who can be predicted, with each one's value of every dose that is `given`."""
        fit = self._fit
        if is_dask(newdata):
            raise CMCError("A dose's predictions take a frame in memory. Use map_partitions.")
        rows = fit.cohort.rows
        people = fit.people
        if newdata is not None:
            new = fit.cohort.reader.read(newdata, fit.outcome, clip=True)
            rows = new.rows
            people = fit.people_of(new)
        doses = []
        for argument, value in given.items():
            if is_series(value):
                doses.append(read_numbers(argument, rows.match(value, argument)).to_numpy())
            elif is_number(value):
                self._check_reach(np.array([value]), argument)
                doses.append(np.full(len(people.x), float(value)))
            else:
                raise CMCError(f"{argument}={echo(value)} must be a number, or a Series of them.")
        usable = np.all([np.full(len(people.x), True), *map(fit.scale.reaches, doses)], axis=0)
        if not usable.all():
            warn(
                f"{(~usable).sum()} of {len(usable)} rows get no prediction, as their dose is "
                f"missing or too far out. {self._reach}",
                OverlapWarning,
            )
        rows = Rows(rows.index, rows.positions[usable])
        return rows, people.take(usable), [each[usable] for each in doses]

    def _new_check(self, frame: Frame, doses: Floats) -> Any:
        fit = self._fit
        if fit.cohort.study.censored_times is not None:
            raise CMCError("With a dose, a censored time is checked only on the fit's own people.")
        new = fit.cohort.reader.read(frame, fit.outcome, clip=True)
        y, _ = fit.cohort.reader.observed(frame)
        rows = new.rows.positions
        usable = fit.scale.reaches(doses[rows]) & ~np.isnan(y[rows, 0])
        if not usable.any():
            raise CMCError(f"No row is complete, with a dose in reach. {self._reach}")
        rows = rows[usable]
        return new_check(fit, fit.people_of(new).take(usable), rows, doses[rows], y[rows, 0])

    def _warn_if_unlikely(self, flags: Mask) -> None:
        if len(flags) and are_many(flags):
            warn(
                f"For {flags.sum()} of {len(flags)} people, few like them had such a dose, so "
                "their effects are extrapolated. get_prediction().summary_frame() flags them.",
                OverlapWarning,
            )


def _refuse(name: str, *arguments: Any, **options: Any) -> None:
    raise CMCError(f"{name}() takes no dose. {_FOR_ARMS[name]} Cut the dose into arms for it.")
