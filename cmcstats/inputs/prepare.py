"""Choose the rows of a fit under one mask, and turn them into a cohort."""

from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.errors import CMCError, MissingDataWarning, SmallSampleWarning, warn
from cmcstats.inputs.cohort import Cohort, Flow, Source
from cmcstats.inputs.columns import is_categorical, read_column, read_identifiers
from cmcstats.inputs.design import Design
from cmcstats.inputs.formula import Formula, formula_from_columns, parse_formula
from cmcstats.inputs.frames import aligned, as_frame, per_person
from cmcstats.inputs.options import Options, is_per_person
from cmcstats.inputs.reader import Reader, Rows, read_propensity, read_weights
from cmcstats.inputs.responses import Response, learn_outcome, learn_treatment, read_sources
from cmcstats.inputs.study import Study

LEAST_IN_ARM = 10
LEAST_IN_SPLIT_ARM = 32
_FEW_CLUSTERS = 15
_FEW_EVENTS = 10
_ARMS = ["control", "treated", "unknown"]
_PER_PERSON = {"propensity": read_propensity, "weights": read_weights, "groups": read_identifiers}


def from_formula(text: str, data: Any, options: Options) -> Cohort:
    frame = as_frame(data)
    named = [getattr(options, name) for name in (*_PER_PERSON, "subset")]
    formula = parse_formula(
        text, frame, options.modifiers, [n for n in named if isinstance(n, str)]
    )
    return _prepare(formula, frame, options, data)


def from_arrays(endog: Any, exog: Any, treatment: Any, options: Options) -> Cohort:
    labelled = [
        part for part in (endog, exog, treatment) if isinstance(part, pd.Series | pd.DataFrame)
    ]
    index = labelled[0].index if labelled else pd.RangeIndex(len(endog))
    if isinstance(exog, pd.Series):
        exog = exog.to_frame("x0" if exog.name is None else exog.name)
    if hasattr(exog, "columns"):
        covariates = as_frame(exog, "exog")
    else:
        array = np.empty((len(index), 0)) if exog is None else np.asarray(exog)
        covariates = pd.DataFrame(array[:, None] if array.ndim == 1 else array).add_prefix("x")
    if isinstance(exog, pd.DataFrame):
        covariates = aligned(covariates, "exog", index)
    if len(covariates) != len(index):
        raise CMCError(f"exog has {len(covariates)} rows, but endog has {len(index)}.")
    y, w = aligned(endog, "endog", index), aligned(treatment, "treatment", index)
    if y.ndim != 1 or w.ndim != 1:
        raise CMCError("endog and treatment must each be one column: a Series or a 1-D array.")
    parts = [y.rename(y.name or "y"), covariates, w.rename(w.name or "w")]
    frame = as_frame(pd.concat([part.reset_index(drop=True) for part in parts], axis=1))
    frame.index = index
    return _prepare(formula_from_columns(frame, options.modifiers), frame, options, None)


def _prepare(formula: Formula, frame: pd.DataFrame, options: Options, data: Any) -> Cohort:
    # Rows are known by their position from here on, whatever the caller's labels.
    in_subset = _read_subset(options.subset, frame)
    names = [*formula.outcome.columns, *formula.treatment.columns, *formula.covariates.columns]
    raw = frame[list(dict.fromkeys(names))].reset_index(drop=True)[in_subset]
    treatment, arm, treatment_gaps = _read_arms(formula, raw, options)
    raw = raw.loc[arm.index]

    outcome_labelled = formula.labelled
    if options.event is not None and formula.outcome.is_column:
        outcome_labelled |= set(formula.outcome.columns)
    outcomes = read_sources(formula.outcome, raw, outcome_labelled)
    covariates = _read_covariates(formula, raw)
    extras, titles = _read_extras(frame, raw.index, options)

    essential = pd.concat(
        [outcomes.isna(), treatment_gaps, extras.isna().rename(columns=titles)], axis=1
    )
    gaps = pd.concat([essential, covariates.isna()], axis=1)
    dropped = (essential if options.missing == "impute" else gaps).any(axis=1)
    gaps = gaps.loc[:, gaps.any() & ~gaps.columns.duplicated()]
    _check_missing(gaps, dropped, options.missing)
    weightless = ~dropped & (extras["weights"] == 0 if "weights" in extras else False)
    kept = ~dropped & ~weightless
    treated = (arm[kept] == "treated").to_numpy()
    _check_arm_sizes(treatment, treated, options)

    outcome, y = learn_outcome(formula.outcome, outcomes[kept], outcome_labelled, options.event)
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
        clusters=pd.factorize(values["groups"])[0] if "groups" in values else None,
        propensity=values.get("propensity"),
        modifiers=None if modifiers is None else modifiers.encode(covariates),
    )
    _check_information(study, treatment, options)

    flow = Flow(
        given=len(frame),
        outside_subset=int((~in_subset).sum()),
        other_arms=int(in_subset.sum()) - len(raw),
        zero_weight=int(weightless.sum()),
        dropped=dropped.groupby(arm, observed=False).sum(),
        missing_outcome=outcomes.isna().any(axis=1).groupby(arm, observed=False).sum(),
        missing=gaps.groupby(arm, observed=False).sum().T.astype(int),
    )
    present = np.zeros(len(frame), dtype=bool)
    present[raw.index[kept]] = True
    columns = {n: getattr(options, n) for n in titles if isinstance(getattr(options, n), str)}
    impute = options.missing == "impute"
    reader = Reader(design, modifiers, outcome, treatment, impute, columns, data is None)
    source = Source(data, list(raw.columns))
    return Cohort(formula, study, Rows(frame.index, present), covariates, reader, flow, source)


def _read_subset(subset: Any, frame: pd.DataFrame) -> Mask:
    if subset is None:
        return np.ones(len(frame), dtype=bool)
    mask = per_person(subset, "subset", frame)
    if pd.api.types.infer_dtype(mask, skipna=True) != "boolean":
        raise CMCError("subset= must be True or False for each row, as in subset=df['age'] > 50.")
    return mask.astype("boolean").to_numpy(dtype=bool, na_value=False)


def _read_arms(
    formula: Formula, raw: pd.DataFrame, options: Options
) -> tuple[Response, pd.Series, pd.DataFrame]:
    """The coding; then, without the people in other arms, each row's arm and its missing values."""
    expression = formula.treatment
    labelled = formula.labelled | set(expression.columns if expression.is_column else ())
    sources = read_sources(expression, raw, labelled)
    known = sources.notna().all(axis=1)
    if not known.any():
        raise CMCError(f"No row has a value for the treatment {expression.name!r}. Check the data.")
    treatment, coded = learn_treatment(
        expression, sources[known], labelled, options.treated, options.control
    )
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
                f"out with '. - `{name}`', or name it in the formula if it is a covariate."
            )
    return pd.DataFrame(columns, index=raw.index, copy=False)


def _is_serial_number(column: pd.Series) -> bool:
    if is_categorical(column) or not (column.dropna() % 1 == 0).all():
        return False
    n = column.count()
    # Measurements with so narrow a range would almost surely repeat.
    return n >= 50 and column.nunique() == n and column.max() - column.min() < n**2 / 20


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
    return (weights / weights.mean()).astype(np.float32).astype(float).clip(1e-30)


def _check_missing(gaps: pd.DataFrame, dropped: pd.Series, policy: str) -> None:
    counts = gaps.sum().sort_values(ascending=False, kind="stable")
    causes = ", ".join(f"{name!r} ({count})" for name, count in counts.iloc[:8].items())
    account = f"{dropped.sum()} of {len(dropped)} rows have missing values, in {causes}."
    if dropped.any() and (policy == "raise" or dropped.all()):
        raise CMCError(f"{account} Fill them in, leave the column out, or change missing=.")
    if dropped.mean() > 0.1:
        warn(
            f"{account} They are dropped, which can bias the effects. missing='impute' keeps rows "
            "that lack only covariates.",
            MissingDataWarning,
        )


def _check_arm_sizes(treatment: Response, treated: Mask, options: Options) -> None:
    least = LEAST_IN_SPLIT_ARM if options.is_split else max(LEAST_IN_ARM, options.n_folds)
    for arm, count in enumerate(np.bincount(treated, minlength=2)):
        if count < least:
            raise CMCError(
                f"The {_arm_title(treatment, arm)} has {count} people with complete data, and the "
                f"other {len(treated) - count}. The minimum is {least} with "
                f"folds={options.folds!r}. Check subset= and missing values, or gather more data."
            )


def _check_information(study: Study, treatment: Response, options: Options) -> None:
    for arm in (0, 1):
        rows, title = study.arm(arm), _arm_title(treatment, arm)
        if study.clusters is not None:
            count, least = len(np.unique(study.clusters[rows])), max(options.n_folds, 3)
            if count < least:
                raise CMCError(
                    f"The {title} spans {count} clusters in groups=; the minimum is {least}, and "
                    "one for each fold. With a few large sites, make the site a covariate instead."
                )
        if (
            study.binary
            and (rarer := min(study.y[rows].sum(), (1 - study.y[rows]).sum())) < _FEW_EVENTS
        ):
            warn(
                f"The {title} has only {rarer:.0f} people with the rarer outcome, so its risks and "
                "the confidence intervals are rough. Treat them as descriptive.",
                SmallSampleWarning,
            )
    if study.clusters is not None and (count := study.clusters.max() + 1) < _FEW_CLUSTERS:
        warn(
            f"groups= has only {count} clusters, so the standard errors are rough.",
            SmallSampleWarning,
        )


def _arm_title(treatment: Response, arm: int) -> str:
    return f"{_ARMS[arm]} arm ({treatment.name} = {treatment.levels[arm]})"
