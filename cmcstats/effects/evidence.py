"""What one shared effect leaves unexplained, summed into each fold's evidence on the terms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cmcstats.arrays import Floats, Ints, weighted_mean
from cmcstats.effects.candidates import Candidates
from cmcstats.effects.posterior import Evidence
from cmcstats.effects.variation import ConstantEffect
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION
from cmcstats.learners.workers import Workers
from cmcstats.sizes import ROUGH_SAMPLE

# Of the noise under one shared effect. Variation that explains more leaves only rounding.
_LEAST_NOISE = 1e-6


@dataclass(frozen=True)
class FoldEvidence:
    """The `evidence` has a regression without each fold, and last one of everyone.

    Its coefficients, and the shared effect's `std_err`, are in multiples of `unit`. `centre` has
    the features' means in the population.
    """

    evidence: Evidence
    unit: float
    std_err: float
    centre: Floats

    @classmethod
    def of(
        cls,
        constant: ConstantEffect,
        candidates: Candidates,
        x_of: Callable[[Ints], Floats],
        folds: Sequence[Ints],
        learned: Floats,
        workers: Workers,
    ) -> "FoldEvidence":
        """`x_of` gives some people's columns. The `folds` are rows, and keep clusters whole."""
        scores, precision, errors, noise = _working(constant, learned)
        everyone = constant.everyone
        units = everyone.sampling.units

        def of_fold(rows: Ints) -> list[Floats]:
            # A large fold's features would not fit in the processor's cache.
            pieces = units[rows] % math.ceil(len(rows) / ROUGH_SAMPLE)
            by_piece = [of_piece(rows[pieces == piece]) for piece in np.unique(pieces)]
            return [np.sum(parts, axis=0) for parts in zip(*by_piece, strict=True)]

        def of_piece(rows: Ints) -> tuple[Floats, Floats, Floats, Floats]:
            features = candidates.features(x_of(rows))
            terms = np.column_stack([np.ones(len(rows)), features @ candidates.to_terms])
            by_unit = _sum_within(units[rows], errors[rows]) @ terms
            squares = np.array([by_unit[:, 0] @ by_unit, np.einsum("ij,ij->j", by_unit, by_unit)])
            scaled = terms * np.sqrt(precision[rows, None])
            sums = everyone.weights[rows] @ features
            return scaled.T @ scaled, scores[rows] @ terms, squares, sums

        by_fold = workers.local.map(of_fold, [(rows,) for rows in folds])
        grams, totals, squares, sums = map(list, zip(*by_fold, strict=True))

        # Each regression has a shared effect of its own, which is the first term.
        gram = _without_each(grams)
        total = _without_each(totals)
        levels = gram[:, 0, 1:] / gram[:, :1, 0].clip(1e-300)
        gram = gram[:, 1:, 1:] - gram[:, 1:, :1] * levels[:, None]
        total = total[:, 1:] - total[:, :1] * levels
        with_first, own = np.sum(squares, axis=0)
        robust = own[1:] - 2 * levels[-1] * with_first[1:] + levels[-1] ** 2 * own[0]
        modelled = noise * np.diag(gram[-1]).clip(1e-9 * precision.sum())
        inflation = np.maximum(robust / modelled, 1)
        inflation[-1] *= CROSS_FIT_INFLATION**2

        unit = constant.unit
        evidence = Evidence(gram * unit**2 / noise, total * unit / noise, inflation)
        std_err = np.sqrt(max(own[0], noise * precision.sum())) / precision.sum()
        return cls(evidence, unit, std_err / unit, np.sum(sums, axis=0) / everyone.weights.sum())


def _working(constant: ConstantEffect, learned: Floats) -> tuple[Floats, Floats, Floats, float]:
    """Each person's score, its precision and its error; and the errors' variance per precision.

    Strong variation is no noise, and bends a link. So the errors are taken, and the link made
    straight, at as much of the `learned` effect as holds up.
    """
    at_constant, precision = constant.for_everyone()
    centred = learned - weighted_mean(learned, precision)
    slope = max(float(at_constant @ centred), 0) / (float(precision @ centred**2) or 1)
    variation = centred * (slope if constant.link.is_linear else min(slope, 1))
    errors, precision = constant.for_everyone(variation)
    noise = max(float(errors @ errors), _LEAST_NOISE * float(at_constant @ at_constant))
    if not constant.link.is_linear:  # A few events may show less than an event's own variance.
        noise = max(noise, float(constant.everyone.weights @ precision))
    return errors + precision * variation, precision, errors, noise / precision.sum()


def _without_each(by_fold: list[Floats]) -> Floats:
    """The total without each fold, and then with them all."""
    total = np.sum(by_fold, axis=0)
    return np.concatenate([total - by_fold, [total]])


def _sum_within(units: Ints, factors: Floats) -> sparse.csr_array:
    """Units x people: a matrix that multiplies each person by their factor, and sums each unit."""
    codes = np.unique(units, return_inverse=True)[1]
    return sparse.csr_array((factors, (codes, np.arange(len(units)))))
