"""How much of the variation in the effect needs each covariate (Hines et al., 2022)."""

from dataclasses import replace

import numpy as np

from cmcstats.arrays import Floats, Ints, average, repeat_seed, subsample
from cmcstats.estimation.averages import pooled_mean
from cmcstats.estimation.estimates import Estimate
from cmcstats.inputs.study import difference
from cmcstats.learning.base_learners import EFFECT_BLEND
from cmcstats.learning.doubly_robust import PooledScores, RobustScores
from cmcstats.learning.folds import Folds, assign_folds
from cmcstats.learning.unique_part import unique_parts
from cmcstats.learning.workers import Workers

_FOLDS, _MOST_REPEATS = 5, 3
_MOST_ROWS, _ROWS_TO_PROJECT = 100_000, 2_000
# In variances of the ATE. Near 0 the usual error vanishes, and one of about this size is left.
_SECOND_ORDER = 6.0


def importances(
    scores: PooledScores,
    blind: RobustScores,
    x: Floats,
    blocks: list[Ints],
    seed: int,
    workers: Workers,
) -> list[Estimate]:
    """For each block of columns, the rise in the scores' squared error without it.

    `blind` has the two arms' scores from covariates that were not imputed.
    """
    rows = subsample(np.arange(len(x)), _MOST_ROWS)
    scores, blind, x = scores.take(rows), blind.take(rows), x[rows]
    effects, study = [difference(each.balanced) for each in scores.repeats], scores.study
    problem, by_repeat = blind.effect_problem(x, average(effects)), []
    for repeat in range(min(len(effects), _MOST_REPEATS)):
        own_seed = repeat_seed(seed, repeat)
        labels = assign_folds(study.arm, study.sampling.clusters, _FOLDS, own_seed)
        fit = EFFECT_BLEND.cross_fit(problem, Folds.cross_fitting(labels), own_seed, workers)
        sample, unique = (
            x[subsample(np.arange(len(x)), _ROWS_TO_PROJECT)],
            np.empty((len(x), len(blocks))),
        )
        tasks = [(m.predict, x[labels == k], sample, blocks) for k, m in enumerate(fit.models)]
        for fold, parts in enumerate(workers.map(unique_parts, tasks)):
            unique[labels == fold] = parts
        by_repeat.append((fit.held_out(x, workers), unique))
    predicted, unique = (average(parts) for parts in zip(*by_repeat, strict=True))
    floor = _SECOND_ORDER * pooled_mean(scores, effects).std_err ** 2
    rises = [
        pooled_mean(scores, (part * (2 * (each - predicted) + part) for each in effects))
        for part in unique.T
    ]
    return [replace(rise, std_err=float(np.hypot(rise.std_err, floor))) for rise in rises]
