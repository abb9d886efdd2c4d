"""The opening lines of a summary whose results rest partly on extrapolation."""

from cmcstats.display.small_cells import (
    Count,
    Text,
    phrase,
)
from cmcstats.display.wording import ci, number, percent_span, span
from cmcstats.fitting.cautions import are_many, has_poor_overlap
from cmcstats.fitting.fit import Analysis, Fit
from cmcstats.reports.kinds import presenter_for


def overlaps_poorly(fit: Analysis) -> bool:
    gaps = fit.nuisance.overlap.gaps(fit.cohort.feature_names)
    return has_poor_overlap(fit.lacks_counterparts, gaps)


def cautions(fit: Analysis) -> list[Text]:
    """A sentence on follow-up that stops short, and one on poor overlap, where they apply."""
    n_people = len(fit.study)
    sentences = []
    if are_many(fit.unfollowed):
        rest = (
            f" of {n_people} people could hardly have been followed to the horizon, so their risks "
            "are extrapolated, assuming proportional hazards."
        )
        sentences.append(phrase("Short follow-up: ", Count(fit.unfollowed.sum()), rest))
    if overlaps_poorly(fit):
        rest = (
            f" of {n_people} people have few counterparts in one arm, so their effects are "
            "extrapolated."
        )
        sentences.append(phrase("Poor overlap: ", Count(fit.lacks_counterparts.sum()), rest))
    return sentences


def overlap_answer(fit: Fit, alpha: float, among: str = "the arms overlap") -> str:
    """The average effect in the overlap population, in the units of the ATE's own sentence."""
    gap = fit.overlap_average.difference
    if fit.outcome.has_intervals:
        scale = 10 * fit.averages["ATE"].difference.std_err
        value = number(gap.value, scale)
        ends = span(*gap.interval(alpha), scale)
    else:
        value = f"{100 * gap.value:z.1f} points"
        ends = percent_span(*gap.interval(alpha))
    return f"Where {among} (ATO), the difference is {value} ({ci(alpha)} {ends})."


def average_answer(fit: Fit, alpha: float) -> list[Text]:
    """The ATE in words, after any cautions and before the ATO that poor overlap calls for."""
    beside = [overlap_answer(fit, alpha)] if overlaps_poorly(fit) else []
    return [*cautions(fit), presenter_for(fit.outcome).answer(fit.averages["ATE"], alpha), *beside]
