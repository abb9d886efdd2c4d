"""Doubly robust (AIPW) scores. Averages, subgroups, tests and pseudo-outcomes all contrast them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask, average, weighted_mean, weighted_sd
from cmcstats.data.study import Pair, Study
from cmcstats.learners.crossfit import Problem
from cmcstats.nuisance.scores.adjustment import Adjuster, Adjustment, Weighting
from cmcstats.nuisance.scores.estimands import Estimand, Population, everyone
from cmcstats.nuisance.scores.weight_cap import weight_caps
from cmcstats.outliers import without_outlier

# In standard deviations of the residuals: how far a model may be off where it has no data.
_EXTRAPOLATION_ERROR = 0.5


class ArmMean(NamedTuple):
    """The mean outcome under an arm, with each unit's `influence` on it.

    `extrapolation` is the variance that no unit shows, from people who have no counterparts there.
    For a subgroup, `from_outside` has the influences of the units outside it, through any model
    that made its outcomes. For another population, it has those of that one's own sample.
    """

    value: float
    influence: Floats
    extrapolation: float = 0.0
    from_outside: Floats = np.zeros(1)


@dataclass(frozen=True)
class RobustScores:
    """A study with each person's held-out `means` and `propensity` for each arm.

    Where people were lost, `followed` has the chance of an outcome under each arm. The other fields
    are set by `stabilised`: `caps` on each arm's weights, the ATE's `adjustment`, an `adjuster` for
    the other estimands, and the `hidden_residuals` of people in arms that are out of view.
    A `subgroup` may have influences `from_outside`: units x arms. With a `population`, that is
    who "everyone" is.
    """

    study: Study
    means: Floats
    propensity: Floats
    followed: Floats | None = None
    caps: Floats | float = np.inf
    adjustment: Adjustment = field(default_factory=Adjustment)
    adjuster: Adjuster | None = None
    hidden_residuals: Floats | None = None
    from_outside: Floats | None = None
    population: Population | None = None

    def stabilised(self, adjuster: Adjuster) -> "RobustScores":
        """The scores that averages use: no weight is huge, and every covariate is balanced."""
        capped = replace(self, caps=weight_caps(self.study))
        return replace(capped, adjustment=adjuster(capped.weighting()), adjuster=adjuster)

    def for_population(self, population: Population) -> "RobustScores":
        """The scores whose averages, subgroups and curves are for other people."""
        assert self.adjuster is not None
        scores = replace(self, population=population)
        return replace(scores, adjustment=self.adjuster(scores.weighting()))

    def take(self, rows: Mask | Ints) -> "RobustScores":
        """Some people's scores, which serve for their ATE."""
        hidden = self.hidden_residuals
        part = replace(
            self._part(rows),
            study=self.study.without_covariates.take(rows),
            adjuster=None,
            hidden_residuals=None if hidden is None else hidden[rows],
        )
        if self.population is None:
            return part
        # A move is for a share of the study, but these people have another share of the population.
        weights = self.study.weights
        members = self.population.members
        factor = weights[rows].sum() / weights.sum() * members.sum() / (members[rows].sum() or 1)
        moves = part.adjustment.moves
        adjustment = replace(part.adjustment, moves=None if moves is None else moves * factor)
        return replace(part, population=self.population.take(rows), adjustment=adjustment)

    def subgroup(self, rows: Ints) -> "RobustScores":
        """The same for people who may lean more on a model than the others do, or less."""
        part = self.take(rows)
        if self.adjuster is None or self.adjuster.model_influence is None:
            return part
        shares = np.zeros(self.means.shape)
        shares[rows] = part.weighting().shares
        influence = self.adjuster.model_influence(shares)
        weights = part.study.weights
        errors = influence[rows] * weights.sum() / weights[:, None] - influence[rows].sum(axis=0)
        influence[rows] = 0
        outside = np.column_stack([self.study.sampling.by_unit(each) for each in influence.T])
        adjustment = replace(part.adjustment, model_errors=errors)
        return replace(part, adjustment=adjustment, from_outside=outside)

    def between(self, pair: Pair) -> "RobustScores":
        study = self.study.between(pair)
        if study is self.study:
            return self
        return replace(
            self._part((slice(None), pair)),
            study=study,
            caps=np.broadcast_to(self.caps, self.study.n_arms)[list(pair)],
            hidden_residuals=np.where(study.seen, 0, self._every_residual),
        )

    def with_outcome(self, y: Floats) -> "RobustScores":
        return replace(self, study=replace(self.study, y=y))

    @property
    def chances(self) -> Floats:
        """Of being in each arm, with an outcome."""
        return self.propensity if self.followed is None else self.propensity * self.followed

    @property
    def residuals(self) -> Floats:
        """0 for anyone with no outcome."""
        return np.where(self.study.seen, self.study.y - self.study.own(self.means), 0)

    @property
    def by_arm(self) -> Floats:
        """The textbook scores, people x arms, whose weights are the plain inverse chances."""
        correction = self.residuals / self.study.own(self.chances)
        return self.means + np.column_stack(self.study.arms) * correction[:, None]

    @property
    def balanced(self) -> Floats:
        """The scores, people x arms, such that a column's mean is its arm's estimate."""
        study = self.study
        scores = self.weighting().shares
        scores *= (self.residuals * study.weights.sum() / study.weights)[:, None]
        scores += self.means
        scores += self._additions(self.adjustment)
        return scores

    @property
    def as_observed(self) -> Floats:
        """Each person's outcome, or with loss a number that has its mean."""
        if self.followed is None:
            return self.study.y
        weights = np.minimum(1 / self.followed, np.maximum(self.caps * self.propensity, 1))
        return self.study.own(self.means) + self.residuals * self.study.own(weights)

    def effect_problem(self, x: Floats, effects: Floats) -> Problem:
        """A regression of two arms' `effects` scores, weighted by their precision."""
        precision = 1 / (1 / self.chances).sum(axis=1)
        problem = Problem.of(self.study, x, effects, np.full(len(x), True))
        return problem.reweighted(self.study.weights * precision / precision.mean())

    def residual_weights(self, estimand: Estimand = everyone) -> Floats:
        """Weights under which each arm's people with an outcome resemble the estimand's."""
        return self.weighting(estimand).weights

    def weighting(self, estimand: Estimand = everyone) -> Weighting:
        population = self._population(estimand)
        mean_tilt = weighted_mean(population.tilt, self.study.weights)
        caps = mean_tilt * np.broadcast_to(self.caps, self.study.n_arms)
        return Weighting(
            self.study, self.propensity, self.chances, population.tilt, population.members, caps
        )

    def arm_means(self, estimand: Estimand = everyone) -> list[ArmMean]:
        """For each arm, the mean outcome of the estimand's population under it.

        The residuals' weights are normalised, which steadies the estimate under poor overlap.
        """
        study = self.study
        weighting = self.weighting(estimand)
        weights = weighting.weights
        population = self._population(estimand)
        residuals = self.residuals
        adjustment = self.adjustment
        if estimand is not everyone and self.adjuster is not None:
            adjustment = self.adjuster(weighting)
        additions = self._additions(adjustment)
        means = []
        for arm, rows in enumerate(study.arms):
            modelled, of_study, outside = population.mean(study.sampling, self.means[:, arm])
            parts = [
                (modelled, of_study),
                study.sampling.mean(residuals, weights * rows),
                study.sampling.mean(additions[:, arm], study.weights),
            ]
            values, influences = zip(*parts, strict=True)
            share = population.unsupported
            if adjustment.extrapolated is not None:
                capped = weighted_mean(adjustment.extrapolated[:, arm], weighting.members)
                share = max(share, capped)
            error = share and _EXTRAPOLATION_ERROR * share * weighted_sd(residuals, weights * rows)
            if self.from_outside is not None:
                outside = self.from_outside[:, arm]
            means.append(ArmMean(sum(values), np.sum(influences, axis=0), error**2, outside))
        return means

    def _population(self, estimand: Estimand) -> Population:
        if estimand is everyone and self.population is not None:
            return self.population
        return estimand(self.study, self.propensity)

    @property
    def _every_residual(self) -> Floats:
        hidden = self.hidden_residuals
        return self.residuals if hidden is None else self.residuals + hidden

    def _additions(self, adjustment: Adjustment) -> Floats:
        additions = np.zeros(self.means.shape)
        if adjustment.moves is not None:
            additions += adjustment.moves * self._every_residual[:, None]
        for part in adjustment.model_errors, adjustment.shifts:
            if part is not None:
                additions += part
        return additions

    def _part(self, part: Any) -> "RobustScores":
        """With every people x arms array indexed by `part`."""
        return replace(
            self,
            means=self.means[part],
            propensity=self.propensity[part],
            followed=None if self.followed is None else self.followed[part],
            adjustment=self.adjustment[part],
        )


@dataclass(frozen=True)
class PooledScores:
    """Those of each repeat. Under multiple imputation, each has covariates of its own.

    Such covariates were drawn with the help of the outcome, so nothing here may predict a person.
    `drawn` has the columns that had gaps, for the whole study, as each imputation filled them.
    """

    repeats: list[RobustScores]
    drawn: Sequence[pd.DataFrame] = ()

    @property
    def is_imputed(self) -> bool:
        return bool(self.drawn)

    @property
    def study(self) -> Study:
        return self.repeats[0].study

    def take(self, rows: Mask | Ints | list[Ints]) -> "PooledScores":
        """A list has each imputation's own rows."""
        by_repeat = rows if isinstance(rows, list) else [rows] * len(self.repeats)
        return replace(self, repeats=list(map(RobustScores.take, self.repeats, by_repeat)))

    def subgroup(self, rows: Ints | list[Ints]) -> "PooledScores":
        by_repeat = rows if isinstance(rows, list) else [rows] * len(self.repeats)
        return replace(self, repeats=list(map(RobustScores.subgroup, self.repeats, by_repeat)))

    def imputations(self, name: str) -> list[pd.Series]:
        """Of a covariate. People who have it on record may differ in their outcomes."""
        return [columns[name] for columns in self.drawn if name in columns]

    def between(self, pair: Pair) -> "PooledScores":
        return replace(self, repeats=[each.between(pair) for each in self.repeats])

    @property
    def balanced(self) -> Floats:
        return average(each.balanced for each in self.repeats)

    def residual_weights(self, estimand: Estimand = everyone) -> Floats:
        return average(each.residual_weights(estimand) for each in self.repeats)

    def centres(self, *, pull_in: bool = True) -> "Centres":
        """One outlier must not move everyone's prediction. It still counts in the averages."""
        study = self.study
        repeats = self.repeats
        if pull_in:
            repeats = [each.with_outcome(without_outlier(each.study.y)) for each in repeats]
        means = [[mean.value for mean in each.arm_means()] for each in repeats]
        return Centres(np.mean(means, axis=0), study.weights, study.sizes)


@dataclass(frozen=True)
class Centres:
    """The `means` that each arm's predictions must have under `weights`, from so many outcomes."""

    means: Floats
    weights: Floats
    sizes: list[int]
