"""Parse `outcome ~ covariates | treatment`, and refuse what formulaic would misread in silence."""

import ast
from dataclasses import dataclass

import formulaic
import pandas as pd
from formulaic.parser.types import Term

from cmcstats.data.formula.aliases import FORM, Aliases, unreadable
from cmcstats.data.formula.expressions import Expression, gaps_in
from cmcstats.data.formula.limits import check_expansion
from cmcstats.data.options import Options
from cmcstats.data.read.frames import Frame
from cmcstats.errors import CMCError, listing


@dataclass(frozen=True)
class Covariates:
    """The terms of a right-hand side, and their factors by code.

    The user named the `interactions` among them as modifying the effect.
    """

    terms: list[Term]
    factors: dict[str, Expression]
    interactions: tuple[Term, ...] = ()

    @property
    def columns(self) -> dict[str, str]:
        """The alias of each column that the factors use, by name."""
        aliases = {}
        for factor in self.factors.values():
            aliases.update(factor.columns)
        return aliases

    def gaps(self, data: pd.DataFrame) -> pd.DataFrame:
        """For each column of `data`, the blanks that leave some factor with no value."""
        return gaps_in(self.factors.values(), data)

    def with_interactions(self, named: "Covariates") -> "Covariates":
        """A column's bare name means all of its own terms. Any other new term joins the rest."""
        interactions: list[Term] = []
        for term in named.terms:
            parts = named.parts(term)
            own = []
            if len(parts) == 1 and parts[0].is_column:
                own = [each for each in self.terms if self._columns_of(each) == {parts[0].name}]
            interactions += own or [term]
        added = [term for term in interactions if term not in self.terms]
        factors = dict(self.factors)
        for code in (each.expr for term in added for each in term.factors):
            if code in named.factors:
                factors.setdefault(code, named.factors[code])
        return Covariates([*self.terms, *added], factors, tuple(interactions))

    def parts(self, term: Term) -> list[Expression]:
        """A term's factors, without any plain number."""
        return [self.factors[each.expr] for each in term.factors if each.expr in self.factors]

    def _columns_of(self, term: Term) -> set[str]:
        return {name for part in self.parts(term) for name in part.columns}


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `labelled` covariates are categories, and `implied` ones came from a dot.

    An outcome that is a censored time has that and its status as `surv`.
    """

    text: str
    outcome: Expression
    covariates: Covariates
    treatment: Expression
    modifiers: Covariates | None
    labelled: frozenset[str]
    implied: frozenset[str]
    surv: tuple[Expression, Expression] | None

    @property
    def outcome_parts(self) -> list[Expression]:
        """The outcome, or its time and its status."""
        return list(self.surv or [self.outcome])

    @property
    def expressions(self) -> list[Expression]:
        chosen = [] if self.modifiers is None else self.modifiers.factors.values()
        return [
            *self.outcome_parts,
            self.treatment,
            *self.covariates.factors.values(),
            *chosen,
        ]


_Parts = tuple[Expression, Covariates, Expression]


def parse_formula(text: str, frame: Frame, options: Options, reserved: list[str]) -> Formula:
    """`reserved` columns are named by other options, so a dot leaves them out."""
    if not isinstance(text, str):
        raise CMCError(f"The formula must be text, not {type(text).__name__}. {FORM}")
    aliases = Aliases(frame)
    pieces = aliases.rewrite(text)
    operators = "".join(piece for piece in pieces if set(piece) <= set("~|+-"))
    shaped = len(pieces) >= 5 and pieces[1].startswith("~") and pieces[-2] == "|"
    if not shaped or operators.count("~") != 1 or operators.count("|") != 1:
        raise CMCError(f"The formula {text!r} has the wrong form. {FORM}")
    outcome = aliases.expression(pieces[0])
    treatment = aliases.expression(pieces[-1])
    excluded = {*outcome.columns, *treatment.columns, *reserved}
    others = [name for name in frame.columns if name not in excluded]
    covariates = _covariates(aliases, [pieces[1][1:], *pieces[2:-2]], others)
    return _assemble(aliases, text, (outcome, covariates, treatment), options)


def formula_from_columns(frame: Frame, options: Options) -> Formula:
    """The outcome is the first column, the treatment the last, and covariates lie between."""
    aliases = Aliases(frame)
    first, *between, last = frame.columns
    aliases.named.update(between)
    covariates = _covariates(aliases, ["1", "+", "."], between)
    outcome, treatment = (aliases.expression(aliases.of(name)) for name in (first, last))
    text = f"{first} ~ {' + '.join(between) or 1} | {last}"
    return _assemble(aliases, text, (outcome, covariates, treatment), options)


@dataclass(frozen=True)
class CleanColumns:
    """Columns that a model has read already. The `outcome` is one, or a time and a status."""

    outcome: list[str]
    numbers: list[str]
    categories: list[str]
    treatment: str
    confounders: str | None

    def __call__(self, frame: Frame, options: Options, reserved: list[str]) -> Formula:
        """A formula of them all, with any further terms in `confounders`."""
        aliases = Aliases(frame)
        of_outcome = [aliases.of(name) for name in self.outcome]
        outcome = f"I({of_outcome[0]})"
        if len(of_outcome) > 1:
            outcome = f"I(Surv(I({of_outcome[0]}), {of_outcome[1]}))"
        # I() and C() vouch for values that look like codes, since the model has checked them.
        terms = [f"I({aliases.of(name)})" for name in self.numbers]
        terms += [f"C({aliases.of(name)})" for name in self.categories]
        covariates = _covariates(aliases, [" + ".join(terms) or "1"], [])
        if self.confounders is not None:
            excluded = {*self.outcome, self.treatment, *reserved}
            others = [name for name in frame.columns if name not in excluded]
            more = _covariates(aliases, aliases.rewrite(self.confounders), others)
            terms_in_all = list(dict.fromkeys([*covariates.terms, *more.terms]))
            covariates = Covariates(terms_in_all, covariates.factors | more.factors)
        aliases.named.update(self.numbers, self.categories)
        treatment = aliases.expression(aliases.of(self.treatment))
        return _assemble(aliases, "", (aliases.expression(outcome), covariates, treatment), options)


def _covariates(aliases: Aliases, pieces: list[str], behind_dot: list[str]) -> Covariates:
    check_expansion([piece for piece in pieces if piece], len(behind_dot))
    text = " ".join(pieces)
    context = [aliases.of(name) for name in behind_dot]
    try:
        parsed = formulaic.Formula.from_spec(
            text, context={"__formulaic_variables_available__": context}
        )
    except Exception as error:  # Odd text can fail anywhere in the parser.
        raise unreadable(aliases.restore(text), aliases.restore(str(error))) from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise CMCError(
            f"{aliases.restore(text)!r} must be a right-hand side alone, such as 'age + sex'."
        )
    terms = [term for term in parsed if term.degree > 0]
    codes = [f.expr for term in terms for f in term.factors if f.eval_method.value != "literal"]
    return Covariates(terms, {code: aliases.expression(code) for code in codes})


def _surv_parts(aliases: Aliases, outcome: Expression) -> tuple[Expression, Expression] | None:
    match ast.parse(outcome.code, mode="eval").body:
        case ast.Call(ast.Name("I"), [ast.Call(ast.Name("Surv"), given, keywords)]):
            named = {keyword.arg: keyword.value for keyword in keywords}
        case _:
            return None
    if len(given) > 2 or named.keys() & {"time2", "start", "stop"}:
        raise CMCError(
            f"{outcome.name} has a start and a stop time, which are not supported: neither late "
            "entry nor several rows for a person. If everyone is followed from the start of "
            "treatment, give each one row, and write Surv(stop - start, status)."
        )
    parts = [*given, *(named.pop(n) for n in ("time", "event", "status") if n in named)]
    if len(parts) != 2 or named:
        raise CMCError(f"{outcome.name} should be Surv(time, status), with nothing else.")
    codes = [ast.unparse(p) if isinstance(p, ast.Name) else f"I({ast.unparse(p)})" for p in parts]
    time, status = map(aliases.expression, codes)
    return time, status


def _assemble(aliases: Aliases, text: str, parts: _Parts, options: Options) -> Formula:
    outcome, covariates, treatment = parts
    used = list(covariates.columns)
    # Only the first column counts, so that I(after - before) may be adjusted for the baseline.
    surv = _surv_parts(aliases, outcome)
    firsts = [next(iter(part.columns)) for part in surv or [outcome]]
    shared = [name for name in firsts if name in used]
    shared += [name for name in treatment.columns if name in used or name in outcome.columns]
    if shared:
        raise CMCError(
            f"{listing(shared)} is in two parts of the formula. The outcome and the treatment "
            f"are no covariates, and the effect may vary without an interaction. {FORM}"
        )
    chosen = None
    if options.modifiers is not None:
        chosen = _among(aliases, "modifiers", options.modifiers, used, "covariates")
    if options.interactions is not None:
        _check_interactions(aliases, options.interactions, used, treatment)
        named = _among(aliases, "interactions", options.interactions, used, "covariates")
        covariates = covariates.with_interactions(named)
        if chosen is not None:
            named = _among(
                aliases, "interactions", options.interactions, list(chosen.columns), "modifiers"
            )
            chosen = chosen.with_interactions(named)
    factors = [*covariates.factors.values(), *(chosen.factors.values() if chosen else ())]
    labelled = frozenset(name for factor in factors for name in factor.labelled)
    implied = frozenset(used) - aliases.named
    return Formula(text, outcome, covariates, treatment, chosen, labelled, implied, surv)


def _check_interactions(
    aliases: Aliases, text: str, used: list[str], treatment: Expression
) -> None:
    named = _covariates(aliases, aliases.rewrite(text), used)
    if not named.terms or named.columns.keys() & treatment.columns.keys():
        raise CMCError(
            f"interactions={text!r} should name covariates alone, such as 'age + sex'. Each is "
            "then crossed with the treatment for you."
        )


def _among(aliases: Aliases, option: str, text: str, allowed: list[str], where: str) -> Covariates:
    """The terms of an option that may use only the `allowed` columns."""
    terms = _covariates(aliases, aliases.rewrite(text), allowed)
    if extra := [name for name in terms.columns if name not in allowed]:
        raise CMCError(f"{option}= uses {listing(extra)}. Add it to the {where} too.")
    return terms
