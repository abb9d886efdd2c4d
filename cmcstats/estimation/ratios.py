"""The marginal hazard ratio, and the effect among people with the same baseline risk.

Every ratio is a logarithm, and is for one repeat's scores of two arms.
"""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, effective_size, weighted_mean
from cmcstats.censoring.exit_hazards import ExitHazards
from cmcstats.data.study import CONTROL, EVENT, TREATED, Study
from cmcstats.estimation.estimates import UNKNOWN, Estimate
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.regressions.cox import Spells, cox
from cmcstats.regressions.glm import regress


def hazard_ratio(scores: RobustScores, exit_hazards: ExitHazards) -> Estimate:
    """Cox's, on the arm alone, with stabilised weights for treatment, loss and censoring.

    Each person's influence is then averaged as an outcome is, doubly robustly. That removes the
    imbalance that the weights left, and credits them with the variance that they took out.
    """
    study = scores.study
    if not _has_events(study, exit_hazards.timeline.horizon):
        return UNKNOWN
    followed = _Followed.of(scores, exit_hazards)
    [value], [influences] = followed.regress(followed.treated[:, None])
    # Scaled so that the sum of the influences is the treated mean less the control mean.
    y = np.full(len(study), np.nan)
    for sign, rows in zip((-1, 1), study.arms, strict=True):
        y[rows] = sign * study.weights[rows].sum() * influences[rows]
    of_influences = replace(
        scores.with_outcome(y),
        means=_expected(scores, y),
        adjustment=replace(scores.adjustment, model_errors=None, shifts=None),
        hidden_residuals=None,
        from_outside=None,
    )
    control, treated = of_influences.arm_means()
    value += treated.value - control.value
    estimate = _estimate(study, value, treated.influence - control.influence)
    outside = treated.from_outside - control.from_outside
    return estimate.widened(
        float(outside @ outside) + control.extrapolation + treated.extrapolation
    )


def hazard_drift(scores: RobustScores, exit_hazards: ExitHazards) -> Estimate:
    """How that log hazard ratio changes from the first event to the last. 0 is proportional."""
    study = scores.study
    if not _has_events(study, exit_hazards.timeline.horizon):
        return UNKNOWN
    followed = _Followed.of(scores, exit_hazards)
    events = np.bincount(followed.cells, followed.spells.is_event)
    if np.count_nonzero(events) < 2:
        return UNKNOWN
    progress = (events.cumsum() - events / 2) / events.sum() - 0.5
    x = (
        followed.treated[:, None]
        * np.column_stack([np.ones(len(events)), progress])[followed.cells]
    )
    (_, drift), (_, influences) = followed.regress(x)
    return _estimate(study, drift, study.sampling.by_unit(influences * followed.weights))


def crude_hazard_ratio(study: Study, horizon: float) -> Estimate:
    return _regress(study, study.weights, study.arms[TREATED][:, None].astype(float), horizon)[0]


def given_baseline(
    scores: RobustScores, baseline: Floats, horizon: float | None, *, interacts: bool = False
) -> Estimate:
    """The arm's coefficient in a regression on it and the `baseline`; or else their interaction's.

    It is Cox's if there is a `horizon`, logistic for an event, and otherwise linear. Overlap
    weights make the arms alike, so the baseline need not hold all the confounding.
    """
    study = scores.study
    propensity = scores.propensity
    weights = scores.residual_weights() * propensity.prod(axis=1) / propensity.sum(axis=1)
    columns = [study.arms[TREATED] - 0.5]
    if np.ptp(baseline) > 1e-9 * np.abs(baseline).max():
        standardised = (baseline - weighted_mean(baseline, weights)) / baseline.std()
        columns += [standardised, *[columns[0] * standardised] * interacts]
    elif interacts:
        return UNKNOWN
    return _regress(study, weights, np.column_stack(columns), horizon)[-1 if interacts else 0]


def _regress(study: Study, weights: Floats, x: Floats, horizon: float | None) -> list[Estimate]:
    weights = weights * study.seen
    if horizon is not None:
        if not _has_events(study, horizon):
            return [UNKNOWN] * x.shape[1]
        time, is_event = _up_to(study, horizon)
        values, influences = cox(x, Spells(np.full(len(x), -np.inf), time, is_event, weights))
        influences *= weights
    else:
        is_risk = not study.outcome.link.is_linear
        if is_risk and not all(np.ptp(study.y[rows]) for rows in study.arms):
            return [UNKNOWN] * x.shape[1]
        design = np.column_stack([x, np.ones(len(x))])
        values, influences = regress(design, np.nan_to_num(study.y), weights, is_risk=is_risk)
    by_unit = map(study.sampling.by_unit, influences[: x.shape[1]])
    return [_estimate(study, *each) for each in zip(values, by_unit, strict=False)]


def _estimate(study: Study, value: float, influence: Floats) -> Estimate:
    """With fewer degrees of freedom where a few units, such as the events, hold the variance."""
    sampling = study.sampling
    variance = sampling.variance(influence)
    if not variance > 0:
        return UNKNOWN
    df = max(min(sampling.df, 3 * effective_size(influence**2)), 1)
    by_cluster = None if sampling.clusters is None else influence[None]
    return Estimate(float(value), variance**0.5, df, by_cluster)


def _up_to(study: Study, horizon: float) -> tuple[Floats, Mask]:
    """Each person's time at risk, and whether the event ended it."""
    time, kinds = np.nan_to_num(study.follow_up).T
    return time.clip(max=horizon), (kinds == EVENT) & (time <= horizon)


def _has_events(study: Study, horizon: float) -> bool:
    _, is_event = _up_to(study, horizon)
    return all(is_event[rows].any() for rows in study.arms)


def _expected(scores: RobustScores, y: Floats) -> Floats:
    """People x arms: `y` under each, by a line through that arm's predicted risks."""
    study = scores.study
    weights = scores.residual_weights()
    expected = np.empty(scores.means.shape)
    for arm, rows in enumerate(study.arms):
        risks = scores.means[:, arm]
        design = np.column_stack([np.ones(len(y)), risks - risks.mean()])
        weighted = design[rows].T * weights[rows]
        line = np.linalg.lstsq(weighted @ design[rows], weighted @ y[rows], rcond=1e-10)[0]
        expected[:, arm] = design @ line
    return expected


@dataclass(frozen=True)
class _Followed:
    """Follow-up as `spells` within the timeline's `cells`, since the weights change between those.

    Each person has a spell for their last cell. Then each arm has one for each cell, for all who
    `passed` through it: people x cells, with their weights for censoring.
    """

    spells: Spells
    treated: Floats
    cells: Ints
    weights: Floats
    in_last_cell: Floats
    passed: Floats

    @classmethod
    def of(cls, scores: RobustScores, exit_hazards: ExitHazards) -> "_Followed":
        study = scores.study
        cuts = exit_hazards.timeline.cuts
        time, is_event = _up_to(study, cuts[-1])
        last = np.searchsorted(cuts, time)
        weights = scores.residual_weights()
        passed = exit_hazards.weights_by_cell()
        for rows in study.arms:
            weights[rows] *= study.weights[rows].sum() / weights[rows].sum()
            passed[rows] *= (1 / passed[rows]).mean(axis=0, dtype=float)
        in_last_cell = passed[np.arange(len(last)), last].astype(float)
        every = np.arange(len(cuts))
        passed *= every < last[:, None]
        cells = np.r_[last, every, every]
        totals = [(weights * rows).astype(passed.dtype) @ passed for rows in study.arms]
        spells = Spells(
            np.r_[-np.inf, cuts][cells],
            np.r_[time, cuts, cuts],
            np.r_[is_event, np.full(2 * len(cuts), False)],
            np.concatenate([weights * in_last_cell, *totals]),
        )
        treated = np.r_[study.arms[TREATED], np.repeat([CONTROL, TREATED], len(cuts))]
        return cls(spells, 1.0 * treated, cells, weights, in_last_cell, passed)

    def regress(self, x: Floats) -> tuple[Floats, Floats]:
        """Cox's coefficients, and each person's influence for each unit of their weight."""
        values, influences = cox(x, self.spells)
        n_people, n_cells = self.passed.shape
        own, *by_arm = np.split(influences, [n_people, n_people + n_cells], axis=1)
        control, treated = (each.astype(self.passed.dtype) @ self.passed.T for each in by_arm)
        return values, own * self.in_last_cell + np.where(self.treated[:n_people], treated, control)
