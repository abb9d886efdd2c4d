"""Which of a study's counts are small, so that other figures could give them away."""

import numpy as np

from cmcstats.data.study import Study
from cmcstats.display.small_cells import (
    is_small,
)
from cmcstats.fitting.fit import Analysis
from cmcstats.outcomes.censored import Censored


def has_small_event_count(fit: Analysis) -> bool:
    """Whether an arm has a small number with the event, or without. Crude risks would reveal it."""
    study = fit.study.observed
    events = fit.outcome.events(study)
    if events is None:
        return False
    by_arm_and_event = np.bincount(2 * study.arm + events)
    return any(map(is_small, by_arm_and_event))


def has_small_exit_count(fit: Analysis) -> bool:
    """Whether a small number ended follow-up in some way. The numbers at risk would reveal it."""
    outcome = fit.outcome
    if not isinstance(outcome, Censored):
        return False
    return any(map(is_small, outcome.follow_up_counts(fit.study.observed)))


def has_small_loss(study: Study) -> bool:
    """Whether an arm has a small number with no outcome. The number with one would reveal it."""
    return any(map(is_small, study.n_lost))
