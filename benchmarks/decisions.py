"""Do rules, RATE, importance and the bounds for hidden confounding find only what is there?"""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from benchmarks.runner import fit_once, run_tasks, show, with_error
from cmcstats import cmc, datasets

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 | w"
IMPORTANCES = {"x0": 0.317, "x1": 0.686}


def no_variation(n, rng, *, events=False):
    """No effect at all, so that both blanket rules are as good as any."""
    people = pd.DataFrame(rng.standard_normal((n, 5))).add_prefix("x")
    baseline = people["x0"] + 0.5 * people["x1"].abs()
    y = rng.random(n) < expit(baseline - 1) if events else baseline + rng.standard_normal(n)
    return people.assign(w=rng.random(n) < expit(0.5 * people["x0"]), y=y)


def two_modifiers(n, rng):
    """The effect of Hines et al. (2022), beside three covariates that do not modify it."""
    people = pd.DataFrame(rng.uniform(-1, 1, (n, 5))).add_prefix("x")
    a, b, w = people["x0"], people["x1"], rng.random(n) < expit(-0.4 * people["x0"])
    effect = a**3 + 1.4 * a**2 + 25 * b**2 / 9
    return people.assign(w=w, y=people["x2"] - a + w * effect + rng.standard_normal(n), cate=effect)


def hidden_confounder(n, rng, gamma):
    """The worst kind: high treated outcomes and low control ones are the least often seen."""
    x0, own = rng.standard_normal((2, n))
    w, cut = rng.random(n) < expit(0.5 * x0), ndtri(gamma / (1 + gamma))
    # Beyond the cut the unseen outcome is gamma times as likely as the seen one, and else less so.
    pool = rng.standard_normal(20 * n)
    odds = np.where(pool > cut, gamma, 1 / gamma)
    other = rng.choice(pool, n, p=odds / odds.sum())
    y0, y1 = x0 + np.where(w, -other, own), x0 + 1 + np.where(w, own, other)
    return pd.DataFrame({"x0": x0, "w": w, "y": np.where(w, y1, y0), "y1": y1, "ite": y1 - y0})


def nothing(n, rng, seed, *, events=False):
    res = cmc(FORMULA, no_variation(n // 4, rng, events=events), random_state=seed, adaptive=False)
    rate, kind = res.heterogeneity().rate, "events" if events else "number"
    findings = {
        "AUTOC is significant": rate.loc["AUTOC", "pvalue"] < 0.05,
        "Qini is significant": rate.loc["Qini", "pvalue"] < 0.05,
        "the rule beats both blanket rules": (res.policy("higher").gain["ci_lower"] > 0).all(),
        "a tree beats both": (res.policy("higher", max_depth=2).gain["ci_lower"] > 0).all(),
        "any covariate is important": (res.importance().frame["ci_lower"] > 0).any(),
    }
    return {f"No effect, {kind}: {name}": found for name, found in findings.items()}


def nothing_for_events(n, rng, seed):
    return nothing(n, rng, seed, events=True)


def rule(n, rng, seed):
    people, new = (datasets.simulate("nie_wager_d", size, random_state=rng) for size in (n, 5 * n))
    res, record = fit_once(FORMULA, people, random_state=seed, adaptive=False), {}
    # The control's mean is that of the positive part of a normal with variance 2.
    nobody, best = 1 / np.sqrt(np.pi), new["cate"].clip(0).mean()
    for name, depth in ("rule", None), ("tree of depth 2", 2):
        policy = res.policy("higher", max_depth=depth)
        gain, row = (policy.recommend(new) * new["cate"]).mean(), policy.frame.loc["rule"]
        blanket = new["cate"].mean()
        record[f"Nie-Wager D, {name}: share of the best gain over everyone"] = (gain - blanket) / (
            best - blanket
        )
        record[f"Nie-Wager D, {name}: covers its value"] = (
            row["ci_lower"] <= nobody + gain <= row["ci_upper"]
        )
    return record


def importance(n, rng, seed):
    res = fit_once(FORMULA, two_modifiers(n, rng), random_state=seed, adaptive=False)
    frame, record = res.importance().frame, {}
    for name, truth in IMPORTANCES.items():
        record[f"Importance, truly {truth}: estimate"] = frame.loc[name, "estimate"]
        record[f"Importance, truly {truth}: covers"] = (
            frame.loc[name, "ci_lower"] <= truth <= frame.loc[name, "ci_upper"]
        )
    others = frame.drop(list(IMPORTANCES))
    return record | {"Importance, truly 0: found": (others["ci_lower"] > 0).mean()}


def confounding(n, rng, seed):
    people = hidden_confounder(n // 2, rng, gamma=2)
    res = fit_once("y ~ x0 | w", people, random_state=seed)
    bounds = res.sensitivity(0, gamma=2).confounding.iloc[0]
    record = {
        "Gamma 2: half the bounds' width, truly 0.545": (bounds["upper"] - bounds["lower"]) / 2
    }
    record["Gamma 2: the interval holds the ATE"] = (
        bounds["ci_lower"] <= 1.545 <= bounds["ci_upper"]
    )
    for gamma in 1, 2:
        inside = people["ite"].between(*res.interval(alpha=0.1, gamma=gamma).to_numpy().T)
        record[f"Gamma 2: cover of 90% intervals at gamma={gamma}"] = inside.mean()
    return record


# With the share of the runs that each gets.
ANALYSES = {nothing: 1, nothing_for_events: 1, rule: 0.5, importance: 0.25, confounding: 0.25}
_BY_NAME = {analysis.__name__: analysis for analysis in ANALYSES}


def run_analysis(settings, name, seed):
    rng = np.random.default_rng([seed, list(_BY_NAME).index(name)])
    record = _BY_NAME[name](1200 if settings.quick else 4000, rng, seed)
    return [{"measure": measure, "value": float(value)} for measure, value in record.items()]


def decisions(settings):
    """False findings where nothing varies, and accuracy where the answers are known."""
    seeds, analyses = settings.seeds(200), list(ANALYSES)[-1 if settings.quick else 0 :]
    tasks = [
        {"name": analysis.__name__, "seed": seed}
        for seed in seeds
        for analysis in analyses
        if seed * ANALYSES[analysis] % 1 == 0
    ]
    runs = run_tasks(settings, run_analysis, tasks).groupby("measure", sort=False)["value"]
    table = pd.DataFrame({"runs": runs.size().astype(str), "mean": runs.apply(with_error, 3)})
    show("Decisions", table)
