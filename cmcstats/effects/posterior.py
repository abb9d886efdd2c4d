"""The posterior of a regression in which each group of terms is absent, or has one of some sizes.

It is found by expectation propagation (Minka, 2001), on the Gram matrix alone. Each term gets the
normal prior that gives it the mean which its mixture of sizes would, given the other terms. There
is no sampling, so the result moves smoothly with the data.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtr, softmax

from cmcstats.arrays import Floats, Ints, Mask

# The standard deviations that a coefficient's prior may have. The first leaves its group out.
SIZES = np.array([0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6])
_SWEEPS = 9
_LEAST_SD = 1e-6


@dataclass(frozen=True)
class Prior:
    """`groups` has each term's group, in order. `chances` is groups x `SIZES`.

    A term that `is_positive` is expected to have a coefficient above 0.
    """

    groups: Ints
    chances: Floats
    is_positive: Mask


@dataclass(frozen=True)
class Evidence:
    """Some regressions of the same terms, under noise of variance 1.

    `grams` is regressions x terms x terms, and `scores` is regressions x terms. `inflation` is each
    term's true variance over what that noise implies, as from clusters or rare values.
    """

    grams: Floats
    scores: Floats
    inflation: Floats


def posterior(evidence: Evidence, prior: Prior) -> tuple[Floats, Floats]:
    """Each regression's mean coefficients, and the last one's covariance matrix."""
    start = np.sqrt(prior.chances @ np.minimum(SIZES, SIZES[2]) ** 2)
    sds = np.broadcast_to(start[prior.groups], evidence.scores.shape)
    for _ in range(_SWEEPS):
        precision, score = _Ridge.fit(evidence, sds).given_the_others(evidence)
        matching, marginal = _mix_sizes(precision, score, prior)
        # Only half way. Terms that are alike would all come in at once, and then all leave.
        sds = (sds + np.sqrt(matching / evidence.inflation).clip(_LEAST_SD)) / 2
    ridge = _Ridge.fit(evidence, sds)
    return ridge.means, _widened(ridge.covariance(-1), marginal[-1])


@dataclass(frozen=True)
class _Ridge:
    """The regressions under normal priors with these `sds`. `inverses` are in units of those."""

    sds: Floats
    inverses: Floats
    means: Floats

    @classmethod
    def fit(cls, evidence: Evidence, sds: Floats) -> "_Ridge":
        scaled = evidence.grams * sds[:, :, None] * sds[:, None]
        inverses = np.linalg.inv(scaled + np.eye(sds.shape[1])).astype(float, copy=False)
        means = sds * np.einsum("rij,rj->ri", inverses, sds * evidence.scores)
        return cls(sds, inverses, means)

    def covariance(self, regression: int) -> Floats:
        sds = self.sds[regression]
        return self.inverses[regression] * np.outer(sds, sds)

    def given_the_others(self, evidence: Evidence) -> tuple[Floats, Floats]:
        """Each term's precision and score, under every prior but its own."""
        unlearned = np.einsum("rii->ri", self.inverses)
        information = np.einsum("rij,rj,rij->ri", evidence.grams, self.sds, self.inverses)
        precision = (information / self.sds / unlearned).clip(0)
        score = self.means / self.sds**2 / unlearned
        return precision / evidence.inflation, score / evidence.inflation


def _mix_sizes(precision: Floats, score: Floats, prior: Prior) -> tuple[Floats, Floats]:
    """The prior variance that gives each term its mixture's mean, and that mixture's variance."""
    # From here on, regressions x terms x sizes.
    learned = precision[..., None] * SIZES**2
    variances = SIZES**2 / (1 + learned)
    z = score[..., None] * np.sqrt(variances)
    log_factors = (z**2 - np.log1p(learned)) / 2
    log_factors[:, prior.is_positive] += np.log(2) + log_ndtr(z[:, prior.is_positive])

    starts = np.flatnonzero(np.diff(prior.groups, prepend=-1))
    with np.errstate(divide="ignore"):
        by_group = np.add.reduceat(log_factors, starts, axis=1) + np.log(prior.chances)
    chances = softmax(by_group, axis=-1)[:, prior.groups]

    # A size's mean is its gain times the score.
    gains = variances.copy()
    gains[:, prior.is_positive] *= ndtr(z[:, prior.is_positive])
    gain = (chances * gains).sum(axis=-1)
    between = score**2 * (chances * (gains - gain[..., None]) ** 2).sum(axis=-1)
    within = (chances * variances).sum(axis=-1)
    return gain / (1 - gain * precision), within + between


def _widened(covariance: Floats, marginal: Floats) -> Floats:
    """Add the doubt about each term's size, which a normal prior lacks, and what it passes on."""
    variances = np.diag(covariance)
    slopes = covariance / variances
    return covariance + (slopes * (marginal - variances).clip(0)) @ slopes.T
