"""Each arm's conformal predictive system, for an outcome on a continuous scale."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

from cmcstats.arrays import Floats, Mask, effective_size, weighted_mean
from cmcstats.data.support import Support
from cmcstats.distributions.basic import Distribution, Shifted
from cmcstats.distributions.derived import Rounded
from cmcstats.distributions.scores import Scores
from cmcstats.heads.system import Forecast, HeldOut
from cmcstats.outliers import without_outlier


@dataclass(frozen=True)
class ArmTables:
    """For each arm, its sorted scores. They hold no person's row.

    `scores` are weighted to resemble everyone, and `counterfactual` to resemble the other arm.
    `factual` rank the outcomes that were seen, and so are never centred. `followed` is the share
    of each arm that has an outcome.
    """

    scores: list[Scores]
    counterfactual: list[Scores]
    factual: list[Scores]
    support: Support
    followed: list[float]

    # Centring makes a distribution's mean the expected value.
    are_centred: ClassVar[bool] = True

    @classmethod
    def of(cls, people: HeldOut, support: Support) -> Self:
        study = people.study
        folds = people.folds
        balancing = people.balancing_weights
        arms = range(study.n_arms)
        table = partial(arm_scores, people, among=folds.scoring, centred=cls.are_centred)
        return cls(
            [table(arm, balancing) for arm in arms],
            [table(arm, balancing * people.forecast.propensity[:, 1 - arm]) for arm in arms],
            [table(arm, study.weights, centred=False) for arm in arms],
            support,
            [study.seen[rows].mean() for rows in study.assigned],
        )

    def smoothed(self) -> Self:
        return replace(
            self,
            scores=list(map(self.smooth, self.scores)),
            counterfactual=list(map(self.smooth, self.counterfactual)),
            factual=list(map(self.smooth, self.factual)),
        )

    @staticmethod
    def smooth(scores: Scores) -> Scores:
        return scores.smoothed()

    @property
    def is_tied(self) -> bool:
        return self.support.step > 0

    @property
    def n_scores(self) -> list[int]:
        return [scores.n_scores for scores in self.scores]

    def means(self, forecast: Forecast) -> Floats:
        """Where one would pass a limit, both move back, so that they still differ by the effect."""
        means = forecast.means
        low = self.support.low
        high = self.support.high
        short = (low - means.min(axis=1)).clip(0)
        over = (means.max(axis=1) - high).clip(0)
        return means + (short - over)[:, None]

    def outcome(self, forecast: Forecast, arm: int) -> Distribution:
        mean = self.means(forecast)[:, arm]
        spread = forecast.spreads[:, arm]
        return Rounded(Shifted(mean, spread, [self.scores[arm]]), self.support)

    def held_out_outcome(self, people: HeldOut, arm: int) -> tuple[Mask, Distribution]:
        folds = people.folds
        rows = people.study.arms[arm]
        forecast = people.forecast.take(rows)
        others = map(folds.calibration_rows, range(len(folds)))
        by_fold = [arm_scores(people, arm, people.balancing_weights, among) for among in others]
        mean = self.means(forecast)[:, arm]
        spread = forecast.spreads[:, arm]
        return rows, Rounded(Shifted(mean, spread, by_fold, folds.labels[rows]), self.support)


def arm_scores(
    people: HeldOut, arm: int, weights: Floats, among: Mask, *, centred: bool = True
) -> Scores:
    rows = among & people.study.arms[arm]
    forecast = people.forecast
    scores = (people.study.y[rows] - forecast.means[rows, arm]) / forecast.spreads[rows, arm]
    return tabulate_scores(people, rows, scores[:, None], weights[rows], centred=centred)


def tabulate_scores(
    people: HeldOut, rows: Mask, scores: Floats, weights: Floats, *, centred: bool = True
) -> Scores:
    """From one or more `scores` for each of the `rows`."""
    if centred:
        scores = scores - weighted_mean(without_outlier(scores.mean(axis=1)), weights)
    dependence = people.study.sampling.take(rows).design_effect(scores.mean(axis=1)[:, None])
    size = effective_size(weights) / dependence
    return Scores.of(scores.ravel(), weights.repeat(scores.shape[1]), size)
