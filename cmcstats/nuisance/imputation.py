"""Multiple imputation of covariates by chained equations, within arms and with the outcome.

Without the outcome, an imputed confounder would not explain it, and would leave its bias in.
Across arms, an imputed modifier would seem to modify nothing.
"""

from dataclasses import replace
from threading import Lock

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, derive_seed
from cmcstats.data.cohort import Cohort
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.study import COMPETING, EVENT, Study
from cmcstats.nuisance.chained_equations import complete
from cmcstats.outliers import without_outlier

# A formula may call the user's own functions, which need not be safe in threads.
_ENCODING = Lock()


def impute(cohort: Cohort, seed: int) -> Cohort:
    """The same people with one draw of every missing covariate."""
    study = cohort.study
    reader = cohort.reader
    covariates = cohort.covariates
    coded = {name: _coded(cohort, name) for name in covariates}
    columns = [codes for codes, _ in coded.values()]
    auxiliary = [*outcome_predictors(study), 1.0 * study.seen, np.log(study.weights)]
    auxiliary += [] if study.dose is None else [study.dose]
    table = np.column_stack(columns + [_unit_range(column) for column in auxiliary])
    rng = np.random.default_rng(derive_seed(seed, "imputation"))
    # Chains start from everyone's values, which stay wherever an arm has none of its own.
    starts = table.copy()
    for column in starts.T:
        gaps = np.isnan(column)
        column[gaps] = rng.choice(column[~gaps], gaps.sum())
    for rows in study.assigned:
        table[rows] = complete(starts[rows], np.isnan(table[rows]), rng)
    drawn = {}
    for place, name in enumerate(covariates):
        _, value_by_code = coded[name]
        values = value_by_code.loc[table[:, place]]
        drawn[name] = covariates[name].fillna(pd.Series(values.array))
    filled = pd.DataFrame(drawn)
    with _ENCODING:
        x = reader.design.encode(filled)
    return replace(cohort, study=replace(study, x=x), covariates=filled)


def _coded(cohort: Cohort, name: str) -> tuple[Floats, pd.Series]:
    """A covariate's codes, (people,), and its values indexed by their codes.

    Three levels or more become -1, -2, ..., anything else runs from 0 to 1, and gaps are NaN.
    """
    column = cohort.covariates[name]
    codes, values = pd.factorize(column)
    places = np.arange(len(values), dtype=float)
    if len(values) <= 2:
        numbers = places
    elif is_categorical(column) or name in cohort.formula.labelled:
        numbers = -1 - places
    else:
        numbers = _unit_range(values.to_numpy())
    known = pd.Series(values, numbers)
    return np.r_[numbers, np.nan][codes], known[~known.index.duplicated()]


def outcome_predictors(study: Study) -> list[Floats]:
    """The columns, each (people,), that stand for the outcome in a model of the covariates.

    A censored time gives its rank, in place of its cumulative hazard, and a flag for each kind of
    event.
    """
    if study.censored_times is None:
        columns = [without_outlier(study.y)]
    else:
        time, kinds = study.follow_up.T
        columns = [pd.Series(time).rank().to_numpy()]
        columns += [np.where(study.seen, kinds == kind, np.nan) for kind in (EVENT, COMPETING)]
    return columns


def _unit_range(values: Floats) -> Floats:
    values = values - np.nanmin(values)
    return (values / (np.nanmax(values) or 1)).round(12)
