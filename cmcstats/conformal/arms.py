"""Each arm's conformal predictive system, for a continuous outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cmcstats.arrays import (
    Floats,
    Ints,
    Mask,
    design_effect,
    effective_size,
    thin,
    weighted_mean,
    without_wild_value,
)
from cmcstats.conformal.distributions import Distribution, Shifted
from cmcstats.conformal.forecast import Forecast
from cmcstats.conformal.scores import Scores
from cmcstats.conformal.ties import NO_ATOMS, Atoms, Gathered
from cmcstats.inputs.study import Study
from cmcstats.learning.folds import Folds

_POOLED_PEOPLE = 2_000
_POOLED_DRAWS = 50


@dataclass(frozen=True)
class ArmSystems:
    """`held_out` is the forecast of the people in the fit."""

    study: Study
    folds: Folds
    held_out: Forecast

    def outcome(self, forecast: Forecast, arm: int) -> Distribution:
        return Gathered(self._smeared(forecast, arm), [self.atoms[arm]])

    def judged_outcome(self, arm: int) -> tuple[Mask, Distribution]:
        """Some of an arm's people, with distributions that their own fold had no part in."""
        rows = self.study.arm(arm) & self.folds.calibrating
        forecast = self.held_out.take(rows)
        if self.folds.sealed:
            return rows, self.outcome(forecast, arm)
        witnesses = map(self.folds.witnesses, range(len(self.folds)))
        systems = [self._scores(arm, among, self._balancing) for among in witnesses]
        mean, spread = forecast.means[:, arm], forecast.spreads[:, arm]
        smeared = Shifted(mean, spread, systems, self.folds.labels[rows])
        return rows, Gathered(smeared, [self.atoms[arm]])

    @cached_property
    def scores(self) -> list[Scores]:
        """Weighted to resemble the whole population."""
        return self._pair(self._balancing)

    @cached_property
    def factual(self) -> list[Scores]:
        """For ranking the outcomes that were seen, and so never centred."""
        return self._pair(self.study.row_weights, centred=False)

    @cached_property
    def counterfactual(self) -> list[Scores]:
        """Weighted by the odds to resemble the other arm."""
        return self._pair(self._balancing - self.study.row_weights)

    @cached_property
    def atoms(self) -> list[Atoms]:
        """The paper's split keeps its own rule for ties, and with it the guarantee."""
        if self.folds.sealed:
            return [NO_ATOMS] * 2
        atoms = []
        for arm in (0, 1):
            rows = np.flatnonzero(self.study.arm(arm))
            smeared = partial(self.pooled, partial(self._smeared, arm=arm), self.held_out, rows)
            atoms.append(Atoms.find(self.study.y[rows], self.study.row_weights[rows], smeared))
        return atoms

    def pooled(
        self, predict: Callable[[Forecast], Distribution], forecast: Forecast, rows: Ints
    ) -> Scores:
        """The mixture of some people's distributions."""
        rows = thin(rows, _POOLED_PEOPLE)
        levels = np.random.default_rng(0).random((len(rows), 1)) + np.arange(_POOLED_DRAWS)
        draws = predict(forecast.take(rows)).invert(levels / _POOLED_DRAWS)
        return Scores.of(draws.ravel(), self.study.row_weights[rows].repeat(_POOLED_DRAWS))

    def offset(self, scores: Floats, weights: Floats) -> float:
        """What to take from scores so that a distribution's mean is the expected value.

        The split's scores stay as they are, for its guarantee.
        """
        return 0.0 if self.folds.sealed else weighted_mean(without_wild_value(scores), weights)

    def information(self, scores: Floats, weights: Floats, rows: Mask) -> float:
        """The number of independent, equally weighted people that these rows' scores are worth."""
        clusters = None if self.study.clusters is None else self.study.clusters[rows]
        return effective_size(weights) / design_effect(scores[:, None], clusters)

    @property
    def _balancing(self) -> Floats:
        return self.study.balancing_weights(self.held_out.propensity)

    def _smeared(self, forecast: Forecast, arm: int) -> Distribution:
        own_weight = 1 / forecast.chance_of(arm) if self.folds.sealed else None
        mean, spread = forecast.means[:, arm], forecast.spreads[:, arm]
        return Shifted(mean, spread, [self.scores[arm]], own_weight=own_weight)

    def _pair(self, weights: Floats, *, centred: bool = True) -> list[Scores]:
        return [self._scores(arm, self.folds.scoring, weights, centred=centred) for arm in (0, 1)]

    def _scores(self, arm: int, among: Mask, weights: Floats, *, centred: bool = True) -> Scores:
        rows = among & self.study.arm(arm)
        errors = self.study.y[rows] - self.held_out.means[rows, arm]
        standard, weights = errors / self.held_out.spreads[rows, arm], weights[rows]
        if centred:
            standard = standard - self.offset(standard, weights)
        return Scores.of(standard, weights, self.information(standard, weights, rows))
