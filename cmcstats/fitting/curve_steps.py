"""From held-out indices to each person's curves: keep what variation holds up, and calibrate."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import logit

from cmcstats.arrays import Floats, subsample
from cmcstats.censoring.exit_hazards import ExitHazards
from cmcstats.data.study import CENSORED, EVENT, Pair, Study, difference, even_propensity
from cmcstats.effects.calibration import R_BLEND
from cmcstats.effects.indices import (
    Index,
    Indexer,
    IndexLearner,
    Indices,
    Residuals,
    find_variation,
    held_out_between,
)
from cmcstats.effects.variation import SIGNIFICANT, Variation, share_to_keep, variation_by_pair
from cmcstats.heads.cells.tables import GridTables, Recalibrated
from cmcstats.heads.hazard.risk_curves import Incidence, RiskCurves
from cmcstats.learners.base_learners import EFFECT_BLEND
from cmcstats.learners.blend import Sparsest
from cmcstats.nuisance.scores.doubly_robust import Centres
from cmcstats.regressions.cell_model import VARIATION
from cmcstats.regressions.hazard import Hazard, HazardProblem
from cmcstats.regressions.timeline import REACHED, Exits
from cmcstats.sizes import LARGE_SAMPLE

# An effect has few modifiers, as a rule. The meta-learner is there for when it has many.
_DIRECT = Sparsest(R_BLEND.members)
_DRAWS = 10_000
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
        grid = self.curves.timeline.grid
        shifts = np.zeros(len(n_scores))
        return GridTables(grid, self.curves, self.by_fold, shifts, n_scores, self.curves.codes)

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
    exit_hazards: ExitHazards
    propensity: Floats
    chances: Floats
    drifts: bool

    @property
    def study(self) -> Study:
        return self.learner.study

    def indices(
        self, first: dict[int, Indices], baselines: list[Index], effects: list[Index]
    ) -> tuple[list[Indices], dict[Pair, Variation]]:
        """For each cause, from its `first` ones and the meta-learner's on the time lost."""
        study = self.study
        causes = []
        tests = []
        share = 1 / len(self._causes)
        for kind in self._causes:
            indices = Indices.constant(study, first[kind].baseline, baselines)
            exit_hazards = self._with_one_effect(kind, indices.held_out(self.propensity))
            along = [indices.baseline] if self.learner.x is study.x else []
            # Early events count most, as in Peto and Peto's test.
            emphases = [exit_hazards.survival(kind), exit_hazards.models[kind].clock[1]]
            early, drift = exit_hazards.residuals([kind, kind], emphases)
            other_estimates = [effects] if kind == EVENT else []
            variation, pvalues = self._vary(
                early, other_estimates, along, share * (1 - _TIMING_SHARE)
            )
            indices = replace(indices, variation=variation)
            tests.append(pvalues)
            # Hazards that cross for some people can cancel in that.
            if np.ptp(exit_hazards.exits.cells[exit_hazards.exits.kinds == kind]):
                timing, pvalues = self._vary(drift, [], along, share * _TIMING_SHARE)
                indices = replace(indices, spread=timing)
                tests.append(pvalues)
            causes.append(indices)
        by_arm = zip(
            *(part for each in causes for part in (each.variation, each.spread)), strict=True
        )
        varies = [False, *(any(index.held_out.any() for index in own) for own in by_arm)]
        least = {pair: min(test[pair] for test in tests) for pair in study.pairs}
        return causes, variation_by_pair(least, varies)

    def curves(self, causes: list[Indices], centres: list[Centres]) -> CurveModel:
        """The `centres` are those of the risk, and of the time free of the event."""
        study = self.study
        timeline = self.exit_hazards.timeline
        held_out = np.stack([each.held_out(self.propensity) for each in causes], axis=1)
        problems = [self._problem(k, held_out[:, place]) for place, k in enumerate(self._causes)]
        final = Incidence(list(map(self._shrunk, problems)))

        weights = self.exit_hazards.known_weights() * study.balancing_weights(self.chances)
        rows = subsample(np.flatnonzero(weights), LARGE_SAMPLE)
        folds = self.learner.labels[rows]
        levels = np.empty((len(rows), 2))
        refits = []
        for fold in range(len(self.learner.folds[0])):
            hazards = [
                problem.take(problem.folds != fold).fit(model.form, drifts=self.drifts)[0]
                for problem, model in zip(problems, final.hazards, strict=True)
            ]
            own = rows[folds == fold]
            refits.append(Incidence(hazards))
            exits = self.exit_hazards.exits.take(own)
            levels[folds == fold] = refits[-1].levels(held_out[own], study.arm[own], exits)

        recalibrated = Recalibrated.of(final, levels, weights[rows])
        curves = RiskCurves(timeline, final, recalibrated, range(study.n_arms))
        curves = curves.centred(held_out, *centres)
        by_fold = [
            replace(
                curves,
                incidence=refit,
                recalibrated=Recalibrated.of(refit, levels[folds != k], weights[rows][folds != k]),
            )
            for k, refit in enumerate(refits)
        ]
        return CurveModel(curves, by_fold, held_out, [each.predict for each in causes])

    def project(self, model: CurveModel, centres: list[Centres]) -> CurveModel:
        """Model people's curves from the learner's covariates alone, as in a trial of draws."""
        study = self.study
        learner = self.learner
        timeline = self.exit_hazards.timeline
        arms = range(study.n_arms)
        pairs = study.comparisons
        learn = partial(learner.learn, among=np.full(len(study), True))
        free = model.tables(study.sizes).forecast(model.indices, self.propensity, None).means
        lost = logit((1 - free / timeline.horizon).clip(_LEAST_SHARE, 1 - _LEAST_SHARE))
        baseline = learn(EFFECT_BLEND, "served baseline", lost.mean(axis=1))
        variation = [learn(EFFECT_BLEND, "served variation", difference(lost, p)) for p in pairs]
        risks = logit(model.curves.forecast(model.indices, self.propensity, None).means)
        timing = [learn(R_BLEND, "served timing", difference(risks - lost, p)) for p in pairs]
        indices = Indices(baseline, variation, timing, [])
        held_out = indices.held_out(even_propensity(*lost.shape))

        rows = np.resize(subsample(np.arange(len(study)), _DRAWS), _DRAWS)
        levels = (np.random.default_rng(learner.seed).permutation(_DRAWS)[:, None] + 0.5) / _DRAWS
        cells = np.ravel(
            [(model.curves.risks(model.indices[rows], a) < levels).sum(1) for a in arms]
        )
        exits = Exits(
            cells.clip(max=len(timeline) - 1), np.where(cells < len(timeline), EVENT, REACHED)
        )
        arm = np.repeat(arms, _DRAWS)
        rows = np.tile(rows, len(arms))
        weights = study.weights[rows]
        held_out = held_out[:, None]
        problem = HazardProblem.of(
            held_out[rows, 0], arm, exits, EVENT, weights, 0 * arm, len(arms)
        )
        incidence = Incidence([self._chosen(problem)])
        ranks = incidence.levels(held_out[rows], arm, exits)
        curves = RiskCurves(timeline, incidence, Recalibrated.of(incidence, ranks, weights), arms)
        curves = curves.centred(held_out, *centres)
        return CurveModel(curves, [], held_out, [indices.predict])

    @property
    def _causes(self) -> list[int]:
        return [kind for kind in self.exit_hazards.models if kind != CENSORED]

    @cached_property
    def _dependence(self) -> float:
        """How many clustered people say as much about the treatment as one independent person."""
        if self.study.sampling.clusters is None:
            return 1.0
        treatment_residuals = (np.column_stack(self.study.assigned) - self.propensity)[:, 1:]
        contrasts = self.exit_hazards.residuals([EVENT])[0].shift[:, None] * treatment_residuals
        return self.study.sampling.design_effect(contrasts)

    def _with_one_effect(self, kind: int, indices: Floats) -> ExitHazards:
        return replace(
            self.exit_hazards,
            indices=self.exit_hazards.indices | {kind: indices},
            models=self.exit_hazards.models | {kind: self._chosen(self._problem(kind, indices))},
        )

    def _vary(
        self,
        residuals: Residuals,
        other_estimates: list[list[Index]],
        along: list[Index],
        share: float,
    ) -> tuple[list[Index], dict[Pair, float]]:
        """What holds up in each comparison, and each pair's p-value.

        This test has its `share` of the level (Bonferroni).
        """
        study = self.study
        learner = self.learner
        learned = []
        constants = {p: residuals.constant_shift(study, self.chances, p) for p in study.pairs}
        for place, pair in enumerate(study.comparisons):
            direct = learner.solve(_DIRECT, "direct", constants[pair].r_learner_problem(learner.x))
            estimates = [direct, *(other[place] for other in other_estimates)]
            # Their errors differ, and held-out data are too noisy to set better shares.
            learned.append(Index.combined(estimates, np.full(len(estimates), 1 / len(estimates))))
        columns = np.column_stack([learner.x, *(index.held_out for index in along)])
        pvalues = {}
        for pair, constant in constants.items():
            pvalue = constant.pvalue(held_out_between(learned, pair), learner.labels, columns)
            pvalues[pair] = min(pvalue / share, 1.0)
        kept = [
            find_variation(constants[pair], [index], along)
            if pvalues[pair] < SIGNIFICANT
            else Index.absent(len(study))
            for pair, index in zip(study.comparisons, learned, strict=True)
        ]
        return kept, pvalues

    def _problem(self, kind: int, indices: Floats) -> HazardProblem:
        exit_hazards = replace(self.exit_hazards, indices={kind: indices})
        problem = exit_hazards.problem(kind, self.study.weights, self.learner.labels)
        return replace(problem, weights=problem.weights / self._dependence)

    def _chosen(self, problem: HazardProblem) -> Hazard:
        return problem.choose(len(self.exit_hazards.timeline), drifts=self.drifts)

    def _shrunk(self, problem: HazardProblem) -> Hazard:
        model = self._chosen(problem)
        if not model.slopes[model.form.block(VARIATION)].any():
            return model
        forms = replace(model.form, may_vary=False), model.form
        without, within = (problem.fit(form, drifts=self.drifts)[1] for form in forms)
        return model.with_variation(share_to_keep(without - within))
