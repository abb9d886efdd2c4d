"""From a fit to all that its file holds."""

import platform
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import permutations
from typing import Any

from cmcstats.data.encoding.from_design import computed_of
from cmcstats.data.encoding.translation import UnknownStepError
from cmcstats.data.formula.expressions import Expression
from cmcstats.data.read.responses import Response
from cmcstats.data.read.surv import Surv
from cmcstats.display.small_cells import join, render
from cmcstats.errors import CMCError
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.heads.cells.tables import GridTables
from cmcstats.heads.system import ByRho
from cmcstats.learners.workers import Workers
from cmcstats.model.traversal import parts_within, rebuilt
from cmcstats.model.view import ModelView
from cmcstats.outcomes.outcome import Outcome
from cmcstats.reports.analyses.means import arm_means
from cmcstats.reports.disclosure import has_small_event_count
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.reports.paper.contents import PairAnalyses
from cmcstats.reports.text import settings
from cmcstats.reports.text.summary import held_out_checks
from cmcstats.rounding import FEWEST_TO_NAME
from cmcstats.sharing.card import ALPHA, RANDOMISED
from cmcstats.sharing.inputs import describe_inputs, fingerprint
from cmcstats.sharing.rare_levels import without_rare_levels
from cmcstats.sharing.saved import Card, Gap, Levels, SavedModel
from cmcstats.sharing.stand_in import refuse_wide_gap, with_stand_ins

_LIBRARIES = "cmcstats", "numpy", "scipy", "pandas", "scikit-learn"


@dataclass(frozen=True)
class Scale:
    """A `fit` on one scale, with the analyses of each other arm against the control."""

    fit: MonteCarloFit | JointFit
    pairs: list[PairAnalyses]


def export(scales: dict[str, Scale]) -> SavedModel:
    """The first of the `scales` is the one in use."""
    in_use = next(iter(scales))
    fit = scales[in_use].fit
    _refuse_what_cannot_leave(fit)
    views = {}
    gaps = []
    for name, scale in scales.items():
        views[name], own = _standalone(scale.fit)
        gaps += [own] if own else []
    gap = Gap(max(g.effect for g in gaps), max(g.means for g in gaps)) if gaps else None
    if gap is not None:
        refuse_wide_gap(gap, _learners(fit))
    inputs = describe_inputs(fit.cohort)
    card = Card(
        n_people=int(fit.nuisance.study.seen.sum()),
        facts=_facts(fit, views[in_use]),
        inputs=inputs,
        by_arm={name: _by_arm(scale) for name, scale in scales.items()},
        gap=gap,
        validations=[],
        updates=[],
        cohorts=[fingerprint(fit.study, fit.cohort.covariates, inputs)],
        versions={name: version(name) for name in _LIBRARIES}
        | {"Python": platform.python_version()},
    )
    return SavedModel(views, in_use, card)


def fill_tables(model: SavedModel, workers: Workers) -> None:
    """A file holds every table by `rho`. Writing it would otherwise compute them one by one."""
    for part in parts_within(model):
        if isinstance(part, ByRho):
            part.fill(workers)


def _refuse_what_cannot_leave(fit: MonteCarloFit | JointFit) -> None:
    if fit.options.is_split:
        raise CMCError(
            "folds='split' cannot be saved: its guarantee needs each person's own score, and a "
            "file holds none. Use the default folds."
        )
    try:
        fit.encoding_reader()
    except UnknownStepError as error:
        raise CMCError(
            f"The model cannot be saved, because {error}. A file holds no code, and only the usual "
            "operations. Compute that term as a column of the data, and fit again."
        ) from None
    for name, described in describe_inputs(fit.cohort).items():
        if isinstance(described, Levels) and not described.shares:
            raise CMCError(
                f"Every level of {name!r} has under {FEWEST_TO_NAME} people, so a file could name "
                "none, and could predict nobody. Merge them, or pass the column as groups=."
            )


def _standalone(fit: MonteCarloFit | JointFit) -> tuple[ModelView, Gap | None]:
    """The fit's model, with every pair of its arms and with no code, estimator or rare level."""
    view = fit.model
    if isinstance(fit, JointFit):
        pairs = permutations(range(fit.study.n_arms), 2)
        view = replace(view, comparisons={pair: fit.between(pair).comparison for pair in pairs})
    scores = fit.nuisance.scores
    noise_sd = float(scores.residuals[scores.study.seen].std())
    view, gap = with_stand_ins(view, fit.study.x, fit.marginal[1], noise_sd)
    return without_rare_levels(rebuilt(view, _for_new_people), fit.cohort), gap


def _for_new_people(part: Any) -> Any:
    match part:
        case Response(Expression() as expression):
            return replace(part, expression=computed_of(expression, part.dtypes))
        case Surv(Expression() as expression):
            return replace(part, expression=computed_of(expression, {}))
        case GridTables():
            return replace(part, by_fold=[])
        case Outcome():  # The head has its own grid, whose times are rounded.
            return replace(part, grid=None)
    return part


def _learners(fit: MonteCarloFit | JointFit) -> str:
    options = fit.options
    return f"{settings.base_learner(options.estimator)}; propensity {settings.propensity(options)}"


def _facts(fit: MonteCarloFit | JointFit, view: ModelView) -> dict[str, str]:
    cohort = fit.cohort
    kind = RANDOMISED if fit.options.trial else "not randomised"
    design = join("; ", [kind, *settings.design(cohort, fit.options)])
    of_outcome = presenter_for(view.outcome).facts(fit.study)
    facts = {name: fact for name, fact in of_outcome.items() if name != "Outcome"} | {
        "Design": render(design, masked=True),
        "Method": f"{fit.method}; rho = {view.rho:zg}",
        "Base learner": _learners(fit),
        "Modifiers": ", ".join(settings.modifier_names(cohort)),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _by_arm(scale: Scale) -> list[list[str]]:
    """A header and rows: each arm's size, its adjusted mean, and the held-out checks."""
    fit = scale.fit
    fits = [pair.fit for pair in scale.pairs]
    presenter = presenter_for(fit.outcome)
    means = arm_means(fit.scores, ALPHA)
    ends = means[["estimate", "ci_lower", "ci_upper"]].to_numpy()
    cells = [units_of(fit).mean_with_interval(*own) for own in ends]
    rows = [
        ["By arm", *fit.outcome.arm_names],
        ["People with an outcome", *map(str, fit.study.sizes)],
        [f"Adjusted {presenter.words.mean}", *cells],
    ]
    if any(map(has_small_event_count, fits)):
        return rows[:2]
    checks = [held_out_checks(p.fit, p.coverage(alpha=ALPHA), ALPHA) for p in scale.pairs]
    for first, *others in zip(*checks, strict=True):
        rows.append([*first, *(treated for _, _, treated in others)])
    return rows
