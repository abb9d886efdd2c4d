"""Do 95% intervals cover under loss, several arms, surveys, imputation and poor overlap?"""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from benchmarks.runner import run_tasks, show
from cmcstats import cmc

EFFECTS = np.array([0.0, 1.0, 2.0])


def lost_cohort(n, rng):
    """Older people gain more, and drop out more. The average effect is 2."""
    age, b, noise = rng.standard_normal((3, n))
    w = rng.random(n) < expit(0.5 * age - 0.4 * b)
    y0 = age + 0.5 * b + noise
    y1 = age + 0.5 * b + 2 + 0.8 * age + rng.standard_normal(n)
    is_lost = rng.random(n) < expit(-1.7 + 1.2 * age + 0.3 * w)
    y = np.where(is_lost, np.nan, np.where(w, y1, y0))
    return pd.DataFrame({"age": age, "b": b, "w": w, "y": y, "ite": y1 - y0, "cate": 2 + 0.8 * age})


def three_arms(n, rng, *, randomised=False, effects=EFFECTS):
    """Only the last arm's effect varies. The columns y0 to y2 are the potential outcomes."""
    a, b = rng.standard_normal((2, n))
    chances = softmax((not randomised) * np.column_stack([0 * a, 0.6 * a, -0.6 * b]), axis=1)
    arm = (rng.random((n, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    means = (a + b)[:, None] + effects * np.column_stack([np.ones((n, 2)), 1 + 0.5 * a])
    outcomes = means + rng.standard_normal((n, 3))
    people = pd.DataFrame({"a": a, "b": b, "arm": arm, "y": outcomes[np.arange(n), arm]})
    return people.join(pd.DataFrame(outcomes).add_prefix("y"))


def survey(rng, n_strata=15, per_unit=25):
    """Two units in each stratum, numbered 1 and 2. The effect differs most between the strata."""
    stratum, unit = np.divmod(np.arange(2 * n_strata).repeat(per_unit), 2)
    n, by_stratum = len(unit), np.linspace(-1.5, 1.5, n_strata)
    a, noise = rng.standard_normal((2, n))
    shared = rng.standard_normal((2, 2 * n_strata))[:, 2 * stratum + unit]
    w = rng.random(n) < expit(0.5 * a)
    y = a + 0.5 * shared[0] + w * (1 + by_stratum[stratum] + 0.4 * shared[1]) + noise
    weights = np.linspace(1, 3, n_strata)
    columns = {"a": a, "w": w, "y": y, "stratum": stratum, "unit": unit + 1}
    people = pd.DataFrame(columns | {"weight": weights[stratum], "older": rng.random(n) < 0.5})
    return people, 1 + np.average(by_stratum, weights=weights)


def gappy_cohort(n, rng):
    """A number and a category confound, and each lacks 30% of its values. The effect is 2."""
    a, b = rng.standard_normal((2, n))
    site = rng.integers(3, size=n)
    w = rng.random(n) < expit(0.7 * a + 0.3 * b + 0.8 * (site == 1) - 0.3)
    y0, y1 = a + 0.5 * b + (site == 1) + np.array([[0], [2]]) + rng.standard_normal((2, n))
    gaps = rng.random((2, n)) < expit(-0.9 + 0.5 * b)
    site = pd.Series(np.array(["east", "north", "south"])[site]).mask(gaps[1])
    columns = {"a": np.where(gaps[0], np.nan, a), "b": b, "site": site, "w": w}
    return pd.DataFrame(columns | {"y": np.where(w, y1, y0), "y1": y1, "ite": y1 - y0})


def poor_overlap(n, rng):
    a, b, noise = rng.standard_normal((3, n))
    e, effect = expit(2.5 * a - 1), 1 + 0.5 * a
    w = rng.random(n) < e
    return pd.DataFrame({"a": a, "b": b, "w": w, "y": a + b + w * effect + noise}), e, effect


@cache
def overlap_effect():
    _, e, effect = poor_overlap(2_000_000, np.random.default_rng(0))
    return np.average(effect, weights=e * (1 - e))


def _record(analysis, row, truth):
    covers = float(row["ci_lower"] <= truth <= row["ci_upper"])
    error = {"error": row["estimate"] - truth, "std err": row["std_err"]}
    return {"analysis": analysis, "covers": covers} | error


def _share(analysis, happened):
    return {"analysis": analysis, "covers": float(np.mean(happened))}


def _inside(intervals, values):
    return values.between(intervals["lower"], intervals["upper"])


def loss(n, rng, options):
    people = lost_cohort(n, rng)
    res = cmc("y ~ age + b | w", people, **options)
    stayed = cmc("y ~ age + b | w", people.dropna(), repeats=1, **options)
    inside = _inside(res.interval(), people["ite"])
    return [
        _record("Loss to follow-up", res.average("ATE"), 2),
        _record("The same, with the lost people dropped", stayed.average("ATE"), 2),
        _share("Lost people's own effects", inside[people["y"].isna()]),
    ]


def arms(n, rng, options):
    res = cmc("y ~ a + b | arm", three_arms(n, rng), control=0, **options)
    ends = res.conf_int(adjusted=True)
    return [
        _record("Three arms: 2 against 0", res.contrast(2).average("ATE"), 2),
        _record("Three arms: 2 against 1", res.contrast(2, 1).average("ATE"), 1),
        _share("Both adjusted intervals", all((ends[0] <= [1, 2]) & (ends[1] >= [1, 2]))),
    ]


def trial(n, rng, options):
    people = three_arms(n, rng, randomised=True, effects=0 * EFFECTS)
    res = cmc("I(y > 0.5) ~ a + b | arm", people, control=0, trial=True, **options)
    return [
        _record("Trial of three equal arms, with events", res.contrast(1).average("ATE"), 0),
        _share("Its joint test finds nothing", res.pvalue >= 0.05),
        _share(
            "Its test of variation finds nothing", res.contrast(1).heterogeneity().pvalue >= 0.05
        ),
    ]


def strata(n, rng, options):
    people, truth = survey(rng, per_unit=n // 30)
    options = options | {"weights": "weight", "groups": "unit", "strata": "stratum"}
    res = cmc("y ~ a | w", people, subset="older", **options)
    return [_record("A domain of a stratified survey", res.average("ATE"), truth)]


def imputation(n, rng, options):
    people, new, formula = gappy_cohort(n, rng), gappy_cohort(n, rng), "y ~ a + b + site | w"
    res = cmc(formula, people, missing="multiple", **options | {"adaptive": True})
    single = cmc(formula, people, missing="impute", repeats=1, **options)
    inside = [
        _inside(res.get_prediction(data, which="treated").interval(), data["y1"])[data["a"].isna()]
        for data in (people, new)
    ]
    return [
        _record("Multiple imputation", res.average("ATE"), 2),
        _record('The same, with `missing="impute"`', single.average("ATE"), 2),
        _share("Held-out outcomes of people with a gap", inside[0]),
        _share("Outcomes of new people with a gap", inside[1]),
    ]


def overlap(n, rng, options):
    res = cmc("y ~ a + b | w", poor_overlap(n, rng)[0], **options)
    return [_record("The ATO under poor overlap", res.average("ATO"), overlap_effect())]


DESIGNS = {design.__name__: design for design in (loss, arms, trial, strata, imputation, overlap)}


def run_design(settings, design, seed):
    rng = np.random.default_rng([seed, list(DESIGNS).index(design)])
    # The spread's model has no part in the averages.
    return DESIGNS[design](
        300 if settings.quick else 900, rng, {"random_state": seed, "adaptive": False}
    )


def designs(settings):
    """Coverage of 95% intervals under each study design."""
    names = list(DESIGNS)[: 1 if settings.quick else None]
    tasks = [{"design": name, "seed": seed} for seed in settings.seeds(200) for name in names]
    runs = run_tasks(settings, run_design, tasks).groupby("analysis", sort=False)
    table = pd.DataFrame(
        {
            "cover": runs["covers"].mean(),
            "bias": runs["error"].mean(),
            "SD": runs["error"].std(),
            "mean SE": runs["std err"].mean(),
        }
    )
    show("Coverage at 95%", table.map("{:.3f}".format, na_action="ignore"))
