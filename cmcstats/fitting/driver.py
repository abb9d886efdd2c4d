"""The steps of a fit, in their order, for an outcome that is seen in full."""

from dataclasses import replace
from functools import partial
from typing import cast

from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.meta_learner import MetaLearnerFit
from cmcstats.fitting.cautions import warn_of_leak
from cmcstats.fitting.cell_steps import fit_cells
from cmcstats.fitting.fit import describe_method, pool_nuisance
from cmcstats.fitting.location_steps import fit_location
from cmcstats.fitting.montecarlo import JointFit
from cmcstats.learners.workers import Workers, start_workers
from cmcstats.nuisance.models import Nuisance, Repeat, fit_repeat
from cmcstats.nuisance.repeats import FitOne, run_repeats
from cmcstats.nuisance.scores.doubly_robust import PooledScores
from cmcstats.outcomes.outcome import Outcome


def fit_monte_carlo(cohort: Cohort, kind: str, options: Options) -> JointFit:
    """`kind` names the meta-learner."""
    with start_workers(options, cohort.study) as workers:
        cohort, nuisance, pooled = fit_nuisance(
            partial(fit_repeat, kind, options), cohort, options, workers
        )
        outcome = cast(Outcome, cohort.study.outcome)
        meta = MetaLearnerFit.of(kind, cohort, options, nuisance, workers)
        learner = IndexLearner.of(nuisance, cohort.reader, options.seed, workers)
        if outcome.grid is None:
            parts = fit_location(outcome, options, meta, learner, pooled.centres())
        else:
            parts = fit_cells(outcome.grid, options, meta, learner, pooled.centres())
    method = describe_method(kind, cohort.study, options, int(cohort.study.seen.sum()))
    return JointFit(cohort, options, nuisance, pooled, method, *parts)


def fit_nuisance(
    fit_one: FitOne[Repeat], cohort: Cohort, options: Options, workers: Workers
) -> tuple[Cohort, Nuisance, PooledScores]:
    """The cohort with its outcome's kind settled, its models, and the scores for the averages."""
    repeats = run_repeats(fit_one, cohort, options, workers)
    nuisance = pool_nuisance(repeats.for_people, cohort)
    # Whether an outcome's limits matter depends on how well it can be predicted.
    outcome = cast(Outcome, cohort.study.outcome).settled(nuisance.scores)
    cohort = replace(cohort, study=replace(cohort.study, outcome=outcome))
    warn_of_leak(cohort, nuisance.scores)
    return cohort, nuisance, repeats.pooled(repeats.for_averages)
