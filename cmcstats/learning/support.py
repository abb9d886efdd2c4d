"""Who has no counterparts in the other arm."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.inputs.study import Study
from cmcstats.learning.propensity import propensity_limits

# A part of a covariate that one arm never reaches is a gap if chance is this unlikely a cause.
_GAP_CHANCE = 1e-5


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
            counts = [np.bincount(places[study.arm(arm)], None, len(levels)) for arm in (0, 1)]
            lone = [(counts[arm] == 0) & (counts[1 - arm] > gaps[arm]) for arm in (0, 1)]
            if len(found := levels[lone[0] | lone[1]]):
                lone_levels[name] = columns, found
        narrowed = {column: ends for column, ends in ranges.items() if np.isfinite(ends).any()}
        return cls(propensity_limits(study, 0.05, 5), narrowed, lone_levels)

    def flags(self, x: Floats, propensity: Floats) -> Mask:
        outside = (propensity < self.limits[0]) | (propensity > self.limits[1])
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
    n_units = len(study) if study.clusters is None else len(np.unique(study.clusters))
    share, chance = study.treated.mean(), _GAP_CHANCE / max(study.x.shape[1], 1)
    return np.log(chance) / np.log([share, 1 - share]) * len(study) / n_units


def _range(study: Study, values: Floats, gaps: Floats) -> tuple[float, float]:
    ends = [-np.inf, np.inf]
    for arm in (0, 1):
        seen = values[study.arm(arm) & ~np.isnan(values)]
        for side, sign in enumerate((-1, 1)):
            edge = np.max(sign * seen, initial=-np.inf)
            if (sign * values > edge).sum() > gaps[arm]:
                ends[side] = sign * min(edge, sign * ends[side])
    return ends[0], ends[1]


def _levels(x: Floats, columns: Ints) -> Floats:
    """One number for each level of a category, whatever its contrasts."""
    return (x[:, columns] @ np.arange(1, len(columns) + 1)).round(6)
