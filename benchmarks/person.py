"""Each person's expected effect where the variation is moderate: its error, and its interval."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.stats import gmean, norm

from benchmarks import person_cases
from benchmarks.peers import causal_forest_draws, has_grf, run_grf
from benchmarks.runner import fit_once, run_tasks, show

# Each family's cells, what makes its people, and its number of seeds.
FAMILIES = {
    "faint, numbers": (person_cases.FAINT, partial(person_cases.faint, binary=False), 5),
    "faint, events": (person_cases.FAINT, partial(person_cases.faint, binary=True), 5),
    "by risk": (person_cases.BY_RISK, person_cases.by_risk, 8),
    "plasmodes, numbers": (person_cases.PLASMODES, partial(person_cases.plasmode, binary=False), 5),
    "plasmodes, events": (person_cases.PLASMODES, partial(person_cases.plasmode, binary=True), 5),
}
_LEVELS = (np.arange(50) + 0.5) / 50
# Each of their fits takes about ten seconds.
_PEERS_SEEDS = 2
_Z = norm.isf(0.025)


def ours(people, family, seed, **options):
    """Each method gives expected effects, their 95% intervals, and any quantiles of effects."""
    formula = f"y ~ {' + '.join(people.filter(like='x'))} | w"
    prediction = fit_once(formula, people, trial=family == "by risk", **options).get_prediction()
    return prediction.mean(), *prediction.conf_int().T.to_numpy(), prediction.quantile(_LEVELS)


def regression(people, family, seed, *, by_risk):
    """The treatment interacts with every covariate, or with the risk that they predict."""
    is_event = people["y"].nunique() == 2
    model = partial(sm.GLM, people["y"], family=sm.families.Binomial() if is_event else None)
    x = sm.add_constant(people.filter(like="x").to_numpy())
    w = people[["w"]].to_numpy()
    if by_risk:
        x = sm.add_constant(x @ model(np.hstack([x, w])).fit().params.to_numpy()[:-1])
    fit = model(np.hstack([x, w * x])).fit()
    designs = [np.hstack([x, arm * x]) for arm in (0, 1)]
    means = [fit.predict(design) for design in designs]
    slopes = [fit.family.variance(mean)[:, None] for mean in means]
    gradient = slopes[1] * designs[1] - slopes[0] * designs[0]
    margin = _Z * np.sqrt((gradient @ fit.cov_params().to_numpy() * gradient).sum(axis=1))
    effect = means[1] - means[0]
    quantiles = _quantiles(*means, None if is_event else fit.scale)
    return effect, effect - margin, effect + margin, quantiles


def grf(people, family, seed):
    known = ", W.hat = 0.5" * (family == "by risk")
    table = people[["y", "w", *people.filter(like="x")]]
    effect, std_err = run_grf(f"causal_forest(d[-(1:2)], d$y, d$w{known}", table, seed).T
    return effect, effect - _Z * std_err, effect + _Z * std_err, None


def bcf(people, family, seed):
    x = people.filter(like="x").to_numpy()
    effects, draws = causal_forest_draws(x, people["y"].to_numpy(), people["w"].to_numpy(), x, seed)
    ends = np.quantile(effects, [0.025, 0.975], axis=1)
    return effects.mean(axis=1), *ends, np.quantile(draws, _LEVELS, axis=1).T


METHODS = {
    "cmcstats": ours,
    'folds="split"': partial(ours, folds="split"),
    "regression, every interaction": partial(regression, by_risk=False),
    "regression, by risk": partial(regression, by_risk=True),
    "grf": grf,
    "Bayesian causal forest": bcf,
}


def _quantiles(control, treated, variance):
    """Of effects with independent noise: normal with that `variance`, or an event's with None."""
    control, treated = (np.asarray(means)[:, None] for means in (control, treated))
    if variance is not None:
        return norm.ppf(_LEVELS, treated - control, (2 * variance) ** 0.5)
    return 1.0 * (1 - treated * (1 - control) < _LEVELS) - (control * (1 - treated) > _LEVELS)


def _crps(quantiles, effects):
    """The continuous ranked probability score, as twice the mean pinball loss."""
    errors = effects[:, None] - np.asarray(quantiles)
    return 2 * np.maximum(_LEVELS * errors, (_LEVELS - 1) * errors).mean()


def score_people(settings, method, family, cell, seed):
    _, make, _ = FAMILIES[family]
    people = make(cell, seed)[: 300 if settings.quick else None]
    effect, lower, upper, quantiles = METHODS[method](people, family, seed)
    truth = people["m1"] - people["m0"]
    record = {
        "error": np.mean((effect - truth) ** 2) ** 0.5,
        "cover": truth.between(lower, upper).mean(),
        "width": np.mean(upper - lower),
    }
    if quantiles is not None:
        best = _quantiles(people["m0"], people["m1"], None if people["y"].nunique() == 2 else 1)
        # Each person's true effect, at a level of their own.
        levels = np.random.default_rng(seed).integers(len(_LEVELS), size=len(people))
        effects = best[np.arange(len(people)), levels]
        record["CRPS"] = _crps(quantiles, effects) / _crps(best, effects)
    return [record]


def _methods(settings, family, seed):
    methods = list(METHODS)[:4]
    if settings.peers and not settings.quick and seed < _PEERS_SEEDS:
        methods += ["grf"] * bool(has_grf()) + ["Bayesian causal forest"] * ("numbers" in family)
    return methods


def _table(results):
    cells = results.groupby(["family", "method", "cell"], sort=False).mean()
    by_method = cells.groupby(["family", "method"], sort=False)
    return pd.DataFrame(
        {
            "error": by_method["error"].agg(gmean).map("{:.4f}".format),
            "cover": by_method["cover"].mean().map("{:.2f}".format),
            "least": by_method["cover"].min().map("{:.2f}".format),
            "width": by_method["width"].agg(gmean).map("{:.3f}".format),
            "CRPS": by_method["CRPS"].mean().map("{:.3f}".format, na_action="ignore"),
        }
    )


def person(settings):
    """Error, cover and width of people's expected effects, beside regressions, grf and BCF."""
    tasks = [
        {"method": method, "family": family, "cell": cell, "seed": seed}
        for family, (cells, _, n_seeds) in list(FAMILIES.items())[: 1 if settings.quick else None]
        for cell in list(cells)[: 1 if settings.quick else None]
        for seed in settings.seeds(n_seeds)
        for method in _methods(settings, family, seed)
    ]
    results = run_tasks(settings, score_people, tasks)
    is_peer = results["method"].isin(list(METHODS)[4:])
    is_ours = results["method"] == "cmcstats"
    show("People's expected effects, with 95% intervals", _table(results[~is_peer]))
    first = results[(is_ours | is_peer) & (results["seed"] < _PEERS_SEEDS)]
    show("The first seeds, beside the forests", _table(first))
    by_cell = results[is_ours].groupby(["family", "cell"], sort=False)[["error", "cover", "width"]]
    show("By cell", by_cell.mean().map("{:.3f}".format))
