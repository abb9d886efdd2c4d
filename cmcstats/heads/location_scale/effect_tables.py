"""Calibrate the effect's distribution on pseudo-effects: a treated less a control outcome."""

from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
from scipy.special import ndtr, ndtri

from cmcstats.arrays import Floats, Ints, Mask, subsample
from cmcstats.data.study import CONTROL, TREATED
from cmcstats.distributions.basic import Distribution, Shifted
from cmcstats.distributions.copula import (
    copula_level,
    error_correlation,
)
from cmcstats.distributions.scores import Scores
from cmcstats.heads.location_scale.arm_tables import ArmTables, tabulate_scores
from cmcstats.heads.system import Forecast, HeldOut
from cmcstats.sizes import NEARLY_ALL

# People whose ratios of spreads are within about 5% share a table.
_LOG_RATIO_STEP = 0.1
# The quadrature's nodes, on the normal scale, reach tails of 3 in a million.
_RANKS = np.linspace(-4.5, 4.5, 451)
_RANK_WEIGHTS = np.diff(np.r_[0, ndtr((_RANKS[1:] + _RANKS[:-1]) / 2), 1])
# More draws than this change no printed digit, so large studies make fewer for each person.
_MOST_DRAWS = 2**18
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Convolution:
    """The difference between the arms by quadrature, in place of draws.

    Its shape depends on a person only through the ratio of their two spreads, so people share the
    tables of a grid of ratios around the `typical` one.
    """

    arms: list[Scores]
    typical: float
    _tables: dict[tuple[float, float], Scores] = field(default_factory=dict)

    @classmethod
    def of(cls, arms: list[Scores], spreads: Floats) -> "Convolution":
        return cls(arms, float(np.median(spreads[:, TREATED] / spreads[:, CONTROL])))

    def shapes(self, spreads: Floats, correlation: float) -> tuple[list[Scores], Ints]:
        """The tables that these people need, and each person's place among them."""
        ratios = spreads[:, TREATED] / spreads[:, CONTROL] / self.typical
        steps, places = np.unique(np.round(np.log(ratios) / _LOG_RATIO_STEP), return_inverse=True)
        keys = [(ratio, correlation) for ratio in self.typical * np.exp(_LOG_RATIO_STEP * steps)]
        for key in set(keys) - self._tables.keys():
            self._tables[key] = convolve(self.arms[CONTROL], self.arms[TREATED], *key)
        return [self._tables[key] for key in keys], places


def convolve(control: Scores, treated: Scores, ratio: float, correlation: float) -> Scores:
    """Scores for ``ratio * treated - control``, over the effect's spread."""
    paired = treated.invert(copula_level(_RANKS[:, None], _RANKS, correlation))
    difference = ratio * paired - control.invert(ndtr(_RANKS))[:, None]
    spread = np.sqrt((ratio - 1) ** 2 + 2 * (1 - correlation) * ratio)
    size = 1 / control.new_share + 1 / treated.new_share
    scores = Scores.of(
        difference.ravel() / spread, np.outer(_RANK_WEIGHTS, _RANK_WEIGHTS).ravel(), size
    )
    return scores.condensed(min(control.n_scores, treated.n_scores))


def draws_per_person(n_draws: int, n_people: int) -> int:
    return max(1, min(n_draws, _MOST_DRAWS // n_people))


@dataclass(frozen=True)
class EffectTable:
    """The shape of the effect's distribution at one correlation, and its typical `spread`."""

    scores: Scores | Convolution
    spread: float = 1.0

    @classmethod
    def mixed(cls, parts: list[tuple[float, "EffectTable"]]) -> "EffectTable":
        """From tables and their shares. Variances, and so squared quantiles, are linear in rho."""
        _, first = parts[0]
        if len(parts) == 1 or isinstance(first.scores, Convolution):
            return first
        edges = first.scores.cumulative
        middles = (edges[1:] + edges[:-1]) / 2
        squares = np.zeros(len(middles))
        variance = 0.0
        for share, table in parts:
            quantiles = table.spread * cast(Scores, table.scores).invert(middles)
            squares += share * quantiles * np.abs(quantiles)
            variance += share * table.spread**2
        values = np.sign(squares) * np.sqrt(np.abs(squares) / variance)
        return cls(replace(first.scores, values=values, knots=None), variance**0.5)

    def effect(self, forecast: Forecast, correlation: float) -> Distribution:
        if isinstance(self.scores, Convolution):
            shapes, bins = self.scores.shapes(forecast.spreads, correlation)
        else:
            shapes = [self.scores]
            bins = None
        return Shifted(forecast.effect, forecast.effect_spread(correlation), shapes, bins)


@dataclass(frozen=True)
class PseudoEffects:
    """Draws for the fit's `people`. "pseudo-mc" keeps the observed outcome, and "mc" draws it too.

    "convolution" keeps it, and replaces random numbers with an even lattice.
    """

    people: HeldOut
    arms: ArmTables
    method: str
    n_draws: int
    seed: int
    noise_share: float

    def table(self, marginal: HeldOut, rho: float) -> EffectTable:
        """Around the `marginal` effects: the same people's, perhaps from the modifiers alone."""
        correlation = error_correlation(rho, self.noise_share)
        rows = marginal.folds.calibrating & marginal.study.seen
        weights = marginal.study.weights / marginal.chances.sum(axis=1)
        if self.method == "convolution" and marginal is self.people:
            return EffectTable(
                Convolution.of(self.arms.smoothed().scores, marginal.forecast.spreads)
            )
        rows = np.isin(np.arange(len(rows)), subsample(np.flatnonzero(rows), NEARLY_ALL))
        forecast = marginal.forecast.take(rows)
        errors = self.draw(rows, rho) - forecast.effect[:, None]
        spreads = forecast.effect_spread(correlation)
        standard = errors / spreads[:, None]
        scores = tabulate_scores(
            marginal, rows, standard, weights[rows], centred=self.arms.are_centred
        )
        scores = self.arms.smooth(scores.condensed(min(self.arms.n_scores)))
        return EffectTable(scores, float(np.median(spreads)))

    def draw(self, rows: Mask, rho: float) -> Floats:
        """A row of pseudo-effects for each person."""
        y = self.people.study.y[rows]
        arms = self.people.study.arm[rows]
        forecast = self.people.forecast.take(rows)
        scores = self.arms.scores
        rng = np.random.default_rng(self.seed)
        correlation = error_correlation(rho, self.noise_share)
        effects = np.empty((len(y), draws_per_person(self.n_draws, len(y))))
        for arm, other in ((CONTROL, TREATED), (TREATED, CONTROL)):
            members = arms == arm
            means = forecast.means[members, :, None]
            spreads = forecast.spreads[members, :, None]
            shape = (len(means), effects.shape[1])
            if self.method == "mc":
                level = rng.permuted(self._uniforms(shape, rng), axis=1)
                own = means[:, arm] + spreads[:, arm] * scores[arm].invert(level)
            else:
                own = y[members, None]
                level = scores[arm].ecdf((own - means[:, arm]) / spreads[:, arm])
            paired = self._uniforms(shape, rng)
            if correlation:
                paired = copula_level(ndtri(level), ndtri(paired), correlation)
            unseen = means[:, other] + spreads[:, other] * scores[other].invert(paired)
            effects[members] = own - unseen if arm == TREATED else unseen - own
        return effects

    def _uniforms(self, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
        """One in each equal part of (0, 1), which cuts Monte Carlo noise."""
        lattice = np.arange(1, shape[0] + 1)[:, None] * _GOLDEN_RATIO % 1
        offsets = lattice if self.method == "convolution" else rng.random(shape)
        return ((np.arange(shape[1]) + offsets) / shape[1]).clip(1e-12, 1 - 1e-12)
