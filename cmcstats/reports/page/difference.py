"""A person's expected difference, as their page tells it."""

from dataclasses import dataclass

import numpy as np

from cmcstats.data.support import Support


@dataclass(frozen=True)
class Difference:
    """The `estimate`, with as much of its interval as is possible beside the control's mean."""

    estimate: float
    lower: float
    upper: float

    @classmethod
    def of(
        cls, estimate: float, lower: float, upper: float, control: float, support: Support
    ) -> "Difference":
        """A reader takes the `control` as known, so the range may not prevent more than it."""
        least = min(support.low - control, estimate)
        most = max(support.high - control, estimate)
        return cls(estimate, max(lower, least), min(upper, most))

    @property
    def is_clear(self) -> bool:
        return self.lower * self.upper > 0

    @property
    def number_needed(self) -> list[float]:
        """To treat, for a clear difference in risk: the estimate, the fewest and the most."""
        return [1 / abs(self.estimate), *np.sort(1 / np.abs([self.lower, self.upper]))]
