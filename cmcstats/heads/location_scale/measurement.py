"""What turns a measurement's means and spreads into distributions: its scores and their draws."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, derive_seed
from cmcstats.data.options import Options
from cmcstats.data.study import Pair, difference
from cmcstats.data.support import Support
from cmcstats.heads.location_scale.arm_tables import ArmTables
from cmcstats.heads.location_scale.continuous import ContinuousSystem
from cmcstats.heads.location_scale.effect_tables import PseudoEffects
from cmcstats.heads.location_scale.noise import (
    CONSTANT_SPREAD,
    FittedSpreads,
    Spreads,
    error_sizes,
    fit_spread,
    noise_share,
)
from cmcstats.heads.system import HeldOut
from cmcstats.learners.folds import Folds
from cmcstats.learners.workers import Workers


@dataclass(frozen=True)
class Measurement:
    """`noise_shares` are the parts of each arm's errors that are not the models' fault."""

    support: Support
    noise_shares: Floats
    options: Options
    tables: type[ArmTables] = ArmTables

    def system(self, pair: Pair, people: HeldOut, marginal: HeldOut) -> ContinuousSystem:
        """`marginal` are the same `people`, forecast by the covariates that predict the effect."""
        return ContinuousSystem.of(self._pseudo_effects(pair, people), marginal, self.options.rho)

    def effect_spreads(
        self, people: HeldOut, effects: Floats, x: Floats, folds: list[Folds], workers: Workers
    ) -> FittedSpreads:
        """How far people's effects lie from the expected `effects` that the modifiers `x` give."""
        study = people.study
        spread = CONSTANT_SPREAD
        held_out = np.ones(len(study))
        # The spread may follow the size of the effect, which is this contrast of the arms' means.
        contrast = np.r_[-1, np.full(study.n_arms - 1, 1 / (study.n_arms - 1))]
        if self.options.adaptive:
            typical = effects @ contrast
            sizes = error_sizes(study, x, typical, self._errors(people, effects), study.seen)
            seed = derive_seed(self.options.seed, "modifiers")
            spread, held_out = fit_spread(sizes, typical, folds, seed, workers)
        by_arm = np.broadcast_to(held_out[:, None], effects.shape)
        return FittedSpreads(Spreads([spread], contrast[:, None]), by_arm)

    def _errors(self, people: HeldOut, effects: Floats) -> Floats:
        """The mean distance of each person's draws from their `effects`, over the comparisons."""
        totals = np.zeros(len(effects))
        counts = np.zeros(len(effects))
        for pair in people.study.comparisons:
            two = people.between(pair)
            rows = two.study.seen
            draws = self._pseudo_effects(pair, two).draw(rows, self.options.rho)
            totals[rows] += np.abs(draws - difference(effects, pair)[rows, None]).mean(axis=1)
            counts += rows
        return totals / counts.clip(1)

    def _pseudo_effects(self, pair: Pair, people: HeldOut) -> PseudoEffects:
        options = self.options
        arms = self.tables.of(people, self.support)
        seed = derive_seed(options.seed, "draws")
        share = noise_share(self.noise_shares, pair)
        return PseudoEffects(people, arms, options.method, options.n_draws, seed, share)
