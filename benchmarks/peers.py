"""Other packages on the same cases. Each gives the expected effect and a 90% interval."""

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from benchmarks.cases import ALPHA
from tests.literal import LiteralLearner


def paper(case, seed):
    """The paper's pseudo-MC T-learner, transcribed literally, with default forests."""
    x, y, w, new = case.arrays()
    fit = LiteralLearner("T", RandomForestRegressor(random_state=seed), seed=seed).fit(x, y, w)
    return fit.predict(new), *fit.interval(new, ALPHA).T


def bayesian_causal_forest(case, seed):
    """stochtree's model, with each draw's noise added for both arms."""
    from stochtree import BCFModel

    x, y, w, new = case.arrays()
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
    draws = np.random.default_rng(seed).normal(effects, noise_sd)
    return effects.mean(axis=1), *np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2], axis=1)


def causal_forest(case, seed):
    """EconML's, with its defaults. It gives no interval for an individual effect."""
    from econml.dml import CausalForestDML

    x, y, w, new = case.arrays()
    model = CausalForestDML(discrete_treatment=True, random_state=seed, n_jobs=1)
    return model.fit(y, w, X=x).effect(new), np.nan, np.nan
