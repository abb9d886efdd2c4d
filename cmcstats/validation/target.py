"""Who an effect is carried to, as weights on the study's own people."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from cmcstats.arrays import Floats, Ints, Mask, effective_size, subsample, weighted_mean
from cmcstats.data.cohort import Cohort
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.frames import suggestion
from cmcstats.data.read.labels import key, label, unseen_levels
from cmcstats.data.sampling import Sampling
from cmcstats.errors import (
    CMCError,
    MissingDataWarning,
    OverlapWarning,
    echo,
    is_number,
    listing,
    warn,
)
from cmcstats.estimation.tilting import tilt_to_zero
from cmcstats.fitting.cautions import are_many
from cmcstats.fitting.montecarlo import ForecastFit
from cmcstats.learners.base_learners import R_BLEND
from cmcstats.learners.crossfit import HeldOutFit, Problem
from cmcstats.learners.folds import Folds, assign_folds
from cmcstats.learners.scaling import Scaler
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.scores.estimands import Matched, Population
from cmcstats.sizes import LARGE_SAMPLE

# Someone in the target has no counterparts if their like is this many times rarer in the study.
_RARER = 50
_MOST_UNSUPPORTED = 1 / 3
_LEAST_EFFECTIVE = 10
_FEWEST_ROWS = 10
_PEOPLE_PER_FEATURE = 25
_N_FOLDS = 3
_BEYOND = "The target is beyond the study's reach"


@dataclass(frozen=True)
class Target:
    """A `population`, under its `name`. One given as rows has `n_people` that were used.

    Of those, `n_unsupported` have no counterparts. `n_left_out` lacked a covariate or a weight.
    """

    name: str
    population: Population
    n_people: int | None = None
    n_unsupported: int = 0
    n_left_out: int = 0

    @classmethod
    def of_rows(cls, fits: list[ForecastFit], data: Any) -> "Target":
        """From the odds of being in the target, tilted to match its covariates and predictions.

        `fits` are one study's, on each of its scales.
        """
        fit = fits[0]
        study = fit.study
        people = fit.model.read(data, for_effect=False)
        sampling = fit.model.reader.sampling(people.frame).take(people.rows.positions)
        n_used = int(np.count_nonzero(sampling.weights))
        if n_used < _FEWEST_ROWS:
            raise CMCError(
                f"The target has {n_used} complete rows, and needs {_FEWEST_ROWS}. For single "
                "people, use predict()."
            )
        n_left_out = len(people.frame) - n_used
        if n_weightless := len(sampling.weights) - n_used:
            warn(f"{n_weightless} of the target's rows have no weight.", MissingDataWarning)
        forecasts = [each.forecast(people, for_effect=False) for each in fits]
        x = people.study.x
        odds, target_odds = _odds_of_target(study.x, study.sampling, x, sampling, fit.options.seed)
        is_unsupported: Mask = target_odds > _RARER
        if (flags := forecasts[0].low_overlap) is not None:
            is_unsupported |= flags
        share = weighted_mean(is_unsupported, sampling.weights)
        count = f"{is_unsupported.sum()} of its {len(x)} people have no counterparts in the study"
        if share > _MOST_UNSUPPORTED:
            raise CMCError(
                f"{_BEYOND}: {count}. Check the units, or keep only those like the study's."
            )
        if are_many(is_unsupported):
            warn(f"In the target, {count}, so their effects are extrapolated.", OverlapWarning)

        columns = _most_shifted(study.x, x, len(study) // _PEOPLE_PER_FEATURE)
        held_out = [each.held_out_forecast(for_effect=False).means for each in fits]
        own = np.hstack([*held_out, study.x[:, columns]])
        theirs = np.hstack([*(each.means for each in forecasts), x[:, columns]])
        scaler = Scaler.standard(own)
        theirs = scaler(theirs)
        means, influences = zip(
            *(sampling.mean(c, sampling.weights) for c in theirs.T), strict=True
        )
        variances, axes = np.linalg.eigh(sampling.covariance(np.array(influences)))
        matched = Matched(scaler(own) - means, axes * np.sqrt(variances.clip(0)))
        population = _tilted(fit, odds.clip(max=_RARER), matched, share)
        return cls(
            "the target population", population, n_used, int(is_unsupported.sum()), n_left_out
        )

    @classmethod
    def of_means(cls, fit: ForecastFit, published: Mapping) -> "Target":
        """From some covariates' means and shares, which count as exact."""
        columns = [
            each for name, value in published.items() for each in _gaps(fit.cohort, name, value)
        ]
        if not columns:
            raise CMCError("The target's dict is empty. Give means and shares, as in {'age': 62}.")
        gaps = np.column_stack(columns)
        # Those who lack a value count as average, so it is matched among those who have one.
        features = np.nan_to_num(gaps / np.nanstd(gaps, axis=0).clip(1e-300))
        matched = Matched(features, np.zeros((features.shape[1], 0)))
        population = _tilted(fit, np.ones(len(features)), matched, 0.0)
        return cls("people with the target's means", population)


def _odds_of_target(
    x: Floats, sampling: Sampling, target_x: Floats, of_target: Sampling, seed: int
) -> tuple[Floats, Floats]:
    """How much commoner each person's like is in the target: for the study's, and the target's."""
    if not x.shape[1]:
        return np.ones(len(x)), np.ones(len(target_x))
    rows = subsample(np.flatnonzero(of_target.weights), LARGE_SAMPLE)
    stacked = np.vstack([x, target_x[rows]])
    is_target = np.arange(len(stacked)) >= len(x)
    weights = np.r_[sampling.weights, of_target.weights[rows] / of_target.weights[rows].mean()]
    problem = Problem(
        stacked, is_target.astype(float), weights > 0, Sampling(len(stacked), weights), binary=True
    )
    folds = Folds.cross_fitting(assign_folds(1 * is_target, None, _N_FOLDS, seed))
    workers = Workers()
    chances = HeldOutFit.of(R_BLEND.cross_fit(problem, folds, seed, workers), stacked, workers)
    usual = logit(weighted_mean(is_target, weights))
    own = chances.held_out[~is_target]
    theirs = chances.fit.final.predict(target_x)
    own, theirs = (np.exp(logit(each.clip(1e-9, 1 - 1e-9)) - usual) for each in (own, theirs))
    return own, theirs


def _most_shifted(x: Floats, target_x: Floats, most: int) -> Ints:
    """The columns whose means differ most. Matching more would take wild weights."""
    shifts = np.abs(Scaler.standard(x)(target_x).mean(axis=0))
    return np.sort(np.argsort(-shifts.round(9), kind="stable")[:most])


def _tilted(fit: ForecastFit, start: Floats, matched: Matched, unsupported: float) -> Population:
    study = fit.study
    factors = tilt_to_zero(matched.features, study.weights * start)
    if factors is None:
        raise CMCError(
            f"{_BEYOND}: no weights on its people give the target's means. Check the units, and "
            "that shares run from 0 to 1."
        )
    tilt = start * factors
    members = study.weights * tilt
    least = min(effective_size(members[rows]) for rows in study.arms)
    if least < _LEAST_EFFECTIVE:
        raise CMCError(
            f"{_BEYOND}: weighted to resemble it, one arm counts as only {least:.1f} people. The "
            f"minimum is {_LEAST_EFFECTIVE}."
        )
    return Population(members, tilt, matched, unsupported)


def _gaps(cohort: Cohort, name: Any, published: Any) -> list[Floats]:
    """Columns whose means must be 0: each person's value less what was `published`."""
    if name not in cohort.covariates:
        known = list(cohort.covariates)
        raise CMCError(
            f"The target names {echo(name)}, but the covariates are {listing(known)}."
            f"{suggestion(str(name), known)} Add it to the formula, or leave it out."
        )
    column = cohort.covariates[name]
    if isinstance(published, Mapping):
        shares = list(published.values())
        if not all(is_number(share) and 0 <= share <= 1 for share in shares) or sum(shares) > 1.02:
            raise CMCError(f"The shares of {name!r} must lie from 0 to 1, and add up to 1 at most.")
        # Published shares are rounded, so all of them together may miss a sum of 1.
        is_whole = len(shares) == column.nunique() and sum(shares) > 0.98
        total = sum(shares) if is_whole or sum(shares) > 1 else 1
        return [
            _has_level(name, column, level) - share / total for level, share in published.items()
        ]
    if is_categorical(column) or cohort.is_code(name):
        level = label(column.dropna().iloc[0])
        raise CMCError(f"{name!r} has levels. Give each one's share, as in {{{level!r}: 0.4}}.")
    values = column.to_numpy()
    match published:
        case tuple([mean, sd]) if is_number(mean) and is_number(sd) and sd > 0:
            return [*_gaps(cohort, name, mean), (values - mean) ** 2 - sd**2]
        case mean if is_number(mean):
            if not column.min() <= mean <= column.max():
                side = "high" if mean > column.max() else "low"
                raise CMCError(
                    f"{_BEYOND}: nobody's {name!r} is as {side} as {mean:g}. Check the units, and "
                    "that a share runs from 0 to 1."
                )
            return [values - mean]
    raise CMCError(
        f"The target's {name!r} must be a mean, a (mean, SD), or a dict of levels' shares. For "
        "people's own rows, pass a DataFrame."
    )


def _has_level(name: str, column: pd.Series, level: Any) -> Floats:
    keys = column.astype(object).map(key, na_action="ignore")
    if key(level) not in set(keys):
        raise unseen_levels(name, [level], column.dropna().unique())
    return np.where(column.isna(), np.nan, keys == key(level))
