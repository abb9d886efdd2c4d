"""A cost's or a count's distribution at any dose, from the ordered probit that serves arms."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from cmcstats.arrays import Floats, Ints, effective_size
from cmcstats.distributions.on_grid import OnGrid
from cmcstats.heads.cells.tables import with_ends
from cmcstats.regressions.cell_model import CellModel, CellProblem, Form
from cmcstats.regressions.grid import Grid

_LEVELS = np.linspace(0.002, 0.998, 41)


@dataclass(frozen=True)
class DoseCells:
    """The model's first index is the normal score of the head's mean, among the `usual` ones."""

    grid: Grid
    usual: Floats
    model: CellModel
    n_scores: float

    @classmethod
    def fit(
        cls, grid: Grid, means: Floats, others: Floats, y: Floats, weights: Floats
    ) -> "DoseCells":
        """From held-out `means`, and any `others` indices on the scale of a standard deviation."""
        usual = np.quantile(means, _LEVELS)
        indices = _indices(usual, means, others)
        size = effective_size(weights)
        weights = weights * size / weights.sum()
        arm = _one_arm(len(y))
        form = replace(Form.of(len(grid), indices, arm, weights, 1), hurdles=grid.hurdles)
        model, _ = CellProblem(indices, arm, grid.cells(y), weights, 1).fit(form)
        return cls(grid, usual, model, size)

    def distribution(self, means: Floats, others: Floats) -> OnGrid:
        indices = _indices(self.usual, means, others)

        def cumulative(rows: slice) -> Floats:
            own = indices[rows]
            return with_ends(self.model.cumulative(own, _one_arm(len(own))))

        return OnGrid(self.grid, cumulative, len(means), self.n_scores)


def _indices(usual: Floats, means: Floats, others: Floats) -> Floats:
    return np.column_stack([np.interp(means, usual, ndtri(_LEVELS)), others])


def _one_arm(n_people: int) -> Ints:
    return np.zeros(n_people, int)
