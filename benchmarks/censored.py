"""Censored times. The defaults were tuned on `TUNED`, and never on `UNSEEN`.

Every set-up has 15 uniform covariates, as the rows of `x`.
"""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from benchmarks.cases import ALPHA
from benchmarks.peers import has_grf, run_grf
from benchmarks.runner import fit_once, run_tasks, show
from cmcstats.datasets.censored import SETTINGS, Setting

COVARIATES = [f"x{j}" for j in range(15)]
FORMULA = f"Surv(time, status) ~ {' + '.join(COVARIATES)} | w"
_FOREST = "causal_survival_forest(d[-(1:3)], d$time, d$w, d$status, horizon = {}"


def _weibull(log_hazard, shape=1.0):
    return stats.weibull_min(shape, scale=np.exp(-log_hazard / shape))


def _mild(x):
    """Fifteen mild confounders, with a standard deviation of 0.9 in all."""
    return 0.8 * (x - 0.5).sum(axis=0)


def _steady(x, arm):
    return _weibull(np.full(x.shape[1], -1.0))


TUNED = SETTINGS | {
    "nothing to find": Setting(
        1, lambda x, arm: _weibull(_mild(x) - 1), _steady, lambda x: expit(_mild(x))
    ),
    "one hazard ratio": Setting(
        1, lambda x, arm: _weibull(4 * x[0] + 2 * x[1] - 4 - 0.5 * arm, 1.5), _steady
    ),
    "crossing, for some": Setting(
        2, lambda x, arm: _weibull(x[0] - 1, 1.8 - 1.2 * arm * (x[4] > 0.5)), _steady
    ),
}
UNSEEN = {
    "crossing hazards": Setting(
        2, lambda x, arm: _weibull(x[0] + x[3] - 1.6 + 0.2 * arm, 2 - 1.4 * arm), _steady
    ),
    "late benefit, for some": Setting(
        2,
        lambda x, arm: stats.lognorm(0.6 + arm * x[7], scale=np.exp(0.3 - x[1] + 0.2 * arm * x[7])),
        lambda x, arm: _weibull(x[1] - 1.8),
    ),
    "rare events": Setting(
        1, lambda x, arm: _weibull(2 * x[0] + x[2] - 4.6 - 0.5 * arm, 1.3), _steady
    ),
    "heavy dropout": Setting(
        1,
        lambda x, arm: stats.fisk(2, scale=np.exp(0.8 - 1.5 * x[0] + arm * (x[1] - 0.2))),
        lambda x, arm: _weibull(1.2 * x[0] + 0.4 * arm - 0.6),
    ),
    "opposite effects": Setting(
        3,
        lambda x, arm: stats.gamma(2, scale=np.exp(np.sin(6 * x[2]) / 2 + arm * (x[5] - 0.5))),
        lambda x, arm: stats.uniform(1, 4),
    ),
}
SETUPS = TUNED | UNSEEN


def censored_case(name, seed, n=2000):
    return SETUPS[name].simulate(n, 0.0, np.random.default_rng(seed))


def score_times(settings, method, setup, seed):
    people, horizon = (
        censored_case(setup, seed, 400 if settings.quick else 2000),
        SETUPS[setup].horizon,
    )
    if method == "grf":
        table = people[["time", "status", "w", *COVARIATES]]
        effects = run_grf(_FOREST.format(horizon), table, seed)[:, 0]
        return [{"grf": _error(effects, people["cate"])}]
    res = fit_once(FORMULA, people, horizon=horizon, scale="time")
    frame = res.get_prediction().summary_frame(ALPHA)
    on_risk = res.with_scale("risk").get_prediction()
    record = {
        "error": _error(frame["mean"], people["cate"]),
        "one constant": people["cate"].std(),
        "cover": people["ite"].between(frame["pi_lower"], frame["pi_upper"]).mean(),
        "no change": frame["p_zero"].mean(),
        "truly": (people["ite"] == 0).mean(),
        "error in risk": _error(on_risk.mean(), people["risk"]),
        "mean's cover": people["cate"]
        .between(*res.get_prediction().conf_int().T.to_numpy())
        .mean(),
        "in risk": people["risk"].between(*on_risk.conf_int().T.to_numpy()).mean(),
    }
    return [record]


def _error(estimates, truth):
    return float(np.mean((estimates - truth) ** 2) ** 0.5)


def censored(settings):
    """Each person's effect on a censored time, beside grf where R has it."""
    setups = ["cui_4"] if settings.quick else list(SETUPS)
    methods = ["T"] + ["grf"] * bool(settings.peers and not settings.quick and has_grf())
    tasks = [
        {"method": method, "setup": setup, "seed": seed}
        for setup in setups
        for method in methods
        for seed in settings.seeds(15 if setup in SETTINGS else 5)
    ]
    results = run_tasks(settings, score_times, tasks).drop(columns=["seed", "method"])
    table = results.groupby("setup", sort=False).mean().map("{:.3f}".format)
    table.insert(0, "tuned on", ["yes" if setup in TUNED else "no" for setup in setups])
    show("Censored times", table.rename_axis("set-up"))


def _three(x):
    return x[0] + x[1] + x[2] - 1.5


def _pair(x):
    return 2.0 * ((x[0] > 0.5) == (x[1] > 0.5)) - 1


def _changing_shape(x, arm):
    """Who leaves early and who late depends on x0, which no proportional hazard can say."""
    return stats.weibull_min(np.exp(2.5 * (0.5 - x[0])), scale=1.1 + 0.4 * arm)


LEVELS = {
    "informative dropout": Setting(
        1,
        lambda x, arm: _weibull(1.5 * _three(x) - 0.7 - 0.4 * arm),
        lambda x, arm: _weibull(_three(x) * (1.5 - arm) - 0.7),
        lambda x: expit(_three(x)),
    ),
    # The events get additive models here, which cannot learn `_pair`.
    "event model wrong, censoring hard": Setting(
        1,
        lambda x, arm: _weibull(_pair(x) - 0.7 - 0.4 * arm),
        lambda x, arm: _weibull(0.8 * arm * _pair(x) - 0.7),
    ),
    "censoring model wrong": Setting(
        1,
        lambda x, arm: _weibull(3 * x[0] - 2.2 - 0.4 * arm),
        _changing_shape,
    ),
    "few events": UNSEEN["rare events"],
    "event model wrong": Setting(
        1, _changing_shape, lambda x, arm: _weibull(2 * x[0] - 1.8 + arm / 2)
    ),
}


def check_averages(settings, setup, seed):
    setting, rng = LEVELS[setup], np.random.default_rng([seed, list(LEVELS).index(setup)])
    people = setting.simulate(400 if settings.quick else 1500, 0.0, rng)
    estimator = "linear" if setup.startswith("event model wrong") else None
    res = fit_once("Surv(time, status) ~ x0 + x1 + x2 | w", people, horizon=1, estimator=estimator)
    records = []
    for scale, truth in (("risk", "risk"), ("time", "cate")):
        fit = res.with_scale(scale)
        values = fit.params["ATE"], fit.bse["ATE"], fit._fit.crude.difference.value
        names = "estimate", "std_err", "crude"
        records.append(
            dict(zip(names, values, strict=True), scale=scale, true=people[truth].mean())
        )
    return records


def censored_averages(settings):
    """Bias and coverage of the ATE where censoring is informative, or a model is wrong."""
    setups = list(LEVELS)[: 1 if settings.quick else None]
    tasks = [{"setup": setup, "seed": seed} for seed in settings.seeds(100) for setup in setups]
    rows = {}
    for key, runs in run_tasks(settings, check_averages, tasks).groupby(["setup", "scale"]):
        errors = runs[["estimate", "crude"]].sub(runs["true"].mean(), axis=0)
        bias = errors.mean() / runs["std_err"].mean()
        covered = (errors["estimate"].abs() < stats.norm.isf(0.025) * runs["std_err"]).mean()
        rows[key] = {"bias": bias["estimate"], "Kaplan-Meier's": bias["crude"], "cover": covered}
    table = pd.DataFrame(rows).T.rename_axis(["set-up", "scale"])
    show("The ATE: bias in standard errors, and coverage at 95%", table.map("{:z.2f}".format))
