"""An estimand's weights, and what the scores need beyond them for an honest mean and variance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cmcstats.arrays import Floats, Mask
from cmcstats.data.study import Study
from cmcstats.learners.crossfit import HeldOutFit
from cmcstats.nuisance.propensity import least_propensity
from cmcstats.nuisance.scores.rebalancing import Baseline, Rebalancer
from cmcstats.nuisance.scores.weight_cap import weight_caps

# From the weights in each arm's mean, each person's influence on it through a model that made the
# outcomes. Both are people x arms.
ModelInfluence = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Weighting:
    """How each arm's people with an outcome stand for the population of an estimand.

    `members` is each person's weight in that population, and `tilt` their chance of being in it,
    given their covariates. A weight is the tilt over the chance of an outcome in the person's arm,
    up to that arm's entry in `caps`.
    """

    study: Study
    propensity: Floats
    chances: Floats
    tilt: Floats
    members: Floats
    caps: Floats

    @property
    def weights(self) -> Floats:
        """With the sampling weights. Anyone with no outcome has 0."""
        study = self.study
        caps = self.caps.take(study.arm, mode="clip")
        return study.weights * study.seen * np.minimum(self.tilt / study.own(self.chances), caps)

    @property
    def shares(self) -> Floats:
        """People x arms. Each column has its arm's weights, scaled to a sum of 1."""
        return _shares(self.weights, self.study.arms)


@dataclass(frozen=True)
class Adjustment:
    """Each array is people x arms, or None where it would be all 0.

    `moves` times the person's residual, and `model_errors`, are added to their scores. The latter
    have a mean of 0, so they only add to the variance. `extrapolated` is the share of each person
    for which no weight in the arm stands. `shifts` are added to everyone's scores.
    """

    moves: Floats | None = None
    model_errors: Floats | None = None
    extrapolated: Floats | None = None
    shifts: Floats | None = None

    def __getitem__(self, part: Any) -> "Adjustment":
        arrays = self.moves, self.model_errors, self.extrapolated, self.shifts
        return Adjustment(*(None if each is None else each[part] for each in arrays))


@dataclass(frozen=True)
class Adjuster:
    """Makes the `Adjustment` for any estimand.

    With `trusts_propensity`, as in a trial, chance imbalances stay. Only those that loss made are
    evened out.
    """

    rebalancer: Rebalancer
    trusts_propensity: bool
    model_influence: ModelInfluence | None = None
    baseline: Baseline | None = None

    @classmethod
    def of(cls, study: Study, *, is_trial: bool) -> "Adjuster":
        known = study.known_propensity
        if known is None or (known * weight_caps(study) >= 1).all():
            return cls(Rebalancer(study, study.x), is_trial or known is not None)
        # Capped weights no longer balance whatever set the known chances, and the covariates may
        # not hold it. The chances themselves stand for it.
        log_odds = np.log(known[:, 1:] / known[:, :1])
        return cls(Rebalancer(study, np.hstack([study.x, log_odds])), trusts_propensity=False)

    def of_models(self, arms: HeldOutFit, influence: ModelInfluence | None) -> "Adjuster":
        """For the scores that these models of the `arms` give."""
        baseline = None if self.trusts_propensity else self.rebalancer.baseline(arms)
        return replace(self, model_influence=influence, baseline=baseline)

    def __call__(self, weighting: Weighting) -> Adjustment:
        weights = weighting.study.weights
        shares = weighting.shares
        # A score counts in a mean by its person's share of the population.
        per_share = weights.sum() / weights[:, None]
        moves = None
        wanted = self._wanted_shares(weighting)
        if self.rebalancer.x.shape[1] and not np.allclose(wanted, shares, atol=0, rtol=1e-9):
            moves = self.rebalancer.moves(wanted, shares, self.baseline)
            moves *= per_share
            most = weighting.caps / np.average(weighting.tilt, weights=weights)
            np.clip(moves, -most, most, out=moves)
        shifts = None
        if moves is not None and self.baseline is not None:
            by_arm = self.baseline.fold_noise @ (shares + moves / per_share)
            shifts = np.broadcast_to(by_arm, shares.shape)
        model_errors = None
        if self.model_influence is not None:
            model_errors = per_share * self.model_influence(shares)
        return Adjustment(moves, model_errors, self._extrapolated(weighting), shifts)

    def _wanted_shares(self, weighting: Weighting) -> Floats:
        """Weights that give the covariate means which each arm should have."""
        study = weighting.study
        if self.trusts_propensity:
            as_assigned = study.weights * weighting.tilt / study.own(weighting.propensity)
            return _shares(as_assigned, study.assigned)
        return weighting.members[:, None] / weighting.members.sum()

    def _extrapolated(self, weighting: Weighting) -> Floats | None:
        inverse = weighting.tilt[:, None] / weighting.chances
        extrapolated = (1 - weighting.caps / inverse).clip(0)
        if not self.trusts_propensity:
            # An estimate at its bound may stand for a chance of 0, however large the study.
            bounds = np.array([least_propensity(share) for share in weighting.study.shares])
            is_bounded = weighting.propensity <= bounds * (1 + 1e-9)
            extrapolated[is_bounded & (inverse > 1)] = 1
        return extrapolated if extrapolated.any() else None


def _shares(weights: Floats, arms: list[Mask]) -> Floats:
    shares = np.column_stack(arms) * weights[:, None]
    shares /= shares.sum(axis=0)
    return shares
