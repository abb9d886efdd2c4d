"""A methods paragraph, written from the settings that a fit really used."""

import platform
from importlib.metadata import version

from cmcstats.arrays import has_wild_value
from cmcstats.display import settings, small_cells
from cmcstats.display.wording import Names, p_equals
from cmcstats.errors import counted
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Study
from cmcstats.learning.variation import Variation

REFERENCES = [
    "Jonkers J, Verhaeghe J, Van Wallendael G, Duchateau L, Van Hoecke S (2024). Conformal Monte "
    "Carlo meta-learners for predictive inference of individual treatment effects. "
    "arXiv:2402.04906.",
    "VanderWeele TJ, Ding P (2017). Sensitivity analysis in observational research: introducing "
    "the E-value. Annals of Internal Medicine 167:268-274.",
]
_LIBRARIES = ("cmcstats", "numpy", "scipy", "pandas", "scikit-learn", "formulaic", "statsmodels")
_BLEND = "a blend of penalised regressions, kernel regression and boosted trees"


def methods_paragraph(
    cohort: Cohort, options: Options, method: str, variation: Variation, n_flagged: int
) -> str:
    names, study = Names.of(cohort.reader), cohort.study
    covariates = ", ".join(factor.name for factor in cohort.formula.covariates.factors.values())
    learner = _BLEND if options.estimator is None else settings.base_learner(options.estimator)
    splitting = f"cross-fitted in {options.folds} folds"
    calibration = (
        f"Predictive distributions were calibrated on held-out residuals, weighted by the inverse "
        f"propensity, with a {'covariate-dependent' if options.adaptive else 'constant'} spread."
    )
    if study.binary:
        calibration = "Risks were calibrated on held-out rows and joined by a Gaussian copula."
    propensity = settings.propensity(options)
    if options.propensity is None or hasattr(options.propensity, "fit"):
        kernel = "" if options.is_split else ", kernel regression"
        blend = f"by a blend of penalised logistic regressions{kernel} and boosted trees"
        model = blend if options.propensity is None else propensity
        tilted = "" if options.is_split else " adjusted to balance the covariates,"
        propensity = f"estimated out of fold {model},{tilted} and bounded away from 0 and 1"
    sentences = [
        f"We estimated the effect on {names.outcome} of {names.contrast} in {len(study)} people, "
        + (f"adjusting for {covariates}." if covariates else "with no covariates."),
        f"We dropped {_people(cohort.flow.dropped.sum()).lower()} with missing values."
        * bool(cohort.flow.dropped.sum()),
        "Missing covariates got an indicator, and the training fold's mean or level shares."
        * cohort.reader.impute,
        f"Individual effects came from a conformal Monte Carlo meta-learner [1] ({method}).",
        f"The base learner was {learner}, "
        + ("fitted on a three-way split." if options.is_split else f"{splitting}."),
        f"Effects were modelled on {options.modifiers} alone." * bool(options.modifiers),
        _calibration(variation, options, study) * variation.calibrated,
        f"The propensity was {propensity}.",
        f"{_people(n_flagged)} had few counterparts in one arm, so their effects are extrapolated."
        * bool(n_flagged),
        calibration,
        "The correlation between a person's two potential outcomes, given the covariates, was "
        f"assumed to be {options.rho:g} and was varied in a sensitivity analysis.",
        "Average effects are augmented inverse probability weighted estimates from held-out "
        f"predictions, with {'cluster-robust ' * (study.clusters is not None)}influence-function "
        "standard errors.",
        *(f"The analysis used {part}." for part in settings.design(cohort, options)),
        "All estimates assume no unmeasured confounding, for which we give the E-value [2].",
        f"The random seed was {options.seed}.",
    ]
    return " ".join(filter(None, sentences))


def _people(count: int) -> str:
    if small_cells.is_masked(count):
        return f"Fewer than {small_cells.FEWEST} people"
    return counted(count, "person", "people")


def _calibration(variation: Variation, options: Options, study: Study) -> str:
    what = "odds ratio" if study.binary else "effect"
    test = f"test of a constant {what}, {p_equals(variation.pvalue)}"
    combined = " combined with a penalised R-learner and" * (options.estimator is None)
    kept = f"Their variation ({test}) was{combined} shrunk to what held-out data supported."
    if not variation.found:
        kept = f"Held-out data supported no variation ({test}), so all were given the same {what}."
    pulled_in = ", with one extreme outcome pulled in" * has_wild_value(study.y)
    return f"Expected effects were centred on the doubly robust average{pulled_in}. {kept}"


def versions() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return f"Python {platform.python_version()}, {libraries}"
