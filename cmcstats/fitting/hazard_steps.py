"""Fit each person's risk curves: run the effect step, model the hazards, recalibrate and centre."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import logit

from cmcstats.arrays import Floats, subsample
from cmcstats.censoring.exit_hazards import ExitHazards
from cmcstats.data.study import EVENT, Study, difference, even_propensity
from cmcstats.effects.effect_step import fit_effect, variation_by_pair
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Index, Indices, IndicesByCause
from cmcstats.effects.residuals import Residuals
from cmcstats.fitting.stages import DrawnTrial, Stage
from cmcstats.heads.cells.tables import GridTables, Recalibrated
from cmcstats.heads.hazard.risk_curves import Incidence, RiskCurves
from cmcstats.learners.base_learners import EFFECT_BLEND, R_BLEND
from cmcstats.nuisance.models import Nuisance
from cmcstats.nuisance.scores.doubly_robust import Centres
from cmcstats.regressions.cell_model import Form
from cmcstats.regressions.choice import Choice
from cmcstats.regressions.hazard import Hazard, HazardProblem
from cmcstats.regressions.timeline import REACHED, Exits, Timeline
from cmcstats.sizes import LARGE_SAMPLE

_LEAST_SHARE = 1e-6
# Of the prior odds and the significance level: the part for when the treatment acts.
_TIMING_SHARE = 0.15
# An error in that partly cancels by the horizon. This is about what is left, beside one in size.
_TIMING_WEIGHT = 0.5


@dataclass(frozen=True)
class HazardHead:
    """The head of the risk: the `final` curves, and those `by_fold` that never saw each fold."""

    final: RiskCurves
    by_fold: list[RiskCurves]

    def on_time(self, n_scores: list[int]) -> GridTables:
        """The head of the time free of the event."""
        final = self.final
        shifts = np.zeros(len(n_scores))
        return GridTables(final.timeline.grid, final, self.by_fold, shifts, n_scores, final.codes)


HazardStage = Stage[HazardHead, IndicesByCause]


@dataclass(frozen=True)
class HazardSteps:
    """`constant` has each cause's indices under which everyone has the same hazard ratio.

    The `centres` are those of the risk, and of the time free of the event. With `drifts`, the
    covariates' hazard ratios may change over time.
    """

    nuisance: Nuisance
    exit_hazards: ExitHazards
    constant: dict[int, Indices]
    centres: list[Centres]
    drifts: bool

    @property
    def study(self) -> Study:
        return self.nuisance.study

    def fit(self, learner: IndexLearner, learned: list[Index]) -> HazardStage:
        """The `learned` effects are on the time lost to the event."""
        study = self.study
        chances = self.nuisance.chances
        share = 1 / len(self.constant)
        # The meta-learner knows nothing of other causes, or of timing.
        unlearned = [Index.absent(len(study))] * len(learned)
        exits = self.exit_hazards.exits
        causes = []
        effects = []
        std_errs = []
        for kind, constant in self.constant.items():
            early, drift = self._residuals(kind, constant)
            step = partial(fit_effect, learner=learner, baseline=constant.baseline)
            own = learned if kind == EVENT else unlearned
            size = step(
                early.working(study, chances), learned=own, share=share * (1 - _TIMING_SHARE)
            )
            effects.append(size)
            std_errs += size.std_errs if kind == EVENT else []
            indices = replace(constant, variation=size.variation)
            # Hazards that cross for some people can cancel in that.
            if np.ptp(exits.cells[exits.kinds == kind]):
                working = drift.working(study, chances)
                timing = step(working, learned=unlearned, share=share * _TIMING_SHARE)
                effects.append(timing)
                indices = replace(indices, spread_or_timing=timing.variation)
                if kind == EVENT:
                    std_errs += [each.times(_TIMING_WEIGHT) for each in timing.std_errs]
            causes.append(indices)
        by_cause = IndicesByCause(causes)
        propensity = self.nuisance.propensity
        curves = self._curves(by_cause.held_out(propensity), learner)
        std_errs = std_errs or unlearned
        return Stage(curves, by_cause, propensity, variation_by_pair(effects), std_errs)

    def project(self, stage: HazardStage, learner: IndexLearner) -> HazardStage:
        """The marginal curves are those of the event alone."""
        n_arms = self.study.n_arms
        timeline = self.exit_hazards.timeline
        indices = IndicesByCause([self._marginal_indices(stage, learner)])
        even = even_propensity(*stage.propensity.shape)
        held_out = indices.held_out(even)

        trial = DrawnTrial.of(learner)
        risks = [stage.head.final.risks(stage.held_out[trial.people], a) for a in range(n_arms)]
        cells = (np.array(risks) < trial.levels[:, None]).sum(axis=-1).ravel()
        kinds = np.where(cells < len(timeline), EVENT, REACHED)
        exits = Exits(cells.clip(max=len(timeline) - 1), kinds)
        drawn = held_out[trial.rows]
        folds = learner.labels[trial.rows]
        problem = HazardProblem.of(
            drawn[:, 0], trial.arm, exits, EVENT, trial.weights, folds, n_arms
        )
        incidence = Incidence([self._choose(problem).averaged])
        levels = incidence.levels(drawn, trial.arm, exits)
        recalibrated = Recalibrated.of(incidence, levels, trial.weights)
        curves = RiskCurves(self._timeline, incidence, recalibrated, range(n_arms))
        curves = curves.centred(held_out, *self.centres)
        head = HazardHead(curves, [])
        return Stage(head, indices, even, stage.variation, stage.std_errs, is_marginal=True)

    def _residuals(self, kind: int, constant: Indices) -> list[Residuals]:
        """Under one hazard ratio: those for a shift of the log hazard, and for its drift."""
        held_out = constant.held_out(self.nuisance.propensity)
        model = self._choose(self._problem(kind, held_out)).averaged
        exit_hazards = replace(
            self.exit_hazards,
            indices=self.exit_hazards.indices | {kind: held_out},
            models=self.exit_hazards.models | {kind: model},
        )
        # Early events count most, as in Peto and Peto's test.
        early = exit_hazards.survival(kind)
        # On this scale, the slope along that emphasis is a log hazard ratio where one holds.
        at_exits = early[exit_hazards.exits.cells[exit_hazards.exits.kinds == kind]]
        early *= at_exits.sum() / (at_exits @ at_exits)
        return exit_hazards.residuals([kind, kind], [early, model.clock[1]])

    def _curves(self, indices: Floats, learner: IndexLearner) -> HazardHead:
        """From people's held-out `indices`, recalibrated by hazards that never saw their fold."""
        study = self.study
        exit_hazards = self.exit_hazards
        labels = learner.labels
        kinds = enumerate(self.constant)
        problems = [self._problem(kind, indices[:, place]) for place, kind in kinds]
        choices = [self._choose(problem, is_calibrated=True) for problem in problems]
        final = Incidence([choice.averaged for choice in choices])

        weights = exit_hazards.known_weights() * study.balancing_weights(self.nuisance.chances)
        rows = subsample(np.flatnonzero(weights), LARGE_SAMPLE)
        weights = weights[rows]
        folds = labels[rows]
        levels = np.empty((len(rows), 2))
        forms = [choice.likeliest.form for choice in choices]
        tasks = [(problems, forms, fold, self.drifts) for fold in range(labels.max() + 1)]
        refits = learner.workers.map(_refit, tasks)
        for fold, refit in enumerate(refits):
            own = rows[folds == fold]
            exits = exit_hazards.exits.take(own)
            levels[folds == fold] = refit.levels(indices[own], study.arm[own], exits)

        recalibrated = Recalibrated.of(final, levels, weights)
        curves = RiskCurves(self._timeline, final, recalibrated, range(study.n_arms))
        curves = curves.centred(indices, *self.centres)
        by_fold = []
        for fold, refit in enumerate(refits):
            recalibrated = Recalibrated.of(refit, levels[folds != fold], weights[folds != fold])
            by_fold.append(replace(curves, incidence=refit, recalibrated=recalibrated))
        return HazardHead(curves, by_fold)

    def _marginal_indices(self, stage: HazardStage, learner: IndexLearner) -> Indices:
        """From the log odds of each person's share of time lost, and of their risk, by arm."""
        study = self.study
        people = stage.held_out, stage.propensity, None
        free = stage.head.on_time(study.sizes).forecast(*people).means
        share_lost = 1 - free / self.exit_hazards.timeline.horizon
        lost = logit(share_lost.clip(_LEAST_SHARE, 1 - _LEAST_SHARE))
        lateness = logit(stage.head.final.forecast(*people).means) - lost
        baseline = learner.project(EFFECT_BLEND, "baseline", lost.mean(axis=1))
        pairs = study.comparisons
        variation = [learner.project(EFFECT_BLEND, "variation", difference(lost, p)) for p in pairs]
        timing = [learner.project(R_BLEND, "timing", difference(lateness, p)) for p in pairs]
        return Indices(baseline, variation, timing, [])

    @cached_property
    def _timeline(self) -> Timeline:
        return self.exit_hazards.timeline.rounded(self.study.follow_up)

    @cached_property
    def _dependence(self) -> float:
        """How many clustered people say as much about the treatment as one independent person."""
        study = self.study
        if study.sampling.clusters is None:
            return 1.0
        treatment_residuals = (np.column_stack(study.assigned) - self.nuisance.propensity)[:, 1:]
        contrasts = self.exit_hazards.residuals([EVENT])[0].shift[:, None] * treatment_residuals
        return study.sampling.design_effect(contrasts)

    def _problem(self, kind: int, indices: Floats) -> HazardProblem:
        exit_hazards = replace(self.exit_hazards, indices={kind: indices})
        problem = exit_hazards.problem(kind, self.study.weights, self.nuisance.folds[0].labels)
        return replace(problem, weights=problem.weights / self._dependence)

    def _choose(self, problem: HazardProblem, *, is_calibrated: bool = False) -> Choice[Hazard]:
        n_cells = len(self.exit_hazards.timeline)
        return problem.choose(n_cells, drifts=self.drifts, is_calibrated=is_calibrated)


def _refit(problems: list[HazardProblem], forms: list[Form], fold: int, drifts: bool) -> Incidence:
    """Each cause's hazard, without one fold."""
    parts = [problem.take(problem.folds != fold) for problem in problems]
    fits = [part.fit(form, drifts=drifts) for part, form in zip(parts, forms, strict=True)]
    return Incidence([hazard for hazard, _ in fits])
