"""Odds and hazard ratios, beside the regression that is their true model."""

from functools import cache

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit, logit

from benchmarks.runner import fit_once, run_tasks, show, with_error
from cmcstats.regressions.cox import Spells, cox

_TERMS = "x0 + x1 + x2 + x3"
_HORIZON = 1.5
_LOG_RATIO = -0.5


def _cohort(kind, n, seed, *, confounded=True):
    """One conditional ratio for all. Censoring follows a covariate, and more so if treated."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.standard_normal((n, 4))).add_prefix("x")
    x0, x1, x2, _ = people.to_numpy().T
    w = 1 * (rng.random(n) < expit(confounded * (0.6 * x0 - 0.4 * x1 + 0.3 * np.abs(x2) - 0.2)))
    index = 0.7 * x0 + 0.4 * x1 + 0.5 * np.abs(x2) - 1.3 + _LOG_RATIO * w
    if kind == "event":
        return people.assign(w=w, y=1 * (rng.random(n) < expit(index)))
    time = rng.exponential(np.exp(-index))
    censoring = rng.exponential(3 * np.exp(-(0.2 + 0.5 * w) * x0))
    if not confounded:
        for arm in 0, 1:
            censoring[w == arm] = rng.permutation(censoring[w == arm])
    return people.assign(w=w, time=np.minimum(time, censoring), y=1 * (time < censoring))


@cache
def _marginal(kind):
    """From a vast trial whose censoring has the same pattern, but follows no covariate."""
    people = _cohort(kind, 2 * 10**6, 10**6, confounded=False)
    if kind == "event":
        return np.diff(logit(people.groupby("w")["y"].mean()))[0]
    time = people["time"].to_numpy()
    is_event = (people["y"] == 1).to_numpy() & (time <= _HORIZON)
    spells = Spells(0 * time, time.clip(max=_HORIZON), is_event, np.ones(len(time)))
    return cox(people[["w"]].to_numpy(float), spells)[0][0]


def check_ratios(settings, kind, seed):
    people = _cohort(kind, 300 if settings.quick else 1500, seed)
    right = f"{_TERMS} + abs(x2) + w"
    if kind == "event":
        res = fit_once(f"y ~ {_TERMS} | w", people)
        frame = res.odds_ratio()
        plain = smf.logit(f"y ~ {right}", people).fit(disp=0).conf_int().loc["w"]
    else:
        res = fit_once(f"Surv(time, y) ~ {_TERMS} | w", people, horizon=_HORIZON)
        frame = res.hazard_ratio()
        status = people["y"] * (people["time"] <= _HORIZON)
        plain = smf.phreg(f"time ~ {right}", people, status=status).fit().conf_int()[-1]
    ends = np.log(frame[["ci_lower", "ci_upper"]])
    cases = {
        "marginal": (ends.loc["marginal"], _marginal(kind)),
        "conditional": (ends.loc["conditional"], _LOG_RATIO),
        "the true regression": (plain, _LOG_RATIO),
    }
    finds_trend = res.subgroups().trend_pvalue < 0.05
    return [
        {
            "ratio": name,
            "cover": float(low <= truth <= high),
            "bias": (low + high) / 2 - truth,
            "width": high - low,
            "finds a trend": float(finds_trend) if name == "conditional" else np.nan,
        }
        for name, ((low, high), truth) in cases.items()
    ]


def ratios(settings):
    """Cover of the odds and hazard ratios, and false findings of an interaction with risk."""
    tasks = [
        {"kind": k, "seed": seed} for k in ("event", "censored") for seed in settings.seeds(200)
    ]
    runs = run_tasks(settings, check_ratios, tasks).groupby(["kind", "ratio"], sort=False)
    table = runs[["cover", "width", "finds a trend"]].mean().map("{:.3f}".format, "ignore")
    show("Log ratios", table.assign(bias=runs["bias"].apply(with_error, 3)))
