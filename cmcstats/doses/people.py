"""Each person's own curve, the distribution of their outcome along it, and where it is known."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import scipy

from cmcstats.arrays import (
    Floats,
    Ints,
    Mask,
    derive_seed,
    effective_size,
    subsample,
    weighted_mean,
    weighted_sd,
)
from cmcstats.data.options import Options
from cmcstats.data.support import Support
from cmcstats.distributions.basic import Discrete, Distribution, Shifted
from cmcstats.distributions.derived import Rounded
from cmcstats.distributions.scores import Scores
from cmcstats.doses.cells import DoseCells
from cmcstats.doses.chances import DoseChances
from cmcstats.doses.curve import Curve
from cmcstats.doses.head import DoseHead, Tilts
from cmcstats.doses.models import DoseModels
from cmcstats.effects.indices import Indexer
from cmcstats.heads.location_scale.noise import CONSTANT_SPREAD, Spread, error_sizes, fit_spread
from cmcstats.learners.crossfit import predict_in_chunks
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.outcomes.outcome import Outcome
from cmcstats.outliers import without_outlier
from cmcstats.sizes import FINE_SAMPLE

# A dose is unlikely for someone if their like went that far this much less often than everyone did.
_UNLIKELY = 0.1
# Scores count by how near their dose's rank is: this share of people, or at least so many.
_NEAR_SHARE = 0.1
_NEAR_PEOPLE = 150


@dataclass(frozen=True)
class People:
    """Their covariates and indices; and their `variation`, with its standard error."""

    x: Floats
    indices: Floats
    variation: Floats
    std_errs: Floats

    def take(self, rows: Mask | Ints) -> "People":
        return People(*(part[rows] for part in vars(self).values()))


@dataclass(frozen=True)
class Noise:
    """A number's `spread`, from the covariates and the dose; and its scores for each cell."""

    spread: Spread
    scores: list[Scores]


@dataclass(frozen=True)
class PersonModel:
    """`shifts`, at the scale's nodes, make people's curves average to the doubly robust one.

    `unit` is the outcome's standard deviation.
    A number has its `noise`, or its `cells` if limits or ties matter. An event has neither.
    """

    indexer: Indexer
    head: DoseHead
    shifts: Floats
    chances: DoseChances
    support: Support
    unit: float
    noise: Noise | None = None
    cells: DoseCells | None = None

    @classmethod
    def of(cls, models: DoseModels, head: DoseHead, tilts: Tilts, curve: Curve) -> "PersonModel":
        study = models.study
        variation = tilts.variation.held_out
        levels = head.levels(models.held_out, variation)
        shifts = [
            head.link.shift_to(
                mean, head.linked(levels, variation, dose), study.weights, len(study)
            )
            for dose, mean in zip(head.scale.nodes[:, None], curve.at_nodes, strict=True)
        ]
        indexer = Indexer.of([models.baseline, *models.exposure, tilts.variation], [tilts.std_err])
        chances = DoseChances.fit(models, head.scale)
        unit = weighted_sd(without_outlier(study.observed.y), study.observed.weights)
        return cls(indexer, head, np.array(shifts), chances, study.outcome.support, unit)

    def new_people(self, x: Floats) -> People:
        columns = predict_in_chunks(self.indexer.function, x)
        return People(x, columns[:, :-2], columns[:, -2], columns[:, -1])

    def means(self, people: People, doses: Floats) -> Floats:
        head = self.head
        levels = head.levels(people.indices, people.variation)
        shifts = np.interp(doses, head.scale.nodes, self.shifts)
        return head.link.inverse(head.linked(levels, people.variation, doses) + shifts)

    def expected(self, people: People, doses: Floats) -> Floats:
        """The means that are served, which are always possible."""
        if self.cells is None:
            return self.means(people, doses).clip(self.support.low, self.support.high)
        return self.distribution(people, doses, None).mean()

    def parts(self, people: People, doses: Floats) -> Floats:
        """For the cells: a person's level and dose, which may each move a hurdle in its own way."""
        head = self.head
        levels = head.levels(people.indices, people.variation)
        return np.column_stack(
            [(levels - head.of_level[0]) / self.unit, 2 * head.scale.standardised(doses)]
        )

    def is_unlikely(self, people: People, doses: Floats) -> Mask:
        """Whether few people like each one had such a dose."""
        scale = self.head.scale
        is_rare = self.chances.tail_ratios(people.x, people.indices, scale.cells(doses)) < _UNLIKELY
        return is_rare | scale.is_in_gap(doses)

    def distribution(self, people: People, doses: Floats, spreads: Floats | None) -> Distribution:
        """Of the outcome, given one dose for each person and any `spreads` at those."""
        means = self.means(people, doses)
        if self.cells is not None:
            return self.cells.distribution(means, self.parts(people, doses))
        if self.noise is None or spreads is None:
            return Discrete(np.array([0.0, 1.0]), np.column_stack([1 - means, means]))
        cells = self.head.scale.cells(doses)
        return Rounded(Shifted(means, spreads, self.noise.scores, cells), self.support)

    def spreads(self, people: People, doses: Floats) -> Floats | None:
        if self.noise is None:
            return None
        x = np.column_stack([people.x, self.head.scale.standardised(doses)])
        return self.noise.spread.predict(x, self.means(people, doses))


def fit_cells(model: PersonModel, models: DoseModels, people: People) -> DoseCells | None:
    """None where the outcome's limits and ties hardly matter."""
    study = models.study
    seen = np.flatnonzero(study.seen)
    means = model.means(people, study.doses)
    scores = RobustScores(study.observed, means[seen, None], np.ones((len(seen), 1)))
    grid = cast(Outcome, study.outcome).settled(scores).grid
    if grid is None:
        return None
    rows = subsample(seen, FINE_SAMPLE)
    parts = model.parts(people, study.doses)[rows]
    return DoseCells.fit(grid, means[rows], parts, study.y[rows], models.weights[rows])


def fit_noise(
    model: PersonModel, models: DoseModels, people: People, options: Options, workers: Workers
) -> tuple[Noise, Floats]:
    """Weighted conformal scores (Verhaeghe et al., 2024); and each person's held-out spread."""
    study = models.study
    scale = model.head.scale
    means = model.means(people, study.doses)
    errors = study.y - means
    spread = CONSTANT_SPREAD
    held_out = np.ones(len(study))
    if options.adaptive:
        x = np.column_stack([study.x, scale.standardised(study.doses)])
        sizes = error_sizes(study, x, means, errors, study.seen)
        seed = derive_seed(options.seed, "spread")
        spread, held_out = fit_spread(sizes, means, models.folds[:1], seed, workers)
    return Noise(spread, scores_by_cell(model, models, errors / held_out, study.seen)), held_out


def scores_by_cell(
    model: PersonModel, models: DoseModels, scores: Floats, among: Mask
) -> list[Scores]:
    """For each cell, the `scores` of people with doses near it, weighted to resemble everyone."""
    study = models.study
    rows = subsample(np.flatnonzero(among & study.seen), FINE_SAMPLE)
    scale = model.head.scale
    cells = scale.cells(study.doses[rows])
    ratios = model.chances.ratios(study.x[rows], models.held_out[rows], cells)
    weights = models.weights[rows] / ratios.clip(_UNLIKELY)
    ranks = scipy.stats.rankdata(study.doses[rows]) / len(rows)
    width = max(_NEAR_SHARE, _NEAR_PEOPLE / len(rows))
    shares = model.chances.shares
    own = scores[rows]
    dependence = replace(study.sampling.take(rows), strata=None).design_effect(own[:, None])
    tables = []
    for middle in shares.cumsum() - shares / 2:
        distances = np.abs(ranks - middle) / width
        near = weights * np.exp((distances.min() ** 2 - distances**2) / 2)
        centred = own - weighted_mean(without_outlier(own), near)
        tables.append(Scores.of(centred, near, effective_size(near) / dependence).smoothed())
    return tables
