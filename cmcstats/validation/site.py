"""Another cohort: read as the model's own was, with nuisance models fitted in it."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Mask
from cmcstats.data import prepare
from cmcstats.data.checks.sufficiency import possible_folds
from cmcstats.data.cohort import Cohort
from cmcstats.data.encoding.new_people import encode_new, read_typed
from cmcstats.data.formula.parsing import CleanColumns
from cmcstats.data.options import Options
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.reader import NewData
from cmcstats.data.read.subset import read_subset
from cmcstats.data.read.surv import Surv
from cmcstats.data.study import ARMS, CENSORED, CONTROL, EVENT, TREATED
from cmcstats.errors import CMCError, CMCWarning, echo, listing
from cmcstats.fitting.censored import CensoredNuisance
from cmcstats.fitting.driver import fit_nuisance
from cmcstats.fitting.fit import Analysis
from cmcstats.learners.workers import start_workers
from cmcstats.model.view import ModelView
from cmcstats.nuisance.models import fit_repeat
from cmcstats.outcomes import kind_of
from cmcstats.outcomes.censored import Censored
from cmcstats.outcomes.horizon import ShortFollowUpError
from cmcstats.outcomes.limited import Limited
from cmcstats.outcomes.outcome import Outcome
from cmcstats.sharing.inputs import fingerprint
from cmcstats.sharing.saved import ONLY_SCALE, Levels, Numbers
from cmcstats.validation import likeness

_DESIGN = "trial", "propensity", "groups", "weights", "strata", "subset", "missing", "random_state"
_OF_RUNNING = "repeats", "n_jobs", "progress"
_KINDS = np.array(["censored", "event", "competing", None])


@dataclass(frozen=True)
class _CensoredAnalysis(Analysis):
    weights_for_censoring: Floats

    @property
    def censoring_weights(self) -> Floats:
        return self.weights_for_censoring


@dataclass(frozen=True)
class Site:
    """The `analyses` on each of the model's scales, and the model's `covariates` in their order.

    `cautions` are sentences on how these people are unlike the model's own.
    """

    analyses: dict[str, Analysis]
    covariates: pd.DataFrame
    fingerprint: str
    cautions: list[str]

    @classmethod
    def of(
        cls,
        view: ModelView,
        inputs: dict[str, Numbers | Levels],
        known_cohorts: list[str],
        data: Any,
        confounders: str | None,
        design: dict[str, Any],
    ) -> "Site":
        """`known_cohorts` are the fingerprints of those that made the model."""
        if unknown := [name for name in design if name not in (*_DESIGN, *_OF_RUNNING)]:
            raise CMCError(
                f"Unknown option {listing(unknown)}. The model sets that, and the new data take "
                f"only {listing(_DESIGN + _OF_RUNNING, most=20)}."
            )
        if not isinstance(confounders, str | None):
            raise CMCError(f"confounders={echo(confounders)} must be terms, such as 'bmi + site'.")
        options = Options.checked(design)
        frame = Frame(data)
        in_subset = read_subset(options.subset, frame)
        covariates = _read_covariates(view, frame, in_subset)
        cohort, options = _cohort(view, inputs, frame, covariates, confounders, options)
        covariates = covariates.loc[cohort.rows.positions].reset_index(drop=True)
        # Any refusal comes before the work.
        encode_new(view.reader.design, covariates, clip=True)
        on_inputs = likeness.inputs_caution(inputs, covariates)
        own = fingerprint(cohort.study, covariates, inputs)
        if own in known_cohorts:
            raise CMCError(
                "The model was fitted or updated on these very people, so they would flatter it. "
                "Use others."
            )
        analyses = _analyses(cohort, options)
        fit = analyses.get(ONLY_SCALE) or analyses["time" if view.outcome.has_intervals else "risk"]
        with warnings.catch_warnings(action="ignore", category=CMCWarning):
            sample = read_everyone(view, covariates.iloc[likeness.sample_of(fit)])
            forecast = view.forecast(sample, for_effect=False)
        cautions = [each for each in (on_inputs, likeness.outcomes_caution(fit, forecast)) if each]
        return cls(analyses, covariates, own, cautions)

    def imputations(self) -> list[pd.DataFrame]:
        """The covariates as each repeat has them, or only once if none were drawn."""
        pooled = next(iter(self.analyses.values())).pooled
        own = self.covariates
        filled = [own.assign(**drawn.filter(list(own))) for drawn in pooled.drawn]
        return filled or [own]


def _rows_of(frame: Frame, names: Any, rows: Mask) -> Frame:
    return Frame(frame.select(dict.fromkeys(names))[rows])


def _read_covariates(view: ModelView, frame: Frame, in_subset: Mask) -> pd.DataFrame:
    """By the rows' positions. Those outside the subset need not be readable."""
    dtypes = view.reader.design.dtypes
    frame.require([*dtypes, *_response_columns(view)])
    covariates = read_typed(_rows_of(frame, dtypes, in_subset), dtypes)
    view.reader.codes.check(covariates)
    return covariates.set_axis(np.flatnonzero(in_subset))


def _response_columns(view: ModelView) -> list[str]:
    return [*view.reader.outcome.expression.columns, *view.reader.treatment.expression.columns]


def _cohort(
    view: ModelView,
    inputs: dict[str, Numbers | Levels],
    frame: Frame,
    covariates: pd.DataFrame,
    confounders: str | None,
    options: Options,
) -> tuple[Cohort, Options]:
    """The model reads its own columns, and then the new data pass every check that a fit's do."""
    in_subset = np.isin(np.arange(len(frame)), covariates.index)
    y, _ = view.reader.observed(_rows_of(frame, _response_columns(view), in_subset))
    outcomes = _outcome_columns(view, pd.DataFrame(y, covariates.index))
    arms = _arms(view, frame, in_subset)
    others = [name for name in frame.columns if frame.columns.count(name) == 1]
    table = frame.select(others)
    for name, column in (*covariates.items(), *outcomes.items(), (arms.name, arms)):
        table[name] = column
    has_levels = [
        name
        for name, column in covariates.items()
        if is_categorical(column) or isinstance(inputs[str(name)], Levels)
    ]
    numbers = [name for name in covariates if name not in has_levels]
    columns = CleanColumns(list(outcomes), numbers, has_levels, str(arms.name), confounders)
    options = _with_coding(view, options, list(arms.cat.categories))
    labels = {name: text for name, text in view.label.labels.items() if name in table}
    try:
        cohort = prepare.from_parser(
            columns,
            table.set_axis(frame.index),
            replace(options, labels=labels),
            partial(_as_in_model, view.outcome),
        )
    except ShortFollowUpError as error:
        raise CMCError(
            f"The new data were not followed to the model's horizon, so they cannot judge it. "
            f"({error}) Use data with longer follow-up, or a model with a shorter horizon."
        ) from None
    return cohort, replace(options, folds=possible_folds(cohort.study, options)).without_data()


def _outcome_columns(view: ModelView, y: pd.DataFrame) -> dict[str, pd.Series]:
    outcome = view.reader.outcome
    if not isinstance(outcome, Surv):
        return {outcome.name: y[0]}
    kinds = pd.Series(_KINDS[y[1].fillna(-1).astype(int)], y.index)
    return {outcome.time.name: y[0], f"{outcome.status.name} (kind)": kinds}


def _arms(view: ModelView, frame: Frame, in_subset: Mask) -> pd.Series:
    """Each row's level, in a category that has the arms in view first."""
    treatment = view.reader.treatment
    every_level = replace(treatment, n_coded=len(treatment.levels))
    codes = np.full(len(frame), np.nan)
    columns = treatment.expression.columns
    codes[in_subset] = every_level.read(_rows_of(frame, columns, in_subset))
    # The others only show whether the subset took more from one arm.
    with suppress(CMCError):
        codes[~in_subset] = every_level.read(_rows_of(frame, columns, ~in_subset))
    in_view = list(view.reader.pair or range(treatment.n_coded))
    if lacking := [treatment.levels[code] for code in in_view if code not in codes[in_subset]]:
        raise CMCError(
            f"Nobody in the new data has {treatment.name} = {listing(lacking)}, so they cannot "
            "show its effect. With several arms, pick two that they have with contrast()."
        )
    order = [*in_view, *(code for code in range(len(treatment.levels)) if code not in in_view)]
    arms = pd.Categorical.from_codes(np.nan_to_num(codes, nan=-1).astype(int), treatment.levels)
    if len(in_view) > len(ARMS):
        arms = arms.set_categories(treatment.levels[: len(in_view)])
    else:
        arms = arms.reorder_categories([treatment.levels[code] for code in order])
    return pd.Series(arms, name=treatment.name)


def _with_coding(view: ModelView, options: Options, levels: list[str]) -> Options:
    is_pair = len(view.against_control) == 1
    options = replace(
        options, control=levels[CONTROL], treated=levels[TREATED] if is_pair else None
    )
    outcome = view.reader.outcome
    if not isinstance(outcome, Surv):
        return options
    return replace(options, horizon=outcome.horizon, event=_KINDS[EVENT], censored=_KINDS[CENSORED])


def _as_in_model(outcome: Outcome, *arguments: Any) -> Outcome:
    """The model's own outcome, except that a number may run further here."""
    if not isinstance(outcome, Limited) or isinstance(outcome, Censored):
        return outcome
    found = kind_of(*arguments)
    return Limited(outcome.name, outcome.arm_names, found.support)


def _analyses(cohort: Cohort, options: Options) -> dict[str, Analysis]:
    with start_workers(options, cohort.study) as workers:
        if cohort.study.censored_times is None:
            fit_one = partial(fit_repeat, "T", options)
            cohort, nuisance, pooled = fit_nuisance(fit_one, cohort, options, workers)
            return {ONLY_SCALE: Analysis(cohort, options, nuisance, pooled, "")}
        censored = CensoredNuisance.fit(cohort, "T", options, workers)
    weights = censored.exit_hazards.capped_weights()
    return {
        name: _CensoredAnalysis(
            scale.cohort, options, scale.meta.nuisance, scale.pooled, "", weights
        )
        for name, scale in censored.scales.items()
    }


def read_everyone(
    view: ModelView, covariates: pd.DataFrame, *, for_effect: bool = False
) -> NewData:
    """With no row left out, since the site's own `missing` option has chosen who stays in."""
    everyone = replace(view, reader=replace(view.reader, impute=True))
    return everyone.read(covariates, for_effect=for_effect)
