"""What every method's fit has, and what the reports are made from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, centre_within, in_any, normalised
from cmcstats.data.cohort import Cohort
from cmcstats.data.formula.design import Design
from cmcstats.data.options import Options
from cmcstats.data.study import ARMS, CONTROL, FIRST_PAIR, Pair, Study
from cmcstats.display.wording import joined
from cmcstats.effects.variation import SIGNIFICANT, ConstantEffect, Variation
from cmcstats.estimation.averages import Contrast, average_effect, crude_effect
from cmcstats.estimation.compliers import Compliers
from cmcstats.estimation.estimates import Estimate, pool
from cmcstats.estimation.ratios import given_baseline
from cmcstats.fitting.cautions import warn_of_overlap
from cmcstats.heads.location_scale.effect_tables import draws_per_person
from cmcstats.links import IDENTITY
from cmcstats.nuisance.models import Nuisance, Repeat
from cmcstats.nuisance.scores.doubly_robust import PooledScores
from cmcstats.nuisance.scores.estimands import ESTIMANDS
from cmcstats.outcomes.censored import Censored
from cmcstats.outcomes.continuous import Continuous
from cmcstats.outcomes.limited import Gridded
from cmcstats.outcomes.outcome import Outcome

# The options that only some kinds of outcome have a use for.
_OF_DRAWS = ("method", "n_draws", "adaptive")


@dataclass(frozen=True)
class HeldOutEffects:
    """Each person's effect as `reported`, as the meta-learner `learned` it, and their fold."""

    reported: Floats
    learned: Floats
    folds: Ints


@dataclass(frozen=True)
class Analysis:
    """A study's models, for all of its arms. `method` names it in the summary.

    `pooled` gives the averages. `nuisance` never knows a person's outcome, even by imputation.
    """

    cohort: Cohort
    options: Options
    nuisance: Nuisance
    pooled: PooledScores
    method: str
    # Who the averages are for, if not the study's own people.
    whom: str | None = field(default=None, kw_only=True)

    @property
    def study(self) -> Study:
        return self.cohort.study

    @property
    def outcome(self) -> Outcome:
        return cast(Outcome, self.study.outcome)

    @property
    def scores(self) -> PooledScores:
        """The doubly robust scores of the arms being compared."""
        return self.pooled

    @cached_property
    def effect_std_err(self) -> float:
        """Of the average effect, or the least of several arms'. It sets the printed decimals."""
        effects = (average_effect(self.scores.between(pair)) for pair in self.study.comparisons)
        return min(each.difference.std_err for each in effects)

    @property
    def is_trial(self) -> bool:
        return self.options.trial

    @property
    def folds(self) -> Ints:
        """Each person's fold, in the first repeat."""
        return self.nuisance.folds[0].labels

    @property
    def propensity(self) -> Floats:
        """Each person's known or held-out chance of each arm: (people, arms)."""
        return self.nuisance.propensity

    @property
    def lacks_counterparts(self) -> Mask:
        """Whether each person has few counterparts in one of the arms being compared."""
        return in_any(self.nuisance.lacks_counterparts[:, self.cohort.codes])

    @property
    def unfollowed(self) -> Mask:
        """Whether each person could hardly have reached the horizon, in an arm being compared."""
        return in_any(self.nuisance.unfollowed[:, self.cohort.codes])

    @property
    def censoring_weights(self) -> Floats:
        """Each person's weight for censoring in the averages, which is 0 if they were censored."""
        return np.ones(len(self.study))

    @property
    def marginal(self) -> tuple[Design, Floats]:
        """The design and the columns that effects are predicted from."""
        reader = self.cohort.reader
        study = self.study
        if reader.modifiers is None or study.modifiers is None:
            return reader.design, study.x
        return reader.modifiers, study.modifiers


@dataclass(frozen=True)
class Fit(Analysis, ABC):
    """The comparison of one `pair` of arms. The cohort keeps only those arms' outcomes."""

    pair: Pair = field(default=FIRST_PAIR, kw_only=True)

    @cached_property
    def scores(self) -> PooledScores:
        return self.pooled.between(self.pair)

    @property
    def propensity(self) -> Floats:
        """Each person's chance of each of the two arms, given that they are in one: (people, 2)."""
        by_arm = self.nuisance.propensity
        return by_arm if by_arm.shape[1] == len(ARMS) else normalised(by_arm[:, self.pair])

    @property
    def baseline(self) -> Floats:
        """Each person's held-out expected outcome under the control, for ranking within folds."""
        return self._means[:, self.pair[CONTROL]]

    @property
    def _means(self) -> Floats:
        return self.nuisance.for_ranking([each.arms.held_out for each in self.nuisance.repeats])

    @property
    def known_outcomes(self) -> Floats:
        """The outcomes that are neither missing nor censored."""
        return self.study.observed.y

    @property
    def known(self) -> tuple[Floats, Floats]:
        """Each person's real outcome, and a weight that is 0 where it is censored."""
        return self.study.y, np.ones(len(self.study))

    @cached_property
    def crude(self) -> Contrast:
        """The unadjusted comparison of the arms."""
        return crude_effect(self.study)

    @cached_property
    def averages(self) -> dict[str, Contrast]:
        names = ["ATE"] if self.whom else ["ATE", "ATT", "ATC"]
        return {name: average_effect(self.scores, ESTIMANDS[name]) for name in names}

    @cached_property
    def overlap_average(self) -> Contrast:
        return average_effect(self.scores, ESTIMANDS["ATO"])

    @cached_property
    def compliers(self) -> Compliers | None:
        if self.cohort.received is None or self.whom is not None:
            return None
        return Compliers.of(self.scores, self.averages["ATE"].difference, self.cohort.received)

    @cached_property
    def relative(self) -> Estimate:
        """The log of the marginal odds ratio, hazard ratio or ratio of means."""
        return self.relative_in(self.averages["ATE"], None)

    def relative_in(self, contrast: Contrast, rows: Ints | list[Ints] | None) -> Estimate:
        """The same for some `rows`, whose `contrast` is known."""
        return contrast.log_odds_ratio if self.outcome.is_binary else contrast.log_ratio

    @property
    def crude_relative(self) -> Estimate:
        return self.relative_in(self.crude, None)

    @cached_property
    def conditional(self) -> Estimate:
        """The log odds or hazard ratio among people with the same baseline."""
        return self._given_baseline(interacts=False)

    @cached_property
    def risk_interaction(self) -> Estimate:
        """How that changes with the baseline. For a number, how the difference does."""
        return self._given_baseline(interacts=True)

    def _given_baseline(self, *, interacts: bool) -> Estimate:
        index = centre_within(self._risk_index, self.folds, self.study.weights)
        index *= self.study.x.shape[1] > 0
        horizon = self.outcome.endpoint.horizon if isinstance(self.outcome, Censored) else None
        by_repeat = [
            given_baseline(each, index, horizon, interacts=interacts)
            for each in self.scores.repeats
        ]
        return pool(by_repeat, is_imputed=self.scores.is_imputed)

    @property
    def _risk_index(self) -> Floats:
        """The `baseline`, on the scale of a regression."""
        outcome = self.outcome
        return outcome.link(self.baseline.clip(*outcome.mean_limits))

    @property
    @abstractmethod
    def effects(self) -> HeldOutEffects: ...

    @cached_property
    def constant_difference_pvalue(self) -> float:
        """The p-value of the test that everyone has the same difference in means."""
        constant = ConstantEffect.of(self.nuisance.scores, IDENTITY, self.pair)
        effects = self.effects
        baseline = np.zeros(len(self.study))
        if self.study.modifiers is None:  # Modifiers alone cannot show the baseline.
            baseline = self._means @ self.nuisance.study.shares
        return constant.pvalue(effects.learned, effects.folds, self.marginal[1], baseline)

    @property
    def variation(self) -> Variation:
        pvalue = self.constant_difference_pvalue
        return Variation(pvalue, is_shared=not self.study.x.shape[1], calibrated=False)

    @property
    def shows_variation(self) -> bool:
        """Whether the effect was found to vary, on the head's scale or as a difference."""
        return self.variation.found or self.constant_difference_pvalue < SIGNIFICANT

    @property
    def can_guarantee(self) -> bool:
        """Whether the split's guarantee of coverage applies.

        It needs independent, unweighted people with no outcome missing, and a known propensity.
        """
        options = self.options
        study = self.study
        reader = self.cohort.reader
        is_known = bool(reader.propensity_by_arm or reader.propensity_columns)
        is_plain = study.sampling.clusters is None and options.weights is None
        return is_known and is_plain and bool(study.seen.all())


def describe_method(learner: str, study: Study, options: Options, n_calibrating: int) -> str:
    """The learner and the settings that shaped the distributions, and any that were unused."""
    outcome = cast(Outcome, study.outcome)
    used = set(outcome.options_used)
    if options.method == "convolution" and study.modifiers is None:
        used -= {"n_draws"}
    if options.method == "mc" and learner == "X":
        used |= {"method"}
    given = [name for name in _OF_DRAWS if getattr(options, name) != getattr(Options, name)]
    unused = [f"{name}=" for name in given if name not in used]
    parts = [f"{learner}-learner", *_settings(outcome, options, n_calibrating)]
    if unused:
        parts.append(f"{joined(unused)} not used")
    return ", ".join(parts)


def _settings(outcome: Outcome, options: Options, n_calibrating: int) -> list[str]:
    """A phrase for each option that mattered to this kind of outcome's distributions."""
    if isinstance(outcome, Censored):
        settings = ["hazards on a grid"]
        if_not_adaptive = "proportional in the covariates"
    elif isinstance(outcome, Gridded):
        settings = ["on a grid"]
        if_not_adaptive = "no model of spread"
    elif isinstance(outcome, Continuous):
        settings = [options.method]
        if options.method != "convolution":
            settings.append(f"{draws_per_person(options.n_draws, n_calibrating)} draws")
        if_not_adaptive = "constant spread"
    else:
        return []
    return settings if options.adaptive else [*settings, if_not_adaptive]


def pool_nuisance(repeats: list[Repeat], cohort: Cohort) -> Nuisance:
    """The repeats' nuisance models, pooled. It warns of poor overlap."""
    nuisance = Nuisance.of(repeats, cohort.reader.design.categories)
    warn_of_overlap(nuisance, cohort.feature_names)
    return nuisance
