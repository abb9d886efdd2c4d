"""Cohorts with weak signals. The defaults were tuned on `TUNED`, and never on `UNSEEN`.

Each case tests the people in the fit, whose true expected effect is `cate`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.cases import Case
from cmcstats import datasets

MILD = ["many_continuous", "many_binary", "modified_binary"]
_NUMBERS = ["age", "wt71", "ht", "smokeintensity", "smokeyrs", "school"]
_CODES = ["sex", "race", "exercise", "active", "alcoholfreq"]
_HISTORY = [
    *("asthma", "bronch", "tb", "hf", "pepticulcer", "colitis", "hepatitis", "chroniccough"),
    *("hayfever", "polio", "tumor", "nervousbreak", "headache", "otherpain", "weakheart"),
    *("allergies", "nerves", "lackpep", "wtloss", "infection"),
]


def mild_confounders(name, seed):
    """Thirty covariates, half of them yes/no, that all push treatment and outcome one way."""
    rng, n = np.random.default_rng(seed), 4000 if name == "modified_binary" else 1000
    x = rng.normal(size=(n, 30))
    x[:, 15:] = ((x[:, 15:] > 0.5) - 0.3085) / 0.462  # Mean 0 and variance 1, like the others.
    severity = x.sum(axis=1) / 24**0.5
    w = rng.uniform(size=n) < expit(severity - 0.5)
    if name == "many_continuous":
        y, cate = severity + w + rng.normal(0, 1.5, n), 1.0
    else:
        log_odds_ratio = 0.6 * x[:, 0] - 0.4 if name == "modified_binary" else 0
        y, cate = _events(severity - 1.2, log_odds_ratio, w, rng)
    return _case(pd.DataFrame(x).add_prefix("x"), w, y, cate)


@dataclass(frozen=True)
class Plasmode:
    """Real covariates from NHEFS, with a simulated treatment and outcome.

    `log_odds` is the typical person's for an event, or None for a continuous outcome. The effect,
    a difference or a log odds ratio, changes by `by_age` for each standard deviation of age, and
    by `in_women` from men to women. `confounding` is the spread of the log odds of treatment.
    """

    columns: tuple[str, ...] = (*_NUMBERS, *_CODES, *_HISTORY)
    n: int = 1600
    log_odds: float | None = None
    effect: float = 0.4
    by_age: float = 0.0
    in_women: float = 0.0
    confounding: float = 0.7
    treated_log_odds: float = -0.8


PLASMODES_TUNED = {
    "constant effect": Plasmode(),
    "effect varies with age": Plasmode(by_age=0.25),
    "rare event": Plasmode(log_odds=-3.4, effect=0),
    "small trial": Plasmode((*_NUMBERS, *_CODES), 150, confounding=0, treated_log_odds=0),
}
PLASMODES_UNSEEN = {
    "sparse yes/no covariates": Plasmode(tuple(_HISTORY)),
    "constant odds ratio": Plasmode(log_odds=-1.2, effect=-0.6),
    "effect in women only": Plasmode(effect=0, in_women=0.6),
    "rare treatment": Plasmode(treated_log_odds=-2.8),
    "small trial with events": Plasmode(
        (*_NUMBERS, *_CODES), 240, -0.8, -0.5, confounding=0, treated_log_odds=0
    ),
}
TUNED, UNSEEN = [*MILD, *PLASMODES_TUNED], [*PLASMODES_UNSEEN]


def plasmode(name, seed):
    setup, rng = (PLASMODES_TUNED | PLASMODES_UNSEEN)[name], np.random.default_rng(seed)
    people = datasets.load("nhefs").sample(setup.n, random_state=rng).reset_index(drop=True)
    x = people[list(setup.columns)]
    x = x.loc[:, x.nunique() > 1]
    standard = ((x - x.mean()) / x.std()).to_numpy()
    # Shared coefficients confound; the rest move only the treatment or only the outcome.
    shared, for_arm, for_outcome = rng.standard_normal((3, x.shape[1]))
    lean, prognosis = (_unit(standard @ (shared + 0.7 * own)) for own in (for_arm, for_outcome))
    age = _unit(people["age"].to_numpy(float))
    baseline = 0.6 * prognosis + 0.15 * (age**2 - 1) * ("age" in x)
    effect = setup.effect + setup.by_age * age + setup.in_women * people["sex"].to_numpy()
    w = rng.random(setup.n) < expit(setup.treated_log_odds + setup.confounding * lean)
    if setup.log_odds is None:
        return _case(x, w, baseline + effect * w + rng.standard_t(6, setup.n), effect)
    return _case(x, w, *_events(setup.log_odds + baseline, effect, w, rng))


def weak_case(name, seed):
    return mild_confounders(name, seed) if name in MILD else plasmode(name, seed)


def _unit(values):
    return (values - values.mean()) / values.std()


def _events(log_odds, log_odds_ratio, w, rng):
    control, treated = expit(log_odds), expit(log_odds + log_odds_ratio)
    return 1 * (rng.uniform(size=len(w)) < np.where(w, treated, control)), treated - control


def _case(x, w, y, cate):
    people = x.assign(w=1 * w, y=y, cate=cate)
    return Case(people, people, list(x))
