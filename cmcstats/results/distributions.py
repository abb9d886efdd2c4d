"""The accessors of a Conformal Monte Carlo fit: from people to their distributions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.analyses.bounds import Bounds
from cmcstats.analyses.coverage import Check
from cmcstats.analyses.heterogeneity import HeldOutEffects
from cmcstats.arrays import Floats, Ints
from cmcstats.conformal.distributions import Distribution, interval
from cmcstats.conformal.forecast import Forecast
from cmcstats.errors import check_choice
from cmcstats.inputs.checks import check_rho
from cmcstats.inputs.frames import Frame, is_dask
from cmcstats.inputs.model import Model
from cmcstats.inputs.reader import People
from cmcstats.inputs.returning import NEW
from cmcstats.inputs.study import ARMS
from cmcstats.learning.variation import Variation
from cmcstats.methods.forecasters import forecast
from cmcstats.methods.montecarlo import MonteCarloFit
from cmcstats.results.base import Results
from cmcstats.results.partitions import PartitionedPrediction
from cmcstats.results.prediction import Prediction


class DistributionResults(Results):
    """`get_prediction`, and the short cuts to it."""

    def __init__(self, model: Model, fit: MonteCarloFit) -> None:
        super().__init__(model, fit.nuisance)
        self._fit, self._system = fit, fit.system
        self._held_out = fit.system.reduced or fit.system.arms
        reported = self._held_out.effect
        learned = reported if fit.calibrated is None else fit.calibrated.learned
        self._effects = HeldOutEffects(reported, learned, fit.nuisance.folds.labels)
        self._bounds = Bounds(fit.system, self._adjustment, self._held_out, self._effects.folds)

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
            people get those same predictions in `newdata`, where label or values identify them.
        which : {"effect", "control", "treated"}
            The effect, or the outcome under one arm.
        observed : bool
            Also condition on the person's own treatment and outcome, which `newdata` then needs.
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
        rho = self._options.rho if rho is None else rho
        check_rho(rho)
        if is_dask(newdata):
            options = {"which": which, "observed": observed, "rho": rho}
            return PartitionedPrediction(self, newdata, options)  # type: ignore[return-value]
        reduced = which == "effect" and not observed
        if newdata is None:
            study, rows = self._cohort.study, self._cohort.rows
            predicted, facts = (
                self._held_out if reduced else self._system.arms,
                (study.y, study.treated),
            )
        else:
            people = self._people(newdata, reduced=reduced, observed=observed)
            if self._options.is_split and which != "effect" and not observed:
                self._cohort.reader.warn_if_propensity_unknown(people)
            predicted, rows, facts = self._forecast(people, reduced), people.rows, people.facts
        return Prediction(self._bounds, rows, predicted, facts if observed else None, which, rho)

    def predict(self, newdata: Any = None) -> pd.Series:
        """Each person's expected effect. Short for ``get_prediction(newdata).mean()``."""
        return self.get_prediction(newdata).mean()

    def interval(self, newdata: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """`lower` and `upper` ends of each person's prediction interval at level ``1 - alpha``."""
        return self.get_prediction(newdata).interval(alpha)

    def quantile(self, q: float | Sequence[float], newdata: Any = None) -> Any:
        """Quantiles of each person's effect: a Series, or a column for each level in a list."""
        return self.get_prediction(newdata).quantile(q)

    def ecdf(self, value: float | Sequence[float] | pd.Series, newdata: Any = None) -> Any:
        """P(effect <= value): at a number, at each of a list, or each person at their own."""
        return self.get_prediction(newdata).ecdf(value)

    def _variation(self, effects: HeldOutEffects) -> Variation:
        calibrated = self._fit.calibrated
        return super()._variation(effects) if calibrated is None else calibrated.variation

    def _people(self, newdata: Any, *, reduced: bool, observed: bool) -> People:
        held = not self._options.is_split
        return self._cohort.reader.people(newdata, reduced=reduced, observed=observed, held=held)

    def _forecast(self, people: People, reduced: bool) -> Forecast:
        forecaster = (reduced and self._fit.reduced_forecaster) or self._fit.forecaster
        held_out, is_new = self._held_out if reduced else self._system.arms, people.own == NEW
        parts = [
            forecast(
                forecaster, people.x if is_new.all() else people.x[is_new], self._options.n_jobs
            ),
            held_out.take(people.own[~is_new]),
        ]
        predicted = Forecast.join(parts).take(np.argsort(~is_new, kind="stable").argsort())
        known, flags = people.propensity, predicted.low_overlap
        propensity = np.where(np.isnan(known), predicted.propensity, known)
        flags = None if flags is None else flags | people.beyond_range
        return replace(predicted, propensity=propensity, low_overlap=flags)

    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        checks = []
        if frame is None:
            for arm, target in enumerate(ARMS):
                rows, distribution = self._system.judged_outcome(arm)
                y = self._cohort.study.y[rows]
                checks.append(_check(target, np.flatnonzero(rows), y, distribution))
            return checks
        people = self._people(frame, reduced=False, observed=True)
        predicted, (y, treated) = self._forecast(people, reduced=False), people.facts
        for arm, target in enumerate(ARMS):
            rows = treated == bool(arm)
            distribution = self._system.outcome(predicted.take(rows), arm)
            checks.append(_check(target, people.rows.positions[rows], y[rows], distribution))
        return checks

    def _effect_check(self, frame: Frame | None, truth: Floats) -> Check:
        prediction = self.get_prediction(frame)
        rows = np.arange(self.nobs) if frame is None else prediction._rows.positions
        return _check("effect", rows, truth[rows], prediction._distribution)


def _check(target: str, rows: Ints, values: Floats, distribution: Distribution) -> Check:
    bounds = partial(interval, distribution)
    return Check(target, rows, values, bounds, distribution.mean(), distribution.invert)
