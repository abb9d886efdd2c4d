"""Newton's method, for the ordered probit and the hazards."""

from collections.abc import Callable

from cmcstats.arrays import Floats

_MOST_STEPS = 60
# In log likelihood. A step that gains less leaves an error of about 1e-5 standard errors.
_CONVERGED = 1e-5


def minimise(
    loss: Callable[[Floats], float], newton_step: Callable[[Floats], Floats], values: Floats
) -> Floats:
    """The parameters that minimise `loss`, from the starting `values`.

    A step is halved until it does not raise the loss.
    """
    before = loss(values)
    for _ in range(_MOST_STEPS):
        step = newton_step(values)
        after = loss(values + step)
        while after > before + _CONVERGED / 1000:
            step /= 2
            after = loss(values + step)
        values = values + step
        gain = before - after
        before = after
        if gain < _CONVERGED:
            break
    return values
