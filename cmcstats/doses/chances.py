"""Each person's chance of a dose in each part of its distribution."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import softmax

from cmcstats.arrays import Floats, Ints, subsample
from cmcstats.doses.head import EXPECTED_DOSE
from cmcstats.doses.models import DoseModels
from cmcstats.doses.scale import DoseScale
from cmcstats.learners.scaling import Scaler
from cmcstats.sizes import FINE_SAMPLE

_MOST_COLUMNS = 5
_CLEAR = 1e-5


@dataclass(frozen=True)
class DoseChances:
    """A multinomial regression of the dose's cell on the exposure's indices and a few `columns`.

    Those can rule a dose out, as smoking 5 a day rules out cutting down by 20.
    """

    columns: Ints
    scaler: Scaler
    slopes: Floats
    intercepts: Floats
    shares: Floats

    @classmethod
    def fit(cls, models: DoseModels, scale: DoseScale) -> "DoseChances":
        from sklearn.linear_model import LogisticRegression

        study = models.study
        cells = scale.cells(study.doses)
        shares = np.bincount(cells, study.weights) / study.weights.sum()
        _, one_of_each = np.unique(cells, return_index=True)
        rows = np.union1d(subsample(np.arange(len(study)), FINE_SAMPLE), one_of_each)
        x = study.x[rows]
        columns = _telling_columns(Scaler.standard(x)(x), cells[rows])
        scaler = Scaler.standard(x[:, columns])
        terms = _terms(scaler(x[:, columns]), models.held_out[rows])
        # The indices are in halves of the dose's SD, and a faint one must stay faint.
        fit = LogisticRegression(C=100.0, solver="newton-cholesky")
        fit.fit(terms, cells[rows], study.weights[rows])
        slopes, intercepts = fit.coef_, fit.intercept_
        if len(shares) == 2:
            slopes, intercepts = (np.concatenate([0 * part, part]) for part in (slopes, intercepts))
        return cls(columns, scaler, slopes.T, intercepts, shares)

    def ratios(self, x: Floats, indices: Floats, cells: Ints) -> Floats:
        """Each person's chance of that cell, over everyone's."""
        return (self._chances(x, indices) / self.shares)[np.arange(len(cells)), cells]

    def tail_ratios(self, x: Floats, indices: Floats, cells: Ints) -> Floats:
        """The same for that cell and all beyond it, on whichever side gives less."""
        chances = self._chances(x, indices)
        below = chances.cumsum(axis=1) / self.shares.cumsum()
        above = chances[:, ::-1].cumsum(axis=1) / self.shares[::-1].cumsum()
        return np.minimum(below, above[:, ::-1])[np.arange(len(cells)), cells]

    def _chances(self, x: Floats, indices: Floats) -> Floats:
        terms = _terms(self.scaler(x[:, self.columns]), indices)
        return softmax(terms @ self.slopes + self.intercepts, axis=1)


def _terms(columns: Floats, indices: Floats) -> Floats:
    return np.hstack([indices[:, EXPECTED_DOSE:], columns / 4])


def _telling_columns(x: Floats, cells: Ints) -> Ints:
    """Of standardised columns, the few whose means differ most clearly between the cells."""
    members = np.eye(cells.max() + 1)[cells]
    between = (1 / members.sum(axis=0)) @ (members.T @ x) ** 2
    best = np.argsort(-between.round(6), kind="stable")[:_MOST_COLUMNS]
    return best[between[best] > scipy.stats.chi2.isf(_CLEAR, cells.max())]
