"""Refuse a study that cannot give an answer: too few people, or the outcome as a covariate."""

import numpy as np
import pandas as pd
from scipy.special import gammaln
from scipy.stats import spearmanr

from cmcstats.arrays import Floats, Ints, Mask, effective_size, subsample
from cmcstats.errors import (
    CMCError,
    CMCWarning,
    MissingDataWarning,
    SmallSampleWarning,
    counted,
    is_number,
    listing,
    warn,
)
from cmcstats.inputs.options import Options
from cmcstats.inputs.responses import Response
from cmcstats.inputs.study import ARMS, TREATED, Study

# Two for each of five folds. The split scores three sixteenths of an arm, so that gives it six.
_LEAST_IN_ARM = 10
_LEAST_IN_SPLIT_ARM = 32
# With fewer, leaving one out gives no variance.
_LEAST_CLUSTERS_IN_ARM = 3
_FEW_CLUSTERS = 15
# In standard errors.
_GROSS_MISMATCH = 5.0
_ROWS_TO_COMPARE = 3_000
_MOST_COMBINED_COLUMNS = 300
_LEAST_RANK_CORRELATION = 0.95
_LEAST_VALUES = 5
_FALSE_ALARM = 1e-8
# Single precision leaves about this share of a variance as rounding.
_EXACT = 1e-10


def check_missing(
    gaps: pd.DataFrame, dropped: pd.Series, essential: pd.Series, policy: str
) -> None:
    """`essential` marks the rows that imputing covariates would not save."""
    counts = gaps.sum().sort_values(ascending=False, kind="stable")
    causes = ", ".join(f"{name!r} ({count})" for name, count in counts.iloc[:8].items())
    account = f"{dropped.sum()} of {len(dropped)} rows have missing values, in {causes}."
    saved = (dropped & ~essential).sum()
    remedy = f" missing='impute' would keep {saved} of them." if saved else ""
    if dropped.any() and (policy == "raise" or dropped.all()):
        raise CMCError(f"{account} Fill them in, leave the column out, or change missing=.{remedy}")
    if dropped.mean() > 0.1:
        warn(f"{account} They are dropped, which can bias the effects.{remedy}", MissingDataWarning)


def check_arm_sizes(treatment: Response, arms: Ints, options: Options) -> None:
    least = _least_in_arm(options)
    for arm, count in enumerate(np.bincount(arms, minlength=len(ARMS))):
        if count < least:
            raise CMCError(
                f"The {_arm_title(treatment, arm)} has {counted(count, 'person', 'people')} to "
                f"use, and the other {len(arms) - count}. The minimum is {least} with "
                f"folds={options.folds!r}. Check subset=, missing values and weights of 0, or "
                "gather more data."
            )


def check_study(study: Study, treatment: Response, options: Options) -> None:
    for arm, rows in enumerate(study.arms):
        title = _arm_title(treatment, arm)
        if study.sampling.is_weighted:
            _check_effective_size(study.weights[rows], title, options)
        if study.sampling.clusters is not None:
            _check_clusters(study, study.sampling.clusters, rows, title)
    study.outcome.check(study)
    if study.sampling.clusters is not None and (count := study.sampling.n_units) < _FEW_CLUSTERS:
        warn(
            f"groups= has only {count} clusters, so standard errors are rough.", SmallSampleWarning
        )
    if study.known_propensity is not None or is_number(options.propensity):
        _check_known_propensity(study, treatment, options)


def possible_folds(study: Study, options: Options) -> int | str:
    """Every fold needs a cluster of each arm, so few clusters get fewer folds."""
    if options.is_split or study.sampling.clusters is None:
        return options.folds
    return min(int(options.folds), *(study.sampling.take(rows).n_units for rows in study.arms))


def _least_in_arm(options: Options) -> int:
    return _LEAST_IN_SPLIT_ARM if options.is_split else max(_LEAST_IN_ARM, int(options.folds))


def _check_effective_size(weights: Floats, title: str, options: Options) -> None:
    size, least = effective_size(weights), _least_in_arm(options)
    if round(size) < least:
        raise CMCError(
            f"With weights=, the {len(weights)} people in the {title} count as {size:.1f}, and the "
            f"minimum is {least}. One has {weights.max() / weights.sum():.0%} of the arm's weight. "
            "Correct or trim the largest weights."
        )


def _check_clusters(study: Study, clusters: Ints, rows: Mask, title: str) -> None:
    count = len(np.unique(clusters[rows]))
    if count < _LEAST_CLUSTERS_IN_ARM:
        shares = np.bincount(clusters, study.arms[TREATED]) / np.bincount(clusters)
        remedy = "With a few large sites that each have both arms, make the site a covariate."
        if (shares % 1 == 0).all():
            remedy = "So few cannot tell the treatment's effect from the clusters' own differences."
        raise CMCError(
            f"The {title} spans {count} clusters, from groups= or repeated rows; the minimum is "
            f"{_LEAST_CLUSTERS_IN_ARM}. {remedy}"
        )


def _check_known_propensity(study: Study, treatment: Response, options: Options) -> None:
    given, treated = study.known_propensity, study.arms[TREATED]
    known = np.full(len(study), options.propensity) if given is None else given[:, TREATED]
    # The mean catches a wrong allocation, and the slope a column that is for the other arm.
    for direction in (1, known - np.median(known)):
        residuals = study.sampling.by_unit(direction * (treated - known))
        if (
            abs(residuals.sum())
            > _GROSS_MISMATCH * study.sampling.variance(residuals) ** 0.5 + 1e-9
        ):
            warn(
                f"propensity= does not match who was treated: it averages {known.mean():.2f}, and "
                f"{known[treated].mean():.2f} among the {treated.mean():.0%} who were. It must be "
                f"the chance of the {_arm_title(treatment, TREATED)}, within these two arms.",
                CMCWarning,
            )
            return


def _arm_title(treatment: Response, arm: int) -> str:
    return f"{ARMS[arm]} arm ({treatment.name} = {treatment.levels[arm]})"


def refuse_outcome_in_covariates(x: Floats, y: Floats, names: list[str], outcome: str) -> None:
    rare = y != np.median(y)
    rows = np.concatenate(
        [subsample(np.flatnonzero(part), _ROWS_TO_COMPARE) for part in (rare, ~rare)]
    )
    x, y = x[rows], y[rows]
    copies = [name for name, column in zip(names, x.T, strict=True) if _is_copy(column, y)]
    if copies := copies or [names[column] for column in _combination(x, y)]:
        raise CMCError(
            f"The outcome {outcome!r} follows exactly from {listing(copies)}, so the treatment "
            "could have no effect. Leave out any covariate that is the outcome in another form, or "
            "was measured after treatment."
        )


def _is_copy(column: Floats, y: Floats) -> bool:
    """Whether the two order people alike, as after a change of unit, a log or rounding."""
    seen = ~np.isnan(column)
    column, y = column[seen], y[seen]
    counts = np.unique(y, return_counts=True)[1]
    # The log of the number of orders that the outcomes could have come in.
    if gammaln(len(y) + 1) - gammaln(counts + 1).sum() < -np.log(_FALSE_ALARM):
        return False
    for turned in (column, -column):
        order = np.lexsort((turned, y))
        steps = np.diff(turned[order])
        if (steps >= 0).all() and steps.any():
            if (steps[np.diff(y[order]) > 0] > 0).all():
                return True
            # With few values this is ordinary: whoever had a disease at baseline has had it later.
            has_many = min(len(counts), len(np.unique(column))) >= _LEAST_VALUES
            return bool(has_many and spearmanr(turned, y).statistic > _LEAST_RANK_CORRELATION)
    return False


def _combination(x: Floats, y: Floats) -> list[int]:
    """The columns of which the outcome is a weighted sum, as a change is of before and after."""
    complete = ~np.isnan(x).any(axis=1)
    x, y = x[complete], y[complete]
    if not 0 < x.shape[1] <= min(_MOST_COMBINED_COLUMNS, len(y) // 2 - 10) or not np.ptp(y):
        return []
    # A few events can each have a column of their own by chance.
    if len(y) - pd.Series(y).value_counts().max() < 10:
        return []
    x, y = ((part - part.mean(0)) / part.std(0).clip(1e-300) for part in (x, y))
    slopes = np.linalg.lstsq(x, y, rcond=1e-9)[0]
    is_exact = np.mean((y - x @ slopes) ** 2) < _EXACT
    return list(np.flatnonzero(np.abs(slopes) > 1e-4)) if is_exact else []
