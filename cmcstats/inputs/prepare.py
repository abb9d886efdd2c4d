"""Choose the rows of a fit under one mask, and turn them into a cohort."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.errors import CMCError
from cmcstats.inputs.cohort import Cohort, Flow, Source
from cmcstats.inputs.columns import is_categorical, read_column, read_identifiers
from cmcstats.inputs.design import Design
from cmcstats.inputs.formula import Formula, formula_from_columns, parse_formula
from cmcstats.inputs.frames import aligned, as_frame, in_order, per_person
from cmcstats.inputs.leaks import refuse_outcome_in_covariates
from cmcstats.inputs.options import Options, is_per_person
from cmcstats.inputs.order import canonical_order
from cmcstats.inputs.reader import Reader, Rows, read_propensity, read_weights
from cmcstats.inputs.repeats import find_repeats
from cmcstats.inputs.responses import Response, learn_outcome, learn_treatment, read_sources
from cmcstats.inputs.returning import Records, Register
from cmcstats.inputs.study import ARMS, Study
from cmcstats.inputs.sufficiency import check_arm_sizes, check_missing, check_study

_ARMS = [*ARMS, "unknown"]
_PER_PERSON = {"propensity": read_propensity, "weights": read_weights, "groups": read_identifiers}


def from_formula(text: str, data: Any, options: Options) -> Cohort:
    frame = as_frame(data)
    formula = parse_formula(
        text, frame, options.modifiers, [*_named_columns(frame, options).values()]
    )
    return _prepare(formula, frame, options, data)


def from_arrays(endog: Any, exog: Any, treatment: Any, options: Options) -> Cohort:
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
    if isinstance(exog, pd.Series):
        exog = exog.to_frame("x0" if exog.name is None else exog.name)
    if hasattr(exog, "columns"):
        covariates = as_frame(exog, "exog")
    else:
        array = np.empty((len(index), 0)) if exog is None else np.asanyarray(exog)
        covariates = pd.DataFrame(array[:, None] if array.ndim == 1 else array).add_prefix("x")
    if isinstance(exog, pd.DataFrame):
        covariates = in_order(covariates, "exog", index)
    if len(covariates) != len(index):
        raise CMCError(f"exog has {len(covariates)} rows, but endog has {len(index)}.")
    y, w = aligned(endog, "endog", index), aligned(treatment, "treatment", index)
    parts = [y.rename(y.name or "y"), covariates, w.rename(w.name or "w")]
    frame = as_frame(pd.concat([part.reset_index(drop=True) for part in parts], axis=1))
    frame.index = index
    return _prepare(formula_from_columns(frame, options.modifiers), frame, options, None)


def _prepare(formula: Formula, frame: pd.DataFrame, options: Options, data: Any) -> Cohort:
    # Rows are known by their position from here on, whatever the caller's labels.
    in_subset = _read_subset(options.subset, frame)
    if not in_subset.any():
        raise CMCError("subset= selects no rows." if len(frame) else "The data has no rows.")
    names = [*formula.outcome.columns, *formula.treatment.columns, *formula.covariates.columns]
    raw = frame[list(dict.fromkeys(names))].reset_index(drop=True)[in_subset]
    treatment, arm, treatment_gaps = _read_arms(formula, raw, options)
    raw = raw.loc[arm.index]

    outcomes = read_sources(formula.outcome, raw, text_as_labels=options.event is not None)
    covariates = _read_covariates(formula, raw)
    extras, titles = _read_extras(frame, raw.index, options)

    essential = pd.concat(
        [outcomes.isna(), treatment_gaps, extras.isna().rename(columns=titles)], axis=1
    )
    gaps = pd.concat([essential, covariates.isna()], axis=1)
    dropped = (essential if options.missing == "impute" else gaps).any(axis=1)
    gaps = gaps.loc[:, gaps.any() & ~gaps.columns.duplicated()]
    check_missing(gaps, dropped, essential.any(axis=1), options.missing)
    weightless = ~dropped & (extras["weights"] == 0 if "weights" in extras else False)
    kept = ~dropped & ~weightless
    treated = (arm[kept] == "treated").to_numpy()
    check_arm_sizes(treatment, treated, options)

    outcome, y = learn_outcome(formula.outcome, outcomes[kept], options.event)
    covariates = _without_unused_levels(covariates[kept])
    design = Design.fit(formula.covariates, covariates)
    modifiers = None if formula.modifiers is None else Design.fit(formula.modifiers, covariates)
    values = {name: extras[name][kept].to_numpy() for name in extras}
    study = Study(
        design.encode(covariates),
        y,
        treated,
        binary=bool(outcome.levels),
        weights=_normalise(values.get("weights")),
        clusters=values["groups"].astype(int) if "groups" in values else None,
        propensity=values.get("propensity"),
        modifiers=None if modifiers is None else modifiers.encode(covariates),
    )
    design = design.with_ranges_of(study.x)
    if modifiers is not None and study.modifiers is not None:
        modifiers = modifiers.with_ranges_of(study.modifiers)
    positions = raw.index[kept].to_numpy()
    order = canonical_order(study, frame.index[positions])
    study, rows = study.take(order), Rows(frame.index, positions[order])
    covariates = covariates.iloc[order].reset_index(drop=True)
    units = find_repeats(study) if study.clusters is None else pd.factorize(study.clusters)[0]
    repeats = 0 if units is None or "groups" in values else len(study) - int(units.max() + 1)
    study = replace(study, clusters=units)
    check_study(study, treatment, options)
    refuse_outcome_in_covariates(study, design.names, outcome.name)

    flow = Flow(
        given=len(frame),
        outside_subset=int((~in_subset).sum()),
        other_arms=int(in_subset.sum()) - len(raw),
        zero_weight=int(weightless.sum()),
        repeats=repeats,
        dropped=dropped.groupby(arm, observed=False).sum(),
        missing_outcome=outcomes.isna().any(axis=1).groupby(arm, observed=False).sum(),
        missing=gaps.groupby(arm, observed=False).sum().T.astype(int),
    )
    responses = np.column_stack([study.y, study.treated])
    reader = Reader(
        design,
        modifiers,
        outcome,
        treatment,
        impute=options.missing == "impute",
        columns=_named_columns(frame, options),
        takes_arrays=data is None,
        knows_propensity=study.propensity is not None,
        register=Register(Records(frame.index[rows.positions], covariates, responses), units),
    )
    return Cohort(formula, study, rows, covariates, reader, flow, Source(data, list(raw.columns)))


def _named_columns(frame: pd.DataFrame, options: Options) -> dict[str, str]:
    """The columns that options refer to, by name or as in ``weights=df["k"]``."""
    named = {}
    for argument in (*_PER_PERSON, "subset"):
        option = getattr(options, argument)
        if isinstance(option, pd.Series) and option.equals(frame.get(str(option.name))):
            option = str(option.name)
        if isinstance(option, str):
            named[argument] = option
    return named


def _read_subset(subset: Any, frame: pd.DataFrame) -> Mask:
    if subset is None:
        return np.ones(len(frame), dtype=bool)
    is_query = isinstance(subset, str) and subset not in frame
    mask = pd.Series() if is_query else per_person(subset, "subset", frame)
    if pd.api.types.infer_dtype(mask, skipna=True) != "boolean":
        raise CMCError("subset= must be True or False for each row, as in subset=df['age'] > 50.")
    return mask.astype("boolean").to_numpy(dtype=bool, na_value=False)


def _read_arms(
    formula: Formula, raw: pd.DataFrame, options: Options
) -> tuple[Response, pd.Series, pd.DataFrame]:
    """The coding; then, without the people in other arms, each row's arm and its missing values."""
    expression = formula.treatment
    sources = read_sources(expression, raw, text_as_labels=True)
    known = sources.notna().all(axis=1)
    if not known.any():
        raise CMCError(f"No row has a value for the treatment {expression.name!r}. Check the data.")
    treatment, coded = learn_treatment(expression, sources[known], options.treated, options.control)
    codes = pd.Series(2.0, index=raw.index)
    codes[known] = coded
    codes = codes.dropna()
    arm = pd.Series(pd.Categorical.from_codes(codes.astype(int), _ARMS), index=codes.index)
    return treatment, arm, sources.isna().loc[arm.index]


def _read_covariates(formula: Formula, raw: pd.DataFrame) -> pd.DataFrame:
    columns = {}
    for name in formula.covariates.columns:
        column = columns[name] = read_column(
            name, raw[name], text_as_labels=name in formula.labelled
        )
        if name in formula.implied and _is_serial_number(column):
            raise CMCError(
                f"The dot brings in {name!r}, which numbers the rows like an identifier. Leave it "
                f"out with '. - `{name}`', as you must any column measured after treatment. If it "
                "is a covariate, name it in the formula."
            )
    return pd.DataFrame(columns, index=raw.index, copy=False)


def _is_serial_number(column: pd.Series) -> bool:
    if is_categorical(column) or not (column.dropna() % 1 == 0).all():
        return False
    n, low, high = column.count(), column.min(), column.max()
    # Measurements with so narrow a range would almost surely repeat, or else differ in length.
    is_dense, is_long = high - low < n**2 / 20, len(f"{low:.0f}") == len(f"{high:.0f}") >= 6
    return n >= 50 and column.nunique() == n and (is_dense or is_long)


def _read_extras(
    frame: pd.DataFrame, rows: pd.Index, options: Options
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The options that have a value for each row, and what to call them in messages."""
    columns, titles = {}, {}
    for name, read in _PER_PERSON.items():
        option = getattr(options, name)
        if is_per_person(option) or (option is not None and name != "propensity"):
            titles[name] = option if isinstance(option, str) else name
            columns[name] = read(titles[name], per_person(option, name, frame).loc[rows])
    return pd.DataFrame(columns, index=rows), titles


def _without_unused_levels(covariates: pd.DataFrame) -> pd.DataFrame:
    covariates = covariates.reset_index(drop=True)
    for name in covariates.select_dtypes("category"):
        covariates[name] = covariates[name].cat.remove_unused_categories()
    return covariates


def _normalise(weights: Floats | None) -> Floats | None:
    """Single precision makes rescaled weights identical, and equal weights are no weights."""
    if weights is None or np.ptp(weights) == 0:
        return None
    return (weights / np.sort(weights).mean()).astype(np.float32).astype(float).clip(1e-30)
