"""The effect among those who take what they are assigned, with assignment as an instrument."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.estimation.estimates import Estimate
from cmcstats.learners.scaling import Scaler
from cmcstats.nuisance.scores.doubly_robust import PooledScores


@dataclass(frozen=True)
class Compliers:
    """Assignment's effects on the `outcome` and on the `uptake`, and their `covariance`.

    `shares` are those who took the treatment in each arm.
    """

    outcome: Estimate
    uptake: Estimate
    covariance: float
    shares: list[float]

    @classmethod
    def of(cls, scores: PooledScores, outcome: Estimate, received: Floats) -> "Compliers":
        study = scores.study
        sampling = study.sampling
        weights = study.weights / study.own(scores.repeats[0].propensity)
        taken = received.copy()
        for rows in study.assigned:
            taken[rows] = _filled(received[rows], study.x[rows], weights[rows])
        shares, (control, treated) = zip(
            *(sampling.mean(taken, weights * rows) for rows in study.assigned), strict=True
        )
        covariances = []
        for each in scores.repeats:
            first, second = each.arm_means()
            influences = np.array([second.influence - first.influence, treated - control])
            covariances.append(sampling.covariance(influences)[0, 1])
        uptake = Estimate(
            shares[1] - shares[0], sampling.variance(treated - control) ** 0.5, outcome.df
        )
        return cls(outcome, uptake, float(np.mean(covariances)), list(np.clip(shares, 0, 1)))

    @property
    def value(self) -> float:
        return self.outcome.value / self.uptake.value if self.uptake.value else np.nan

    def interval(self, alpha: float) -> tuple[float, float]:
        """Fieller's: every effect that a test does not reject. Unmoved uptake rejects none."""
        _, multiple = Estimate(0, 1, self.outcome.df).interval(alpha)
        square = self.uptake.value**2 - (multiple * self.uptake.std_err) ** 2
        if square <= 0:
            return -np.inf, np.inf
        middle = self.outcome.value * self.uptake.value - multiple**2 * self.covariance
        constant = self.outcome.value**2 - (multiple * self.outcome.std_err) ** 2
        half = max(middle**2 - square * constant, 0) ** 0.5
        lower, upper = np.clip((middle + np.array([-half, half])) / square, *self.outcome.limits)
        return float(lower), float(upper)

    def row(self, alpha: float) -> dict[str, float]:
        """The p-value is that of assignment, which is the same test."""
        lower, upper = self.interval(alpha)
        estimate = float(np.clip(self.value, *self.outcome.limits))
        estimate = estimate if np.isfinite(upper) else np.nan
        ends = {"estimate": estimate, "ci_lower": lower, "ci_upper": upper}
        return ends | {"pvalue": self.outcome.pvalue, "share_complying": self.uptake.value}


def _filled(taken: Floats, x: Floats, weights: Floats) -> Floats:
    """Scores whose mean is an arm's uptake, if the covariates explain for whom it is unknown."""
    is_known = ~np.isnan(taken)
    if is_known.all():
        return taken
    design = np.column_stack([np.ones(len(x)), Scaler.standard(x)(x)])
    weights = weights / weights.mean()
    known = weights * is_known
    ridge = np.diag(np.r_[0, np.full(x.shape[1], 1 + x.shape[1])])
    moments = np.array([known * np.nan_to_num(taken), weights]) @ design
    fitted, balancing = (design @ np.linalg.solve((design.T * known) @ design + ridge, moments.T)).T
    return fitted + balancing * np.nan_to_num(taken - fitted)
