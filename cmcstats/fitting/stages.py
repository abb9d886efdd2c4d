"""The order that every head is fitted in: on all the covariates, and then on any modifiers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import numpy as np

from cmcstats.arrays import Floats, Ints, subsample, weighted_sd
from cmcstats.data.study import Pair
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Index, Indices, IndicesByCause, variances_by_arm
from cmcstats.effects.meta_learner import MetaLearnerFit
from cmcstats.effects.variation import Variation
from cmcstats.fitting.forecasters import ForecastModels, held_out_people
from cmcstats.functions import Constant, Steps
from cmcstats.heads.system import Head
from cmcstats.model.forecaster import Forecaster
from cmcstats.sizes import FINE_SAMPLE

AnyHead = TypeVar("AnyHead")
AnyIndices = TypeVar("AnyIndices", Indices, IndicesByCause)


@dataclass(frozen=True)
class Stage(Generic[AnyHead, AnyIndices]):
    """A fitted `head`, with its `indices`, the fit's people's `propensity` and each pair's test.

    `std_errs` are those of the variation, for each search in turn. A marginal stage knows people
    by their modifiers alone.
    """

    head: AnyHead
    indices: AnyIndices
    propensity: Floats
    variation: dict[Pair, Variation]
    std_errs: list[Index]
    is_marginal: bool = False

    @cached_property
    def held_out(self) -> Floats:
        """The indices of the fit's people."""
        return self.indices.held_out(self.propensity)

    def forecasts(self, head: Head, meta: MetaLearnerFit) -> ForecastModels:
        """Through this stage's `head`, or through that on one of its scales."""
        nuisance = meta.nuisance
        n_arms = nuisance.study.n_arms
        indexer = self.indices.indexer(self.std_errs)
        forecaster = Forecaster(Constant(np.full(n_arms, 1 / n_arms)), indexer, head)
        if not self.is_marginal:
            propensity = nuisance.propensity_model
            forecaster = replace(forecaster, propensity=propensity, overlap=nuisance.overlap)
        forecast = head.forecast(self.held_out, self.propensity, nuisance.unsupported)
        std_errs = np.column_stack([index.held_out for index in self.std_errs])
        forecast = replace(forecast, variances=variances_by_arm(std_errs, n_arms))
        people = held_out_people(nuisance, forecast)
        learned = meta.learned(marginal=self.is_marginal)
        baseline_sd = weighted_sd(self.indices.baseline.held_out, nuisance.study.weights)
        return ForecastModels(people, forecaster, learned, self.variation, baseline_sd)


class HeadSteps(Protocol[AnyHead, AnyIndices]):
    """How one kind of head is fitted."""

    def fit(self, learner: IndexLearner, learned: list[Index]) -> Stage[AnyHead, AnyIndices]:
        """Run the effect step along the `learner`'s covariates, then fit and centre the head.

        `learned` are the meta-learner's effects from those covariates, one for each comparison.
        """

    def project(
        self, stage: Stage[AnyHead, AnyIndices], learner: IndexLearner
    ) -> Stage[AnyHead, AnyIndices]:
        """Model a stage's forecasts from the `learner`'s covariates alone."""


def fit_stages(
    steps: HeadSteps[AnyHead, AnyIndices],
    learner: IndexLearner,
    learned: list[Index],
    meta: MetaLearnerFit,
    scale: Steps = (),
) -> tuple[Stage[AnyHead, AnyIndices], Stage[AnyHead, AnyIndices]]:
    """The stages that forecast outcomes and effects. Without modifiers they are the same.

    `scale` takes the X-learner's effects to about the head's own scale.
    """
    full = steps.fit(learner, learned)
    modifiers = learner.study.modifiers
    if modifiers is None:
        return full, full
    learner = replace(learner, x=modifiers)
    _, learned = learner.of_arms(meta.second_stages, scale)
    return full, steps.project(steps.fit(learner, learned), learner)


@dataclass(frozen=True)
class DrawnTrial:
    """A trial in which some `people` of the study are put in every arm, with drawn outcomes.

    A marginal head is fitted to it. Each person's outcomes are at their own one of the `levels` of
    their distributions. The other arrays have an entry for each arm and person, in that order.
    """

    people: Ints
    levels: Floats
    rows: Ints
    arm: Ints
    weights: Floats

    @classmethod
    def of(cls, learner: IndexLearner) -> "DrawnTrial":
        study = learner.study
        size = FINE_SAMPLE // 2
        people = np.resize(subsample(np.arange(len(study)), size), size)
        levels = (np.random.default_rng(learner.seed).permutation(size) + 0.5) / size
        rows = np.tile(people, study.n_arms)
        weights = study.weights[rows]
        arm = np.repeat(np.arange(study.n_arms), size)
        return cls(people, levels, rows, arm, weights / weights.mean())
