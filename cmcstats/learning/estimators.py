"""From the `estimator` option to a learner."""

from typing import Any

from cmcstats.errors import CMCError
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import Learner
from cmcstats.learning.members.additive import interacting, linear, multiplicative
from cmcstats.learning.members.kernel import kernel
from cmcstats.learning.members.trees import trees
from cmcstats.learning.named import Named
from cmcstats.learning.supplied import Supplied, gives_classes

EFFECT_BLEND = Blend((linear, interacting, kernel, trees))
OUTCOME_BLEND = Blend((*EFFECT_BLEND.members, multiplicative))


def outcome_learner(estimator: Any, *, binary: bool, names: list[str]) -> Learner:
    if estimator is None:
        return EFFECT_BLEND if binary else OUTCOME_BLEND
    if isinstance(estimator, str):
        return Named(estimator)
    if gives_classes(estimator) and not binary:
        raise CMCError(
            f"estimator={type(estimator).__name__} is a classifier, but the outcome is continuous. "
            "Pass a regressor."
        )
    return Supplied.checked(estimator, names)


def effect_learner(estimator: Any, names: list[str]) -> Learner:
    """Effects are numbers even where outcomes are events, so a classifier cannot learn them."""
    if estimator is None or (not isinstance(estimator, str) and gives_classes(estimator)):
        return EFFECT_BLEND
    return outcome_learner(estimator, binary=False, names=names)
