"""Fit an outcome with limits or ties: learn indices, model the cells, recalibrate and centre.

As elsewhere, everyone shares one effect unless held-out data support more. Here that is one shift
on each person's own normal scale, so the change in their mean follows their baseline.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cmcstats.arrays import Floats, derive_seed, effective_size, subsample
from cmcstats.data.options import Options
from cmcstats.data.study import CONTROL, TREATED, Pair, difference, even_propensity
from cmcstats.distributions.on_grid import blocks
from cmcstats.effects.calibration import R_BLEND
from cmcstats.effects.indices import (
    Index,
    IndexLearner,
    Indices,
    Residuals,
    find_variation,
    held_out_between,
)
from cmcstats.effects.meta_learner import MetaLearnerFit
from cmcstats.effects.variation import SIGNIFICANT, Variation, share_to_keep, variation_by_pair
from cmcstats.fitting.forecasters import ForecastModels, IndexForecaster, Systems, held_out_people
from cmcstats.heads.cells.system import GridSystem
from cmcstats.heads.cells.tables import GridTables
from cmcstats.heads.location_scale.noise import fit_noise, noise_share
from cmcstats.heads.system import HeldOut
from cmcstats.learners.base_learners import EFFECT_BLEND
from cmcstats.nuisance.scores.doubly_robust import Centres
from cmcstats.outliers import without_outlier
from cmcstats.regressions.cell_model import CellProblem, IndexColumns
from cmcstats.regressions.grid import Grid
from cmcstats.sizes import FINE_SAMPLE


class GridSteps:
    """What follows the nuisance models."""

    def __init__(self, grid: Grid, options: Options, meta: MetaLearnerFit, centres: Centres):
        self.grid = grid
        self.options = options
        self.meta = meta
        self.centres = centres
        self.nuisance = nuisance = meta.nuisance
        self.study = study = replace(nuisance.study, y=without_outlier(nuisance.study.y))
        seed = derive_seed(options.seed, "indices")
        self.cells = grid.cells(study.y)
        self.learner = IndexLearner(study, study.x, nuisance.folds, seed, meta.workers)
        # A user's estimator speaks through the meta-learner, so the other indices stay simple.
        self.blend = EFFECT_BLEND if options.estimator is None else R_BLEND
        self.rows = subsample(np.flatnonzero(study.seen), FINE_SAMPLE)

    def fit(self) -> tuple[ForecastModels, ForecastModels, Systems]:
        """The forecasts of outcomes and of effects, and their systems."""
        study = self.study
        nuisance = self.nuisance
        learner = self.learner
        meta = self.meta
        baseline, effects = learner.of_meta_learner(meta.on_all, self.grid.score)
        scored = learner.learn(self.blend, "baseline", self.grid.scores[self.cells])
        others = [baseline, *learner.of_hurdles(self.grid, self.blend)]
        constant = Indices.constant(study, scored, others)
        residuals = self._residuals(constant)
        indices, variation = self._calibrate(constant, residuals, learner, effects)
        tables, people = self._tables(indices)
        forecaster = IndexForecaster(
            tables, indices.predict, nuisance.propensity_model, nuisance.overlap
        )
        of_outcomes = ForecastModels(people, forecaster, meta.learned(marginal=False), variation)
        unadapted = replace(self.options, adaptive=False)
        pulled_in = replace(nuisance, scores=nuisance.scores.with_outcome(study.y))
        shares = fit_noise(pulled_in, nuisance.arms, unadapted, meta.workers).shares
        if study.modifiers is None:
            return of_outcomes, of_outcomes, partial(grid_system, tables, None, shares)

        on_modifiers = replace(learner, x=study.modifiers)
        effects = on_modifiers.of_second_stage(meta.second_stages)
        indices, variation = self._calibrate(constant, residuals, on_modifiers, effects)
        marginal, marginal_tables, forecaster = self._project(*self._tables(indices), on_modifiers)
        of_effects = ForecastModels(marginal, forecaster, meta.learned(marginal=True), variation)
        return of_outcomes, of_effects, partial(grid_system, tables, marginal_tables, shares)

    def _problem(self, indices: Indices) -> CellProblem:
        study = self.study
        rows = self.rows
        propensity = self.nuisance.propensity
        errors = (self.grid.scores[self.cells] - indices.baseline.held_out)[rows, None]
        treatment_residuals = np.column_stack(study.assigned)[rows, 1:] - propensity[rows, 1:]
        dependence = study.sampling.take(rows).design_effect(errors * treatment_residuals)
        size = effective_size(study.weights[rows]) / dependence
        weights = study.weights * size / study.weights[rows].sum()
        held_out = indices.held_out(propensity)
        return CellProblem(held_out, study.arm, self.cells, weights, study.n_arms).take(rows)

    def _residuals(self, indices: Indices) -> Residuals:
        model = self._problem(indices).choose(self.grid)
        held_out = indices.held_out(self.nuisance.propensity)
        return Residuals.of(model, held_out, self.study.arm, self.cells)

    def _calibrate(
        self, indices: Indices, residuals: Residuals, learner: IndexLearner, effects: list[Index]
    ) -> tuple[Indices, dict[Pair, Variation]]:
        """Add the variation along `learner.x` that holds up, and then the spread."""
        # One rate ratio, say, is a shift that grows with the baseline.
        along = [indices.baseline] if learner is self.learner else []
        columns = np.column_stack([learner.x, *(index.held_out for index in along)])
        pvalues = {}
        variation = list(indices.variation)
        for pair in self.study.pairs:
            constant = residuals.constant_shift(self.study, self.nuisance.chances, pair)
            pvalues[pair] = constant.pvalue(
                held_out_between(effects, pair), learner.labels, columns
            )
            if CONTROL in pair and pvalues[pair] < SIGNIFICANT:
                direct = learner.solve(R_BLEND, "direct", constant.r_learner_problem(learner.x))
                place = pair[TREATED] - 1
                variation[place] = find_variation(constant, [effects[place], direct], along)
        indices = replace(indices, variation=variation)
        varies = [False, *(bool(index.held_out.any()) for index in variation)]
        if self.options.adaptive:
            residuals = self._residuals(indices) if any(varies) else residuals
            indices = indices.with_spread(self.learner.learn(R_BLEND, "spread", residuals.spread))
        return indices, variation_by_pair(pvalues, varies)

    def _tables(self, indices: Indices) -> tuple[GridTables, HeldOut]:
        study = self.study
        nuisance = self.nuisance
        problem = self._problem(indices)
        model = problem.choose(self.grid)
        if problem.varies:
            forms = replace(model.form, may_vary=False), model.form
            without, within = (problem.fit(form, model)[1] for form in forms)
            model = model.with_variation(share_to_keep(without - within))
        balancing = study.balancing_weights(nuisance.chances)[self.rows]
        folds = self.learner.labels[self.rows]
        held_out = indices.held_out(nuisance.propensity)
        tables = GridTables.of(self.grid, model, problem, folds, balancing, study.sizes)
        tables = tables.centred(held_out, self.centres)
        forecast = tables.forecast(held_out, nuisance.propensity, nuisance.unsupported)
        return tables, replace(held_out_people(nuisance, forecast), study=study)

    def _project(
        self, tables: GridTables, people: HeldOut, learner: IndexLearner
    ) -> tuple[HeldOut, GridTables, IndexForecaster]:
        """Model the people's distributions from the modifiers alone, as in a trial of draws."""
        study = self.study
        full = people.forecast.indices
        scores = self.grid.scores
        powers = np.column_stack([scores, scores**2])
        arms = range(study.n_arms)
        means, squares = np.hstack(
            [
                [np.diff(tables.cumulative(full[r], a)) @ powers for a in arms]
                for r in blocks(len(full))
            ]
        ).T
        learn = partial(learner.learn, among=np.full(len(study), True))
        baseline = learn(EFFECT_BLEND, "served baseline", means.mean(axis=1))
        variation = [
            learn(EFFECT_BLEND, "served variation", difference(means, pair))
            for pair in study.comparisons
        ]
        left = means.mean(axis=1) - baseline.held_out
        variances = (squares - means**2).mean(axis=1) + (left - left.mean()) ** 2
        spread = learn(R_BLEND, "served spread", variances / variances.mean() / 2)
        others = [
            learn(R_BLEND, ("served", place), column)
            for place, column in enumerate(IndexColumns.of(full, study.n_arms).others.T[1:])
        ]
        indices = replace(Indices.constant(study, baseline, others), variation=variation)
        indices = indices.with_spread(spread)
        even = even_propensity(*means.shape)
        held_out = indices.held_out(even)

        rows = np.resize(subsample(np.arange(len(study)), FINE_SAMPLE // 2), FINE_SAMPLE // 2)
        levels = np.random.default_rng(self.learner.seed).permutation(len(rows)) + 0.5
        drawn = people.forecast.take(rows)
        draws = np.concatenate([tables.outcome(drawn, a).invert(levels / len(rows)) for a in arms])
        arm = np.repeat(arms, len(rows))
        rows = np.tile(rows, len(arms))
        weights = study.weights[rows]
        folds = learner.labels[rows]
        cells = self.grid.cells(draws)
        problem = CellProblem(held_out[rows], arm, cells, weights / weights.mean(), study.n_arms)
        marginal = GridTables.of(
            self.grid, problem.choose(self.grid), problem, folds, weights, study.sizes
        ).centred(held_out, self.centres)
        forecast = marginal.forecast(held_out, even, people.forecast.unsupported)
        forecaster = IndexForecaster(marginal, indices.predict)
        return replace(people, forecast=forecast), marginal, forecaster


def grid_system(
    tables: GridTables,
    marginal_tables: GridTables | None,
    noise_shares: Floats,
    pair: Pair,
    people: HeldOut,
    marginal: HeldOut,
    *,
    kind: Callable[..., GridSystem] = GridSystem,
) -> GridSystem:
    two = tables.between(pair)
    system = kind(two, two, noise_share(noise_shares, pair))
    if marginal_tables is None:
        return system
    return system.with_marginal(marginal_tables.between(pair), people, marginal)
