"""An event that happens or does not. An effect is then -1, 0 or +1."""

from typing import ClassVar

from cmcstats.arrays import Floats, Ints, Mask, effective_size, weighted_mean
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import (
    ARMS,
    Study,
    arm_title,
)
from cmcstats.errors import SmallSampleWarning, counted, warn
from cmcstats.estimation.averages import Contrast, share_interval
from cmcstats.estimation.estimates import Estimate
from cmcstats.heads.system import Forecast
from cmcstats.links import LOGIT, Link
from cmcstats.outcomes.outcome import Outcome

# The usual rule of thumb for a normal approximation to a count.
_FEW_EVENTS = 10


class Binary(Outcome):
    link: ClassVar[Link] = LOGIT
    mean_limits = (1e-6, 1 - 1e-6)
    is_binary = True
    has_events = True
    always_checks_leak = True
    has_intervals = False

    def check(self, study: Study) -> None:
        warn_of_few_events(study, study.y > 0, self.arm_names)

    def fold_strata(self, study: Study) -> Ints:
        return 2 * study.arm + study.y.astype(int)

    def extra_variance(self, study: Study, arm: int, weights: Floats, residuals: Floats) -> float:
        rows = study.arms[arm]
        return padding(weighted_mean(study.y[rows], weights[rows]), effective_size(weights[rows]))

    def mean_interval(self, sampling: Sampling, y: Floats) -> tuple[float, float, float]:
        return share_interval(sampling, y)

    def log_risk_ratio(self, study: Study, contrast: Contrast) -> Estimate:
        return contrast.log_ratio

    def extra_columns(self, forecast: Forecast) -> dict[str, Floats]:
        return {f"risk_{name}": forecast.means[:, arm] for arm, name in enumerate(ARMS)}

    def events(self, study: Study) -> Mask | None:
        return study.y > 0


def warn_of_few_events(study: Study, happened: Mask, arm_names: tuple[str, ...]) -> None:
    for arm, rows in enumerate(study.arms):
        people = int(rows.sum())
        events = int(happened[rows].sum())
        if min(events, people - events) >= _FEW_EVENTS:
            continue
        few = f"{counted(events, 'event', 'events')} in {people} people"
        if events > people - events:
            few = f"{people - events} of its {people} people without the event"
        warn(
            f"The {arm_title(arm_names, arm)} has {few}. With fewer than {_FEW_EVENTS}, its risks "
            "and the confidence intervals are rough. Treat them as descriptive.",
            SmallSampleWarning,
        )


def padding(risk: float, size: float) -> float:
    """The variance that a risk gains from one more event and non-event (Agresti and Caffo)."""
    padded = (size * risk + 1) / (size + 2)
    return (padded * (1 - padded) - risk * (1 - risk)) / size
