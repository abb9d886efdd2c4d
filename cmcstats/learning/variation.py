"""Do held-out data support any variation in the effect, and how much of a model's?

With u = treatment - propensity, the outcome is a baseline plus u times the effect (Robinson, 1988).
So if the effect varies with t, then u * t predicts what a constant effect leaves unexplained.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import lsq_linear
from scipy.special import ndtr

from cmcstats.arrays import (
    Floats,
    Ints,
    by_unit,
    centre_within,
    unseen_variance,
    weighted_mean,
    weighted_sd,
    without_wild_value,
)
from cmcstats.inputs.study import Study
from cmcstats.learning.arms import link, unlink
from cmcstats.learning.crossfit import Problem

SIGNIFICANT = 0.05
# Each pair of people meets twice, once in each role, which can double a slope's variance.
CROSS_FIT_INFLATION = 2**0.5
# Bonferroni's 2 would halve the size: the two tests overlap, and the model's is cautious.
_TWO_TESTS = 1.25
_MOST_SLOPE = 1.2
_MOST_STEPS = 50
_LONGEST_STEP = 2.0


@dataclass(frozen=True)
class Variation:
    """`pvalue` tests a constant effect. `found` says that the predictions have real variation.

    Effects that are `calibrated` have no other.
    """

    pvalue: float
    found: bool
    calibrated: bool


@dataclass(frozen=True)
class ConstantEffect:
    """One effect for everyone, on top of held-out arm `means`: an odds ratio if `relative`."""

    study: Study
    means: Floats
    propensity: Floats
    relative: bool = False

    def pvalue(self, predicted: Floats, folds: Ints, x: Floats) -> float:
        """Test against variation along held-out `predicted` effects, or along any column of `x`."""
        by_column = [self._statistic(column) for column in x.T]
        pvalues = np.sort([2 * ndtr(-abs(z)) for z in by_column if z is not None])
        if not len(pvalues):
            return 1.0
        simes = (pvalues * len(pvalues) / np.arange(1, len(pvalues) + 1)).min()
        # The fold models' different averages are no variation between people.
        centred = centre_within(predicted, folds, self.study.row_weights)
        if not self._varies(centred):
            return float(simes)
        along_model = ndtr(-(self._statistic(centred) or 0) / CROSS_FIT_INFLATION)
        return float(min(_TWO_TESTS * min(simes, along_model), 1))

    def slopes(self, candidates: Floats) -> Floats:
        """How much of each column of held-out effects to keep: less where the evidence is weak."""
        slopes = np.zeros(candidates.shape[1])
        usable = [self._varies(column) for column in candidates.T]
        slopes[usable], fitted = self._regress(candidates[:, usable])
        if slopes.any():
            pull = self._pull(candidates @ slopes)
            signal = (pull @ self._residuals) ** 2
            errors = by_unit(pull * (self.y - fitted), self.study.clusters) * CROSS_FIT_INFLATION
            slopes *= signal / (signal + errors @ errors)
        return slopes / max(1, slopes.sum() / _MOST_SLOPE)

    def leftover(self, x: Floats) -> Problem:
        """The R-learner's regression (Nie and Wager, 2021), for what the constant misses."""
        target = self._residuals / (self._surprise * self._sensitivity(self._fitted))
        return replace(Problem.of(self.study, x, target), weights=self._precision)

    @cached_property
    def y(self) -> Floats:
        """One wild outcome must not move everyone's prediction. It still counts in the averages."""
        return without_wild_value(self.study.y)

    @cached_property
    def _surprise(self) -> Floats:
        return self.study.treated - self._share_treated

    @cached_property
    def _share_treated(self) -> Floats:
        """The treated arm's share of the information on a person's baseline.

        With the plain propensity, an error in the baseline would look like a varying odds ratio.
        """
        control, treated = link(self.means, self.relative).T
        contrast, e = treated - control, self.propensity
        control = control + e * (contrast - contrast.mean())
        fitted = unlink(np.array([control, control + contrast.mean()]), self.relative)
        if_control, if_treated = map(self._sensitivity, fitted)
        return e * if_treated / (e * if_treated + (1 - e) * if_control)

    @cached_property
    def _fitted(self) -> Floats:
        return self._regress(np.empty((len(self.study), 0)))[1]

    @cached_property
    def _residuals(self) -> Floats:
        return self.y - self._fitted

    @cached_property
    def _precision(self) -> Floats:
        return self.study.row_weights * self._surprise**2 * self._sensitivity(self._fitted)

    @cached_property
    def _noise(self) -> Floats:
        """Each person's variance as the model has it."""
        if self.study.binary:
            return (self._fitted * (1 - self._fitted)).clip(0)
        left, weights = self._residuals, self._precision
        arms = [
            weighted_sd(left[rows], weights[rows]) ** 2 + unseen_variance(left, weights, rows)
            for rows in map(self.study.arm, (0, 1))
        ]
        return np.where(self.study.treated, arms[1], arms[0])

    def _sensitivity(self, fitted: Floats) -> Floats:
        return (fitted * (1 - fitted)).clip(1e-9) if self.relative else np.ones(len(fitted))

    def _varies(self, effects: Floats) -> bool:
        return bool(effects.std() > 1e-9 * (1 if self.relative else self.y.std()))

    def _pull(self, direction: Floats) -> Floats:
        """Each residual's weight in the evidence for an effect that rises along `direction`."""
        seen = ~np.isnan(direction)
        centred = direction - weighted_mean(direction[seen], self._precision[seen])
        return self.study.row_weights * self._surprise * np.where(seen, centred, 0)

    def _statistic(self, direction: Floats) -> float | None:
        """The score test's z, if `direction` varies."""
        seen = direction[~np.isnan(direction)]
        if not len(seen) or np.ptp(seen) <= 1e-14 * np.abs(seen).max():
            return None
        pull = self._pull(direction)
        scores = by_unit(pull * self._residuals, self.study.clusters)
        # Where events are few, either variance alone can be far too small.
        variance = max(scores @ scores, pull**2 @ self._noise)
        return float(scores.sum() / np.sqrt(variance)) if variance > 0 else 0.0

    def _regress(self, candidates: Floats) -> tuple[Floats, Floats]:
        """The candidates' slopes, none negative, and the fitted outcomes, by Newton's method."""
        n, weights, u = len(self.study), self.study.row_weights, self._surprise
        control, treated = link(self.means, self.relative).T
        contrast = treated - control
        index = control + self._share_treated * contrast + u * contrast.mean()
        units = candidates.std(axis=0)
        design = np.column_stack([np.ones(n), u, u[:, None] * (candidates / units)])
        # Half an event keeps the odds ratio finite where an arm has none.
        y = (n * self.y + 0.5) / (n + 1) if self.relative else self.y
        scale = 1.0 if self.relative else y.std() or 1.0
        line, least = np.zeros(design.shape[1]), np.r_[-np.inf, -np.inf, np.zeros(len(units))]
        for _ in range(_MOST_STEPS if self.relative else 1):
            fitted = unlink(index, self.relative)
            gram = (design.T * weights * self._sensitivity(fitted)) @ design
            root = np.linalg.cholesky(gram + 1e-9 * np.diag(np.diag(gram)))
            gradient = np.linalg.solve(root, (weights * (y - fitted) / scale) @ design)
            step = scale * lsq_linear(root.T, gradient, (least - line, np.inf), "bvls").x
            length = np.abs(design @ step).max()
            if self.relative:
                step /= max(1, length / _LONGEST_STEP)
            line, index = line + step, index + design @ step
            if length < 1e-9:
                break
        return line[2:].clip(0) / units, unlink(index, self.relative)
