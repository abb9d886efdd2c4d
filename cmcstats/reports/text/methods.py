"""The methods paragraph of a paper, from what the fit really did."""

import platform
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import groupby

from cmcstats.data.options import Options
from cmcstats.data.study import ARMS, TREATED
from cmcstats.display.small_cells import (
    Text,
    join,
    join_with_and,
    phrase,
    render,
)
from cmcstats.display.wording import joined, p_equals
from cmcstats.fitting.fit import Analysis, Fit
from cmcstats.outliers import has_dominant_outlier
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.text.flow import flow_sentences, imputed, people
from cmcstats.reports.text.settings import (
    base_learner,
    design,
    folds,
    interaction_names,
    modifier_names,
    propensity,
)

_REFERENCES = [
    "Jonkers J, Verhaeghe J, Van Wallendael G, Duchateau L, Van Hoecke S (2024). Conformal Monte "
    "Carlo meta-learners for predictive inference of individual treatment effects. "
    "arXiv:2402.04906.",
    "VanderWeele TJ, Ding P (2017). Sensitivity analysis in observational research: introducing "
    "the E-value. Annals of Internal Medicine 167:268-274.",
    "Dorn J, Guo K, Kallus N (2021). Doubly-valid/doubly-sharp sensitivity analysis for causal "
    "inference with unmeasured confounding. arXiv:2112.11449.",
]
_LIBRARIES = ("cmcstats", "numpy", "scipy", "pandas", "scikit-learn", "formulaic", "statsmodels")
_BLEND = "a blend of penalised regressions, kernel regression and boosted trees"


def methods_paragraph(fit: Analysis, comparisons: Sequence[Fit]) -> str:
    """The methods, as one paragraph with exact counts.

    `comparisons` has the fit of two arms itself, or each of several against the control.
    """
    return render(join(" ", methods_paragraphs(fit, comparisons)), masked=False)


def methods_paragraphs(fit: Analysis, comparisons: Sequence[Fit]) -> list[Text]:
    """The methods as three paragraphs: the data, the models and the averages."""
    runs = groupby(_sentences(fit, comparisons), key=bool)
    return [join(" ", sentences) for has_text, sentences in runs if has_text]


def references(fit: Analysis) -> list[str]:
    return _REFERENCES[:1] if fit.options.trial else _REFERENCES


def _sentences(fit: Analysis, comparisons: Sequence[Fit]) -> Iterator[Text]:
    """The pieces of the methods, to be joined by spaces. An empty one ends a paragraph."""
    cohort = fit.cohort
    options = fit.options
    covariates = cohort.formula.covariates.factors
    presenter = presenter_for(fit.outcome)
    yield from data_methods(fit)
    yield ""
    yield f"Individual effects came from a conformal Monte Carlo meta-learner [1] ({fit.method})."
    learner = _BLEND if options.estimator is None else f"a {base_learner(options.estimator)}"
    fitted = "fitted on a" if options.is_split else "cross-fitted in"
    if covariates:
        yield f"The base learner was {learner}, {fitted} {folds(options)}."
    if (n_repeats := len(fit.pooled.repeats)) > 1 and not fit.pooled.is_imputed:
        times = "twice" if n_repeats == 2 else f"{n_repeats} times"
        yield f"The cross-fitting was run {times}; we averaged the results, and"
        yield "added the variance between repeats over their number."
    if options.modifiers:
        yield f"Effects were modelled on {joined(modifier_names(cohort))} alone."
    if covariates and comparisons[0].variation.calibrated:
        yield from _calibration(comparisons)
    if covariates or options.propensity is not None:
        yield f"The propensity was {_propensity_sentence(options)}."
    if n_flagged := fit.lacks_counterparts.sum():
        yield people(n_flagged, opens_sentence=True)
        yield "had few counterparts in one arm, so their effects are extrapolated."
    if n_unfollowed := fit.unfollowed.sum():
        yield people(n_unfollowed, opens_sentence=True)
        yield "could hardly have been followed to the horizon,"
        yield "so their risks are extrapolated by the hazard model, whose uncertainty is included."
    yield presenter.calibration_sentence(
        options if covariates else replace(options, adaptive=False)
    )
    yield "The correlation between a person's two potential outcomes, given the covariates, was"
    yield f"assumed to be {options.rho:g} and was varied in a sensitivity analysis."
    yield ""
    yield from average_methods(fit)
    if not options.trial:
        yield "All estimates assume no unmeasured confounding, for which we give the E-value [2]"
        yield "and bounds under a hidden confounder of a given strength [3]."
    yield f"The random seed was {options.seed}."


def data_methods(fit: Analysis) -> Iterator[Text]:
    """The pieces on the question and the people."""
    cohort = fit.cohort
    options = fit.options
    outcome = fit.outcome
    covariates = joined([cohort.label(f.name) for f in cohort.formula.covariates.factors.values()])
    presenter = presenter_for(outcome)
    yield f"We estimated the effect on {outcome.name} of {presenter.contrast}"
    yield f"in {len(fit.study)} people,"
    yield f"adjusting for {covariates}." if covariates else "with no covariates."
    if (n_arms := cohort.reader.treatment.n_coded) > len(ARMS):
        yield f"All {n_arms} arms shared one fit, and each comparison is for all these people."
    if options.trial:
        yield "Treatment was randomised."
    yield from flow_sentences(cohort)
    yield from imputation_sentences(fit)


def average_methods(fit: Analysis) -> Iterator[Text]:
    """The pieces on the average effects."""
    cohort = fit.cohort
    options = fit.options
    sampling = fit.study.sampling
    robust = "" if sampling.clusters is None else "cluster-robust "
    robust = robust if sampling.strata is None else "design-based "
    yield "Average effects are augmented inverse probability weighted estimates from held-out"
    yield f"predictions, with {robust}influence-function standard errors."
    yield from _weights(fit)
    if fit.study.n_arms > len(ARMS):
        yield "We tested all arms at once by a Wald test, and adjusted for the comparisons with the"
        yield "control by Dunnett's method."
    if parts := design(cohort, options):
        yield phrase("The analysis used ", join_with_and(parts), ".")
    if sampling.strata is not None and cohort.flow.outside_subset:
        yield "The subset was analysed as a domain of the whole design."


def _weights(fit: Analysis) -> Iterator[str]:
    adjustments = [scores.adjustment for scores in fit.pooled.repeats]
    if any(each.extrapolated is not None for each in adjustments):
        yield "The largest weights were capped, and the intervals were widened for the part of the"
        yield "population that no weight then stood for."
    if any(each.moves is not None for each in adjustments):
        yield "The residuals were adjusted by least squares for any imbalance that weighting left."


def imputation_sentences(fit: Analysis) -> Iterator[Text]:
    if not (gaps := imputed(fit.cohort)):
        return
    yield phrase("Missing values of ", gaps)
    if not fit.pooled.is_imputed:
        yield "got an indicator, and the training fold's mean or level shares."
        return
    yield f"were imputed {len(fit.pooled.repeats)} times by chained"
    yield "equations, within arms and with the outcome, assuming that they were missing at random."
    yield "Each imputation was cross-fitted afresh, and averages were pooled by Rubin's rules."
    yield "People's own predictions used only their recorded covariates."


def _propensity_sentence(options: Options) -> str:
    model = propensity(options)
    if options.propensity is None and not options.trial:
        kernel = "" if options.is_split else ", kernel regression"
        model = f"by a blend of penalised logistic regressions{kernel} and boosted trees"
    elif not hasattr(options.propensity, "fit"):
        return f"{model}, and was taken as fixed" if model.startswith("supplied") else model
    tilted = "" if options.is_split else " adjusted to balance the covariates,"
    return f"estimated out of fold {model},{tilted} and bounded away from 0 and 1"


def _calibration(comparisons: Sequence[Fit]) -> Iterator[str]:
    first = comparisons[0]
    what = presenter_for(first.outcome).words.linked_effect
    is_pulled_in = has_dominant_outlier(first.known_outcomes)
    pulled_in = ", with one extreme outcome pulled in" if is_pulled_in else ""
    yield f"Expected effects were centred on the doubly robust average{pulled_in}."
    trend = ", the baseline" if first.study.modifiers is None else ""
    yield f"Variation in the {what} between people was the posterior mean of a Bayesian regression"
    yield f"on the covariates, their bends and products{trend} and the meta-learner's held-out"
    yield "effects, in which each could be absent. Its posterior gave each person's interval."
    if named := interaction_names(first.cohort):
        yield f"Interactions with {joined(named)} were named in advance, and were hardly shrunk."
    tests = [p_equals(fit.variation.pvalue) for fit in comparisons]
    if len(comparisons) > 1:
        arms = [fit.outcome.arm_names[TREATED] for fit in comparisons]
        tests = [f"{test} for {arm}" for test, arm in zip(tests, arms, strict=True)]
    yield f"A test of no such variation gave {joined(tests)}."


def versions() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return f"Python {platform.python_version()}, {libraries}"
