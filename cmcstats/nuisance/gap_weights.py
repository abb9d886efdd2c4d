"""Weights for the models that predict people, where some covariates are missing.

An imputed value carries its person's outcome, so those models see only what was recorded. Two
biases would then be left in them, and each has a weight.
"""

from dataclasses import replace

import numpy as np
import scipy
from sklearn.linear_model import LogisticRegression

from cmcstats.arrays import Floats, Mask, average, subsample
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.learners.scaling import Scaler, round_off
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.assignment import Assignment, fit_assignment
from cmcstats.nuisance.imputation import outcome_predictors
from cmcstats.sizes import LARGE_SAMPLE

_EVIDENCE = 0.01
# Fewer gaps cannot show what they depend on.
_LEAST_GAPS = 20
_MOST_WEIGHT = 20.0


def for_prediction(
    cohort: Cohort, imputed: list[Assignment], options: Options, workers: Workers
) -> Cohort:
    """The cohort, reweighted against both biases. `imputed` has each imputation's assignment."""
    study = cohort.study
    confounding = _against_confounding(cohort, imputed, options, workers)
    ratios = round_off(confounding * _against_selection(cohort, workers))
    if not np.ptp(ratios):
        return cohort
    sampling = study.sampling.reweighted(study.weights * ratios)
    return replace(cohort, study=replace(study, sampling=sampling))


def _against_confounding(
    cohort: Cohort, imputed: list[Assignment], options: Options, workers: Workers
) -> Floats:
    """Weights that make arm and follow-up depend only on what was recorded, despite the gaps."""
    study = cohort.study
    recorded = fit_assignment(study, cohort.feature_names, options, options.seed, workers)

    def chance(assignment: Assignment) -> Floats:
        by_arm = np.where(study.seen[:, None], assignment.chances, assignment.propensity.held_out)
        return study.own(by_arm)

    ratios = chance(recorded) * average(1 / chance(each) for each in imputed)
    return np.where(cohort.gaps.any(axis=1), ratios, 1)


def _against_selection(cohort: Cohort, workers: Workers) -> Floats:
    """Weights that make gaps unrelated to the outcome, lest a gap seem to modify the effect."""
    study = cohort.study
    seen = study.seen
    arms = np.column_stack(study.assigned)[seen]
    outcomes = np.hstack([column[seen, None] * arms for column in outcome_predictors(study)])
    recorded = np.hstack([study.x[seen][:, cohort.complete_columns], arms])
    gaps = cohort.gaps.to_numpy()[seen]
    gaps = gaps[:, np.minimum(gaps.sum(axis=0), (~gaps).sum(axis=0)) >= _LEAST_GAPS]

    def ratios_for(place: int) -> Floats:
        """For one column's gaps, given those of the earlier columns."""
        given = np.hstack([recorded, gaps[:, :place]])
        without_outcome = _own_chances(given, gaps[:, place])
        with_outcome = _own_chances(np.hstack([given, outcomes]), gaps[:, place])
        likelihood_ratio = 2 * np.log(with_outcome / without_outcome).sum()
        is_related = likelihood_ratio > scipy.stats.chi2.isf(_EVIDENCE, outcomes.shape[1])
        return without_outcome / with_outcome if is_related else np.ones(len(gaps))

    ratios = np.ones(len(study))
    for each in workers.local.map(ratios_for, [(place,) for place in range(gaps.shape[1])]):
        ratios[seen] *= each
    return ratios.clip(max=_MOST_WEIGHT)


def _own_chances(x: Floats, gaps: Mask) -> Floats:
    """Each person's fitted probability of their own state: having the gap, or not having it."""
    x = round_off(Scaler.standard(x)(x))
    rows = subsample(np.arange(len(x)), LARGE_SAMPLE)
    # The sample must have someone with the gap, and someone without.
    rows = np.union1d(rows, [gaps.argmin(), gaps.argmax()])
    chances = LogisticRegression(max_iter=1000).fit(x[rows], gaps[rows]).predict_proba(x)
    return chances[np.arange(len(x)), gaps.astype(int)].clip(1e-12)
