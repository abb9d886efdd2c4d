"""Recalibrate a saved model at a new site, by as much as the evidence there supports.

A few parameters move the model: its level, each arm's effect, the slopes of its baseline and its
variation and, for a censored time, its timing. They are fitted to the site's doubly robust scores.
Each may be exactly as it was, so their posterior mean hardly moves a model that is right.
"""

from dataclasses import dataclass, replace
from itertools import product
from operator import call
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from cmcstats.arrays import Floats, effective_size, subsample, weighted_mean, weighted_sd
from cmcstats.data.study import CONTROL, TREATED, Pair
from cmcstats.errors import CMCError, CMCWarning, warn
from cmcstats.fitting.fit import Analysis
from cmcstats.heads.location_scale.location import Location
from cmcstats.heads.system import Forecast
from cmcstats.learners.workers import Workers, start_workers
from cmcstats.model.forecaster import AnyForecaster, Between, Forecaster
from cmcstats.model.pair_model import PairModel
from cmcstats.model.view import ModelView
from cmcstats.outcomes.censored import Censored
from cmcstats.sharing.saved import ONLY_SCALE, SavedModel
from cmcstats.sizes import FINE_SAMPLE
from cmcstats.validation.measures import known_outcomes, precisions
from cmcstats.validation.recalibration import Recalibration
from cmcstats.validation.site import Site, read_everyone

# The parameters' order. Each arm but the control then has its effect.
_LEVEL, _BASELINE, _VARIATION, _TIMING, _EFFECTS = range(5)
# How far each may be off, if it is: in the outcome's noise or on a link's scale, or as a factor.
_PRIOR_SDS = [1.0, 0.3, 1.0, 0.5]
_EFFECT_SD = 0.5
_SPREAD_SD = 0.4
# The prior chance that anything is off. Each parameter then is, with a chance of a half.
_ANY_OFF = 0.2
_STEPS = 8
# In prior standard deviations. After a longer one, the parameters are not yet found.
_LAST_STEP = 0.5
_MOST_IMPOSSIBLE = 0.01
_TOO_FAR = "The new outcomes are too unlike the model's for an update"
_REMEDY = "Check their units and coding, or fit afresh."
_SPREAD_STEPS = 3
_NUDGE = 1e-4
# A censored time is shifted on the normal scale, and its doubt is in log hazards. About this many.
_HAZARD_PER_PROBIT = 1.6


def updated(model: SavedModel, site: Site) -> SavedModel:
    _refuse_impossible(model.view, site)
    fit = site.analyses[model.scale]
    with start_workers(replace(fit.options, progress=False), fit.study) as workers:
        full, marginal = _changes(model, site, workers.local)
    views = {
        scale: _moved(view, site, site.analyses[scale], full, marginal)
        for scale, view in model.views.items()
    }
    kind = "a randomised trial" if fit.options.trial else "an observational study"
    sentence = f"It was then recalibrated on {len(fit.study):,} other people, from {kind}."
    # What was found of the old predictions says nothing of these.
    card = replace(model.card, updates=[*model.card.updates, sentence], validations=[])
    card = replace(card, cohorts=[*card.cohorts, site.fingerprint])
    for caution in site.cautions:
        warn(caution, CMCWarning)
    views = {
        scale: replace(view, is_trial=view.is_trial and fit.options.trial)
        for scale, view in views.items()
    }
    return replace(model, views=views, card=card)


def _changes(model: SavedModel, site: Site, workers: Workers) -> tuple["_Fitted", "_Fitted"]:
    """To the forecasts of outcomes, and to those of effects. Without modifiers they are one."""
    problems = _problems(model, site, workers, for_effect=False)
    full = _Fitted.of(problems)
    if model.view.outcome.has_intervals and not isinstance(model.view.outcome, Censored):
        full = _Fitted.of(problems, _spread(model.view, site, full))
    if model.view.reader.modifiers is None:
        return full, full
    problems = _problems(model, site, workers, for_effect=True)
    return full, _Fitted.of(problems, full.change.spread)


def _refuse_impossible(view: ModelView, site: Site) -> None:
    """An update keeps the outcome's limits."""
    if (fit := site.analyses.get(ONLY_SCALE)) is None:
        return
    support = view.outcome.support
    y = fit.study.observed.y
    if np.mean((y < support.low) | (y > support.high)) > _MOST_IMPOSSIBLE:
        raise CMCError(f"{_TOO_FAR}: it allows only outcomes that are {support}. {_REMEDY}")


def _design(view: ModelView, covariates: pd.DataFrame, *, for_effect: bool) -> Floats:
    return read_everyone(view, covariates, for_effect=for_effect).study.x


def _unwrapped(forecaster: AnyForecaster) -> tuple[Forecaster, Pair | slice]:
    """That of all the arms, and which of them are in view."""
    if isinstance(forecaster, Between):
        return cast(Forecaster, forecaster.forecaster), forecaster.pair
    return cast(Forecaster, forecaster), slice(None)


@dataclass(frozen=True)
class _Problem:
    """One scale's `scores` and their `precision`, people x arms in view, with the old model."""

    fit: Analysis
    forecaster: Forecaster
    arms: Pair | slice
    indices: Floats
    propensity: Floats
    scores: Floats
    precision: Floats
    workers: Workers

    @classmethod
    def of(
        cls,
        in_view: AnyForecaster,
        fit: Analysis,
        x: Floats,
        scores: Floats,
        workers: Workers,
        *,
        is_risk: bool,
    ) -> "_Problem":
        forecaster, arms = _unwrapped(in_view)
        propensity = forecaster.propensity.predict(x)
        tasks: list[tuple[Any, ...]] = [(in_view, x), (forecaster.indexer, x, propensity)]
        forecast, indices = workers.map(call, tasks)
        precision = precisions(forecast, fit.nuisance.chances, is_risk=is_risk)
        return cls(fit, forecaster, arms, indices, propensity, scores, precision, workers)

    @property
    def unit(self) -> float:
        """Of a shift. Only a measurement's head is in the outcome's own units."""
        head = self.forecaster.head
        if not (isinstance(head, Location) and head.link.is_linear):
            return 1.0
        scores = self.fit.nuisance.scores
        return weighted_sd(scores.residuals, scores.study.weights * scores.study.seen)

    def change(self, parameters: Floats, spread: float) -> Recalibration:
        effects = np.r_[0, parameters[_EFFECTS:]]
        shifts = np.zeros(self.propensity.shape[1])
        in_view = list(self.arms) if isinstance(self.arms, tuple) else self.arms
        shifts[in_view] = self.unit * (parameters[_LEVEL] + effects - effects.mean())
        baseline, variation = 1 + parameters[[_BASELINE, _VARIATION]]
        return Recalibration(shifts, baseline, variation, np.exp(parameters[_TIMING]), spread)

    def means(self, parameters: Floats, spread: float) -> Floats:
        change = self.change(parameters, spread)
        head = change.of_parts(self.forecaster.head)
        forecast = head.forecast(change.of_indices(self.indices), self.propensity, None)
        return forecast.means[:, self.arms]

    def equations(self, parameters: Floats, spread: float) -> tuple[Floats, Floats]:
        """Each person's score, as parameters x people; and the information."""
        nudged = parameters + _NUDGE * np.eye(len(parameters))
        tasks = [(each, spread) for each in (parameters, *nudged)]
        means, *moved = self.workers.map(self.means, tasks)
        slopes = (np.array(moved) - means) / _NUDGE
        weighted = slopes * self.precision * self.fit.study.weights[:, None]
        information = np.einsum("pia,qia->pq", weighted, slopes)
        return (weighted * (self.scores - means)).sum(axis=-1), information


def _problems(
    model: SavedModel, site: Site, workers: Workers, *, for_effect: bool
) -> list[list[_Problem]]:
    """For each imputation, one for each scale."""
    imputations = site.imputations()
    problems = []
    for place, covariates in enumerate(imputations):
        x = _design(model.view, covariates, for_effect=for_effect)
        own = []
        for scale, view in model.views.items():
            fit = site.analyses[scale]
            scores = fit.scores.repeats[place] if len(imputations) > 1 else fit.scores
            in_view = view.of_effects if for_effect else view.of_outcomes
            is_risk = not view.outcome.has_intervals
            own.append(_Problem.of(in_view, fit, x, scores.balanced, workers, is_risk=is_risk))
        problems.append(own)
    return problems


@dataclass(frozen=True)
class _Posterior:
    """Of some parameters: their `means`, their `covariance`, and the chance that each `is_off`."""

    means: Floats
    covariance: Floats
    is_off: Floats

    @classmethod
    def of(cls, score: Floats, information: Floats, sds: Floats) -> "_Posterior":
        """From a normal likelihood about 0, summed over each choice of parameters that are off."""
        choices = np.array(list(product([0.0, 1.0], repeat=len(sds))))
        roots = choices * sds
        scaled = np.eye(len(sds)) + information * roots[:, :, None] * roots[:, None]
        covariances = np.linalg.inv(scaled) * roots[:, :, None] * roots[:, None]
        means = covariances @ score
        prior = _ANY_OFF / len(choices) + (1 - _ANY_OFF) * ~choices.any(axis=1)
        chances = softmax(np.log(prior) + (means @ score - np.linalg.slogdet(scaled)[1]) / 2)
        mean = chances @ means
        between = ((means - mean).T * chances) @ (means - mean)
        return cls(mean, np.tensordot(chances, covariances, 1) + between, chances @ choices)


@dataclass(frozen=True)
class _Fitted:
    """The `change` that the `posterior` gives. `unit` is that of its shifts."""

    change: Recalibration
    posterior: _Posterior
    unit: float

    @classmethod
    def of(cls, by_imputation: list[list[_Problem]], spread: float = 1.0) -> "_Fitted":
        first = by_imputation[0][0]
        sds = np.r_[_PRIOR_SDS, np.full(first.scores.shape[1] - 1, _EFFECT_SD)]
        estimates, covariances = zip(
            *(_solve(own, sds, spread) for own in by_imputation), strict=True
        )
        covariance = np.mean(covariances, axis=0)
        if len(estimates) > 1:  # Rubin's rules.
            covariance += (1 + 1 / len(estimates)) * np.cov(np.transpose(estimates))
        information = np.linalg.inv(covariance)
        posterior = _Posterior.of(information @ np.mean(estimates, axis=0), information, sds)
        return cls(first.change(posterior.means, spread), posterior, first.unit)

    def of_forecaster(self, in_view: AnyForecaster, x: Floats) -> AnyForecaster:
        forecaster, _ = _unwrapped(in_view)
        n_columns = forecaster.indexer.function.predict(x[:1]).shape[1]
        variation_sd = self.posterior.covariance[_VARIATION, _VARIATION] ** 0.5
        moved = replace(
            forecaster,
            indexer=self.change.of_indexer(forecaster.indexer, n_columns, variation_sd),
            head=self.change.of_parts(forecaster.head),
            spreads=self.change.of_parts(forecaster.spreads),
        )
        return replace(in_view, forecaster=moved) if isinstance(in_view, Between) else moved


def _solve(problems: list[_Problem], sds: Floats, spread: float) -> tuple[Floats, Floats]:
    """The parameters that fit the scores of every scale, and their sandwich covariance.

    A parameter that moves nothing, as a slope where nothing varies, gets a vast variance.
    """
    sampling = problems[0].fit.study.sampling
    # It only keeps the steps short where the data say little.
    ridge = np.diag(1 / sds**2)
    parameters = np.zeros(len(sds))
    for _ in range(_STEPS):
        by_scale = [problem.equations(parameters, spread) for problem in problems]
        scores, information = (np.sum(parts, axis=0) for parts in zip(*by_scale, strict=True))
        step = np.linalg.solve(information + ridge, scores.sum(axis=1) - ridge @ parameters)
        last = parameters
        parameters = parameters + step.clip(-2 * sds, 2 * sds)
        if np.abs(step / sds).max() < 0.01:
            break
    if np.abs(step / sds).max() > _LAST_STEP:
        raise CMCError(f"{_TOO_FAR}. {_REMEDY}")
    faint = 1e-6 * ridge
    inverse = np.linalg.inv(information + faint)
    noise = sampling.covariance(np.array(list(map(sampling.by_unit, scores))))
    # A few events may show less noise than the model expects of them.
    noise += (information + faint) / max(sampling.n_units**0.5, 1) + faint
    return last + inverse @ scores.sum(axis=1), inverse @ noise @ inverse


def _spread(view: ModelView, site: Site, fitted: _Fitted) -> float:
    """The factor under which the site's outcomes have normal scores with an SD of 1, shrunk."""
    [fit] = site.analyses.values()
    y, weights = known_outcomes(fit, fit.scores)
    rows = subsample(np.flatnonzero(weights), FINE_SAMPLE)
    x = _design(view, site.imputations()[0].iloc[rows], for_effect=False)
    arm = fit.study.arm[rows]
    weights = weights[rows]
    # A tied outcome takes a rank from across its tie.
    across = np.random.default_rng(0).random(len(rows))
    log_spread = 0.0
    for _ in range(_SPREAD_STEPS):
        tried = replace(fitted, change=replace(fitted.change, spread=np.exp(log_spread)))
        forecast = tried.of_forecaster(view.of_outcomes, x)(x)
        levels = np.empty(len(rows))
        for code in np.unique(arm):
            own = arm == code
            pair = CONTROL, max(code, TREATED)
            arms = tried.change.of_parts(view.comparisons[pair].system.arms)
            outcomes = arms.outcome(forecast.take(own).between(pair), pair.index(code))
            below, at_most = (outcomes.ecdf(y[rows][own], inclusive=at) for at in (False, True))
            levels[own] = below + across[own] * (at_most - below)
        # About 0, so that any bias which is left widens the spread and cannot narrow it.
        log_spread += np.log(weighted_mean(ndtri(levels.clip(1e-4, 1 - 1e-4)) ** 2, weights)) / 2
    size = effective_size(fit.study.sampling.take(rows).by_unit(weights))
    information = np.array([[2 * size]])
    [shrunk] = _Posterior.of(information[0] * log_spread, information, np.array([_SPREAD_SD])).means
    return float(np.exp(shrunk))


def _moved(
    view: ModelView, site: Site, fit: Analysis, full: _Fitted, marginal: _Fitted
) -> ModelView:
    covariates = site.imputations()[0]
    x, x_of_effects = (_design(view, covariates, for_effect=own) for own in (False, True))
    of_effects = marginal.of_forecaster(view.of_effects, x_of_effects)
    forecast = of_effects(x_of_effects)
    comparisons = {
        pair: _moved_pair(each, pair, full, marginal, forecast.between(pair), fit.study.weights)
        for pair, each in view.comparisons.items()
    }
    of_outcomes = full.of_forecaster(view.of_outcomes, x)
    return replace(view, of_outcomes=of_outcomes, of_effects=of_effects, comparisons=comparisons)


def _moved_pair(
    old: PairModel,
    pair: Pair,
    full: _Fitted,
    marginal: _Fitted,
    forecast: Forecast,
    weights: Floats,
) -> PairModel:
    """The old study's doubt about the average stays, as far as its average does."""
    system = full.change.of_parts(old.system)
    if marginal is not full and "marginal_arms" in vars(system):
        system = replace(system, marginal_arms=marginal.change.of_parts(old.system.marginal_arms))
    posterior = marginal.posterior
    contrast = np.diff(np.eye(len(posterior.means) - _EFFECTS + 1)[list(pair), 1:], axis=0)[0]
    own = np.r_[np.zeros(_EFFECTS), contrast]
    slopes = system.slopes(forecast).mean(axis=1)
    of_shift = marginal.unit * (_HAZARD_PER_PROBIT if hasattr(system, "curves") else 1)
    kept = (1 - posterior.is_off[own != 0]).max()
    variance = kept * old.uncertainty.shared**2 + of_shift**2 * own @ posterior.covariance @ own
    uncertainty = replace(old.uncertainty, shared=float(variance**0.5))
    std_err = uncertainty.shared * weighted_mean(slopes, weights)
    average = replace(old.average, value=weighted_mean(forecast.effect, weights), std_err=std_err)
    return replace(old, system=system, uncertainty=uncertainty, average=average)
