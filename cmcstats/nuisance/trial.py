"""Refuse `trial=True` where the covariates foretell the arms."""

from dataclasses import replace

import numpy as np

from cmcstats.arrays import centre_within, subsample
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.data.study import ARMS, TREATED
from cmcstats.errors import CMCError
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION, Problem
from cmcstats.learners.folds import Folds, assign_folds
from cmcstats.learners.members.additive import additive, linear
from cmcstats.learners.members.trees import stumps
from cmcstats.learners.scaling import Scaler
from cmcstats.learners.workers import Workers
from cmcstats.sizes import FINE_SAMPLE

# In standard errors, and in shares of the variance of the treatment. Real trials stay far below.
_LEAST_EVIDENCE = 4.0
_LEAST_EXPLAINED = 0.01
_FOLDS = 3
_BLEND = Blend((linear, additive, stumps))


def check_randomised(cohort: Cohort, options: Options, workers: Workers) -> None:
    study = cohort.study.take(subsample(np.arange(len(cohort.study)), FINE_SAMPLE))
    names = np.array(cohort.reader.design.names)
    if options.missing == "multiple":  # Gaps may then follow from the outcome, and so the arm.
        study = replace(study, x=study.x[:, cohort.complete_columns])
        names = names[cohort.complete_columns]
    if not study.x.shape[1]:
        return
    given = study.shares[None] if study.known_propensity is None else study.known_propensity
    folds = Folds.cross_fitting(assign_folds(study.arm, study.sampling.clusters, _FOLDS, 0))
    # With two arms, the control's test would repeat the treated arm's.
    tested = [TREATED] if study.n_arms == len(ARMS) else range(study.n_arms)
    for arm in tested:
        treatment_residual = study.assigned[arm] - given[:, arm]
        problem = Problem.of(study, study.x, treatment_residual, np.full(len(study), True))
        predicted = _BLEND.cross_fit(problem, folds, 0, workers).held_out(study.x, workers)
        predicted = centre_within(predicted, folds.labels, study.weights)
        scores = study.weights * treatment_residual * predicted
        noise = CROSS_FIT_INFLATION * study.sampling.null_variance(scores) ** 0.5
        if scores.sum() <= _LEAST_EVIDENCE * noise + 1e-9:
            continue
        explained = np.corrcoef(treatment_residual, predicted)[0, 1] ** 2
        if explained > _LEAST_EXPLAINED:
            x = Scaler.standard(study.x)(study.x)
            closest = str(names[np.abs((predicted - predicted.mean()) @ x).argmax()])
            raise CMCError(
                f"trial=True, but the covariates predict the arm far too well for a trial: they "
                f"explain {explained:.0%} of its variance, {closest!r} most of all. Leave out any "
                "that were measured after randomisation. If whole clusters were randomised, give "
                "groups=; if the allocation differed between people, give it as a column in "
                "propensity=. Otherwise omit trial=True."
            )
