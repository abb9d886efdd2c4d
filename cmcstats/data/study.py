"""A study as plain arrays: all that the statistics see."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, weighted_mean
from cmcstats.data.sampling import Sampling
from cmcstats.data.support import Support
from cmcstats.links import Link

ARMS = ("control", "treated")
CONTROL = 0
TREATED = 1
# The codes of two arms, of which the first is taken as the control.
Pair = tuple[int, int]
FIRST_PAIR = CONTROL, TREATED
# What may end a person's follow-up.
CENSORED, EVENT, COMPETING = range(3)


class Family(ABC):
    """What the early stages need from a kind of outcome. `outcomes.Outcome` has the rest."""

    link: ClassVar[Link]
    # For the learners alone: whether to classify.
    is_binary: ClassVar[bool]
    support: Support

    @abstractmethod
    def between(self, pair: Pair) -> Self:
        """The same outcome, under two of its arms."""

    @abstractmethod
    def check(self, study: "Study") -> None:
        """Warn of outcomes that make the results rough."""

    @abstractmethod
    def fold_strata(self, study: "Study") -> Ints:
        """Codes for the kinds of people of whom every fold gets an even share."""

    @abstractmethod
    def extra_variance(self, study: "Study", arm: int, weights: Floats, residuals: Floats) -> float:
        """What to add to the variance of an arm's mean, lest rare values be missing by chance."""


@dataclass(frozen=True)
class Study:
    """One row for each person in the population. Anything by arm has a column for each.

    `arm` holds codes from 0, and `n_arms` for anyone in an arm that is not being compared. Their
    outcomes are NaN, as are those of people lost to follow-up.
    `x` and `modifiers` hold NaN where a value is to be imputed.
    A censored outcome has its times and kinds of end as the two columns of `censored_times`.
    People who have a `dose` are all in one arm.
    """

    x: Floats
    y: Floats
    arm: Ints
    outcome: Family
    sampling: Sampling
    known_propensity: Floats | None = None
    modifiers: Floats | None = None
    n_arms: int = len(ARMS)
    censored_times: Floats | None = None
    dose: Floats | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Mask | Ints) -> "Study":
        names = "x", "y", "arm", "known_propensity", "modifiers", "censored_times", "dose"
        arrays = {name: getattr(self, name) for name in names}
        parts: dict[str, Any] = {
            name: array[rows] for name, array in arrays.items() if array is not None
        }
        return replace(self, sampling=self.sampling.take(rows), **parts)

    def between(self, pair: Pair) -> "Study":
        """Everyone, with only two arms' outcomes in view."""
        if (pair, self.n_arms) == (FIRST_PAIR, len(pair)):
            return self
        arm = recode(self.arm, pair)
        times = self.censored_times
        is_hidden = arm == len(pair)
        known = self.known_propensity
        return replace(
            self,
            y=np.where(is_hidden, np.nan, self.y),
            arm=arm,
            outcome=self.outcome.between(pair),
            known_propensity=None if known is None else known[:, pair],
            n_arms=len(pair),
            censored_times=None if times is None else np.where(is_hidden[:, None], np.nan, times),
        )

    @property
    def without_covariates(self) -> "Study":
        """The study with no covariates, from which rows are quicker to take."""
        return replace(self, x=self.x[:, :0], modifiers=None)

    @property
    def doses(self) -> Floats:
        assert self.dose is not None
        return self.dose

    @property
    def with_dose_as_covariate(self) -> "Study":
        """With any dose as the last column of `x`."""
        return self if self.dose is None else replace(self, x=np.column_stack([self.x, self.dose]))

    @cached_property
    def seen(self) -> Mask:
        """Who has an outcome."""
        return ~np.isnan(self.y)

    @property
    def observed(self) -> "Study":
        """The people who have an outcome, for what needs no covariates."""
        return self if self.seen.all() else self.without_covariates.take(self.seen)

    @cached_property
    def assigned(self) -> list[Mask]:
        """Who is in each arm."""
        return [self.arm == arm for arm in range(self.n_arms)]

    @cached_property
    def arms(self) -> list[Mask]:
        """Who has an outcome in each arm."""
        return [rows & self.seen for rows in self.assigned]

    @property
    def sizes(self) -> list[int]:
        return [int(rows.sum()) for rows in self.arms]

    @property
    def n_lost(self) -> list[int]:
        return [int((rows & ~self.seen).sum()) for rows in self.assigned]

    @property
    def shares(self) -> Floats:
        """The weighted share of the population in each arm, as (arms,)."""
        return np.array([weighted_mean(rows, self.weights) for rows in self.assigned])

    @property
    def comparisons(self) -> list[Pair]:
        """Each other arm, with the control."""
        return [(CONTROL, arm) for arm in range(1, self.n_arms)]

    @property
    def pairs(self) -> list[Pair]:
        return list(combinations(range(self.n_arms), 2))

    @property
    def weights(self) -> Floats:
        return self.sampling.weights

    @property
    def follow_up(self) -> Floats:
        assert self.censored_times is not None
        return self.censored_times

    @property
    def recorded(self) -> Floats:
        """The outcome as it was read, in one column or two."""
        return self.y[:, None] if self.censored_times is None else self.censored_times

    def own(self, by_arm: Floats) -> Floats:
        """Each person's entry for the arm that they were in, if it is in view."""
        return by_arm[np.arange(len(self)), self.arm.clip(max=self.n_arms - 1)]

    def balancing_weights(self, chances: Floats) -> Floats:
        """Inverse probability weights, (people,), which make each arm resemble everyone.

        `chances` is (people, arms): the probability of being in each arm and having an outcome.
        """
        return self.weights * self.seen / self.own(chances)


def recode(arm: Ints, pair: Pair) -> Ints:
    """0 and 1 for a pair's arms, and 2 for any other."""
    return np.select([arm == code for code in pair], FIRST_PAIR, len(pair)).astype(np.int8)


def arm_title(names: Sequence[str], arm: int) -> str:
    """An arm's name for messages, such as "treated arm (dose = 2)"."""
    if len(names) < len(ARMS):
        return "study"
    return f"{ARMS[arm]} arm ({names[arm]})" if len(names) == len(ARMS) else f"arm {names[arm]}"


def against_control(by_arm: Floats) -> Floats:
    """Each arm's column less the control's, which becomes 0."""
    return by_arm - by_arm[:, :1]


def both_arms(treated: Floats) -> Floats:
    """The propensity of each arm, from that of the treated arm."""
    return np.column_stack([1 - treated, treated])


def difference(by_arm: Floats, pair: Pair = FIRST_PAIR) -> Floats:
    """The treated arm's column less the control arm's."""
    return by_arm[:, pair[TREATED]] - by_arm[:, pair[CONTROL]]


def even_propensity(n_people: int, n_arms: int) -> Floats:
    """Equal propensities, (people, arms), for where nothing says which arm is likelier."""
    return np.full((n_people, n_arms), 1 / n_arms)
