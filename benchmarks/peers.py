"""Other packages. A function of a case gives expected effects and 90% intervals."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from benchmarks.cases import ALPHA
from tests.literal import LiteralLearner

_GRF = """
given <- commandArgs(TRUE)
d <- read.csv(given[1])
fit <- grf::{}, num.threads = {}, seed = as.integer(given[2]))
writeLines(format({}, digits = 10))
"""
_EACH_PERSON = (
    "with(predict(fit, estimate.variance = TRUE), rbind(predictions, sqrt(variance.estimates)))"
)


@cache
def has_grf():
    probe = ["Rscript", "-e", "library(grf)"]
    return shutil.which("Rscript") and not subprocess.run(probe, capture_output=True).returncode


def run_grf(call, people, seed, wanted=_EACH_PERSON, threads=1):
    """One of R's forests, with its defaults: out-of-bag effects, beside their standard errors.

    `call` lacks its end.
    """
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder) / "fit.R", Path(folder) / "people.csv"
        script.write_text(_GRF.format(call, threads, wanted))
        people.to_csv(table, index=False)
        printed = subprocess.check_output(["Rscript", script, table, str(seed)], text=True)
    return np.array(printed.split(), dtype=float).reshape(-1, 2)


def paper(case, seed):
    """The paper's pseudo-MC T-learner, transcribed literally, with default forests."""
    x, y, w, new = case.arrays()
    fit = LiteralLearner("T", RandomForestRegressor(random_state=seed), seed=seed).fit(x, y, w)
    return fit.predict(new), *fit.interval(new, ALPHA).T


def bayesian_causal_forest(case, seed):
    effects, draws = causal_forest_draws(*case.arrays(), seed)
    return effects.mean(axis=1), *np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2], axis=1)


def causal_forest_draws(x, y, w, new, seed):
    """stochtree's draws of `new` people's expected effects; and the same with both arms' noise."""
    from stochtree import BCFModel

    model = BCFModel()
    model.sample(
        X_train=x,
        Z_train=w.astype(float),
        y_train=y,
        X_test=new,
        Z_test=np.ones(len(new)),
        num_gfr=10,
        num_mcmc=200,
        general_params={"random_seed": seed, "num_threads": 1},
    )
    effects = np.tile(model.tau_hat_test.reshape(len(new), -1), 5)
    noise_sd = np.tile(np.sqrt(2 * model.global_var_samples), 5)
    return effects, np.random.default_rng(seed).normal(effects, noise_sd)


def causal_forest(case, seed):
    """EconML's, with its defaults. It gives no interval for an individual effect."""
    from econml.dml import CausalForestDML

    x, y, w, new = case.arrays()
    model = CausalForestDML(discrete_treatment=True, random_state=seed, n_jobs=1)
    return model.fit(y, w, X=x).effect(new), np.nan, np.nan


def grf_slope(people, seed):
    """The average partial effect of the column `a` on `y`, from the forest's own scores."""
    call = "causal_forest(d[grep('^x', names(d))], d$y, d$a"
    return run_grf(call, people, seed, "grf::average_treatment_effect(fit)")[0, 0]
