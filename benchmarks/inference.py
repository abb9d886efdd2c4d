"""Do confidence intervals, tests and the `rho` option keep their stated levels?"""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.neighbors import KNeighborsRegressor

from benchmarks import cases
from benchmarks.censored import censored_case
from benchmarks.runner import fit_once, run_tasks, show, with_error
from cmcstats import cmc

DESIGNS = ["plain", "clusters", "weights", "binary"]
_RHOS = [-0.5, 0, 0.5, 0.8, 1]
_FORMULA = "y ~ a + b + g | w"


def population(design, n, rng, *, varies):
    """Confounded people, with their expected `effect` and chance of treatment `e`."""
    a, b, noise = rng.standard_normal((3, n))
    g, cluster = rng.integers(2, size=n), np.arange(n) // 15
    baseline, effect = a + 0.5 * np.abs(b) + 0.5 * g, 1 + varies * (0.5 * a + 0.5 * g)
    e = expit(0.6 * a - 0.4 * g)
    w = rng.random(n) < e
    if design == "clusters":
        shared = rng.standard_normal((2, cluster.max() + 1))[:, cluster]
        noise += 0.7 * shared[0] + 0.5 * shared[1] * w
    y = baseline + effect * w + noise
    if design == "binary":
        risk = 0.1 + 0.4 * expit(baseline)
        effect = 0.15 * effect.clip(-0.5, 3)
        y = rng.random(n) < risk + effect * w
    columns = {"a": a, "b": b, "g": g, "w": w, "y": y, "cluster": cluster}
    return pd.DataFrame(columns | {"effect": effect, "e": e})


@cache
def true_effects(design, varies):
    """The ATE, ATT and ATC, and the effect in each group."""
    everyone = population(design, 2_000_000, np.random.default_rng(0), varies=varies)
    effect, e = everyone["effect"], everyone["e"]
    averages = [np.average(effect, weights=weights) for weights in (None, e, 1 - e)]
    return averages, effect.groupby(everyone["g"]).mean()


def check_levels(settings, design, varies, seed):
    rng = np.random.default_rng([seed, DESIGNS.index(design), varies])
    people = population(design, 1800 if design == "weights" else 900, rng, varies=varies)
    options = {"groups": "cluster"} if design == "clusters" else {}
    if design == "weights":
        chance = 0.15 + 0.7 * expit(2 * people["a"])
        people = people.assign(weight=1 / chance)[rng.random(len(people)) < chance]
        options = {"weights": "weight"}
    # The spread's model has no part in the averages or the tests.
    res = fit_once(_FORMULA, people, random_state=seed, adaptive=False, **options)
    truth, in_groups = true_effects(design, varies)
    limits, groups = res.conf_int(), res.subgroups("g")
    record = ((limits[0] <= truth) & (truth <= limits[1])).astype(float).to_dict()
    record["subgroups"] = in_groups.between(
        groups.frame["ci_lower"], groups.frame["ci_upper"]
    ).mean()
    record["subgroup test rejects"] = float(groups.pvalue < 0.05)
    record["baseline-risk test rejects"] = float(res.subgroups("baseline_risk").pvalue < 0.05)
    record["heterogeneity test rejects"] = float(res.heterogeneity().pvalue < 0.05)
    return [record]


def check_false_findings(settings, seed):
    """Whole fits with a linear or a noisy base learner, in trials where no effect varies."""
    rng = np.random.default_rng(seed)
    a, b, g, noise = rng.standard_normal((4, 300))
    w = rng.random(300) < 0.5
    people = pd.DataFrame({"a": a, "b": b, "g": g, "w": w, "y": a + rng.logistic(size=300)})
    known = {"propensity": 0.5, "adaptive": False, "random_state": seed}
    linear = known | {"estimator": "linear"}
    found = {}

    res = cmc(_FORMULA, people.assign(y=noise), repeats=4, **linear)
    found["Four repeats: heterogeneity test"] = res.heterogeneity().pvalue < 0.05
    found["Four repeats: baseline-risk test"] = res.subgroups("baseline_risk").pvalue < 0.05

    for folds in 5, "split":
        res = fit_once(_FORMULA, people, estimator=KNeighborsRegressor(2), folds=folds, **known)
        found[f"Halves by the fit's own predictions, folds={folds}"] = _halves_differ(res)
    res = fit_once(_FORMULA, people, interactions="b", **linear)
    found["Halves, with a named interaction"] = _halves_differ(res)

    for kind, y in ("number", people["y"]), ("event", people["y"] > 0):
        res = fit_once(_FORMULA, people.assign(y=y), **linear)
        found[f"Halves, with a linear learner, {kind}"] = _halves_differ(res)
        least_share = res.sensitivity(0).bounds[0]
        found[f"The bound on the share affected is above 0, {kind}"] = least_share > 0.002

    cost = np.maximum(np.exp((a + 0.5 * b + 0.5 * w + noise) / 2) - 1, 0)
    res = fit_once(_FORMULA, people.assign(y=cost), **linear)
    found["One standardised effect on a cost"] = res.heterogeneity().ratio_pvalue < 0.05

    times = censored_case("one hazard ratio", seed, 500)
    formula = "Surv(time, status) ~ x0 + x1 | w"
    res = fit_once(formula, times, horizon=1, estimator="linear", random_state=seed)
    found["One hazard ratio"] = res.heterogeneity().ratio_pvalue < 0.05
    return [{"finding": name, "found": float(value)} for name, value in found.items()]


def _halves_differ(res):
    predicted = res.predict()
    return res.subgroups(predicted > predicted.median()).pvalue < 0.05


def inference(settings):
    """Coverage of 95% confidence intervals, and the size and power of the tests."""
    designs = DESIGNS[: 1 if settings.quick else None]
    tasks = [
        {"design": design, "varies": varies, "seed": seed}
        for seed in settings.seeds(1000)
        for design in designs
        for varies in (False, True)
    ]
    results = run_tasks(settings, check_levels, tasks).drop(columns="seed")
    results["effect"] = results.pop("varies").map({False: "constant", True: "varying"})
    table = results.groupby(["design", "effect"], sort=False).mean()
    show("Coverage at 95%, and rejections at 5%", table.map("{:.3f}".format))

    tasks = [{"seed": seed} for seed in settings.seeds(400)]
    runs = run_tasks(settings, check_false_findings, tasks).groupby("finding", sort=False)
    shares = runs["found"].apply(with_error, 3)
    show("False findings at 5%", shares.to_frame("share of runs"))


def check_rho(settings, setup, seed):
    case = cases.synthetic(setup, seed, *[400] * 2 * settings.quick)
    prediction, record = fit_once(case.formula, case.train).get_prediction(case.test), {}
    for rho in _RHOS:
        truth = cases.synthetic(setup, seed, len(case.train), len(case.test), rho).test["ite"]
        ends = prediction.with_rho(rho).interval(cases.ALPHA)
        record[f"rho = {rho}"] = truth.between(ends["lower"], ends["upper"]).mean()
    few = fit_once(case.formula, case.train[:200]).interval(case.test, cases.ALPHA)
    return [record | {"200 rows": case.test["ite"].between(few["lower"], few["upper"]).mean()}]


def dependence(settings):
    """Coverage of 90% prediction intervals with the true rho given, and with 200 rows."""
    setups = cases.SYNTHETIC[: 1 if settings.quick else None]
    tasks = [{"setup": setup, "seed": seed} for setup in setups for seed in settings.seeds(10)]
    table = run_tasks(settings, check_rho, tasks).drop(columns="seed").groupby("setup").mean()
    show("Coverage of true effects at 90%", table.map("{:.3f}".format))
