"""Multiple imputation of covariates by chained equations, within arms and with the outcome.

Without the outcome, an imputed confounder would not explain it, and would leave its bias in.
Across arms, an imputed modifier would seem to modify nothing.
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.linear_model import BayesianRidge, LogisticRegression

from cmcstats.arrays import Floats, derive_seed
from cmcstats.data.cohort import Cohort
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.study import COMPETING, EVENT, Study
from cmcstats.learners.scaling import Scaler, round_off
from cmcstats.outliers import without_outlier
from cmcstats.sizes import FINE_SAMPLE

# scikit-learn needs this import before 1.10, and warns of it from then on.
with warnings.catch_warnings(action="ignore", category=UserWarning):
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

_ROUNDS = 5
# A number is copied from one of this many people whose predictions are nearest.
_DONORS = 5
# The square of a number is a predictor too, if there are this many people for each column.
_PEOPLE_PER_SQUARE = 20


class _Draw(BaseEstimator):
    """Draws a column from its posterior given the others. Negative values code a category."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def __sklearn_clone__(self) -> "_Draw":
        """A copy of the generator would give every step the same random numbers."""
        return _Draw(self.rng)

    def fit(self, x: Floats, y: Floats) -> "_Draw":
        rows = self.rng.permutation(len(y))[:FINE_SAMPLE]
        x = x[rows]
        self.known_ = y[rows]
        self.levels_ = {j: np.unique(column) for j, column in enumerate(x.T) if column[0] < 0}
        self.is_curved_ = len(x) >= _PEOPLE_PER_SQUARE * x.shape[1]
        self.scaler_ = Scaler.standard(self._terms(x))
        self.features_ = self.scaler_(self._terms(x))
        return self

    def predict(self, x: Floats, return_std: bool = True) -> tuple[Floats, Floats]:
        """The draws, and standard deviations of 0, so that the imputer adds no noise of its own."""
        features = self.scaler_(self._terms(x))
        if not np.ptp(self.known_):
            return np.full(len(x), self.known_[0]), np.zeros(len(x))
        draw = self._levels if self.known_[0] < 0 else self._numbers
        return draw(features), np.zeros(len(x))

    def _terms(self, x: Floats) -> Floats:
        numbers = np.delete(x, list(self.levels_), axis=1)
        indicators = [x[:, [j]] == levels for j, levels in self.levels_.items()]
        squares = [numbers**2] if self.is_curved_ else []
        return np.hstack([numbers, *squares, *indicators])

    def _levels(self, features: Floats) -> Floats:
        """Draw categories from a logistic regression, fitted to a Bayesian bootstrap sample."""
        bootstrap = self.rng.exponential(size=len(self.known_))
        model = LogisticRegression(max_iter=1000, tol=1e-3)
        model.fit(self.features_, self.known_, sample_weight=bootstrap)
        below = model.predict_proba(features).cumsum(axis=1)[:, :-1]
        return model.classes_[(below < self.rng.random((len(features), 1))).sum(axis=1)]

    def _numbers(self, features: Floats) -> Floats:
        """Predictive mean matching, which gives only values that someone really had."""
        model = BayesianRidge().fit(self.features_, self.known_ / self.known_.std())
        slopes = self.rng.multivariate_normal(
            model.coef_, model.sigma_, method="eigh", check_valid="ignore"
        )
        level = self.rng.normal(0, (model.alpha_ * len(self.known_)) ** -0.5)
        fitted = round_off(self.features_ @ model.coef_)
        order = fitted.argsort(kind="stable")
        wanted = level + features @ slopes
        # Where few kinds of people share a prediction, all of the nearest kind are donors.
        values, starts, counts = np.unique(fitted[order], return_index=True, return_counts=True)
        nearest = np.searchsorted((values[1:] + values[:-1]) / 2, wanted)
        widths = np.minimum(counts[nearest].clip(_DONORS), len(order))
        first = (starts[nearest] - (widths - counts[nearest]) // 2).clip(0, len(order) - widths)
        return self.known_[order[first + self.rng.integers(widths)]]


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
    for rows in study.assigned:
        n_incomplete = np.isnan(table[rows]).any(axis=0).sum()
        imputer = IterativeImputer(
            _Draw(rng),
            sample_posterior=True,
            max_iter=_ROUNDS if n_incomplete > 1 else 1,
            initial_strategy="most_frequent",
            skip_complete=True,
            random_state=0,
        )
        table[rows] = imputer.fit_transform(table[rows])
    drawn = {}
    for place, name in enumerate(covariates):
        _, value_by_code = coded[name]
        values = value_by_code.loc[table[:, place]]
        drawn[name] = covariates[name].fillna(pd.Series(values.array))
    filled = pd.DataFrame(drawn)
    return replace(cohort, study=replace(study, x=reader.design.encode(filled)), covariates=filled)


def _coded(cohort: Cohort, name: str) -> tuple[Floats, pd.Series]:
    """A covariate's codes, (people,), and its values indexed by their codes.

    Levels become -1, -2, ..., numbers run from 0 to 1, and gaps are NaN.
    """
    column = cohort.covariates[name]
    codes, values = pd.factorize(column)
    is_level = is_categorical(column) or name in cohort.formula.labelled or len(values) <= 2
    numbers = -1.0 - np.arange(len(values)) if is_level else _unit_range(values.to_numpy())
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
