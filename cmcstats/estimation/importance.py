"""How much of the variation in the effect needs each covariate (Hines et al., 2022)."""

from dataclasses import replace

import numpy as np

from cmcstats.arrays import Floats, Ints, average, repeat_seed, subsample
from cmcstats.data.study import difference
from cmcstats.estimation.averages import pooled_mean
from cmcstats.estimation.estimates import Estimate
from cmcstats.learners.base_learners import EFFECT_BLEND
from cmcstats.learners.folds import Folds, assign_folds
from cmcstats.learners.unique_part import unique_parts
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.scores.doubly_robust import PooledScores, RobustScores
from cmcstats.sizes import LARGEST_SAMPLE, SMALL_SAMPLE

_FOLDS = 5
_MOST_REPEATS = 3
# In variances of the ATE. Near 0 the usual error vanishes, and one of about this size is left.
_SECOND_ORDER = 6.0


def importances(
    scores: PooledScores,
    unimputed: RobustScores,
    x: Floats,
    blocks: list[Ints],
    seed: int,
    workers: Workers,
) -> list[Estimate]:
    """For each block of columns, the rise in the scores' squared error without it.

    `unimputed` has the two arms' scores from covariates that were not imputed.
    """
    rows = subsample(np.arange(len(x)), LARGEST_SAMPLE)
    scores = scores.take(rows)
    unimputed = unimputed.take(rows)
    x = x[rows]
    effects = [difference(each.balanced) for each in scores.repeats]
    study = scores.study
    problem = unimputed.effect_problem(x, average(effects))
    sample = x[subsample(np.arange(len(x)), SMALL_SAMPLE)]
    predicted_by_repeat = []
    unique_by_repeat = []
    for repeat in range(min(len(effects), _MOST_REPEATS)):
        own_seed = repeat_seed(seed, repeat)
        labels = assign_folds(study.arm, study.sampling.clusters, _FOLDS, own_seed)
        fit = EFFECT_BLEND.cross_fit(problem, Folds.cross_fitting(labels), own_seed, workers)
        unique = np.empty((len(x), len(blocks)))
        tasks = [
            (model.predict, x[labels == fold], sample, blocks)
            for fold, model in enumerate(fit.models)
        ]
        for fold, parts in enumerate(workers.map(unique_parts, tasks)):
            unique[labels == fold] = parts
        predicted_by_repeat.append(fit.held_out(x, workers))
        unique_by_repeat.append(unique)
    predicted = average(predicted_by_repeat)
    floor = _SECOND_ORDER * pooled_mean(scores, effects).std_err ** 2
    rises = []
    for part in average(unique_by_repeat).T:
        # This is (error + part)**2 - error**2, where error = effect - predicted.
        rise = pooled_mean(scores, (part * (2 * (each - predicted) + part) for each in effects))
        rises.append(replace(rise, std_err=float(np.hypot(rise.std_err, floor))))
    return rises
