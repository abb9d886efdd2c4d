"""The data and the settings of a fit, in words."""

from collections.abc import Container
from typing import Any

from cmcstats.display.small_cells import FEW, HIDDEN, is_masked, shown, shown_parts
from cmcstats.display.tables import Table
from cmcstats.display.wording import Names
from cmcstats.inputs.checks import is_number
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Study

_ESTIMATORS = {"forest": "random forest", "boosting": "boosted trees", "linear": "linear model"}


def facts_table(cohort: Cohort, options: Options, method: str) -> Table:
    names, study = Names.of(cohort.reader), cohort.study
    sizes = [int(study.arm(arm).sum()) for arm in (0, 1)]
    facts = {
        "Outcome": names.outcome + " (binary)" * study.binary,
        "Contrast": names.contrast,
        "Covariates": _covariates(cohort),
        "People used": f"{len(study)} ({sizes[1]} treated, {sizes[0]} control)",
        "Events": events(cohort) if study.binary else "",
        "Dropped": dropped(cohort),
        "Left out": left_out(cohort),
        "Imputed": imputed(cohort),
        "Design": "; ".join(design(cohort, options)),
        "Method": f"{method}; {folds(options)}; seed {options.seed}",
        "Base learner": f"{base_learner(options.estimator)}; propensity {propensity(options)}",
        "Modifiers": options.modifiers or "",
    }
    return Table("", [], [(name, fact) for name, fact in facts.items() if fact])


def events(cohort: Cohort) -> str:
    outcomes = {
        name: cohort.study.y[cohort.study.arm(arm)]
        for arm, name in ((1, "treated"), (0, "control"))
    }
    if has_few_events(cohort.study):
        counts = {name: FEW if is_masked(y.sum()) else HIDDEN for name, y in outcomes.items()}
        return ", ".join(f"{count} {name}" for name, count in counts.items())
    return ", ".join(
        f"{y.sum():.0f} {name} ({y.mean():.1%})" for name, y in outcomes.items()
    ) + ", unweighted" * (cohort.study.weights is not None)


def has_few_events(study: Study) -> bool:
    """Whether the number of people in an arm with the event, or without it, is masked."""
    counts = [(study.y[study.arm(arm)] == value).sum() for arm in (0, 1) for value in (0, 1)]
    return study.binary and any(map(is_masked, counts))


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
    return f"{treated} treated, {control} control" + f", {unknown} with no arm" * (unknown != "0")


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
    n_known = cohort.covariates.groupby(cohort.study.treated).count()
    return _by_column(counts[counts > 0], hidden=n_known.columns[n_known.map(is_masked).any()])


def design(cohort: Cohort, options: Options) -> list[str]:
    parts = []
    if repeats := cohort.flow.repeats:
        n_clusters = "" if is_masked(repeats) else f"{len(cohort.study) - repeats} "
        parts.append(
            f"{n_clusters}clusters of equal rows, as {shown(repeats)} rows repeat "
            "another (look for duplicates from a merge)"
        )
    elif cohort.study.clusters is not None:
        parts.append(f"{cohort.study.clusters.max() + 1} clusters from {options.groups}")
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
    first = [name for i, name in enumerate(names) if len(", ".join(names[: i + 1])) <= 48 or not i]
    more = f" and {len(names) - len(first)} more" * (len(first) < len(names))
    return ", ".join(first) + more or "none"


def _by_column(counts: Any, hidden: Container[str] = (), most: int = 8) -> str:
    cells = {name: HIDDEN if name in hidden else shown(n) for name, n in counts[:most].items()}
    first = ", ".join(f"{name} ({cell})" for name, cell in cells.items())
    return first + (f" and {len(counts) - most} more in balance()" if len(counts) > most else "")
