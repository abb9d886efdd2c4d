"""The steps of a dose's fit, in their order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from cmcstats.arrays import Floats, Mask, derive_seed, subsample, weighted_mean
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.read.reader import NewData
from cmcstats.data.read.returning import NEW
from cmcstats.data.study import Study
from cmcstats.doses.curve import Corrected, Curve
from cmcstats.doses.head import DoseHead, Tilts
from cmcstats.doses.models import DoseModels
from cmcstats.doses.people import People, PersonModel, fit_cells, fit_noise
from cmcstats.doses.scale import DoseScale
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.errors import CMCError
from cmcstats.estimation.estimates import Estimate
from cmcstats.learners.workers import Workers, start_workers
from cmcstats.nuisance.repeats import IMPUTATIONS
from cmcstats.outcomes.limited import Ordered
from cmcstats.outcomes.outcome import Outcome
from cmcstats.sizes import ROUGH_SAMPLE

_LEAST_PEOPLE = 50
_LEAST_CLUSTERS = 30
# Up to this many people, the cross-fitting is run twice.
_REPEATED_UP_TO = 35_000
# The curve is extrapolated at a dose that is unlikely for over this share of people.
_MOST_UNLIKELY = 0.25


@dataclass(frozen=True)
class DoseFit:
    """`people` are the fit's own, held out. A number has their `spreads` at their own doses."""

    cohort: Cohort
    options: Options
    models: DoseModels
    curve: Curve
    model: PersonModel
    people: People
    spreads: Floats | None
    variation_pvalue: float

    @property
    def outcome(self) -> Outcome:
        return cast(Outcome, self.cohort.study.outcome)

    @property
    def scale(self) -> DoseScale:
        return self.model.head.scale

    @property
    def n_imputations(self) -> int:
        return len(self.curve.parts) if len(self.curve.parts) > 1 else 0

    @property
    def name(self) -> str:
        """The dose's, within a sentence."""
        return self.cohort.label.in_sentence(self.cohort.reader.treatment.name)

    @cached_property
    def crude_slope(self) -> Estimate:
        """Of the least-squares line, with no covariates."""
        study = self.models.study.observed
        root = np.sqrt(study.weights)[:, None]
        design = root * np.column_stack([np.ones(len(study)), study.doses - study.doses.mean()])
        y = root[:, 0] * study.y
        line = np.linalg.lstsq(design, y)[0]
        covariance, df = study.sampling.regression_covariance(design, y - design @ line)
        return Estimate(line[1], covariance[1, 1] ** 0.5, df)

    def people_of(self, given: NewData) -> People:
        """Those who were in the fit get their held-out indices."""
        people = self.model.new_people(given.study.x)
        places = self.cohort.places(given)
        is_own = places != NEW
        own = self.people.take(places[is_own])
        for name in "indices", "variation", "std_errs":
            getattr(people, name)[is_own] = getattr(own, name)
        return people

    def is_extrapolated(self, doses: Floats) -> Mask:
        """Whether many of the population are unlike everyone who had each of these doses."""
        rows = subsample(np.arange(len(self.cohort.study)), ROUGH_SAMPLE)
        people = self.people.take(rows)
        weights = self.cohort.study.weights[rows]
        flags = (self.model.is_unlikely(people, np.full(len(rows), dose)) for dose in doses)
        return np.array([weighted_mean(each, weights) > _MOST_UNLIKELY for each in flags])

    def effect_std_errs(self, people: People, dose: float, against: float) -> Floats:
        """Of each person's expected effect: the curve's own error, and that of their tilt."""
        link = self.model.head.link
        doses = np.array([[dose], [against]])

        def slopes(some: People) -> Floats:
            return np.mean([link.slope(self.model.means(some, each)) for each in doses], axis=0)

        usual = weighted_mean(slopes(self.people), self.cohort.study.weights)
        shared = self.curve.between(*doses).std_err / usual
        [width] = np.diff(self.scale.standardised(doses[:, 0]))
        return slopes(people) * np.hypot(shared, width * people.std_errs)


def fit_doses(cohort: Cohort, options: Options) -> DoseFit:
    study = cohort.study
    _check(cohort)
    scale = DoseScale.of(study.observed.doses, cohort.reader.treatment.name, _n_given(study))
    is_imputed = options.missing == "multiple" and cohort.gaps.any(axis=None)
    n_repeats = 1 if is_imputed else options.repeats or 1 + (len(study) <= _REPEATED_UP_TO)
    with start_workers(options, study) as workers:
        models, head, tilts = _fit(cohort, scale, options, range(n_repeats), workers)
        if is_imputed:
            tasks = [(cohort, scale, options, k) for k in range(options.repeats or IMPUTATIONS)]
            curve = Curve(workers.repeat(_on_imputed, tasks))
        else:
            curve = Curve([Corrected.of(models, head, tilts.variation.held_out)])
        model = PersonModel.of(models, head, tilts, curve)
        people = People(study.x, models.held_out, tilts.variation.held_out, tilts.std_err.held_out)
        model = replace(model, cells=fit_cells(model, models, people))
        spreads = None
        if models.link.is_linear and model.cells is None:
            noise, spreads = fit_noise(model, models, people, options, workers)
            model = replace(model, noise=noise)
    return DoseFit(cohort, options, models, curve, model, people, spreads, tilts.pvalue)


def _n_given(study: Study) -> int:
    """The people with an outcome, counting once those of a cluster who share a dose."""
    study = study.observed
    if study.sampling.clusters is None:
        return len(study)
    return np.unique([study.sampling.clusters, study.doses], axis=1).shape[1]


def _check(cohort: Cohort) -> None:
    study = cohort.study
    if (count := study.seen.sum()) < _LEAST_PEOPLE:
        raise CMCError(
            f"A dose needs {_LEAST_PEOPLE} people with an outcome, and there are {count}."
        )
    if (count := _n_given(study)) < _LEAST_CLUSTERS:
        raise CMCError(
            f"The dose is the same within clusters, so its curve would rest on {count} points, "
            f"and it needs {_LEAST_CLUSTERS}. Cut the dose into two arms."
        )
    if isinstance(study.outcome, Ordered):
        raise CMCError(
            f"dose=True takes a number, an event or a censored time, but {study.outcome.name!r} "
            "has ordered categories. Score them yourself, or cut the dose into arms."
        )


def _fit(
    cohort: Cohort, scale: DoseScale, options: Options, seeds: range, workers: Workers
) -> tuple[DoseModels, DoseHead, Tilts]:
    models = DoseModels.fit(cohort, scale, options, seeds, workers)
    head = DoseHead.fit(models, scale)
    study = models.study
    seed = derive_seed(options.seed, "tilts")
    learner = IndexLearner(study, study.x, models.folds, seed, workers, cohort.reader)
    return models, head, Tilts.fit(models, head, learner)


def _on_imputed(
    cohort: Cohort, scale: DoseScale, options: Options, place: int, workers: Workers
) -> Corrected:
    """Imputed values know their person's outcome, so they serve only the curve."""
    from cmcstats.nuisance.imputation import impute

    filled = impute(cohort, derive_seed(options.seed, ("imputed", place)))
    models, head, tilts = _fit(filled, scale, options, range(place, place + 1), workers)
    return Corrected.of(models, head, tilts.variation.held_out)
