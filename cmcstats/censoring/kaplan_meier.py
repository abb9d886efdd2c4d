"""Unadjusted estimates from censored times, with each person's influence on them."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints
from cmcstats.data.study import CENSORED, EVENT


@dataclass(frozen=True)
class ProductLimit:
    """At each distinct time: the weight of those at risk, and of those who left in each way.

    `places` are the people's own times among them. At a tie, events come before censoring.
    """

    times: Floats
    places: Ints
    kinds: Ints
    at_risk: Floats
    events: Floats
    censored: Floats
    leaving: Floats

    @classmethod
    def of(cls, follow_up: Floats, weights: Floats) -> "ProductLimit":
        times, places = np.unique(follow_up[:, 0], return_inverse=True)
        kinds = follow_up[:, 1]
        events, censored, leaving = (
            np.bincount(places, weights * rows).astype(float)
            for rows in (kinds == EVENT, kinds == CENSORED, 1)
        )
        return cls(times, places, kinds.astype(int), _from_each(leaving), events, censored, leaving)

    @property
    def uncensored(self) -> Floats:
        """The chance of no censoring before each time, and after the last."""
        exposed = self.at_risk - self.leaving + self.censored
        return np.r_[1, (1 - self.censored / exposed.clip(1e-300)).clip(0).cumprod()]

    @property
    def event_free(self) -> Floats:
        """The chance of no event of any kind, by each time."""
        return (1 - (self.leaving - self.censored) / self.at_risk).cumprod()

    @property
    def median_follow_up(self) -> float:
        """By reverse Kaplan-Meier. It is infinite if most would never be censored."""
        return float(np.r_[self.times, np.inf][(self.uncensored[1:] > 0.5 + 1e-12).sum()])

    def pseudo_values(self, values: Floats) -> Floats:
        """For each person, of an outcome that has these `values` at an event, and otherwise 0.

        Their mean is Aalen and Johansen's estimate, and their variance gives Greenwood's.
        """
        inverse = 1 / self.uncensored.clip(1e-300)
        places = self.places
        gains = self.events * values * inverse[:-1]
        # The mean outcome of those who outlast each time.
        outlasting = np.r_[self.at_risk[1:], np.inf] * inverse[1:].clip(max=1e150)
        later = np.r_[_from_each(gains)[1:], 0] / outlasting
        expected = np.r_[0, (np.diff(inverse) * later).cumsum()]
        is_censored = self.kinds == CENSORED
        own = (self.kinds == EVENT) * (values * inverse[:-1])[places]
        return own + is_censored * (later * inverse[1:])[places] - expected[places + is_censored]


def _from_each(values: Floats) -> Floats:
    return values[::-1].cumsum()[::-1]
