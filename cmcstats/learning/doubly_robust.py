"""Doubly robust (AIPW) scores. Averages, subgroups, tests and pseudo-outcomes all contrast them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask, average
from cmcstats.inputs.study import CONTROL, TREATED, Pair, Study, normalised
from cmcstats.learning.crossfit import Problem
from cmcstats.outliers import without_outlier

# The populations that an average can be for. The last has most weight where the arms overlap most.
ESTIMANDS = ("ATE", "ATT", "ATC", "ATO")
_OWN_ARMS = {"ATT": TREATED, "ATC": CONTROL}


@dataclass(frozen=True)
class RobustScores:
    """A study with each person's held-out `means` and `propensity` for each arm.

    Where people were lost, `followed` has the chance of an outcome under each arm.
    """

    study: Study
    means: Floats
    propensity: Floats
    followed: Floats | None = None

    def take(self, rows: Mask | Ints) -> "RobustScores":
        return self._of(self.study.without_covariates.take(rows), rows)

    def between(self, pair: Pair) -> "RobustScores":
        study = self.study.between(pair)
        return self if study is self.study else self._of(study, (slice(None), pair))

    def with_outcome(self, y: Floats) -> "RobustScores":
        return replace(self, study=replace(self.study, y=y))

    @property
    def chances(self) -> Floats:
        """Of being in each arm, with an outcome."""
        return self.propensity if self.followed is None else self.propensity * self.followed

    @property
    def residuals(self) -> Floats:
        """0 for anyone with no outcome."""
        return np.where(self.study.seen, self.study.y - self.study.own(self.means), 0)

    @property
    def by_arm(self) -> Floats:
        """Given the covariates, a column's mean is that of the outcome under its arm."""
        correction = self.residuals / self.study.own(self.chances)
        return self.means + np.column_stack(self.study.arms) * correction[:, None]

    @property
    def balanced(self) -> Floats:
        """The same with normalised weights, so that a column's mean is its arm's estimate."""
        study, weights = self.study, self.residual_weights()
        totals = np.array([weights[rows].sum() for rows in study.arms]) / study.weights.sum()
        return self.means + (self.by_arm - self.means) / totals

    @property
    def as_observed(self) -> Floats:
        """Each person's outcome, or with loss a number that has its mean."""
        if self.followed is None:
            return self.study.y
        return self.study.own(self.means) + self.residuals / self.study.own(self.followed)

    def effect_problem(self, x: Floats, effects: Floats) -> Problem:
        """A regression of two arms' `effects` scores, weighted by their precision."""
        everyone, precision = np.full(len(x), True), 1 / (1 / self.chances).sum(axis=1)
        problem = Problem.of(self.study, x, effects, everyone)
        return problem.reweighted(self.study.weights * precision / precision.mean())

    def residual_weights(self, estimand: str = "ATE") -> Floats:
        """Weights under which each arm's people with an outcome resemble the estimand's."""
        weights = self.study.balancing_weights(self.chances)
        if estimand == "ATO":
            return weights * self.propensity.prod(axis=1) / self.propensity.sum(axis=1)
        return weights if estimand == "ATE" else weights * self.propensity[:, _OWN_ARMS[estimand]]

    def mean(self, arm: int, estimand: str = "ATE") -> tuple[float, Floats]:
        """The mean outcome under an arm, and the units' influences on it.

        The residuals' weights are normalised, which steadies the estimate under poor overlap.
        """
        study, weights = self.study, self.residual_weights(estimand)
        predicted = study.sampling.mean(self.means[:, arm], self._members(estimand))
        missed = study.sampling.mean(self.residuals, weights * study.arms[arm])
        return predicted[0] + missed[0], predicted[1] + missed[1]

    def _members(self, estimand: str) -> Floats:
        """Each person's weight in the estimand's population."""
        study = self.study
        if estimand == "ATO":
            # The square of treatment less propensity, which an error in the latter hardly moves.
            other = 1 - study.own(normalised(self.propensity))
            return study.weights * np.any(study.assigned, axis=0) * other**2
        if estimand == "ATE":
            return study.weights
        return study.weights * study.assigned[_OWN_ARMS[estimand]]

    def _of(self, study: Study, part: Any) -> "RobustScores":
        followed = None if self.followed is None else self.followed[part]
        return RobustScores(study, self.means[part], self.propensity[part], followed)


@dataclass(frozen=True)
class PooledScores:
    """Those of each repeat. Under multiple imputation, each has covariates of its own.

    Such covariates were drawn with the help of the outcome, so nothing here may predict a person.
    `drawn` has the columns that had gaps, for the whole study, as each imputation filled them.
    """

    repeats: list[RobustScores]
    drawn: Sequence[pd.DataFrame] = ()

    @property
    def is_imputed(self) -> bool:
        return bool(self.drawn)

    @property
    def study(self) -> Study:
        return self.repeats[0].study

    def take(self, rows: Mask | Ints | list[Ints]) -> "PooledScores":
        """A list has each imputation's own rows."""
        by_repeat = rows if isinstance(rows, list) else [rows] * len(self.repeats)
        return replace(self, repeats=list(map(RobustScores.take, self.repeats, by_repeat)))

    def imputations(self, name: str) -> list[pd.Series]:
        """Of a covariate. People who have it on record may differ in their outcomes."""
        return [columns[name] for columns in self.drawn if name in columns]

    def between(self, pair: Pair) -> "PooledScores":
        return replace(self, repeats=[each.between(pair) for each in self.repeats])

    @property
    def balanced(self) -> Floats:
        return average(each.balanced for each in self.repeats)

    def residual_weights(self, estimand: str = "ATE") -> Floats:
        return average(each.residual_weights(estimand) for each in self.repeats)

    def centres(self, *, pull_in: bool = True) -> "Centres":
        """One outlier must not move everyone's prediction. It still counts in the averages."""
        study, repeats = self.study, self.repeats
        if pull_in:
            repeats = [each.with_outcome(without_outlier(each.study.y)) for each in repeats]
        means = [[each.mean(arm)[0] for arm in range(study.n_arms)] for each in repeats]
        return Centres(np.mean(means, axis=0), study.weights, study.sizes)


@dataclass(frozen=True)
class Centres:
    """The `means` that each arm's predictions must have under `weights`, from so many outcomes."""

    means: Floats
    weights: Floats
    sizes: list[int]
