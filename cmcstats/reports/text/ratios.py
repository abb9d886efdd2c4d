"""Odds ratios, hazard ratios and the number needed to treat, in words."""

from collections.abc import Sequence

import numpy as np

from cmcstats.data.study import TREATED
from cmcstats.display.wording import ci, joined, p_equals, ratio, rounded_people
from cmcstats.effects.variation import SIGNIFICANT
from cmcstats.fitting.censored_fit import CensoredFit
from cmcstats.fitting.fit import Fit
from cmcstats.reports.kinds import presenter_for


def has_conditional(fit: Fit) -> bool:
    """Whether there is a ratio among people who are alike, beside the marginal one."""
    return fit.outcome.events(fit.study) is not None and fit.study.x.shape[1] > 0


def ratios_note(fit: Fit, alpha: float) -> str:
    """The summary's sentences under the average effects."""
    if not fit.outcome.has_ratio or np.isnan(fit.relative.value):
        return ""
    name = presenter_for(fit.outcome).words.relative.capitalize()
    note = f"{name} {ratio(*fit.relative.exponentiated(alpha))}"
    if has_conditional(fit) and (cell := ratio(*fit.conditional.exponentiated(alpha))):
        note += f"; among people alike, {cell}"
    sentences = [f"{note}.", not_proportional([fit]), needed_sentence(fit, alpha)]
    return " ".join(filter(None, sentences))


def not_proportional(fits: Sequence[Fit], *, past: bool = False) -> str:
    """A sentence on those arms whose hazard ratio a test finds to change, if any."""
    tests = {
        fit.outcome.arm_names[TREATED]: p_equals(fit.proportional_pvalue)
        for fit in fits
        if isinstance(fit, CensoredFit) and fit.proportional_pvalue < SIGNIFICANT
    }
    if not tests:
        return ""
    which = joined([f"for {arm} " * (len(fits) > 1) + f"({test})" for arm, test in tests.items()])
    return f"The hazard ratio change{'d' if past else 's'} with time {which}, so it is an average."


def needed_to_treat(fit: Fit, alpha: float) -> tuple[str, str] | None:
    """A title, and the number with its interval. Only a clear difference in risk has one."""
    value, lower, upper = fit.averages["ATE"].difference.with_ends(alpha)
    if fit.outcome.has_intervals or not lower * upper > 0:
        return None
    # Rounded up, as is usual.
    needed, *ends = np.ceil(1 / np.abs([value, lower, upper]))
    fewest, most = map(rounded_people, np.sort(ends))
    title = f"Number needed to treat for one {'fewer' if value < 0 else 'more'} event"
    return title, f"{rounded_people(needed)} ({fewest} to {most})"


def needed_sentence(fit: Fit, alpha: float, *, past: bool = False) -> str:
    if (needed := needed_to_treat(fit, alpha)) is None:
        return ""
    title, cell = needed
    if not past:
        return f"{title}: {cell}."
    return f"The {title.lower()} was {cell.replace('(', f'({ci(alpha)} ')}."
