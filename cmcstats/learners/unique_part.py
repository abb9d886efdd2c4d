"""The part of a model's prediction that one covariate gives, and the others could not."""

from collections.abc import Callable, Iterable

import numpy as np

from cmcstats.arrays import Floats, Ints
from cmcstats.learners.scaling import Scaler

# The regression takes the other columns' squares too, if there are this many people for each.
_PEOPLE_PER_SQUARE = 20


def unique_parts(
    predict: Callable[[Floats], Floats], x: Floats, sample: Floats, blocks: Iterable[Ints]
) -> Floats:
    """f(x) less its mean given the columns outside each block, as (people in `x`, blocks).

    With a block held fixed, f depends on the others alone. So only what the block adds to that
    needs a regression on them, which is fitted to the `sample`.
    """
    scaler = Scaler.standard(sample)
    both = np.vstack([x, sample])
    n_people = len(x)
    full = predict(both)
    standardised = scaler(both)
    parts = []
    is_curved = len(sample) >= _PEOPLE_PER_SQUARE * x.shape[1]
    terms = np.hstack([standardised, standardised**2 * is_curved, np.ones((len(both), 1))])
    gram = terms[n_people:].T @ terms[n_people:]
    for block in blocks:
        fixed = both.copy()
        fixed[:, block] = scaler.fill[block]
        added = full - predict(fixed)
        slopes = np.zeros(len(gram))
        others = np.delete(np.arange(len(gram)), np.r_[block, block + x.shape[1]])
        system = gram[np.ix_(others, others)] + 1e-6 * np.eye(len(others))
        slopes[others] = np.linalg.solve(system, (added[n_people:] @ terms[n_people:])[others])
        parts.append(added[:n_people] - terms[:n_people] @ slopes)
    return np.column_stack(parts)
