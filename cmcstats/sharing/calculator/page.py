"""Fill the calculator's template with a model, its fields and its fixed sentences."""

from dataclasses import asdict, dataclass, replace
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any, cast

from jinja2 import Environment, StrictUndefined

from cmcstats.data.encoding.new_people import FAR_OUT
from cmcstats.display import figures
from cmcstats.display.wording import joined
from cmcstats.errors import CMCError, echo
from cmcstats.model.forecaster import Between, Forecaster
from cmcstats.model.view import ModelView
from cmcstats.outcomes.censored import Censored
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.kinds.event import risk_word
from cmcstats.reports.page import cautions
from cmcstats.reports.page.amounts import PRINTED_SDS, Amounts
from cmcstats.reports.page.frequencies import LEAST_COUNTS, TOTALS
from cmcstats.sharing import card
from cmcstats.sharing.parts import to_parts
from cmcstats.sharing.saved import Levels, Numbers, SavedModel

# In the order in which they use each other.
_SCRIPTS = "maths.js", "terms.js", "functions.js", "heads.js", "model.js", "words.js", "form.js"


@dataclass(frozen=True)
class Field:
    """An input: a choice among `options`, each a value and its text; or a number in a range."""

    name: str
    label: str
    may_be_unknown: bool
    options: list[tuple[str, str]]
    numbers: Numbers | None
    has_unnamed: bool = False


def checked_page(path: str | PathLike[str]) -> Path:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise CMCError(f"A calculator's name must end in .html, unlike {str(path)!r}.")
    return Path(path)


def write_calculator(model: SavedModel, path: Path, sign: int, title: str | None) -> None:
    if not isinstance(title, str | None):
        raise CMCError(f"title={echo(title)} must be text.")
    view = model.view
    presenter = presenter_for(view.outcome)
    pairs = [view.between(pair) for pair in view.against_control]
    measure = Amounts.measure if view.outcome.has_intervals else risk_word(sign)
    fields = [_field(model, name) for name in view.effect_design.dtypes]
    folder = files(__package__)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.from_string((folder / "page.html").read_text("utf-8")).render(
        title=title or f"Comparing {joined(view.outcome.arm_names[::-1])}",
        about=[card.history(model.card), card.validation(model.card)],
        fields=fields,
        heading=f"Among people like this one: the {measure} of {view.outcome.name}",
        preference=presenter.preference(sign),
        cautions=[cautions.likeness(view), presenter.caution, cautions.basis(pairs[0])],
        has_stand_in=model.card.gap is not None,
        version=model.card.versions["cmcstats"],
        model=_model(view, pairs),
        page=_page(view, pairs, fields, measure, sign),
        style=(folder / "page.css").read_text("utf-8"),
        script="\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS),
    )
    path.write_text(page, "utf-8")


def _field(model: SavedModel, name: str) -> Field:
    view = model.view
    described = model.card.inputs[name]
    may_be_unknown = view.reader.impute and name in view.effect_design.indicators
    if not isinstance(described, Levels):
        return Field(name, view.label(name), may_be_unknown, [], described)
    words = {}
    if name in view.case_mix.flags:
        words = {str(value): word for value, word in view.label.flag_words(name, (0, 1)).items()}
    options = [(level, words.get(level, level)) for level in described.shares]
    return Field(name, view.label(name), may_be_unknown, options, None, described.has_unnamed)


def _model(view: ModelView, pairs: list[ModelView]) -> dict[str, Any]:
    """What the script needs for an expected effect and its interval, as the file's own parts."""
    forecaster = view.of_effects
    codes = list(range(len(view.outcome.arm_names)))
    if isinstance(forecaster, Between):
        codes = list(forecaster.pair)
        forecaster = forecaster.forecaster
    uncertainties = [pair.comparison.uncertainty for pair in pairs]
    return {
        "encoder": to_parts(view.effect_design),
        "forecaster": to_parts(replace(cast(Forecaster, forecaster), spreads=None)),
        "caseMix": to_parts(view.case_mix),
        "uncertainties": list(map(to_parts, uncertainties)),
        "multiples": [each.multiple(cautions.ALPHA) for each in uncertainties],
        "codes": codes,
        "levels": list(map(str, view.levels)),
        "imputes": view.reader.impute,
    }


def _page(
    view: ModelView, pairs: list[ModelView], fields: list[Field], measure: str, sign: int
) -> dict[str, Any]:
    """What the script needs to word and draw a result."""
    outcome = view.outcome
    axes = None
    if isinstance(outcome, Censored):
        axes = [outcome.endpoint.time, f"Risk of {outcome.endpoint.event} (%)"]
    return {
        "ranges": [each.numbers and asdict(each.numbers) for each in fields],
        "farOut": FAR_OUT,
        "arms": outcome.arm_names,
        "colours": [figures.arm_line(arm)["color"] for arm in range(len(outcome.arm_names))],
        "isRisk": not outcome.has_intervals,
        "sign": sign,
        "totals": TOTALS,
        "leastCounts": LEAST_COUNTS.tolist(),
        "scale": PRINTED_SDS * pairs[0].comparison.outcome_sd,
        "directions": presenter_for(outcome).directions,
        "ifClear": [cautions.before_range(pair, measure, is_clear=True) for pair in pairs],
        "ifUnclear": [cautions.before_range(pair, measure, is_clear=False) for pair in pairs],
        "warnings": {cause: cautions.unusual_warning(why) for cause, why in cautions.UNLIKE.items()}
        | {"beyond": cautions.unusual_warning("nobody in the study had such a value")},
        "axes": axes,
    }
