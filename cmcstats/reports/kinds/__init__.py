"""Each kind of outcome's words, tables and plots. Reports ask `presenter_for` for them."""

from cmcstats.display.wording import Units
from cmcstats.fitting.fit import Analysis
from cmcstats.outcomes.binary import Binary
from cmcstats.outcomes.censored import Risk, TimeFree
from cmcstats.outcomes.continuous import Continuous
from cmcstats.outcomes.limited import Gridded, Ordered
from cmcstats.outcomes.outcome import Outcome
from cmcstats.reports.kinds.base import Presenter
from cmcstats.reports.kinds.censored import RiskPresenter, TimeFreePresenter
from cmcstats.reports.kinds.event import EventPresenter
from cmcstats.reports.kinds.measurement import GridPresenter, MeasurementPresenter, OrderedPresenter

PRESENTERS: dict[type, type[Presenter]] = {
    Binary: EventPresenter,
    Continuous: MeasurementPresenter,
    Gridded: GridPresenter,
    Ordered: OrderedPresenter,
    Risk: RiskPresenter,
    TimeFree: TimeFreePresenter,
}


def presenter_for(outcome: Outcome) -> Presenter:
    """The presenter for the outcome's class, or for the nearest parent class that has one."""
    kind = next(kind for kind in type(outcome).__mro__ if kind in PRESENTERS)
    return PRESENTERS[kind](outcome)


def units_of(fit: Analysis) -> Units:
    """How a fit's means and effects are written, wherever they are printed."""
    return presenter_for(fit.outcome).units(fit.effect_std_err)
