"""A model's frozen predictions, judged against a study's doubly robust scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, weighted_mean, weighted_quantiles
from cmcstats.data.study import CONTROL, TREATED, Pair, difference
from cmcstats.data.support import Support
from cmcstats.distributions.basic import interval
from cmcstats.estimation.averages import average_effect, pooled_mean
from cmcstats.estimation.estimates import Estimate, pool
from cmcstats.estimation.grouping import parts_within_folds
from cmcstats.estimation.performance import Predicted
from cmcstats.estimation.rate import rate
from cmcstats.estimation.rules import Goal
from cmcstats.estimation.slopes import calibration_slope
from cmcstats.fitting.fit import Analysis
from cmcstats.heads.system import Forecast
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION
from cmcstats.model.view import ModelView
from cmcstats.nuisance.scores.doubly_robust import PooledScores
from cmcstats.outcomes.censored import Censored
from cmcstats.reports.analyses.coverage import Check, coverage_frame
from cmcstats.reports.analyses.subgroups import subgroup_effects
from cmcstats.rounding import round_step, to_digits
from cmcstats.validation.site import read_everyone

Key = TypeVar("Key")

_N_PARTS = 4
_N_THRESHOLDS = 20
# Of the mean variance. A model that is too sure of some people must not give them all the weight.
_LEAST_VARIANCE = 0.25


@dataclass(frozen=True)
class Forecasts:
    """Everyone's, from all the covariates and from those that predict effects."""

    of_outcomes: Forecast
    of_effects: Forecast

    @classmethod
    def of(cls, view: ModelView, covariates: pd.DataFrame) -> "Forecasts":
        of_outcomes = view.forecast(read_everyone(view, covariates), for_effect=False)
        if view.reader.modifiers is None:
            return cls(of_outcomes, of_outcomes)
        people = read_everyone(view, covariates, for_effect=True)
        return cls(of_outcomes, view.forecast(people, for_effect=True))


def precisions(forecast: Forecast, chances: Floats, *, is_risk: bool) -> Floats:
    """People x arms: about one over the variance of each doubly robust score."""
    variances = forecast.means * (1 - forecast.means) if is_risk else forecast.spreads**2
    return chances / (variances + _LEAST_VARIANCE * variances.mean())


@dataclass(frozen=True)
class Judged:
    """The people of a `fit`, with the model's `forecasts` for each imputation, or only once.

    Forecasts that were held out in this very study have their `folds`.
    """

    view: ModelView
    fit: Analysis
    forecasts: list[Forecasts]
    folds: Ints | None

    def effect(self, pair: Pair, sign: int) -> dict[str, Estimate]:
        """`gap` is the observed less the predicted. AUTOC is above 0 if the ranking is of use."""

        def measures(every_arm: PooledScores, forecasts: Forecasts) -> dict[str, Estimate]:
            scores = every_arm.between(pair)
            forecast = forecasts.of_effects.between(pair)
            predicted = forecast.effect
            by_arm = precisions(forecast, scores.repeats[0].chances, is_risk=self._is_risk)
            precision = 1 / (1 / by_arm).sum(axis=1)
            area = rate(scores, sign * predicted, self.folds)["AUTOC"]
            gaps = (difference(each.balanced) - predicted for each in scores.repeats)
            return {
                "predicted": pooled_mean(scores, [predicted]),
                "slope": calibration_slope(
                    scores, predicted, self.folds, precision / precision.mean()
                ),
                "AUTOC": replace(area, value=sign * area.value + 0.0),
                "gap": pooled_mean(scores, gaps),
            }

        found = self._pooled(measures)
        observed = average_effect(self.fit.scores.between(pair)).difference
        # With few events or counterparts, the average allows for more than the scores show.
        plain = pooled_mean(self.fit.scores, [difference(self.fit.scores.balanced, pair)])
        gap = found["gap"].widened(max(observed.std_err**2 - plain.std_err**2, 0))
        return found | {"observed": observed, "gap": gap}

    def arm(self, arm: int, alpha: float) -> dict[str, Estimate]:
        """For the outcome if everyone got that arm."""

        def measures(scores: PooledScores, forecasts: Forecasts) -> dict[str, Estimate]:
            each = self._predicted(scores, forecasts, arm)
            observed = [own.balanced[:, arm] for own in scores.repeats]
            if not self._is_risk:
                return {
                    "bias": pooled_mean(scores, (each.predicted - own for own in observed)),
                    "slope": each.slope(),
                    "r2": each.r_squared(),
                    "coverage": self._coverage(each, forecasts.of_outcomes, arm, alpha),
                }
            expected = weighted_mean(each.predicted, scores.study.weights)
            ratio = (
                max(weighted_mean(np.mean(observed, axis=0), scores.study.weights), 0) / expected
            )
            errors = pooled_mean(scores, (own - ratio * each.predicted for own in observed))
            return {
                "observed_over_expected": Estimate(ratio, errors.std_err / expected, errors.df),
                "slope": each.slope(),
                "c": each.concordance(),
                "brier": each.brier(),
            }

        return self._pooled(measures)

    def curve(self, arm: int, alpha: float) -> Floats:
        """As in `Predicted.curve`, for the first imputation."""
        scores, forecasts = self._imputations[0]
        return self._predicted(scores, forecasts, arm).curve(alpha)

    def by_quarter(self, pair: Pair, alpha: float) -> pd.DataFrame:
        """The observed effect in each quarter of the `predicted` one, or in all if none differ."""
        scores = self.fit.scores.between(pair)
        effects = [each.of_effects.between(pair).effect for each in self.forecasts]
        n_parts = _N_PARTS if np.ptp(effects[0]) > 1e-9 * np.nanstd(scores.study.y) else 1
        parts = [self._parts(each, n_parts) for each in effects]
        groups = [
            (place + 1, list(rows) if len(rows) > 1 else rows[0])
            for place, rows in enumerate(zip(*parts, strict=True))
        ]
        frame, _ = subgroup_effects(scores, groups, alpha, by_prediction=self.folds is not None)
        weights = scores.study.weights
        predicted = [weighted_mean(effects[0][rows], weights[rows]) for rows in parts[0]]
        observed = frame[["group", "n", "estimate", "ci_lower", "ci_upper"]]
        return observed.assign(predicted=predicted).rename(columns={"group": "quarter"})

    def decision_curve(self, sign: int, alpha: float) -> pd.DataFrame:
        """The net benefit of the model's rule, and of giving everyone its best single arm."""
        weights = self.fit.study.weights
        benefits = sign * self.forecasts[0].of_effects.effects[:, 1:]
        best = 1 + int(np.average(benefits, axis=0, weights=weights).argmax())
        [most] = weighted_quantiles(benefits.max(axis=1), weights, [0.99])
        most = most if most > 0 else np.abs(benefits).max() or np.nanstd(self.fit.study.y)
        step = round_step(most / _N_THRESHOLDS)
        thresholds = to_digits(step * np.arange(int(most / step) + 2), 6)

        def measures(scores: PooledScores, forecasts: Forecasts) -> dict[tuple, Estimate]:
            observed = [each.balanced for each in scores.repeats]
            found = {}
            for threshold in thresholds:
                goal = Goal(sign, threshold)
                picks = goal.pick(forecasts.of_effects.effects)
                gains = [goal.gains(each) for each in observed]
                of_rule = [np.choose(picks, each.T) for each in gains]
                found[threshold, "rule"] = pooled_mean(scores, of_rule)
                found[threshold, "everyone"] = pooled_mean(scores, (g[:, best] for g in gains))
                found[threshold, "share_treated"] = pooled_mean(scores, [picks != CONTROL])
            return found

        found = self._pooled(measures)
        inflation = 1.0 if self.folds is None else CROSS_FIT_INFLATION
        rows = []
        for threshold in thresholds:
            rule = found[threshold, "rule"]
            ends = replace(rule, std_err=inflation * rule.std_err).interval(alpha)
            others = (found[threshold, name].value for name in ("everyone", "share_treated"))
            rows.append([rule.value, *ends, *others])
        columns = ["rule", "ci_lower", "ci_upper", "everyone", "share_treated"]
        return pd.DataFrame(rows, pd.Index(thresholds, name="threshold"), columns)

    @property
    def _is_risk(self) -> bool:
        return not self.view.outcome.has_intervals

    @cached_property
    def _imputations(self) -> list[tuple[PooledScores, Forecasts]]:
        scores = self.fit.scores
        if len(self.forecasts) == 1:
            return [(scores, self.forecasts[0])]
        alone = (PooledScores([each]) for each in scores.repeats)
        return list(zip(alone, self.forecasts, strict=True))

    def _pooled(
        self, measures: Callable[[PooledScores, Forecasts], dict[Key, Estimate]]
    ) -> dict[Key, Estimate]:
        found = [measures(*each) for each in self._imputations]
        return {key: pool([each[key] for each in found], is_imputed=True) for key in found[0]}

    def _parts(self, effects: Floats, n_parts: int) -> list[Ints]:
        folds = np.zeros(len(effects), dtype=int) if self.folds is None else self.folds
        return parts_within_folds(effects, folds, n_parts)

    def _predicted(self, scores: PooledScores, forecasts: Forecasts, arm: int) -> Predicted:
        fit = self.fit
        study = fit.study
        y, weights = known_outcomes(fit, scores)
        predicted = forecasts.of_outcomes.means[:, arm]
        return Predicted(predicted, y, weights * study.arms[arm], study.sampling, self._is_risk)

    def _coverage(self, each: Predicted, forecast: Forecast, arm: int, alpha: float) -> Estimate:
        """Of the prediction intervals, with the standard error that its own interval implies."""
        pair = CONTROL, max(arm, TREATED)
        rows = np.flatnonzero(each.weights)
        arms = self.view.comparisons[pair].system.arms
        outcomes = arms.outcome(forecast.take(rows).between(pair), pair.index(arm))
        check = Check("", rows, each.y[rows], lambda level: interval(outcomes, level))
        [row] = coverage_frame([check], [alpha], each.sampling.reweighted(each.weights), []).iloc
        std_err = (row["ci_upper"] - row["ci_lower"]) / np.ptp(Estimate(0, 1).interval(0.05))
        return Estimate(row["coverage"], std_err).within(Support(0.0, 1.0))


def known_outcomes(fit: Analysis, scores: PooledScores) -> tuple[Floats, Floats]:
    """Each person's real outcome; and their weight for arm, loss and censoring, which may be 0."""
    study = fit.study
    y = fit.outcome.values(study.follow_up) if isinstance(fit.outcome, Censored) else study.y
    return np.nan_to_num(y), scores.residual_weights() * fit.censoring_weights
