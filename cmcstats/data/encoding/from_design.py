"""Make an `Encoder` from a fitted `Design`, and check it against the fit's own matrix."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from formulaic.materializers.types import ScopedFactor
from scipy import sparse

from cmcstats.arrays import Floats, subsample
from cmcstats.data.encoding.encoder import Coding, Computed, Encoder, Factor, Input, Term
from cmcstats.data.encoding.translation import Translator, UnknownStepError
from cmcstats.data.formula.design import Design
from cmcstats.data.formula.expressions import Expression
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.labels import label, to_number
from cmcstats.errors import CMCError
from cmcstats.rounding import public_range, to_step
from cmcstats.sizes import ROUGH_SAMPLE

# Of a column's range. Rounding a spline's knots moves it by far less.
_TOLERANCE = 1e-4


def encoder_of(design: Design, covariates: pd.DataFrame, x: Floats) -> Encoder:
    """From the fit's clean `covariates`, and the matrix `x` that the design made of them."""
    data = covariates[list(design.dtypes)]
    inputs = [_input(name, data[name]) for name in data]
    factors = _Factors(design, data)
    # formulaic's first term is its intercept.
    structure = [] if design.spec is None else design.spec.structure[1:]  # type: ignore[index]
    terms = [
        Term([factors.scoped(each) for each in scoped.factors], float(scoped.scale))
        for term in structure
        for scoped in term.scoped_terms
    ]
    labelled = design.labelled
    by_columns = defaultdict(list)
    for factor in (factor for term in terms for factor in term.factors):
        by_columns[*factor.columns].append(factor)
    ranges = {
        name: _usable_range(name, data[name].to_numpy(), by_columns[name,])
        for name in design.ranges
        if name not in labelled
    }
    combined = {column: public_range(x[:, column]) for column in design.combined_ranges}
    encoder = Encoder(inputs, terms, design.indicators, ranges, combined)
    _check(encoder, data, x)
    return encoder


def computed_of(expression: Expression, dtypes: dict[str, object]) -> Computed:
    """For an outcome or a treatment, whose columns have these `dtypes`."""
    labelled = frozenset(expression.labelled)
    plain = Computed(
        expression.name, list(expression.columns), expression.is_column, labelled, None
    )
    if expression.is_column or not dtypes or expression.state:
        return plain
    empty = pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in dtypes.items()})
    translator = Translator(expression, empty)
    try:
        [tree] = translator.trees()
    except UnknownStepError:
        return plain
    has_dates = any(dtype.kind in "mM" for dtype in empty.dtypes)
    return plain if translator.texts or has_dates else replace(plain, tree=tree)


def _usable_range(name: str, values: Floats, factors: list[Factor]) -> tuple[float, float]:
    """Rounded outwards; or inwards, at an end where a term has no value, as log(age - 18) at 18."""
    exact = np.array([np.nanmin(values), np.nanmax(values)])
    ends = list(public_range(values))
    for side, direction in enumerate((np.ceil, np.floor)):
        try:
            for factor in factors:
                factor({name: np.array([ends[side]])})
        except CMCError:
            ends[side] = float(to_step(exact[side], np.ptp(exact) / 100, direction))
    return ends[0], ends[1]


def _input(name: str, column: pd.Series) -> Input:
    if not is_categorical(column):
        return Input(name, None)
    return Input(name, column.cat.categories.tolist(), bool(column.cat.ordered))


class _Factors:
    """Translates each factor once."""

    def __init__(self, design: Design, data: pd.DataFrame) -> None:
        self._design = design
        self._translated = {}
        filled = design.filled(data)
        for code, expression in design.covariates.factors.items():
            translator = Translator(expression, filled)
            factor = Factor(expression.name, list(expression.columns), translator.trees())
            self._translated[code] = factor, translator.texts

    def scoped(self, scoped: ScopedFactor) -> Factor:
        """As one term uses it: a category that another term spans has a column fewer."""
        assert self._design.spec is not None
        factor, texts = self._translated[scoped.factor.expr]
        contrasts = self._design.spec.factor_contrasts.get(scoped.factor.factor)
        if contrasts is None:
            return replace(factor, trees=factor.trees[scoped.reduced :])
        values = [texts.get(label(level), to_number(level)) for level in contrasts.levels]
        matrix = sparse.coo_array(contrasts.get_coding_matrix(reduced_rank=scoped.reduced))
        rows, columns = matrix.coords
        coding = Coding(np.array(values, float), matrix.shape[1], rows, columns, matrix.data)
        return replace(factor, coding=coding)


def _check(encoder: Encoder, data: pd.DataFrame, x: Floats) -> None:
    rows = subsample(np.arange(len(x)), ROUGH_SAMPLE)
    wanted = x[rows]
    try:
        found = encoder.encode(data.iloc[rows])
    except CMCError as error:
        raise UnknownStepError(f"a term is computed in a way that is not known ({error})") from None
    if found.shape != wanted.shape:
        raise UnknownStepError("its terms have a coding that is not known")
    spans = np.fmax.reduce(wanted, initial=-np.inf) - np.fmin.reduce(wanted, initial=np.inf)
    is_equal = np.isclose(found, wanted, 1e-12, _TOLERANCE * spans.clip(0), equal_nan=True)
    if not is_equal.all():
        name = encoder.names[is_equal.all(axis=0).argmin()]
        raise UnknownStepError(f"the term {name} is computed in a way that is not known")
