"""Choose the rows of a fit under one mask, and turn them into a cohort."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.data.checks import sufficiency
from cmcstats.data.checks.stacked import refuse_stacked_imputations, refuse_start_stop_rows
from cmcstats.data.cohort import UNKNOWN_ARM, Cohort, Flow
from cmcstats.data.formula.design import Design
from cmcstats.data.formula.expressions import gaps_in
from cmcstats.data.formula.parsing import Formula, formula_from_columns, parse_formula
from cmcstats.data.formula.terms import refuse_flag_or_blank
from cmcstats.data.naming import Names
from cmcstats.data.options import Options, is_per_person
from cmcstats.data.order import canonical_order, find_repeats
from cmcstats.data.read.codes import CodeGuard
from cmcstats.data.read.columns import is_categorical, read_column
from cmcstats.data.read.extras import PER_PERSON, Extras, propensity_by_arm
from cmcstats.data.read.frames import Frame, aligned, as_pandas, in_order, is_series
from cmcstats.data.read.labels import MOST_NUMERIC_LEVELS, label, to_number
from cmcstats.data.read.reader import Reader
from cmcstats.data.read.responses import Response, learn_outcome, learn_treatment, read_sources
from cmcstats.data.read.returning import Records, Register
from cmcstats.data.read.rows import Rows
from cmcstats.data.read.source import Source
from cmcstats.data.read.status import refuse_blank_cause
from cmcstats.data.read.subset import read_subset, refuse_uneven_subset
from cmcstats.data.read.surv import Surv, learn_surv, read_surv_sources
from cmcstats.data.study import Family, Study
from cmcstats.errors import CMCError, listing, quoted

# Picks the kind of outcome, given the outcome, the treatment and the outcome's values.
KindOf = Callable[[Response | Surv, Response, Floats, Options, Names], Family]


def from_formula(text: str, data: Any, options: Options, kind_of: KindOf) -> Cohort:
    frame = Frame(data)
    options = _on_rows(options, frame.index)
    reserved = [*_named_columns(frame, options).values()]
    if isinstance(options.propensity, dict):
        reserved += [name for name in options.propensity.values() if isinstance(name, str)]
    formula = parse_formula(text, frame, options.modifiers, reserved)
    return _prepare(formula, frame, options, data, kind_of)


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
    formula = formula_from_columns(frame, options.modifiers)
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
    given = {name: getattr(options, name) for name in (*PER_PERSON, "subset")}
    matched: dict[str, Any] = {
        name: aligned(option, name, index) for name, option in given.items() if is_series(option)
    }
    return replace(options, **matched)


def _prepare(
    formula: Formula, frame: Frame, options: Options, data: Any, kind_of: KindOf
) -> Cohort:
    # Rows are known by their position from here on, whatever the caller's labels.
    in_subset = read_subset(options.subset, frame)
    if not in_subset.any():
        raise CMCError("subset= selects no rows." if len(frame) else "The data has no rows.")
    names = [*formula.outcome.columns, *formula.treatment.columns, *formula.covariates.columns]
    refuse_stacked_imputations(frame, in_subset, set(names) - formula.implied)
    raw = frame.select(dict.fromkeys(names))
    source = Source(data, raw.set_axis(frame.index))
    raw = raw[in_subset]
    treatment, arm, treatments = _read_arms(formula, raw, frame, options)
    raw = raw.loc[arm.index]

    if formula.surv is None:
        outcomes = read_sources(formula.outcome, raw, text_as_labels=options.event is not None)
        refuse_blank_cause(formula.outcome, outcomes)
    else:
        outcomes = read_surv_sources(formula.surv, raw, options.censored)
    covariates = _read_covariates(formula, raw)
    outcome_gaps = gaps_in(formula.outcome_parts, outcomes)
    covariate_gaps = formula.covariates.gaps(covariates)
    refuse_flag_or_blank(outcomes, outcome_gaps, is_response=True)
    if not options.keeps_gaps:
        refuse_flag_or_blank(covariates, covariate_gaps, is_response=False)
    extras = Extras.read(frame, raw.index, options, treatment)

    lacking = pd.concat([gaps_in([formula.treatment], treatments), extras.gaps], axis=1)
    sufficiency.refuse_empty_columns(pd.concat([outcome_gaps, lacking], axis=1), covariate_gaps)
    weightless = ~lacking.any(axis=1) & (extras.values.get("weights", 1) == 0)
    eligible = ~lacking.any(axis=1) & ~weightless
    gaps = pd.concat(
        [lacking, covariate_gaps[eligible].reindex(raw.index, fill_value=False)], axis=1
    )
    dropped = (lacking if options.keeps_gaps else gaps).any(axis=1)
    gaps = gaps.loc[:, gaps.any() & ~gaps.columns.duplicated()]
    kept = eligible & ~dropped
    sufficiency.check_missing(
        gaps,
        dropped,
        lacking.any(axis=1),
        outcome_gaps[~weightless],
        options,
        can_impute=sufficiency.can_impute(covariates[eligible], arm[eligible]),
    )
    arms = arm.cat.codes[kept].to_numpy()
    seen = ~outcome_gaps[kept].any(axis=1).to_numpy()
    sufficiency.check_arm_sizes(treatment, arms[seen], options)

    outcomes = outcomes[kept][seen]
    extras = extras.take(kept.to_numpy())
    outcome, y, follow_up = _learn_outcome(formula, outcomes, frame, options)
    covariates = _without_unused_levels(covariates[kept])
    codes = _guard_codes(formula, outcome, y, [treatments[kept], outcomes, covariates])
    design = Design.fit(formula.covariates, covariates, frame)
    modifiers = Design.fit(formula.modifiers, covariates, frame) if formula.modifiers else None
    terms = (each.name for each in formula.expressions)
    printed = Names.checked(options.labels, [*frame.columns, formula.outcome.name, *terms])
    study = Study(
        design.encode(covariates),
        _with_gaps(y, seen),
        arms,
        kind_of(outcome, treatment, y, options, printed),
        extras.sampling(),
        known_propensity=extras.known_propensity(treatment.n_coded),
        modifiers=None if modifiers is None else modifiers.encode(covariates),
        n_arms=treatment.n_coded,
        censored_times=None if follow_up is None else _with_gaps(follow_up, seen),
    )
    design = design.with_ranges_of(study.x)
    if modifiers is not None and study.modifiers is not None:
        modifiers = modifiers.with_ranges_of(study.modifiers)

    positions = raw.index[kept].to_numpy()
    if formula.surv is not None and follow_up is not None:
        clusters = study.take(seen).sampling.clusters
        refuse_start_stop_rows(formula.surv[0], follow_up, clusters, frame, positions[seen])
    if options.trial:
        refuse_uneven_subset(in_subset, frame, treatment, study, options)
    extras.check_nesting(study)
    order = canonical_order(study, frame.index[positions])
    study = study.take(order)
    rows = Rows(frame.index, positions[order], source, None if in_subset.all() else in_subset)
    covariates = covariates.iloc[order].reset_index(drop=True)
    clusters = study.sampling.clusters
    units = find_repeats(study) if clusters is None else pd.factorize(clusters)[0]
    sampling = replace(study.sampling, clusters=None, n_codes=0)
    study = replace(study, sampling=extras.take(order).with_units(sampling, units))
    sufficiency.check_study(study, treatment, options)
    if options.missing == "multiple":
        sufficiency.check_imputable(study, covariates, treatment)
    for column in study.recorded.T:
        sufficiency.refuse_outcome_in_covariates(study.x, column, design.names, outcome.name)

    flow = Flow(
        given=len(frame),
        outside_subset=int((~in_subset).sum()),
        other_arms=int(in_subset.sum()) - len(raw),
        zero_weight=int(weightless.sum()),
        repeats=len(study) - study.sampling.n_units if clusters is None else 0,
        dropped=dropped.groupby(arm, observed=False).sum(),
        missing=gaps.groupby(arm, observed=False).sum().T.astype(int),
    )
    records = Records(
        frame.index[rows.positions], covariates, np.column_stack([study.recorded, study.arm])
    )
    by_arm = propensity_by_arm(options.propensity, treatment)
    reader = Reader(
        design,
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
    return Cohort(formula, study, rows, covariates, reader, Register(records), flow, printed)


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
    for argument in (*PER_PERSON, "subset"):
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


def _read_arms(
    formula: Formula, raw: pd.DataFrame, frame: Frame, options: Options
) -> tuple[Response, pd.Series, pd.DataFrame]:
    """The treatment's coding, each row's arm, and the columns that the treatment is made from.

    People in arms that are not compared are left out of the last two.
    """
    expression = formula.treatment
    sources = read_sources(expression, raw, text_as_labels=True)
    gaps = gaps_in([expression], sources)
    refuse_flag_or_blank(sources, gaps, is_response=True)
    known = ~gaps.any(axis=1)
    if not known.any():
        raise CMCError(f"No row has a value for the treatment {expression.name!r}. Check the data.")
    treatment, coded = learn_treatment(
        expression, sources[known], frame, options.treated, options.control
    )
    codes = pd.Series(float(treatment.n_coded), index=raw.index)
    codes[known] = coded
    codes = codes.dropna()
    arms = pd.Categorical.from_codes(codes.astype(int), [*range(treatment.n_coded), UNKNOWN_ARM])
    arm = pd.Series(arms, index=codes.index)
    return treatment, arm, sources.loc[arm.index]


def _read_covariates(formula: Formula, raw: pd.DataFrame) -> pd.DataFrame:
    columns = {}
    for name in formula.covariates.columns:
        column = read_column(name, raw[name], text_as_labels=name in formula.labelled)
        columns[name] = column
        if name not in formula.labelled:
            _refuse_numbers_as_levels(name, column)
        if name in formula.implied and _is_serial_number(column):
            raise CMCError(
                f"The dot brings in {name!r}, which numbers the rows like an identifier. Leave it "
                f"out with '. - `{name}`', as you must any column measured after treatment. If it "
                "is a covariate, name it in the formula."
            )
    return pd.DataFrame(columns, index=raw.index, copy=False)


def _refuse_numbers_as_levels(name: str, column: pd.Series) -> None:
    """read_stata and read_spss make a category of any number that has a label for some value."""
    levels = column.cat.categories if is_categorical(column) else []
    if len(levels) > MOST_NUMERIC_LEVELS and all(to_number(v) is not None for v in levels):
        raise CMCError(
            f"{name!r} is a category with {len(levels)} levels that are all numbers, such as "
            f"{listing(map(label, levels[:3]))}. If they are codes, write C({quoted(name)}). If "
            "they are measurements, convert the column with astype(float)."
        )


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


def _is_serial_number(column: pd.Series) -> bool:
    if is_categorical(column) or not (column.dropna() % 1 == 0).all():
        return False
    n = column.count()
    low = column.min()
    high = column.max()
    # Measurements with so narrow a range would almost surely repeat, or else differ in length.
    is_dense = high - low < n**2 / 20
    is_long = len(f"{low:.0f}") == len(f"{high:.0f}") >= 6
    return n >= 50 and column.nunique() == n and (is_dense or is_long)


def _without_unused_levels(covariates: pd.DataFrame) -> pd.DataFrame:
    covariates = covariates.reset_index(drop=True)
    for name in covariates.select_dtypes("category"):
        covariates[name] = covariates[name].cat.remove_unused_categories()
    return covariates
