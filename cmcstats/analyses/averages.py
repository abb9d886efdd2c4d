"""Average effects by cross-fitted, normalised, augmented inverse probability weighting."""

from dataclasses import dataclass

import numpy as np

from cmcstats.analyses.estimates import UNKNOWN, Estimate, by_unit, mean_and_influence
from cmcstats.arrays import Floats, Ints, Mask, effective_size, weighted_mean
from cmcstats.inputs.study import Study

TARGETS = ["ATE", "ATT", "ATC"]
_NORMAL_FROM = 60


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
        return _contrast(study, arms, correcting)

    def crude(self) -> Contrast:
        study, weights = self.study, self.study.row_weights
        arms = [mean_and_influence(study.y, weights * study.arm(a), study.clusters) for a in (0, 1)]
        return _contrast(study, arms, weights)


def _contrast(study: Study, arms: list[tuple[float, Floats]], weights: Floats) -> Contrast:
    (control, on_control), (treated, on_treated) = arms
    freedom = _freedom(study, weights)
    on_difference, on_ratio = on_treated - on_control, np.zeros_like(on_control)
    variance = on_difference @ on_difference + study.binary * _unseen_variance(study, weights)
    difference = Estimate(treated - control, float(np.sqrt(variance)), freedom)
    log_ratio = UNKNOWN
    has_events = study.binary and all(study.y[study.arm(arm)].any() for arm in (0, 1))
    if has_events and min(control, treated) > 0:
        on_ratio = on_treated / treated - on_control / control
        log_ratio = Estimate(np.log(treated / control), float(np.linalg.norm(on_ratio)), freedom)
    influences = None if study.clusters is None else (on_difference, on_ratio)
    return Contrast((control, treated), difference, log_ratio, influences)


def _unseen_variance(study: Study, weights: Floats) -> float:
    """An arm with no events looks certain. Add an event and a non-event (Agresti and Caffo)."""
    extra = 0.0
    for arm in (0, 1):
        rows = study.arm(arm)
        size, risk = effective_size(weights[rows]), weighted_mean(study.y[rows], weights[rows])
        padded = (size * risk + 1) / (size + 2)
        extra += (padded * (1 - padded) - risk * (1 - risk)) / size
    return extra


def _freedom(study: Study, weights: Floats) -> float:
    """Welch's degrees of freedom, from the effective number of units in each arm."""
    sizes = np.array(
        [effective_size(by_unit(weights * study.arm(a), study.clusters)) for a in (0, 1)]
    )
    freedom = float((1 / sizes).sum() ** 2 / (1 / (sizes**2 * (sizes - 1).clip(1))).sum())
    if study.clusters is not None:
        return min(freedom, len(np.unique(study.clusters)) - 1)
    return freedom if freedom < _NORMAL_FROM else np.inf
