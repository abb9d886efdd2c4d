"""Repeat the cross-fitting until the seed hardly matters, or once for each imputation."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Generic, Protocol, TypeVar

import pandas as pd

from cmcstats.arrays import derive_seed, repeat_seed
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.assignment import Assignment
from cmcstats.nuisance.models import Repeat
from cmcstats.nuisance.scores.adjustment import Adjuster, ModelInfluence
from cmcstats.nuisance.scores.doubly_robust import PooledScores, RobustScores
from cmcstats.nuisance.trial import check_randomised

# In standard errors: the ATE's spread over seeds to aim for. It is estimated, so this is cautious.
_STEADY = 0.08
# A larger study depends less on its folds, and gets fewer repeats: one, beyond half this size.
_MOST_REPEATS = 12
_MOST_ROWS_IN_ALL = 70_000
IMPUTATIONS = 10
# Beside the imputations, for the models that predict people.
_MOST_FOR_PREDICTION = 3


class CrossFitting(Protocol):
    @property
    def assignment(self) -> Assignment: ...

    @property
    def scores(self) -> RobustScores: ...

    def rotated_scores(self, workers: Workers) -> RobustScores: ...


AnyRepeat = TypeVar("AnyRepeat", bound=CrossFitting)
FitOne = Callable[[Cohort, int, Workers], AnyRepeat]


@dataclass(frozen=True)
class Repeats(Generic[AnyRepeat]):
    """Those `for_averages` are the same as those `for_people`, unless covariates were `drawn`.

    Each of those for the averages has one of the `adjusters`.
    """

    for_people: list[AnyRepeat]
    for_averages: list[AnyRepeat]
    adjusters: list[Adjuster]
    drawn: Sequence[pd.DataFrame] = ()

    def pooled(
        self, repeats: Iterable[Repeat], influences: Iterable[ModelInfluence | None] = ()
    ) -> PooledScores:
        """From the arms' models in each repeat for the averages, with any other's `influences`."""
        stabilised = [
            each.scores.stabilised(adjuster.of_models(each.arms, influence))
            for each, adjuster, influence in zip_longest(repeats, self.adjusters, influences)
        ]
        return PooledScores(stabilised, self.drawn)


def run_repeats(
    fit_one: FitOne[AnyRepeat], cohort: Cohort, options: Options, workers: Workers
) -> Repeats[AnyRepeat]:
    study = cohort.study
    if options.trial:
        check_randomised(cohort, options, workers)
    most = min(_MOST_REPEATS, max(_MOST_ROWS_IN_ALL // len(study), 1))
    if options.missing != "multiple" or not cohort.gaps.any(axis=None):
        if options.repeats is not None:
            repeats = _run(fit_one, cohort, options.seed, range(options.repeats), workers)
        else:
            most = most if study.x.shape[1] else 1
            repeats = _until_steady(fit_one, cohort, options.seed, most, workers)
        return Repeats(
            repeats, repeats, [Adjuster.of(study, is_trial=options.trial)] * len(repeats)
        )
    places = range(options.repeats or IMPUTATIONS)
    from cmcstats.nuisance.gap_weights import for_prediction

    seed = derive_seed(options.seed, "imputed")
    results = _run(partial(_on_imputed, fit_one), cohort, seed, places, workers)
    imputed, drawn = (list(part) for part in zip(*results, strict=True))
    weighted = for_prediction(cohort, [each.assignment for each in imputed], options, workers)
    most = min(most, len(imputed), _MOST_FOR_PREDICTION)
    for_people = _run(fit_one, weighted, options.seed, range(most), workers)
    adjusters = [Adjuster.of(each.scores.study, is_trial=options.trial) for each in imputed]
    return Repeats(for_people, imputed, adjusters, drawn)


def _run(fit_one: Callable, cohort: Cohort, seed: int, places: range, workers: Workers) -> list:
    return workers.repeat(fit_one, [(cohort, repeat_seed(seed, place)) for place in places])


def _until_steady(
    fit_one: FitOne[AnyRepeat], cohort: Cohort, seed: int, most: int, workers: Workers
) -> list[AnyRepeat]:
    [first] = _run(fit_one, cohort, seed, range(1), workers)
    if most == 1 or seed_variance(first.scores, first.rotated_scores(workers)) < _STEADY**2:
        return [first]
    repeats = [first, *_run(fit_one, cohort, seed, range(1, 2), workers)]
    needed = math.ceil(seed_variance(repeats[0].scores, repeats[1].scores) / _STEADY**2)
    return repeats + _run(fit_one, cohort, seed, range(2, min(needed, most)), workers)


def seed_variance(first: RobustScores, second: RobustScores) -> float:
    """Of one cross-fitting's ATE, as a share of its sampling variance, for the worst arm.

    How far each person's influence moves between two repeats says far more than the ATE's one move.
    """
    sampling = first.study.sampling
    by_repeat = [[mean.influence for mean in each.arm_means()] for each in (first, second)]
    shares = []
    for control, treated in first.study.comparisons:
        one, other = (by_arm[treated] - by_arm[control] for by_arm in by_repeat)
        shares.append(sampling.variance(one - other) / (sampling.variance(one + other) / 2 or 1))
    return max(shares) * CROSS_FIT_INFLATION**2


def _on_imputed(
    fit_one: FitOne[AnyRepeat], cohort: Cohort, seed: int, workers: Workers
) -> tuple[AnyRepeat, pd.DataFrame]:
    from cmcstats.nuisance.imputation import impute

    filled = impute(cohort, seed)
    return fit_one(filled, seed, workers), filled.covariates.loc[:, cohort.gaps.any()]
