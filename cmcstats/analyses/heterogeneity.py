"""Is the predicted variation in effects real?"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.regression.linear_model import WLS

from cmcstats.analyses.averages import Adjustment
from cmcstats.analyses.estimates import UNKNOWN, Estimate
from cmcstats.analyses.grouping import parts_within_folds
from cmcstats.analyses.subgroups import LEAST_IN_GROUP_ARM, subgroup_effects
from cmcstats.arrays import Floats, Ints, weighted_mean
from cmcstats.inputs.study import Study
from cmcstats.learning.scaling import Scaler
from cmcstats.methods.meta import pseudo_outcome

MOST_PROJECTED_TERMS = 300
_MOST_JACKKNIFE_GROUPS = 200
# Each pair of people meets twice, once in each role, which can double the slope's variance.
_CROSS_FIT_INFLATION = 2**0.5


@dataclass(frozen=True)
class Heterogeneity:
    """`pvalue` is one-sided: only a positive slope is evidence of variation."""

    slope: Estimate
    pvalue: float
    fifths: pd.DataFrame
    projection: pd.DataFrame


def heterogeneity(
    adjustment: Adjustment, predicted: Floats, folds: Ints, names: list[str], alpha: float
) -> Heterogeneity:
    study = adjustment.study
    slope, scores = calibration_slope(adjustment, predicted, folds), _scores(adjustment)
    pvalue = 1.0 if slope is UNKNOWN else float(stats.t.sf(slope.statistic, slope.freedom))
    fifths = effect_by_fifths(adjustment, predicted, folds, alpha)
    return Heterogeneity(slope, pvalue, fifths, _projection(study, scores, names, alpha))


def effect_by_fifths(
    adjustment: Adjustment, predicted: Floats, folds: Ints, alpha: float
) -> pd.DataFrame:
    groups = list(enumerate(parts_within_folds(predicted, folds, 5), start=1))
    frame = subgroup_effects(adjustment, groups, alpha).frame
    weights = adjustment.study.row_weights
    frame["predicted"] = [weighted_mean(predicted[rows], weights[rows]) for _, rows in groups]
    return frame[["group", "n", "predicted", "estimate", "std_err", "ci_lower", "ci_upper"]]


def calibration_slope(adjustment: Adjustment, predicted: Floats, folds: Ints) -> Estimate:
    study, scores = adjustment.study, _scores(adjustment)
    weights = study.row_weights
    centred = (
        predicted - (np.bincount(folds, weights * predicted) / np.bincount(folds, weights))[folds]
    )
    if centred.std() <= 1e-9 * scores.std():
        return UNKNOWN
    slope = _regress(study, scores, centred[:, None])[1]
    return replace(slope, error=slope.error * _CROSS_FIT_INFLATION)


def _scores(adjustment: Adjustment) -> Floats:
    study = adjustment.study
    return pseudo_outcome("DR", study.y, study.treated, adjustment.means, adjustment.propensity)


def _projection(study: Study, scores: Floats, names: list[str], alpha: float) -> pd.DataFrame:
    """The best linear projection on centred covariates. Redundant or rare terms are empty."""
    estimates = [UNKNOWN] * len(names)
    if len(names) <= min(MOST_PROJECTED_TERMS, len(study) / 5):
        scaler = Scaler.standard(study.x)
        x = scaler(study.x)
        x -= np.average(x, axis=0, weights=study.row_weights)
        kept = _independent_columns(x)
        for column, slope in zip(kept, _regress(study, scores, x[:, kept])[1:], strict=True):
            unit = scaler.spread[column]
            if not _rests_on_few(study, study.x[:, column]):
                estimates[column] = replace(
                    slope, value=slope.value / unit, error=slope.error / unit
                )
    columns = ["term", *UNKNOWN.row(alpha)]
    rows = [(name, *e.row(alpha).values()) for name, e in zip(names, estimates, strict=True)]
    return pd.DataFrame(rows, columns=columns)


def _rests_on_few(study: Study, column: Floats) -> bool:
    """Whether an arm has hardly anyone off a column's usual value."""
    unusual = np.abs(column - np.nanmedian(column)) > 0
    return any(unusual[study.arm(arm)].sum() < LEAST_IN_GROUP_ARM for arm in (0, 1))


def _independent_columns(x: Floats) -> list[int]:
    """Keep each column unless the earlier ones explain it."""
    left, kept = x.T @ x / len(x), []
    for column in range(len(left)):
        if left[column, column] > 1e-8:
            kept.append(column)
            left = left - np.outer(left[column], left[column]) / left[column, column]
    return kept


def _regress(study: Study, y: Floats, x: Floats) -> list[Estimate]:
    units = np.r_[1, x.std(axis=0)]
    model = WLS(y, np.column_stack([np.ones(len(y)), x]) / units, study.row_weights)
    fit = model.fit(cov_type="HC1")
    errors, freedom = fit.bse, np.inf
    if study.clusters is not None:
        errors, freedom = _jackknife(
            model.wexog, fit.wresid, study.clusters % _MOST_JACKKNIFE_GROUPS
        )
    return [
        Estimate(v, e, freedom) for v, e in zip(fit.params / units, errors / units, strict=True)
    ]


def _jackknife(x: Floats, residuals: Floats, groups: Ints) -> tuple[Floats, float]:
    """Errors from leaving out each group. The usual sandwich is too small with few clusters."""
    gram, shifts = x.T @ x, []
    ridge = 1e-9 * np.diag(np.diag(gram))
    for group in np.unique(groups):
        own, left = x[groups == group], residuals[groups == group]
        shifts.append(np.linalg.solve(gram - own.T @ own + ridge, own.T @ left))
    freedom = len(shifts) - 1
    return np.sqrt(freedom * np.square(shifts).mean(axis=0)), freedom
