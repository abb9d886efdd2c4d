"""The steps of a fit, in their order."""

from dataclasses import replace
from functools import partial
from typing import cast

from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.effects.meta_learner import MetaLearnerFit
from cmcstats.fitting.cautions import warn_of_leak
from cmcstats.fitting.fit import describe_method, pool_nuisance
from cmcstats.fitting.grid_steps import GridSteps
from cmcstats.fitting.montecarlo import JointFit
from cmcstats.fitting.score_steps import ScoreSteps
from cmcstats.learners.workers import start_workers
from cmcstats.nuisance.models import fit_repeat
from cmcstats.nuisance.repeats import run_repeats
from cmcstats.outcomes.outcome import Outcome


def fit_monte_carlo(cohort: Cohort, learner: str, options: Options) -> JointFit:
    with start_workers(options.n_jobs, options.progress) as workers:
        repeats = run_repeats(partial(fit_repeat, learner, options), cohort, options, workers)
        nuisance = pool_nuisance(repeats.for_people, cohort)
        pooled = repeats.pooled(repeats.for_averages)
        # Whether an outcome's limits matter depends on how well it can be predicted.
        outcome = cast(Outcome, cohort.study.outcome).settled(nuisance.scores)
        cohort = replace(cohort, study=replace(cohort.study, outcome=outcome))
        warn_of_leak(cohort, nuisance.scores)
        meta_learner = partial(MetaLearnerFit.of, learner, cohort, options, nuisance, workers)
        if outcome.grid is not None:
            parts = GridSteps(outcome.grid, options, meta_learner(), pooled.centres()).fit()
        else:
            steps = ScoreSteps(outcome, options, nuisance, pooled.centres(), workers)
            parts = steps.fit(meta_learner)
    n_calibrating = int((nuisance.folds[0].calibrating & cohort.study.seen).sum())
    method = describe_method(learner, cohort.study, options, n_calibrating)
    return JointFit(cohort, options, nuisance, pooled, method, *parts)
