"""Which covariates and products enter the effect step, whose cost is the cube of their number.

A term that is left out would have had almost no chance. The meta-learner still speaks for it.
"""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, in_any, subsample
from cmcstats.effects.variation import ConstantEffect
from cmcstats.learners.members.additive import REACH
from cmcstats.learners.scaling import Scaler, round_off
from cmcstats.sizes import LARGEST_SAMPLE, ROUGH_SAMPLE

_MOST_STRAIGHT = 60
_MOST_TOGETHER = 40
_MOST_BENT = 20
_MOST_STEPPED = 2
_MOST_PAIRED = 20
_MOST_PRODUCTS = 8


@dataclass(frozen=True)
class Screened:
    """Some `columns` of the `n_covariates`, of which the user named the first `n_named`.

    `together`, `bent`, `stepped` and `pairs` are places among those columns. The `stepped` are the
    strongest of the `bent`, and the `pairs`, as 2 x products, the strongest of `n_pairs_tried`.
    """

    columns: Ints
    n_covariates: int
    n_named: int
    together: Ints
    bent: Ints
    stepped: Ints
    pairs: Ints
    n_pairs_tried: int

    @classmethod
    def of(cls, constant: ConstantEffect, x: Floats, baseline: Floats, named: Ints) -> "Screened":
        """Only single terms go by their own evidence. A group of such would look real by chance."""
        rows = subsample(np.arange(len(x)), ROUGH_SAMPLE)
        sample = round_off(Scaler.standard(x[rows])(x[rows]))
        prognosis = np.abs(baseline[rows] @ sample) / (len(rows) * baseline.std() or 1)
        by_prognosis = _largest_first(prognosis)
        by_evidence = _largest_first(np.abs([constant.statistic(each) or 0.0 for each in x.T]))
        together = by_prognosis[~np.isin(by_prognosis, named)][:_MOST_TOGETHER]
        bent = by_prognosis[in_any(has_middle(sample).T)[by_prognosis]][:_MOST_BENT]
        others = np.setdiff1d(np.r_[by_evidence[:_MOST_STRAIGHT], together, bent], named)
        columns = np.r_[named, others]

        def places(part: Ints) -> Ints:
            return np.flatnonzero(np.isin(columns, part))

        paired = places(by_evidence[:_MOST_PAIRED])
        pairs = _pairs_by_evidence(constant, x, columns[paired])
        strongest = paired[pairs[:, :_MOST_PRODUCTS]]
        stepped = by_evidence[np.isin(by_evidence, bent)][:_MOST_STEPPED]
        return cls(
            columns,
            n_covariates=x.shape[1],
            n_named=len(named),
            together=places(together),
            bent=places(bent),
            stepped=places(stepped),
            pairs=strongest,
            n_pairs_tried=pairs.shape[1],
        )


def has_middle(standard: Floats) -> Mask:
    """Which standardised values lie between their column's ends. A gap, which is 0, does not."""
    return (standard > standard.min(axis=0)) & (standard < standard.max(axis=0)) & (standard != 0)


def _pairs_by_evidence(constant: ConstantEffect, x: Floats, columns: Ints) -> Ints:
    """Every pair of places among the `columns`, as 2 x pairs, with the strongest product first."""
    rows = subsample(np.arange(len(x)), LARGEST_SAMPLE)
    values = x[np.ix_(rows, columns)]
    standard = Scaler.standard(values)(values).clip(-REACH, REACH)
    scores = constant.for_everyone()[0][rows, None] * standard
    variances = (scores**2).T @ standard**2
    squares = (scores.T @ standard) ** 2 / variances.clip(1e-300)
    pairs = np.array(np.triu_indices(len(columns), 1))
    return pairs[:, _largest_first(squares[*pairs])]


def _largest_first(values: Floats) -> Ints:
    return np.argsort(-values.round(6), kind="stable")
