"""The synthetic set-ups of Alaa et al. (2023) and of Nie and Wager (2021)."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import betainc, expit

from cmcstats.arrays import Floats
from cmcstats.datasets.censored import SETTINGS
from cmcstats.errors import CMCError, check_choice, check_count, check_rho

# Each takes one row for each covariate, and gives the control mean, the effect and the propensity.
Surfaces = tuple[Floats, Floats, Floats]


def _alaa_b(x: Floats) -> Surfaces:
    effect = 4 * expit(12 * (x[0] - 0.5)) * expit(12 * (x[1] - 0.5))
    return np.zeros_like(effect), effect, (1 + betainc(2, 4, x[0])) / 4


def _alaa_a(x: Floats) -> Surfaces:
    zero, bump, propensity = _alaa_b(x)
    return bump, zero, propensity


def _nie_wager_a(x: Floats) -> Surfaces:
    wave = np.sin(np.pi * x[0] * x[1])
    effect = (x[0] + x[1]) / 2
    baseline = wave + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2
    return baseline - effect / 2, effect, wave.clip(0.1, 0.9)


def _nie_wager_b(x: Floats) -> Surfaces:
    effect = x[0] + np.logaddexp(0, x[1])
    baseline = np.maximum(x[0] + x[1], x[2]).clip(0) + (x[3] + x[4]).clip(0)
    return baseline - effect / 2, effect, np.full_like(effect, 0.5)


def _nie_wager_c(x: Floats) -> Surfaces:
    baseline = 2 * np.logaddexp(0, x[0] + x[1] + x[2])
    return baseline - 0.5, np.ones_like(baseline), expit(-x[1] - x[2])


def _nie_wager_d(x: Floats) -> Surfaces:
    treated = (x[0] + x[1] + x[2]).clip(0)
    control = (x[3] + x[4]).clip(0)
    return control, treated - control, 1 / (1 + np.exp(-x[0]) + np.exp(-x[1]))


# The surfaces, the number of covariates, and whether these are uniform or else standard normal.
_SETUPS: dict[str, tuple[Callable[[Floats], Surfaces], int, bool]] = {
    "alaa_a": (_alaa_a, 10, True),
    "alaa_b": (_alaa_b, 10, True),
    "nie_wager_a": (_nie_wager_a, 5, True),
    "nie_wager_b": (_nie_wager_b, 5, False),
    "nie_wager_c": (_nie_wager_c, 5, False),
    "nie_wager_d": (_nie_wager_d, 5, False),
}


def simulate(
    name: str,
    n: int,
    *,
    rho: float = 0.0,
    random_state: int | np.random.Generator | None = 0,
    unequal_noise: bool = False,
) -> pd.DataFrame:
    """Simulate a study in which both potential outcomes are known.

    Parameters
    ----------
    name : str
        ``"alaa_a"`` (no effect), ``"alaa_b"`` (a varying effect), ``"nie_wager_a"`` (a hard
        baseline and propensity), ``"nie_wager_b"`` (a trial), ``"nie_wager_c"`` (confounding, a
        constant effect) or ``"nie_wager_d"`` (unrelated arms). ``"cui_1"`` to ``"cui_4"`` have
        censored times (Cui et al., 2023), for horizons of 1.5, 2, 15 and 3.
    n : int
        The number of people.
    rho : float
        The correlation, from -1 to 1, between the standard normal noise of the two arms.
    random_state : int, Generator or None
    unequal_noise : bool
        Alaa set-ups only: the treated arm's noise has variance ``-log(x0)``.

    Returns
    -------
    DataFrame
        Covariates ``x0``, ``x1``, ..., the treatment ``w`` and the outcome ``y``; then what a real
        study hides: ``y0``, ``y1``, ``ite``, ``cate`` and ``propensity``. Cui's settings have
        ``time`` and ``status`` in place of ``y``. Their hidden columns are for the time up to the
        horizon, and ``risk`` is the true risk difference there.

    Examples
    --------
    >>> from cmcstats import datasets
    >>> list(datasets.simulate("nie_wager_b", 100).columns)
    ['x0', 'x1', 'x2', 'x3', 'x4', 'w', 'y', 'y0', 'y1', 'ite', 'cate', 'propensity']
    """
    check_choice("name", name, [*_SETUPS, *SETTINGS])
    check_count("n", n, least=1)
    check_rho(rho)
    if unequal_noise and not name.startswith("alaa"):
        raise CMCError(f"unequal_noise is defined for 'alaa_a' and 'alaa_b', not for {name!r}.")
    rng = np.random.default_rng(random_state)
    if name in SETTINGS:
        return SETTINGS[name].simulate(n, rho, rng)
    surfaces, n_covariates, uniform = _SETUPS[name]
    x = 1 - rng.random((n_covariates, n)) if uniform else rng.standard_normal((n_covariates, n))
    control_mean, cate, propensity = surfaces(x)
    w = (rng.random(n) < propensity).astype(int)
    noise0, fresh = rng.standard_normal((2, n))
    noise1 = rho * noise0 + np.sqrt(1 - rho**2) * fresh
    if unequal_noise:
        noise1 *= np.sqrt(-np.log(x[0]))
    y0 = control_mean + noise0
    y1 = control_mean + cate + noise1
    observed = {f"x{j}": column for j, column in enumerate(x)} | {"w": w, "y": np.where(w, y1, y0)}
    hidden = {"y0": y0, "y1": y1, "ite": y1 - y0, "cate": cate, "propensity": propensity}
    return pd.DataFrame(observed | hidden)
