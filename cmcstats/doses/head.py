"""Each person's mean at any dose, from a few indices: one curve, and their own tilt of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cmcstats.arrays import Floats, weighted_mean, weighted_sd
from cmcstats.doses.models import DoseModels
from cmcstats.doses.scale import DoseScale
from cmcstats.effects.effect_step import fit_variation
from cmcstats.effects.index_learner import IndexLearner
from cmcstats.effects.indices import Index
from cmcstats.effects.variation import ConstantEffect
from cmcstats.links import Link
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.outliers import without_outlier
from cmcstats.regressions.glm import regress

# The columns of people's indices. The chance of each pile follows.
BASELINE, EXPECTED_DOSE, DOSE_SPREAD = range(3)


def controls(indices: Floats, scale: DoseScale) -> Floats:
    """People x terms, in whose span lies the expectation of each of the dose's shapes."""
    expected, spread, *pile = indices[:, EXPECTED_DOSE:].T
    expected = expected.clip(*scale.standardised(np.array([scale.low, scale.high])))
    return np.column_stack([expected, expected**2, expected**3, spread, expected * spread, *pile])


@dataclass(frozen=True)
class DoseHead:
    """On the `link`'s scale, a person's mean is their level, the curve, and their variation's tilt.

    `of_level` weights 1, the baseline and the `controls`. `of_curve` weights the dose's shapes.
    """

    link: Link
    scale: DoseScale
    of_level: Floats
    of_curve: Floats

    @classmethod
    def fit(cls, models: DoseModels, scale: DoseScale) -> "DoseHead":
        study = models.study
        terms = _level_terms(models.held_out, scale)
        design = np.hstack([terms, scale.basis(study.doses)])
        units = np.sqrt(np.mean(design**2, axis=0)).clip(1e-12)
        y = np.nan_to_num(without_outlier(study.y))
        slopes, _ = regress(design / units, y, models.weights, is_risk=not models.link.is_linear)
        return cls(models.link, scale, *np.split(slopes / units, [terms.shape[1]]))

    def levels(self, indices: Floats, variation: Floats) -> Floats:
        """Less the tilt at a person's expected dose, where the data have fixed their mean."""
        return (
            _level_terms(indices, self.scale) @ self.of_level
            - variation * indices[:, EXPECTED_DOSE]
        )

    def linked(self, levels: Floats, variation: Floats, doses: Floats) -> Floats:
        """`doses` has one for each person, or one for all."""
        curve = self.scale.basis(doses) @ self.of_curve
        return levels + curve + variation * self.scale.standardised(doses)


def _level_terms(indices: Floats, scale: DoseScale) -> Floats:
    return np.column_stack([np.ones(len(indices)), indices[:, BASELINE], controls(indices, scale)])


@dataclass(frozen=True)
class _SharedCurve(ConstantEffect):
    """One curve for everyone. The `surprise` is the standardised dose less its expectation."""

    surprise: Floats

    @cached_property
    def _treatment_residual(self) -> Floats:
        return self.surprise[self.rows]

    @property
    def _start(self) -> Floats:
        return self.link(self.scores.means[:, 0])

    @cached_property
    def _noise(self) -> Floats:
        if self.study.outcome.is_binary:
            return self.link.slope(self._fitted)
        return np.full(len(self.study), weighted_sd(self._residuals, self._precision) ** 2)


@dataclass(frozen=True)
class Tilts:
    """How far each person's slope lies from the shared curve's, and the test that none does."""

    variation: Index
    std_err: Index
    pvalue: float

    @classmethod
    def fit(cls, models: DoseModels, head: DoseHead, learner: IndexLearner) -> "Tilts":
        study = models.study
        indices = models.held_out
        none = np.zeros(len(study))
        means = head.link.inverse(head.linked(head.levels(indices, none), none, study.doses))
        surprise = head.scale.standardised(study.doses) - indices[:, EXPECTED_DOSE]
        surprise -= weighted_mean(surprise, study.weights)
        seen = study.seen
        scores = RobustScores(study.observed, means[seen, None], np.ones((seen.sum(), 1)))
        shared = _SharedCurve(scores, head.link, study, seen, head.link.is_linear, surprise)
        variation, std_err = fit_variation(shared, learner, [models.baseline, models.learned], 1.0)
        learned, baseline = models.learned.held_out, models.baseline.held_out
        return cls(variation, std_err, shared.pvalue(learned, learner.labels, study.x, baseline))
