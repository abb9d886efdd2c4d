"""What a cell model misses, on each person's own normal scale (Gourieroux et al., 1987)."""

import numpy as np
from scipy.special import ndtri

from cmcstats.arrays import Floats, Ints
from cmcstats.effects.residuals import Residuals
from cmcstats.learners.crossfit import chunks
from cmcstats.regressions.cell_model import CellModel
from cmcstats.regressions.grid import normal_density
from cmcstats.regressions.ordinal import between

# Someone who is sure of one value says little, and dividing by less would only add noise.
_LEAST_INFORMATION = 0.1
_FARTHEST = 8


def cell_residuals(
    model: CellModel, indices: Floats, arm: Ints, cells: Ints
) -> tuple[Residuals, Floats]:
    """The scores for each person's location, and those for the log of their spread."""
    parts = [_scores(model, indices[r], arm[r], cells[r]) for r in chunks(len(cells))]
    shift, spread, information = map(np.concatenate, zip(*parts, strict=True))
    return Residuals(shift, information), spread


def _scores(model: CellModel, indices: Floats, arm: Ints, cells: Ints) -> list[Floats]:
    shift = np.zeros(len(arm))
    spread = np.zeros(len(arm))
    information = []
    for each in range(model.form.n_arms):
        inner = ndtri(model.cumulative(indices, np.full(len(arm), each)))
        edges = np.insert(inner, [0, inner.shape[1]], [-np.inf, np.inf], axis=1)
        edges = edges.clip(-_FARTHEST, _FARTHEST)
        density = normal_density(edges)
        chances = between(edges[:, :-1], edges[:, 1:]).clip(1e-12)
        shifts = -np.diff(density) / chances
        rows = np.flatnonzero(arm == each)
        shift[rows] = shifts[rows, cells[rows]]
        spread[rows] = (-np.diff(edges * density) / chances)[rows, cells[rows]] / 2
        information.append((chances * shifts**2).sum(axis=1).clip(_LEAST_INFORMATION))
    return [shift, spread, np.column_stack(information)]
