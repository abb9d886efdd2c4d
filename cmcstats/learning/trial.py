"""Refuse `trial=True` where the covariates foretell the arms."""

from dataclasses import replace

import numpy as np

from cmcstats.arrays import centre_within, subsample
from cmcstats.errors import CMCError
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import ARMS, TREATED
from cmcstats.learning.blend import Blend
from cmcstats.learning.crossfit import Problem
from cmcstats.learning.folds import Folds, assign_folds
from cmcstats.learning.members.additive import additive, linear
from cmcstats.learning.members.trees import stumps
from cmcstats.learning.scaling import Scaler
from cmcstats.learning.variation import CROSS_FIT_INFLATION
from cmcstats.learning.workers import Workers

# In standard errors, and in shares of the variance of the treatment. Real trials stay far below.
_LEAST_EVIDENCE, _LEAST_EXPLAINED = 4.0, 0.01
_MOST_ROWS, _FOLDS = 20_000, 3
_BLEND = Blend((linear, additive, stumps))


def check_randomised(cohort: Cohort, options: Options, workers: Workers) -> None:
    study = cohort.study.take(subsample(np.arange(len(cohort.study)), _MOST_ROWS))
    names = np.array(cohort.reader.design.names)
    if options.missing == "multiple":  # Gaps may then follow from the outcome, and so the arm.
        study, names = (
            replace(study, x=study.x[:, cohort.complete_columns]),
            names[cohort.complete_columns],
        )
    if not study.x.shape[1]:
        return
    given = study.shares[None] if study.known_propensity is None else study.known_propensity
    folds = Folds.cross_fitting(assign_folds(study.arm, study.sampling.clusters, _FOLDS, 0))
    for arm in [TREATED] if study.n_arms == len(ARMS) else range(study.n_arms):
        surprise = study.assigned[arm] - given[:, arm]
        problem = Problem.of(study, study.x, surprise, np.full(len(study), True))
        predicted = _BLEND.cross_fit(problem, folds, 0, workers).held_out(study.x, workers)
        predicted = centre_within(predicted, folds.labels, study.weights)
        scores = study.weights * surprise * predicted
        noise = CROSS_FIT_INFLATION * study.sampling.null_variance(scores) ** 0.5
        if scores.sum() <= _LEAST_EVIDENCE * noise + 1e-9:
            continue
        if (explained := np.corrcoef(surprise, predicted)[0, 1] ** 2) > _LEAST_EXPLAINED:
            x = Scaler.standard(study.x)(study.x)
            closest = str(names[np.abs((predicted - predicted.mean()) @ x).argmax()])
            raise CMCError(
                f"trial=True, but the covariates predict the arm far too well for a trial: they "
                f"explain {explained:.0%} of its variance, {closest!r} most of all. Leave out any "
                "that were measured after randomisation. If whole clusters were randomised, give "
                "groups=; if the allocation differed between people, give it as a column in "
                "propensity=. Otherwise omit trial=True."
            )
