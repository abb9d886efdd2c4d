"""The trend across arms that have an order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.data.read.labels import key, to_number
from cmcstats.data.read.numbers import constant_as_typed
from cmcstats.display.wording import p_equals
from cmcstats.errors import CMCError, is_number, listing
from cmcstats.estimation.estimates import Estimate
from cmcstats.fitting.montecarlo import JointFit
from cmcstats.reports.kinds import presenter_for


def in_order(fit: JointFit) -> list[int]:
    """The arms' codes by dose where they have an order, and else with the control first."""
    return fit.cohort.arm_order or list(range(fit.study.n_arms))


def trend(fit: JointFit, doses: Any = None) -> Estimate:
    """The slope of the arms' means on their doses, with each arm weighted by its share."""
    values = _read_doses(fit, doses)
    shares = fit.study.shares
    centred = values - shares @ values
    # The factors sum to 0, so they can weight the differences from the control.
    factors = (shares * centred / (shares @ centred**2))[1:]
    tests = fit.arm_tests
    slope = factors @ [each.value for each in tests.estimates]
    df = min(sum(each.df for each in tests.estimates) / 2, max(fit.study.sampling.df, 1))
    return Estimate(float(slope), float(factors @ tests.covariance @ factors) ** 0.5, df)


def on_trend(fit: JointFit, alpha: float) -> str:
    """A sentence, for arms in an ordered category. Plain numbers may be only codes."""
    if not fit.cohort.has_ordered_arms:
        return ""
    slope = trend(fit)
    units = presenter_for(fit.outcome).units(slope.std_err)
    size = units.in_sentence(*slope.with_ends(alpha), alpha)
    return f"Trend: {size} {per_what(fit)}, {p_equals(slope.pvalue)}."


def per_what(fit: JointFit, doses: Any = None) -> str:
    return "per arm" if doses is None and None in _numbers(fit) else "per unit"


def _numbers(fit: JointFit) -> list[float | None]:
    return list(map(to_number, fit.cohort.reader.treatment.levels[: fit.study.n_arms]))


def _read_doses(fit: JointFit, doses: Any) -> Floats:
    """One for each arm, by its code."""
    levels = fit.cohort.reader.treatment.typed_levels
    order = fit.cohort.arm_order
    example = f"as in doses={{{levels[0]!r}: 0, {levels[1]!r}: 10, ...}}"
    if doses is None:
        if order is None:
            raise CMCError(f"The arms {listing(levels, 10)} have no order. Give one, {example}.")
        numbers = _numbers(fit)
        return np.argsort(order).astype(float) if None in numbers else np.array(numbers)
    if hasattr(doses, "items"):
        given: Mapping = {key(constant_as_typed(level)): dose for level, dose in doses.items()}
        values = [given.get(key(level)) for level in levels] if len(given) == len(levels) else []
    elif order is None or None not in _numbers(fit):
        raise CMCError(f"A list could match these arms wrongly. Name each one's dose, {example}.")
    else:
        listed = list(np.ravel(np.array(doses, dtype=object)))
        values = [listed[k] for k in np.argsort(order)] if len(listed) == len(levels) else []
    if not (values and all(map(is_number, values)) and 0 < np.ptp(np.array(values)) < np.inf):
        raise CMCError(f"doses= needs a number for each of {listing(levels, 10)}, {example}.")
    return np.array(values, dtype=float)
