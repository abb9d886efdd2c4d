"""The ATE where weights would be huge, or where some people never reach the horizon."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.crowded import HORIZON, standardised_regression
from benchmarks.runner import fit_once, run_tasks, show, show_averages


def _measured(rng, log_odds, baseline, effect):
    w = 1 * (rng.random(len(log_odds)) < expit(log_odds))
    y = baseline + effect * w + rng.standard_normal(len(w))
    return {"w": w, "y": y}, np.mean(effect)


def few_counterparts(rng, a, b):
    """A sixth of people have a propensity under 0.05 or over 0.95. The outcome bends."""
    return _measured(rng, 2 * a, a + 0.3 * a**2 + b, 1 + 0.5 * a)


def mostly_extrapolated(rng, a, b):
    return _measured(rng, 5 * a, a + b, np.ones(len(a)))


def rare_controls_in_a_group(rng, a, b):
    """One person in ten has a propensity of 0.98, and gains half as much again."""
    in_group = a > 1.28
    columns, truth = _measured(rng, 3.9 * in_group, in_group + b, 1 + 0.5 * in_group)
    return columns | {"a": 1 * in_group}, truth


def _followed(rng, log_odds, log_hazard, censoring_time):
    """Hazards are constant, so the exponential regression is exactly right."""
    w = 1 * (rng.random(len(log_odds)) < expit(log_odds))
    control, treated = (np.exp(log_hazard - 0.5 * arm) for arm in (0, 1))
    event_time = rng.exponential(1 / np.where(w, treated, control))
    columns = {
        "w": w,
        "y": np.minimum(event_time, censoring_time),
        "status": event_time <= censoring_time,
        "unreachable": censoring_time < HORIZON,
    }
    return columns, np.mean(np.exp(-control) - np.exp(-treated))


def late_third(rng, a, b):
    """A third of people, at higher risk, are followed for a fifth of the horizon."""
    is_late = a > 0.43
    return _followed(rng, 0.5 * b, 0.5 * b + 0.6 * is_late - 0.7, np.where(is_late, 0.2, 2.0))


def staggered_entry(rng, a, b):
    """Later entrants are treated more often and do better. Half cannot reach the horizon."""
    entry = a.argsort().argsort() / len(a)
    return _followed(rng, 2 * entry - 1, 0.5 * b - entry, 2.02 - 2 * entry)


def hardly_followed_group(rng, a, b):
    """One person in ten drops out early nine times in ten."""
    drops_out = (a > 1.28) & (rng.random(len(a)) < 0.9)
    censoring_time = rng.exponential(np.where(drops_out, 0.02, 2.0))
    columns, truth = _followed(rng, 1 + 0 * b, 0.5 * b + 0.5 * (a > 1.28) - 1.2, censoring_time)
    return columns | {"unreachable": False}, truth


SETUPS = {
    setup.__name__.replace("_", " "): setup
    for setup in (
        late_third,
        staggered_entry,
        hardly_followed_group,
        few_counterparts,
        mostly_extrapolated,
        rare_controls_in_a_group,
    )
}


def check_extrapolation(settings, setup, seed):
    rng = np.random.default_rng([seed, list(SETUPS).index(setup)])
    a, b = rng.standard_normal((2, 400 if settings.quick else 1000))
    columns, truth = SETUPS[setup](rng, a, b)
    people = pd.DataFrame({"a": a, "b": b} | columns)
    covariates = people[["a", "b"]]
    if "status" not in people:
        res = fit_once("y ~ a + b | w", people, adaptive=False)
        record = {"regression": standardised_regression("number", covariates, people)}
    else:
        res = fit_once("Surv(y, status) ~ a + b | w", people, horizon=HORIZON)
        flagged = res.get_prediction().summary_frame()["low_overlap"]
        unreachable = people["unreachable"]
        record = {
            "regression": standardised_regression("censored", covariates, people),
            "could not reach it": flagged[unreachable].astype(float).mean(),
            "the others": flagged[~unreachable].astype(float).mean(),
        }
    return [res.average("ATE").to_dict() | {"truth": truth} | record]


def extrapolation(settings):
    """Bias and coverage of the ATE under poor overlap, and with people who enter late."""
    setups = list(SETUPS)[: 1 if settings.quick else None]
    tasks = [{"setup": setup, "seed": seed} for seed in settings.seeds(200) for setup in setups]
    results = run_tasks(settings, check_extrapolation, tasks)
    show_averages("Huge weights and short follow-up", results, ["setup"])
    flagged = results.groupby("setup", sort=False)[["could not reach it", "the others"]].mean()
    show("Share flagged, by the horizon", flagged.dropna().map("{:.2f}".format))
