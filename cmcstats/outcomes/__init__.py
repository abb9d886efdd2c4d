"""The facts and statistics of each kind of outcome. Its words are in `reports.kinds`."""

from cmcstats.arrays import Floats
from cmcstats.data.naming import Names
from cmcstats.data.options import Options
from cmcstats.data.read.responses import Response
from cmcstats.data.read.surv import Surv
from cmcstats.data.study import ARMS
from cmcstats.data.support import Support
from cmcstats.errors import CMCError
from cmcstats.outcomes.binary import Binary
from cmcstats.outcomes.censored import Endpoint
from cmcstats.outcomes.continuous import Continuous
from cmcstats.outcomes.limited import Limited, Ordered
from cmcstats.outcomes.outcome import Outcome


def kind_of(
    outcome: Response | Surv,
    treatment: Response,
    y: Floats,
    options: Options,
    names: Names,
    *,
    as_published: bool = False,
) -> Outcome:
    """The outcome, as the class for its kind.

    The split and the methods `as_published` infer no limits for their predictions.
    """
    name = names.in_sentence(outcome.name)
    limits = options.limits
    arm_names = names.arms(treatment.name, treatment.levels, treatment.n_coded) or ("",)
    if len(arm_names) > len(ARMS) and (as_published or options.is_split):
        raise CMCError(
            "The papers' algorithms, folds='split' among them, compare two arms. Pick two with "
            "treated= and control=, or use cmc() with its default folds."
        )
    if isinstance(outcome, Surv):
        _refuse_for_censored(options, as_published=as_published)
        return Endpoint.of(outcome, names).outcome(options.scale or "risk", arm_names)
    if outcome.levels and limits is not None:
        raise CMCError(f"limits= is for numbers, but the levels of {name!r} set its own. Omit it.")
    if outcome.is_ordered:
        if options.is_split:
            raise CMCError(
                f"folds='split' is the paper's algorithm for numbers, but {name!r} has ordered "
                "categories. Use the default folds, or score them yourself."
            )
        return Ordered(
            name, arm_names, Support(1.0, len(outcome.levels), 1.0), levels=outcome.levels
        )
    if outcome.levels:
        event = outcome.levels[1]
        return Binary(names.event(outcome.name, event), arm_names, Support(0.0, 1.0, 1.0))
    kind = Continuous if options.is_split or as_published else Limited
    return kind(name, arm_names, Support.inferred(y, limits), limits)


def _refuse_for_censored(options: Options, *, as_published: bool) -> None:
    if as_published or options.is_split:
        raise CMCError(
            "The papers' algorithms, folds='split' among them, need every outcome to be known. For "
            "a censored time, use cmc() with its default folds."
        )
    if options.limits is not None:
        raise CMCError("limits= is for numbers. A censored time runs from 0 to horizon=. Omit it.")
