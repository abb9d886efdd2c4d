"""A censored time, on two scales: the event by the horizon, and the time free of it.

The study's `y` is then a pseudo-outcome, which has the right mean but may be any number.
"""

import re
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, effective_size, weighted_mean
from cmcstats.censoring.kaplan_meier import ProductLimit
from cmcstats.data.naming import Names
from cmcstats.data.read.labels import to_number
from cmcstats.data.read.surv import Surv
from cmcstats.data.study import CENSORED, COMPETING, EVENT, Study
from cmcstats.data.support import Support
from cmcstats.estimation.averages import Contrast
from cmcstats.estimation.estimates import UNKNOWN, Estimate
from cmcstats.links import IDENTITY
from cmcstats.outcomes.binary import Binary, padding, warn_of_few_events
from cmcstats.outcomes.horizon import HARDLY_ANY, check_horizon
from cmcstats.outcomes.limited import Gridded
from cmcstats.outcomes.outcome import Outcome

_UNIT = re.compile(r"(?:^|[ (_])(hours|days|weeks|months|years)\)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Endpoint:
    """What is studied, in the data's own words."""

    time: str
    event: str
    coding: str
    competing: tuple[str, ...]
    horizon: float

    @classmethod
    def of(cls, surv: Surv, names: Names) -> "Endpoint":
        status = surv.status
        event = names.event(surv.status.name, surv.levels[0])
        if surv.levels_of(COMPETING):
            event = _among_causes(names, status.name, surv.levels[0])
        censoring = " or ".join(surv.levels_of(CENSORED)) or "nobody"
        coding = f"{names(status.name)} = {surv.levels[0]} is the event; {censoring} is censored"
        if surv.levels[0] == "1" and not status.expression.is_column:
            coding = f"{names(status.name)} is the event; any other is censored"
        return cls(names(surv.time.name), event, coding, surv.levels_of(COMPETING), surv.horizon)

    @property
    def by_horizon(self) -> str:
        return f"by {self._horizon}"

    @property
    def unit(self) -> str:
        """The unit in the time's name, as in "days" or "Follow-up (days)". Otherwise empty."""
        return match[1].lower() if (match := _UNIT.search(self.time)) else ""

    @property
    def _horizon(self) -> str:
        return f"{self.horizon:g} {self.unit}" if self.unit else f"{self.time} = {self.horizon:g}"

    def outcome(self, scale: str, arm_names: tuple[str, ...]) -> "Censored":
        if scale == "risk":
            name = f"{self.event} {self.by_horizon}"
            return Risk(name, arm_names, Support(0.0, 1.0, 1.0), endpoint=self)
        name = f"{self.unit or 'time'} free of {self.event} (up to {self.horizon:g})"
        return TimeFree(name, arm_names, Support(0.0, self.horizon), endpoint=self)

    def had(self, kind: int, follow_up: Floats) -> Mask:
        """Whose follow-up ended by the horizon in that `kind` of exit.

        `follow_up` has a row for each person, with the time and the kind of exit.
        """
        time, kinds = follow_up.T
        return (kinds == kind) & (time < self.horizon if kind == CENSORED else time <= self.horizon)


def _among_causes(names: Names, status: str, level: str) -> str:
    """The event's name. A level in words names itself, and a code takes any label of the status."""
    if to_number(level) is None:
        return level
    return names.in_sentence(status) if status in names.labels else f"{names(status)}: {level}"


@dataclass(frozen=True)
class Censored(Outcome):
    endpoint: Endpoint = field(kw_only=True)

    link = IDENTITY
    is_binary = False
    has_events = True
    options_used: ClassVar[tuple[str, ...]] = ("adaptive",)

    def values(self, follow_up: Floats) -> Floats:
        """Each person's outcome on this scale, were they not censored."""
        raise NotImplementedError

    def check(self, study: Study) -> None:
        check_horizon(study, self.endpoint.horizon, self.arm_names)
        warn_of_few_events(study, self.events(study), self.arm_names)

    def fold_strata(self, study: Study) -> Ints:
        return 2 * study.arm + self.events(study)

    def is_estimable(self, study: Study) -> bool:
        """In each arm, someone must have reached the horizon or nearly all have had an event."""
        tables = [ProductLimit.of(study.follow_up[r], study.weights[r]) for r in study.arms]
        return all(
            table.times[-1] >= self.endpoint.horizon or table.event_free[-1] <= HARDLY_ANY
            for table in tables
        )

    def follow_up_counts(self, study: Study) -> list[int]:
        """Each arm's numbers with the event, with a competing one, censored, and with none."""
        had = [self.endpoint.had(kind, study.follow_up) for kind in (EVENT, COMPETING, CENSORED)]
        reached_horizon = ~np.any(had, axis=0)
        return [int(part[rows].sum()) for part in (*had, reached_horizon) for rows in study.arms]

    def events(self, study: Study) -> Mask:
        return self.endpoint.had(EVENT, study.follow_up)


@dataclass(frozen=True)
class Risk(Censored, Binary):
    def values(self, follow_up: Floats) -> Floats:
        return self.endpoint.had(EVENT, follow_up).astype(float)

    def extra_variance(self, study: Study, arm: int, weights: Floats, residuals: Floats) -> float:
        rows = study.arms[arm]
        risk = np.clip(weighted_mean(study.y[rows], weights[rows]), 0, 1)
        return padding(risk, effective_size(weights[rows]))


@dataclass(frozen=True)
class TimeFree(Censored, Gridded):
    def values(self, follow_up: Floats) -> Floats:
        return np.where(self.endpoint.had(EVENT, follow_up), follow_up[:, 0], self.endpoint.horizon)

    def extra_variance(self, study: Study, arm: int, weights: Floats, residuals: Floats) -> float:
        """The variance gained from one more event at a random time, and one person with none."""
        rows = study.arms[arm]
        risk = weighted_mean(self.events(study)[rows], weights[rows])
        return padding(risk, effective_size(weights[rows])) * self.endpoint.horizon**2 / 3

    def log_risk_ratio(self, study: Study, contrast: Contrast) -> Estimate:
        """The log ratio of time lost. The E-value holds for any means that cannot be negative."""
        difference = contrast.difference
        lost = np.array([self.endpoint.horizon - mean.value for mean in contrast.means])
        if lost.min() <= 0:
            return UNKNOWN
        variances = np.array([mean.std_err**2 for mean in contrast.means])
        covariance = (variances.sum() - difference.std_err**2) / 2
        variance = max(variances @ lost**-2 - 2 * covariance / lost.prod(), 0)
        return Estimate(np.log(lost[1] / lost[0]), variance**0.5, difference.df)
