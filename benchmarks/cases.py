"""The studies that methods are scored on. Each has people to fit, and others with known effects."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

from cmcstats import datasets

SYNTHETIC = [
    *("alaa_a", "alaa_b", "alaa_b_unequal"),
    *("nie_wager_a", "nie_wager_b", "nie_wager_c", "nie_wager_d"),
]
ALPHA = 0.1
_WIDTH_PER_SD = 2 * norm.isf(ALPHA / 2)


@dataclass(frozen=True)
class Case:
    """`test` has `ite`, `cate`, and `oracle`: the width of the true 90% interval."""

    train: pd.DataFrame
    test: pd.DataFrame
    covariates: list[str]

    @property
    def formula(self):
        return f"y ~ {' + '.join(self.covariates)} | w"

    def arrays(self):
        """Training covariates, outcome and treatment, then the test covariates."""
        both = pd.concat([self.train, self.test])[self.covariates]
        x = pd.get_dummies(both).to_numpy(float)
        n = len(self.train)
        return x[:n], self.train["y"].to_numpy(float), self.train["w"].to_numpy(), x[n:]


def synthetic(name, seed, n_train=2500, n_test=2500, rho=0.0):
    unequal = name.endswith("_unequal")
    people = datasets.simulate(
        name.removesuffix("_unequal"),
        n_train + n_test,
        rho=rho,
        random_state=seed,
        unequal_noise=unequal,
    )
    treated_sd = np.sqrt(-np.log(people["x0"])) if unequal else 1
    people["oracle"] = _WIDTH_PER_SD * np.sqrt(1 + treated_sd**2 - 2 * rho * treated_sd)
    covariates = [name for name in people if name.startswith("x")]
    return Case(people[:n_train], people[n_train:], covariates)


def ihdp(data, run):
    """One of the 50 replications, with the file's own split."""
    people = pd.read_csv(Path(data) / "ihdp.csv.gz").query(f"rep == {run + 1}")
    people = people.assign(
        y=people["y_factual"],
        w=people["treatment"],
        ite=(people["y_factual"] - people["y_cfactual"]) * (2 * people["treatment"] - 1),
        cate=people["mu1"] - people["mu0"],
        oracle=_WIDTH_PER_SD * 2**0.5,
    )
    return Case(
        people.query("test == 0"), people.query("test == 1"), list(people.filter(regex=r"^x\d"))
    )


def acic(data, run):
    """One of the five instances, with every fifth row tested."""
    outcomes = pd.read_csv(Path(data) / "acic2016_outcomes.csv.gz").query(f"instance == {run + 1}")
    people = pd.read_csv(Path(data) / "acic2016_covariates.csv.gz").merge(outcomes, on="id")
    ite, cate = people["y1"] - people["y0"], people["mu1"] - people["mu0"]
    oracle = np.ptp(np.quantile(ite - cate, [ALPHA / 2, 1 - ALPHA / 2]))
    people = people.assign(w=people["z"], ite=ite, cate=cate, oracle=oracle)
    tested = people["id"] % 5 == 0
    return Case(people[~tested], people[tested], list(people.filter(regex="^x_")))


def nlsm(data, seed):
    """The file's outcomes, with true effects from the generating formula and random schools."""
    people, rng = pd.read_csv(Path(data) / "nlsm.csv"), np.random.default_rng(seed)
    cate = 0.228 + 0.05 * (people["X1"] < 0.07) - 0.05 * (people["X2"] < -0.69)
    cate -= 0.08 * people["C1"].isin([1, 13, 14])
    ite = cate + rng.normal(0, 0.105, people["schoolid"].max() + 1)[people["schoolid"]]
    people = people.assign(y=people["Y"], w=people["Z"], ite=ite, cate=cate)
    people = people.assign(oracle=_WIDTH_PER_SD * 0.105).sample(frac=1, random_state=seed)
    half = len(people) // 2
    return Case(people[:half], people[half:], list(people.filter(regex=r"^[SCX][\dC]")))


def score(case, mean, lower, upper):
    test = case.test
    return {
        "cover": float(np.mean((lower <= test["ite"]) & (test["ite"] <= upper))),
        "width": float(np.mean(upper - lower)),
        "ratio": float(np.mean(upper - lower) / test["oracle"].mean()),
        "error": float(np.sqrt(np.mean((mean - test["cate"]) ** 2))),
    }
