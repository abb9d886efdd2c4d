"""Dose-response curves and the effect in compliers, beside regressions and grf."""

from functools import cache

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

from benchmarks.peers import grf_slope, has_grf
from benchmarks.runner import fit_once, run_tasks, show

_HORIZON = 1.0
_PEERS_SEEDS = 20
# The dose's distribution, the outcome's kind, and the curve.
SETUPS = {
    "flat": ("normal", "number", "flat"),
    "flat, with a pile at 0": ("piled", "number", "flat"),
    "flat, for an event": ("normal", "event", "flat"),
    "straight": ("normal", "number", "straight"),
    "slopes that differ": ("normal", "number", "modified"),
    "bent, heaped doses": ("heaped", "number", "bent"),
    "bent, with a pile at 0": ("piled", "number", "bent"),
    "bent, with a long tail": ("tailed", "number", "bent"),
    "an event": ("normal", "event", "straight"),
    "a censored time": ("normal", "censored", "straight"),
    "200 small confounders": ("crowded", "number", "straight"),
}


def _people(shape, n, rng):
    """Covariates, doses and a baseline. The covariates explain about a third of the dose."""
    if shape == "crowded":
        x = 1.0 * (rng.random((n, 200)) < 0.05)
        index = (x - 0.05) @ np.random.default_rng(0).normal(0, 0.2, 200)
        return x, index + rng.standard_normal(n), index
    x = rng.standard_normal((n, 5))
    index = 0.5 * x[:, 0] - 0.3 * x[:, 1] + 0.5 * (np.abs(x[:, 2]) - 0.8)
    latent = index + rng.standard_normal(n)
    doses = {
        "normal": latent,
        "heaped": np.where(rng.random(n) < 0.7, latent.round(), latent.round(1)),
        "piled": np.exp(latent / 2) * (rng.random(n) < expit(0.4 + x[:, 0] + x[:, 3])),
        "tailed": np.exp(0.8 * latent),
    }
    return x, doses[shape], 0.7 * x[:, 0] + 0.6 * (np.abs(x[:, 2]) - 0.8) + 0.4 * x[:, 3]


def _means(setup, x, baseline, doses):
    shape, kind, curve = SETUPS[setup]
    bent = np.tanh(doses) if shape == "heaped" else np.log1p(np.abs(doses))
    effects = {"flat": 0, "straight": 0.3 * doses, "bent": 0.8 * bent}
    index = baseline + (effects | {"modified": (0.3 + 0.25 * x[:, 0]) * doses})[curve]
    if kind == "censored":
        return -np.expm1(-_HORIZON * np.exp(index - 1))
    return expit(index - 0.8) if kind == "event" else index


def _outcomes(kind, means, x, rng):
    if kind == "censored":
        time = rng.exponential(-_HORIZON / np.log1p(-means.clip(max=1 - 1e-12)))
        censoring = rng.exponential(3 * np.exp(-0.4 * x[:, 0]))
        return {"time": np.minimum(time, censoring), "y": time < censoring}
    if kind == "event":
        return {"y": 1 * (rng.random(len(means)) < means)}
    return {"y": means + rng.standard_normal(len(means))}


@cache
def _truths(setup):
    """Doses over the central 90%, the curve at those, its best line, and a shift's effect."""
    x, doses, baseline = _people(SETUPS[setup][0], 200_000, np.random.default_rng(10**6))

    def curve(at):
        return [_means(setup, x[:50_000], baseline[:50_000], dose).mean() for dose in at]

    central = np.unique(np.quantile(doses, np.linspace(0.05, 0.95, 19)))
    nodes = np.unique(np.quantile(doses, np.r_[np.linspace(0, 0.99, 100), 0.995, 0.999, 1]))
    slope = np.polyfit(doses, np.interp(doses, nodes, curve(nodes)), 1)[0]
    return central, np.array(curve(central)), slope


def check_doses(settings, setup, seed):
    shape, kind, _ = SETUPS[setup]
    rng = np.random.default_rng(seed)
    x, doses, baseline = _people(shape, 300 if settings.quick else 1000, rng)
    people = pd.DataFrame(x).add_prefix("x")
    terms = " + ".join(people)
    people = people.assign(a=doses, **_outcomes(kind, _means(setup, x, baseline, doses), x, rng))
    outcome, options = ("Surv(time, y)", {"horizon": _HORIZON}) if kind == "censored" else ("y", {})
    res = fit_once(f"{outcome} ~ {terms} | a", people, dose=True, **options)
    central, curve, slope = _truths(setup)
    report = res.curve(central)
    low, high = res.conf_int().loc["slope"]
    record = {
        "slope's cover": float(low <= slope <= high),
        "band's cover": np.mean(
            (report.frame["ci_lower"] <= curve) & (curve <= report.frame["ci_upper"])
        ),
        "finds a curve": float(report.pvalue < 0.05),
        "slope's error": (res.params["slope"] - slope) ** 2,
    }
    shift = res.shift(0.5).iloc[0]
    scale = res._fit.scale
    moved = doses + 0.5 * (scale.reaches(doses) & scale.reaches(doses + 0.5))
    gain = np.mean(_means(setup, x, baseline, moved) - _means(setup, x, baseline, doses))
    record["shift's cover"] = float(shift["ci_lower"] <= gain <= shift["ci_upper"])
    record |= _for_new_people(res, setup, central[[-3, 2]], rng)
    if kind != "censored":
        record["regression's"] = (
            smf.ols(f"y ~ {terms} + a", people).fit().params["a"] - slope
        ) ** 2
        if settings.peers and not settings.quick and seed < _PEERS_SEEDS and has_grf():
            record["ours, in grf's runs"] = record["slope's error"]
            record["grf's"] = (grf_slope(people, seed) - slope) ** 2
    return [record]


def _for_new_people(res, setup, doses, rng):
    """Cover of 95% bands for one dose against another, and of 90% intervals at the first."""
    shape, kind, _ = SETUPS[setup]
    x, _, baseline = _people(shape, 500, rng)
    new = pd.DataFrame(x, index=np.arange(500) + 10**6).add_prefix("x")
    high, low = (_means(setup, x, baseline, dose) for dose in doses)
    errors = res.predict(new, dose=doses[0], against=doses[1]) - (high - low)
    std_errs = res._fit.effect_std_errs(res._fit.model.new_people(x), *doses)
    record = {"person's band": np.mean(np.abs(errors) <= 1.96 * std_errs)}
    if kind == "number":
        y = _outcomes(kind, high, x, rng)["y"]
        ends = res.get_prediction(new, dose=doses[0]).interval(0.1)
        record["outcome, at 90%"] = np.mean((ends["lower"] <= y) & (y <= ends["upper"]))
    return record


def doses(settings):
    """Cover and error of a dose's curve, its slope, a shift, and people's own curves."""
    setups = ["straight"] if settings.quick else SETUPS
    tasks = [{"setup": setup, "seed": seed} for setup in setups for seed in settings.seeds(200)]
    means = (
        run_tasks(settings, check_doses, tasks)
        .drop(columns="seed")
        .groupby("setup", sort=False)
        .mean()
    )
    errors = means.filter(["slope's error", "regression's", "ours, in grf's runs", "grf's"])
    shares = means.drop(columns=errors.columns).map("{:.2f}".format, "ignore")
    show("Doses", shares.join((errors**0.5).map("{:.3f}".format, "ignore")))


def check_compliers(settings, kind, uptake, seed):
    """The frail take the treatment less, and some of the fittest controls find it anyway."""
    rng = np.random.default_rng(seed)
    n = 300 if settings.quick else 1000
    x, frailty, chance = *rng.standard_normal((2, n)), rng.random(n)
    assigned = rng.integers(2, size=n)
    always = chance < 0.1 * expit(-frailty)
    took = always | (
        (assigned == 1)
        & (chance < 0.1 * expit(-frailty) + 2 * uptake * expit(-frailty).clip(0.1, 0.9))
    )
    if kind == "number":
        y, truth = x + frailty - 0.5 * took + rng.standard_normal(n), -0.5
    else:
        y, truth = rng.random(n) < 0.2 + 0.5 * expit(x + 2 * frailty) - 0.15 * took, -0.15
    people = pd.DataFrame({"x": x, "assigned": assigned, "took": 1 * took, "y": 1 * y})
    row = (
        fit_once("y ~ x | assigned", people, trial=True, received="took").complier_effect().iloc[0]
    )
    low, high = smf.ols("y ~ x + took", people).fit().conf_int().loc["took"]
    return [
        {
            "cover": float(row["ci_lower"] <= truth <= row["ci_upper"]),
            "unbounded": float(np.isinf(row["ci_upper"])),
            "as treated, by regression": float(low <= truth <= high),
        }
    ]


def compliers(settings):
    """Cover of the effect in compliers, where assignment moves uptake by much or by little."""
    tasks = [
        {"kind": kind, "uptake": uptake, "seed": seed}
        for kind, uptake in [("number", 0.5), ("event", 0.5), ("number", 0.03)]
        for seed in settings.seeds(200)
    ]
    runs = run_tasks(settings, check_compliers, tasks).drop(columns="seed")
    show("Compliers", runs.groupby(["kind", "uptake"], sort=False).mean().map("{:.2f}".format))
