"""Conformal Monte Carlo meta-learners (Jonkers et al., 2024)."""

from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, centre_within, derive_seed, tame, weighted_mean
from cmcstats.conformal.binary import BinarySystem
from cmcstats.conformal.continuous import ContinuousSystem
from cmcstats.conformal.draws import Draws
from cmcstats.errors import CMCWarning, warn
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Study
from cmcstats.learning.arms import Arms
from cmcstats.learning.crossfit import CrossFit, Pair, Problem
from cmcstats.learning.effect import mean_stand_ins, means_by_fold, second_stage_folds
from cmcstats.learning.effect_calibration import CalibratedEffects, calibrate_effects, fit_direct
from cmcstats.learning.estimators import EFFECT_BLEND, effect_learner
from cmcstats.learning.model_error import measure_model_error
from cmcstats.learning.nuisance import Nuisance, count_nuisance_models, fit_nuisance
from cmcstats.learning.propensity import Bounded
from cmcstats.learning.scaling import Scaler
from cmcstats.learning.spread import CONSTANT_SPREAD, Spread, fit_spread, held_out_spread
from cmcstats.learning.variation import ConstantEffect
from cmcstats.learning.workers import Workers, start_workers
from cmcstats.methods.forecasters import (
    Forecaster,
    ReducedForecaster,
    full_forecast,
    reduced_forecast,
)

System = ContinuousSystem | BinarySystem

_NEARLY_PERFECT = 0.05
_RISK_LIMITS = (1e-6, 1 - 1e-6)


@dataclass(frozen=True)
class MonteCarloFit:
    """`calibrated` is how the reported effects were calibrated. The split has none."""

    nuisance: Nuisance
    system: System
    forecaster: Forecaster
    reduced_forecaster: ReducedForecaster | None = None
    calibrated: CalibratedEffects | None = None


def fit_monte_carlo(cohort: Cohort, kind: str, options: Options) -> MonteCarloFit:
    study = cohort.study
    with start_workers(
        options.n_jobs, options.progress, _count_models(study, kind, options)
    ) as workers:
        nuisance = fit_nuisance(cohort, options, kind, workers)
        _warn_of_leak(cohort, nuisance)
        fit_design = _fit_split if options.is_split else _fit_crossed
        fit, effect = fit_design(cohort, nuisance, kind, options, workers)
        if effect is None or study.modifiers is None:
            return fit
        return _reduce(study, study.modifiers, fit, effect, options, workers)


def _fit_crossed(
    cohort: Cohort, nuisance: Nuisance, kind: str, options: Options, workers: Workers
) -> tuple[MonteCarloFit, CrossFit | None]:
    """Calibrate the effects, then score the outcomes. Also gives the X-learner's second stage."""
    study = cohort.study
    effect = _fit_effect(cohort, nuisance, None, options, workers) if kind == "X" else None
    on_all = effect if study.modifiers is None else None
    calibrated = _calibrate_effects(study, nuisance, None, on_all, options, workers)
    arms = calibrated.arms(nuisance.arms, nuisance.chance)
    fit = _score_arms(study, nuisance, arms, options, workers)
    held_out = replace(fit.system.arms, effect=calibrated.final.effect(calibrated.held_out))
    system = replace(fit.system, arms=held_out)
    forecaster = replace(fit.forecaster, calibration=calibrated.final)
    return MonteCarloFit(nuisance, system, forecaster, calibrated=calibrated), effect


def _fit_split(
    cohort: Cohort, nuisance: Nuisance, kind: str, options: Options, workers: Workers
) -> tuple[MonteCarloFit, CrossFit | None]:
    """The paper's order: score the outcomes, then fit any second stage to the draws."""
    study = cohort.study
    fit = _score_arms(study, nuisance, nuisance.arms, options, workers)
    if kind != "X":
        return fit, None
    effect = _fit_effect(cohort, nuisance, fit.system, options, workers)
    if study.modifiers is not None:
        return fit, effect
    arms, held_out = fit.system.arms, effect.held_out(study.x, workers)
    arms = full_forecast(
        arms.means, arms.spreads, held_out, arms.propensity, arms.low_overlap, binary=study.binary
    )
    forecaster = replace(fit.forecaster, effect=effect.final)
    return replace(fit, system=replace(fit.system, arms=arms), forecaster=forecaster), effect


def _warn_of_leak(cohort: Cohort, nuisance: Nuisance) -> None:
    """Baseline covariates hardly ever foretell an event, and a dot may bring in later ones."""
    study = cohort.study
    if not (study.x.shape[1] and (study.binary or cohort.formula.implied)):
        return
    within_arms = centre_within(study.y, study.treated * 1, np.ones(len(study)))
    missed = study.y - study.own(nuisance.arms.held_out)
    if missed @ missed < _NEARLY_PERFECT * (within_arms @ within_arms):
        x = Scaler.standard(study.x)(study.x)
        closest = cohort.feature_names[np.abs((study.y - study.y.mean()) @ x).argmax()]
        warn(
            f"The covariates predict the outcome almost perfectly, {closest!r} most of all. Leave "
            "out any that were measured after treatment: they hide its effect.",
            CMCWarning,
        )


def _count_models(study: Study, kind: str, options: Options) -> int:
    adaptive, is_reduced = options.adaptive and not study.binary, study.modifiers is not None
    direct = (options.estimator is None and not options.is_split) * (1 + is_reduced)
    first_stage = count_nuisance_models(options, kind) + (2 * adaptive + direct) * options.n_folds
    second_stage = (kind == "X") + is_reduced * (2 + adaptive)
    return first_stage + second_stage * (options.n_folds + options.is_split)


def _calibrate_effects(
    study: Study,
    nuisance: Nuisance,
    reduced: Arms | None,
    effect: CrossFit | None,
    options: Options,
    workers: Workers,
) -> CalibratedEffects:
    """Of the learner's own arms, or of the `reduced` ones, which see only the modifiers."""
    constant = ConstantEffect(study, nuisance.arms.held_out, nuisance.propensity, study.binary)
    x, arms, mix = study.x, nuisance.arms, nuisance.propensity
    if reduced is not None and study.modifiers is not None:
        x, arms, mix = study.modifiers, reduced, np.full(len(study), 0.5)
    direct = None
    if options.estimator is None:
        direct = fit_direct(constant, x, arms, derive_seed(options.seed, "direct"), workers)
    return calibrate_effects(constant, x, arms, mix, effect, direct, workers)


def _score_arms(
    study: Study, nuisance: Nuisance, means: Arms, options: Options, workers: Workers
) -> MonteCarloFit:
    """Build the predictive system around `means`. The averages keep the nuisance's own arms."""
    scored = replace(nuisance, arms=means)
    spreads, held_out = [CONSTANT_SPREAD] * 2, np.ones_like(means.held_out)
    if not study.binary:
        spreads, held_out = _fit_spreads(study, scored, options, workers)
    flags = nuisance.low_overlap
    arms = full_forecast(
        means.held_out, held_out, None, nuisance.propensity, flags, binary=study.binary
    )
    system: System = BinarySystem(study, arms)
    if not study.binary:
        draws = Draws(options.method, options.n_draws, derive_seed(options.seed, "draws"))
        audit = options.estimator is not None
        error = measure_model_error(study, scored, held_out, workers, audit=audit)
        system = ContinuousSystem(study, nuisance.folds, arms, draws, error)
        spreads = [
            replace(s, unit=s.unit * (1 - g) ** 0.5)
            for s, g in zip(spreads, error.gain, strict=True)
        ]
    models, chance = nuisance.arms.fit.final, nuisance.chance.final
    forecaster = Forecaster(models, spreads, chance, nuisance.support, study.binary)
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


def _fit_effect(
    cohort: Cohort, nuisance: Nuisance, system: System | None, options: Options, workers: Workers
) -> CrossFit:
    """`system` is the split's, whose scores are not centred and so shift the draws."""
    study = cohort.study
    means = means_by_fold(study, nuisance.arms, workers)
    if isinstance(system, ContinuousSystem):
        means = means + (system.arms.spreads * [s.mean() for s in system.by_arm.scores])[..., None]
    targets = mean_stand_ins(study, means, keep_outcome=options.method != "mc")
    x = study.x if study.modifiers is None else study.modifiers
    names = (cohort.reader.modifiers or cohort.reader.design).names
    folds, seed = second_stage_folds(nuisance.folds), derive_seed(options.seed, "effect")
    learner = effect_learner(options.estimator, names)
    effect = learner.cross_fit(Problem.of(study, x, targets), folds, seed, workers)
    return effect if x.shape[1] else effect.shared()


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
    pairs = list(map(Pair, control.models, treated.models))
    arms = CrossFit([Bounded(p, _RISK_LIMITS) for p in pairs] if study.binary else pairs, folds)
    means, calibrated = arms.held_out(x, workers), None
    if options.is_split:
        expected = effect.held_out(x, workers)
    else:
        learned = Arms(arms, means)
        calibrated = _calibrate_effects(study, fit.nuisance, learned, effect, options, workers)
        means = calibrated.held_out
        expected = calibrated.final.effect(means)
    spread, relative = CONSTANT_SPREAD, np.ones_like(study.y)
    if options.adaptive and isinstance(system, ContinuousSystem):
        everyone = np.ones(len(study), dtype=bool)
        stand_ins = system.stand_ins(everyone, system.correlation(options.rho))
        errors = np.abs(stand_ins - expected[:, None]).mean(axis=1)
        sizes = fit_spread(study, x, expected, errors, everyone, folds, seed, workers)
        spread, relative = Spread(sizes.final), held_out_spread(sizes, x, expected, workers)
    flags = system.arms.low_overlap
    reduced = reduced_forecast(means, relative, expected, flags, binary=study.binary)
    final = None if calibrated is None else calibrated.final
    forecaster = ReducedForecaster(arms.final, spread, effect.final, study.binary, final)
    system = replace(system, reduced=reduced)
    return replace(fit, system=system, reduced_forecaster=forecaster, calibrated=calibrated)
