"""The methods, from what the fit did and what the report holds. Each function yields pieces."""

import platform
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import ARMS
from cmcstats.display.small_cells import Text, join, join_with_and, phrase
from cmcstats.display.wording import joined, level
from cmcstats.fitting.fit import Analysis
from cmcstats.outcomes.censored import Censored
from cmcstats.outcomes.limited import Gridded, Ordered
from cmcstats.outcomes.outcome import Outcome
from cmcstats.outliers import has_dominant_outlier
from cmcstats.reports.disclosure import has_small_event_count
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.paper.contents import Contents
from cmcstats.reports.paper.references import References
from cmcstats.reports.text import adherence, settings
from cmcstats.reports.text.extrapolated import overlaps_poorly

_LIBRARIES = ("cmcstats", "numpy", "scipy", "pandas", "scikit-learn", "formulaic", "statsmodels")
_MOST_NAMED = 30


def paper_methods(contents: Contents, cite: References, on_population: str = "") -> list[Text]:
    """Paragraphs on the primary estimator, the other measures, missing data and who benefits."""
    fit = contents.fit
    paragraphs = [
        [*_primary(fit, cite), on_population],
        _measures(contents, cite),
        missing_data(fit.cohort, len(fit.pooled.drawn), cite),
        _who_benefits(contents, cite),
        _assumptions(contents, cite),
    ]
    return [join(" ", pieces) for pieces in paragraphs]


def supplement_methods(contents: Contents, cite: References) -> list[Text]:
    """Paragraphs on the models, on people's own effects, and on the further analyses."""
    paragraphs = [_models(contents)]
    if contents.has_people:
        paragraphs += [_individuals(contents, cite), _further(contents, cite)]
    return [join(" ", pieces) for pieces in paragraphs]


def covariate_names(cohort: Cohort) -> str:
    names = list(map(cohort.label.in_sentence, cohort.covariates))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
    return joined(names)


def versions() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return f"Python {platform.python_version()}, {libraries}"


def missing_data(cohort: Cohort, n_imputations: int, cite: References) -> Iterator[Text]:
    given = "arm" if cohort.study.dose is None else "dose"
    if len(cohort.flow.dropped):
        names = joined(list(map(cohort.label.in_sentence, cohort.flow.dropped.index[:8])), "or")
        more = " or another variable" * (len(cohort.flow.dropped) > 8)
        yield f"People with no value for {names}{more} were excluded."
    if any(cohort.study.n_lost):
        yield "Participants with no outcome stayed in the analysis. We assumed that it was missing"
        yield f"at random, given the {given} and any covariates, and weighted the others by"
        yield "the inverse of their estimated chance of having one."
    gaps = cohort.gaps.any()
    if not gaps.any():
        return
    yield f"Missing values of {joined(list(map(cohort.label.in_sentence, gaps.index[gaps])))}"
    if not n_imputations:
        yield "were replaced by the mean or the levels' shares, with an indicator."
        return
    yield f"were imputed {n_imputations} times by chained equations, with the {given} and"
    yield "the outcome, assuming that they were missing at random. Estimates were pooled by Rubin's"
    yield f"rules {cite('imputation')}. Individual predictions used only recorded values."


def _primary(fit: Analysis, cite: References) -> Iterator[Text]:
    options = fit.options
    presenter = presenter_for(fit.outcome)
    yield f"The primary estimate was the {presenter.primary}, for {presenter.contrast}."
    yield f"We used augmented inverse probability weighting {cite('aipw')},"
    if covariates := covariate_names(fit.cohort):
        why = "to gain precision" if options.trial else "as potential confounders"
        yield f"adjusting for {covariates} {why}."
        yield "Each participant was predicted by models that were fitted to others"
        yield f"{cite('cross-fitting')}."
        if not options.trial and fit.whom is None:
            yield "The estimate is consistent if either the model of the outcome or that of the"
            yield "exposure is correct."
    else:
        yield "with no covariates."
    if isinstance(fit.outcome, Censored):
        yield "Censoring was allowed for by weighting, augmented by a model of the event"
        yield f"{cite('censoring')}. Unadjusted figures are"
        yield f"{presenter_for(fit.outcome).crude_name} estimates."
        if fit.outcome.endpoint.competing:
            yield "Risks are cumulative incidences, which allow for the competing events."
            yield "Time after one of those counts as free of the event, and is no gain in survival."
    yield presenter.caution * isinstance(fit.outcome, Ordered)
    yield from standard_errors(fit.cohort, options)


def standard_errors(cohort: Cohort, options: Options) -> Iterator[Text]:
    sampling = cohort.study.sampling
    kind = "robust" if sampling.clusters is None else "cluster-robust"
    yield f"Standard errors were {kind if sampling.strata is None else 'design-based'}."
    if parts := settings.design(cohort, options):
        yield phrase("The analysis used ", join_with_and(parts), ".")
    if sampling.strata is not None and cohort.flow.outside_subset:
        yield "Eligible people were analysed as a domain of the whole design."


def _measures(contents: Contents, cite: References) -> Iterator[str]:
    fit = contents.fit
    outcome = fit.outcome
    if isinstance(outcome, Censored):
        yield "We also compared"
        yield "risks by the horizon." if outcome.has_intervals else "restricted mean times."
        cause = "cause-specific " * bool(outcome.endpoint.competing)
        weighted = ", weighted and augmented in the same way" * contents.has_covariates
        yield f"The marginal {cause}hazard ratio came from a Cox model of the arm alone{weighted},"
        yield "with follow-up cut at the horizon. We tested proportional hazards by an interaction"
        yield "with time."
    elif outcome.has_ratio:
        ratios = (
            "The risk ratio and the marginal odds ratio"
            if outcome.is_binary
            else "The ratio of means"
        )
        yield f"{ratios} came from the same two estimates, by the delta method."
    if outcome.events(fit.study) is not None and contents.has_covariates:
        model = "Cox" if isinstance(outcome, Censored) else "logistic"
        weighted = "" if fit.options.trial else ", with overlap weights"
        yield f"The conditional {presenter_for(outcome).words.relative} came from a {model} model"
        yield f"of the arm and a predicted baseline risk{weighted}."
    if contents.has_people and any(map(overlaps_poorly, contents.pair_fits)):
        yield "Since some participants had few counterparts in one arm, we also estimated the"
        yield f"effect in the overlap population {cite('overlap')}."
    if fit.study.n_arms > len(ARMS):
        yield "We compared all arms at once by a Wald test, and allowed for the comparisons with"
        yield f"the control by Dunnett's method {cite('dunnett')}."
    if fit.cohort.has_ordered_arms and fit.study.n_arms > len(ARMS):
        yield "The trend was the slope of the arms' estimates, each weighted by its size."
    if fit.cohort.received is not None and contents.has_people:
        yield f"The main analysis was by assignment. For {adherence.COMPLIERS}, we divided its"
        yield f"effect by that on uptake {cite('compliers')}, with Fieller's interval."
        yield f"That assumes {adherence.ASSUMED}."
        yield "Unknown uptake was predicted from the arm and the covariates." * bool(
            np.isnan(fit.cohort.received).any()
        )
    yield f"Confidence intervals are at {level(contents.alpha)}, and p-values are two-sided."


def _who_benefits(contents: Contents, cite: References) -> Iterator[str]:
    fit = contents.fit
    presenter = presenter_for(fit.outcome)
    if contents.has_covariates:
        yield f"Following the PATH statement {cite('path')}, we estimated effects by quarter of the"
        yield f"{presenter.baseline}, and tested its continuous interaction with the arm."
    if contents.groupings:
        yield "We compared subgroups by Wald tests, with no allowance for their number."
    if contents.has_variation:
        yield "Each participant's expected effect, which is the average among people like them,"
        if contents.pair_fits[0].variation.calibrated:
            yield "came from a Bayesian regression that shrinks weakly supported variation"
            yield "(see the supplement)."
        else:
            yield f"came from a meta-learner {cite('conformal')} (see the supplement)."
        if named := settings.modifier_names(fit.cohort, in_sentence=True):
            yield f"It was modelled on {joined(named)} alone."
        if named := settings.interaction_names(fit.cohort, in_sentence=True):
            yield f"Interactions with {joined(named)} were named in advance, and hardly shrunk."
    if contents.policy is not None:
        yield "We valued a rule that gives each participant the arm with the best expected effect,"
        yield "choosing without their own outcome."


def _assumptions(contents: Contents, cite: References) -> Iterator[str]:
    fit = contents.fit
    if not fit.options.trial:
        yield "A causal reading assumes no unmeasured confounding, and that people of every kind"
        yield "could be in any arm."
    if isinstance(fit.outcome, Censored):
        yield "We assumed that censoring depended only on the arm and any covariates."
    if contents.has_confounding:
        yield f"For unmeasured confounding we computed the E-value {cite('e-value')}, and bounds"
        yield f"under a confounder of a given strength {cite('bounds')}."
    yield f"We used cmcstats {version('cmcstats')}."


def _models(contents: Contents) -> Iterator[str]:
    fit = contents.fit
    options = fit.options
    if contents.has_covariates:
        fitted = "fitted on a" if options.is_split else "cross-fitted in"
        yield f"The outcome was modelled by {outcome_model(options, fit.outcome)},"
        yield f"{fitted} {settings.folds(options)}."
        if options.estimator is not None and isinstance(fit.outcome, Gridded | Censored):
            what = "hazards" if isinstance(fit.outcome, Censored) else "outcome's ranks"
            yield f"Penalised additive regressions modelled the {what}."
    if (n_repeats := len(fit.pooled.repeats)) > 1 and not fit.pooled.is_imputed:
        times = "twice" if n_repeats == 2 else f"{n_repeats} times"
        yield f"The cross-fitting was run {times}, and the results were averaged."
    if contents.has_covariates or options.propensity is not None or options.trial:
        yield f"The propensity score was {_propensity(options)}."
    adjustments = [scores.adjustment for scores in fit.pooled.repeats]
    if any(each.extrapolated is not None for each in adjustments):
        yield "The largest weights were capped, and the intervals were widened for the part of the"
        yield "population that no weight then stood for."
    if any(each.moves is not None for each in adjustments):
        yield "The residuals were adjusted by least squares for any imbalance that weighting left."
    if fit.unfollowed.any():
        yield "Where few could have been followed to the horizon, risks were extrapolated by the"
        yield "hazard model, whose uncertainty was included."
    yield f"The random seed was {options.seed}."


def outcome_model(options: Options, outcome: Outcome) -> str:
    estimator = options.estimator
    if estimator == "linear":
        return "logistic regression" if outcome.is_binary else "ridge regression"
    if estimator is None:
        return (
            "a blend that cross-validation chose from penalised regressions, kernel regression "
            "and boosted trees"
        )
    name = settings.base_learner(estimator)
    return name if name == "boosted trees" else f"a {name}"


def _propensity(options: Options) -> str:
    model = settings.propensity(options)
    if options.propensity is None and not options.trial:
        kernel = "" if options.is_split else ", kernel regression"
        model = f"by a blend chosen from penalised logistic regressions{kernel} and boosted trees"
    elif not hasattr(options.propensity, "fit"):
        return f"{model}, and was taken as fixed" if model.startswith("supplied") else model
    tilted = "" if options.is_split else " adjusted to balance the covariates,"
    return f"estimated out of fold {model},{tilted} and bounded away from 0 and 1"


def _individuals(contents: Contents, cite: References) -> Iterator[str]:
    fit = contents.fit
    first = contents.pair_fits[0]
    options = fit.options if contents.has_covariates else replace(fit.options, adaptive=False)
    presenter = presenter_for(fit.outcome)
    if contents.has_covariates and first.variation.calibrated:
        pulled_in = ", with one extreme outcome pulled in" * has_dominant_outlier(
            first.known_outcomes
        )
        yield f"Expected effects were centred on the primary estimate{pulled_in}."
        baseline = ", the baseline" if first.study.modifiers is None else ""
        yield f"Variation in the {presenter.words.linked_effect} was the posterior mean of a"
        yield f"Bayesian regression on the covariates, their bends and products{baseline} and a"
        yield "meta-learner's held-out effects, in which each could be absent."
        yield "Intervals add up its posterior"
        yield "variance, that of the average and an allowance for other shapes. They cover on"
        yield "average over people."
    if has_small_event_count(fit):
        return
    yield "Predictive distributions of individual effects came from a conformal Monte Carlo"
    yield f"meta-learner {cite('conformal')} ({fit.method})."
    yield presenter.calibration_sentence(options)
    yield "The correlation between a person's two potential outcomes, given the covariates (rho),"
    yield f"was assumed to be {options.rho:g}, and was varied."


def _further(contents: Contents, cite: References) -> Iterator[str]:
    if contents.has_variation:
        yield "We tested for any variation by score tests, judged the ranking of participants by"
        yield f"rank-weighted average treatment effects (RATE) {cite('rate')}, and regressed the"
        yield "doubly robust scores on the covariates."
    if any(map(contents.has_importance, contents.pair_fits)):
        yield "A covariate's importance was the variance of the effect that was lost without it."
    if contents.has_calibration:
        yield "Predictions were compared with the outcomes of people whom the models had not seen."
