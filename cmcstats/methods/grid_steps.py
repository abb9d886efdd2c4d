"""Fit an outcome with limits or ties: learn indices, model the cells, recalibrate and centre.

As elsewhere, everyone shares one effect unless held-out data support more. Here that is one shift
on each person's own normal scale, so the change in their mean follows their baseline.
"""

from dataclasses import replace

import numpy as np

from cmcstats.arrays import derive_seed, effective_size, subsample
from cmcstats.conformal.grid_system import GridSystem
from cmcstats.conformal.grid_tables import GridTables
from cmcstats.conformal.on_grid import blocks
from cmcstats.conformal.system import HeldOut
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import Study, difference, even_propensity
from cmcstats.learning.base_learners import EFFECT_BLEND
from cmcstats.learning.cell_model import N_NAMED, PROPENSITY, VARIATION, CellProblem
from cmcstats.learning.crossfit import CrossFit
from cmcstats.learning.doubly_robust import RobustScores
from cmcstats.learning.effect_calibration import R_BLEND
from cmcstats.learning.grid import Grid
from cmcstats.learning.indices import (
    Index,
    IndexLearner,
    Indices,
    Residuals,
    find_variation,
)
from cmcstats.learning.noise import fit_noise
from cmcstats.learning.nuisance import Nuisance
from cmcstats.learning.variation import SIGNIFICANT, Variation, share_to_keep
from cmcstats.learning.workers import Workers
from cmcstats.methods.forecasters import ForecastModels, IndexForecaster
from cmcstats.outliers import without_outlier

# A cell model has under a hundred coefficients, which this many rows fix.
_MOST_ROWS = 20_000


class GridSteps:
    """What follows the nuisance models. The second stage is the X-learner's."""

    def __init__(
        self, study: Study, grid: Grid, options: Options, nuisance: Nuisance, workers: Workers
    ) -> None:
        self.study = study = replace(study, y=without_outlier(study.y))
        self.grid, self.options, self.nuisance, self.workers = grid, options, nuisance, workers
        seed, self.cells = derive_seed(options.seed, "indices"), grid.cells(study.y)
        self.learner = IndexLearner(study, study.x, nuisance.folds, seed, workers)
        scores = RobustScores(study, nuisance.arms.held_out, nuisance.propensity)
        self.means = [scores.mean(arm)[0] for arm in range(study.n_arms)]
        # A user's estimator speaks through the meta-learner, so the other indices stay simple.
        self.blend = EFFECT_BLEND if options.estimator is None else R_BLEND
        self.n_scores = np.bincount(study.arm).tolist()
        self.rows = subsample(np.arange(len(study)), _MOST_ROWS)

    def fit(
        self, second_stage: CrossFit | None
    ) -> tuple[ForecastModels, ForecastModels, GridSystem]:
        """The forecasts of outcomes and of effects, and their system."""
        study, nuisance, learner = self.study, self.nuisance, self.learner
        on_all = second_stage if study.modifiers is None else None
        baseline, effect = learner.of_meta_learner(nuisance.arms.fit, on_all, self.grid.score)
        scored = learner.learn(self.blend, "baseline", self.grid.scores[self.cells])
        absent = Index.absent(len(study))
        constant = Indices(
            scored, absent, absent, [baseline, *learner.of_hurdles(self.grid, self.blend)]
        )
        residuals = self._residuals(constant)

        indices, variation = self._calibrate(constant, residuals, learner, effect)
        tables, people = self._tables(indices)
        forecaster = IndexForecaster(
            tables, indices.predict, nuisance.propensity_model.final, nuisance.support
        )
        learned = difference(nuisance.arms.held_out)
        if on_all is not None:
            learned = on_all.held_out(study.x, self.workers)
        of_outcomes = ForecastModels(people, forecaster, learned, variation)
        unadapted = replace(self.options, adaptive=False)
        noise = fit_noise(study, nuisance.arms, nuisance.propensity, unadapted, self.workers)
        system = GridSystem(tables, tables, noise.share)
        if second_stage is None or study.modifiers is None:
            return of_outcomes, of_outcomes, system

        on_modifiers = replace(learner, x=study.modifiers)
        effect = Index.centred(second_stage, study.modifiers, self.workers)
        indices, variation = self._calibrate(constant, residuals, on_modifiers, effect)
        served, tables, forecaster = self._project(*self._tables(indices), on_modifiers)
        learned = second_stage.held_out(study.modifiers, self.workers)
        of_effects = ForecastModels(served, forecaster, learned, variation)
        return of_outcomes, of_effects, system.serving(tables, people, served)

    def _problem(self, indices: Indices) -> CellProblem:
        study, rows = self.study, self.rows
        held_out = indices.held_out(self.nuisance.propensity)
        errors = self.grid.scores[self.cells] - indices.baseline.held_out
        contrasts = errors * (study.arm - held_out[:, PROPENSITY])
        dependence = study.sampling.take(rows).design_effect(contrasts[rows, None])
        size = effective_size(study.weights[rows]) / dependence
        weights = study.weights * size / study.weights[rows].sum()
        return CellProblem(held_out, study.arm, self.cells, weights).take(rows)

    def _residuals(self, indices: Indices) -> Residuals:
        model, held_out = (
            self._problem(indices).choose(self.grid),
            indices.held_out(self.nuisance.propensity),
        )
        return Residuals.of(model, held_out, self.study.arm, self.cells)

    def _calibrate(
        self, indices: Indices, residuals: Residuals, learner: IndexLearner, effect: Index
    ) -> tuple[Indices, Variation]:
        """Add the variation along `learner.x` that holds up, and then the spread."""
        study = self.study
        constant = residuals.constant_shift(study, self.nuisance.propensity)
        # One rate ratio, say, is a shift that grows with the baseline.
        along = [indices.baseline] if learner is self.learner else []
        columns = np.column_stack([learner.x, *(index.held_out for index in along)])
        pvalue = constant.pvalue(effect.held_out, learner.folds.labels, columns)
        if pvalue < SIGNIFICANT:
            problem = constant.r_learner_problem(learner.x)
            direct = learner.learn(R_BLEND, "direct", problem.y, weights=problem.weights)
            indices = replace(indices, variation=find_variation(constant, [effect, direct], along))
            if indices.variation.held_out.any():
                residuals = self._residuals(indices)
        if self.options.adaptive:
            indices = replace(
                indices, spread=self.learner.learn(R_BLEND, "spread", residuals.spread)
            )
        found = bool(indices.variation.held_out.any())
        return indices, Variation(pvalue, found=found, calibrated=True)

    def _tables(self, indices: Indices) -> tuple[GridTables, HeldOut]:
        study, nuisance, problem = self.study, self.nuisance, self._problem(indices)
        model = problem.choose(self.grid)
        if problem.indices[:, VARIATION].any():
            forms = replace(model.form, may_vary=False), model.form
            without, within = (problem.fit(form, model)[1] for form in forms)
            model = model.with_variation(share_to_keep(without - within))
        balancing = study.balancing_weights(nuisance.propensity)[self.rows]
        folds, held_out = nuisance.folds.labels[self.rows], indices.held_out(nuisance.propensity)
        tables = GridTables.of(self.grid, model, problem, folds, balancing, self.n_scores)
        tables = tables.centred(held_out, study.weights, self.means)
        forecast = tables.forecast(held_out, nuisance.propensity, nuisance.low_overlap)
        return tables, HeldOut(study, nuisance.folds, forecast)

    def _project(
        self, tables: GridTables, people: HeldOut, learner: IndexLearner
    ) -> tuple[HeldOut, GridTables, IndexForecaster]:
        """Model the people's distributions from the modifiers alone, as in a trial of draws."""
        study, full, scores = self.study, people.forecast.indices, self.grid.scores
        powers, arms = np.column_stack([scores, scores**2]), range(study.n_arms)
        means, squares = np.hstack(
            [
                [np.diff(tables.cumulative(full[r], a)) @ powers for a in arms]
                for r in blocks(len(full))
            ]
        ).T
        baseline = learner.learn(EFFECT_BLEND, "served baseline", means.mean(axis=1))
        variation = learner.learn(EFFECT_BLEND, "served variation", difference(means))
        left = means.mean(axis=1) - baseline.held_out
        variances = (squares - means**2).mean(axis=1) + (left - left.mean()) ** 2
        spread = learner.learn(R_BLEND, "served spread", variances / variances.mean() / 2)
        others = [
            learner.learn(R_BLEND, ("served", place), column)
            for place, column in enumerate(full.T[N_NAMED + 1 :])
        ]
        indices, even = Indices(baseline, variation, spread, others), even_propensity(means)
        held_out = indices.held_out(even)

        rows = np.resize(subsample(self.rows, _MOST_ROWS // 2), _MOST_ROWS // 2)
        levels = np.random.default_rng(self.learner.seed).permutation(len(rows)) + 0.5
        drawn = people.forecast.take(rows)
        draws = np.concatenate([tables.outcome(drawn, a).invert(levels / len(rows)) for a in arms])
        arm, rows = np.repeat(arms, len(rows)), np.tile(rows, len(arms))
        weights, folds = study.weights[rows], people.folds.labels[rows]
        problem = CellProblem(held_out[rows], arm, self.grid.cells(draws), weights / weights.mean())
        served = GridTables.of(
            self.grid, problem.choose(self.grid), problem, folds, weights, self.n_scores
        ).centred(held_out, study.weights, self.means)
        forecast = served.forecast(held_out, even, people.forecast.low_overlap)
        forecaster = IndexForecaster(served, indices.predict)
        return replace(people, forecast=forecast), served, forecaster
