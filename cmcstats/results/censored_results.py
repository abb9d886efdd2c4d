"""The results of `cmc()` for a censored time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from cmcstats.data.options import SCALES
from cmcstats.data.read.frames import Frame
from cmcstats.display.figures import Axes, Figure
from cmcstats.errors import check_alpha, check_choice
from cmcstats.fitting.censored_fit import CensoredFit
from cmcstats.heads.cells.tables import GridTables
from cmcstats.heads.hazard.risk_curves import RiskCurves
from cmcstats.heads.system import Forecast
from cmcstats.outcomes.horizon import check_new_follow_up
from cmcstats.reports.coverage import Check
from cmcstats.reports.curves import CurvesReport, PersonCurves, read_times
from cmcstats.reports.follow_up import other_scale
from cmcstats.results.base import Model, Validation
from cmcstats.results.cmc_results import CMCResults


class CensoredResults(CMCResults):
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

    def __init__(self, model: Model, fits: dict[str, CensoredFit], scale: str) -> None:
        super().__init__(model, fits[scale])
        self._fits = fits
        self.scale = scale

    def with_scale(self, scale: str) -> "CensoredResults":
        """The same fit, about the ``"risk"`` by the horizon or the ``"time"`` free of the event."""
        check_choice("scale", scale, SCALES)
        return CensoredResults(self.model, self._fits, scale)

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
            numbers at risk.
        """
        check_alpha(alpha)
        fit = self._fits["risk"]
        return CurvesReport(fit, read_times(times, fit.outcome.endpoint.horizon), alpha)

    def plot_curves(self, person: Any, *, ax: Axes | None = None) -> Figure:
        """One person's risk over time under each arm. `person` is as in `plot_distribution`."""
        fit = self._fits["risk"]
        return PersonCurves.of(fit.outcome, fit.curves, self._person(person, "control")).plot(ax)

    def _person_plot(self, person: Forecast) -> Callable[..., Figure]:
        marginal = cast(GridTables, self._fits["time"].system.marginal_arms)
        curves = cast(RiskCurves, marginal.final).between(self._fit.pair)
        return PersonCurves.of(self._fits["risk"].outcome, curves, person).plot

    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        """Those whose outcome is known stand for the censored too."""
        fit = self._fits[self.scale]
        if frame is None:
            values, weights = fit.known
            checks = self._held_out_checks(values)
        else:
            people = self._read(frame, modifiers=False, observed=True)
            given = Validation(self._cohort, frame).sampling().weights[people.rows.positions]
            weights = np.zeros(len(frame))
            if given.any():
                check_new_follow_up(people.y, people.arm, fit.outcome.endpoint.horizon)
                known = fit.known_weights(people.x, people.y, people.arm, given)
                weights[people.rows.positions] = known
            checks = self._new_checks(replace(people, y=fit.outcome.values(people.y)))
        return [replace(check, weights=weights) for check in checks]

    def _more_answers(self, alpha: float) -> list[str]:
        return [other_scale(fit, alpha) for scale, fit in self._fits.items() if scale != self.scale]

    @property
    def _hides_calibration(self) -> bool:
        return (
            self._fits["risk"].outcome.has_masked_follow_up(self._fit.study.observed)
            or super()._hides_calibration
        )
