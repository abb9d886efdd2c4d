"""Rank-weighted average treatment effects (Yadlowsky et al., 2021).

Folds that train each other's models share their chance patterns, and would find far too much. So
each part of the people is ranked by a model of the earlier parts alone.
"""

import numpy as np
from scipy.special import xlogy

from cmcstats.arrays import Floats, Ints, average, centre_within, repeat_seed, subsample
from cmcstats.data.study import difference
from cmcstats.estimation.averages import pooled_mean
from cmcstats.estimation.estimates import Estimate, pool
from cmcstats.estimation.grouping import rank_ranges
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import Problem, predict_in_chunks
from cmcstats.learners.folds import assign_folds
from cmcstats.learners.members.additive import interacting, linear
from cmcstats.learners.scaling import round_off
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.scores.doubly_robust import PooledScores, RobustScores
from cmcstats.sizes import MEDIUM_SAMPLE

_BLEND = Blend((linear, interacting), most_rows=MEDIUM_SAMPLE)
_N_PARTS = 5
_MOST_ORDERS = 3
_MOST_ROWS = 250_000


def rate(
    scores: PooledScores, unimputed: RobustScores, x: Floats, seed: int, workers: Workers
) -> dict[str, Estimate]:
    """The areas under the targeting curves, by name: "AUTOC" and "Qini".

    `unimputed` has the two arms' scores from covariates that were not imputed.
    """
    sample = subsample(np.arange(len(x)), _MOST_ROWS)
    scores = scores.take(sample)
    unimputed = unimputed.take(sample)
    x = x[sample]
    effects = [difference(each.balanced) for each in scores.repeats]
    problem = unimputed.effect_problem(x, average(effects))
    study = scores.study
    seeds = [repeat_seed(seed, order) for order in range(min(len(effects), _MOST_ORDERS))]
    by_order: dict[str, list[Estimate]] = {"AUTOC": [], "Qini": []}
    for own_seed in seeds:
        parts = assign_folds(study.arm, study.sampling.clusters, _N_PARTS, own_seed)
        tasks = [(problem, parts, part, own_seed) for part in range(1, parts.max() + 1)]
        start = np.zeros(len(x))
        end = np.ones(len(x))
        for part, predicted in enumerate(workers.map(_predict_part, tasks), start=1):
            rows = parts == part
            start[rows], end[rows] = rank_ranges(predicted, study.weights[rows])
        centred = [centre_within(each, parts, study.weights) for each in effects]
        for name, weights in rank_weights(start, end).items():
            weighted = (weights * each for each in centred)
            # The first part has no earlier ones to rank it.
            by_order[name].append(pooled_mean(scores, weighted, among=parts > 0))
    return {name: pool(estimates, is_imputed=False) for name, estimates in by_order.items()}


def rank_weights(start: Floats, end: Floats) -> dict[str, Floats]:
    """For each curve, the weights, (people,), whose mean product with the effects is its area.

    Each person's rank runs from `start` to `end`, as shares of the population.
    """
    autoc = (xlogy(start, start) - xlogy(end, end)) / (end - start).clip(1e-300)
    return {"AUTOC": autoc, "Qini": (1 - start - end) / 2}


def _predict_part(problem: Problem, parts: Ints, part: int, seed: int) -> Floats:
    """The effects of the people in one `part`, by a model fitted to the earlier parts."""
    earlier = subsample(np.flatnonzero(parts < part), _BLEND.most_rows)
    model = _BLEND.fit_rows(problem.part(earlier, 0), np.full(len(earlier), True), seed)
    # Rounding errors must not rank people.
    predicted = predict_in_chunks(model, problem.x[parts == part])
    return round_off(predicted / (problem.y.std() or 1))
