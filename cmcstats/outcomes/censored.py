"""A censored time, on two scales: the event by the horizon, and the time free of it.

The study's `y` is then a pseudo-outcome, which has the right mean but may be any number.
"""

import re
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, effective_size, weighted_mean
from cmcstats.censoring.kaplan_meier import ProductLimit
from cmcstats.data.naming import Names
from cmcstats.data.options import Options
from cmcstats.data.read.surv import Surv
from cmcstats.data.study import CENSORED, COMPETING, EVENT, TREATED, Study
from cmcstats.data.support import Support
from cmcstats.display.small_cells import is_masked
from cmcstats.errors import listing
from cmcstats.estimation.averages import Contrast
from cmcstats.estimation.estimates import UNKNOWN, Estimate
from cmcstats.links import IDENTITY
from cmcstats.outcomes.binary import Binary, padding, warn_of_few_events
from cmcstats.outcomes.horizon import HARDLY_ANY, check_horizon
from cmcstats.outcomes.limited import Gridded
from cmcstats.outcomes.outcome import Outcome

_UNIT = re.compile(r"(?:^|[ (_])(hours|days|weeks|months|years)\)?$", re.IGNORECASE)
_INDEPENDENT = "censoring that depends only on the covariates and the arm"
_TIME_LOST = (
    "With competing events, an effect on time is that on the time lost to the event of interest, "
    "with the sign reversed. Time after a competing event is not lost to it, so this is no gain "
    "in survival."
)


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
        event = names.level(surv.status.name, surv.levels[0])
        if surv.levels_of(COMPETING):
            event = f"{names(status.name)}: {surv.levels[0]}"
        censoring = " or ".join(surv.levels_of(CENSORED)) or "nobody"
        coding = f"{names(status.name)} = {surv.levels[0]} is the event; {censoring} is censored"
        if surv.levels[0] == "1" and not status.expression.is_column:
            coding = f"{names(status.name)} is the event; any other is censored"
        return cls(names(surv.time.name), event, coding, surv.levels_of(COMPETING), surv.horizon)

    @property
    def by_horizon(self) -> str:
        return f"by {self._horizon}"

    @property
    def _unit(self) -> str:
        """Of a time that is named for it, as "days" and "Follow-up (days)" are."""
        return match[1].lower() if (match := _UNIT.search(self.time)) else ""

    @property
    def _horizon(self) -> str:
        return f"{self.horizon:g} {self._unit}" if self._unit else f"{self.time} = {self.horizon:g}"

    def outcome(self, scale: str, arm_names: tuple[str, ...]) -> "Censored":
        if scale == "risk":
            name = f"{self.event} {self.by_horizon}"
            return Risk(name, arm_names, Support(0.0, 1.0, 1.0), endpoint=self)
        name = f"{self._unit or 'time'} free of {self.event} (up to {self.horizon:g})"
        return TimeFree(name, arm_names, Support(0.0, self.horizon), endpoint=self)

    def had(self, kind: int, follow_up: Floats) -> Mask:
        """Who left in that way, and so was not followed to the horizon without it."""
        time, kinds = follow_up.T
        return (kinds == kind) & (time < self.horizon if kind == CENSORED else time <= self.horizon)


@dataclass(frozen=True)
class Censored(Outcome):
    endpoint: Endpoint = field(kw_only=True)

    link = IDENTITY
    is_binary = False
    options_used: ClassVar[tuple[str, ...]] = ("adaptive",)

    def values(self, follow_up: Floats) -> Floats:
        """Each person's outcome on this scale, were they not censored."""
        raise NotImplementedError

    def check(self, study: Study) -> None:
        check_horizon(study, self.endpoint.horizon, self.arm_names)
        warn_of_few_events(study, self.events(study), self.arm_names)

    def fold_strata(self, study: Study) -> Ints:
        return 2 * study.arm + self.events(study)

    @property
    def crude_name(self) -> str:
        return "Aalen-Johansen" if self.endpoint.competing else "Kaplan-Meier"

    def is_estimable(self, study: Study) -> bool:
        """In each arm, someone must have reached the horizon or nearly all have had an event."""
        tables = [ProductLimit.of(study.follow_up[r], study.weights[r]) for r in study.arms]
        is_followed = all(
            table.times[-1] >= self.endpoint.horizon or table.event_free[-1] <= HARDLY_ANY
            for table in tables
        )
        return is_followed

    def facts(self, study: Study) -> dict[str, str]:
        facts = {"Outcome": self.name, "Status": self.endpoint.coding}
        if competing := self.endpoint.competing:
            facts["Competing"] = f"{listing(competing)}, after which the event cannot happen"
        return facts

    def has_masked_counts(self, study: Study) -> bool:
        return any(map(is_masked, np.bincount(self.fold_strata(study))))

    def settings(self, options: Options, n_calibrating: int) -> list[str]:
        settings = ["hazards on a grid"]
        return settings if options.adaptive else [*settings, "proportional in the covariates"]

    def calibration_sentence(self, options: Options) -> str:
        competing = ""
        if self.endpoint.competing:
            competing = (
                " Competing events had their own hazard, so risks are cumulative incidences."
                f" {_TIME_LOST}"
            )
        return (
            "We compared risks by the horizon, and restricted mean times up to it. "
            f"We assumed {_INDEPENDENT}. The learners and the averages used doubly robust "
            "pseudo-outcomes, from discrete-time hazard models of the event and of censoring."
            f"{competing} Each person's curves came from a hazard model of held-out predictions, "
            "were conformally recalibrated under censoring weights, and were joined across the "
            "arms by a Gaussian copula."
        )

    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        notes = super().summary_notes(causal, dependence, coverage)  # type: ignore[safe-super]
        return [*notes, _TIME_LOST] if self.endpoint.competing else notes

    @property
    def caution(self) -> str:
        if not self.endpoint.competing:
            return ""
        return (
            f"A competing event ({listing(self.endpoint.competing)}) also prevents this one, so "
            "fewer or later events need not be a benefit. Look at the competing events too."
        )

    def has_masked_follow_up(self, study: Study) -> bool:
        """Whether numbers at risk, or of known outcomes, would reveal a count that is masked."""
        had = [self.endpoint.had(kind, study.follow_up) for kind in (EVENT, COMPETING, CENSORED)]
        parts = [*had, ~np.any(had, axis=0)]
        return any(is_masked(part[rows].sum()) for part in parts for rows in study.arms)

    def events(self, study: Study) -> Mask:
        return self.endpoint.had(EVENT, study.follow_up)


@dataclass(frozen=True)
class Risk(Censored, Binary):
    words = replace(Binary.words, linked_effect="hazard ratio")

    def values(self, follow_up: Floats) -> Floats:
        return self.endpoint.had(EVENT, follow_up).astype(float)

    def extra_variance(self, study: Study, arm: int, weights: Floats, residuals: Floats) -> float:
        rows = study.arms[arm]
        risk = np.clip(weighted_mean(study.y[rows], weights[rows]), 0, 1)
        return padding(risk, effective_size(weights[rows]))


@dataclass(frozen=True)
class TimeFree(Censored, Gridded):
    words = replace(
        Gridded.words,
        effect="time difference",
        linked_effect="hazard ratio",
        estimate_header="time gained",
        baseline="expected time untreated",
    )

    def values(self, follow_up: Floats) -> Floats:
        return np.where(self.endpoint.had(EVENT, follow_up), follow_up[:, 0], self.endpoint.horizon)

    def shares_sentence(self, above: float, below: float) -> str:
        return (
            f"An estimated {above:.0%} of people would lose less time to the event with "
            f"{self.arm_names[TREATED]}, and {below:.0%} would lose more"
        )

    def extra_variance(self, study: Study, arm: int, weights: Floats, residuals: Floats) -> float:
        """That of adding an event at a random time, and a person with none."""
        rows = study.arms[arm]
        risk = weighted_mean(self.events(study)[rows], weights[rows])
        return padding(risk, effective_size(weights[rows])) * self.endpoint.horizon**2 / 3

    def log_risk_ratio(self, study: Study, contrast: Contrast) -> tuple[Estimate, str]:
        """The E-value holds for any ratio of means that cannot be negative."""
        note = " This one is for the ratio of time lost."
        difference = contrast.difference
        lost = np.array([self.endpoint.horizon - mean.value for mean in contrast.means])
        if lost.min() <= 0:
            return UNKNOWN, note
        variances = np.array([mean.std_err**2 for mean in contrast.means])
        covariance = (variances.sum() - difference.std_err**2) / 2
        variance = max(variances @ lost**-2 - 2 * covariance / lost.prod(), 0)
        return Estimate(np.log(lost[1] / lost[0]), variance**0.5, difference.df), note
