"""Who has no counterparts in an arm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.study import Study
from cmcstats.functions import Predictor
from cmcstats.learners.crossfit import HeldOutFit, predict_in_chunks
from cmcstats.nuisance.propensity import least_chance
from cmcstats.rounding import public_range

# A part of a covariate that one arm never reaches is a gap if chance is this unlikely a cause.
_FALSE_ALARM = 1e-5
# Propensities under 0.05 are flagged, or those under a fifth of a rare arm's share.
_FLAGGING = 0.05, 5
# In multiples of that limit. Where nobody in the fit comes this near it, new people will not.
_NEAR = 4
# An arm's range is rounded to a tenth of this share of everyone's.
_FINENESS = 0.1


def least_supported(share: float) -> float:
    """The chance under which a person is flagged, where the usual chance is that `share`."""
    return least_chance(share, *_FLAGGING)


@dataclass(frozen=True)
class ArmOverlap:
    """Where one arm has outcomes: from its `least` propensity, and in any column with a gap.

    `absent_levels` has, for a category, its columns and the levels that the arm lacks.
    """

    least: float
    ranges: dict[int, tuple[float, float]]
    absent_levels: dict[str, tuple[Ints, Floats]]

    @classmethod
    def of(cls, study: Study, arm: int, categories: dict[str, Ints]) -> "ArmOverlap":
        """A category's reference level has no column of its own, so ranges alone would miss it."""
        rows = study.arms[arm]
        gap = _least_gap(study, arm)
        ranges = {column: _range(values, rows, gap) for column, values in enumerate(study.x.T)}
        absent_levels = {}
        for name, columns in categories.items():
            levels, places = np.unique(_levels(study.x, columns), return_inverse=True)
            is_absent = (np.bincount(places, rows) == 0) & (np.bincount(places) > gap)
            if is_absent.any():
                absent_levels[name] = columns, levels[is_absent]
        narrowed = {column: ends for column, ends in ranges.items() if np.isfinite(ends).any()}
        return cls(least_supported(study.shares[arm]), narrowed, absent_levels)

    def flags(self, x: Floats, propensity: Floats) -> Mask:
        outside = propensity < self.least
        for column, (low, high) in self.ranges.items():
            outside |= (x[:, column] < low) | (x[:, column] > high)
        for columns, levels in self.absent_levels.values():
            outside |= np.isin(_levels(x, columns), levels)
        return outside

    def gaps(self, names: list[str]) -> list[str]:
        """The covariates with a gap, given the names of the columns."""
        named = {column for columns, _ in self.absent_levels.values() for column in columns}
        return [*self.absent_levels, *(names[c] for c in self.ranges if c not in named)]


@dataclass(frozen=True)
class Overlap:
    """Each arm's support. People with hardly a chance of being followed up in it are outside it.

    For a censored time, `short_follow_up` flags those who would not reach the horizon.
    """

    arms: list[ArmOverlap]
    least_followed: Floats
    followed_model: Predictor | None
    short_follow_up: Callable[[Floats, Floats], Mask] | None = None

    @classmethod
    def of(cls, study: Study, categories: dict[str, Ints], loss: HeldOutFit | None) -> "Overlap":
        arms = [ArmOverlap.of(study, arm, categories) for arm in range(study.n_arms)]
        shares = [study.seen[rows].mean() for rows in study.assigned]
        least = np.array([least_supported(share) for share in shares])
        if loss is None or (loss.held_out > _NEAR * least).all():
            return cls(arms, least, None)
        return cls(arms, least, loss.fit.final)

    def flags(self, x: Floats, propensity: Floats) -> Mask:
        """People x arms: who lacks counterparts, or could not be followed to the horizon."""
        return self.lacks_counterparts(x, propensity) | self.is_unfollowed(x, propensity)

    def is_unfollowed(self, x: Floats, propensity: Floats) -> Mask:
        if self.short_follow_up is None:
            return np.zeros(propensity.shape, dtype=bool)
        return self.short_follow_up(x, propensity)

    def lacks_counterparts(self, x: Floats, propensity: Floats) -> Mask:
        flags = np.column_stack([own.flags(x, propensity[:, a]) for a, own in enumerate(self.arms)])
        if self.followed_model is None:
            return flags
        return flags | (predict_in_chunks(self.followed_model, x) < self.least_followed)

    def gaps(self, names: list[str]) -> list[str]:
        return list(dict.fromkeys(name for arm in self.arms for name in arm.gaps(names)))


def _least_gap(study: Study, arm: int) -> float:
    """The most rows that chance could put where an arm has nobody."""
    share = study.arms[arm].mean()
    alpha = _FALSE_ALARM / max(study.x.shape[1], 1)
    return np.log(alpha) / np.log(1 - share) * len(study) / study.sampling.n_units


def _range(values: Floats, rows: Mask, gap: float) -> tuple[float, float]:
    values = np.ascontiguousarray(values)
    span = np.fmax.reduce(values) - np.fmin.reduce(values)
    low, high = public_range(values[rows], span * _FINENESS)
    has_low = np.count_nonzero(values < low) > gap
    has_high = np.count_nonzero(values > high) > gap
    return low if has_low else -np.inf, high if has_high else np.inf


def _levels(x: Floats, columns: Ints) -> Floats:
    """One number for each level of a category, whatever its contrasts."""
    return (x[:, columns] @ np.arange(1, len(columns) + 1)).round(6)
