"""The results of `cmc()` for a censored time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from cmcstats.data.options import SCALES
from cmcstats.data.read.frames import Frame
from cmcstats.data.study import Pair
from cmcstats.display.figures import Axes, Figure
from cmcstats.errors import check_alpha, check_choice
from cmcstats.fitting.censored_fit import CensoredFit, JointCensoredFit
from cmcstats.heads.system import Forecast
from cmcstats.outcomes.horizon import check_new_follow_up
from cmcstats.reports.analyses.coverage import Check
from cmcstats.reports.analyses.curves import CurvesReport, PersonCurves, read_times
from cmcstats.results.arms_results import ArmsResults
from cmcstats.results.cmc_results import CMCResults
from cmcstats.results.model import Model
from cmcstats.results.study_results import StudyResults

AnyCensoredFit = TypeVar("AnyCensoredFit", bound=CensoredFit | JointCensoredFit)


class ScaleResults(StudyResults[Any], Generic[AnyCensoredFit]):
    """What a censored time adds for any number of arms. It has a fit on each scale."""

    def __init__(self, model: Model, fits: dict[str, AnyCensoredFit], scale: str) -> None:
        super().__init__(model, fits[scale])
        self._fits = fits
        self.scale = scale

    def with_scale(self, scale: str) -> Self:
        """The same fit, about the ``"risk"`` by the horizon or the ``"time"`` free of the event."""
        check_choice("scale", scale, SCALES)
        return type(self)(self.model, self._fits, scale)

    def curves(
        self, times: float | Sequence[float] | None = None, alpha: float = 0.05
    ) -> CurvesReport:
        """The adjusted risk over time, if everyone got each arm.

        Parameters
        ----------
        times : float or sequence of float, optional
            From 0 to the horizon. By default about 60, evenly spaced.
        alpha : float

        Returns
        -------
        Report
            `frame` has `time`, `arm` (`control`, `treated`, `difference`), `estimate`, `std_err`,
            `ci_lower`, `ci_upper` and `at_risk`. The plot has pointwise confidence bands and the
            numbers at risk. Several arms have their own names, and a difference each.
        """
        check_alpha(alpha)
        fit = self._fits["risk"]
        return CurvesReport(fit, read_times(times, fit.curves.timeline.horizon), alpha)

    def _with_fits(self, by_scale: dict[str, Any]) -> Self:
        return type(self)(self.model, by_scale, self.scale)

    @property
    def _by_scale(self) -> dict[str, Self]:
        return {scale: self.with_scale(scale) for scale in (self.scale, *self._fits)}

    @property
    def _risk_fit(self) -> AnyCensoredFit:
        return self._fits["risk"]


class CensoredResults(ScaleResults[CensoredFit], CMCResults):
    """A fit of ``Surv(time, status)``, from `cmc`. It has all that `CMCResults` has.

    Attributes
    ----------
    scale : {"risk", "time"}
        What `params`, the predictions and the reports are about.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> df = datasets.simulate("cui_1", 400)
    >>> res = cmc("Surv(time, status) ~ x0 + x1 | w", df, horizon=1, estimator="linear")
    >>> res.scale, res.with_scale("time").scale
    ('risk', 'time')
    >>> list(res.curves([1]).frame["arm"])
    ['control', 'treated', 'difference']
    """

    def plot_curves(self, person: Any, *, ax: Axes | None = None) -> Figure:
        """One person's risk over time under each arm. `person` is as in `plot_distribution`."""
        return self._person_curves(self._person(person, "control"), marginal=False).plot(ax)

    def _person_plot(self, person: Forecast) -> Callable[..., Figure]:
        return self._person_curves(person, marginal=True).plot

    def _person_curves(self, person: Forecast, *, marginal: bool) -> PersonCurves:
        return PersonCurves.of(self._fits["time"].model, person, marginal=marginal)

    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        """The checks, with known outcomes weighted to stand for the censored too."""
        fit = self._fits[self.scale]
        if frame is None:
            values, weights = fit.known
            checks = self._held_out_checks(values)
        else:
            people = fit.model.read(frame, for_effect=False, observed=True)
            positions = people.rows.positions
            study = replace(people.study, sampling=fit.model.reader.sampling(frame).take(positions))
            weights = np.zeros(len(frame))
            if study.weights.any():
                check_new_follow_up(study.follow_up, study.arm, fit.outcome.endpoint.horizon)
                weights[positions] = fit.known_weights(study)
            checks = self._new_checks(people, fit.outcome.values(study.follow_up))
        return [replace(check, weights=weights) for check in checks]

    @property
    def _other_scales(self) -> list[CensoredFit]:
        return [fit for scale, fit in self._fits.items() if scale != self.scale]


class CensoredArmsResults(ScaleResults[JointCensoredFit], ArmsResults):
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

    def _between(self, pair: Pair) -> CMCResults:
        fits = {scale: fit.between(pair) for scale, fit in self._fits.items()}
        return CensoredResults(self.model, fits, self.scale)
