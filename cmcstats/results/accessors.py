"""The accessors of a Conformal Monte Carlo fit: from people to their distributions."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cmcstats.arrays import Floats, Ints
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.reader import NewData
from cmcstats.data.study import ARMS
from cmcstats.distributions.basic import Distribution, interval
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.reports.analyses.coverage import Check
from cmcstats.results.base import Results
from cmcstats.results.calls import PairCalls
from cmcstats.results.prediction import Prediction


class DistributionResults(PairCalls, Results[MonteCarloFit]):
    """The fit's own people get their held-out forecasts, and new ones the model's."""

    def _prediction(
        self, newdata: Any, which: str, observed: bool, rho: float | None
    ) -> Prediction:
        fit = self._fit
        rho = fit.options.rho if rho is None else rho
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
        return Prediction._of(fit, rows, forecast, study if observed else None, which, rho)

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
