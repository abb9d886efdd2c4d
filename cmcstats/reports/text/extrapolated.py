"""The opening lines of a summary whose results rest partly on extrapolation."""

from cmcstats.display.small_cells import (
    Count,
    Text,
    phrase,
)
from cmcstats.fitting.cautions import are_many, has_poor_overlap
from cmcstats.fitting.fit import Analysis, Fit
from cmcstats.reports.kinds import presenter_for, units_of


def overlaps_poorly(fit: Analysis) -> bool:
    gaps = fit.nuisance.overlap.gaps(fit.cohort.feature_names)
    return has_poor_overlap(fit.lacks_counterparts, gaps)


def follow_up_caution(fit: Analysis) -> Text:
    """A sentence on follow-up that stops short, if it does."""
    rest = (
        f" of {len(fit.study)} people could hardly have been followed to the horizon, so their "
        "risks are extrapolated, assuming proportional hazards."
    )
    sentence = phrase("Short follow-up: ", Count(fit.unfollowed.sum()), rest)
    return sentence if are_many(fit.unfollowed) else ""


def cautions(fit: Analysis) -> list[Text]:
    """That, and one on poor overlap. Each is empty unless it applies."""
    rest = (
        f" of {len(fit.study)} people have few counterparts in one arm, so their effects are "
        "extrapolated."
    )
    on_overlap = phrase("Poor overlap: ", Count(fit.lacks_counterparts.sum()), rest)
    return [follow_up_caution(fit), on_overlap if overlaps_poorly(fit) else ""]


def overlap_answer(fit: Fit, alpha: float, among: str = "the arms overlap") -> str:
    """The average effect in the overlap population, in the units of the ATE's own sentence."""
    gap = units_of(fit).in_sentence(*fit.overlap_average.difference.with_ends(alpha), alpha)
    return f"Where {among} (ATO), the difference is {gap}."


def average_answer(fit: Fit, alpha: float) -> list[Text]:
    """The ATE in words, after any cautions and before the ATO that poor overlap calls for."""
    beside = [overlap_answer(fit, alpha)] if overlaps_poorly(fit) else []
    return [*cautions(fit), presenter_for(fit.outcome).answer(fit.averages["ATE"], alpha), *beside]
