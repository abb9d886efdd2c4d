"""Each arm's mean: one baseline, a shared effect and its variation, on the scale of a link."""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, Mask, normalised
from cmcstats.data.study import against_control
from cmcstats.heads.system import Forecast
from cmcstats.links import Link
from cmcstats.nuisance.scores.doubly_robust import Centres
from cmcstats.regressions.cell_model import IndexColumns


@dataclass(frozen=True)
class Location:
    """The head of a measurement or an event. Its arrays have an entry for each arm.

    The baseline index mixes the arms' models by their `shares`. The other indices are those
    models' differences, with which each person's baseline leans on the arm that says most about
    them. That goes by its share of such people, times the `information` in each of its outcomes.
    """

    link: Link
    shares: Floats
    information: Floats
    intercepts: Floats

    @classmethod
    def centred(cls, link: Link, shares: Floats, indices: Floats, centres: Centres) -> "Location":
        """The head that gives these people each arm's mean."""
        # An arm with no events counts as having half of one.
        information = link.slope(centres.means).clip(0.5 / np.array(centres.sizes))
        head = cls(link, shares, information, np.zeros(len(shares)))
        by_arm = zip(centres.means, head._linked(indices).T, centres.sizes, strict=True)
        intercepts = [link.shift_to(mean, own, centres.weights, size) for mean, own, size in by_arm]
        return replace(head, intercepts=np.array(intercepts))

    def forecast(self, indices: Floats, propensity: Floats, unsupported: Mask | None) -> Forecast:
        means = self.link.inverse(self._linked(indices))
        effects = against_control(means)
        if self.link.is_linear:
            # One effect for everyone is exactly that: rounding must not seem to rank people.
            variation = IndexColumns.of(indices, len(self.shares)).variation
            effects[:, 1:] = variation + self.intercepts[1:] - self.intercepts[0]
        return Forecast(means, np.ones_like(means), effects, propensity, unsupported)

    def _linked(self, indices: Floats) -> Floats:
        """People x arms."""
        columns = IndexColumns.of(indices, len(self.shares))
        propensity = np.column_stack([1 - columns.propensity.sum(axis=1), columns.propensity])
        informing = normalised(propensity * self.information)[:, 1:]
        leaning = (informing - self.shares[1:]) * columns.others
        # An arm with less data near a person takes more of their variation.
        taken = informing * columns.variation
        control = columns.baseline + (leaning - taken).sum(axis=1, keepdims=True)
        return np.hstack([control, control + columns.variation]) + self.intercepts
