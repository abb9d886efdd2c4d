"""Fit an outcome with limits or ties: learn indices, model the cells, recalibrate and centre.

The indices are learned on the outcome's normal scores, which a long tail cannot sway. The shared
effect is one shift on each person's own normal scale, so their mean's change follows the baseline.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from cmcstats.arrays import Floats, Ints, effective_size, subsample
from cmcstats.data.options import Options
from cmcstats.data.study import Study, difference, even_propensity
from cmcstats.distributions.on_grid import blocks
from cmcstats.effects.effect_step import fit_effect, variation_by_pair
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Index, Indices
from cmcstats.effects.meta_learner import MetaLearnerFit
from cmcstats.effects.residuals import Residuals
from cmcstats.fitting.forecasters import ForecastModels, Systems
from cmcstats.fitting.stages import DrawnTrial, Stage, fit_stages
from cmcstats.functions import Interpolate
from cmcstats.heads.cells.residuals import cell_residuals
from cmcstats.heads.cells.system import grid_system
from cmcstats.heads.cells.tables import GridTables
from cmcstats.heads.location_scale.noise import noise_shares
from cmcstats.learners.base_learners import EFFECT_BLEND, R_BLEND, index_blend
from cmcstats.learners.blend import Blend
from cmcstats.nuisance.models import Nuisance
from cmcstats.nuisance.scores.doubly_robust import Centres
from cmcstats.outliers import without_outlier
from cmcstats.regressions.cell_model import CellProblem, IndexColumns
from cmcstats.regressions.grid import Grid
from cmcstats.sizes import FINE_SAMPLE

CellStage = Stage[GridTables, Indices]


def fit_cells(
    grid: Grid, options: Options, meta: MetaLearnerFit, learner: IndexLearner, centres: Centres
) -> tuple[ForecastModels, ForecastModels, Systems]:
    """The forecasts of outcomes and of effects, and their systems."""
    # One outlier must not move everyone's prediction. It still counts in the averages.
    scores = meta.nuisance.scores.with_outcome(without_outlier(learner.study.y))
    nuisance = replace(meta.nuisance, scores=scores)
    meta = replace(meta, nuisance=nuisance)
    learner = replace(learner, study=nuisance.study)

    blend = index_blend(options.estimator)
    meta_baseline, learned = learner.of_arms(meta.means, (Interpolate(grid.means, grid.scores),))
    baseline = learner.learn(blend, "baseline", grid.scores[grid.cells(learner.study.y)])
    others = [meta_baseline, *_hurdle_indices(grid, learner, blend)]
    constant = Indices.constant(learner.study, baseline, others)
    steps = CellSteps(grid, nuisance, learner, constant, centres, options.adaptive)
    full, marginal = fit_stages(steps, learner, learned, meta)

    shares = noise_shares(nuisance, options, learner.workers)
    of_outcomes = full.forecasts(full.head, meta)
    of_effects = of_outcomes if marginal is full else marginal.forecasts(marginal.head, meta)
    return of_outcomes, of_effects, partial(grid_system, full.head, marginal.head, shares)


def _hurdle_indices(grid: Grid, learner: IndexLearner, blend: Blend) -> list[Index]:
    """The chance of stopping at each hurdle, and the outcome of those who pass them all."""
    cells = grid.cells(learner.study.y)
    left = learner.study.seen
    indices = []
    for cell in grid.hurdles:
        indices.append(learner.learn(blend, ("hurdle", cell), cells == cell, among=left))
        left = left & (cells != cell)
    if indices:
        indices.append(learner.learn(blend, "rest", grid.scores[cells], among=left))
    return indices


@dataclass(frozen=True)
class CellSteps:
    """`constant` are the indices under which everyone has the same effect and spread.

    The spread is learned from every covariate, by `spread_learner`, if it is `adaptive`.
    """

    grid: Grid
    nuisance: Nuisance
    spread_learner: IndexLearner
    constant: Indices
    centres: Centres
    adaptive: bool

    @property
    def study(self) -> Study:
        return self.nuisance.study

    def fit(self, learner: IndexLearner, learned: list[Index]) -> CellStage:
        study = self.study
        nuisance = self.nuisance
        residuals, spread_scores = self._constant_residuals
        working = residuals.working(study, nuisance.chances)
        effect = fit_effect(working, learner, learned, self.constant.baseline)
        indices = replace(self.constant, variation=effect.variation)
        if self.adaptive:
            if any(index.held_out.any() for index in effect.variation):
                _, spread_scores = self._residuals(indices)
            spread = self.spread_learner.learn(R_BLEND, "spread", spread_scores)
            indices = indices.with_spread(spread)

        problem = self._problem(indices)
        choice = problem.choose(self.grid, learner.workers)
        balancing = study.balancing_weights(nuisance.chances)[self._rows]
        folds = learner.labels[self._rows]
        tables = GridTables.of(self.grid, choice, problem, folds, balancing, study.sizes)
        tables = tables.centred(indices.held_out(nuisance.propensity), self.centres)
        return Stage(
            tables, indices, nuisance.propensity, variation_by_pair([effect]), effect.std_errs
        )

    def project(self, stage: CellStage, learner: IndexLearner) -> CellStage:
        study = self.study
        grid = self.grid
        indices = self._marginal_indices(stage, learner)
        even = even_propensity(*stage.propensity.shape)
        held_out = indices.held_out(even)

        trial = DrawnTrial.of(learner)
        people = trial.people
        forecast = stage.head.forecast(stage.held_out[people], stage.propensity[people], None)
        arms = range(study.n_arms)
        draws = [stage.head.outcome(forecast, arm).invert(trial.levels) for arm in arms]
        cells = grid.cells(np.concatenate(draws))
        problem = CellProblem(held_out[trial.rows], trial.arm, cells, trial.weights, study.n_arms)
        folds = learner.labels[trial.rows]
        choice = problem.choose(grid, learner.workers)
        tables = GridTables.of(grid, choice, problem, folds, trial.weights, study.sizes)
        tables = tables.centred(held_out, self.centres)
        return Stage(tables, indices, even, stage.variation, stage.std_errs, is_marginal=True)

    def _marginal_indices(self, stage: CellStage, learner: IndexLearner) -> Indices:
        """From the mean and the variance of each person's normal score, under each arm."""
        study = self.study
        full = stage.held_out
        powers = np.column_stack([self.grid.scores, self.grid.scores**2])
        moments = [
            [
                np.diff(stage.head.cumulative(full[rows], arm)) @ powers
                for arm in range(study.n_arms)
            ]
            for rows in blocks(len(full))
        ]
        means, squares = np.hstack(moments).T
        baseline = learner.project(EFFECT_BLEND, "baseline", means.mean(axis=1))
        variation = [
            learner.project(EFFECT_BLEND, "variation", difference(means, pair))
            for pair in study.comparisons
        ]
        unexplained = means.mean(axis=1) - baseline.held_out
        variances = (squares - means**2).mean(axis=1) + (unexplained - unexplained.mean()) ** 2
        spread = learner.project(R_BLEND, "spread", variances / variances.mean() / 2)
        hurdles = IndexColumns.of(full, study.n_arms).others.T[1:]
        others = [learner.project(R_BLEND, place, each) for place, each in enumerate(hurdles)]
        indices = replace(Indices.constant(study, baseline, others), variation=variation)
        return indices.with_spread(spread)

    @cached_property
    def _cells(self) -> Ints:
        return self.grid.cells(self.study.y)

    @cached_property
    def _rows(self) -> Ints:
        """Who the cell model is fitted to."""
        return subsample(np.flatnonzero(self.study.seen), FINE_SAMPLE)

    @cached_property
    def _constant_residuals(self) -> tuple[Residuals, Floats]:
        return self._residuals(self.constant)

    def _residuals(self, indices: Indices) -> tuple[Residuals, Floats]:
        model = self._problem(indices).choose(self.grid, self.spread_learner.workers).averaged
        held_out = indices.held_out(self.nuisance.propensity)
        return cell_residuals(model, held_out, self.study.arm, self._cells)

    def _problem(self, indices: Indices) -> CellProblem:
        """Its weights sum to the number of independent people who would say as much."""
        study = self.study
        rows = self._rows
        propensity = self.nuisance.propensity
        errors = (self.grid.scores[self._cells] - indices.baseline.held_out)[rows, None]
        treatment_residuals = np.column_stack(study.assigned)[rows, 1:] - propensity[rows, 1:]
        dependence = study.sampling.take(rows).design_effect(errors * treatment_residuals)
        size = effective_size(study.weights[rows]) / dependence
        weights = study.weights * size / study.weights[rows].sum()
        held_out = indices.held_out(propensity)
        problem = CellProblem(
            held_out, study.arm, self._cells, weights, study.n_arms, is_calibrated=True
        )
        return problem.take(rows)
