"""A few numbers that move a fitted model, and what they do to each of its parts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.effects.indices import Indexer
from cmcstats.functions import Affine, Transformed
from cmcstats.heads.cells.tables import GridTables, Recalibrated
from cmcstats.heads.hazard.risk_curves import RiskCurves
from cmcstats.heads.location_scale.location import Location
from cmcstats.heads.location_scale.noise import Spread
from cmcstats.model.traversal import rebuilt


@dataclass(frozen=True)
class Recalibration:
    """`shifts` has an entry for every arm of the head, on its own scale.

    `baseline` and `variation` multiply those indices, and `spread` the outcomes' spread. For a
    censored time, `timing` multiplies the power that makes the risk come later.
    """

    shifts: Floats
    baseline: float = 1.0
    variation: float = 1.0
    timing: float = 1.0
    spread: float = 1.0

    def of_parts(self, root: Any) -> Any:
        """A head, a system or a forecaster, moved. Its indices are left to `of_indexer`."""
        return rebuilt(root, self._moved)

    def of_indices(self, indices: Floats) -> Floats:
        """People's, as a head takes them. Those of a competing event stay as they are."""
        is_by_cause = indices.ndim > 2
        factors = np.ones(indices.shape[1:])
        n_others = len(self.shifts) - 1
        own = self._factors(indices.shape[-1] - n_others, has_timing=is_by_cause)
        factors[0 if is_by_cause else ...] = np.r_[own[0], np.ones(n_others), own[1:]]
        return indices * factors

    def of_indexer(self, indexer: Indexer, n_columns: int, variation_sd: float) -> Indexer:
        """It has `n_columns`. The doubt about `variation` adds to each person's standard error."""
        n_others = len(self.shifts) - 1
        n_indices = n_columns - indexer.n_std_errs
        width = n_indices // (indexer.n_causes or 1)
        factors = np.ones(n_columns)
        factors[:width] = self._factors(width, has_timing=indexer.n_causes is not None)
        factors[n_indices:] = max(abs(self.variation), 1)
        doubt = variation_sd * np.eye(n_columns)[:, 1 : 1 + n_others]
        function = Transformed(indexer.function, (Affine(np.hstack([np.diag(factors), doubt])),))
        return replace(indexer, function=function, n_std_errs=indexer.n_std_errs + n_others)

    def _factors(self, width: int, *, has_timing: bool) -> Floats:
        """For the baseline, each arm's variation, its spread or timing, and any other indices."""
        n_others = len(self.shifts) - 1
        factors = np.full(width, self.baseline)
        factors[1 : 1 + n_others] = self.variation
        factors[1 + n_others : 1 + 2 * n_others] = self.variation if has_timing else 1
        return factors

    def _moved(self, part: Any) -> Any:
        match part:
            case Location():
                return replace(part, intercepts=part.intercepts + self.shifts)
            case RiskCurves():
                shifts = part.shifts + self.shifts[list(part.codes)]
                powers = self.timing * np.array(part.powers)
                return replace(part, shifts=tuple(shifts), powers=tuple(powers))
            case GridTables(final=Recalibrated() as final):
                shifts = part.shifts / self.spread + self.shifts[list(part.codes)]
                final = replace(final, observed=final.observed / self.spread)
                return replace(part, final=final, shifts=shifts)
            case Spread():
                return replace(part, unit=part.unit * self.spread)
        return part
