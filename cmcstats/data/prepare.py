"""Turn a formula, a frame and options into a cohort."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.data.checks import sufficiency
from cmcstats.data.checks.stacked import refuse_start_stop_rows
from cmcstats.data.cohort import Cohort
from cmcstats.data.formula.design import Design
from cmcstats.data.formula.parsing import Formula, formula_from_columns, parse_formula
from cmcstats.data.naming import Names
from cmcstats.data.options import Options, is_per_person
from cmcstats.data.order import canonical_order, find_repeats
from cmcstats.data.read.codes import CodeGuard
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.extras import PER_PERSON, propensity_by_arm
from cmcstats.data.read.frames import Frame, aligned, as_pandas, in_order, is_series
from cmcstats.data.read.labels import label, to_number
from cmcstats.data.read.reader import Reader
from cmcstats.data.read.responses import Response, learn_outcome
from cmcstats.data.read.returning import Records, Register
from cmcstats.data.read.subset import refuse_uneven_subset
from cmcstats.data.read.surv import Surv, learn_surv
from cmcstats.data.received import read_received
from cmcstats.data.selection import Selection, select_rows
from cmcstats.data.study import ARMS, Family, Study
from cmcstats.errors import CMCError
from cmcstats.rounding import FEWEST_TO_NAME

_BY_ROW = (*PER_PERSON, "subset", "received")
# Picks the kind of outcome, given the outcome, the treatment and the outcome's values.
KindOf = Callable[[Response | Surv, Response, Floats, Options, Names], Family]
# Makes the formula, given the columns that other options have reserved.
Parser = Callable[[Frame, Options, list[str]], Formula]


def from_formula(text: str, data: Any, options: Options, kind_of: KindOf) -> Cohort:
    return from_parser(partial(parse_formula, text), data, options, kind_of)


def from_parser(parse: Parser, data: Any, options: Options, kind_of: KindOf) -> Cohort:
    frame = Frame(data)
    options = _on_rows(options, frame.index)
    reserved = [*_named_columns(frame, options).values()]
    if isinstance(options.propensity, dict):
        reserved += [name for name in options.propensity.values() if isinstance(name, str)]
    return _prepare(parse(frame, options, reserved), frame, options, data, kind_of)


def from_arrays(endog: Any, exog: Any, treatment: Any, options: Options, kind_of: KindOf) -> Cohort:
    labelled = [
        part for part in (endog, exog, treatment) if isinstance(part, pd.Series | pd.DataFrame)
    ]
    index = labelled[0].index if labelled else pd.RangeIndex(len(endog))
    has_array = len(labelled) < 2 + (exog is not None)
    if has_array and not all(part.index.equals(index) for part in labelled):
        raise CMCError(
            "The pandas arguments are in different orders, so the array among them cannot be "
            "matched. Pass all as pandas objects, or all in one order."
        )
    covariates = _read_exog(exog, index)
    if len(covariates) != len(index):
        raise CMCError(f"exog has {len(covariates)} rows, but endog has {len(index)}.")
    y = aligned(endog, "endog", index)
    w = aligned(treatment, "treatment", index)
    parts = [y.rename(y.name or "y"), covariates, w.rename(w.name or "w")]
    frame = Frame(
        pd.concat([part.reset_index(drop=True) for part in parts], axis=1).set_axis(index)
    )
    formula = formula_from_columns(frame, options)
    return _prepare(formula, frame, _on_rows(options, index), None, kind_of)


def _read_exog(exog: Any, index: pd.Index) -> pd.DataFrame:
    if isinstance(exog, pd.Series | pd.DataFrame):
        exog = in_order(exog, "exog", index)
    exog = as_pandas(exog)
    if isinstance(exog, pd.Series):
        return exog.to_frame(exog.name or "x0")
    if hasattr(exog, "columns"):
        frame = Frame(exog, "exog")
        return frame.select(frame.columns)
    array = np.empty((len(index), 0)) if exog is None else np.asanyarray(exog)
    return pd.DataFrame(array[:, None] if array.ndim == 1 else array).add_prefix("x")


def _on_rows(options: Options, index: pd.Index) -> Options:
    """Turn options that are any library's Series into pandas', in the order of the rows."""
    given = {name: getattr(options, name) for name in _BY_ROW}
    matched: dict[str, Any] = {
        name: aligned(option, name, index) for name, option in given.items() if is_series(option)
    }
    return replace(options, **matched)


def _prepare(
    formula: Formula, frame: Frame, options: Options, data: Any, kind_of: KindOf
) -> Cohort:
    chosen = select_rows(formula, frame, options, data)
    covariates = chosen.covariates
    outcome, y, follow_up = _learn_outcome(formula, chosen.outcomes, frame, options)
    codes = _guard_codes(formula, outcome, y, [chosen.treatments, chosen.outcomes, covariates])
    design = Design.fit(formula.covariates, covariates, frame)
    modifiers = Design.fit(formula.modifiers, covariates, frame) if formula.modifiers else None
    terms = (each.name for each in formula.expressions)
    printed = Names.checked(options.labels, [*frame.columns, formula.outcome.name, *terms])
    treatment = chosen.treatment
    study = Study(
        design.encode(covariates),
        _with_gaps(y, chosen.seen),
        chosen.arm,
        kind_of(outcome, treatment, y, options, printed),
        chosen.extras.sampling(),
        known_propensity=chosen.extras.known_propensity(treatment.n_coded),
        modifiers=None if modifiers is None else modifiers.encode(covariates),
        n_arms=treatment.n_coded,
        censored_times=None if follow_up is None else _with_gaps(follow_up, chosen.seen),
        dose=treatment.code(chosen.treatment_values) if options.dose else None,
    )
    by_arm = propensity_by_arm(options.propensity, treatment)
    if modifiers is not None and study.modifiers is not None:
        modifiers = modifiers.with_ranges_of(study.modifiers)
    reader = Reader(
        design.with_ranges_of(study.x),
        modifiers,
        outcome,
        treatment,
        impute=options.keeps_gaps,
        columns=_named_columns(frame, options),
        takes_arrays=data is None,
        knows_propensity=is_per_person(options.propensity) or any(map(is_per_person, by_arm)),
        propensity_by_arm=by_arm,
        codes=codes,
    )
    _check_design(study, chosen, formula, frame, options)
    cohort = _in_canonical_order(study, chosen, formula, reader, printed)
    _check_sufficient(cohort, options)
    if options.received is not None:
        cohort = replace(cohort, received=read_received(options.received, frame, cohort))
    return cohort


def _check_design(
    study: Study, chosen: Selection, formula: Formula, frame: Frame, options: Options
) -> None:
    """Refuse rows that are not what the options say that they are."""
    if formula.surv is not None:
        seen = study.without_covariates.take(chosen.seen)
        positions = chosen.rows.positions[chosen.seen]
        time, _ = formula.surv
        refuse_start_stop_rows(time, seen.follow_up, seen.sampling.clusters, frame, positions)
    if options.trial and not options.dose:
        refuse_uneven_subset(chosen.in_subset, frame, chosen.treatment, study, options)
    chosen.extras.check_nesting(study)


def _in_canonical_order(
    study: Study, chosen: Selection, formula: Formula, reader: Reader, printed: Names
) -> Cohort:
    """The cohort, in an order that its values decide. Copies of a row become one unit."""
    labels = chosen.rows.index[chosen.rows.positions]
    order = canonical_order(study.with_dose_as_covariate, labels)
    study = study.take(order)
    rows = replace(chosen.rows, positions=chosen.rows.positions[order])
    covariates = chosen.covariates.iloc[order].reset_index(drop=True)
    clusters = study.sampling.clusters
    units = (
        find_repeats(study.with_dose_as_covariate)
        if clusters is None
        else pd.factorize(clusters)[0]
    )
    sampling = replace(study.sampling, clusters=None, n_codes=0)
    study = replace(study, sampling=chosen.extras.take(order).with_units(sampling, units))
    n_copies = len(study) - study.sampling.n_units if clusters is None else 0
    flow = replace(chosen.flow, repeats=n_copies)
    given = study.arm if study.dose is None else study.dose
    records = Records(labels[order], covariates, np.column_stack([study.recorded, given]))
    rare = _rare_levels(chosen, formula, reader)
    register = Register(records)
    return Cohort(
        formula, study, rows, covariates, reader, register, flow, printed, rare, *_arm_order(chosen)
    )


def _arm_order(chosen: Selection) -> tuple[list[int] | None, bool]:
    """Several arms' codes from the lowest, if known; and whether they are ordered levels."""
    levels = chosen.treatment.levels[: chosen.treatment.n_coded]
    if len(levels) <= len(ARMS):
        return None, False
    values = chosen.treatment_values
    is_ordered = is_categorical(values) and bool(values.cat.ordered)
    ranks: list[Any] = list(map(to_number, levels))
    if None in ranks and is_ordered:
        ranks = list(map(list(map(label, values.cat.categories)).index, levels))
    return None if None in ranks else np.argsort(ranks).tolist(), is_ordered


def _rare_levels(chosen: Selection, formula: Formula, reader: Reader) -> dict[str, set[str]]:
    outcome = reader.outcome.status if isinstance(reader.outcome, Surv) else reader.outcome
    labelled = set(formula.labelled)
    if outcome.levels and outcome.expression.is_column:
        labelled.add(outcome.name)
    rare = {}
    for table in chosen.treatments, chosen.outcomes, chosen.covariates:
        for name in (name for name in table if name in labelled or is_categorical(table[name])):
            counts = table[name].value_counts()
            rare[name] = set(map(label, counts.index[counts < FEWEST_TO_NAME]))
    return rare


def _check_sufficient(cohort: Cohort, options: Options) -> None:
    study = cohort.study
    reader = cohort.reader
    sufficiency.check_study(study, reader.treatment, options)
    if options.missing == "multiple":
        sufficiency.check_imputable(study, cohort.covariates, reader.treatment)
    names = reader.design.names
    for column in study.recorded.T:
        sufficiency.refuse_outcome_in_covariates(study.x, column, names, reader.outcome.name)


def _with_gaps(values: Floats, seen: Mask) -> Floats:
    """Spread the `values` of the people who were `seen` over everyone, with NaN for the rest."""
    everyone = np.full((len(seen), *values.shape[1:]), np.nan)
    everyone[seen] = values
    return everyone


def _learn_outcome(
    formula: Formula, data: pd.DataFrame, frame: Frame, options: Options
) -> tuple[Response | Surv, Floats, Floats | None]:
    """The coding, the outcomes and, if they are censored times, the whole follow-up."""
    if formula.surv is not None:
        surv, follow_up = learn_surv(formula.outcome, formula.surv, data, frame, options)
        return surv, follow_up[:, 0], follow_up
    for name in ("horizon", "scale", "censored"):
        if getattr(options, name) is not None:
            raise CMCError(
                f"{name}= is for a censored time. Write the outcome in a formula, as in "
                "'Surv(time, status) ~ age | w', or omit it."
            )
    outcome, y = learn_outcome(formula.outcome, data, frame, options)
    return outcome, y, None


def _named_columns(frame: Frame, options: Options) -> dict[str, str]:
    """The columns that options refer to, by name or as in ``weights=df["k"]``."""
    named = {}
    for argument in _BY_ROW:
        option = getattr(options, argument)
        name = str(getattr(option, "name", ""))
        if (
            is_series(option)
            and name in frame
            and frame[name].equals(frame.per_person(option, name))
        ):
            option = name
        if isinstance(option, str):
            named[argument] = option
    return named


def _guard_codes(
    formula: Formula, outcome: Response | Surv, y: Floats, tables: list[pd.DataFrame]
) -> CodeGuard:
    """Refuse codes for missing values in the numeric columns, and return a guard for new data.

    Labels may be any numbers. So may a plain treatment's levels, which must be named.
    """
    numeric = {}
    for table in tables:
        for name, column in table.select_dtypes(float).items():
            numeric[str(name)] = column
    if formula.outcome.is_column and not outcome.levels:
        numeric[outcome.name] = pd.Series(y)
    if formula.surv is not None:
        time, status = formula.surv
        if time.is_column:
            numeric[time.name] = pd.Series(y)
        if status.is_column:
            numeric.pop(status.name, None)
    real = outcome.real_times if isinstance(outcome, Surv) else {}
    return CodeGuard.learn(formula.expressions, numeric, real)
