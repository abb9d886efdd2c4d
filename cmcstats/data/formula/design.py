"""Clean columns become a design matrix, in the same way at the fit and afterwards."""

import gc
import math
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term

from cmcstats.arrays import Floats, Ints
from cmcstats.data.formula.expressions import Expression
from cmcstats.data.formula.limits import MOST_CELLS, MOST_COLUMNS
from cmcstats.data.formula.parsing import Covariates
from cmcstats.data.formula.terms import check_matches, check_varies, depends_on_other_rows
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.labels import unseen_levels
from cmcstats.data.read.numbers import LARGEST
from cmcstats.errors import CMCError, listing

_FEW_LEVELS = 20


@dataclass(frozen=True)
class Design:
    """The fitted encoding of the covariates.

    `example` is one complete row, with each column's type. It stands in for missing values while
    terms are computed; the columns that rest on it are then blanked for the folds to fill.
    """

    covariates: Covariates
    example: pd.DataFrame
    levels: dict[str, list]
    spec: formulaic.ModelSpec | None
    indicators: list[str]
    ranges: dict[str, tuple[float, float]]
    combined_ranges: dict[int, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def fit(cls, covariates: Covariates, data: pd.DataFrame, frame: Frame) -> "Design":
        """Learn the encoding from `data`: the clean columns of the fit's people in `frame`."""
        data = data[list(covariates.columns)]
        example = pd.DataFrame({name: _typical(name, data[name]) for name in data})
        filled = _fill(data, example)
        levels = {}
        widths = {}
        for code, factor in covariates.factors.items():
            check_matches(factor, filled, frame)
            values = factor.learn(filled)
            _refuse_other_rows(factor, filled, values)
            check_varies(factor, filled, values, frame)
            widths[code] = values.shape[1]
            if is_categorical(values.iloc[:, 0]):
                levels[code] = list(values.iloc[:, 0].unique())
                widths[code] = len(levels[code])
                _refuse_odd_levels(factor, levels[code], len(data))
        n_columns = 0
        for term in covariates.terms:
            n_columns += math.prod(widths.get(part.expr, 1) for part in term.factors)
        refuse_oversize(len(data), n_columns)
        indicators = [name for name, gaps in covariates.gaps(data).items() if gaps.any()]
        alone = data.select_dtypes(float).columns.difference(list(_joined_columns(covariates)))
        ranges = {name: (data[name].min(), data[name].max()) for name in alone}
        spec = _learn_spec(covariates, filled, levels)
        return cls(covariates, example, levels, spec, indicators, ranges)

    def with_ranges_of(self, x: Floats) -> "Design":
        """The design, with the ranges that its combined columns have in `x`, the fit's matrix."""
        ends = {j: (float(np.nanmin(x[:, j])), float(np.nanmax(x[:, j]))) for j in self._combined}
        return replace(self, combined_ranges=ends)

    @cached_property
    def dtypes(self) -> dict[str, Any]:
        """The columns that the design needs, with the types that they had at the fit."""
        return dict(self.example.dtypes)

    @property
    def labelled(self) -> set[str]:
        """The columns whose numbers are labels."""
        return {name for factor in self.covariates.factors.values() for name in factor.labelled}

    def filled(self, data: pd.DataFrame) -> pd.DataFrame:
        """With the example's value in each blank."""
        return _fill(data, self.example)

    @property
    def _term_columns(self) -> dict[Term, list[int]]:
        """Each term's columns in the design matrix, which lacks formulaic's intercept."""
        if self.spec is None:
            return {}
        return {
            term: [place - 1 for place in places] for term, places in self.spec.term_indices.items()
        }

    @property
    def _combined(self) -> list[int]:
        """The design's columns that rest on a factor of several columns, such as I(year - born).

        Such a factor has a range of its own, which those of its columns say nothing about.
        """
        factors = self.covariates.factors
        joined = _joined_columns(self.covariates)
        codes = {code for code, factor in factors.items() if joined & factor.columns.keys()}
        combined = []
        for term, columns in self._term_columns.items():
            if any(factor.expr in codes for factor in term.factors):
                combined += columns
        return combined

    def encode(self, data: pd.DataFrame) -> Floats:
        """The design matrix, (people, columns), with NaN where a term rests on a missing value."""
        if self.spec is None or not len(data):
            return np.empty((len(data), len(self.names)))
        refuse_oversize(len(data), len(self.names))
        filled = _fill(data, self.example)
        for code, factor in self.covariates.factors.items():
            if not factor.is_column:
                seen = factor.evaluate(filled).iloc[:, 0].unique()
                if code in self.levels and (unseen := set(seen) - set(self.levels[code])):
                    raise unseen_levels(factor.name, list(unseen), self.levels[code])
        x = np.array(_materialise(self.spec, self.covariates, filled)[:, 1:], float, order="C")
        fits = np.maximum(x.max(axis=0), -x.min(axis=0)) <= LARGEST
        if not fits.all():
            names = np.array(self.names)[~fits]
            raise CMCError(f"The term {listing(names)} is too large to compute. Rescale it.")
        is_known = {code: factor.is_known(data) for code, factor in self.covariates.factors.items()}
        for term, columns in self._term_columns.items():
            for code in is_known.keys() & {factor.expr for factor in term.factors}:
                x[np.ix_(~is_known[code], np.array(columns, dtype=int))] = np.nan
        return np.hstack([x, self.gaps(data)[self.indicators]]) if self.indicators else x

    def gaps(self, data: pd.DataFrame) -> pd.DataFrame:
        """For each of the clean columns, the blanks that leave some term with no value."""
        return self.covariates.gaps(data)

    @property
    def categories(self) -> dict[str, Ints]:
        """The columns of each category that is a term of its own."""
        categories = {}
        for term, columns in self._term_columns.items():
            code = term.factors[0].expr
            if len(term.factors) == 1 and code in self.levels:
                categories[self.covariates.factors[code].name] = np.array(columns, dtype=int)
        return categories

    @property
    def interaction_columns(self) -> Ints:
        """Those of the terms that the user named as modifying the effect."""
        by_term = self._term_columns
        columns = [place for term in self.covariates.interactions for place in by_term[term]]
        return np.unique(np.array(columns, dtype=int))

    @property
    def columns_by_covariate(self) -> dict[str, Ints]:
        """The design's columns that rest on each of the data's."""
        places: dict[str, list[int]] = {name: [] for name in self.covariates.columns}
        for term, columns in self._term_columns.items():
            factors = [self.covariates.factors.get(factor.expr) for factor in term.factors]
            for name in {name for factor in factors if factor for name in factor.columns}:
                places[name] += columns
        for place, name in enumerate(self.indicators, len(self.names) - len(self.indicators)):
            places[name].append(place)
        return {name: np.array(columns, dtype=int) for name, columns in places.items()}

    @property
    def names(self) -> list[str]:
        if self.spec is None:
            return []
        factors = self.covariates.factors
        codes = re.compile("|".join(map(re.escape, sorted(factors, key=len, reverse=True))))
        names = [codes.sub(lambda m: factors[m[0]].name, n) for n in self.spec.column_names[1:]]
        tidy = [re.sub(r"(\[(T\.)?-?\d+)\.0\]", r"\1]", name) for name in names]
        return tidy + [f"{name} missing" for name in self.indicators]


def _joined_columns(covariates: Covariates) -> set[str]:
    factors = covariates.factors.values()
    return {name for factor in factors if len(factor.columns) > 1 for name in factor.columns}


def _learn_spec(
    covariates: Covariates, filled: pd.DataFrame, levels: dict[str, list]
) -> formulaic.ModelSpec | None:
    if not covariates.terms:
        return None
    # With an intercept, which the models supply themselves, every category loses one level.
    terms = [Term([Factor("1", eval_method="literal")]), *covariates.terms]
    blank = formulaic.ModelSpec(formula=formulaic.Formula(terms), output="numpy", na_action="raise")
    try:
        spec = _materialise(blank, covariates, filled).model_spec
    except (formulaic.errors.FormulaicError, ValueError, TypeError) as error:
        raise CMCError(f"The covariates cannot be coded: {error}") from error
    for factor, contrasts in spec.factor_contrasts.items():
        if unlisted := set(levels[factor.expr]) - set(contrasts.levels):
            name = covariates.factors[factor.expr].name
            raise CMCError(f"The term {name} does not list the level {listing(unlisted)}. Add it.")
    return spec


def _materialise(
    spec: formulaic.ModelSpec, covariates: Covariates, filled: pd.DataFrame
) -> formulaic.ModelMatrix:
    scope = next(iter(covariates.factors.values())).scope
    matrix = spec.get_model_matrix(filled.rename(columns=covariates.columns), scope.variables)
    # formulaic leaves a cycle of references that holds the data.
    gc.collect(1)
    return matrix


def _typical(name: str, column: pd.Series) -> pd.Series:
    seen = column.dropna()
    if seen.empty:
        raise CMCError(f"{name!r} has no values among the people in the fit. Leave it out.")
    if is_categorical(seen):
        return seen.mode().iloc[:1]
    return pd.Series([seen.quantile(0.5, interpolation="lower")])


def _fill(data: pd.DataFrame, example: pd.DataFrame) -> pd.DataFrame:
    columns = {name: data[name].fillna(example[name].iloc[0]) for name in example}
    return pd.DataFrame(columns, copy=False).reset_index(drop=True)


def _refuse_other_rows(factor: Expression, data: pd.DataFrame, values: pd.DataFrame) -> None:
    if depends_on_other_rows(factor, data, values):
        raise CMCError(
            f"The term {factor.name} depends on the other rows, so a person's prediction would "
            "change with their company. Use center() or scale(), or compute it as a column first."
        )


def _refuse_odd_levels(factor: Expression, levels: list, n_rows: int) -> None:
    if len(levels) > max(_FEW_LEVELS, n_rows / 2):
        raise CMCError(
            f"{factor.name!r} has {len(levels)} levels in {n_rows} rows, such as "
            f"{listing(levels[:3])}, so it looks like an identifier. Leave it out of the formula, "
            "or pass it as groups= if it marks clusters."
        )
    if hidden := [level for level in levels if str(level).startswith("__")]:
        raise CMCError(
            f"{factor.name!r} has the level {listing(hidden)}. Rename it: levels cannot begin "
            "with two underscores."
        )


def refuse_oversize(n_rows: int, n_columns: int) -> None:
    if n_columns > MOST_COLUMNS or n_rows * n_columns > MOST_CELLS:
        raise CMCError(
            f"The design matrix would have {n_rows} rows and about {n_columns} columns. The "
            f"limit is {MOST_COLUMNS:,} columns and {MOST_CELLS:,} cells. Merge rare levels, drop "
            "interactions (the default learner finds its own), or use fewer rows."
        )
