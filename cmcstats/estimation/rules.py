"""Rules for choosing an arm, valued by the doubly robust scores of people whom they never saw."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.study import CONTROL, TREATED, against_control
from cmcstats.data.support import Support
from cmcstats.estimation.averages import average_effect, pooled_mean
from cmcstats.estimation.estimates import Estimate
from cmcstats.estimation.grouping import rank_ranges
from cmcstats.nuisance.scores.doubly_robust import PooledScores

# A slope that one fold changes by more than this is too unsure to take from the others.
_SLOPE_LIMITS = 0.0, 2.0
_SHARES = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Goal:
    """`sign` is 1 if higher outcomes are better. Any arm but the control costs the `threshold`."""

    sign: int
    threshold: float

    def gains(self, by_arm: Floats) -> Floats:
        """Each arm's gain over the control, net of the threshold, as (people, arms).

        `by_arm` has the same shape, and holds expected outcomes, effects or scores.
        """
        costs = self.threshold * (np.arange(by_arm.shape[1]) != CONTROL)
        return self.sign * against_control(by_arm) - costs

    def gain_support(self, scores: PooledScores) -> Support:
        most = scores.study.outcome.support.differences.high + abs(self.threshold)
        return Support(-most, most)

    def pick(self, effects: Floats) -> Ints:
        """The code of the arm with the largest gain, for each person."""
        return self.gains(effects).argmax(axis=1)


def without_own_fold(effects: Floats, scores: PooledScores, folds: Ints, varies: Mask) -> Floats:
    """The `effects`, (people, arms), with each fold's centre and slope taken from the others.

    Even held-out effects share a centre and a slope that were fitted to everyone. The slope changes
    only for the arms whose effect `varies`.
    """
    weights = scores.study.weights
    observed = against_control(scores.balanced)
    centres = np.average(effects, axis=0, weights=weights)
    spread = effects - centres
    honest = effects.copy()

    def line(rows: Mask) -> tuple[Floats, Floats]:
        """How far the scores lie above the effects, and their slope on them."""
        own = weights[rows] / weights[rows].sum()
        x = spread[rows] - own @ spread[rows]
        slope = own @ (x * observed[rows]) / (own @ x**2).clip(1e-300)
        return own @ (observed - effects)[rows], slope

    level, slope = line(np.full(len(folds), True))
    for fold in np.unique(folds):
        in_fold = folds == fold
        other_level, other_slope = line(~in_fold)
        ratio = np.divide(other_slope, slope, out=np.ones(len(slope)), where=varies & (slope > 0))
        stretch = ratio.clip(*_SLOPE_LIMITS) - 1
        honest[in_fold] += other_level - level + stretch * spread[in_fold]
    return honest


def value_of(scores: PooledScores, picks: Ints) -> Estimate:
    """The mean outcome if each person got the arm picked for them."""
    if not np.ptp(picks):
        arm = int(picks[0])
        # Any second arm will do, since only the first one's mean is read.
        other = TREATED if arm == CONTROL else CONTROL
        return average_effect(scores.between((arm, other))).means[CONTROL]
    return pooled_mean(scores, (_picked(each.balanced, picks) for each in scores.repeats))


def gain_over(scores: PooledScores, goal: Goal, picks: Ints, arm: int) -> Estimate:
    """The mean gain from giving people their `picks`, over giving everyone one `arm`."""
    if np.ptp(picks):
        gains = (goal.gains(each.balanced) for each in scores.repeats)
        gain = pooled_mean(scores, (_picked(each, picks) - each[:, arm] for each in gains))
        return gain.within(goal.gain_support(scores))
    picked = int(picks[0])
    if picked == arm:
        return Estimate(0.0, 0.0)
    effect = average_effect(scores.between((arm, picked))).difference
    cost = goal.threshold * ((picked != CONTROL) - (arm != CONTROL))
    gain = Estimate(goal.sign * effect.value - cost, effect.std_err, effect.df)
    return gain.within(goal.gain_support(scores))


def gain_curve(scores: PooledScores, goal: Goal, effects: Floats) -> dict[float, Estimate]:
    """By the share treated, the gain over treating nobody if those who gain most come first."""
    expected = goal.gains(effects)[:, 1:]
    picks = 1 + expected.argmax(axis=1)
    start, end = rank_ranges(expected.max(axis=1), scores.study.weights)
    gains = [_picked(goal.gains(each.balanced), picks) for each in scores.repeats]

    def at(share: float) -> Estimate:
        treated = ((share - start) / (end - start).clip(1e-300)).clip(0, 1)
        gain = pooled_mean(scores, (treated * each for each in gains))
        return gain.within(goal.gain_support(scores))

    return {share: at(share) for share in _SHARES}


def _picked(by_arm: Floats, picks: Ints) -> Floats:
    return by_arm[np.arange(len(picks)), picks]
