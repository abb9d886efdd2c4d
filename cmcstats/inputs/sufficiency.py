"""Are there enough people, events and clusters, and does a known propensity fit the treatment?"""

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask, effective_size, has_wild_value
from cmcstats.errors import (
    CMCError,
    CMCWarning,
    MissingDataWarning,
    SmallSampleWarning,
    counted,
    warn,
)
from cmcstats.inputs.checks import is_number
from cmcstats.inputs.options import Options
from cmcstats.inputs.responses import Response
from cmcstats.inputs.study import ARMS, Study

_LEAST_IN_ARM = 10
_LEAST_IN_SPLIT_ARM = 32
_LEAST_CLUSTERS_IN_ARM = 3
_FEW_CLUSTERS = 15
_FEW_EVENTS = 10
_GROSS_MISMATCH = 5.0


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


def check_arm_sizes(treatment: Response, treated: Mask, options: Options) -> None:
    least = _least_in_arm(options)
    for arm, count in enumerate(np.bincount(treated, minlength=2)):
        if count < least:
            raise CMCError(
                f"The {_arm_title(treatment, arm)} has {counted(count, 'person', 'people')} to "
                f"use, and the other {len(treated) - count}. The minimum is {least} with "
                f"folds={options.folds!r}. Check subset=, missing values and weights of 0, or "
                "gather more data."
            )


def check_study(study: Study, treatment: Response, options: Options) -> None:
    for arm in (0, 1):
        rows, title = study.arm(arm), _arm_title(treatment, arm)
        if study.weights is not None:
            _check_effective_size(study.weights[rows], title, options)
        if study.clusters is not None:
            _check_clusters(study, study.clusters, rows, title)
        events, people = study.y[rows].sum(), rows.sum()
        if study.binary and min(events, people - events) < _FEW_EVENTS:
            warn(
                f"The {title} has {counted(int(events), 'event', 'events')} in {people} people, "
                "so its risks and the confidence intervals are rough. Treat them as descriptive.",
                SmallSampleWarning,
            )
    if study.clusters is not None and (count := study.clusters.max() + 1) < _FEW_CLUSTERS:
        warn(
            f"groups= has only {count} clusters, so standard errors are rough.", SmallSampleWarning
        )
    if not study.binary and has_wild_value(study.y):
        wild = study.y[np.abs(study.y - np.median(study.y)).argmax()]
        warn(
            f"One outcome, {wild:g}, holds most of the variance, and "
            "so decides the average effects. People's expected effects pull it in, and do not "
            "average to the ATE. If it is a mistake or a code, set it to NaN.",
            CMCWarning,
        )
    if study.propensity is not None or is_number(options.propensity):
        _check_known_propensity(study, treatment, options)


def possible_folds(study: Study, options: Options) -> int | str:
    """Every fold needs a cluster of each arm, so few clusters get fewer folds."""
    if options.is_split or study.clusters is None:
        return options.folds
    return min(options.n_folds, *(len(np.unique(study.clusters[study.arm(a)])) for a in (0, 1)))


def _least_in_arm(options: Options) -> int:
    return _LEAST_IN_SPLIT_ARM if options.is_split else max(_LEAST_IN_ARM, options.n_folds)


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
        shares = np.bincount(clusters, study.treated) / np.bincount(clusters)
        remedy = "With a few large sites that each have both arms, make the site a covariate."
        if (shares % 1 == 0).all():
            remedy = "So few cannot tell the treatment's effect from the clusters' own differences."
        raise CMCError(
            f"The {title} spans {count} clusters, from groups= or repeated rows; the minimum is "
            f"{_LEAST_CLUSTERS_IN_ARM}. {remedy}"
        )


def _check_known_propensity(study: Study, treatment: Response, options: Options) -> None:
    known = (
        np.full(len(study), options.propensity) if study.propensity is None else study.propensity
    )
    units = np.arange(len(study)) if study.clusters is None else study.clusters
    # The mean catches a wrong allocation, and the slope a column that is for the other arm.
    for direction in (1, known - np.median(known)):
        surprise = np.bincount(units, direction * (study.treated - known))
        if abs(surprise.sum()) > _GROSS_MISMATCH * np.sqrt(surprise @ surprise) + 1e-9:
            warn(
                f"propensity= does not match who was treated: it averages {known.mean():.2f}, and "
                f"{known[study.treated].mean():.2f} among the {study.treated.mean():.0%} who were. "
                f"It must be the chance of the {_arm_title(treatment, 1)}, within these two arms.",
                CMCWarning,
            )
            return


def _arm_title(treatment: Response, arm: int) -> str:
    return f"{ARMS[arm]} arm ({treatment.name} = {treatment.levels[arm]})"
