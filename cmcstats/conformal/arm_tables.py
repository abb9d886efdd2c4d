"""Each arm's conformal predictive system, for an outcome on a continuous scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, effective_size, subsample, weighted_mean
from cmcstats.conformal.distributions import Distribution, Shifted
from cmcstats.conformal.scores import Scores
from cmcstats.conformal.system import Forecast, HeldOut
from cmcstats.conformal.ties import NO_MASSES, PointMasses, WithTies
from cmcstats.outliers import without_outlier

# Enough draws to place a point mass of 3% within a few percent of itself.
_MIXED_PEOPLE, _MIXED_DRAWS = 2_000, 50


@dataclass(frozen=True)
class ArmTables:
    """For each arm, its sorted scores and its point masses. They hold no person's row.

    `scores` are weighted to resemble everyone, and `counterfactual` to resemble the other arm.
    `factual` rank the outcomes that were seen, and so are never centred.
    """

    scores: list[Scores]
    counterfactual: list[Scores]
    factual: list[Scores]
    masses: list[PointMasses]
    is_split: bool

    @classmethod
    def of(cls, people: HeldOut) -> "ArmTables":
        study, folds, balancing = people.study, people.folds, people.balancing_weights
        arms, table = range(study.n_arms), partial(arm_scores, people, among=folds.scoring)
        tables = cls(
            [table(arm, balancing) for arm in arms],
            [table(arm, balancing - study.weights) for arm in arms],
            [table(arm, study.weights, centred=False) for arm in arms],
            [NO_MASSES for _ in arms],
            folds.is_split,
        )
        if folds.is_split:  # It keeps the paper's rule for ties, and with it the guarantee.
            return tables
        masses = []
        for arm, rows in enumerate(map(np.flatnonzero, study.arms)):
            without_ties = partial(mixture, people, partial(tables.outcome, arm=arm), rows)
            masses.append(PointMasses.find(study.y[rows], study.weights[rows], without_ties))
        return replace(tables, masses=masses)

    @property
    def is_tied(self) -> bool:
        return any(len(masses.values) for masses in self.masses)

    @property
    def n_scores(self) -> list[int]:
        return [scores.n_scores for scores in self.scores]

    def outcome(self, forecast: Forecast, arm: int) -> Distribution:
        own_weight = 1 / forecast.propensity[:, arm] if self.is_split else None
        mean, spread = forecast.means[:, arm], forecast.spreads[:, arm]
        return WithTies(
            Shifted(mean, spread, [self.scores[arm]], own_weight=own_weight), [self.masses[arm]]
        )

    def held_out_outcome(self, people: HeldOut, arm: int) -> tuple[Mask, Distribution]:
        folds = people.folds
        rows = people.study.arms[arm] & folds.calibrating
        forecast = people.forecast.take(rows)
        if self.is_split:
            return rows, self.outcome(forecast, arm)
        others = map(folds.calibration_rows, range(len(folds)))
        by_fold = [arm_scores(people, arm, people.balancing_weights, among) for among in others]
        mean, spread = forecast.means[:, arm], forecast.spreads[:, arm]
        return rows, WithTies(
            Shifted(mean, spread, by_fold, folds.labels[rows]), [self.masses[arm]]
        )


def arm_scores(
    people: HeldOut, arm: int, weights: Floats, among: Mask, *, centred: bool = True
) -> Scores:
    rows, forecast = among & people.study.arms[arm], people.forecast
    scores = (people.study.y[rows] - forecast.means[rows, arm]) / forecast.spreads[rows, arm]
    return tabulate_scores(people, rows, scores[:, None], weights[rows], centred=centred)


def tabulate_scores(
    people: HeldOut, rows: Mask, scores: Floats, weights: Floats, *, centred: bool = True
) -> Scores:
    """From one or more `scores` for each of the `rows`.

    Centring makes a distribution's mean the expected value. The split's guarantee forbids it.
    """
    if centred and not people.folds.is_split:
        scores = scores - weighted_mean(without_outlier(scores.mean(axis=1)), weights)
    dependence = people.study.sampling.take(rows).design_effect(scores.mean(axis=1)[:, None])
    size = effective_size(weights) / dependence
    return Scores.of(scores.ravel(), weights.repeat(scores.shape[1]), size)


def mixture(people: HeldOut, predict: Callable[[Forecast], Distribution], rows: Ints) -> Scores:
    """Pool draws from some people's distributions."""
    rows = subsample(rows, _MIXED_PEOPLE)
    levels = np.random.default_rng(0).random((len(rows), 1)) + np.arange(_MIXED_DRAWS)
    draws = predict(people.forecast.take(rows)).invert(levels / _MIXED_DRAWS)
    return Scores.of(draws.ravel(), people.study.weights[rows].repeat(_MIXED_DRAWS))
