"""Studies as arrays, for simulations of hundreds of runs. A run takes a few milliseconds."""

from dataclasses import dataclass

import numpy as np

from cmcstats.data.sampling import Sampling
from cmcstats.data.study import Study, both_arms, difference
from cmcstats.data.support import Support
from cmcstats.effects.variation import ConstantEffect
from cmcstats.estimation.averages import one_average
from cmcstats.nuisance.scores.adjustment import Adjuster
from cmcstats.nuisance.scores.doubly_robust import PooledScores, RobustScores
from cmcstats.nuisance.scores.estimands import ESTIMANDS
from cmcstats.outcomes.binary import Binary
from cmcstats.outcomes.continuous import Continuous
from cmcstats.reports.analyses.subgroups import _test_equality, subgroup_effects
from tests.conftest import binomial_margin

_N_FOLDS = 5
# A straight line would give some people an impossible risk.
_RISK_LIMITS = (0.02, 0.98)


def study_of(x, y, w, propensity, sampling=None):
    """Two arms with a known `propensity`. Booleans for `y` are events."""
    n_people = len(y)
    is_event = np.asarray(y).dtype == bool
    y = np.asarray(y, float)
    if is_event:
        outcome = Binary("y", ("a", "b"), Support(0.0, 1.0, 1.0))
    else:
        outcome = Continuous("y", ("a", "b"), Support.inferred(y, None))
    return Study(
        np.asarray(x, float),
        y,
        np.asarray(w, int),
        outcome,
        sampling or Sampling(n_people),
        known_propensity=both_arms(np.full(n_people, propensity)),
    )


@dataclass(frozen=True)
class Analysis:
    """The package's averages and tests, from each person's `means` under the two arms."""

    study: Study
    means: np.ndarray
    folds: np.ndarray
    scores: RobustScores

    @classmethod
    def of(cls, study):
        """By least squares in each arm: held out, unless there are no covariates."""
        folds = study.sampling.units % _N_FOLDS
        design = np.column_stack([np.ones(len(study)), study.x])
        root = np.sqrt(study.weights)
        means = np.empty((len(study), 2))
        for fold in range(_N_FOLDS):
            is_held_out = folds == fold
            for arm, members in enumerate(study.arms):
                rows = members & ~is_held_out if study.x.shape[1] else members
                line = np.linalg.lstsq((root[:, None] * design)[rows], (root * study.y)[rows])[0]
                means[is_held_out, arm] = design[is_held_out] @ line
        if study.outcome.is_binary:
            means = means.clip(*_RISK_LIMITS)
        scores = RobustScores(study, means, study.known_propensity)
        return cls(study, means, folds, scores.stabilised(Adjuster.of(study, is_trial=False)))

    @property
    def pooled(self):
        return PooledScores([self.scores])

    def average(self, estimand="ATE"):
        return one_average(self.scores, ESTIMANDS[estimand])

    def subgroups(self, labels):
        """Each group's difference, and the p-value for their being equal."""
        groups = [(label, np.flatnonzero(labels == label)) for label in np.unique(labels)]
        contrasts = subgroup_effects(self.pooled, groups, 0.05)[1]
        effects = [contrast.difference for contrast in contrasts]
        return effects, _test_equality(effects, self.study.sampling, 1)

    def variation_pvalue(self, link):
        """For one effect for everyone, on the scale of `link`."""
        scores = RobustScores(self.study, self.means, self.study.known_propensity)
        learned = difference(link(self.means))
        baseline = link(self.means).mean(axis=1)
        return ConstantEffect.of(scores, link).pvalue(learned, self.folds, self.study.x, baseline)


def assert_size(pvalues):
    """No test rejects in more than 5% of the runs, which are the rows, beyond chance."""
    rejections = np.mean(np.less(pvalues, 0.05), axis=0)
    assert np.max(rejections) < 0.05 + binomial_margin(0.05, len(pvalues)), rejections
