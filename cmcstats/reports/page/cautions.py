"""The sentences on a page that hold no figure of the person's. A calculator has them too."""

from cmcstats.display.wording import joined
from cmcstats.model.view import ModelView

# The difference's range is a 95% interval.
ALPHA = 0.05
# Why a person may be unlike those studied, beside having a value that nobody had.
UNLIKE = {
    "unfollowed": "hardly anyone like them was followed for so long",
    "unsupported": "hardly anyone like them was seen under one of the options",
    "outlying": "nobody in the study had such a mix of values",
}


def unusual_warning(why: str) -> str:
    return (
        f"Take care: this person is unlike those studied, as {why}. The figures are a guess, and "
        "may be further off than their range says."
    )


def likeness(model: ModelView) -> str:
    """With modifiers, a caution on what "like this one" means. Otherwise empty."""
    modifiers = model.reader.modifiers
    if modifiers is None:
        return ""
    used = joined([model.label(name) for name in modifiers.dtypes])
    return (
        f'"Like this one" here means alike in {used} alone. This person\'s own outlook may be much '
        "better or worse, for other reasons."
    )


def before_range(model: ModelView, measure: str, *, is_clear: bool) -> str:
    """The words that lead up to the difference's range. The whole study may be the clearer."""
    room = "leaves room for anything from"
    if is_clear:
        return f"The study {room}"
    lower, upper = model.comparison.average.interval(ALPHA)
    if lower <= 0 <= upper:
        return f"The study shows no clear difference, for such people or over everyone. It {room}"
    side = "higher" if lower > 0 else "lower"
    _, treated = model.outcome.arm_names
    return (
        f"Over everyone in the study, the {measure} is clearly {side} with {treated}. For people "
        f"just like this one the study is less sure, and {room}"
    )


def basis(model: ModelView) -> str:
    """What kind of study the figures come from, and how far they are this person's own."""
    variation = model.comparison.variation
    sentences = ["These are averages: nobody can say what will happen to one person."]
    if not variation.found and not variation.calibrated:
        sentences.append("The study could not show who responds more, so trust its average more.")
    if not model.is_trial:
        sentences.append(
            "The study was not randomised, so the difference may partly reflect who had each "
            "option, and not the option itself."
        )
    return " ".join(sentences)
