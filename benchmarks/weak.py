"""Each person's effect, and the average's bias, on cohorts with weak signals."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

from benchmarks.peers import has_grf, run_grf
from benchmarks.runner import fit_once, run_tasks, show, with_error
from benchmarks.weak_cases import TUNED, UNSEEN, weak_case

LEARNERS = ["T", "S", "X", "auto"]
# The set-ups whose outcome is a linear or logistic model with one effect.
CONSTANT = [
    *("many_continuous", "many_binary", "constant effect", "rare event"),
    *("sparse yes/no covariates", "constant odds ratio"),
]


def score_effects(settings, method, setup, seed):
    case = weak_case(setup, seed)
    if method == "grf":
        table = case.train[["y", "w", *case.covariates]]
        effects = run_grf("causal_forest(d[-(1:2)], d$y, d$w", table, seed)[:, 0]
    else:
        effects = fit_once(case.formula, case.train, method, adaptive=False).predict()
    return [{"error": float(np.sqrt(np.mean((effects - case.train["cate"]) ** 2)))}]


def weak(settings):
    """Error of each person's effect among many mild confounders, beside grf where R has it."""
    setups = ["small trial"] if settings.quick else [*TUNED, *UNSEEN]
    methods = ["T"] if settings.quick else LEARNERS + ["grf"] * bool(settings.peers and has_grf())
    tasks = [
        {"method": method, "setup": setup, "seed": seed}
        for setup in setups
        for method in methods
        for seed in settings.seeds(5)
    ]
    errors = run_tasks(settings, score_effects, tasks).groupby(["setup", "method"])["error"]
    table = errors.apply(with_error, 3).unstack().loc[setups, methods]
    table.insert(0, "tuned on", ["yes" if setup in TUNED else "no" for setup in setups])
    show("Error for the people in the fit", table)


def correct_regression(case):
    """The average effect by the outcome's true model, which has a square of age."""
    people = case.train
    x = sm.add_constant(people[[*case.covariates, "w"]].astype(float))
    if "age" in x:
        x["age squared"] = (x["age"] / 10) ** 2
    family = sm.families.Binomial() if people["y"].nunique() == 2 else sm.families.Gaussian()
    fit = sm.GLM(people["y"], x, family).fit()
    return (fit.predict(x.assign(w=1)) - fit.predict(x.assign(w=0))).mean()


def score_average(settings, setup, seed):
    case = weak_case(setup, seed)
    res = fit_once(case.formula, case.train, adaptive=False)
    test = res.heterogeneity()
    pvalue = test.ratio_pvalue if case.train["y"].nunique() == 2 else test.pvalue
    gap = res.params["ATE"] - correct_regression(case)
    return [{"gap": gap, "error": res.bse["ATE"], "finds variation": float(pvalue < 0.05)}]


def bias(settings):
    """The ATE's bias, paired against the correct regression, and false findings of variation."""
    setups = ["small trial"] if settings.quick else CONSTANT
    # Seeds that neither the tuning nor the other studies used.
    tasks = [{"setup": s, "seed": 1000 + i} for s in setups for i in settings.seeds(100)]
    rows = {
        setup: {
            "bias in standard errors": with_error(runs["gap"] / runs["error"].mean(), 2),
            "finds variation": f"{runs['finds variation'].mean():.2f}",
        }
        for setup, runs in run_tasks(settings, score_average, tasks).groupby("setup", sort=False)
    }
    show("Where the effect is constant", pd.DataFrame(rows).T.rename_axis("set-up"))
