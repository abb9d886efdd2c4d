"""Refuse a study that cannot give an answer: too few people, or the outcome as a covariate."""

import numpy as np
import pandas as pd
import scipy
from scipy.special import gammaln

from cmcstats.arrays import Floats, Ints, Mask, effective_size, subsample
from cmcstats.data.options import Options
from cmcstats.data.read.responses import Response
from cmcstats.data.study import ARMS, TREATED, Study, arm_title
from cmcstats.errors import (
    CMCError,
    CMCWarning,
    MissingDataWarning,
    SmallSampleWarning,
    counted,
    listing,
    quoted,
    warn,
)
from cmcstats.sizes import MANY_COLUMNS, SMALL_SAMPLE

# Two for each of five folds. The split scores three sixteenths of an arm, so that gives it six.
_LEAST_IN_ARM = 10
_LEAST_IN_SPLIT_ARM = 32
# With fewer, leaving one out gives no variance.
_LEAST_CLUSTERS_IN_ARM = 3
_FEW_CLUSTERS = 15
_MANY_DROPPED = 0.1
_MANY_LOST = 0.25
_LEAST_TO_IMPUTE_FROM = 5
# In standard errors.
_GROSS_MISMATCH = 5.0
_LEAST_RANK_CORRELATION = 0.95
_LEAST_VALUES = 5
_FALSE_ALARM = 1e-8
# Single precision leaves about this share of a variance as rounding.
_EXACT = 1e-10


def refuse_empty_columns(essential: pd.DataFrame, covariates: pd.DataFrame) -> None:
    """Refuse a column with no values. Both frames are True where a value is missing."""
    if len(empty := essential.columns[essential.all()]):
        raise CMCError(
            f"{listing(empty)} has no values in the {len(essential)} rows to be used. Check the "
            "column's name, how the file was read, and subset=."
        )
    if len(empty := covariates.columns[covariates.all()]):
        removal = " - ".join(map(quoted, empty))
        raise CMCError(
            f"{listing(empty)} has no values in the {len(covariates)} rows to be used. Leave it "
            f"out of the formula; after a dot, write '. - {removal}'."
        )


def can_impute(covariates: pd.DataFrame, arm: pd.Series) -> bool:
    """Whether each arm has enough values of each covariate for missing='multiple'."""
    known = covariates.notna().groupby(arm, observed=True).sum()
    return bool((known >= _LEAST_TO_IMPUTE_FROM).all(axis=None))


def check_missing(
    gaps: pd.DataFrame,
    dropped: pd.Series,
    essential: pd.Series,
    no_outcome: pd.DataFrame,
    options: Options,
    *,
    can_impute: bool,
) -> None:
    """Refuse missing values if the options say so or nobody is left, and warn if there are many.

    `essential` marks the rows that imputing covariates would not save.
    """
    is_lost = no_outcome.any(axis=1).reindex(dropped.index, fill_value=False) & ~dropped
    is_refused = options.missing == "raise" or (dropped | is_lost).all()
    counts = gaps.sum()
    incomplete = dropped | is_lost if is_refused else dropped
    if is_refused:
        counts = pd.Series(counts.to_dict() | no_outcome.sum().to_dict())
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    causes = ", ".join(f"{name!r} ({count})" for name, count in counts.iloc[:8].items())
    account = f"{incomplete.sum()} of {len(dropped)} rows have missing values, in {causes}."
    saved = (dropped & ~essential).sum()
    remedy = ""
    if saved and can_impute:
        folds = ", with the default folds," if options.is_split else ""
        remedy = f" missing='multiple'{folds} would keep {saved} of them."
    elif saved:
        remedy = " Leave out any covariate that is nearly empty."
    if is_refused and incomplete.any():
        otherwise = "" if incomplete.all() else ", or let missing='drop' handle them"
        raise CMCError(f"{account} Fill them in{otherwise}.{remedy}")
    if dropped.mean() > _MANY_DROPPED:
        warn(f"{account} They are dropped, which can bias the effects.{remedy}", MissingDataWarning)
    if is_lost.sum() > _MANY_LOST * (~dropped).sum():
        warn(
            f"{is_lost.sum()} of {(~dropped).sum()} people have no outcome. The results are for "
            "everyone, and assume that the covariates and the arm explain who was lost. If the "
            "outcome does not apply to some people, leave them out with subset=.",
            MissingDataWarning,
        )


def check_imputable(study: Study, covariates: pd.DataFrame, treatment: Response) -> None:
    known = covariates.notna().groupby(study.arm).sum().stack()
    if len(known) and known.min() < _LEAST_TO_IMPUTE_FROM:
        arm, name = known.idxmin()
        raise CMCError(
            f"{name!r} is known for {counted(known.min(), 'person', 'people')} in the "
            f"{arm_title(treatment.arm_names, arm)}, which is too few to impute it from. Leave it "
            "out or, if an empty cell has a meaning, fill that in."
        )


def check_arm_sizes(treatment: Response, arms: Ints, options: Options) -> None:
    least = _least_in_arm(options)
    remedy = "gather more data" if treatment.n_coded == len(ARMS) else "merge or drop arms"
    for arm, count in enumerate(np.bincount(arms, minlength=treatment.n_coded)):
        if count < least:
            raise CMCError(
                f"The {arm_title(treatment.arm_names, arm)} has "
                f"{counted(count, 'person', 'people')} to use, and the rest {len(arms) - count}. "
                f"The minimum is {least} with folds={options.folds!r}. Check subset=, missing "
                f"values and weights of 0, or {remedy}."
            )


def check_study(study: Study, treatment: Response, options: Options) -> None:
    for arm, rows in enumerate(study.arms):
        title = arm_title(treatment.arm_names, arm)
        if study.sampling.is_weighted:
            _check_effective_size(study.weights[rows], title, options)
        if study.sampling.clusters is not None:
            _check_clusters(study, study.sampling.clusters, rows, title)
    study.outcome.check(study.observed)
    sampling = study.sampling
    if sampling.clusters is not None and sampling.n_units < _FEW_CLUSTERS:
        warn(
            f"groups= has only {sampling.n_units} clusters, so standard errors are rough.",
            SmallSampleWarning,
        )
    elif sampling.strata is not None and sampling.df < _FEW_CLUSTERS - 1:
        warn(
            f"The design has only {sampling.df} degrees of freedom, so standard errors are rough.",
            SmallSampleWarning,
        )
    if study.known_propensity is not None:
        _check_known_propensity(study, study.known_propensity, treatment)


def possible_folds(study: Study, options: Options) -> int | str:
    """The folds asked for, or fewer if some would lack a cluster of each arm."""
    if options.is_split or study.sampling.clusters is None:
        return options.folds
    return min(int(options.folds), *(study.sampling.take(rows).n_units for rows in study.arms))


def _least_in_arm(options: Options) -> int:
    return _LEAST_IN_SPLIT_ARM if options.is_split else max(_LEAST_IN_ARM, int(options.folds))


def _check_effective_size(weights: Floats, title: str, options: Options) -> None:
    size = effective_size(weights)
    least = _least_in_arm(options)
    if round(size) < least:
        raise CMCError(
            f"With weights=, the {len(weights)} people in the {title} count as {size:.1f}, and the "
            f"minimum is {least}. One has {weights.max() / weights.sum():.0%} of the arm's weight. "
            "Correct or trim the largest weights."
        )


def _check_clusters(study: Study, clusters: Ints, rows: Mask, title: str) -> None:
    count = len(np.unique(clusters[rows]))
    if count < _LEAST_CLUSTERS_IN_ARM:
        shares = np.bincount(clusters, study.assigned[TREATED]) / np.bincount(clusters)
        remedy = "With a few large sites that each have both arms, make the site a covariate."
        if (shares % 1 == 0).all():
            remedy = "So few cannot tell the treatment's effect from the clusters' own differences."
        raise CMCError(
            f"The {title} spans {count} clusters, from groups= or repeated rows; the minimum is "
            f"{_LEAST_CLUSTERS_IN_ARM}. {remedy}"
        )


def _check_known_propensity(study: Study, given: Floats, treatment: Response) -> None:
    for arm in range(1, study.n_arms):
        known = given[:, arm]
        treated = study.assigned[arm]
        # The mean catches a wrong allocation, and the slope a column that is for another arm.
        for direction in (1, known - np.median(known)):
            residuals = direction * (treated - known)
            noise = study.sampling.null_variance(residuals) ** 0.5
            if abs(residuals.sum()) > _GROSS_MISMATCH * noise + 1e-9:
                warn(
                    f"propensity= does not match who was treated: it averages {known.mean():.2f}, "
                    f"and {known[treated].mean():.2f} among the {treated.mean():.0%} who were. It "
                    f"must be the chance of the {arm_title(treatment.arm_names, arm)}, within the "
                    "arms that are compared.",
                    CMCWarning,
                )
                return


def refuse_outcome_in_covariates(x: Floats, y: Floats, names: list[str], outcome: str) -> None:
    rare = y != np.nanmedian(y)
    seen = ~np.isnan(y)
    rows = np.concatenate(
        [subsample(np.flatnonzero(part & seen), SMALL_SAMPLE) for part in (rare, ~rare)]
    )
    x = x[rows]
    y = y[rows]
    copies = [name for name, column in zip(names, x.T, strict=True) if _is_copy(column, y)]
    if not copies:
        copies = [names[column] for column in _combination(x, y)]
    if copies:
        raise CMCError(
            f"The outcome {outcome!r} follows exactly from {listing(copies)}, so the treatment "
            "could have no effect. Leave out any covariate that is the outcome in another form, or "
            "was measured after treatment."
        )


def _is_copy(column: Floats, y: Floats) -> bool:
    """Whether the two order people alike, as after a change of unit, a log or rounding."""
    seen = ~np.isnan(column)
    column = column[seen]
    y = y[seen]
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
            return bool(
                has_many and scipy.stats.spearmanr(turned, y).statistic > _LEAST_RANK_CORRELATION
            )
    return False


def _combination(x: Floats, y: Floats) -> list[int]:
    """The columns of which the outcome is a weighted sum, as a change is of before and after."""
    complete = ~np.isnan(x).any(axis=1)
    x = x[complete]
    y = y[complete]
    if not 0 < x.shape[1] <= min(MANY_COLUMNS, len(y) // 2 - 10) or not np.ptp(y):
        return []
    # A few events can each have a column of their own by chance.
    if len(y) - pd.Series(y).value_counts().max() < 10:
        return []
    x = (x - x.mean(axis=0)) / x.std(axis=0).clip(1e-300)
    y = (y - y.mean()) / y.std().clip(1e-300)
    slopes = np.linalg.lstsq(x, y, rcond=1e-9)[0]
    is_exact = np.mean((y - x @ slopes) ** 2) < _EXACT
    return list(np.flatnonzero(np.abs(slopes) > 1e-4)) if is_exact else []
