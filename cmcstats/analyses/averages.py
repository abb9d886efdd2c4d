"""Average effects by cross-fitted, normalised, augmented inverse probability weighting."""

from dataclasses import dataclass

import numpy as np

from cmcstats.analyses.estimates import UNKNOWN, Estimate, mean_and_influence
from cmcstats.arrays import (
    Floats,
    Ints,
    Mask,
    by_unit,
    effective_size,
    unseen_variance,
    weighted_mean,
)
from cmcstats.inputs.study import Study

TARGETS = ["ATE", "ATT", "ATC"]


@dataclass(frozen=True)
class Contrast:
    """The mean outcome under each arm, compared. Influences are kept for clustered studies."""

    means: tuple[float, float]
    difference: Estimate
    log_ratio: Estimate
    influences: tuple[Floats, Floats] | None = None

    def ratio(self, alpha: float) -> tuple[float, float, float]:
        with np.errstate(over="ignore"):
            estimate, lower, upper = np.exp([self.log_ratio.value, *self.log_ratio.interval(alpha)])
        return estimate, lower, upper


@dataclass(frozen=True)
class Adjustment:
    """A study with each person's held-out arm means and propensity."""

    study: Study
    means: Floats
    propensity: Floats

    def take(self, rows: Mask | Ints) -> "Adjustment":
        return Adjustment(self.study.take(rows), self.means[rows], self.propensity[rows])

    def average(self, target: str = "ATE") -> Contrast:
        study, e = self.study, self.propensity
        members, chance = {
            "ATE": (np.ones(len(e), dtype=bool), np.ones(len(e))),
            "ATT": (study.treated, e),
            "ATC": (~study.treated, 1 - e),
        }[target]
        standard, correcting = study.row_weights * members, study.balancing_weights(e) * chance
        arms = []
        for arm, mean in enumerate(self.means.T):
            predicted = mean_and_influence(mean, standard, study.clusters)
            missed = mean_and_influence(study.y - mean, correcting * study.arm(arm), study.clusters)
            arms.append((predicted[0] + missed[0], predicted[1] + missed[1]))
        return _contrast(study, arms, correcting, study.y - study.own(self.means))

    def crude(self) -> Contrast:
        study, weights = self.study, self.study.row_weights
        arms = [mean_and_influence(study.y, weights * study.arm(a), study.clusters) for a in (0, 1)]
        return _contrast(study, arms, weights, study.y)


def _contrast(
    study: Study, arms: list[tuple[float, Floats]], weights: Floats, residuals: Floats
) -> Contrast:
    """`arms` has each mean with its influences. `weights` are those on the `residuals`."""
    (control, on_control), (treated, on_treated) = arms
    unseen = np.array([_unseen_variance(study, arm, weights, residuals) for arm in (0, 1)])
    freedom = _freedom(study, weights, residuals, unseen)
    on_difference, on_ratio = on_treated - on_control, np.zeros_like(on_control)
    variance = on_difference @ on_difference + unseen.sum()
    difference = Estimate(treated - control, float(np.sqrt(variance)), freedom)
    log_ratio = UNKNOWN
    has_events = study.binary and all(study.y[study.arm(arm)].any() for arm in (0, 1))
    if has_events and min(control, treated) > 0:
        on_ratio = on_treated / treated - on_control / control
        log_ratio = Estimate(np.log(treated / control), float(np.linalg.norm(on_ratio)), freedom)
    influences = None if study.clusters is None else (on_difference, on_ratio)
    return Contrast((control, treated), difference, log_ratio, influences)


def _unseen_variance(study: Study, arm: int, weights: Floats, residuals: Floats) -> float:
    """An arm that happens to have no events looks certain."""
    rows = study.arm(arm)
    size = effective_size(weights[rows])
    if not study.binary:
        return unseen_variance(residuals, weights, rows) / size
    # Add an event and a non-event (Agresti and Caffo).
    risk = weighted_mean(study.y[rows], weights[rows])
    padded = (size * risk + 1) / (size + 2)
    return (padded * (1 - padded) - risk * (1 - risk)) / size


def _freedom(study: Study, weights: Floats, residuals: Floats, unseen: Floats) -> float:
    """Satterthwaite's degrees of freedom: the arm with the larger variance counts for more."""
    variances, sizes = unseen.copy(), np.empty(2)
    for arm in (0, 1):
        own = weights * study.arm(arm)
        influence = mean_and_influence(residuals, own, study.clusters)[1]
        variances[arm] += influence @ influence
        sizes[arm] = effective_size(by_unit(own, study.clusters))
    shares = variances / variances.sum() if variances.any() else np.full(2, 0.5)
    freedom = float(1 / (shares**2 / (sizes - 1).clip(1)).sum())
    return freedom if study.clusters is None else min(freedom, len(np.unique(study.clusters)) - 1)
