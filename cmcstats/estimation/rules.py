"""Rules for choosing an arm, valued by the doubly robust scores of people whom they never saw."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints
from cmcstats.data.study import CONTROL, TREATED, against_control
from cmcstats.data.support import Support
from cmcstats.estimation.averages import average_effect, pooled_mean
from cmcstats.estimation.estimates import Estimate
from cmcstats.estimation.grouping import rank_ranges
from cmcstats.nuisance.scores.doubly_robust import PooledScores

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


def without_own_fold(effects: Floats, scores: PooledScores, folds: Ints) -> Floats:
    """The `effects`, (people, arms), with each fold's centre taken from the other folds.

    Even held-out effects share a centre that was fitted to everyone.
    """
    weights = scores.study.weights
    gaps = against_control(scores.balanced) - effects
    level = np.average(gaps, axis=0, weights=weights)
    honest = effects.copy()
    for fold in np.unique(folds):
        others = folds != fold
        honest[~others] += np.average(gaps[others], axis=0, weights=weights[others]) - level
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
