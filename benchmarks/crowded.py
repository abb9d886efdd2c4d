"""The ATE among hundreds of small confounders, beside the regression that adjusts for them all."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from benchmarks.runner import fit_once, run_tasks, show_averages

HORIZON = 1.0
# A trace of a penalty keeps a practice with no events from having an infinite coefficient.
_TRACE = 1e-6


def practices(rng, n_people=1500):
    """About six people in each practice, which moves both their treatment and their outcome."""
    n_practices = n_people // 6
    practice = rng.integers(n_practices, size=n_people)
    age = rng.standard_normal(n_people)
    confounding = rng.standard_normal(n_practices)[practice]
    covariates = pd.DataFrame({"practice": [f"P{code}" for code in practice], "age": age})
    return covariates, confounding, confounding + age


def claims(rng, n_people=2000, n_codes=300, strength=1.0):
    """Codes that 1% to 10% of people have. Each adds a little to the treatment and the outcome."""
    has_code = rng.random((n_people, n_codes)) < rng.uniform(0.01, 0.1, n_codes)
    burden = has_code @ np.abs(rng.standard_normal(n_codes))
    confounding = strength * (burden - burden.mean()) / burden.std()
    return pd.DataFrame(1 * has_code).add_prefix("code"), confounding, confounding


def related_claims(rng, n_people=250, n_codes=400):
    """Codes that come in families of ten, and push either way."""
    family = rng.standard_normal((n_people, n_codes // 10)).repeat(10, axis=1)
    has_code = family + rng.standard_normal((n_people, n_codes)) > 1.8
    burden = has_code @ rng.standard_normal(n_codes)
    confounding = (burden - burden.mean()) / burden.std()
    return pd.DataFrame(1 * has_code).add_prefix("code"), confounding, confounding


# Each gives the covariates, the log odds of treatment, and the baseline of the outcome.
SETUPS = {
    "practices": practices,
    "claims": claims,
    "claims that confound a little": lambda rng: claims(rng, 600, 100, strength=0.3),
    "claims that do nothing": lambda rng: claims(rng, 600, 100, strength=0.0),
    "400 codes, 250 people": lambda rng: claims(rng, 250, 400),
    "the same, in families": related_claims,
    "the same, doing nothing": lambda rng: claims(rng, 250, 400, strength=0.0),
}
MAIN = ["practices", "claims", "400 codes, 250 people"]
CELLS = [(setup, "number") for setup in SETUPS]
CELLS += [(setup, kind) for kind in ("event", "censored") for setup in ("practices", "claims")]


def with_outcome(kind, baseline, w, rng):
    """The outcome's columns, and the true ATE of these people."""
    n_people = len(w)
    if kind == "number":
        return {"y": baseline + 0.5 * w + rng.standard_normal(n_people)}, 0.5
    if kind == "event":
        control, treated = (expit(baseline - 1 + 0.5 * arm) for arm in (0, 1))
        y = rng.random(n_people) < np.where(w, treated, control)
        return {"y": 1 * y}, np.mean(treated - control)
    control, treated = (np.exp(0.7 * baseline - 1 + 0.4 * arm) for arm in (0, 1))
    event_time = rng.exponential(1 / np.where(w, treated, control))
    censoring_time = rng.exponential(2.5, n_people)
    columns = {"y": np.minimum(event_time, censoring_time), "status": event_time <= censoring_time}
    return columns, np.mean(np.exp(-control * HORIZON) - np.exp(-treated * HORIZON))


def standardised_regression(kind, covariates, people):
    """The ATE by least squares, or by logistic or exponential regression and standardisation."""
    x = pd.get_dummies(covariates, drop_first=True).assign(w=people["w"]).to_numpy(float)
    if x.shape[1] >= len(x):
        return np.nan
    if kind == "number":
        return LinearRegression().fit(x, people["y"]).coef_[-1]
    arms = [np.column_stack([x[:, :-1], np.full(len(x), arm)]) for arm in (0, 1)]
    if kind == "event":
        model = LogisticRegression(C=1 / (_TRACE * len(x)), solver="newton-cholesky")
        model.fit(x, people["y"])
        control, treated = (model.predict_proba(each)[:, 1] for each in arms)
    else:
        model = PoissonRegressor(alpha=_TRACE, solver="newton-cholesky")
        model.fit(x, people["status"] / people["y"], sample_weight=people["y"])
        control, treated = (-np.expm1(-model.predict(each) * HORIZON) for each in arms)
    return np.mean(treated - control)


def check_crowded(settings, setup, kind, seed):
    rng = np.random.default_rng([seed, CELLS.index((setup, kind))])
    make = SETUPS[setup]
    covariates, log_odds, baseline = make(rng, 240) if settings.quick else make(rng)
    w = 1 * (rng.random(len(log_odds)) < expit(log_odds))
    columns, truth = with_outcome(kind, baseline, w, rng)
    people = covariates.assign(w=w, **columns)
    # The spread's model has no part in the averages.
    if kind == "censored":
        res = fit_once("Surv(y, status) ~ . | w", people, horizon=HORIZON, adaptive=False)
    else:
        res = fit_once("y ~ . | w", people, adaptive=False)
    regression = standardised_regression(kind, covariates, people)
    return [res.average("ATE").to_dict() | {"truth": truth, "regression": regression}]


def crowded(settings):
    """Bias and coverage of the ATE with hundreds of practices or claim codes as confounders."""
    cells = CELLS[: 1 if settings.quick else None]
    tasks = [
        {"setup": setup, "kind": kind, "seed": seed}
        for seed in settings.seeds(200)
        for setup, kind in cells
        if setup in MAIN or seed in settings.seeds(50)
    ]
    results = run_tasks(settings, check_crowded, tasks)
    show_averages("Hundreds of small confounders", results, ["setup", "kind"])
