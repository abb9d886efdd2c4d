"""Read the formula's columns, and choose the rows of a fit under one mask."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Ints, Mask
from cmcstats.data.checks import sufficiency
from cmcstats.data.checks.stacked import refuse_stacked_imputations
from cmcstats.data.cohort import UNKNOWN_ARM, Flow
from cmcstats.data.formula.expressions import gaps_in
from cmcstats.data.formula.parsing import Formula
from cmcstats.data.formula.terms import refuse_flag_or_blank
from cmcstats.data.options import Options
from cmcstats.data.read.columns import is_categorical, read_column
from cmcstats.data.read.extras import Extras
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.labels import MOST_NUMERIC_LEVELS, label, to_number
from cmcstats.data.read.responses import Response, learn_dose, learn_treatment, read_sources
from cmcstats.data.read.rows import Rows
from cmcstats.data.read.source import Source
from cmcstats.data.read.status import refuse_blank_cause
from cmcstats.data.read.subset import read_subset
from cmcstats.data.read.surv import read_surv_sources
from cmcstats.errors import CMCError, listing, quoted


@dataclass(frozen=True)
class Selection:
    """The clean columns of the people who stay in, and the `flow` of those who do not.

    `outcomes` has only those who were `seen`. `in_subset` is for every row of the frame.
    """

    rows: Rows
    in_subset: Mask
    treatment: Response
    arm: Ints
    seen: Mask
    treatments: pd.DataFrame
    outcomes: pd.DataFrame
    covariates: pd.DataFrame
    extras: Extras
    flow: Flow

    @property
    def treatment_values(self) -> pd.Series:
        """As the formula's term gives them, before any coding."""
        return self.treatment.expression.evaluate(self.treatments).iloc[:, 0]


def select_rows(formula: Formula, frame: Frame, options: Options, data: Any) -> Selection:
    """`data` is the caller's own object, from which other columns may be read later."""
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

    outcomes = _read_outcomes(formula, raw, options)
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
    counted_gaps = covariate_gaps[eligible].reindex(raw.index, fill_value=False)
    gaps = pd.concat([lacking, counted_gaps], axis=1)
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
    codes = arm.cat.codes[kept].to_numpy()
    seen = ~outcome_gaps[kept].any(axis=1).to_numpy()
    sufficiency.check_arm_sizes(treatment, codes[seen], options)

    flow = Flow(
        subset=_name_of(options.subset),
        outside_subset=int((~in_subset).sum()),
        other_arms=int(in_subset.sum()) - len(raw),
        zero_weight=int(weightless.sum()),
        repeats=0,
        dropped=_by_arm(_first_gaps(gaps[dropped], list(lacking)), arm),
        missing=_by_arm(gaps, arm),
    )
    positions = raw.index[kept].to_numpy()
    return Selection(
        rows=Rows(frame.index, positions, source, None if in_subset.all() else in_subset),
        in_subset=in_subset,
        treatment=treatment,
        arm=codes,
        seen=seen,
        treatments=treatments[kept],
        outcomes=outcomes[kept][seen],
        covariates=_without_unused_levels(covariates[kept]),
        extras=extras.take(kept.to_numpy()),
        flow=flow,
    )


def _name_of(subset: Any) -> str:
    name = subset if isinstance(subset, str) else getattr(subset, "name", None)
    return name if isinstance(name, str) else ""


def _first_gaps(gaps: pd.DataFrame, first: list[str]) -> pd.DataFrame:
    """Each row's gap in only one column: one of the `first`, or else that with the most gaps."""
    by_size = gaps.sum().sort_values(ascending=False, kind="stable").index
    ordered = gaps[sorted(by_size, key=lambda name: name not in first)]
    only = ordered & (ordered.cumsum(axis=1) == 1)
    return only.loc[:, only.any()]


def _by_arm(flags: pd.DataFrame, arm: pd.Series) -> pd.DataFrame:
    return flags.groupby(arm[flags.index], observed=False).sum().T.astype(int)


def _read_outcomes(formula: Formula, raw: pd.DataFrame, options: Options) -> pd.DataFrame:
    if formula.surv is not None:
        return read_surv_sources(formula.surv, raw, options.censored)
    outcomes = read_sources(formula.outcome, raw, text_as_labels=options.event is not None)
    refuse_blank_cause(formula.outcome, outcomes)
    return outcomes


def _read_arms(
    formula: Formula, raw: pd.DataFrame, frame: Frame, options: Options
) -> tuple[Response, pd.Series, pd.DataFrame]:
    """The treatment's coding, each row's arm, and the columns that the treatment is made from.

    People in arms that are not compared are left out of the last two.
    """
    expression = formula.treatment
    sources = read_sources(expression, raw, text_as_labels=not options.dose)
    gaps = gaps_in([expression], sources)
    refuse_flag_or_blank(sources, gaps, is_response=True)
    known = ~gaps.any(axis=1)
    if not known.any():
        raise CMCError(f"No row has a value for the treatment {expression.name!r}. Check the data.")
    if options.dose:
        treatment = learn_dose(expression, sources[known], frame)
        coded = np.zeros(known.sum())
    else:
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
