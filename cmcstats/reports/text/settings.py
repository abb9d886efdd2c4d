"""The data and the settings of a fit in words, for the head of a summary."""

from typing import Any

from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.display.small_cells import (
    Count,
    Text,
    is_small,
    join,
    phrase,
    revealing,
)
from cmcstats.display.tables import Table
from cmcstats.errors import counted, is_number
from cmcstats.fitting.fit import Analysis
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.text.flow import flow_facts

# Characters for the covariates' names, on one line of the summary.
_ROOM = 48
_ESTIMATORS = {"forest": "random forest", "boosting": "boosted trees", "linear": "linear model"}


def facts_table(fit: Analysis) -> Table:
    """The list of facts at the head of a summary."""
    cohort = fit.cohort
    options = fit.options
    flow = flow_facts(fit.cohort)
    facts: dict[str, Text] = {
        "Outcome": fit.outcome.name,
        "Contrast": contrast(fit),
        "Covariates": covariates(cohort),
        "People used": flow["People used"],
    }
    facts |= presenter_for(fit.outcome).facts(fit.study.observed)
    facts |= flow
    facts |= {
        "Design": join("; ", ["randomised" if options.trial else "", *design(cohort, options)]),
        "Method": f"{fit.method}; {folds(options)}{_repeats(fit)}; seed {options.seed}",
        "Base learner": f"{base_learner(options.estimator)}; propensity {propensity(options)}",
        "Modifiers": ", ".join(modifier_names(cohort)),
        "Interactions": ", ".join(interaction_names(cohort)),
    }
    return Table("", [], [(name, fact) for name, fact in facts.items() if fact])


def contrast(fit: Analysis) -> str:
    """The arms compared, after the treatment's name if the arms' own do not hold it."""
    name = fit.cohort.label(fit.cohort.reader.treatment.name)
    text = presenter_for(fit.outcome).contrast
    return (
        text
        if any(name.lower() in arm.lower() for arm in fit.outcome.arm_names)
        else f"{name}: {text}"
    )


def modifier_names(cohort: Cohort, *, in_sentence: bool = False) -> list[str]:
    design = cohort.reader.modifiers
    label = cohort.label.in_sentence if in_sentence else cohort.label
    return [] if design is None else list(map(label, design.covariates.columns))


def interaction_names(cohort: Cohort, *, in_sentence: bool = False) -> list[str]:
    """The terms that the user named as modifying the effect."""
    covariates = cohort.formula.covariates
    label = cohort.label.in_sentence if in_sentence else cohort.label
    by_term = map(covariates.parts, covariates.interactions)
    return [" by ".join(label(part.name) for part in parts) for parts in by_term]


def design(cohort: Cohort, options: Options) -> list[Text]:
    """A phrase each for the clusters, the strata and the weights that the study has."""
    sampling = cohort.study.sampling
    name = cohort.label.in_sentence
    parts: list[Text] = []
    if repeats := cohort.flow.repeats:
        n_clusters = revealing(
            f"{len(cohort.study) - repeats} ", when=is_small(repeats), instead=""
        )
        why = phrase(Count(repeats), " rows repeat another (look for duplicates from a merge)")
        parts.append(phrase(n_clusters, "clusters of equal rows, as ", why))
    elif sampling.clusters is not None:
        parts.append(f"{sampling.stratum_sizes.sum()} clusters from {name(options.groups)}")
    if sampling.strata is not None:
        sizes = sampling.stratum_sizes
        strata = counted(len(sizes), "stratum", "strata")
        parts.append(f"{strata} from {name(options.strata)} ({sampling.df} degrees of freedom)")
        if n_lone := int((sizes == 1).sum()):
            lone = counted(n_lone, "stratum", "strata")
            parts.append(f"centring on the grand mean in the {lone} with one unit")
    if options.weights is not None:
        parts.append(f"sampling weights from {name(options.weights)}")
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
    """Where the propensity came from, as a phrase.

    A column may itself have been fitted, so only a trial's is called known.
    """
    option = options.propensity
    if option is None:
        return "set to the arms' shares" if options.trial else "estimated"
    if hasattr(option, "fit"):
        return f"by {base_learner(option)}"
    values = list(option.values()) if isinstance(option, dict) else [option]
    if all(map(is_number, values)):
        return f"known ({', '.join(f'{value:.4g}' for value in values)})"
    return f"{'known' if options.trial else 'supplied'}, from {', '.join(map(str, values))}"


def _repeats(fit: Analysis) -> str:
    count = len(fit.pooled.repeats)
    if fit.pooled.is_imputed:
        return f", {count} repeats with an imputation each"
    return "" if fit.options.is_split else f", {counted(count, 'repeat', 'repeats')}"


def covariates(cohort: Cohort) -> str:
    """The covariates' names, as many as fit on a line."""
    names = list(map(cohort.label, cohort.covariates))
    if cohort.formula.implied:  # Nobody typed these, so all of them need a look.
        return ", ".join(names)
    first = names[:1]
    for name in names[1:]:
        if len(", ".join([*first, name])) > _ROOM:
            break
        first.append(name)
    more = f" and {len(names) - len(first)} more" if len(first) < len(names) else ""
    return ", ".join(first) + more or "none"
