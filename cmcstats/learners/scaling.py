"""Fill and rescale covariates from a fold's training rows alone."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Mask
from cmcstats.functions import Predictor
from cmcstats.rounding import FEWEST_TO_NAME, to_step

_DECIMALS = 6
_TREE_BINS = 255
# A smaller spread, in itself or beside the mean, keeps under three digits in single precision.
_PRECISE = 1e-4


@dataclass(frozen=True)
class Scaler:
    """Fills missing values with the training mean, then shifts and scales each column."""

    fill: Floats
    centre: Floats
    spread: Floats

    @classmethod
    def standard(cls, x: Floats) -> "Scaler":
        """Give numbers unit spread. Two-valued columns get a fixed range, however rare one is."""
        seen = ~np.isnan(x)
        mean = np.where(seen, x, 0).sum(axis=0) / seen.sum(axis=0).clip(1)
        filled = np.where(seen, x, mean)
        low = filled.min(axis=0)
        high = filled.max(axis=0)
        two_valued = ((x == low) | (x == high) | ~seen).all(axis=0)
        spread = np.where(two_valued, (high - low) / 2, filled.std(axis=0))
        varies = high - low > 1e-14 * np.abs(mean)
        for column in np.flatnonzero(rest_on_few(x)):
            mean[column], spread[column] = _impersonal(filled[:, column], spread[column])
        return cls(mean, mean, np.where(varies, spread, np.inf))

    @classmethod
    def where_needed(cls, x: Floats) -> "Scaler":
        """Leave the user's units alone, except where single precision would lose them."""
        full = cls.standard(x)
        extreme = (np.abs(full.centre) * _PRECISE > full.spread) | (full.spread < _PRECISE)
        return cls(full.fill, np.where(extreme, full.centre, 0), np.where(extreme, full.spread, 1))

    def __call__(self, x: Floats) -> Floats:
        return (np.where(np.isnan(x), self.fill, x) - self.centre) / self.spread


@dataclass(frozen=True)
class Rescaled:
    """A model of the standardised covariates, which its members read by column."""

    scaler: Scaler
    model: Predictor

    def predict(self, x: Floats) -> Floats:
        return self.model.predict(round_off(self.scaler(np.asfortranarray(x))))


def rest_on_few(x: Floats) -> Mask:
    """The columns in which all but a few people have no value, or 0, or one end of the range."""
    usual = np.fmin.reduce(x, initial=np.inf), np.fmax.reduce(x, initial=-np.inf), 0
    n_usual = np.max([(x == value).sum(axis=0) for value in usual], axis=0)
    n_known = len(x) - np.isnan(x).sum(axis=0)
    is_constant = (n_usual == n_known) & (n_known >= FEWEST_TO_NAME)
    return (n_known - n_usual < FEWEST_TO_NAME) & ~is_constant


def _impersonal(values: Floats, spread: float) -> tuple[float, float]:
    """A centre and a spread that would otherwise give a few people's values away."""
    spread = 2 ** np.ceil(np.log2(spread)) if spread > 0 else 0.0
    centre = np.median(values)
    return float(to_step(centre, spread or abs(centre) or 1.0)), spread


def round_off(standardised: Floats) -> Floats:
    """Drop the last digits, which a change of units alters, so that trees break ties alike."""
    return standardised.round(_DECIMALS)


def snap_to_quantiles(x: Floats) -> Floats:
    """Leave each column no more values than boosted trees have bins.

    scikit-learn finds bins for other columns slowly, above all with sample weights. Here it cuts
    midway between the values, which is where they were snapped, so new data need no such step.
    """
    snapped = np.array(x, order="F")
    ranks = np.linspace(0, len(x) - 1, _TREE_BINS).round().astype(int)
    for column in snapped.T:
        order = column.argsort()
        ordered = column[order]
        if np.count_nonzero(np.diff(ordered)) >= _TREE_BINS:
            points = np.unique(ordered[ranks])
            ends = np.searchsorted(ordered, (points[1:] + points[:-1]) / 2, "right")
            column[order] = points.repeat(np.diff(ends, prepend=0, append=len(x)))
    return snapped
