"""Doubly robust risks over time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cmcstats.arrays import Floats, weighted_mean
from cmcstats.censoring.exit_hazards import ExitHazards
from cmcstats.censoring.extrapolation import HazardInfluence
from cmcstats.data.read.surv import TIME_SLACK
from cmcstats.data.study import EVENT, Pair
from cmcstats.estimation.averages import Contrast, one_average, pool_contrasts
from cmcstats.nuisance.scores.doubly_robust import PooledScores, RobustScores


@dataclass(frozen=True)
class OverTime:
    """Every arm's `scores` for the risk by the horizon, with each repeat's model of leaving."""

    scores: PooledScores
    exit_hazards: list[ExitHazards]

    def contrasts(self, times: Floats, pairs: Sequence[Pair]) -> list[list[Contrast]]:
        """For each pair of arms and each time. That at the horizon is the fit's own."""
        by_repeat = [
            [[one_average(at.between(pair)) for pair in pairs] for at in _scores_at(*each, times)]
            for each in zip(self.scores.repeats, self.exit_hazards, strict=True)
        ]
        pooled = partial(pool_contrasts, is_imputed=self.scores.is_imputed)
        return [
            [pooled([each[time][pair] for each in by_repeat]) for time in range(len(times))]
            for pair in range(len(pairs))
        ]


def _scores_at(
    scores: RobustScores, exit_hazards: ExitHazards, times: Floats
) -> Iterator[RobustScores]:
    study = scores.study
    timeline = exit_hazards.timeline
    parts = exit_hazards.parts()
    time = study.follow_up[:, 0]
    is_event = exit_hazards.exits.kinds == EVENT
    own = exit_hazards.capped_weights() * is_event
    # By person and cell, so single precision: the corrections, and each arm's modelled risks.
    corrections = _joined([part.corrections().cumsum(axis=1) for part in parts])
    risks = [_joined([part.risks(arm) for part in parts]) for arm in range(study.n_arms)]
    at_horizon = np.column_stack([each[:, -1] for each in risks])
    events = np.sort(time[is_event])
    by_cut = np.searchsorted(events, timeline.cuts, "right")
    model_errors = _model_errors(scores)
    for reached in np.searchsorted(events, times + TIME_SLACK * timeline.horizon, "right"):
        if reached == len(events):
            yield scores
            continue
        # Within a cell, risk is run as its events came.
        cell = int(np.searchsorted(by_cut, reached, "right"))
        before = by_cut[cell - 1] if cell else 0
        share = (reached - before) / (by_cut[cell] - before)
        y = own * (time < events[reached]) + _within(corrections, cell, share)
        means = np.column_stack([_within(each, cell, share) for each in risks])
        run = [
            weighted_mean(so_far, study.weights) / (weighted_mean(whole, study.weights) or 1)
            for so_far, whole in zip(means.T, at_horizon.T, strict=True)
        ]
        means += (scores.means - at_horizon) * run
        adjustment = replace(scores.adjustment, model_errors=model_errors(cell, share))
        if adjustment.shifts is not None:
            adjustment = replace(adjustment, shifts=adjustment.shifts * run)
        at_time = replace(scores, means=means, adjustment=adjustment)
        yield at_time.with_outcome(np.where(study.seen, y, np.nan))


def _model_errors(scores: RobustScores) -> Callable[[int, float], Floats | None]:
    """The hazard models' part in the scores, given a cell and how far into it a time lies."""
    influence = None if scores.adjuster is None else scores.adjuster.model_influence
    if not isinstance(influence, HazardInfluence):
        return lambda cell, share: None
    study = scores.study
    by_end_of_cell = np.triu(np.ones((len(influence.values),) * 2))
    shares = scores.weighting().shares
    rows, by_cell = replace(influence, values=by_end_of_cell).by_outcome(shares)
    by_cell *= (study.weights.sum() / study.weights[rows])[:, None, None]

    def at(cell: int, share: float) -> Floats:
        errors = np.zeros(shares.shape)
        errors[rows] = _within(by_cell, cell, share)
        return errors

    return at


def _joined(parts: list[Floats]) -> Floats:
    return np.concatenate(parts, dtype=np.float32)  # type: ignore[return-value]


def _within(cumulative: Floats, cell: int, share: float) -> Floats:
    before = cumulative[..., cell - 1].astype(float) if cell else 0.0
    return before + share * (cumulative[..., cell].astype(float) - before)
