"""Real data sets, beside published or directly computed references."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

from benchmarks.runner import run_tasks, show
from cmcstats import cmc, datasets
from cmcstats.data.study import both_arms
from cmcstats.reports.analyses.balance_frame import balance_frame

_RHC_NOT_BASELINE = [
    *("ptid", "swang1", "dth30", "t3d30", "death", "adld3p", "urin1"),
    *("sadmdte", "dschdte", "dthdte", "lstctdte"),
]


def _row(analysis, res, reference, target="ATE"):
    lower, upper = res.conf_int().loc[target]
    ours = f"{res.params[target]:.3f} ({lower:.3f} to {upper:.3f})"
    return {"analysis": analysis, "people": str(res.nobs), "ours": ours, "reference": reference}


def _over_seeds(analysis, fits):
    effects, error = pd.Series([res.params["ATE"] for res in fits]), fits[0].bse["ATE"]
    span = f"{effects.min():.3g} to {effects.max():.3g}; SD {effects.std() / error:.3f} of the SE"
    return {
        "analysis": f"{analysis}, over {len(fits)} seeds",
        "people": str(fits[0].nobs),
        "ours": span,
    }


def nhefs(settings):
    formula = (
        "wt82_71 ~ sex + race + age + C(education) + smokeintensity + smokeyrs + C(exercise)"
        " + C(active) + wt71 | qsmk"
    )
    people = datasets.load("nhefs")
    fits = [cmc(formula, people, random_state=s, adaptive=False) for s in settings.seeds(20)]
    reference = "3.50 (2.47 to 4.53), IP weighting for treatment and loss"
    return [_row("NHEFS, weight change", fits[0], reference), _over_seeds("NHEFS", fits)]


def rhc_seeds(settings):
    people = pd.read_csv(settings.data / "rhc.csv.gz").fillna({"cat2": "none"})
    formula = f"dth30 ~ {' + '.join(people.columns.drop(_RHC_NOT_BASELINE))} | swang1"
    fits = [cmc(formula, people, treated="RHC", random_state=s) for s in settings.seeds(20)]
    return [_over_seeds("RHC, 30-day death, 51 covariates", fits)]


def rhc(settings):
    people = pd.read_csv(settings.data / "rhc.csv.gz").fillna({"cat2": "none"})
    few = cmc("dth30 ~ sex + age + edu + race + ca | swang1", people, treated="RHC")
    terms = " + ".join(people.columns.drop(_RHC_NOT_BASELINE))
    every = cmc(f"death ~ {terms} + I(wtkilo1 == 0) | swang1", people, treated="RHC")
    logistic = sm.Logit(every.model.treatment, sm.add_constant(every.model.exog)).fit(disp=0)
    cohort = every._cohort
    gaps = [
        balance_frame(
            cohort, cohort.study.balancing_weights(both_arms(chance[cohort.rows.positions]))
        )["smd_after"]
        .abs()
        .mean()
        for chance in (every.propensity.to_numpy(), logistic.predict())
    ]
    return [
        _row("RHC, 30-day death, 5 covariates", few, "0.084 (0.059 to 0.109), TMLE"),
        _row("RHC, any death, 51 covariates, ATT", every, "0.064, IP weighting", "ATT"),
        {
            "analysis": "RHC, mean absolute SMD after weighting",
            "people": str(every.nobs),
            "ours": f"{gaps[0]:.3f}",
            "reference": f"{gaps[1]:.3f}, plain logistic model",
        },
    ]


def nlsm(settings):
    people = pd.read_csv(settings.data / "nlsm.csv")
    equal = 1 / people.groupby("schoolid")["Y"].transform("size")
    formula = "Y ~ S3 + C(C1) + C2 + C3 + C(XC) + X1 + X2 + X3 + X4 + X5 | Z"
    res = cmc(formula, people, groups="schoolid", weights=equal)
    return [_row("NLSM, schools weighted equally", res, "0.247 ± 0.04, causal forest")]


def actg(settings):
    people, design = pd.read_csv(settings.data / "actg175.csv"), {"control": 0, "trial": True}
    formula = "cd420 ~ age + wtkg + karnof + cd40 + cd80 + gender + race + symptom + str2 | arms"
    res = cmc(formula, people, **design).contrast(1)
    crude = people.groupby("arms")["cd420"].mean().diff()[1]
    rows = [_row("ACTG 175, CD4, arm 1 against 0", res, f"{crude:.2f}, randomised difference")]
    arms = cmc("Surv(days, cens) ~ 1 | arms", people, horizon=1000, event=1, **design)
    references = {
        "risk": "0.3704 (0.0223); 0.2078 (0.0187); 0.2132 (0.0190); 0.2423 (0.0191)",
        "time": "827.88 (12.10); 920.95 (8.40); 918.37 (8.74); 902.61 (9.11)",
    }
    for (scale, reference), digits in zip(references.items(), (4, 2), strict=True):
        means = arms.with_scale(scale).means()[["estimate", "std_err"]].to_numpy()
        ours = "; ".join(f"{mean:.{digits}f} ({error:.{digits}f})" for mean, error in means)
        analysis = f"ACTG 175, {scale} to day 1000 (SE) in the four arms"
        row = {"analysis": analysis, "people": str(arms.nobs), "ours": ours}
        rows.append(row | {"reference": f"{reference}, Kaplan-Meier in R"})
    return rows


def nhanes(settings):
    people, rows = pd.read_csv(settings.data / "nhanes.csv.gz"), []
    design = {"weights": "WTMEC2YR", "groups": "SDMVPSU", "strata": "SDMVSTRA"}
    domains = {
        "all": (None, "-1.8465 (0.1900)"),
        "65 and over": (people["Age"] >= 65, "-2.2127 (0.3986)"),
    }
    for name, (subset, reference) in domains.items():
        res = cmc("BMI ~ 1 | PhysActive", people, subset=subset, **design)
        row = _row(f"NHANES, BMI (SE), no covariates, {name}", res, f"{reference}, R's survey")
        rows.append(row | {"ours": f"{res.params['ATE']:.4f} ({res.bse['ATE']:.4f})"})
    formula = "BMI ~ Age + Gender + Race1 + Education + Poverty | PhysActive"
    adjusted = cmc(formula, people, missing="multiple", **design)
    return [*rows, _row("NHANES, BMI, adjusted and imputed", adjusted, "none")]


def twins(settings):
    pairs = pd.read_csv(settings.data / "twins.csv.gz")
    covariates = pairs.columns.drop(["pair", "outcome0", "outcome1", "y0", "y1"])
    heavier = np.random.default_rng(0).random(len(pairs)) < 0.5
    people = pairs.assign(w=heavier, y=np.where(heavier, pairs["y1"], pairs["y0"]))
    prediction = cmc(f"y ~ {' + '.join(covariates)} | w", people, propensity=0.5).get_prediction()
    bounds = {-1: 1 - prediction.prob_bounds(-1).mean(), 1: prediction.prob_bounds(0).mean()}
    return [
        {
            "analysis": f"Twins, share with effect {effect:+d}",
            "people": str(len(pairs)),
            "ours": f"bounds {ends.min():.3f} to {ends.max():.3f}",
            "reference": f"{(pairs['y1'] - pairs['y0'] == effect).mean():.3f}, true share",
        }
        for effect, ends in bounds.items()
    ]


ANALYSES = {
    analysis.__name__: analysis for analysis in (nhefs, rhc, rhc_seeds, nlsm, actg, nhanes, twins)
}


def analyse(settings, name):
    return ANALYSES[name](settings)


def cohorts(settings):
    """Real data sets beside their references. All but NHEFS need --data."""
    names = list(ANALYSES) if settings.data else ["nhefs"]
    results = run_tasks(settings, analyse, [{"name": name} for name in names])
    show("Average effects with 95% intervals", results.drop(columns="name").set_index("analysis"))
