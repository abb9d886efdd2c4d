"""Newton's method, for the ordered probit and the hazards."""

from collections.abc import Callable

from cmcstats.arrays import Floats

_MOST_STEPS = 60
_CONVERGED = 1e-7


def minimise(
    loss: Callable[[Floats], float], newton_step: Callable[[Floats], Floats], values: Floats
) -> Floats:
    """From starting `values`. A step is halved until it does no harm."""
    before = loss(values)
    for _ in range(_MOST_STEPS):
        step = newton_step(values)
        while (after := loss(values + step)) > before + _CONVERGED / 10:
            step /= 2
        values = values + step
        gain = before - after
        before = after
        if gain < _CONVERGED:
            break
    return values
