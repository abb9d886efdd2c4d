"""The four settings with censored times of Cui, Kosorok, Sverdrup, Wager and Zhu (2023)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy.special import expit, ndtr

from cmcstats.arrays import Floats

_N_COVARIATES = 15
_NODES = 48


def _bump(x: Floats) -> Floats:
    return (1 + scipy.stats.beta.pdf(x[0], 2, 4)) / 4


@dataclass(frozen=True)
class Setting:
    """`event` and `censoring` give SciPy's distribution of that time, from covariates and arm."""

    horizon: float
    event: Callable[[Floats, Any], Any]
    censoring: Callable[[Floats, Any], Any]
    propensity: Callable[[Floats], Floats] = _bump

    def time_free(self, x: Floats, arm: int) -> Floats:
        """The area under each person's survival curve."""
        times = self.event(x, arm)
        if hasattr(times, "pmf"):
            return np.sum([times.sf(step) for step in range(int(self.horizon))], axis=0)
        # Over the root of time, in which a steep start is smooth.
        nodes, weights = np.polynomial.legendre.leggauss(_NODES)
        pairs = zip((nodes + 1) / 2, self.horizon * weights, strict=True)
        return np.sum([w * root * times.sf(self.horizon * root**2) for root, w in pairs], axis=0)

    def simulate(self, n: int, rho: float, rng: np.random.Generator) -> pd.DataFrame:
        x = rng.random((_N_COVARIATES, n))
        propensity = self.propensity(x)
        horizon = self.horizon
        w = (rng.random(n) < propensity).astype(int)
        rank, fresh = rng.standard_normal((2, n))
        ranks = rank, rho * rank + np.sqrt(1 - rho**2) * fresh
        t0, t1 = (self.event(x, arm).ppf(ndtr(each)) for arm, each in enumerate(ranks))
        event = np.where(w, t1, t0)
        censoring = self.censoring(x, w).rvs(n, random_state=rng)
        y0 = t0.clip(max=horizon)
        y1 = t1.clip(max=horizon)
        frame = pd.DataFrame(x.T).add_prefix("x")
        frame = frame.assign(
            w=w, time=np.minimum(event, censoring), status=1 * (event <= censoring)
        )
        frame = frame.assign(y0=y0, y1=y1, ite=y1 - y0)
        frame["cate"] = self.time_free(x, 1) - self.time_free(x, 0)
        frame["risk"] = self.event(x, 1).cdf(horizon) - self.event(x, 0).cdf(horizon)
        return frame.assign(propensity=propensity)


def _log_normal(x: Floats, arm: Any) -> Any:
    is_low = x[0] < 0.5
    root = np.sqrt(x[1])
    effect = 0.7 - 0.4 * is_low - 0.4 * root
    mean = -1.85 - 0.8 * is_low + 0.7 * root + 0.2 * x[2] + effect * arm
    return scipy.stats.lognorm(1, scale=np.exp(mean))


def _rising_censoring(x: Floats, arm: Any) -> Any:
    effect = 1.15 + 0.5 * (x[0] < 0.5) - 0.3 * np.sqrt(x[1])
    log_hazard = -1.75 - 0.5 * np.sqrt(x[1]) + 0.2 * x[2] + effect * arm
    return scipy.stats.weibull_min(2, scale=np.exp(-log_hazard / 2))


SETTINGS = {
    "cui_1": Setting(1.5, _log_normal, _rising_censoring),
    "cui_2": Setting(
        2,
        lambda x, arm: scipy.stats.weibull_min(0.5, scale=np.exp(-2 * (x[0] + (x[1] - 0.5) * arm))),
        lambda x, arm: scipy.stats.uniform(0, 3),
    ),
    "cui_3": Setting(
        15,
        lambda x, arm: scipy.stats.poisson(x[1] ** 2 + x[2] + 6 + 2 * (np.sqrt(x[0]) - 0.3) * arm),
        lambda x, arm: scipy.stats.poisson(12 + np.logaddexp(0, x[2])),
    ),
    "cui_4": Setting(
        3,
        lambda x, arm: scipy.stats.poisson(x[1] + x[2] + (x[0] - 0.3).clip(0) * arm),
        lambda x, arm: scipy.stats.poisson(1 + np.logaddexp(0, x[2])),
        lambda x: expit(x[0]) * expit(x[1]),
    ),
}
