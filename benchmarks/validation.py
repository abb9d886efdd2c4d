"""Validation, updating and other populations: by simulation, and on GUSTO and IST."""

from functools import cache

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

from benchmarks.runner import fit_once, run_tasks, show, with_error
from cmcstats import cmc
from cmcstats.data.sampling import Sampling
from cmcstats.estimation.grouping import rank_ranges
from cmcstats.estimation.performance import Predicted
from cmcstats.estimation.rate import rank_weights

_COVARIATES = "x0 + x1 + x2 + x3"
_HORIZON = 1.5
# How a site's true effects follow the model's, about their mean; and the factor on that mean.
_WRONG = {"right": (1, 1), "halved": (0.5, 0.5), "reversed": (-1, -1), "noise": (0, 1)}


def _covariates(n, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.standard_normal((n, 4)) + np.array([shift, shift, 0, 0]))
    people = people.add_prefix("x").set_axis(np.arange(n) + 10**7 * seed)
    chance = expit(0.6 * people["x0"] - 0.4 * people["x1"] + 0.3 * np.abs(people["x2"]) - 0.2)
    return people.assign(w=1 * (rng.random(n) < chance)), rng


def _cohort(kind, n, seed, shift=0.0, level=0.0, factor=1.0, slope=1.0):
    """Confounded, with a curved baseline. The last three arguments make another site differ."""
    people, rng = _covariates(n, seed, shift)
    x0, x1, x2 = (people[name] for name in ("x0", "x1", "x2"))
    baseline = level + 0.7 * x0 + 0.5 * np.abs(x2) - 0.4
    effect = -0.6 * factor - slope * (0.6 * x1 + 0.3 * (x0.clip(0) - 0.4))
    means = np.array([baseline, baseline + effect])
    index = np.choose(people["w"], means)
    if kind == "number":
        return people.assign(y=index + rng.standard_normal(n), truth=effect)
    if kind == "event":
        risks = expit(means - 0.5)
        return people.assign(y=rng.random(n) < expit(index - 0.5), truth=risks[1] - risks[0])
    risks = -np.expm1(-_HORIZON * np.exp(means - 1))
    people = people.assign(truth=risks[1] - risks[0])
    return _censored(people, rng.exponential(np.exp(1 - index)), rng)


def _censored(people, time, rng):
    censoring = rng.exponential(4 * np.exp(-0.4 * people["x0"]))
    return people.assign(time=np.minimum(time, censoring), y=time < censoring)


def _fit(kind, people):
    if kind == "censored":
        return fit_once(f"Surv(time, y) ~ {_COVARIATES} | w", people, horizon=_HORIZON)
    return fit_once(f"y ~ {_COVARIATES} | w", people)


@cache
def _model(kind, n):
    return _fit(kind, _cohort(kind, n, 999))


def _site(kind, model, wrong, n, seed):
    """People whose true means come from the model's own, so that its true slope is known."""
    people, rng = _covariates(n, seed + 1, shift=0.3)
    means = np.array([model.get_prediction(people, which=a).mean() for a in ("control", "treated")])
    slope, factor = _WRONG[wrong]
    effect = means[1] - means[0]
    truth = factor * effect.mean() + slope * (effect - effect.mean())
    # About the arms' middle, so that risks stay possible.
    middle = means.mean(axis=0) if wrong != "noise" or kind == "number" else 0.35
    means = middle + np.array([[-0.5], [0.5]]) * truth
    people = people.assign(m0=means[0], m1=means[1], predicted=effect)
    own = np.choose(people["w"], means)
    if kind == "number":
        return people.assign(y=own + rng.standard_normal(n))
    if kind == "event":
        return people.assign(y=rng.random(n) < own)
    return _censored(people, rng.exponential(-_HORIZON / np.log1p(-own)), rng)


@cache
def _truths(kind, wrong, n):
    """What the measures estimate, from a large site in which every outcome is known."""
    site = _site(kind, _model(kind, n), wrong, 20 * n, 10**4)
    effect = (site["m1"] - site["m0"]).to_numpy()
    ranks = rank_ranges(-site["predicted"].to_numpy(), np.ones(len(site)))
    truths = {
        "observed": effect.mean(),
        "slope": _WRONG[wrong][0],
        "AUTOC": -rank_weights(*ranks)["AUTOC"] @ effect / len(site),
        "net benefit": np.mean(-effect * (site["predicted"] < 0)),
    }
    if wrong != "right":
        return truths
    mean = site["m1"].to_numpy()
    if kind == "number":
        return truths | {"bias": 0, "arm's slope": 1, "r2": 1 - 1 / (mean.var() + 1)}
    # Each person counts once with the event and once without.
    twice = np.tile(mean, 2), np.repeat([1.0, 0.0], len(mean)), np.r_[mean, 1 - mean]
    known = Predicted(*twice, Sampling(2 * len(mean)), is_risk=True)
    of_arm = {"c": known.concordance().value, "brier": known.brier().value}
    return truths | {"observed_over_expected": 1, "arm's slope": 1} | of_arm


def check_validation(settings, kind, wrong, seed):
    n = 300 if settings.quick else 2000
    model = _model(kind, n)
    site = _site(kind, model, wrong, n, seed)
    check = model.validate(site, prefer="lower", repeats=1, random_state=seed)
    of_arm = check.arms.loc["treated"].rename({"slope": "arm's slope"})
    found = pd.concat([check.frame, of_arm, check.decision_curve[:1].rename({0: "net benefit"})])
    record = {
        name: float(found["ci_lower"][name] <= truth <= found["ci_upper"][name])
        for name, truth in _truths(kind, wrong, n).items()
    }
    if wrong == "right":
        curve = check._curves[1]
        record["curve"] = curve["predicted"].between(curve["ci_lower"], curve["ci_upper"]).mean()
    if kind == "number":
        plain = smf.ols(f"y ~ {_COVARIATES} + w * predicted", site).fit().conf_int()
        record["regression's slope"] = float(
            np.diff(plain.loc["w:predicted"] > _WRONG[wrong][0])[0]
        )
    return [record | {"fails": float("do not hold" in check.verdict)}]


_SITES = {
    "the same": {},
    "half the effect": {"level": 0.5, "factor": 0.5, "slope": 0.5},
    "the reverse": {"factor": -1, "slope": -1},
    "one effect for all": {"slope": 0},
}


def check_update(settings, kind, site, n, seed):
    model = _fit(kind, _cohort(kind, 300 if settings.quick else 2000, seed + 500))
    there, later = (
        _cohort(kind, size, s + 1, 0.3, **_SITES[site]) for size, s in ((n, seed), (2000, 777))
    )
    new = model.update(there, repeats=1, random_state=seed)
    ends = new.get_prediction(later).conf_int()
    fits = {"before": model, "after": new, "a new fit": _fit(kind, there)}
    errors = {k: np.mean((fit.predict(later) - later["truth"]) ** 2) for k, fit in fits.items()}
    return [errors | {"cover": later["truth"].between(ends["lower"], ends["upper"]).mean()}]


@cache
def _target_truths(kind):
    people = _cohort(kind, 10**6, 9999, shift=0.5)
    return people["truth"].mean(), people["truth"][people["x3"] > 0].mean()


def check_population(settings, kind, seed):
    people = _cohort(kind, 300 if settings.quick else 1500, seed + 1)
    res = _fit(kind, people)
    rows = _covariates(500, seed + 5000, shift=0.5)[0]
    truth, in_half = _target_truths(kind)
    for_rows = res.with_population(rows)
    found = {
        "500 rows": for_rows.conf_int().loc["ATE"].tolist(),
        "published means": res.with_population({"x0": 0.5, "x1": 0.5})
        .conf_int()
        .loc["ATE"]
        .tolist(),
        "the study's own": res.conf_int().loc["ATE"].tolist(),
    }
    if kind == "number":
        centred = people.assign(**(people[list(rows)[:4]] - rows.iloc[:, :4].mean()))
        plain = smf.ols(f"y ~ w * ({_COVARIATES})", centred).fit()
        found["regression, 500 rows"] = plain.conf_int().loc["w"].tolist()
    half = for_rows.subgroups(people["x3"] > 0).frame[["ci_lower", "ci_upper"]].iloc[1].tolist()
    cases = [(name, ends, truth) for name, ends in found.items()]
    return [
        {
            "target": name,
            "cover": float(low <= own <= high),
            "bias": (low + high) / 2 - own,
            "width": high - low,
        }
        for name, (low, high), own in [*cases, ("half of the rows", half, in_half)]
    ]


def _real(settings):
    gusto = pd.read_csv(settings.data / "gusto.csv.gz").query("tx != 'SK+tPA'")
    gusto["event"] = gusto["day30"]
    terms = "age + Killip + sysbp + pulse + pmi + miloc"
    ist = pd.read_csv(settings.data / "ist.csv.gz").query("1 <= OCCODE <= 4")
    ist["event"] = 1 * (ist["OCCODE"] <= 2)
    ist["tx"] = ist["RXASP"].map({"Y": "aspirin", "N": "none"})
    of_ist = "AGE + SEX + RSBP + RCONSC + RDELAY + STYPE + RVISINF"
    studies = {
        "GUSTO, regions 9 to 16": (gusto, terms, "tPA", gusto["regl"] <= 8),
        "IST, outside the UK": (ist, of_ist, "aspirin", ist["COUNTRY"] == "UK"),
        "IST, the UK": (ist, of_ist, "aspirin", ist["COUNTRY"] != "UK"),
    }
    rows = {}
    for name, (people, terms, treated, is_first) in studies.items():
        first, rest = people[is_first], people[~is_first]
        res = cmc(f"event ~ {terms} | tx", first, treated=treated, trial=True)
        check = res.validate(rest, prefer="lower", trial=True)
        plain = smf.logit(f"event ~ {terms} + tx", first).fit(disp=0).predict(rest).to_numpy()
        everyone = np.ones(len(rest))
        c = Predicted(plain, rest["event"].to_numpy(), everyone, Sampling(len(rest)), True)
        frame = check.frame.mul([100, 100, 1, 100], axis=0)
        cells = frame.apply(lambda r: "{:.2f} ({:.2f} to {:.2f})".format(*r), axis=1).to_dict()
        cells["predicted"] = f"{frame['estimate']['predicted']:.2f}"
        arms = check.arms["estimate"].unstack()[["observed_over_expected", "c"]]
        rows[name] = cells | arms.apply(lambda own: "{:.3f}, {:.3f}".format(*own)).to_dict()
        rows[name]["regression's"] = f"{c.y.mean() / plain.mean():.3f}; {c.concordance().value:.3f}"
        rows[name]["verdict"] = check.verdict
    show("Real trials, with effects in points", pd.DataFrame(rows).T)


def validation(settings):
    """Whether a validation's intervals cover, and whether it catches a model that is wrong."""
    kinds = ["number"] if settings.quick else ["number", "event", "censored"]
    tasks = [
        {"kind": kind, "wrong": wrong, "seed": seed}
        for kind in kinds
        for wrong in list(_WRONG)[: 1 if kind == "censored" else None]
        for seed in settings.seeds(200 if wrong == "right" else 40)
    ]
    runs = run_tasks(settings, check_validation, tasks).drop(columns="seed")
    shares = runs.groupby(["kind", "wrong"], sort=False).mean()
    show("Cover of 95% intervals, and the share that fail", shares.map("{:.2f}".format, "ignore"))
    if settings.data is not None and not settings.quick:
        _real(settings)


def updating(settings):
    """The error of people's expected effects at a new site, before and after `update`."""
    tasks = [
        {"kind": kind, "site": site, "n": n, "seed": seed}
        for kind in (["number"] if settings.quick else ["number", "event", "censored"])
        for site, n in [("the same", 200), *((site, 2000) for site in list(_SITES)[1:])]
        for seed in settings.seeds(20 if n == 200 else 5)
    ]
    runs = run_tasks(settings, check_update, tasks[: 1 if settings.quick else None])
    means = runs.drop(columns="seed").groupby(["kind", "site", "n"], sort=False).mean()
    table = (means**0.5).map("{:.3f}".format).assign(cover=means["cover"].map("{:.2f}".format))
    show("Error at the new site", table)


def populations(settings):
    """Cover of another population's average effect, from its rows or from its means."""
    tasks = [
        {"kind": kind, "seed": seed}
        for kind in (["number"] if settings.quick else ["number", "event", "censored"])
        for seed in settings.seeds(100 if kind == "censored" else 200)
    ]
    runs = run_tasks(settings, check_population, tasks).groupby(["kind", "target"], sort=False)
    table = runs[["cover", "width"]].mean().map("{:.3f}".format)
    show("Another population", table.assign(bias=runs["bias"].apply(with_error, 3)))
