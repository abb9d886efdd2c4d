"""The experiments of Jonkers et al. (2024) and Alaa et al. (2023), with their settings."""

from functools import partial

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor

from benchmarks import cases, figures
from benchmarks.runner import run_tasks, show, with_error
from cmcstats import cmc, conformal_meta, weighted_conformal

VARIANTS = [f"{kind} {method}" for kind in "TSX" for method in ("pseudo-mc", "mc")]
META, WEIGHTED = ["DR", "IPW", "X"], ["naive", "exact", "inexact"]
SETUPS = [name for name in cases.SYNTHETIC if not name.endswith("unequal")]
# Median coverage / mean width at 90%, read by eye from Figures 2 and 7 of Jonkers et al.
PUBLISHED = pd.DataFrame(
    [
        ["0.89-0.90 / 5.1-5.6", "0.98 / 6.7", "0.99 / 9.2", "1.00 / 9.8", "0.88 / 4.5"],
        ["0.88-0.90 / 4.8-5.4", "0.97 / 7.5", "0.99 / 8.6", "1.00 / 9.6", "0.86 / 4.3"],
        ["0.90-0.92 / 5.2-5.5", "0.98 / 6.9", "0.99 / 8.8", "1.00 / 9.2", "0.85 / 4.3"],
        ["0.91-0.93 / 5.5-5.9", "0.98 / 7.2", "1.00 / 9.4", "1.00 / 10.8", "0.89 / 4.9"],
        ["0.90-0.92 / 5.7-6.1", "0.99 / 7.4", "0.99 / 9.6", "1.00 / 12.0", "0.91 / 5.9"],
        ["0.89-0.91 / 5.2-5.7", "0.98 / 7.8", "0.99 / 8.9", "1.00 / 9.8", "0.84 / 4.5"],
    ],
    SETUPS,
    ["CMC", "DR", "naive", "exact", "inexact"],
)
_LEVELS = [0.05, 0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.9, 0.95]
# These methods refit at each level, so they get fewer.
_REFIT_LEVELS = [0.05, 0.5, 0.9, 0.95]
_RHOS = [-1, -0.5, 0.25, 0.5, 0.75, 1]


class SharedForest(RegressorMixin, BaseEstimator):
    """A default random forest. Methods that ask for the very same fit share it, to save time."""

    work = {}  # noqa: RUF012

    def __init__(self, n_estimators=100, random_state=None):
        self.n_estimators, self.random_state = n_estimators, random_state

    def fit(self, x, y):
        self.key_ = joblib.hash((x, y, self.get_params()))
        if self.key_ not in self.work:
            self.work[self.key_] = RandomForestRegressor(**self.get_params()).fit(x, y)
        return self

    def predict(self, x):
        key = self.key_, joblib.hash(x)
        if key not in self.work:
            self.work[key] = self.work[self.key_].predict(x)
        return self.work[key]


def _load(settings, setup, seed, rho=0.0):
    if setup in ("ihdp", "nlsm"):
        return getattr(cases, setup)(settings.data, seed)
    sizes = (2000, 3000) if setup.startswith("alaa") else (2500, 2500)
    return cases.synthetic(setup, seed, *(800, 200) if settings.quick else sizes, rho=rho)


def replicate(settings, setup, seed):
    SharedForest.work.clear()
    case = _load(settings, setup, seed)
    forest = SharedForest(3 if settings.quick else 100)
    shared = {"estimator": forest, "folds": "split", "random_state": seed}
    known = "propensity" if setup in SETUPS else None
    # The observed data do not depend on the true rho, so one fit serves every value.
    truths = {rho: _load(settings, setup, seed, rho).test for rho in _RHOS if setup in SETUPS}
    records = []

    def record(name, mean, interval, levels):
        for level in levels:
            lower, upper = interval(alpha=round(1 - level, 2)).to_numpy().T
            widths = pd.Series(upper - lower).replace(np.inf, np.nan)
            scores = cases.score(case, mean, lower, upper)
            scores |= {"width": widths.mean(), "infinite": widths.isna().mean()}
            records.append({"method": name, "level": level, "rho": 0} | scores)
            for rho, truth in truths.items() if level == 0.9 else ():
                cover = truth["ite"].between(lower, upper).mean()
                records.append({"method": name, "level": level, "rho": rho, "cover": cover})

    for name in VARIANTS:
        kind, method = name.split()
        # The paper's method does not weight by the propensity.
        fit = cmc(case.formula, case.train, kind, method=method, propensity=0.5, **shared)
        prediction = fit.get_prediction(case.test)
        record(name, prediction.mean(), prediction.interval, _LEVELS)
    for name in META + WEIGHTED:
        method = conformal_meta if name in META else weighted_conformal
        fit = method(case.formula, case.train, name, propensity=known, **shared)
        levels = _REFIT_LEVELS if setup in SETUPS and not settings.quick else [0.9]
        record(name, fit.predict(case.test), partial(fit.interval, case.test), levels)
        if name in META:
            order = fit.stochastic_order(case.test, truth="ite").frame
            records += order.assign(method=f"{name} scores").to_dict("records")
    return records


def replication(settings):
    """Both papers' experiments, beside their published figures."""
    runs = dict.fromkeys(SETUPS[: 1 if settings.quick else None], settings.seeds(20))
    if settings.data:
        runs |= {"ihdp": settings.seeds(20)[:50], "nlsm": settings.seeds(5)}
    results = run_tasks(
        settings, replicate, [{"setup": s, "seed": i} for s in runs for i in runs[s]]
    )
    at_90 = results.query("level == 0.9 and rho == 0")
    medians = at_90.groupby(["setup", "method"]).agg({"cover": "median", "width": "mean"})
    rows = {}
    for setup in PUBLISHED.index.intersection(list(runs)):
        ours = medians.loc[setup]
        low, high = ours.loc[VARIANTS].min(), ours.loc[VARIANTS].max()
        cells = ours.apply(lambda row: f"{row['cover']:.2f} / {row['width']:.1f}", axis=1)
        cells["CMC"] = (
            f"{low['cover']:.2f}-{high['cover']:.2f} / {low['width']:.1f}-{high['width']:.1f}"
        )
        rows |= {
            (setup, "ours"): cells[PUBLISHED.columns],
            (setup, "published"): PUBLISHED.loc[setup],
        }
    show("Median coverage / mean width at 90%", pd.DataFrame(rows).T.rename_axis(["set-up", ""]))
    for measure, digits in (("cover", 3), ("width", 2), ("infinite", 3), ("error", 2)):
        cells = at_90.groupby(["method", "setup"])[measure].agg(partial(with_error, digits=digits))
        show(
            f"Mean {measure}, with its Monte Carlo error",
            cells.unstack().loc[VARIANTS + META + WEIGHTED, list(runs)],
        )
    synthetic = results[results["setup"].isin(SETUPS)].replace(np.inf, np.nan)
    figures.save(settings.output, synthetic, VARIANTS, META, WEIGHTED)
