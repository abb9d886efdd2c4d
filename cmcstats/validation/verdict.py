"""What a validation shows, in words."""

import numpy as np

from cmcstats.display import wording
from cmcstats.display.wording import ci, joined, span
from cmcstats.estimation.estimates import Estimate
from cmcstats.outcomes.outcome import Outcome
from cmcstats.reports.kinds import presenter_for

# The effect's measures, as in `Judged.effect`.
Measures = dict[str, Estimate]


def headline(by_arm: list[Measures], alpha: float, *, is_external: bool) -> str:
    """In brief, on the predicted effects. A fault must stand out among all the tests made."""
    faults = [_differs(each["slope"], 1) for each in by_arm]
    faults += [_differs(each["gap"], 0) for each in by_arm if is_external]
    least = np.fmin.reduce(faults, initial=1.0)
    if least * np.count_nonzero(~np.isnan(faults)) < alpha:
        return "The predicted effects do not hold in these people."
    if least < alpha:
        return "The predicted effects may be off in these people."
    slopes = [each["slope"] for each in by_arm if not np.isnan(each["slope"].value)]
    n_real = sum(slope.pvalue < alpha for slope in slopes)
    if slopes and n_real == len(slopes):
        return "The predicted effects hold up in these people."
    if n_real:
        return "The predicted effects hold up for some arms. For the rest, too few people to tell."
    is_seen = is_external and all(each["observed"].pvalue < alpha for each in by_arm)
    if slopes:
        average = "The average effect holds up in these people. " * is_seen
        return f"{average}There are too few people to tell whether the model knows who gains more."
    if not is_external:
        return "The model gives everyone one effect, which its own people cannot test."
    if is_seen:
        return "The model gives everyone one effect, and that holds up in these people."
    return "The model gives everyone one effect. There are too few people to tell it from none."


def on_average(measures: Measures, outcome: Outcome, alpha: float) -> str:
    predicted, observed, gap = (measures[name] for name in ("predicted", "observed", "gap"))

    units = presenter_for(outcome).units(observed.std_err)

    def told(estimate: Estimate) -> tuple[str, str]:
        return units.amount(estimate.value), units.span(*estimate.interval(alpha))

    value, ends = told(observed)
    finding = "which fits that" if observed.pvalue < alpha else "which fits that, and no effect too"
    if gap.pvalue < alpha:
        finding = "a clear gap of {} ({})".format(*told(gap))
    return (
        f"On average it predicts a difference of {told(predicted)[0]}. We observe {value} "
        f"({ci(alpha)} {ends}), {finding}."
    )


def on_slope(slope: Estimate, alpha: float) -> str:
    if np.isnan(slope.value):
        return ""
    lower, upper = slope.interval(alpha)
    if upper < 0:
        finding = "those whom it says gain most, gain least"
    elif lower <= 0:
        finding = "too few people to tell whether those differences are real"
        if upper < 1:
            finding = "it overstates those differences, which may be only noise"
    elif upper < 1:
        finding = "those differences are real, but it overstates them"
    elif lower > 1:
        finding = "those differences are real, but it understates them"
    else:
        finding = "those differences are real, and may be as large as it says"
    return (
        f"Between people, the slope of observed on predicted effects is {slope.value:z.2f} "
        f"({ci(alpha)} {span(lower, upper, 1)}), where 1 is ideal: {finding}."
    )


def arms_faults(by_arm: list[Measures], outcome: Outcome, alpha: float) -> list[str]:
    """A sentence on any faults in the arms' predictions, and one on any in their intervals."""
    faults = []
    narrow = []
    for name, measures in zip(outcome.arm_names, by_arm, strict=True):
        level = measures.get("bias") or measures["observed_over_expected"]
        ideal = 0 if outcome.has_intervals else 1
        own = []
        if _differs(level, ideal) < alpha:
            is_high = (level.value > ideal) == outcome.has_intervals
            own.append("too high" if is_high else "too low")
        if _differs(measures["slope"], 1) < alpha:
            own.append("too extreme" if measures["slope"].value < 1 else "too alike")
        if own:
            faults.append(f"{' and '.join(own)} with {name}")
        if "coverage" in measures and measures["coverage"].interval(alpha)[1] < 1 - alpha:
            narrow.append(f"{measures['coverage'].value:.0%} with {name}")
    what = "outcomes" if outcome.has_intervals else "risks"
    sentences = [f"The predicted {what} themselves are {'; and '.join(faults)}."] * bool(faults)
    if narrow:
        sentences.append(f"The {wording.level(alpha)} intervals hold only {joined(narrow)}.")
    return sentences


def _differs(estimate: Estimate, ideal: float) -> float:
    """The p-value of a test that it is the `ideal`."""
    return Estimate(estimate.value - ideal, estimate.std_err, estimate.df).pvalue
