"""Do held-out data support any variation in the effect, and how much of a model's?

With u = treatment - propensity, the outcome is a baseline plus u times the effect (Robinson, 1988).
So if the effect varies with t, then u * t predicts what a constant effect leaves unexplained.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import lsq_linear
from scipy.special import ndtr

from cmcstats.arrays import Floats, Ints, centre_within, normalised, weighted_mean, weighted_sd
from cmcstats.data.study import FIRST_PAIR, TREATED, Pair, Study
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION, Problem
from cmcstats.links import Link
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.outliers import rare_value_variance, without_outlier

SIGNIFICANT = 0.05
# Set by simulation to give a size of 5%. The two tests overlap, so Bonferroni's 2 would halve it.
_TWO_TESTS = 1.25
# Penalised learners understate variation a little, so their effects may be stretched a little.
_MOST_SLOPE = 1.2
_MOST_NEWTON_STEPS = 50
# In log odds. A longer Newton step can overshoot.
_LONGEST_STEP = 2.0


def share_to_keep(signal: float, noise: float = 1.0) -> float:
    """Of some variation, given a squared score and its variance, or a gain in deviance."""
    return max(signal, 0) / (max(signal, 0) + noise * CROSS_FIT_INFLATION**2)


@dataclass(frozen=True)
class Variation:
    """`pvalue` tests a constant effect. `found` says that the predictions have real variation.

    Predictions that are not `calibrated` differ by noise too. So may those for two arms that were
    each calibrated against a third, which `inherits` marks.
    """

    pvalue: float
    found: bool
    calibrated: bool
    inherits: bool = False


@dataclass(frozen=True)
class ConstantEffect:
    """One effect for everyone, on top of held-out arm means, on the scale of `link`.

    `scores` are of those `rows` of `everyone` that have an outcome in one of two arms. The methods
    take and give values for everyone.
    """

    scores: RobustScores
    link: Link
    everyone: Study
    rows: Any

    @classmethod
    def of(cls, scores: RobustScores, link: Link, pair: Pair = FIRST_PAIR) -> "ConstantEffect":
        scores = scores.between(pair)
        everyone = scores.study
        if everyone.seen.all():
            return cls(scores, link, everyone, slice(None))
        seen = scores.take(everyone.seen)
        among = RobustScores(seen.study, seen.means, normalised(seen.chances))
        return cls(among, link, everyone, everyone.seen)

    @property
    def study(self) -> Study:
        return self.scores.study

    def pvalue(self, predicted: Floats, folds: Ints, x: Floats, *trends: Floats) -> float:
        """Test for variation along held-out `predicted` effects, a column of `x` or a trend."""
        by_column = [self._statistic(column[self.rows]) for column in (*x.T, *trends)]
        pvalues = np.sort([2 * ndtr(-abs(z)) for z in by_column if z is not None])
        if not len(pvalues):
            return 1.0
        simes = (pvalues * len(pvalues) / np.arange(1, len(pvalues) + 1)).min()
        # The fold models' different averages are no variation between people.
        centred = centre_within(predicted[self.rows], folds[self.rows], self.study.weights)
        if not self._varies(centred):
            return float(simes)
        along_model = ndtr(-(self._statistic(centred) or 0) / CROSS_FIT_INFLATION)
        return float(min(_TWO_TESTS * min(simes, along_model), 1))

    def slopes(self, candidates: Floats, n_estimates: int) -> Floats:
        """How much of each held-out column to keep: less where the evidence is weak.

        The first `n_estimates` are estimates of the effect. The others have units of their own.
        """
        candidates = candidates[self.rows]
        slopes = np.zeros(candidates.shape[1])
        usable = [self._varies(column) for column in candidates.T]
        slopes[usable], fitted = self._regress(candidates[:, usable])
        if slopes.any():
            weights = self._score_weights(candidates @ slopes)
            signal = float(weights @ self._residuals) ** 2
            noise = self.study.sampling.null_variance(weights * (self.y - fitted))
            slopes *= share_to_keep(signal, noise)
        return slopes / max(1, _stretch(candidates, slopes, n_estimates) / _MOST_SLOPE)

    def r_learner_problem(self, x: Floats) -> Problem:
        """The R-learner's regression (Nie and Wager, 2021), for what the constant misses."""
        target, precision = np.zeros((2, len(x)))
        slope = self._treatment_residual * self.link.slope(self._fitted)
        target[self.rows] = self._residuals / slope
        precision[self.rows] = self._precision
        return Problem.of(self.everyone, x, target).reweighted(precision)

    @cached_property
    def y(self) -> Floats:
        """One outlier must not move everyone's prediction. It still counts in the averages."""
        return without_outlier(self.study.y)

    @cached_property
    def _treatment_residual(self) -> Floats:
        return self.study.arms[TREATED] - self._share_treated

    @cached_property
    def _share_treated(self) -> Floats:
        """The treated arm's share of the information on a person's baseline.

        With the plain propensity, an error in the baseline would look like a varying odds ratio.
        """
        control, treated = self.link(self.scores.means).T
        contrast = treated - control
        e = self.scores.propensity[:, TREATED]
        control = control + e * (contrast - contrast.mean())
        fitted = self.link.inverse(np.array([control, control + contrast.mean()]))
        if_control, if_treated = map(self.link.slope, fitted)
        return e * if_treated / (e * if_treated + (1 - e) * if_control)

    @cached_property
    def _fitted(self) -> Floats:
        return self._regress(np.empty((len(self.study), 0)))[1]

    @cached_property
    def _residuals(self) -> Floats:
        return self.y - self._fitted

    @cached_property
    def _precision(self) -> Floats:
        return self.study.weights * self._treatment_residual**2 * self.link.slope(self._fitted)

    @cached_property
    def _noise(self) -> Floats:
        """Each person's variance as the model has it."""
        if self.study.outcome.is_binary:
            return (self._fitted * (1 - self._fitted)).clip(0)
        left = self._residuals
        weights = self._precision
        arms = [
            weighted_sd(left[rows], weights[rows]) ** 2 + rare_value_variance(left, weights, rows)
            for rows in self.study.arms
        ]
        return np.take(arms, self.study.arm)

    def _varies(self, effects: Floats) -> bool:
        return bool(effects.std() > 1e-9 * (self.y.std() if self.link.is_linear else 1))

    def _score_weights(self, direction: Floats) -> Floats:
        """Each residual's weight in the evidence for an effect that rises along `direction`."""
        seen = ~np.isnan(direction)
        centred = direction - weighted_mean(direction[seen], self._precision[seen])
        return self.study.weights * self._treatment_residual * np.where(seen, centred, 0)

    def _statistic(self, direction: Floats) -> float | None:
        """The score test's z, if `direction` varies."""
        seen = direction[~np.isnan(direction)]
        if not len(seen) or np.ptp(seen) <= 1e-14 * np.abs(seen).max():
            return None
        weights = self._score_weights(direction)
        scores = weights * self._residuals
        # Where events are few, either variance alone can be far too small.
        variance = max(self.study.sampling.null_variance(scores), float(weights**2 @ self._noise))
        return float(scores.sum() / np.sqrt(variance)) if variance > 0 else 0.0

    def _regress(self, candidates: Floats) -> tuple[Floats, Floats]:
        """The candidates' slopes, none negative, and the fitted outcomes, by Newton's method."""
        n = len(self.study)
        weights = self.study.weights
        u = self._treatment_residual
        control, treated = self.link(self.scores.means).T
        contrast = treated - control
        index = control + self._share_treated * contrast + u * contrast.mean()
        units = candidates.std(axis=0)
        design = np.column_stack([np.ones(n), u, u[:, None] * (candidates / units)])
        y = self.y
        scale = self.y.std() or 1.0
        n_steps = 1
        if not self.link.is_linear:
            # Half an event keeps the odds ratio finite where an arm has none.
            y = (n * self.y + 0.5) / (n + 1)
            scale = 1.0
            n_steps = _MOST_NEWTON_STEPS
        coefficients = np.zeros(design.shape[1])
        least = np.r_[-np.inf, -np.inf, np.zeros(len(units))]
        for _ in range(n_steps):
            fitted = self.link.inverse(index)
            gram = (design.T * weights * self.link.slope(fitted)) @ design
            root = np.linalg.cholesky(gram + 1e-9 * np.diag(np.diag(gram)))
            gradient = np.linalg.solve(root, (weights * (y - fitted) / scale) @ design)
            step = scale * lsq_linear(root.T, gradient, (least - coefficients, np.inf), "bvls").x
            length = np.abs(design @ step).max()
            if not self.link.is_linear:
                step /= max(1, length / _LONGEST_STEP)
            coefficients = coefficients + step
            index = index + design @ step
            if length < 1e-9:
                break
        return coefficients[2:].clip(0) / units, self.link.inverse(index)


def _stretch(candidates: Floats, slopes: Floats, n_estimates: int) -> float:
    """The estimates' total slope, less any part of it that the other candidates cancel."""
    centred = candidates - candidates.mean(axis=0)
    estimated = centred[:, :n_estimates] @ slopes[:n_estimates]
    if not estimated.any():
        return 0.0
    remaining = (centred @ slopes) @ estimated / (estimated @ estimated)
    return float(slopes[:n_estimates].sum() * min(remaining, 1))
