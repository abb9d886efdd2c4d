"""Make the functions for new people small, and free of anyone's own value.

It is done for every prediction, and not only for a file, so that the two give the same numbers.
"""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.data.read.codes import ValueRange
from cmcstats.effects.effect_step import EffectPosterior
from cmcstats.functions import Mean, Repeated
from cmcstats.learners.members.additive import Basis, Regression
from cmcstats.learners.members.tree_arrays import Trees
from cmcstats.model.traversal import contents, parts_within, rebuilt
from cmcstats.rounding import apart, outwards, to_digits, to_step

Part = TypeVar("Part")

# For a model's functions. With its tables, a file then stays under 3 MB.
_MOST_BYTES = 2_300_000
# About what a number takes in a file, in these fields. Any other takes its full digits.
_BYTES = {"landmarks": 5, "leaves": 5, "path": 10, "slopes": 12, "thresholds": 10, "knots": 7}
# With this many people, a single fold's model is nearly as good as the mean of several.
_PLENTY = 10_000
_DIGITS = 6
# A knot moves by under half of one over this, as a share of the way to the next.
_FINENESS = 20


def thinned(forecasters: Part, n_people: int) -> Part:
    """With as many of the repeats' models as fit in a file, and failing that of the folds'."""
    for kind, least in (Repeated, 1), (Mean, 1 if n_people > _PLENTY else 2):
        most = _most(forecasters, kind)
        while most > least and (size := _size(forecasters)) > _MOST_BYTES:
            most = max(most * _MOST_BYTES // size, least)
            forecasters = rebuilt(forecasters, partial(_first_models, kind, most))
    return forecasters


def rounded(model: Part) -> Part:
    return rebuilt(model, _rounded)


def _size(root: Any) -> int:
    """About the bytes that its arrays take in a file."""
    return sum(
        value.size * _BYTES.get(name, 20 if value.dtype.kind == "f" else 4)
        for part in parts_within(root)
        for name, value in contents(part).items()
        if isinstance(value, np.ndarray)
    )


def _most(root: Any, kind: type[Mean]) -> int:
    return max((len(part.models) for part in parts_within(root) if type(part) is kind), default=1)


def _first_models(kind: type[Mean], n_kept: int, part: Any) -> Any:
    return replace(part, models=part.models[:n_kept]) if type(part) is kind else part


def _rounded(part: Any) -> Any:
    match part:
        case Regression(index_range=(least, most)):
            steps = np.where(most > least, most - least, 1) / 10
            ends = to_step(least, steps, np.floor), to_step(most, steps, np.ceil)
            return replace(part, path=to_digits(part.path, _DIGITS), index_range=ends)
        case EffectPosterior():
            slopes = to_digits(part.slopes, _DIGITS)
            return replace(part, slopes=slopes, centre=part.centre.round(3))
        case Trees():
            return replace(part, leaves=to_digits(part.leaves, _DIGITS))
        case Basis():
            return replace(part, knots=_rounded_knots(part))
        case ValueRange():
            low, high = outwards(part.low, part.high)
            tenth = float(to_step(part.tenth, (high - low) / 100 or 1))
            step = float(to_digits(part.step, 1))
            return replace(part, low=low, tenth=max(tenth, low), high=high, step=step)
    return part


def _rounded_knots(basis: Basis) -> Floats:
    """Each knot was someone's value, in standard deviations."""
    knots = basis.knots.round(2)
    for column in np.unique(basis.bent):
        if (own := basis.bent == column).sum() > 1:
            knots[own] = apart(basis.knots[own], _FINENESS)
    # A knot's sign says which way its bend opens.
    return np.where(basis.knots < 0, np.minimum(knots, -1e-9), knots)
