"""Conformal Monte Carlo meta-learners (Jonkers et al., 2024)."""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, derive_seed, tame, weighted_mean
from cmcstats.conformal.binary import BinarySystem
from cmcstats.conformal.continuous import ContinuousSystem
from cmcstats.conformal.draws import Draws
from cmcstats.errors import CMCWarning, warn
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Study
from cmcstats.learning.crossfit import CrossFit, Pair, Problem
from cmcstats.learning.effect import mean_stand_ins, means_by_fold, second_stage_folds
from cmcstats.learning.estimators import EFFECT_BLEND, effect_learner
from cmcstats.learning.model_error import measure_model_error
from cmcstats.learning.nuisance import Nuisance, count_nuisance_models, fit_nuisance
from cmcstats.learning.scaling import Scaler
from cmcstats.learning.spread import CONSTANT_SPREAD, Spread, fit_spread, held_out_spread
from cmcstats.learning.workers import Workers, start_workers
from cmcstats.methods.forecasters import (
    Forecaster,
    ReducedForecaster,
    full_forecast,
    reduced_forecast,
)

System = ContinuousSystem | BinarySystem

_NEARLY_PERFECT = 0.05


@dataclass(frozen=True)
class MonteCarloFit:
    nuisance: Nuisance
    system: System
    forecaster: Forecaster
    reduced_forecaster: ReducedForecaster | None = None


def fit_monte_carlo(cohort: Cohort, kind: str, options: Options) -> MonteCarloFit:
    study = cohort.study
    with start_workers(
        options.n_jobs, options.progress, _count_models(study, kind, options)
    ) as workers:
        nuisance = fit_nuisance(study, options, kind, cohort.feature_names, workers)
        _warn_of_leak(cohort, nuisance)
        fit = _calibrate_arms(study, nuisance, options, workers)
        if kind != "X":
            return fit
        effect = _fit_effect(cohort, fit, options, workers)
        if study.modifiers is not None:
            return _reduce(study, study.modifiers, fit, effect, options, workers)
        arms, held_out = fit.system.arms, effect.held_out(study.x, workers)
        arms = full_forecast(
            arms.means,
            arms.spreads,
            held_out,
            arms.propensity,
            arms.low_overlap,
            binary=study.binary,
        )
        forecaster = replace(fit.forecaster, effect=effect.final)
        return MonteCarloFit(nuisance, replace(fit.system, arms=arms), forecaster)


def _warn_of_leak(cohort: Cohort, nuisance: Nuisance) -> None:
    """Baseline covariates hardly ever foretell an event, and a dot may bring in later ones."""
    study = cohort.study
    missed = np.mean((study.y - study.own(nuisance.arms.held_out)) ** 2)
    within_arms = np.mean([study.y[study.arm(arm)].var() for arm in (0, 1)])
    if (study.binary or cohort.formula.implied) and missed < _NEARLY_PERFECT * within_arms:
        x = Scaler.standard(study.x)(study.x)
        closest = cohort.feature_names[np.abs((study.y - study.y.mean()) @ x).argmax()]
        warn(
            f"The covariates predict the outcome almost perfectly, {closest!r} most of all. Leave "
            "out any that were measured after treatment: they hide its effect.",
            CMCWarning,
        )


def _count_models(study: Study, kind: str, options: Options) -> int:
    adaptive = options.adaptive and not study.binary
    second_stage = (kind == "X") + (study.modifiers is not None) * (2 + adaptive)
    first_stage = count_nuisance_models(options, kind) + 2 * adaptive * options.n_folds
    return first_stage + second_stage * (options.n_folds + options.is_split)


def _calibrate_arms(
    study: Study, nuisance: Nuisance, options: Options, workers: Workers
) -> MonteCarloFit:
    spreads, held_out = [CONSTANT_SPREAD] * 2, np.ones_like(nuisance.arms.held_out)
    if not study.binary:
        spreads, held_out = _fit_spreads(study, nuisance, options, workers)
    flags = nuisance.low_overlap
    arms = full_forecast(
        nuisance.arms.held_out, held_out, None, nuisance.propensity, flags, binary=study.binary
    )
    system: System = BinarySystem(study, arms)
    if not study.binary:
        draws = Draws(options.method, options.n_draws, derive_seed(options.seed, "draws"))
        audit = options.estimator is not None
        error = measure_model_error(study, nuisance, held_out, workers, audit=audit)
        system = ContinuousSystem(study, nuisance.folds, arms, draws, error)
        spreads = [
            replace(s, unit=s.unit * (1 - g) ** 0.5)
            for s, g in zip(spreads, error.gain, strict=True)
        ]
    models = nuisance.arms.fit.final
    forecaster = Forecaster(models, spreads, nuisance.chance, nuisance.support, None, study.binary)
    return MonteCarloFit(nuisance, system, forecaster)


def _fit_spreads(
    study: Study, nuisance: Nuisance, options: Options, workers: Workers
) -> tuple[list[Spread], Floats]:
    """Each arm's spread, scaled so that its scores have a root mean square of 1."""
    folds, means = nuisance.folds, nuisance.arms.held_out
    weights = study.balancing_weights(nuisance.propensity)
    # A sealed spread may learn only from its own rows, and so from errors in the sample.
    basis = nuisance.arms.fit.by_fold(study.x, workers)[..., 0] if folds.sealed else means
    spreads, columns = [], []
    for arm in (0, 1):
        spread, relative = CONSTANT_SPREAD, np.ones_like(study.y)
        if options.adaptive:
            seed, mean = derive_seed(options.seed, ("spread", arm)), basis[:, arm]
            fit = fit_spread(
                study, study.x, mean, study.y - mean, study.arm(arm), folds, seed, workers
            )
            spread = Spread(fit.final)
            relative = held_out_spread(fit, study.x, means[:, arm], workers)
        rows = study.arm(arm) & folds.scoring
        errors = tame(((study.y - means[:, arm]) / relative)[rows])
        size = weighted_mean(errors**2, weights[rows]) ** 0.5
        unit = max(size, 1e-9 * study.y.std())
        spreads.append(replace(spread, unit=unit))
        columns.append(unit * relative)
    return spreads, np.column_stack(columns)


def _fit_effect(cohort: Cohort, fit: MonteCarloFit, options: Options, workers: Workers) -> CrossFit:
    study, system = cohort.study, fit.system
    means = means_by_fold(study, fit.nuisance.arms, workers)
    if isinstance(system, ContinuousSystem):
        means = means + (system.arms.spreads * [s.mean() for s in system.by_arm.scores])[..., None]
    targets = mean_stand_ins(study, means, keep_outcome=options.method != "mc")
    x = study.x if study.modifiers is None else study.modifiers
    names = (cohort.reader.modifiers or cohort.reader.design).names
    folds, seed = second_stage_folds(fit.nuisance.folds), derive_seed(options.seed, "effect")
    learner = effect_learner(options.estimator, names)
    return learner.cross_fit(Problem.of(study, x, targets), folds, seed, workers)


def _reduce(
    study: Study,
    x: Floats,
    fit: MonteCarloFit,
    effect: CrossFit,
    options: Options,
    workers: Workers,
) -> MonteCarloFit:
    """Add what is needed to give distributions and their bounds from the modifiers `x` alone."""
    system, folds, seed = fit.system, effect.folds, derive_seed(options.seed, "modifiers")
    control, treated = (
        EFFECT_BLEND.cross_fit(Problem.of(study, x, mean), folds, seed, workers)
        for mean in system.arms.means.T
    )
    arms = CrossFit(list(map(Pair, control.models, treated.models)), folds)
    expected = effect.held_out(x, workers)
    spread, relative = CONSTANT_SPREAD, np.ones_like(study.y)
    if options.adaptive and isinstance(system, ContinuousSystem):
        everyone = np.ones(len(study), dtype=bool)
        stand_ins = system.stand_ins(everyone, system.correlation(options.rho))
        errors = np.abs(stand_ins - expected[:, None]).mean(axis=1)
        sizes = fit_spread(study, x, expected, errors, everyone, folds, seed, workers)
        spread, relative = Spread(sizes.final), held_out_spread(sizes, x, expected, workers)
    reduced = reduced_forecast(
        arms.held_out(x, workers), relative, expected, system.arms.low_overlap, binary=study.binary
    )
    forecaster = ReducedForecaster(arms.final, spread, effect.final, study.binary)
    return replace(fit, system=replace(system, reduced=reduced), reduced_forecaster=forecaster)
