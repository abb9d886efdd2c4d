"""Doubly robust risks over time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, Ints, weighted_mean
from cmcstats.censoring.exit_hazards import ExitHazards
from cmcstats.censoring.extrapolation import HazardInfluence
from cmcstats.data.read.surv import TIME_SLACK
from cmcstats.data.study import EVENT, Pair
from cmcstats.estimation.averages import Contrast, one_average, pool_contrasts
from cmcstats.estimation.estimates import Estimate, pool
from cmcstats.nuisance.scores.doubly_robust import PooledScores, RobustScores


@dataclass(frozen=True)
class OverTime:
    """Every arm's `scores` for the risk by the horizon, with each repeat's `exit_hazards`."""

    scores: PooledScores
    exit_hazards: list[ExitHazards]

    def contrasts(self, times: Floats, pairs: Sequence[Pair]) -> list[list[Contrast]]:
        """The contrasts of the risks, indexed [pair][time]. The horizon's is the fit's own."""
        # Indexed [pair][time][repeat].
        unpooled: list[list[list[Contrast]]] = [[[] for _ in times] for _ in pairs]
        for scores, exit_hazards in zip(self.scores.repeats, self.exit_hazards, strict=True):
            for time, at_time in enumerate(_scores_at(scores, exit_hazards, times)):
                for by_time, pair in zip(unpooled, pairs, strict=True):
                    by_time[time].append(one_average(at_time.between(pair)))
        return [
            [pool_contrasts(repeats, is_imputed=self.scores.is_imputed) for repeats in by_time]
            for by_time in unpooled
        ]

    def pooled(
        self,
        estimate: Callable[[RobustScores, ExitHazards], Estimate],
        pair: Pair,
        rows: Ints | list[Ints] | None,
    ) -> Estimate:
        """Of two arms, in everyone or in some `rows`. A list has each imputation's own."""
        scores = self.scores.between(pair)
        hazards = self.exit_hazards
        if rows is not None:
            scores = scores.take(rows)
            by_repeat = rows if isinstance(rows, list) else [rows] * len(hazards)
            hazards = list(map(ExitHazards.take, hazards, by_repeat))
        return pool(list(map(estimate, scores.repeats, hazards)), is_imputed=scores.is_imputed)


def _scores_at(
    scores: RobustScores, exit_hazards: ExitHazards, times: Floats
) -> Iterator[RobustScores]:
    """Yield one repeat's scores for the risk by each of the `times`."""
    study = scores.study
    timeline = exit_hazards.timeline
    parts = exit_hazards.parts()
    time = study.follow_up[:, 0]
    is_event = exit_hazards.exits.kinds == EVENT
    event_weights = exit_hazards.capped_weights() * is_event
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
        # Within a cell, the risk accrues in step with the observed events.
        cell = int(np.searchsorted(by_cut, reached, "right"))
        before = by_cut[cell - 1] if cell else 0
        share = (reached - before) / (by_cut[cell] - before)
        y = event_weights * (time < events[reached]) + _within(corrections, cell, share)
        means = np.column_stack([_within(each, cell, share) for each in risks])
        accrued = [
            weighted_mean(so_far, study.weights) / (weighted_mean(whole, study.weights) or 1)
            for so_far, whole in zip(means.T, at_horizon.T, strict=True)
        ]
        means += (scores.means - at_horizon) * accrued
        adjustment = replace(scores.adjustment, model_errors=model_errors(cell, share))
        if adjustment.shifts is not None:
            adjustment = replace(adjustment, shifts=adjustment.shifts * accrued)
        at_time = replace(scores, means=means, adjustment=adjustment)
        yield at_time.with_outcome(np.where(study.seen, y, np.nan))


def _model_errors(scores: RobustScores) -> Callable[[int, float], Floats | None]:
    """The hazard models' part in the scores, given a cell and how far into it a time lies."""
    influence = None if scores.adjuster is None else scores.adjuster.model_influence
    if not isinstance(influence, HazardInfluence):
        return lambda cell, share: None
    study = scores.study
    n_cells = len(influence.values)
    by_end_of_cell = np.triu(np.ones((n_cells, n_cells)))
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
    """Interpolate `cumulative`, whose last axis is the cells, a `share` of the way into one."""
    before = cumulative[..., cell - 1].astype(float) if cell else 0.0
    return before + share * (cumulative[..., cell].astype(float) - before)
