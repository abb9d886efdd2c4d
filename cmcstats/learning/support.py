"""Who has no counterparts in the other arm."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.inputs.study import TREATED, Study
from cmcstats.learning.propensity import propensity_limits

# A part of a covariate that one arm never reaches is a gap if chance is this unlikely a cause.
_FALSE_ALARM = 1e-5
# Propensities under 0.05 are flagged, or those under a fifth of a rare arm's share.
_FLAGGING = 0.05, 5


@dataclass(frozen=True)
class Support:
    """Where both arms have people: a range of propensities, and of any column with a gap.

    `lone_levels` has, for a category, its columns and the levels that only one arm has.
    """

    limits: tuple[float, float]
    ranges: dict[int, tuple[float, float]]
    lone_levels: dict[str, tuple[Ints, Floats]]

    @classmethod
    def of(cls, study: Study, categories: dict[str, Ints]) -> "Support":
        """A category's reference level has no column of its own, so ranges alone would miss it."""
        gaps = _least_gaps(study)
        ranges = {column: _range(study, values, gaps) for column, values in enumerate(study.x.T)}
        lone_levels = {}
        for name, columns in categories.items():
            levels, places = np.unique(_levels(study.x, columns), return_inverse=True)
            counts = np.array([np.bincount(places[rows], None, len(levels)) for rows in study.arms])
            is_lone = (counts == 0) & (counts.sum(axis=0) > gaps[:, None])
            if len(found := levels[is_lone.any(axis=0)]):
                lone_levels[name] = columns, found
        narrowed = {column: ends for column, ends in ranges.items() if np.isfinite(ends).any()}
        return cls(propensity_limits(study, *_FLAGGING), narrowed, lone_levels)

    def flags(self, x: Floats, propensity: Floats) -> Mask:
        treated = propensity[:, TREATED]
        outside = (treated < self.limits[0]) | (treated > self.limits[1])
        for column, (low, high) in self.ranges.items():
            outside |= (x[:, column] < low) | (x[:, column] > high)
        for columns, levels in self.lone_levels.values():
            outside |= np.isin(_levels(x, columns), levels)
        return outside

    def gaps(self, names: list[str]) -> list[str]:
        """The covariates with a gap, given the names of the columns."""
        named = {column for columns, _ in self.lone_levels.values() for column in columns}
        return [*self.lone_levels, *(names[c] for c in self.ranges if c not in named)]


def _least_gaps(study: Study) -> Floats:
    """For each arm, the most rows that chance could put where that arm has nobody."""
    shares, alpha = np.bincount(study.arm) / len(study), _FALSE_ALARM / max(study.x.shape[1], 1)
    return np.log(alpha) / np.log(1 - shares) * len(study) / study.sampling.n_units


def _range(study: Study, values: Floats, gaps: Floats) -> tuple[float, float]:
    ends = [-np.inf, np.inf]
    for arm in range(study.n_arms):
        seen = values[study.arms[arm] & ~np.isnan(values)]
        for side, sign in enumerate((-1, 1)):
            edge = np.max(sign * seen, initial=-np.inf)
            if (sign * values > edge).sum() > gaps[arm]:
                ends[side] = sign * min(edge, sign * ends[side])
    return ends[0], ends[1]


def _levels(x: Floats, columns: Ints) -> Floats:
    """One number for each level of a category, whatever its contrasts."""
    return (x[:, columns] @ np.arange(1, len(columns) + 1)).round(6)
