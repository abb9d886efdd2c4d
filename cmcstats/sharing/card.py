"""The model's card: what it predicts and from what, the study behind it, and its checks."""

from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import number, pvalue
from cmcstats.model.view import ModelView
from cmcstats.reports.kinds import presenter_for
from cmcstats.sharing.saved import Card, Levels, Numbers, SavedModel

RANDOMISED = "randomised trial"
ALPHA = 0.05
_MOST_LEVELS = 12


def card_summary(model: SavedModel) -> Summary:
    view = model.view
    card = model.card
    facts = {
        "Outcome": view.outcome.name,
        "Contrast": presenter_for(view.outcome).contrast,
        **card.facts,
        "Versions": ", ".join(f"{name} {each}" for name, each in card.versions.items()),
    }
    inputs = [(_input_name(view, name), _values(each)) for name, each in card.inputs.items()]
    header, *rows = card.by_arm[model.scale]
    tables = [
        Table("", [], list(facts.items())),
        Table("Inputs in the study, with rounded ranges", [], inputs),
        _main_result(view, is_updated=bool(card.updates)),
        Table("In the first study" * bool(card.updates), header, rows),
    ]
    lead = [f"{history(card)} {validation(card)}"]
    of_update = "The average effect is the last site's. The inputs are the first study's."
    notes = [
        of_update if card.updates else "",
        stand_in(card),
        "The file holds no person's row. It is a research tool.",
    ]
    return Summary("Model card", tables, notes, lead)


def origin_sentence(n_people: int, *, is_trial: bool) -> str:
    kind = "a randomised trial" if is_trial else "an observational study"
    return f"This model comes from {kind} of {n_people:,} people."


def history(card: Card) -> str:
    """Where the model came from, and any updates."""
    is_trial = card.facts["Design"].startswith(RANDOMISED)
    return " ".join([origin_sentence(card.n_people, is_trial=is_trial), *card.updates])


def validation(card: Card) -> str:
    return " ".join(card.validations) or "It has not been validated elsewhere."


def stand_in(card: Card) -> str:
    if card.gap is None:
        return ""
    return (
        "A stand-in takes the place of the estimator that was fitted. For drawn people, their "
        f"expected effects differ by {card.gap.effect:.2f} standard errors, and their expected "
        f"outcomes by {card.gap.means:.2f} of the outcomes' spread about them (root mean squares). "
        "Intervals allow for the first. The held-out checks are the estimator's."
    )


def _input_name(view: ModelView, name: str) -> str:
    printed = view.label(name)
    return name if printed == name else f"{name} ({printed})"


def _values(described: Numbers | Levels) -> str:
    if isinstance(described, Numbers):
        mean, sd = (number(value, described.sd * 10) for value in (described.mean, described.sd))
        return f"{described.low:.12g} to {described.high:.12g}; mean {mean}, SD {sd}"
    parts = [
        f"{level} ({share:.0%})" if share else f"{level} (under 1%)"
        for level, share in described.shares.items()
    ]
    if len(parts) > _MOST_LEVELS:
        parts[_MOST_LEVELS:] = [f"and {len(parts) - _MOST_LEVELS} more"]
    return ", ".join(parts) + "; others were too rare to name" * described.has_unnamed


def _main_result(view: ModelView, *, is_updated: bool) -> Table:
    presenter = presenter_for(view.outcome)
    rows = []
    for control, treated in view.against_control:
        comparison = view.comparisons[control, treated]
        average = comparison.average
        estimate = presenter.units(average.std_err).effect(*average.with_ends(ALPHA))
        varies = "" if is_updated else pvalue(comparison.variation.pvalue)
        rows.append((view.outcome.arm_names[treated], estimate, pvalue(average.pvalue), varies))
    header = [
        "",
        presenter.words.estimate_header,
        "P",
        f"P, {presenter.words.linked_effect} varies",
    ]
    control_name = view.outcome.arm_names[0]
    return Table(f"Average effect against {control_name}, with its 95% interval", header, rows)
