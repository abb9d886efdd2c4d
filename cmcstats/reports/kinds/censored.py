"""How a censored time is written up, on each of its two scales."""

from dataclasses import replace

from cmcstats.data.options import Options
from cmcstats.data.study import Study
from cmcstats.errors import listing
from cmcstats.outcomes.censored import Censored, TimeFree
from cmcstats.reports.kinds.base import Presenter
from cmcstats.reports.kinds.event import EventPresenter
from cmcstats.reports.kinds.measurement import GridPresenter

_TIME_LOST = (
    "With competing events, an effect on time is that on the time lost to the event of interest, "
    "with the sign reversed. Time after a competing event is not lost to it, so this is no gain "
    "in survival."
)


class CensoredPresenter(Presenter):
    """What both scales say. The rest is an event's, or that of a number with limits."""

    outcome: Censored

    @property
    def crude_name(self) -> str:
        return "Aalen-Johansen" if self.outcome.endpoint.competing else "Kaplan-Meier"

    @property
    def subject(self) -> str:
        return self.outcome.endpoint.event

    def facts(self, study: Study) -> dict[str, str]:
        facts = {"Outcome": self.outcome.name, "Status": self.outcome.endpoint.coding}
        if competing := self.outcome.endpoint.competing:
            facts["Competing"] = f"{listing(competing)}, after which the event cannot happen"
        return facts

    def calibration_sentence(self, options: Options) -> str:
        on_competing = f" {_TIME_LOST}" if self.outcome.endpoint.competing else ""
        return (
            "Each person's curves came from a discrete-time hazard model of held-out predictions, "
            "were conformally recalibrated under censoring weights, and were joined across the "
            f"arms by a Gaussian copula.{on_competing}"
        )

    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        notes = super().summary_notes(causal, dependence, coverage)  # type: ignore[safe-super]
        return [*notes, _TIME_LOST] if self.outcome.endpoint.competing else notes

    @property
    def caution(self) -> str:
        competing = self.outcome.endpoint.competing
        if not competing:
            return ""
        return (
            f"A competing event ({listing(competing)}) also prevents this one, so "
            "fewer or later events need not be a benefit."
        )


class RiskPresenter(CensoredPresenter, EventPresenter):
    words = replace(EventPresenter.words, linked_effect="hazard ratio", relative="hazard ratio")

    @property
    def difference_title(self) -> str:
        return f"risk difference {self.outcome.endpoint.by_horizon}, points"


class TimeFreePresenter(CensoredPresenter, GridPresenter):
    outcome: TimeFree

    e_value_caveat = " This is for the ratio of time lost."
    words = replace(
        GridPresenter.words,
        effect="time difference",
        linked_effect="hazard ratio",
        relative="hazard ratio",
        estimate_header="time gained",
        baseline="expected event-free time with {}",
    )

    @property
    def difference_title(self) -> str:
        unit = self.outcome.endpoint.unit
        return "difference in restricted mean time" + f", {unit}" * bool(unit)

    def ratio_sides(self, sign: int | None) -> tuple[str, str]:
        """A lower hazard gives a longer time."""
        control, treated = self.outcome.arm_names
        if sign is None:
            return f"Lower hazard with {treated}", f"Lower hazard with {control}"
        return self.sides(-sign)

    @property
    def directions(self) -> tuple[str, str]:
        unit = self.outcome.endpoint.unit
        return f"{unit} shorter".strip(), f"{unit} longer".strip()

    def preference(self, sign: int) -> str:
        event = self.outcome.endpoint.event
        if sign > 0:
            return f"More time free of {event} counts as better."
        return f"Less time free of {event} counts as better: the sooner {event} comes, the better."
