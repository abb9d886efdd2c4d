"""The data and the settings of a fit in words: the summary's facts, and the methods paragraph."""

import platform
from collections.abc import Container, Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from cmcstats.display.small_cells import FEWEST, HIDDEN, is_masked, shown, shown_parts
from cmcstats.display.tables import Table
from cmcstats.display.wording import p_equals
from cmcstats.errors import counted, is_number
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.methods.fit import Fit
from cmcstats.outliers import has_dominant_outlier

# Characters for the covariates' names, on one line of the summary.
_ROOM = 48
_ESTIMATORS = {"forest": "random forest", "boosting": "boosted trees", "linear": "linear model"}
REFERENCES = [
    "Jonkers J, Verhaeghe J, Van Wallendael G, Duchateau L, Van Hoecke S (2024). Conformal Monte "
    "Carlo meta-learners for predictive inference of individual treatment effects. "
    "arXiv:2402.04906.",
    "VanderWeele TJ, Ding P (2017). Sensitivity analysis in observational research: introducing "
    "the E-value. Annals of Internal Medicine 167:268-274.",
]
_LIBRARIES = ("cmcstats", "numpy", "scipy", "pandas", "scikit-learn", "formulaic", "statsmodels")
_BLEND = "a blend of penalised regressions, kernel regression and boosted trees"


def facts_table(fit: Fit) -> Table:
    cohort, options, study = fit.cohort, fit.options, fit.study
    control, treated = np.bincount(study.arm)
    facts = {
        "Outcome": fit.outcome.name,
        "Contrast": fit.outcome.contrast,
        "Covariates": _covariates(cohort),
        "People used": f"{len(study)} ({treated} treated, {control} control)",
    }
    facts |= fit.outcome.facts(study)
    facts |= {
        "Dropped": dropped(cohort),
        "Left out": left_out(cohort),
        "Imputed": imputed(cohort),
        "Design": "; ".join(design(cohort, options)),
        "Method": f"{fit.method}; {folds(options)}; seed {options.seed}",
        "Base learner": f"{base_learner(options.estimator)}; propensity {propensity(options)}",
        "Modifiers": options.modifiers or "",
    }
    return Table("", [], [(name, fact) for name, fact in facts.items() if fact])


def dropped(cohort: Cohort) -> str:
    flow = cohort.flow
    if not flow.dropped.sum():
        return "0"
    causes = flow.missing.drop(
        cohort.covariates.columns if cohort.reader.impute else [], errors="ignore"
    )
    counts = causes.sum(axis=1).sort_values(ascending=False, kind="stable")
    text = f"{shown(flow.dropped.sum())} ({by_arm(flow.dropped)}); missing {_by_column(counts)}"
    if flow.missing_outcome.sum() and not flow.missing_outcome.equals(flow.dropped):
        text += f"; no outcome for {by_arm(flow.missing_outcome)}"
    return text


def by_arm(counts: Any) -> str:
    treated, control, unknown = shown_parts(counts[["treated", "control", "unknown"]])
    text = f"{treated} treated, {control} control"
    return text if unknown == "0" else f"{text}, {unknown} with no arm"


def left_out(cohort: Cohort) -> str:
    flow = cohort.flow
    reasons = {
        "outside the subset": flow.outside_subset,
        "in other arms": flow.other_arms,
        "with weight 0": flow.zero_weight,
    }
    return ", ".join(f"{shown(count)} {reason}" for reason, count in reasons.items() if count)


def imputed(cohort: Cohort) -> str:
    counts = cohort.covariates.isna().sum().sort_values(ascending=False, kind="stable")
    # Where nearly everyone lacks the value, the count reveals how many have it.
    n_known = cohort.covariates.groupby(cohort.study.arm).count()
    return _by_column(counts[counts > 0], hidden=n_known.columns[n_known.map(is_masked).any()])


def design(cohort: Cohort, options: Options) -> list[str]:
    parts = []
    if repeats := cohort.flow.repeats:
        n_clusters = "" if is_masked(repeats) else f"{len(cohort.study) - repeats} "
        parts.append(
            f"{n_clusters}clusters of equal rows, as {shown(repeats)} rows repeat "
            "another (look for duplicates from a merge)"
        )
    elif cohort.study.sampling.clusters is not None:
        parts.append(f"{cohort.study.sampling.n_units} clusters from {options.groups}")
    if options.weights is not None:
        parts.append(f"sampling weights from {options.weights}")
    return parts


def folds(options: Options) -> str:
    return "three-way split" if options.is_split else f"{options.folds} folds"


def base_learner(estimator: Any) -> str:
    if estimator is None:
        return "default blend"
    if isinstance(estimator, str):
        return _ESTIMATORS[estimator]
    if hasattr(estimator, "steps"):
        return f"Pipeline ending in {base_learner(estimator.steps[-1][1])}"
    return type(estimator).__name__


def propensity(options: Options) -> str:
    option = options.propensity
    if option is None:
        return "estimated"
    if is_number(option):
        return f"known ({option:.4g})"
    return f"known, from {option}" if isinstance(option, str) else f"by {base_learner(option)}"


def _covariates(cohort: Cohort) -> str:
    names = list(cohort.covariates)
    if cohort.formula.implied:  # Nobody typed these, so all of them need a look.
        return ", ".join(names)
    first = [
        name for i, name in enumerate(names) if len(", ".join(names[: i + 1])) <= _ROOM or not i
    ]
    more = f" and {len(names) - len(first)} more" if len(first) < len(names) else ""
    return ", ".join(first) + more or "none"


def _by_column(counts: Any, hidden: Container[str] = (), most: int = 8) -> str:
    cells = {name: HIDDEN if name in hidden else shown(n) for name, n in counts[:most].items()}
    first = ", ".join(f"{name} ({cell})" for name, cell in cells.items())
    return first + (f" and {len(counts) - most} more in balance()" if len(counts) > most else "")


def methods_paragraph(fit: Fit) -> str:
    return " ".join(_sentences(fit))


def _sentences(fit: Fit) -> Iterator[str]:
    cohort, options, outcome = fit.cohort, fit.options, fit.outcome
    covariates = ", ".join(factor.name for factor in cohort.formula.covariates.factors.values())
    yield f"We estimated the effect on {outcome.name} of {outcome.contrast}"
    yield f"in {len(fit.study)} people,"
    yield f"adjusting for {covariates}." if covariates else "with no covariates."
    if n_dropped := cohort.flow.dropped.sum():
        yield f"We dropped {_people(n_dropped).lower()} with missing values."
    if cohort.reader.impute:
        yield "Missing covariates got an indicator, and the training fold's mean or level shares."
    yield f"Individual effects came from a conformal Monte Carlo meta-learner [1] ({fit.method})."
    learner = _BLEND if options.estimator is None else base_learner(options.estimator)
    fitted = "fitted on a" if options.is_split else "cross-fitted in"
    yield f"The base learner was {learner}, {fitted} {folds(options)}."
    if options.modifiers:
        yield f"Effects were modelled on {options.modifiers} alone."
    if fit.variation.calibrated:
        yield _calibration(fit)
    yield f"The propensity was {_propensity_sentence(options)}."
    if n_flagged := fit.nuisance.low_overlap.sum():
        yield f"{_people(n_flagged)} had few counterparts in one arm,"
        yield "so their effects are extrapolated."
    yield outcome.calibration_sentence(options)
    yield "The correlation between a person's two potential outcomes, given the covariates, was"
    yield f"assumed to be {options.rho:g} and was varied in a sensitivity analysis."
    robust = "" if fit.study.sampling.clusters is None else "cluster-robust "
    yield "Average effects are augmented inverse probability weighted estimates from held-out"
    yield f"predictions, with {robust}influence-function standard errors."
    yield from (f"The analysis used {part}." for part in design(cohort, options))
    yield "All estimates assume no unmeasured confounding, for which we give the E-value [2]."
    yield f"The random seed was {options.seed}."


def _propensity_sentence(options: Options) -> str:
    model = propensity(options)
    if options.propensity is None:
        kernel = "" if options.is_split else ", kernel regression"
        model = f"by a blend of penalised logistic regressions{kernel} and boosted trees"
    elif not hasattr(options.propensity, "fit"):
        return model
    tilted = "" if options.is_split else " adjusted to balance the covariates,"
    return f"estimated out of fold {model},{tilted} and bounded away from 0 and 1"


def _people(count: int) -> str:
    if is_masked(count):
        return f"Fewer than {FEWEST} people"
    return counted(count, "person", "people")


def _calibration(fit: Fit) -> str:
    variation, what = fit.variation, fit.outcome.words.linked_effect
    test = f"test of a constant {what}, {p_equals(variation.pvalue)}"
    combined = " combined with a penalised R-learner and" if fit.options.estimator is None else ""
    kept = f"Their variation ({test}) was{combined} shrunk to what held-out data supported."
    if not variation.found:
        kept = f"Held-out data supported no variation ({test}), so all were given the same {what}."
    pulled_in = ", with one extreme outcome pulled in" if has_dominant_outlier(fit.study.y) else ""
    return f"Expected effects were centred on the doubly robust average{pulled_in}. {kept}"


def versions() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return f"Python {platform.python_version()}, {libraries}"
