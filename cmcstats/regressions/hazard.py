"""Each person's chance of one kind of exit in each cell of time, having reached it.

This is logistic regression on a few indices, whose slopes may drift with time. It never builds the
usual table with a row for each person and cell.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.special import logit, ndtri

from cmcstats.arrays import Floats, Ints, Mask, effective_size, subsample
from cmcstats.learners.crossfit import CACHED_ROWS, chunks
from cmcstats.regressions.cell_model import (
    CALIBRATED,
    TREATMENT,
    VARIATION,
    Difference,
    Form,
    IndexColumns,
)
from cmcstats.regressions.choice import Choice, shares_by_cost
from cmcstats.regressions.hazard_likelihood import Block, Likelihood
from cmcstats.regressions.newton import minimise
from cmcstats.regressions.ordinal import Terms
from cmcstats.regressions.timeline import LOST, Exits

# Precisions of the priors, for terms in log odds. The last leaves a term out.
_LEVEL = 1e-5
_WEAK = 0.1
_FIRM = 1.0
_STIFF = 25.0
_LEFT_OUT = 1e14
_DRIFT_ALPHA = 0.05
_SHAPE_ALPHA = 0.01
# Of people with the exit, and of others. A model has under a hundred coefficients.
_MOST_ROWS = 15_000
# The first of three blocks of terms.
_TIMING = VARIATION + 1


@dataclass(frozen=True)
class Hazard:
    """A fitted model, which gives the hazards as (people, cells) when called.

    `levels` are the baseline log odds, (arms or 1, cells), and are -inf where nobody left.
    `slopes` is (terms, 2): each term's mean slope, and its drift. `clock` is (2, cells): a row of
    ones, and the normal score of each cell's time, along which the slopes drift.
    """

    form: Form
    levels: Floats
    slopes: Floats
    clock: Floats

    @classmethod
    def mean(cls, models: list["Hazard"], shares: Floats) -> "Hazard":
        """In the last model's form, which has a row of levels for each arm.

        Those are averaged as odds, so that an arm with no exit in a cell borrows from the others.
        """
        last = models[-1]
        form = last.form
        treatment = form.block(TREATMENT)
        centred = form.indicators(np.arange(form.n_arms)) - form.shares
        levels = [each.levels + centred @ each.slopes[treatment] @ each.clock for each in models]
        slopes = np.tensordot(shares, [each.slopes for each in models], 1)
        slopes[treatment] = 0
        with np.errstate(divide="ignore"):
            return cls(form, np.log(np.tensordot(shares, np.exp(levels), 1)), slopes, last.clock)

    def __call__(self, indices: Floats, arm: Ints) -> Floats:
        terms = _terms(self.form, indices, arm)
        odds_against = terms.location @ self.slopes @ -self.clock - self.levels[terms.sets]
        # This is three times as fast as expit.
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(odds_against, out=odds_against))

    def design(self, indices: Floats, arm: Ints) -> Floats:
        """People x terms: an indicator for each row of the levels, and then the slopes' terms."""
        terms = _terms(self.form, indices, arm)
        return np.hstack([np.eye(len(self.levels))[terms.sets], terms.location])

    def predictor(self, indices: Floats, arm: Ints) -> Floats:
        """The log hazard ratio, averaged over time."""
        return _terms(self.form, indices, arm).location @ self.slopes[:, 0]


@dataclass(frozen=True)
class HazardProblem:
    """People are at risk up to their `last` cell. The `weights` sum to the effective size.

    `rows` are their places among all the people that the problem was made from.
    """

    indices: Floats
    arm: Ints
    last: Ints
    happened: Mask
    weights: Floats
    folds: Ints
    rows: Ints
    n_arms: int

    @classmethod
    def of(
        cls,
        indices: Floats,
        arm: Ints,
        exits: Exits,
        kind: int,
        weights: Floats,
        folds: Ints,
        n_arms: int,
    ) -> "HazardProblem":
        """The data for one `kind` of exit. A large study is sampled, but rare exits all stay."""
        happened = exits.kinds == kind
        seen = exits.kinds != LOST
        weights = weights * seen
        # Those who are kept also stand for those who are not, whose weight stays 0.
        sample_weights = np.zeros(len(arm))
        for group in (np.flatnonzero(happened), np.flatnonzero(seen & ~happened)):
            sample_weights[subsample(group, _MOST_ROWS)] = max(len(group) / _MOST_ROWS, 1)
        sample_weights *= weights * effective_size(weights) / weights.sum()
        if happened.sum() > _MOST_ROWS:
            sample_weights *= _MOST_ROWS / happened.sum()
        last = exits.last_at_risk(kind)
        rows = np.arange(len(arm))
        everyone = cls(indices, arm, last, happened, sample_weights, folds, rows, n_arms)
        return everyone.take(sample_weights > 0)

    def take(self, rows: Mask | Ints) -> "HazardProblem":
        parts = {name: part[rows] for name, part in vars(self).items() if name != "n_arms"}
        return replace(self, **parts)

    def form(self, n_cells: int, difference: Difference) -> Form:
        form = Form.of(n_cells, self.indices, self.arm, self.weights, self.n_arms)
        return replace(form, difference=difference)

    def choose(self, n_cells: int, *, drifts: bool, is_calibrated: bool = False) -> Choice[Hazard]:
        """Between one hazard ratio, one that drifts, and a hazard for each arm."""
        n_used = len(np.unique(self.last[self.happened]))
        n_shifts = self.n_arms - 1
        critical_values = {
            Difference.SHIFT: 0.0,
            Difference.SCALE: scipy.stats.chi2.isf(_DRIFT_ALPHA, n_shifts),
            Difference.SHAPE: scipy.stats.chi2.isf(_SHAPE_ALPHA, n_shifts * max(n_used - 1, 2)),
        }
        costs = []
        models = []
        for difference, critical_value in critical_values.items():
            form = replace(self.form(n_cells, difference), is_calibrated=is_calibrated)
            model, deviance = self.fit(form, drifts=drifts)
            costs.append(deviance + critical_value)
            models.append(model)
        return Choice(models[np.argmin(costs)], Hazard.mean(models, shares_by_cost(costs)))

    def fit(self, form: Form, *, drifts: bool = True) -> tuple[Hazard, float]:
        """The model, and its deviance. Unless it `drifts`, only the treatment's slope may."""
        likelihood = self._likelihood(form, drifts=drifts)
        counts = likelihood.counts
        is_used = counts > 0
        at_risk = self._by_last_cell(self.weights, form)[:, ::-1].cumsum(axis=1)[:, ::-1]
        crude = (counts / at_risk.clip(1e-300)).clip(1e-12, 0.999)
        start = likelihood.expected.copy()
        start[: counts.size] = (logit(crude) * is_used).ravel()
        values = minimise(likelihood.loss, likelihood.step, start)
        levels, slopes = likelihood.split(values)
        model = Hazard(form, np.where(is_used, levels, -np.inf), slopes, likelihood.clock)
        return model, 2 * likelihood.loss(values) - 2 * likelihood.penalty(values)

    def influence(self, model: Hazard, gradient: Floats) -> Floats:
        """Each person's influence on some statistics, through the `model` that they were fitted to.

        `gradient` is the statistics', by each column of `Hazard.design` in each cell: cells x
        terms x any further axes. The result has people in the place of the first two.
        """
        likelihood = self._likelihood(model.form, drifts=True)
        values = np.r_[np.nan_to_num(model.levels, neginf=0).ravel(), model.slopes.ravel()]
        by_term = gradient.reshape(*gradient.shape[:2], -1).swapaxes(0, 1)
        of_levels, of_slopes = np.split(by_term, [len(model.levels)])
        by_value = np.vstack([*of_levels, *(model.clock @ of_slopes)])
        steps = np.linalg.solve(likelihood.derivatives(values)[1], by_value)
        influence = likelihood.scores(values) @ steps
        # The priors keep the scores from summing to exactly 0.
        influence -= np.outer(self.weights / self.weights.sum(), influence.sum(axis=0))
        return influence.reshape(len(influence), *gradient.shape[2:])

    def _likelihood(self, form: Form, *, drifts: bool) -> Likelihood:
        terms = _terms(form, self.indices, self.arm)
        counts = self._by_last_cell(self.weights * self.happened, form)
        blocks = []
        for levels in range(len(counts)):
            # In order of leaving, so that no block works on cells that its people never reach.
            members = np.flatnonzero(terms.sets == levels)
            members = members[self.last[members].argsort(kind="stable")]
            for rows in (members[part] for part in chunks(len(members), CACHED_ROWS // 2)):
                last = self.last[rows, None]
                cells = np.arange(last.max(initial=0) + 1)
                weights = self.weights[rows, None]
                at_risk = weights * ((cells <= last) & (counts[levels, cells] > 0))
                exits = weights * ((cells == last) & self.happened[rows, None])
                blocks.append(Block(rows, levels, terms.location[rows], at_risk, exits))
        by_cell = counts.sum(axis=0)
        midranks = (by_cell.cumsum() - by_cell / 2 + 1) / (counts.sum() + 2)
        clock = np.array([np.ones(len(midranks)), ndtri(midranks)])
        precisions, expected = _prior(form, terms.location.shape[1], drifts=drifts)
        expected = np.r_[np.zeros(counts.size), expected.ravel()]
        prior = np.r_[np.full(counts.size, _LEVEL), precisions.ravel()]
        return Likelihood(blocks, counts, clock, prior, expected)

    def _by_last_cell(self, weights: Floats, form: Form) -> Floats:
        """The sums of people's `weights`: rows of levels x cells."""
        n_sets = self.n_arms if form.difference == Difference.SHAPE else 1
        sums = np.zeros((n_sets, form.grid_size))
        np.add.at(sums, (self.arm * (n_sets > 1), self.last), weights)
        return sums


def _terms(form: Form, indices: Floats, arm: Ints) -> Terms:
    """A cell model's terms, with three blocks for the timing put in after the variation's."""
    terms = form.terms(indices, arm, is_hurdle=False)
    named = IndexColumns.of(indices, form.n_arms)
    factors = [form.indicators(arm) - named.propensity, np.ones(1), named.propensity - form.shares]
    first, rest = np.split(terms.location, [form.block(_TIMING).start], axis=1)
    timing = [factor * named.spread_or_timing for factor in factors]
    return replace(terms, location=np.hstack([first, *timing, rest]))


def _prior(form: Form, n_terms: int, *, drifts: bool) -> tuple[Floats, Floats]:
    """The precisions and the means, as (terms, 2): for each term's mean slope, and its drift."""
    precisions = np.tile([_FIRM, _STIFF if drifts else _LEFT_OUT], (n_terms, 1))
    precisions[form.block(_TIMING).start : form.block(_TIMING + 2).stop] = _FIRM
    precisions[-len(form.bends) :] = _STIFF, _LEFT_OUT
    of_treatment = {
        Difference.SHIFT: (_WEAK, _LEFT_OUT),
        Difference.SCALE: (_WEAK, _FIRM),
        Difference.SHAPE: (_LEFT_OUT, _LEFT_OUT),
    }
    precisions[form.block(TREATMENT)] = of_treatment[form.difference]
    expected = np.zeros_like(precisions)
    if form.is_calibrated:
        precisions[form.block(VARIATION)] = CALIBRATED, _FIRM if drifts else _LEFT_OUT
        precisions[form.block(_TIMING)] = _FIRM, CALIBRATED
        expected[form.block(VARIATION)] = 1, 0
        expected[form.block(_TIMING)] = 0, 1
    return precisions, expected
