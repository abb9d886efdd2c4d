"""One effect for everyone: what it leaves unexplained, and the test of whether it varies.

With u = treatment - propensity, the outcome is a baseline plus u times the effect (Robinson, 1988).
So if the effect varies with t, then u * t predicts what a constant effect leaves unexplained.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from scipy.special import ndtr

from cmcstats.arrays import Floats, Ints, centre_within, normalised, weighted_mean, weighted_sd
from cmcstats.data.study import FIRST_PAIR, TREATED, Pair, Study
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION, Problem
from cmcstats.links import Link
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.outliers import rare_value_variance, without_outlier

SIGNIFICANT = 0.05
# The shares of the level for the columns, the meta-learner and the baseline. The three tests
# overlap, so these were set by simulation to give a size of 5%.
_SHARES = np.array([0.6, 0.6, 0.35])
_MOST_NEWTON_STEPS = 50
# In log odds. A longer Newton step can overshoot.
_LONGEST_STEP = 2.0


@dataclass(frozen=True)
class Variation:
    """`pvalue` tests a constant effect. If it `is_shared`, everyone is given exactly that.

    Predictions that are not `calibrated` differ by noise too.
    """

    pvalue: float
    is_shared: bool
    calibrated: bool

    @property
    def found(self) -> bool:
        return self.pvalue < SIGNIFICANT


@dataclass(frozen=True)
class ConstantEffect:
    """One effect for everyone, on top of held-out arm means, on the scale of `link`.

    `scores` are of those `rows` of `everyone` that have an outcome in one of two arms. The methods
    take and give values for everyone. An effect that `is_additive` is in the outcome's own units.
    """

    scores: RobustScores
    link: Link
    everyone: Study
    rows: Any
    is_additive: bool

    @classmethod
    def of(
        cls, scores: RobustScores, link: Link, pair: Pair = FIRST_PAIR, *, is_additive: bool = False
    ) -> "ConstantEffect":
        scores = scores.between(pair)
        everyone = scores.study
        if everyone.seen.all():
            return cls(scores, link, everyone, slice(None), is_additive)
        seen = scores.take(everyone.seen)
        among = RobustScores(seen.study, seen.means, normalised(seen.chances))
        return cls(among, link, everyone, everyone.seen, is_additive)

    @property
    def study(self) -> Study:
        return self.scores.study

    @property
    def has_noise(self) -> bool:
        """Whether the shared effect leaves anything to explain."""
        return bool(np.abs(self._residuals).max() > 1e-9 * np.ptp(self.y) > 0)

    @property
    def unit(self) -> float:
        """A large effect: the residuals' spread for a measurement, and 1 on another scale."""
        if self.is_additive:
            return weighted_sd(self._residuals, self.study.weights)
        return 1.0

    def for_everyone(self, variation: Floats | None = None) -> tuple[Floats, Floats]:
        """Each person's score for their own effect, and its precision. Both are 0 for the lost.

        They are taken at one effect for all, plus any `variation`.
        """
        u = self._treatment_residual
        fitted = self._fitted if variation is None else self._fit(u * variation[self.rows])
        scores, precision = np.zeros((2, len(self.everyone)))
        scores[self.rows] = self.study.weights * u * (self.y - fitted)
        precision[self.rows] = self.study.weights * u**2 * self.link.slope(fitted)
        return scores, precision

    def pvalue(self, learned: Floats, folds: Ints, x: Floats, baseline: Floats) -> float:
        """Test for variation along held-out `learned` effects, a column of `x` or the baseline."""
        pvalues = np.sort([2 * ndtr(-abs(z)) for z in map(self.statistic, x.T) if z is not None])
        if not len(pvalues):
            return 1.0
        by_column = (pvalues * len(pvalues) / np.arange(1, len(pvalues) + 1)).min()  # Simes.
        tests = np.array([by_column, np.nan, np.nan])
        if (centred := self._within_folds(learned, folds)) is not None:
            tests[1] = ndtr(-(self.statistic(centred) or 0) / CROSS_FIT_INFLATION)
        if (centred := self._within_folds(baseline, folds)) is not None:
            # By rank, lest the few people with the highest risks, who are the noisiest, decide it.
            tests[2] = 2 * ndtr(-abs(self.statistic(scipy.stats.rankdata(centred)) or 0))
        # A test that cannot be made leaves the others more, but never over the whole level.
        shares = _SHARES * _SHARES.sum() / _SHARES[~np.isnan(tests)].sum()
        return float(min(np.nanmin(tests / shares.clip(max=1)), 1))

    def statistic(self, direction: Floats) -> float | None:
        """The score test's z for an effect that rises along `direction`, if that varies."""
        direction = direction[self.rows]
        seen = ~np.isnan(direction)
        known = direction[seen]
        if not len(known) or np.ptp(known) <= 1e-14 * np.abs(known).max():
            return None
        centred = np.where(seen, direction - weighted_mean(known, self._precision[seen]), 0)
        weights = self.study.weights * self._treatment_residual * centred
        scores = weights * self._residuals
        # Where events are few, either variance alone can be far too small.
        variance = max(self.study.sampling.null_variance(scores), float(weights**2 @ self._noise))
        return float(scores.sum() / np.sqrt(variance)) if variance > 0 else 0.0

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
        return self._fit(0.0)

    @property
    def _start(self) -> Floats:
        """Each person's mean on the link's scale, under the arms' mean difference."""
        control, treated = self.link(self.scores.means).T
        contrast = treated - control
        return control + self._share_treated * contrast + self._treatment_residual * contrast.mean()

    def _fit(self, offset: Floats | float) -> Floats:
        """The outcomes that a level, one effect and an `offset` give, by Newton's method."""
        n = len(self.study)
        weights = self.study.weights
        u = self._treatment_residual
        index = self._start + offset
        design = np.column_stack([np.ones(n), u])
        # Half an event keeps the odds ratio finite where an arm has none.
        y = self.y if self.link.is_linear else (n * self.y + 0.5) / (n + 1)
        for _ in range(_MOST_NEWTON_STEPS):
            fitted = self.link.inverse(index)
            gram = (design.T * weights * self.link.slope(fitted)) @ design
            gradient = (weights * (y - fitted)) @ design
            step = design @ np.linalg.solve(gram + 1e-9 * np.diag(np.diag(gram)), gradient)
            length = np.abs(step).max()
            if self.link.is_linear or length < 1e-9:
                return self.link.inverse(index + step)
            index = index + step / max(1, length / _LONGEST_STEP)
        return self.link.inverse(index)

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

    def _within_folds(self, index: Floats, folds: Ints) -> Floats | None:
        """A held-out `index` without its fold models' different averages, if it still varies."""
        centred = centre_within(index, folds, self.everyone.weights)
        varies = centred.std() > 1e-9 * (self.y.std() if self.link.is_linear else 1)
        return centred if varies else None
