"""A study's inputs, described without anyone's own value."""

import zlib

import numpy as np
import pandas as pd

from cmcstats.data.cohort import Cohort
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.labels import label
from cmcstats.data.study import Study
from cmcstats.learners.scaling import rest_on_few
from cmcstats.rounding import public_range, to_step
from cmcstats.sharing.saved import Levels, Numbers

_LONGEST_SCALE = 10


def describe_inputs(cohort: Cohort) -> dict[str, Numbers | Levels]:
    return {name: _described(cohort, name) for name in cohort.reader.design.dtypes}


def fingerprint(study: Study, covariates: pd.DataFrame, inputs: dict[str, Numbers | Levels]) -> str:
    """A short digest of a cohort's totals, by which a model knows it again."""
    numbers = [name for name, each in inputs.items() if isinstance(each, Numbers)]
    totals = [*study.sizes, *np.nansum(study.recorded, axis=0), *covariates[numbers].abs().sum()]
    return f"{zlib.crc32(' '.join(f'{total:.6g}' for total in totals).encode()):08x}"


def _described(cohort: Cohort, name: str) -> Numbers | Levels:
    column: pd.Series = cohort.covariates[name].dropna()
    has_levels = is_categorical(column) or name in cohort.reader.design.labelled
    if has_levels or set(column.unique()) == {0, 1}:
        shares = column.value_counts(normalize=True).sort_index().round(2)
        rare = cohort.rare_levels.get(name, set())
        named = {label(level): share for level, share in shares.items() if label(level) not in rare}
        return Levels(named, has_unnamed=len(named) < len(shares))
    values = column.to_numpy(float)
    [is_few] = rest_on_few(values[:, None])
    step = (values.std() or abs(values[0]) or 1) / (1 if is_few else 10)
    mean, sd = to_step(np.array([values.mean(), values.std()]), step)
    is_scale = bool(np.ptp(values) <= _LONGEST_SCALE and not (values % 1).any())
    return Numbers(*public_range(values), float(mean), float(sd), is_scale)
