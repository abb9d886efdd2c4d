"""From the rows that were given to the people with an outcome: in a table, and in words."""

from collections.abc import Container, Iterator, Sequence

import pandas as pd

from cmcstats.display.small_cells import FEWEST, HIDDEN, is_masked, shown, shown_parts
from cmcstats.display.tables import Summary, Table
from cmcstats.errors import counted
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.study import ARMS, Study


def flow_summary(cohort: Cohort) -> Summary:
    flow, study = cohort.flow, cohort.study
    steps = {
        "Rows given": flow.given,
        "Outside the subset": flow.outside_subset,
        "In other arms": flow.other_arms,
        "With weight 0": flow.zero_weight,
        f"Dropped for missing values ({_dropped_by_arm(cohort)})": flow.dropped.sum(),
        "Analysed": len(study),
    }
    rows = [(step, shown(count)) for step, count in steps.items() if count]
    if any(map(is_masked, steps.values())):
        rows[0] = ("Rows given", f"about {round(flow.given, -1)}")
    by_arm = [("Analysed", *(str(members.sum()) for members in study.assigned))]
    if any(study.n_lost):
        by_arm.append(("With no outcome", *map(shown, study.n_lost)))
        if not has_masked_loss(study):
            by_arm.append(("With an outcome", *map(str, study.sizes)))
    tables = [Table("", ["", "people"], rows), Table("", ["By arm", *cohort.arm_labels], by_arm)]
    notes = [f"{name}: {fact}." for name, fact in _gaps(cohort).items() if fact]
    return Summary("From the data to the analysis", tables, notes)


def flow_facts(cohort: Cohort) -> dict[str, str]:
    """For the head of a summary."""
    study, facts = cohort.study, {}
    n_seen, n_lost = sum(study.sizes), sum(study.n_lost)
    if has_masked_loss(study):
        sizes = [members.sum() for members in study.assigned]
        facts["People used"] = f"{sum(sizes)}{_in_brackets(cohort, sizes)}"
    else:
        having = " with an outcome" if n_lost else ""
        facts["People used"] = f"{n_seen}{having}{_in_brackets(cohort, study.sizes)}"
    if n_lost:
        lost = f"{shown(n_lost)}{_in_brackets(cohort, study.n_lost)}"
        facts["No outcome"] = f"{lost}; results are for all {len(study)}"
    if n_others := int((study.arm == study.n_arms).sum()):
        facts["Other arms"] = f"{n_others}; results are for all {len(study)}"
    left_out = ", ".join(f"{shown(count)} {why}" for why, count in _left_out(cohort).items())
    return facts | _gaps(cohort) | {"Left out": left_out}


def flow_sentences(cohort: Cohort) -> Iterator[str]:
    """For the methods paragraph."""
    flow, study = cohort.flow, cohort.study
    if left_out := [f"{people(count)} {why}" for why, count in _left_out(cohort).items()]:
        yield f"We left out {' and '.join(left_out)}."
    if n_dropped := flow.dropped.sum():
        yield f"We dropped {people(n_dropped)} with missing values, in {_causes(cohort)}."
    if any(study.n_lost):
        where = " in these two arms" if (study.arm == study.n_arms).any() else ""
        yield f"The outcome was missing for {people(sum(study.n_lost))}{where}, who stayed in the"
        yield "population. We assumed that it was missing at random given the covariates and the"
        yield "arm, and weighted those with an outcome by the inverse of their modelled chance of"
        yield "having one."


def has_masked_loss(study: Study) -> bool:
    """Whether the number with an outcome would reveal a count that is masked."""
    return any(map(is_masked, study.n_lost))


def imputed(cohort: Cohort) -> str:
    counts = cohort.covariates.isna().sum().sort_values(ascending=False, kind="stable")
    # Where nearly everyone lacks the value, the count reveals how many have it.
    n_known = cohort.covariates.groupby(cohort.study.arm).count()
    return _by_column(counts[counts > 0], hidden=n_known.columns[n_known.map(is_masked).any()])


def people(count: int) -> str:
    return f"fewer than {FEWEST} people" if is_masked(count) else counted(count, "person", "people")


def _gaps(cohort: Cohort) -> dict[str, str]:
    dropped = ""
    if total := cohort.flow.dropped.sum():
        dropped = f"{shown(total)} ({_dropped_by_arm(cohort)}); missing {_causes(cohort)}"
    return {"Dropped": dropped, "Imputed": imputed(cohort)}


def _left_out(cohort: Cohort) -> dict[str, int]:
    flow = cohort.flow
    reasons = {
        "outside the subset": flow.outside_subset,
        "in other arms": flow.other_arms,
        "with weight 0": flow.zero_weight,
    }
    return {reason: count for reason, count in reasons.items() if count}


def _causes(cohort: Cohort) -> str:
    kept = cohort.covariates.columns if cohort.reader.impute else []
    counts = cohort.flow.missing.drop(kept, errors="ignore").sum(axis=1)
    return _by_column(counts.sort_values(ascending=False, kind="stable"))


def _dropped_by_arm(cohort: Cohort) -> str:
    *by_arm, unknown = shown_parts(cohort.flow.dropped.tolist())
    if len(by_arm) == len(ARMS):
        control, treated = (by_arm[code] for code in cohort.codes)
        text = f"{treated} treated, {control} control"
    else:
        levels = cohort.reader.treatment.levels
        text = ", ".join(f"{n} in arm {level}" for n, level in zip(by_arm, levels, strict=True))
    return text if unknown == "0" else f"{text}, {unknown} with no arm"


def _in_brackets(cohort: Cohort, counts: Sequence[int]) -> str:
    """With more than two arms, a table has them."""
    if len(counts) > len(ARMS):
        return ""
    control, treated = shown_parts(counts)
    return f" ({treated} treated, {control} control)"


def _by_column(counts: pd.Series, hidden: Container[str] = (), most: int = 8) -> str:
    cells = {name: HIDDEN if name in hidden else shown(n) for name, n in counts[:most].items()}
    first = ", ".join(f"{name} ({cell})" for name, cell in cells.items())
    return first + (f" and {len(counts) - most} more in balance()" if len(counts) > most else "")
