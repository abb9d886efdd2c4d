"""A study as plain arrays: all that the statistics see."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.inputs.possible import Possible
from cmcstats.inputs.sampling import Sampling
from cmcstats.links import Link

ARMS = ("control", "treated")
CONTROL, TREATED = 0, 1
# What may end a person's follow-up.
CENSORED, EVENT, COMPETING = range(3)


class Family(ABC):
    """What the early stages need from a kind of outcome. `outcomes.Outcome` has the rest."""

    link: ClassVar[Link]
    # For the learners alone: whether to classify.
    is_binary: ClassVar[bool]
    possible: Possible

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
    """One row for each person in the fit. Anything by arm has a column for each.

    `arm` holds codes from 0. `x` and `modifiers` hold NaN where a value is to be imputed.
    A censored outcome has its times and kinds of end as the two columns of `censored_times`.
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

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Mask | Ints) -> "Study":
        names = "x", "y", "arm", "known_propensity", "modifiers", "censored_times"
        parts: dict[str, Any] = {n: v[rows] for n in names if (v := getattr(self, n)) is not None}
        return replace(self, sampling=self.sampling.take(rows), **parts)

    @cached_property
    def arms(self) -> list[Mask]:
        """Who is in each arm."""
        return [self.arm == arm for arm in range(self.n_arms)]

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
        """Each person's entry for the arm that they were in."""
        return by_arm[np.arange(len(self)), self.arm]

    def balancing_weights(self, propensity: Floats) -> Floats:
        """Weights under which each arm resembles the whole population."""
        return self.weights / self.own(propensity)


def both_arms(treated: Floats) -> Floats:
    """The propensity of each arm, from that of the treated arm."""
    return np.column_stack([1 - treated, treated])


def difference(by_arm: Floats) -> Floats:
    """The treated arm's column less the control arm's."""
    return by_arm[:, TREATED] - by_arm[:, CONTROL]


def even_propensity(means: Floats) -> Floats:
    """For where nothing says which arm is likelier."""
    return np.full(means.shape, 1 / means.shape[1])
