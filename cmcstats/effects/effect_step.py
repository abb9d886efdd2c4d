"""The one effect step: test whether the effect varies, and keep the variation that holds up.

Two arms' models differ by noise too, and by the confounding that their shrinkage leaves in. So
everyone shares one effect, on the head's own scale, unless held-out data support more.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.data.study import CONTROL, Pair
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Index, held_out_between
from cmcstats.effects.variation import SIGNIFICANT, ConstantEffect, Variation, share_to_keep
from cmcstats.learners.base_learners import R_BLEND
from cmcstats.regressions.cell_model import CellModel, Form
from cmcstats.regressions.hazard import Hazard

Model = TypeVar("Model", CellModel, Hazard)


@dataclass(frozen=True)
class Effect:
    """How far each person's effect lies from the shared one, for each arm but the control.

    `pvalues` test for no such `variation`, between each pair of arms.
    """

    variation: list[Index]
    pvalues: dict[Pair, float]

    @property
    def varies(self) -> bool:
        return any(index.held_out.any() for index in self.variation)

    def standardised(self, weights: Floats) -> "Effect":
        """For a head that fits its own slopes to the variation."""
        return replace(self, variation=[index.standardised(weights) for index in self.variation])


def fit_effect(
    working: dict[Pair, ConstantEffect],
    learner: IndexLearner,
    learned: list[Index],
    baseline: Index,
    share: float = 1.0,
) -> Effect:
    """Seek variation along each comparison's `learned` effects, the covariates and the `baseline`.

    `working` has what one shared effect leaves unexplained. Where this is one of several tests, it
    gets a `share` of the significance level (Bonferroni).
    """
    # One rate ratio, say, is a shift that grows with the baseline. Modifiers alone cannot show it.
    trends = [] if learner.is_marginal else [baseline]
    along = [index.held_out for index in trends]
    pvalues = {}
    for pair, constant in working.items():
        pvalue = constant.pvalue(held_out_between(learned, pair), learner.labels, learner.x, *along)
        pvalues[pair] = min(pvalue / share, 1.0)

    variation = []
    for pair, effects in zip(learner.study.comparisons, learned, strict=True):
        if pvalues[pair] >= SIGNIFICANT:
            variation.append(Index.absent(len(learner.study)))
            continue
        constant = working[pair]
        direct = learner.solve(R_BLEND, "direct", constant.r_learner_problem(learner.x))
        estimates = [effects, direct]
        # No slope is negative, so a trend is offered both ways.
        candidates = [*estimates, *trends, *(index.times(-1) for index in trends)]
        held_out = np.column_stack([index.held_out for index in candidates])
        slopes = constant.slopes(held_out, len(estimates))
        variation.append(Index.combined(candidates, slopes))
    return Effect(variation, pvalues)


def variation_by_pair(effects: Sequence[Effect]) -> dict[Pair, Variation]:
    """The verdict for each pair of arms, from `effects` that shared the significance level."""
    by_arm = zip(*(effect.variation for effect in effects), strict=True)
    varies = [False, *(any(index.held_out.any() for index in own) for own in by_arm)]
    by_pair = {}
    for pair in effects[0].pvalues:
        pvalue = min(effect.pvalues[pair] for effect in effects)
        differs = any(varies[arm] for arm in pair)
        found = differs and pvalue < SIGNIFICANT
        inherits = differs and CONTROL not in pair
        by_pair[pair] = Variation(pvalue, found, calibrated=True, inherits=inherits)
    return by_pair


def shrink_refitted(model: Model, deviance: Callable[[Form], float]) -> Model:
    """Shrink the slopes that a head fitted to the variation. `deviance` refits it in some form."""
    gain = deviance(replace(model.form, may_vary=False)) - deviance(model.form)
    return model.with_variation(share_to_keep(gain))
