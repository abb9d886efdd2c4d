"""Warn where results are extrapolated, or where a covariate may have followed the treatment."""

from typing import cast

import numpy as np
import scipy

from cmcstats.arrays import Mask, centre_within, effective_size, in_any, subsample
from cmcstats.data.cohort import Cohort
from cmcstats.data.study import ARMS, CONTROL, EVENT, TREATED, Study
from cmcstats.errors import CMCWarning, OverlapWarning, listing, warn
from cmcstats.learners.scaling import Scaler
from cmcstats.nuisance.models import Nuisance
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.outcomes.outcome import Outcome
from cmcstats.sizes import SMALL_SAMPLE

# A few people in the tails are ordinary, and need no more than their own flags.
_SHARE_TO_MENTION = 0.01
# The share of the outcome's variance, within arms, that the covariates leave unexplained.
_NEARLY_PERFECT = 0.05
_LEAST_EVENTS = 20


def are_many(flags: Mask) -> bool:
    """Whether so many people are flagged that the whole analysis needs a caution."""
    return bool(flags.mean() >= _SHARE_TO_MENTION)


def has_poor_overlap(flags: Mask, gaps: list[str]) -> bool:
    """From who lacks counterparts, and the covariates of which one arm lacks a range."""
    return are_many(flags) or bool(flags.any() and gaps)


def warn_of_overlap(nuisance: Nuisance, feature_names: list[str]) -> None:
    study = nuisance.study
    flags = in_any(nuisance.lacks_counterparts)
    gaps = nuisance.overlap.gaps(feature_names)
    if not has_poor_overlap(flags, gaps):
        return
    weights = study.balancing_weights(nuisance.chances)
    sizes = [f"{effective_size(weights[rows]):.0f}" for rows in study.arms]
    effective = f"{sizes[TREATED]} treated and {sizes[CONTROL]} controls"
    call = "res"
    if study.n_arms > len(ARMS):
        effective = f"{', '.join(sizes)} in the arms, the control first"
        call = "res.contrast(...)"
    nobody = "nobody" if study.seen.all() else "nobody with an outcome"
    where = f" One arm has {nobody} over part of the range of {listing(gaps)}." if gaps else ""
    warn(
        f"Poor overlap: {flags.sum()} of {len(study)} people have few counterparts in one arm, so "
        f"their effects are extrapolated.{where} The effective sample size is {effective}. "
        "summary_frame() flags them as low_overlap. Restrict the study with subset=, or report "
        f"the effect where the arms overlap: {call}.with_population('ATO').",
        OverlapWarning,
    )


def warn_of_follow_up(unfollowed: Mask) -> None:
    """`unfollowed` is people x arms."""
    flags = in_any(unfollowed)
    if are_many(flags):
        warn(
            f"{flags.sum()} of {len(flags)} people could hardly have been followed to the horizon, "
            "as with late entrants. Their risks are extrapolated, and the intervals hold only if "
            "their hazards stay proportional to the others'. summary_frame() flags them as "
            "low_overlap. A shorter horizon= needs no such assumption.",
            OverlapWarning,
        )


def warn_of_leak(cohort: Cohort, scores: RobustScores) -> None:
    """A dot may bring in covariates that were measured after treatment."""
    study = scores.study
    is_suspect = cast(Outcome, study.outcome).always_checks_leak or cohort.formula.implied
    if not (study.x.shape[1] and is_suspect):
        return
    column = _column_that_times_events(study)
    if column is None:
        column = _column_that_foretells(scores)
    if column is not None:
        warn(
            "The covariates predict the outcome almost perfectly, "
            f"{cohort.feature_names[column]!r} most of all. Leave out any that were measured after "
            "treatment: they hide its effect.",
            CMCWarning,
        )


def _column_that_foretells(scores: RobustScores) -> int | None:
    """The one closest to the outcome, if the held-out predictions are nearly perfect."""
    study = scores.study
    seen = study.observed
    missed = scores.residuals
    within_arms = centre_within(seen.y, seen.arm, np.ones(len(seen)))
    if missed @ missed >= _NEARLY_PERFECT * (within_arms @ within_arms):
        return None
    x = Scaler.standard(study.x)(study.x)
    return int(np.abs(np.nan_to_num(study.y - seen.y.mean()) @ x).argmax())


def _column_that_times_events(study: Study) -> int | None:
    """Censoring blurs the predictions, but not the order of the events that were seen."""
    if study.censored_times is None:
        return None
    rows = subsample(np.flatnonzero(study.follow_up[:, 1] == EVENT), SMALL_SAMPLE)
    if len(rows) < _LEAST_EVENTS:
        return None
    table = np.column_stack([study.follow_up[rows, 0], study.x[rows]])
    ranks = scipy.stats.rankdata(Scaler.standard(table)(table), axis=0)
    ranks -= ranks.mean(axis=0)
    ranks /= np.linalg.norm(ranks, axis=0).clip(1e-9)
    explained = (ranks[:, 0] @ ranks[:, 1:]) ** 2
    return int(explained.argmax()) if explained.max() > 1 - _NEARLY_PERFECT else None
