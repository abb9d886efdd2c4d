"""The accessors of a Conformal Monte Carlo fit: from people to their distributions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints
from cmcstats.data.read.frames import Frame, is_dask
from cmcstats.data.read.reader import NewData
from cmcstats.data.study import ARMS
from cmcstats.distributions.basic import Distribution, interval
from cmcstats.errors import check_choice, check_rho
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.reports.analyses.coverage import Check
from cmcstats.results.base import Results
from cmcstats.results.partitions import PartitionedPrediction
from cmcstats.results.prediction import Prediction


class DistributionResults(Results[MonteCarloFit]):
    """`get_prediction`, and the short cuts to it."""

    def get_prediction(
        self,
        newdata: Any = None,
        *,
        which: str = "effect",
        observed: bool = False,
        rho: float | None = None,
    ) -> Prediction:
        """Each person's predictive distribution.

        Parameters
        ----------
        newdata : DataFrame, dict or Series, optional
            pandas, polars or Dask. By default the rows given to the fit: each person in it is
            predicted by models that did not see them, and rows that it left out are NaN. The fit's
            people get those same predictions in `newdata`, where a row has their label and values.
        which : {"effect", "control", "treated"}
            The effect, or the outcome under one arm.
        observed : bool
            Also condition on the person's own treatment and outcome, which `newdata` then needs.
            Anyone who lacks those is NaN.
        rho : float, optional
            Replaces the fit's `rho`, with no refit.

        Returns
        -------
        Prediction

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> df = datasets.simulate("nie_wager_b", 300)
        >>> res = cmc("y ~ x0 + x1 | w", df, estimator="linear")
        >>> res.get_prediction(df.head(3), which="treated").interval(alpha=0.1).shape
        (3, 2)
        """
        check_choice("which", which, ("effect", *ARMS))
        fit = self._fit
        rho = fit.options.rho if rho is None else rho
        check_rho(rho)
        if is_dask(newdata):
            options = {"which": which, "observed": observed, "rho": rho}
            return PartitionedPrediction(self, newdata, options)  # type: ignore[return-value]
        for_effect = which == "effect" and not observed
        if newdata is None:
            rows = fit.cohort.rows
            study = fit.study
            forecast = fit.held_out_forecast(for_effect=for_effect)
            if observed and not (seen := study.seen).all():
                rows = replace(rows, positions=rows.positions[seen])
                study = study.observed
                forecast = forecast.take(seen)
        else:
            people = fit.model.read(newdata, for_effect=for_effect, observed=observed)
            if fit.options.is_split and which != "effect" and not observed:
                fit.cohort.warn_if_propensity_unknown(people)
            rows = people.rows
            study = people.study
            forecast = fit.forecast(people, for_effect=for_effect)
        return Prediction._of(fit.model, rows, forecast, study if observed else None, which, rho)

    def predict(self, newdata: Any = None) -> pd.Series:
        """Each person's expected effect. Short for ``get_prediction(newdata).mean()``."""
        return self.get_prediction(newdata).mean()

    def interval(
        self, newdata: Any = None, alpha: float = 0.05, *, gamma: float = 1
    ) -> pd.DataFrame:
        """`lower` and `upper` ends of each person's prediction interval, as in `Prediction`."""
        return self.get_prediction(newdata).interval(alpha, gamma)

    def quantile(self, q: float | Sequence[float], newdata: Any = None) -> Any:
        """Quantiles of each person's effect: a Series, or a column for each level in a list."""
        return self.get_prediction(newdata).quantile(q)

    def ecdf(self, value: float | Sequence[float] | pd.Series, newdata: Any = None) -> Any:
        """P(effect <= value): at a number, at each of a list, or each person at their own."""
        return self.get_prediction(newdata).ecdf(value)

    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        if frame is None:
            return self._held_out_checks(self._fit.study.y)
        people = self._fit.model.read(frame, for_effect=False, observed=True)
        return self._new_checks(people, people.study.y)

    def _held_out_checks(self, y: Floats) -> list[Check]:
        fit = self._fit
        checks = []
        for arm, target in enumerate(ARMS):
            rows, outcome = fit.system.arms.held_out_outcome(fit.of_outcomes.people, arm)
            checks.append(_check(target, np.flatnonzero(rows), y[rows], outcome))
        return checks

    def _new_checks(self, people: NewData, y: Floats) -> list[Check]:
        forecast = self._fit.forecast(people, for_effect=False)
        arms = self._fit.model.comparison.system.arms
        checks = []
        for arm, target in enumerate(ARMS):
            rows = people.study.assigned[arm]
            outcome = arms.outcome(forecast.take(rows), arm)
            checks.append(_check(target, people.rows.positions[rows], y[rows], outcome))
        return checks

    def _effect_check(self, frame: Frame | None, truth: Floats) -> Check:
        prediction = self.get_prediction(frame)
        rows = np.arange(len(self._fit.study)) if frame is None else prediction._rows.positions
        return _check("effect", rows, truth[rows], prediction._distribution)


def _check(target: str, rows: Ints, values: Floats, distribution: Distribution) -> Check:
    bounds = partial(interval, distribution)
    return Check(target, rows, values, bounds, distribution.mean(), distribution)
