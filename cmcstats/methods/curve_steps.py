"""From held-out indices to each person's curves: keep what variation holds up, and calibrate."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import logit

from cmcstats.arrays import Floats, subsample
from cmcstats.conformal.grid_tables import GridTables, Recalibrated
from cmcstats.conformal.risk_curves import Incidence, RiskCurves
from cmcstats.inputs.study import CENSORED, EVENT, TREATED, Study, difference, even_propensity
from cmcstats.learning.base_learners import EFFECT_BLEND
from cmcstats.learning.blend import Sparsest
from cmcstats.learning.censoring import Leaving
from cmcstats.learning.effect_calibration import R_BLEND
from cmcstats.learning.hazard import Hazard, HazardProblem
from cmcstats.learning.indices import (
    Index,
    Indexer,
    IndexLearner,
    Indices,
    Residuals,
    find_variation,
)
from cmcstats.learning.timeline import REACHED, Exits
from cmcstats.learning.variation import SIGNIFICANT, Variation, share_to_keep

# An effect has few modifiers, as a rule. The meta-learner is there for when it has many.
_DIRECT = Sparsest(R_BLEND.members)
_ROWS_TO_RECALIBRATE, _DRAWS = 50_000, 10_000
_LEAST_SHARE = 1e-6
# Of the significance level: the part for variation in when the treatment acts.
_TIMING_SHARE = 0.15


@dataclass(frozen=True)
class CurveModel:
    """`curves` for everyone and `by_fold` without each, with the fit's people's `indices`.

    `causes` give new people theirs.
    """

    curves: RiskCurves
    by_fold: list[RiskCurves]
    indices: Floats
    causes: list[Indexer]

    def tables(self, n_scores: list[int]) -> GridTables:
        """For the time scale."""
        grid, shifts = self.curves.timeline.grid, np.zeros(len(n_scores))
        return GridTables(grid, self.curves, self.by_fold, shifts, n_scores)

    @property
    def indexer(self) -> Indexer:
        return partial(_by_cause, self.causes)


def _by_cause(causes: list[Indexer], x: Floats, propensity: Floats) -> Floats:
    return np.stack([indexer(x, propensity) for indexer in causes], axis=1)


@dataclass(frozen=True)
class CurveSteps:
    """With `drifts`, the covariates' hazard ratios may change over time.

    Variation is sought along the `learner`'s covariates.
    """

    learner: IndexLearner
    leaving: Leaving
    propensity: Floats
    drifts: bool

    @property
    def study(self) -> Study:
        return self.learner.study

    def indices(
        self, first: dict[int, Indices], baselines: list[Index], effect: Index
    ) -> tuple[list[Indices], Variation]:
        """For each cause, from its `first` ones and the meta-learner's on the time lost."""
        absent, causes, pvalues = Index.absent(len(self.study)), [], []
        share = 1 / len(self._causes)
        for kind in self._causes:
            indices = Indices(first[kind].baseline, absent, absent, baselines)
            leaving = self._with_one_effect(kind, indices.held_out(self.propensity))
            along = [indices.baseline] if self.learner.x is self.study.x else []
            # Early events count most, as in Peto and Peto's test.
            early = leaving.residuals(kind, leaving.survival(kind))
            rivals = [effect] if kind == EVENT else []
            variation, pvalue = self._vary(early, rivals, along, share * (1 - _TIMING_SHARE))
            # Hazards that cross for some people can cancel in that.
            timing, other_pvalue = absent, 1.0
            if np.ptp(leaving.exits.cells[leaving.exits.kinds == kind]):
                drift = leaving.residuals(kind, leaving.models[kind].clock[1])
                timing, other_pvalue = self._vary(drift, [], along, share * _TIMING_SHARE)
            causes.append(replace(indices, variation=variation, spread=timing))
            pvalues += [pvalue, other_pvalue]
        found = any(each.variation.held_out.any() or each.spread.held_out.any() for each in causes)
        return causes, Variation(min(pvalues), found=found, calibrated=True)

    def curves(self, causes: list[Indices], means: Floats) -> CurveModel:
        """`means` has a row for each arm, with its risk and its time free of the event."""
        study, timeline = self.study, self.leaving.timeline
        held_out = np.stack([each.held_out(self.propensity) for each in causes], axis=1)
        problems = [self._problem(k, held_out[:, place]) for place, k in enumerate(self._causes)]
        final = Incidence(list(map(self._shrunk, problems)))

        weights = self.leaving.known_weights() * study.balancing_weights(self.propensity)
        rows = subsample(np.flatnonzero(weights), _ROWS_TO_RECALIBRATE)
        folds, levels, refits = self.learner.folds.labels[rows], np.empty((len(rows), 2)), []
        for fold in range(len(self.learner.folds)):
            hazards = [
                problem.take(problem.folds != fold).fit(model.form, drifts=self.drifts)[0]
                for problem, model in zip(problems, final.hazards, strict=True)
            ]
            own = rows[folds == fold]
            refits.append(Incidence(hazards))
            exits = self.leaving.exits.take(own)
            levels[folds == fold] = refits[-1].levels(held_out[own], study.arm[own], exits)

        curves = RiskCurves(timeline, final, Recalibrated.of(final, levels, weights[rows]))
        curves = curves.centred(held_out, study.weights, means, np.bincount(study.arm))
        by_fold = [
            replace(
                curves,
                incidence=refit,
                recalibrated=Recalibrated.of(refit, levels[folds != k], weights[rows][folds != k]),
            )
            for k, refit in enumerate(refits)
        ]
        return CurveModel(curves, by_fold, held_out, [each.predict for each in causes])

    def project(self, model: CurveModel, means: Floats) -> CurveModel:
        """Model people's curves from the learner's covariates alone, as in a trial of draws."""
        study, learner, timeline = self.study, self.learner, self.leaving.timeline
        sizes, arms = np.bincount(study.arm), range(study.n_arms)
        free = model.tables(sizes.tolist()).forecast(model.indices, self.propensity, None).means
        lost = logit((1 - free / timeline.horizon).clip(_LEAST_SHARE, 1 - _LEAST_SHARE))
        baseline = learner.learn(EFFECT_BLEND, "served baseline", lost.mean(axis=1))
        variation = learner.learn(EFFECT_BLEND, "served variation", difference(lost))
        risks = logit(model.curves.forecast(model.indices, self.propensity, None).means)
        timing = learner.learn(R_BLEND, "served timing", difference(risks - lost))
        indices = Indices(baseline, variation, timing, [])
        held_out = indices.held_out(even_propensity(lost))

        rows = np.resize(subsample(np.arange(len(study)), _DRAWS), _DRAWS)
        levels = (np.random.default_rng(learner.seed).permutation(_DRAWS)[:, None] + 0.5) / _DRAWS
        cells = np.ravel(
            [(model.curves.risks(model.indices[rows], a) < levels).sum(1) for a in arms]
        )
        exits = Exits(
            cells.clip(max=len(timeline) - 1), np.where(cells < len(timeline), EVENT, REACHED)
        )
        arm, rows = np.repeat(arms, _DRAWS), np.tile(rows, len(arms))
        weights, held_out = study.weights[rows], held_out[:, None]
        problem = HazardProblem.of(held_out[rows, 0], arm, exits, EVENT, weights, 0 * arm)
        incidence = Incidence([self._chosen(problem)])
        ranks = incidence.levels(held_out[rows], arm, exits)
        curves = RiskCurves(timeline, incidence, Recalibrated.of(incidence, ranks, weights))
        curves = curves.centred(held_out, study.weights, means, sizes)
        return CurveModel(curves, [], held_out, [indices.predict])

    @property
    def _causes(self) -> list[int]:
        return [kind for kind in self.leaving.models if kind != CENSORED]

    @cached_property
    def _dependence(self) -> float:
        """How many clustered people say as much about the treatment as one independent person."""
        leaning = self.study.arm - self.propensity[:, TREATED]
        contrasts = self.leaving.residuals(EVENT).shift * leaning
        return self.study.sampling.design_effect(contrasts[:, None])

    def _with_one_effect(self, kind: int, indices: Floats) -> Leaving:
        return replace(
            self.leaving,
            indices=self.leaving.indices | {kind: indices},
            models=self.leaving.models | {kind: self._chosen(self._problem(kind, indices))},
        )

    def _vary(
        self, residuals: Residuals, rivals: list[Index], along: list[Index], share: float
    ) -> tuple[Index, float]:
        """What holds up, and its p-value, given this test's `share` of the level (Bonferroni)."""
        learner, constant = self.learner, residuals.constant_shift(self.study, self.propensity)
        problem = constant.r_learner_problem(learner.x)
        estimates = [learner.learn(_DIRECT, "direct", problem.y, weights=problem.weights), *rivals]
        # Their errors differ, and held-out data are too noisy to set better shares.
        learned = Index.combined(estimates, np.full(len(estimates), 1 / len(estimates)))
        columns = np.column_stack([learner.x, *(index.held_out for index in along)])
        pvalue = min(constant.pvalue(learned.held_out, learner.folds.labels, columns) / share, 1.0)
        if pvalue >= SIGNIFICANT:
            return Index.absent(len(self.study)), pvalue
        return find_variation(constant, [learned], along), pvalue

    def _problem(self, kind: int, indices: Floats) -> HazardProblem:
        leaving = replace(self.leaving, indices={kind: indices})
        problem = leaving.problem(kind, self.study.weights, self.learner.folds.labels)
        return replace(problem, weights=problem.weights / self._dependence)

    def _chosen(self, problem: HazardProblem) -> Hazard:
        return problem.choose(len(self.leaving.timeline), drifts=self.drifts)

    def _shrunk(self, problem: HazardProblem) -> Hazard:
        model = self._chosen(problem)
        if not model.slopes[1].any():
            return model
        forms = replace(model.form, may_vary=False), model.form
        without, within = (problem.fit(form, drifts=self.drifts)[1] for form in forms)
        return model.with_variation(share_to_keep(without - within))
