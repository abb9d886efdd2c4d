"""Model every way of leaving follow-up, and make outcomes that censoring does not bias.

A pseudo-outcome has the mean of the real one if either the model of censoring or those of the
events are right (Cui et al., 2023). It is no draw of the outcome, so it gives no conformal score.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from cmcstats.arrays import Floats, Ints, Mask, subsample
from cmcstats.data.study import CENSORED, COMPETING, EVENT
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Index, Indices
from cmcstats.effects.residuals import Residuals
from cmcstats.learners.base_learners import EFFECT_BLEND, R_BLEND
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import CACHED_ROWS, chunks
from cmcstats.learners.members.additive import linear
from cmcstats.nuisance.assignment import Assignment
from cmcstats.nuisance.scores.weight_cap import censoring_caps
from cmcstats.regressions.cell_model import Difference
from cmcstats.regressions.hazard import Hazard, HazardProblem
from cmcstats.regressions.timeline import Exits, Timeline
from cmcstats.sizes import FINE_SAMPLE

_CAP_WITHOUT_MODEL = 40.0
# As a share of the mean. Someone who is all but sure to stay says little.
_LEAST_INFORMATION = 0.1
_FIRST_BLEND = Blend((linear,))


@dataclass(frozen=True)
class ExitHazards:
    """Some people's `exits`, with their `indices` and a model for each kind that anyone had.

    `caps` are the most that each person's weight for censoring may be. The events' models make up
    the rest.
    """

    timeline: Timeline
    exits: Exits
    arm: Ints
    indices: dict[int, Floats]
    models: dict[int, Hazard]
    n_arms: int
    caps: Floats

    def take(self, rows: Mask | Ints | slice) -> "ExitHazards":
        indices = {kind: values[rows] for kind, values in self.indices.items()}
        exits = self.exits.take(rows)
        return replace(self, exits=exits, arm=self.arm[rows], indices=indices, caps=self.caps[rows])

    def parts(self) -> list["ExitHazards"]:
        """Few enough people in each for a table by person and cell."""
        return [self.take(rows) for rows in chunks(len(self.arm), CACHED_ROWS)]

    def problem(self, kind: int, weights: Floats, folds: Ints) -> HazardProblem:
        return HazardProblem.of(
            self.indices[kind], self.arm, self.exits, kind, weights, folds, self.n_arms
        )

    def refitted(self, indices: dict[int, Floats], weights: Floats) -> "ExitHazards":
        """With a hazard for each arm, so that without covariates this is Kaplan-Meier."""
        exit_hazards = replace(self, indices=indices)
        models = {}
        for kind in indices:
            problem = exit_hazards.problem(kind, weights, np.zeros_like(self.arm))
            models[kind] = problem.fit(problem.form(len(self.timeline), Difference.SHAPE))[0]
        return replace(exit_hazards, models=models)

    def hazards(self, kind: int, arm: int | None = None) -> Floats:
        """Under an arm, or else under each person's own."""
        if kind not in self.models:
            return np.zeros((len(self.arm), len(self.timeline)))
        arms = self.arm if arm is None else np.full(len(self.arm), arm)
        return self.models[kind](self.indices[kind], arms)

    def risks(self, arm: int) -> Floats:
        return incidences(self.hazards(EVENT, arm), self.hazards(COMPETING, arm))[0]

    def spared(self, kind: int) -> Floats:
        """Each person's chance of reaching the horizon, if there were only that way to leave."""
        return np.concatenate([(1 - part.hazards(kind)).prod(axis=1) for part in self.parts()])

    def capped_weights(self) -> Floats:
        """The inverse of each person's chance that their outcome is known, or 0 if it is not."""
        return np.concatenate([part._known(part._inverse_chances()) for part in self.parts()])

    def weights_by_cell(self) -> Floats:
        """People x cells, so in single precision: one over the chance of no censoring before."""
        by_part = [part._inverse_chances()[:, :-1].astype(np.float32) for part in self.parts()]
        return np.concatenate(by_part)

    def known_weights(self) -> Floats:
        """The same for plain weighting, in which no model makes up for what a cap takes away."""
        return replace(self, caps=self.caps.clip(_CAP_WITHOUT_MODEL)).capped_weights()

    def pseudo_outcomes(self, time: Floats) -> tuple[Floats, Floats]:
        """Of the event by the horizon, and of the time free of it."""
        horizon = self.timeline.horizon
        own = self.capped_weights() * (self.exits.kinds == EVENT)
        corrections = [part.corrections() @ self.timeline.event_values for part in self.parts()]
        to_risk, to_time = np.concatenate(corrections).T
        risk = np.where(np.isnan(time), np.nan, own + to_risk)
        return risk, horizon - own * (horizon - time) + to_time

    def corrections(self) -> Floats:
        """By cell, the events expected of censored people, less those expected of censoring."""
        return self.carried() * self.hazards(EVENT)

    def carried(self) -> Floats:
        """By cell, the weight with which the models stand in for each person's own follow-up."""
        inverse = self._inverse_chances()
        cells = np.arange(len(self.timeline))
        left = (cells == self.exits.cells[:, None]) & (self.exits.kinds == CENSORED)[:, None]
        at_risk = cells <= self.exits.last_at_risk(CENSORED)[:, None]
        martingale = left * inverse[:, 1:] - at_risk * np.diff(inverse)
        events = self.hazards(EVENT)
        staying = (1 - events) * (1 - self.hazards(COMPETING))
        # Carrying them forwards avoids dividing by a small chance of survival.
        carried = np.zeros_like(events)
        for cell in cells[:-1]:
            carried[:, cell + 1] = carried[:, cell] * staying[:, cell] + martingale[:, cell]
        return carried

    def residuals(self, kinds: list[int], emphases: list[Floats] | None = None) -> list[Residuals]:
        """Martingale residuals: the scores for each log hazard, changed by its emphasis by cell."""
        emphases = emphases or [np.ones(len(self.timeline))] * len(kinds)
        by_part = [part._residuals(kinds, emphases) for part in self.parts()]
        shifts, informations = (np.hstack(each) for each in zip(*by_part, strict=True))
        return [
            Residuals(shift, each.clip(_LEAST_INFORMATION * each.mean()))
            for shift, each in zip(shifts, informations, strict=True)
        ]

    def survival(self, kind: int) -> Floats:
        """The mean chance of no such exit by the middle of each cell."""
        hazards = self.take(subsample(np.arange(len(self.arm)), FINE_SAMPLE)).hazards(kind)
        return (_reaching(1 - hazards) * (1 - hazards / 2)).mean(axis=0)

    def _residuals(self, kinds: list[int], emphases: list[Floats]) -> tuple[Floats, Floats]:
        cells = np.arange(len(self.timeline))
        exits = self.exits
        at_risk = {kind: cells <= exits.last_at_risk(kind)[:, None] for kind in set(kinds)}
        shifts = np.zeros((len(kinds), len(self.arm)))
        information = np.empty((*shifts.shape, self.n_arms))
        for arm in range(self.n_arms):
            hazards = {each: self.hazards(each, arm) for each in self.models}
            is_own = self.arm == arm
            reaching = _reaching(reduce(np.multiply, (1 - each for each in hazards.values())))
            for place, (kind, emphasis) in enumerate(zip(kinds, emphases, strict=True)):
                own = hazards[kind]
                observed = (exits.kinds == kind) * emphasis[exits.cells]
                information[place, :, arm] = (reaching * own * (1 - own)) @ emphasis**2
                shifts[place] += is_own * (observed - (at_risk[kind] * own) @ emphasis)
        return shifts, information

    def _inverse_chances(self) -> Floats:
        """Of being uncensored before each cell, and after the last."""
        chances = np.insert((1 - self.hazards(CENSORED)).cumprod(axis=1), 0, 1, axis=1)
        return 1 / np.maximum(chances, 1 / self.caps[:, None])

    def _known(self, inverse: Floats) -> Floats:
        return self.exits.is_known * inverse[np.arange(len(inverse)), self.exits.cells]


def incidences(events: Floats, competing: Floats) -> tuple[Floats, Floats]:
    """From the hazards, the risks of each by the end of every cell (Aalen and Johansen)."""
    reaching = _reaching((1 - events) * (1 - competing))
    return (reaching * events).cumsum(axis=1), (reaching * (1 - events) * competing).cumsum(axis=1)


def _reaching(staying: Floats) -> Floats:
    return np.insert(staying[:, :-1].cumprod(axis=1), 0, 1, axis=1)


def learn_exit_hazards(
    timeline: Timeline, assignment: Assignment, learner: IndexLearner, blend: Blend
) -> tuple[ExitHazards, dict[int, Indices]]:
    """Two steps of Fisher scoring on each log hazard. `blend` learns the events' second."""
    study = learner.study
    exits = timeline.exits(study.follow_up)
    kinds = [kind for kind in (EVENT, COMPETING, CENSORED) if (exits.kinds == kind).any()]
    caps = censoring_caps(study, assignment.chances)
    indices = dict.fromkeys(kinds, Indices.constant(study, Index.absent(len(study))))

    def fitted() -> ExitHazards:
        held_out = {
            kind: each.held_out(assignment.propensity.held_out) for kind, each in indices.items()
        }
        exit_hazards = ExitHazards(timeline, exits, study.arm, {}, {}, study.n_arms, caps)
        return exit_hazards.refitted(held_out, study.weights)

    exit_hazards = fitted()
    for is_last in (False, True) if study.x.shape[1] else ():
        for kind, residuals in zip(kinds, exit_hazards.residuals(kinds), strict=True):
            information = study.own(residuals.information)
            so_far = exit_hazards.models[kind].predictor(exit_hazards.indices[kind], study.arm)
            target = so_far + residuals.shift / information
            weights = study.weights * information
            if not is_last:
                baseline = learner.learn(_FIRST_BLEND, ("first", kind), target, weights=weights)
                indices[kind] = Indices.constant(study, baseline)
                continue
            own = EFFECT_BLEND if kind == CENSORED else blend
            baseline = learner.learn(own, ("hazard", kind), target, weights=weights)
            # The averages lean on the censoring model, so its arms may differ in any way.
            own = EFFECT_BLEND if kind == CENSORED else R_BLEND
            working = residuals.working(study, assignment.chances)
            problems = [working[pair].r_learner_problem(study.x) for pair in study.comparisons]
            variation = [learner.solve(own, ("by arm", kind), problem) for problem in problems]
            # In the place of the timing, the baseline gets a slope for each arm.
            indices[kind] = Indices(baseline, variation, [baseline] * len(variation), [])
        if is_last and CENSORED in kinds:
            # The learners shrink whatever marks the people who are soon censored, and those
            # people's risks rest on it. So it gets a slope of its own.
            for kind in set(kinds) - {CENSORED}:
                indices[kind] = replace(indices[kind], others=[indices[CENSORED].baseline])
        exit_hazards = fitted()
    return exit_hazards, indices
